//! Reading, writing and editing files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mw_jobs::tools::Describe;
use mw_jobs::waiting::off_thread;
use mw_jobs::wording::MAX_OUTPUT_BYTES;
use mw_policy::{Policy, Verdict};
use mw_protocol::{Context as _, Error, Mode, Result, words};
use schemars::JsonSchema;
use serde::Deserialize;

use super::known_files::{self, Knowledge, Version};
use super::near_miss;
use super::tool::{Context, Output, Part, Tool};
use crate::approval::{Allowed, FileUse};
use crate::disk::{self, MAX_FILE_BYTES, check_path_length, missing, too_large};
use crate::error::ToolError;
use crate::images::Picture;
use crate::undo::Reach;

const MAX_LINE_CHARS: usize = 2000;
const MAX_DIFF_BYTES: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    path: String,
    /// The first line, from 1
    offset: Option<usize>,
    /// How many lines
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl Describe for ReadFile {
    const NAME: &str = "read_file";
    const DESCRIPTION: &str = "Read a text file, with line numbers, up to 32 KiB at a time, or look at a PNG, JPEG, GIF or WebP image. A relative path counts from the shell's directory.";
    const IS_READ_ONLY: bool = true;
}

impl Describe for WriteFile {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create a file, with any missing directories, or replace all of it.";
    const IS_READ_ONLY: bool = false;
}

impl Describe for EditFile {
    const NAME: &str = "edit_file";
    const DESCRIPTION: &str = "Replace exact text in a file. old_string must occur exactly once, unless replace_all is set.";
    const IS_READ_ONLY: bool = false;
}

impl Tool for ReadFile {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let path = locate(context, &self.path).await?;
        let question = "Read this file?";
        context
            .approver
            .permit_file(context.shell, path.clone(), FileUse::Read, question)
            .await?;
        Ok(off_thread(move || self.read(&path)).await?)
    }
}

impl ReadFile {
    fn read(&self, path: &Path) -> Result<Output> {
        let bytes = disk::load(path)?.ok_or_else(|| missing(path))?;
        let name = words::one_line(&path.to_string_lossy());
        if let Some(picture) = Picture::of(&name, &bytes)? {
            return Ok(Output::of([
                Part::Text(format!("It is {}, which follows.\n", picture.description)),
                Part::Image(picture),
            ]));
        }
        if bytes.contains(&0) {
            return Err(Error::invalid(format!(
                "{} is a binary file of {}",
                path.display(),
                words::size(bytes.len() as u64)
            )));
        }
        let content = String::from_utf8_lossy(&bytes);
        let (first, total) = (self.offset.unwrap_or(1).max(1), content.lines().count());
        let (mut text, mut last) = (String::new(), first - 1);
        for line in content
            .lines()
            .skip(first - 1)
            .take(self.limit.unwrap_or(usize::MAX))
        {
            let numbered = format!(
                "{}\t{}\n",
                last + 1,
                words::printable(&words::shorten(line, MAX_LINE_CHARS))
            );
            if text.len() + numbered.len() > MAX_OUTPUT_BYTES - 128 {
                break;
            }
            (text, last) = (text + &numbered, last + 1);
        }
        if text.is_empty() {
            text = format!(
                "Nothing to show: the file has {}.\n",
                words::count(total, "line")
            );
        } else if last < total {
            let next = last + 1;
            text += &format!(
                "That was lines {first} to {last} of {total}. Read on with offset {next}.\n"
            );
        }
        let known = disk::known(path, &bytes, Some(first - 1..last));
        Ok(Output::of([Part::FileText(text), Part::Known(known)]))
    }
}

impl Tool for WriteFile {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let path = locate(context, &self.path).await?;
        let before = Version::load(path.clone()).await?;
        if let Some(before) = &before
            && known_files::knowledge(context, &path, before)? != Knowledge::Current
        {
            return Err(known_files::changed(&path).into());
        }
        let before = before.map(|before| before.content);
        change(
            context,
            Replacement {
                path,
                before,
                after: self.content,
            },
            Knowledge::Current,
        )
        .await
    }
}

impl Tool for EditFile {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let path = locate(context, &self.path).await?;
        // Whether an edit would fit says something about the content. In manual mode the question about the change covers that.
        let (policy, file) = (context.approver.policy(context.shell).await?, path.clone());
        if policy.mode != Mode::Manual
            || matches!(
                off_thread(move || policy.read(&file)).await,
                Verdict::Deny { .. }
            )
        {
            let question = "Read this file, to edit it?";
            context
                .approver
                .permit_file(context.shell, path.clone(), FileUse::Read, question)
                .await?;
        }
        let before = Version::load(path.clone())
            .await?
            .ok_or_else(|| missing(&path))?;
        let knowledge = known_files::knowledge(context, &path, &before)?;
        let may_show = context.approver.mode != Mode::Manual;
        let replacement = off_thread(move || {
            let text = str::from_utf8(&before.content)
                .map_err(|_| Error::invalid(format!("{} is not UTF-8 text", path.display())))?;
            if knowledge == Knowledge::Outdated {
                return Err(known_files::changed(&path));
            }
            let after = self.apply(&path, text, may_show)?;
            Ok(Replacement {
                path,
                before: Some(before.content),
                after,
            })
        });
        change(context, replacement.await?, knowledge).await
    }
}

