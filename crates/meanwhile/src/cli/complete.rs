//! Completion. A shell's script calls `mw` back for each word, so it knows the jobs of that moment.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use clap::CommandFactory;
use clap_complete::engine::{PathCompleter, ValueCompleter};
use clap_complete::env::{Bash, EnvCompleter, Fish, Zsh};
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};
use mw_client::Connection;
use mw_client::caller;
use mw_client::launcher;
use mw_config::Roots;
use mw_protocol::request::List;
use mw_protocol::{Context, Mode, Result, words};
use mw_text::phrases;

use super::{Cli, Shell};

const VARIABLE: &str = "MW_COMPLETE";
const MAX_JOBS: usize = 50;
/// From a directory on `fpath`, the script is the body of a function that must complete at its first call too.
const ZSH_AUTOLOAD: &str =
    "if [[ $funcstack[1] == _mw ]]; then _clap_dynamic_completer_mw \"$@\"; fi\n";

/// zsh would quote the `~` of a candidate.
const ZSH_HOME: &str = "{\n    if [[ $PREFIX == '~'* ]]; then _files; return; fi\n";

/// Exits if a script has called.
pub fn answer() {
    CompleteEnv::with_factory(<Cli>::command)
        .var(VARIABLE)
        .complete();
}

pub fn script(shell: Shell) -> Result<Vec<u8>> {
    let completer: &dyn EnvCompleter = match shell {
        Shell::Zsh => &Zsh,
        Shell::Bash => &Bash,
        Shell::Fish => &Fish,
    };
    let mut script = Vec::new();
    completer
        .write_registration(VARIABLE, "mw", "mw", "mw", &mut script)
        .cannot("write the script")?;
    if let Shell::Zsh = shell {
        let function = String::from_utf8_lossy(&script).replacen("{\n", ZSH_HOME, 1);
        script = (function + ZSH_AUTOLOAD).into_bytes();
    }
    Ok(script)
}

pub fn modes() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        Mode::ALL
            .map(|mode| CompletionCandidate::new(mode.name()))
            .into()
    })
}

/// A program, and then files.
pub struct CommandLine;

impl ValueCompleter for CommandLine {
    fn complete(&self, current: &OsStr) -> Vec<CompletionCandidate> {
        PathCompleter::any().complete(current)
    }

    fn complete_at(&self, index: usize, current: &OsStr) -> Vec<CompletionCandidate> {
        if index > 0 || current.is_empty() || current.as_bytes().contains(&b'/') {
            return self.complete(current);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let programs: BTreeSet<_> = std::env::split_paths(&path)
            .flat_map(|directory| directory.read_dir().into_iter().flatten().flatten())
            .map(|entry| entry.file_name())
            .filter(|name| name.as_bytes().starts_with(current.as_bytes()))
            .collect();
        // clap counts the first argument as 0 too.
        programs
            .into_iter()
            .map(CompletionCandidate::new)
            .chain(self.complete(current))
            .collect()
    }
}

pub fn job_ids() -> ArgValueCandidates {
    ArgValueCandidates::new(|| jobs().unwrap_or_default())
}

/// This conversation's newest jobs, and all that run. A Tab starts no daemon.
fn jobs() -> Option<Vec<CompletionCandidate>> {
    let mut daemon = Connection::new(launcher::find(&Roots::from_env().ok()?)?);
    let caller = caller::identify(std::env::var("MW_CONVERSATION").ok().as_deref());
    let own = daemon.call(&caller, &List { all: false }).ok()?;
    let mut jobs = own.jobs;
    jobs.truncate(MAX_JOBS);
    if own.running_elsewhere > 0 {
        let all = daemon.call(&caller, &List { all: true }).ok()?.jobs;
        jobs.extend(
            all.into_iter()
                .filter(|job| !job.has_ended())
                .take(MAX_JOBS),
        );
    }
    // bash puts a candidate on the line as it is.
    let is_a_plain_word = |name: &String| {
        name.chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
    };
    let mut candidates: Vec<CompletionCandidate> = Vec::new();
    for job in jobs {
        let help = format!(
            "{}: {}",
            phrases::standing(&job),
            words::one_line(&words::shorten(&job.command, 60))
        );
        for word in [job.id.to_string()]
            .into_iter()
            .chain(job.name.filter(is_a_plain_word))
        {
            if !candidates.iter().any(|known| known.get_value() == &*word) {
                candidates.push(CompletionCandidate::new(word).help(Some(help.clone().into())));
            }
        }
    }
    Some(candidates)
}
