//! Commands that change only the shell itself, or that read no file's contents.

use super::Call;
use crate::act::{Act, Arg};
use crate::places::among;

/// No option or argument makes these do harm.
const HARMLESS: &str = ": true false echo pwd ls stat wc du df basename dirname realpath readlink which type whereis whoami id groups \
    uname arch nproc uptime free lscpu tty locale getconf printenv seq sleep tr expr pgrep pidof exit break continue wait jobs";
const TOOLCHAINS: &str = "cargo rustc node npm python python3 pip pip3 go java javac ruby gcc g++ cc clang make cmake deno bun uv \
    perl php bash zsh git docker pnpm yarn tsc pytest rustup";

pub fn check(call: &mut Call) -> bool {
    let is_plain = match call.name {
        _ if call.is(HARMLESS) => true,
        _ if asks_for_version(call) => true,
        "cd" => {
            match (&call.operands("")[..], call.walker.variable("HOME")) {
                ([target], _)
                    if call.walker.variable("CDPATH").is_none()
                        || target.text.starts_with(['/', '.']) =>
                {
                    call.walker.change_directory(target);
                }
                ([], Some(home)) => call.walker.change_directory(&Arg::known(home)),
                _ => call.walker.change_directory(&Arg::unknown()),
            }
            true
        }
        "export" | "unset" | "read" => {
            for Arg { text, known } in call.operands(if call.name == "read" {
                "-d -n -p -t"
            } else {
                ""
            }) {
                match text.split_once('=') {
                    Some((name, value)) => {
                        call.walker.assign(name, known.then(|| value.to_owned()));
                    }
                    None if !known => call
                        .walker
                        .unclear("assigns to a variable whose name cannot be known"),
                    None if call.name == "export" => call.walker.check_variable(text),
                    None => call.walker.assign(text, None),
                }
            }
            !call.has("afmA", "")
        }
        "set" => call.args.iter().all(|arg| {
            arg.text == "pipefail"
                || arg
                    .text
                    .strip_prefix(['-', '+'])
                    .is_some_and(|flags| flags.chars().all(|flag| "euxo".contains(flag)))
        }),
        "test" | "[" | "printf" => {
            // A subscript in a name or a number is evaluated, and zsh's `%d` and `%n` assign.
            let is_tricky = |Arg { text, .. }: &Arg| {
                text == "-v"
                    || text.contains("%n")
                    || (text.contains('[') && text.contains(['`', '(']))
            };
            if call.args.iter().any(is_tricky) {
                call.acts.push(Act::Unclear(format!(
                    "uses {} to evaluate or assign a variable",
                    call.name
                )));
            }
            true
        }
        "date" => {
            !call.has("sf", "set file") || call.args.iter().all(|arg| arg.text.starts_with("-I"))
        }
        "hostname" => call.operands("").is_empty() && !call.has("Fb", "file boot"),
        "tree" => !call.has("oR", ""),
        "ss" => !call.has("KDF", "kill diag filter"),
        "lsof" => !call.has("D", ""),
        // BSD's `e` shows other processes' environments.
        "ps" => !call
            .args
            .first()
            .is_some_and(|arg| !arg.text.starts_with('-') && arg.text.contains('e')),
        _ => return false,
    };
    if call.is("date hostname tree ss set") {
        call.needs_known_args();
    }
    // An operand that is no format sets the clock.
    let sets_clock = call.name == "date"
        && call
            .operands("-d --date -r")
            .iter()
            .any(|arg| !arg.text.starts_with('+'));
    if !is_plain || sets_clock {
        call.does("use an option that changes something");
    }
    true
}

pub fn asks_for_version(call: &Call) -> bool {
    let asks = |arg: &Arg| {
        among(&arg.text, "--version -version")
            || (arg.text == "version" && call.name == "go")
            || (arg.text == "-V" && call.is("python python3 cargo rustc"))
            || (arg.text == "-v" && call.is("node npm"))
    };
    call.is(TOOLCHAINS) && matches!(call.args, [only] if asks(only))
}
