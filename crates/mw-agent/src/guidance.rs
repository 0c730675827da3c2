//! What tells a model how to work here: instruction files, skills, and the state of the checkout.

pub mod checkout;
pub mod instructions;
pub mod skills;

use std::io::Read;
use std::path::Path;

use mw_policy::{Policy, Verdict};
use mw_protocol::Subject;

/// The start of a Markdown file, and whether it goes on past `max_bytes`. None if there is no such file.
fn read_markdown(
    path: &Path,
    max_bytes: usize,
    policy: &Policy,
) -> Option<Result<(String, bool), String>> {
    if !path.is_file() {
        return None;
    }
    // A link in a checkout must not send some other file of the user's to the provider.
    let target = mw_policy::resolve(path);
    if target.extension().is_none_or(|extension| extension != "md") {
        return Some(Err("it is a link to a file that is not Markdown".to_owned()));
    }
    // Judging a path takes many times as long as reading a skill.
    let may_be_guarded = target != path
        || policy
            .rules
            .iter()
            .any(|rule| matches!(rule.subject, Subject::Read(_)));
    if may_be_guarded
        && let Verdict::Ask { reason, .. } | Verdict::Deny { reason } = policy.read(&target)
    {
        return Some(Err(format!("that {reason}")));
    }
    let mut bytes = Vec::new();
    if let Err(error) = std::fs::File::open(path)
        .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
    {
        return Some(Err(error.to_string()));
    }
    let is_cut = bytes.len() > max_bytes;
    bytes.truncate(max_bytes);
    Some(
        crate::text::decode(&bytes)
            .map(|text| (text.replace('\r', "\n"), is_cut))
            .ok_or_else(|| "it is not text".to_owned()),
    )
}

/// What the user is told about a file that the model does not get.
fn left_out(path: &Path, reason: &str) -> String {
    mw_protocol::words::one_line(&format!("{} is left out: {reason}.", path.display()))
}
