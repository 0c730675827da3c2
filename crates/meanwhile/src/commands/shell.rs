//! The user's shell and the agent's: `mw init`, the lines before a prompt, and `mw shell`.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;

use mw_client::caller;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::agent::{OpenShell, ShellAccess};
use mw_protocol::request::Bulletins;
use mw_protocol::{Error, words};
use mw_tui::table;

use super::{App, attach};
use crate::cli::Shell;

pub fn init(app: &App, shell: Shell) -> Outcome {
    let directory = app.client.roots.terminals_dir().display().to_string();
    let for_fish = format!("'{}'", directory.replace('\\', "\\\\").replace('\'', "\\'"));
    let (plugin, directory) = match shell {
        Shell::Zsh => (
            include_str!("../plugins/mw.zsh"),
            words::command_line(&[directory]),
        ),
        Shell::Bash => (
            include_str!("../plugins/mw.bash"),
            words::command_line(&[directory]),
        ),
        Shell::Fish => (include_str!("../plugins/mw.fish"), for_fish),
    };
    print::data(plugin.replace("@TERMINALS@", &directory))
}

pub fn alerts(app: &mut App) -> Outcome {
    // Whatever goes wrong below must not go wrong again at every prompt.
    if let Ok(session) = rustix::process::getsid(None) {
        // At worst a needless file stays.
        let _ = std::fs::remove_file(app.client.roots.terminals_dir().join(session.to_string()));
    }
    // The lines are for this terminal, whichever conversation its commands speak for.
    app.client.caller = caller::identify(None);
    let alerts = app.client.call(&Bulletins {})?;
    app.present(&alerts, |alerts| {
        let width = table::terminal_width().unwrap_or(80) - 1;
        alerts.iter().try_for_each(|alert| {
            let style = match alert.mark {
                '✗' => Style::Red,
                '?' | '!' | '■' => Style::Yellow,
                _ => Style::Cyan,
            };
            let (mark, text) = (
                format!("{} ", style.paint(&alert.mark.to_string())),
                words::one_line(&alert.text),
            );
            print::line(table::wrap(&table::fit(&text, 3 * width), width, &mark, "  ").join("\n"))
        })
    })
}

pub fn open(app: &mut App) -> Outcome<u8> {
    if !io::stdin().is_terminal() {
        return Err(Error::invalid("`mw shell` needs a terminal").into());
    }
    let (argv, process_env) = match app.client.call(&OpenShell {
        process_env: caller::process_env(None)?,
    })? {
        ShellAccess::Attach(call) => return attach::attach(app, call.into()),
        ShellAccess::Run { argv, process_env } => (argv, process_env),
    };
    let (program, arguments) = argv
        .split_first()
        .ok_or_else(|| Error::failed("the daemon did not say which shell to run"))?;
    print::note(
        "This is the agent's shell. When you exit, it keeps the directory, variables and functions.",
    );
    rustix::process::umask(rustix::fs::Mode::from_bits_truncate(process_env.umask));
    let error = std::process::Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(&process_env.env)
        .current_dir(process_env.cwd.as_path())
        .exec();
    Err(Error::because(format_args!("run {program}"), error).into())
}
