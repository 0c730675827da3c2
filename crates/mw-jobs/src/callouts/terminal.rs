//! Getting a person's attention in the terminal that a process is at.

use std::ffi::OsString;
use std::io::Write;

use mw_sys::process::{self, ProcessId, Stat};
use rustix::process::Signal;

/// The session's leader, which has the terminal open and the variables that the terminal has set.
fn leader(at: ProcessId) -> Option<Stat> {
    let stat =
        process::stat(at.pid).filter(|stat| ProcessId::from(stat) == at && stat.tty_nr != 0)?;
    process::stat(stat.session as u32)
}

/// Rings the bell, and has the terminal show a notification. `summary` must have no control character.
pub fn ring(at: ProcessId, summary: &str) {
    let Some(leader) = leader(at) else { return };
    let variable = |name: &str| {
        process::variable(&leader, name).map(|value| value.to_string_lossy().into_owned())
    };
    if let Some(mut terminal) = mw_sys::terminal::open_for_writing(&leader) {
        // A terminal that takes no output has nobody at it.
        let _ = terminal.write_all(sequence(summary, variable).as_bytes());
    }
}

/// Has a zsh or a fish that is at its prompt print the lines that wait. A shell without our plugin ignores this signal.
pub fn show_above_the_prompt(at: ProcessId) {
    let shell = leader(at).as_ref().and_then(mw_sys::terminal::foreground);
    if let Some(shell) = shell.filter(|shell| {
        ["zsh", "fish"]
            .iter()
            .any(|name| shell.comm.starts_with(name))
    }) {
        // It may have ended just now.
        let _ = ProcessId::from(&shell).signal(Signal::URG);
    }
}

/// The address of the desktop's bus in this terminal. The daemon's own may be from an earlier login.
pub fn session_bus(at: ProcessId) -> Option<OsString> {
    process::variable(&leader(at)?, "DBUS_SESSION_BUS_ADDRESS")
}

/// Terminals know one of two sequences for a notification, and those that know both would show two.
fn sequence(summary: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let term = variable("TERM").unwrap_or_default();
    let notification = match term.as_str() {
        // The kernel's console would print the text.
        "linux" | "dumb" => return "\x07".to_owned(),
        _ if term.starts_with("rxvt")
            || variable("VTE_VERSION")
                .or(variable("KONSOLE_VERSION"))
                .is_some() =>
        {
            format!(
                "\x1b]777;notify;meanwhile;{}\x07",
                summary.replace(';', ",")
            )
        }
        _ => format!("\x1b]9;meanwhile: {summary}\x07"),
    };
    match variable("TMUX") {
        Some(_) => format!("\x1bPtmux;\x1b{notification}\x1b\\\x07"),
        None => notification + "\x07",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_terminal_gets_one_notification_and_a_bell() {
        for (name, value, expected) in [
            ("TERM", "xterm-kitty", "\x1b]9;meanwhile: a; b\x07\x07"),
            (
                "VTE_VERSION",
                "7600",
                "\x1b]777;notify;meanwhile;a, b\x07\x07",
            ),
            (
                "TMUX",
                "/tmp/tmux,1,0",
                "\x1bPtmux;\x1b\x1b]9;meanwhile: a; b\x07\x1b\\\x07",
            ),
            ("TERM", "linux", "\x07"),
        ] {
            assert_eq!(
                sequence("a; b", |wanted| (wanted == name).then(|| value.to_owned())),
                expected
            );
        }
    }
}
