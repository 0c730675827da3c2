//! What must hold for any input to the parsers that we wrote. `scripts/fuzz` searches for inputs that
//! break it. `inputs/` has its seeds and what it has found, and each of those is a test.
//! `slow-lines` has the shell lines that it found to be over a judge's budget.

#![allow(clippy::unwrap_used, reason = "a panic is how a finding is reported")]

use mw_keeper::control::{KeeperRequest, Versioned};
use mw_keeper::journal;
use mw_policy::{Case, Policy, PolicyContext, Purpose, Reading, Verdict};
use mw_protocol::board::Pen;
use mw_protocol::request::Envelope;
use mw_protocol::{Mode, frame};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 6] = [
    ("frames", frames),
    ("journal", journal),
    ("output", output),
    ("line", line),
    ("skim", skim),
    ("proxy", proxy),
];

/// A request that was understood can be sent on.
fn frames(bytes: &[u8]) {
    let mut buffer = bytes.to_vec();
    while let Ok(Some(_)) = frame::take::<serde_json::Value>(&mut buffer) {}
    // Any result will do, short of a panic.
    let _ = frame::decode::<Versioned<KeeperRequest>>(bytes);
    if let Ok(envelope) = frame::decode::<Envelope>(bytes) {
        let mut again = frame::encode(&envelope).unwrap();
        assert!(frame::take::<Envelope>(&mut again).unwrap().is_some() && again.is_empty());
    }
}

/// Reading in two steps gives what reading at once does.
fn journal(bytes: &[u8]) {
    let read = |bytes: &[u8]| journal::parse(bytes).unwrap();
    let (mut entries, length) = read(&bytes[..bytes.len() / 2]);
    let (rest, rest_length) = read(&bytes[length as usize..]);
    entries.extend(rest);
    assert_eq!((entries, length + rest_length), read(bytes));
}

/// Nothing that acts on a terminal gets through.
fn output(bytes: &[u8]) {
    let painted = serde_json::to_value(mw_text::paint(bytes, &mut Pen::default(), None)).unwrap();
    assert!(!painted.to_string().replace(r"\\", "").contains(r"\u001b"));
    for shown in [
        mw_text::clean(bytes).into_owned(),
        mw_text::clean_line(bytes).into_owned(),
        mw_text::render(bytes),
    ] {
        assert!(
            !shown.contains(|c: char| c.is_control() && !"\n\t".contains(c)),
            "{shown:?}"
        );
        assert!(mw_text::keep_both_ends(&shown, 200).len() <= 300);
    }
}

/// Each mode is at least as strict as the next. This may go over a judge's budget, which the daemon survives.
fn line(bytes: &[u8]) {
    judge(bytes, Reading::Parsed);
}

/// The same for the reading that a line gets once it has gone over that budget. This one must stay within it.
fn skim(bytes: &[u8]) {
    judge(bytes, Reading::Skimmed);
}

fn judge(bytes: &[u8], reading: Reading) {
    let Ok(line) = str::from_utf8(bytes) else {
        return;
    };
    let setting = PolicyContext {
        cwd: "/nonexistent/home/app".into(),
        home: "/nonexistent/home".into(),
        project: Some("/nonexistent/home/app".into()),
        scratch: "/nonexistent/scratch".into(),
        own_config: "/nonexistent/config".into(),
        is_zsh: line.len() % 2 == 0,
        ..PolicyContext::default()
    };
    let verdict = |mode, purpose| {
        let policy = Policy {
            mode,
            rules: Vec::new(),
            setting: setting.clone(),
        };
        Case {
            policy,
            line: line.to_owned(),
            purpose,
        }
        .judge(reading)
        .needs
        .verdict
    };
    verdict(Mode::Auto, Purpose::Sandboxed(Vec::new()));
    let allowed =
        [Mode::Plan, Mode::Cautious].map(|mode| verdict(mode, Purpose::Call) == Verdict::Allow);
    assert!(allowed.is_sorted());
}

/// The token stays with the proxy, and the host that is checked is the one that is named to the server.
fn proxy(bytes: &[u8]) {
    let Ok(Some(request)) = mw_sandbox::parse_proxy_request(bytes, "mw:t") else {
        return;
    };
    assert!(bytes.windows(8).any(|window| window == b"bXc6dA=="));
    if !request.is_a_tunnel {
        let opening = String::from_utf8_lossy(&request.opening).to_lowercase();
        let head: Vec<&str> = opening
            .split("\r\n")
            .skip(1)
            .take_while(|line| !line.is_empty())
            .collect();
        assert!(head[0].starts_with(&format!("host: {}", request.host.to_lowercase())));
        assert!(
            !head[1..]
                .iter()
                .any(|line| line.starts_with("proxy-") || line.starts_with("host:"))
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_and_finding_passes() {
        for (name, target) in super::TARGETS {
            let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("inputs")
                .join(name);
            for file in directory
                .read_dir()
                .unwrap()
                .map(|entry| entry.unwrap().path())
            {
                println!("{}", file.display());
                target(&std::fs::read(file).unwrap());
            }
        }
    }
}
