//! What the model is told beside the user's own words.

use std::io::Read;
use std::path::Path;

use jiff::Timestamp;
use mw_jobs::wording::quote;
use mw_protocol::agent::Ask;
use mw_protocol::{Mode, words};

const MAX_INSTRUCTIONS_BYTES: u64 = 32 << 10;
const MAX_RECENT_BYTES: usize = 2 << 10;

/// The system prompt. It reads the project's AGENTS.md, so it may block.
///
/// Nothing in it changes from one request to the next, so that providers can cache it.
pub fn system(shell: &str, project: Option<&Path>, scratch: &Path) -> String {
    let mut text = include_str!("prompt.md").replace("{shell}", shell);
    text += &format!(
        "\n$SCRATCH ({}) is yours for temporary files.\n",
        scratch.display()
    );
    let Some(project) = project else { return text };
    text += &format!("The project is {}.\n", project.display());
    // A link in a checkout must not send some other file of the user's to the provider.
    let file = mw_policy::resolve(&project.join("AGENTS.md"));
    let mut bytes = Vec::new();
    let is_markdown = file.extension().is_some_and(|extension| extension == "md");
    if is_markdown
        && file.is_file()
        && std::fs::File::open(&file)
            .and_then(|file| file.take(MAX_INSTRUCTIONS_BYTES).read_to_end(&mut bytes))
            .is_ok()
    {
        text += &format!(
            "\n# The project's AGENTS.md\n\n{}",
            String::from_utf8_lossy(&bytes)
        );
        if bytes.len() as u64 == MAX_INSTRUCTIONS_BYTES {
            text += "\n(It was cut here, at 32 KiB. Read the file for the rest.)";
        }
    }
    text
}

/// What goes before a prompt: the date, the mode, and what the user did last.
pub fn context(
    ask: &Ask,
    now: Timestamp,
    mode: Mode,
    shell_cwd: &Path,
    is_a_subagent: bool,
) -> String {
    let cwd = ask.process_env.cwd.as_path();
    let mut text = format!(
        "[Context, not written by the user. Date: {}. Mode: {mode}. ",
        now.strftime("%F")
    );
    text += &format!(
        "Their directory: {}.",
        words::one_line(&cwd.to_string_lossy())
    );
    if shell_cwd != cwd {
        text += &format!(
            " Your shell is in {}.",
            words::one_line(&shell_cwd.to_string_lossy())
        );
    }
    if mode == Mode::Plan {
        text += " You may only read: investigate, and propose a plan.";
    }
    if mode == Mode::Auto {
        text += " Commands run unasked in a sandbox. It writes only in the project, $SCRATCH and its own /tmp, hides secrets, and has no \
        network but its own localhost; a job's ports are forwarded to the user. For more, give the shell tool the smallest `needs` that will do.";
    }
    if is_a_subagent {
        text += " You are a subagent: another agent wrote this task, and gets your last reply. You will still be woken for your jobs. \
        Your services are stopped when you are done.";
    }
    if ask.once {
        text += " This is a script: nobody can answer questions. You will still be woken for your jobs.";
    }
    if let Some(commands) = &ask.recent.commands {
        let recent = mw_text::keep_end(&words::printable(commands), MAX_RECENT_BYTES);
        text += &format!(
            "\nTheir recent commands:\n{}",
            quote(&recent, 2 * MAX_RECENT_BYTES).trim_end()
        );
    }
    if let Some(command) = &ask.recent.last_command {
        let status = ask
            .recent
            .last_status
            .map(|status| format!(", exit status {status}"))
            .unwrap_or_default();
        text += &format!("\nTheir last command: {}{status}.", words::quoted(command));
    }
    text + "]"
}