impl EditFile {
    /// The file's text with the edit made. An error quotes the file only if `may_show` is set.
    fn apply(self, path: &Path, before: &str, may_show: bool) -> Result<String> {
        let Self {
            mut old_string,
            mut new_string,
            replace_all,
            ..
        } = self;
        // A model sees no carriage returns, so it writes none.
        if before.contains("\r\n")
            && !old_string.contains('\r')
            && (!before.contains(&old_string) || !old_string.contains('\n'))
        {
            (old_string, new_string) = (
                old_string.replace('\n', "\r\n"),
                new_string.replace("\r\n", "\n").replace('\n', "\r\n"),
            );
        }
        match before.matches(&old_string).count() {
            _ if old_string.is_empty() => {
                Err(Error::invalid("`old_string` is empty")
                    .hint("to create a file, use write_file"))
            }
            0 => {
                let hint = match may_show
                    .then(|| near_miss::nearest(before, &old_string))
                    .flatten()
                {
                    Some(lines) => format!(
                        "white space must match too; these lines are the most like it:\n{}",
                        lines.trim_end_matches('\n')
                    ),
                    None => "read the file again; white space must match".to_owned(),
                };
                Err(
                    Error::invalid(format!("`old_string` does not occur in {}", path.display()))
                        .hint(hint),
                )
            }
            count @ 2.. if !replace_all => {
                Err(Error::invalid(format!("`old_string` occurs {count} times"))
                    .hint("add context to make it unique, or set `replace_all`"))
            }
            count if (count * new_string.len()) as u64 > MAX_FILE_BYTES => Err(too_large(path)),
            _ => Ok(before.replace(&old_string, &new_string)),
        }
    }
}

/// A change to a file that has yet to be made.
struct Replacement {
    path: PathBuf,
    /// None for a new file.
    before: Option<Vec<u8>>,
    after: String,
}

impl Replacement {
    /// The change as the user is shown it. None if the old text may not be read unasked.
    fn diff(&self, policy: Policy) -> Option<String> {
        let cautious = Policy {
            mode: Mode::Cautious,
            ..policy
        };
        if self.before.is_some() && cautious.read(&self.path) != Verdict::Allow {
            return None;
        }
        let before = String::from_utf8_lossy(self.before.as_deref().unwrap_or_default());
        let mut config = similar::TextDiff::configure();
        let diff = config
            .timeout(Duration::from_millis(200))
            .diff_lines(&*before, &self.after);
        Some(mw_text::keep_both_ends(
            &diff.unified_diff().to_string(),
            MAX_DIFF_BYTES,
        ))
    }

    /// Makes the change, unless the file is no longer as it was.
    fn make(&self, umask: u32, allowed: Allowed, knowledge: Knowledge) -> Result<Output> {
        let Self {
            path,
            before,
            after,
        } = self;
        if disk::load(path)? != *before {
            let when = match allowed {
                Allowed::ByTheUser => "while the question was open",
                Allowed::Unasked => "just now",
            };
            return Err(Error::conflict(format!(
                "{} changed {when}, so it was left alone",
                path.display()
            )));
        }
        disk::store(path, after, umask).cannot(format_args!("write {}", path.display()))?;
        let verb = if before.is_some() {
            "Changed"
        } else {
            "Created"
        };
        let lines = words::count(after.lines().count(), "line");
        let seen = (knowledge != Knowledge::Current).then_some(0..0);
        Ok(Output::of([
            Part::Text(format!("{verb} {}, which has {lines}.\n", path.display())),
            Part::Known(disk::known(path, after.as_bytes(), seen)),
        ]))
    }
}

async fn change(
    context: &Context<'_>,
    replacement: Replacement,
    knowledge: Knowledge,
) -> Result<Output, ToolError> {
    let (approver, path) = (context.approver, replacement.path.clone());
    let (policy, replacement) = (approver.policy(context.shell).await?, Arc::new(replacement));
    let compared = Arc::clone(&replacement);
    let diff = off_thread(move || compared.diff(policy)).await;
    let file_use = FileUse::Write(diff.clone());
    let allowed = approver
        .permit_file(context.shell, path.clone(), file_use, "Change this file?")
        .await?;
    context
        .changes
        .begin(Reach {
            named: vec![path.clone()],
            names_every_file: true,
        })
        .await;
    let umask = context.shell.process_env().umask;
    let mut output = context
        .changes
        .write(path, move || replacement.make(umask, allowed, knowledge))
        .await?;
    // A user who was asked has seen it already.
    output
        .parts
        .extend(diff.filter(|_| allowed == Allowed::Unasked).map(Part::Diff));
    Ok(output)
}

/// The file that a path leads to, which is also what the policy judges.
async fn locate(context: &Context<'_>, written: &str) -> Result<PathBuf> {
    check_path_length(written)?;
    let mut path = context.shell.locate(written);
    if let Some(scope) = context.shell.scope().await? {
        path = scope.on_host(&path);
    }
    Ok(off_thread(move || mw_policy::resolve(&path)).await)
}
