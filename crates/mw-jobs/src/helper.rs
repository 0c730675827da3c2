//! Running one of the system's programs, such as `ssh` or `sbatch`, and hearing how it has ended.

use std::time::Duration;

use mw_protocol::{Context, OsText, ProcessEnv, Result, words};

use crate::tether::Tethers;

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_DETAIL_CHARS: usize = 400;

/// What becomes of what a program prints on stderr.
#[derive(Clone, Copy)]
pub enum Errors {
    Included,
    Dropped,
}

/// What a helper has printed, and how it has ended.
pub struct Printed {
    pub bytes: Vec<u8>,
    /// None if its output was cut off.
    pub status: Option<u8>,
}

impl Printed {
    pub fn parse(mut bytes: Vec<u8>) -> Self {
        let at = bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        let status = String::from_utf8_lossy(&bytes[at..]).trim().parse().ok();
        if status.is_some() {
            bytes.truncate(at);
        }
        Self { bytes, status }
    }

    /// Its last lines, as one harmless line. A host can print anything.
    pub fn detail(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        let lines: Vec<&str> = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        let last = lines[lines.len().saturating_sub(2)..].join(" ");
        words::shorten(&words::one_line(&last), MAX_DETAIL_CHARS)
    }
}

/// Runs a program to its end.
pub async fn run(
    tethers: &Tethers,
    errors: Errors,
    argv: Vec<OsText>,
    process_env: &ProcessEnv,
    timeout: Duration,
) -> Result<Printed> {
    let action = format!("run {}", argv.first().cloned().unwrap_or_default());
    let output = tethers
        .output(
            &with_status(errors, argv),
            process_env,
            MAX_OUTPUT_BYTES,
            timeout,
        )
        .await;
    output.map(Printed::parse).cannot(action)
}

/// A tether gives neither a program's errors nor its status, so a shell adds them to its output.
pub fn with_status(errors: Errors, argv: Vec<OsText>) -> Vec<OsText> {
    let script = match errors {
        Errors::Included => r#""$@" 2>&1; printf '\n%d' $?"#,
        Errors::Dropped => r#""$@"; printf '\n%d' $?"#,
    };
    in_a_shell(script, argv)
}

/// A script of ours, which gets `argv` as its arguments.
pub fn in_a_shell(script: &str, argv: Vec<OsText>) -> Vec<OsText> {
    ["/bin/sh", "-c", script, "sh"]
        .into_iter()
        .map(OsText::from)
        .chain(argv)
        .collect()
}
