//! The `mwd` program.

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use mw_client::launcher;
use mw_client::print;
use mw_config::Roots;
use mw_daemon::Outcome;
use mw_jobs::judge;
use mw_protocol::bridge;
use mw_protocol::{Context, Error, Result};
use rustix::fs::Mode;

use crate::outside::url;

/// meanwhile's daemon. `mw` starts it when it is needed.
#[derive(Parser)]
#[command(name = "mwd", version)]
pub struct Cli {
    /// Go into the background, and report the outcome of starting as a line of JSON
    #[arg(long)]
    detach: bool,
    /// Only check that a daemon could start, and report that as a line of JSON
    #[arg(long, conflicts_with = "detach")]
    check: bool,
}

pub fn main() -> ExitCode {
    // It is in the tarball.
    if mw_sys::network::is_statically_linked() {
        mw_sys::network::look_up_hosts_in_files_and_dns();
    }
    let arguments: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    if let Some((role, rest)) = arguments.split_first() {
        match role.as_str() {
            judge::ARGUMENT => return ExitCode::from(u8::from(judge::serve().is_err())),
            bridge::ARGUMENT => return ExitCode::from(u8::from(mw_bridge::serve().is_err())),
            url::ARGUMENT => return crate::exit_code(url::serve(rest), true),
            _ => {}
        }
    }
    let Cli { detach, check } = Cli::parse();
    if check {
        let outcome = launcher::sibling(mw_keeper::PROGRAM)
            .and_then(|_| mw_daemon::check(&Roots::from_env()?));
        report(&outcome);
        return ExitCode::from(u8::from(outcome.is_err()));
    }
    let outcome = match run(detach) {
        Ok(Outcome::AlreadyRunning) if !detach => Err(Error::conflict(
            "a daemon is already running for this data directory",
        )),
        outcome => outcome.map(drop),
    };
    if detach {
        report(&outcome);
    } else if let Err(error) = &outcome {
        print::error(error);
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn run(detach: bool) -> Result<Outcome> {
    if detach {
        mw_sys::exec::detach().cannot("detach the daemon")?;
    }
    mw_sys::signals::reset_signals();
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    mw_daemon::run(
        Roots::from_env()?,
        launcher::sibling(mw_keeper::PROGRAM)?,
        || {
            if detach {
                report(&Ok(()));
            }
            // If systemd does not hear this, it reports that itself.
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        },
    )
}

/// Tells the client that started us, and lets go of its pipe.
fn report(outcome: &Result<()>) {
    // If the other side has gone, nobody needs this.
    let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(outcome));
    // The client reads only one line, so it does not wait for this.
    let _ = std::fs::File::create("/dev/null").map(rustix::stdio::dup2_stdout);
}
