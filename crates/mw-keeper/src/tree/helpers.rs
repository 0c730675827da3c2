//! Which of a job's leftovers are shared with later commands, and so are spared.

use mw_sys::process::{self, Stat};

/// git detaches these, and nothing else would do their work.
const GIT_CHORES: [&str; 2] = ["gc", "maintenance"];
const GIT_SERVERS: [&str; 2] = ["fsmonitor--daemon", "credential-cache--daemon"];

/// Whether a process is a helper that `names` lists, or one of git's.
pub fn is_shared(stat: &Stat, names: &[String]) -> bool {
    let arguments = process::arguments(stat.pid as u32);
    is_helper(&stat.comm, &arguments, names)
        || is_chore(stat)
        || is_git(stat, &GIT_SERVERS)
        || serves_containers(stat)
}

/// Whether podman has detached this process for all of the user's containers. It holds their
/// user namespace, their network or their DNS.
pub fn serves_containers(stat: &Stat) -> bool {
    let has = |word: &str| {
        process::arguments(stat.pid as u32)
            .iter()
            .any(|argument| argument.contains(word))
    };
    stat.ppid as u32 == std::process::id()
        && match stat.comm.as_str() {
            "podman pause" | "aardvark-dns" => true,
            "catatonit" => has("-P"),
            "slirp4netns" | "pasta" | "pasta.avx2" => has("rootless-netns"),
            _ => false,
        }
}

/// Whether a process is housekeeping, which ends by itself.
pub fn is_chore(stat: &Stat) -> bool {
    is_git(stat, &GIT_CHORES)
}

/// Whether it runs one of these git commands.
fn is_git(stat: &Stat, commands: &[&str]) -> bool {
    stat.comm == "git"
        && process::arguments(stat.pid as u32)
            .get(1)
            .is_some_and(|command| commands.contains(&command.as_str()))
}

/// A helper's name must be the first word of the process's name, as in `tmux: server` and
/// `bazel(workspace)`, or a package of the class that a JVM runs, as in `org.gradle.launcher.…`.
fn is_helper(comm: &str, arguments: &[String], helpers: &[String]) -> bool {
    let title = arguments
        .first()
        .and_then(|first| first.split(' ').next()?.rsplit('/').next())
        .unwrap_or(comm);
    helpers.iter().any(|helper| {
        let begins = |name: &str| {
            name.strip_prefix(helper)
                .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        let is_daemon_class = |word: &String| {
            word.contains("Daemon")
                && !word.starts_with('-')
                && word.split('.').any(|package| package == helper)
        };
        begins(comm) || begins(title) || (comm == "java" && arguments.iter().any(is_daemon_class))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_are_known_by_program_not_by_argument() {
        let helpers = ["gradle", "tmux", "bazel", "ssh:", "adb"].map(String::from);
        for (comm, arguments, expected) in [
            ("tmux: server", &["tmux", "new", "-d"][..], true),
            ("java", &["bazel(app)", "-jar", "server.jar"], true),
            (
                "java",
                &[
                    "/usr/bin/java",
                    "org.gradle.launcher.daemon.bootstrap.GradleDaemon",
                ],
                true,
            ),
            ("ssh", &["ssh: /run/user/1/cm [mux]"], true),
            ("adb", &["/opt/sdk/adb", "fork-server"], true),
            ("ssh", &["ssh", "-NL", "80:a:80", "host"], false),
            (
                "java",
                &["java", "-Dorg.gradle.appname=x", "app.Main"],
                false,
            ),
            ("sleep", &["sleep", "tmux"], false),
            ("adbench", &["adbench"], false),
        ] {
            let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
            assert_eq!(
                is_helper(comm, &arguments, &helpers),
                expected,
                "{arguments:?}"
            );
        }
    }
}
