//! Guessing from a command's output which bound it ran into.

type Sign = (&'static [&'static str], &'static str);

/// git reports these and may still exit with 0.
const OF_HALF_DONE_WORK: [Sign; 2] = [
    (
        &["could not write config file", "unable to write upstream"],
        "git's configuration is read-only, so that setting was not saved; `needs.write` on .git/config opens it",
    ),
    (
        &["unable to unlink old"],
        "git could not replace a read-only file, so the tree is not that of HEAD; mend it with `git restore` and `needs.write` on that file",
    ),
];
/// The first that matches counts.
const OF_FAILURE: [Sign; 6] = [
    (
        &[".lock': read-only"],
        "to a job, all of .git is read-only, so leave commits to a normal call, or run them without --sandbox",
    ),
    (
        &["read-only file system", "erofs", "device or resource busy"],
        "it writes only in the project (or, without one, the directory that it started in), $SCRATCH and /tmp, and not to what runs code later, such as a nested .git; `needs.write` opens a file or directory for an agent, and sandbox.allow_write for every job",
    ),
    (
        &[
            "meanwhile's proxy",
            "tunnel failed",
            "tunneling socket",
            "tunnel connection failed",
        ],
        "its proxy admits only granted names, and none with a private address; see `needs.hosts`",
    ),
    (
        &[
            "could not resolve",
            "couldn't resolve",
            "name resolution",
            "eai_again",
            "enotfound",
            "network is unreachable",
            "enetunreach",
            "dns error",
            "no such host",
        ],
        "it has no network; `needs.hosts` opens named hosts over HTTP and HTTPS, and `needs.network` all of it",
    ),
    (
        &[
            "connection refused",
            "econnrefused",
            "couldn't connect to server",
        ],
        "its localhost is the conversation's own, so it reaches a server that was started with --sandbox too; for an agent, `needs.network` reaches the machine's",
    ),
    (
        &[".sock", "no new privileges", "cannot open display"],
        "it hides the machine's sockets and gives no rights; see `needs.sockets` and `needs.outside`",
    ),
];

const OF_THE_ENV_FILE: &str = "it masks .env files, and variables that look like secrets; `needs.unmask` opens one for a call, and for a job the user can set sandbox.unmask";
const OF_TMP: &str = "its /tmp is the conversation's own, without the machine's files; have the user put that file into the project, or see `needs.outside`";
const UNSET: [&str; 7] = [
    "keyerror",
    "not set",
    "must be set",
    "not defined",
    "undefined",
    "missing",
    "required",
];
const NOT_THERE: [&str; 5] = [
    "no such file",
    "enoent",
    "not found",
    "not exist",
    "can't open",
];

/// Whether a line names a `.env` file, or says that a variable such as `DATABASE_URL` has no value.
fn misses_a_variable(line: &str) -> bool {
    let lower = line.to_lowercase();
    let mut names = line.split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
    let is_a_variable = |name: &str| {
        let name = name
            .trim_start_matches("process.env.")
            .trim_end_matches('.');
        name.contains('_')
            && !name.starts_with("ERR_")
            && name.starts_with(|c: char| c.is_ascii_uppercase())
            && !name.contains(|c: char| c.is_ascii_lowercase())
    };
    names
        .clone()
        .any(|name| name == ".env" || name.starts_with(".env."))
        || (UNSET.iter().any(|sign| lower.contains(sign))
            && (lower.contains("environment variable") || names.any(is_a_variable)))
}

/// Whether a line says that a file in /tmp is not there, although the machine has it.
fn misses_a_temporary_file(line: &str) -> bool {
    let lower = line.to_lowercase();
    let mut words = line.split(|c: char| c.is_whitespace() || "'\"`:,()‘’".contains(c));
    NOT_THERE.iter().any(|sign| lower.contains(sign))
        && words.any(|word| {
            (word.starts_with("/tmp/") || word.starts_with("/var/tmp/"))
                && std::path::Path::new(word).symlink_metadata().is_ok()
        })
}

/// What to tell a model whose sandboxed command has ended with these lines.
pub fn advice(last_lines: &str, has_failed: bool) -> Option<String> {
    let text = last_lines.to_lowercase();
    let mut signs = OF_HALF_DONE_WORK
        .iter()
        .chain(OF_FAILURE.iter().filter(|_| has_failed));
    let by_sign = signs.find(|(signs, _)| signs.iter().any(|sign| text.contains(sign)));
    let by_line = |shows: fn(&str) -> bool, advice| {
        (has_failed && last_lines.lines().any(shows)).then_some(advice)
    };
    let found = by_sign
        .map(|(_, advice)| *advice)
        .or_else(|| by_line(misses_a_temporary_file, OF_TMP))
        .or_else(|| by_line(misses_a_variable, OF_THE_ENV_FILE));
    found.map(|advice| format!("the sandbox may be the cause: {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_file_and_the_private_tmp_are_named_only_when_likely() {
        let file = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        let there = format!("cat: {}: No such file or directory", file.path().display());
        for (line, expected) in [
            ("KeyError: 'DATABASE_URL'", Some(OF_THE_ENV_FILE)),
            (
                "Error: process.env.API_BASE is not defined",
                Some(OF_THE_ENV_FILE),
            ),
            (
                "Error: EACCES: permission denied, open '/app/.env.local'",
                Some(OF_THE_ENV_FILE),
            ),
            (&there, Some(OF_TMP)),
            ("KeyError: 'name'", None),
            ("    at read (process.env.js:3)", None),
            (
                "cat: /tmp/no-such-file-anywhere: No such file or directory",
                None,
            ),
        ] {
            let expected = expected.map(|advice| format!("the sandbox may be the cause: {advice}"));
            assert_eq!(advice(line, true), expected, "{line}");
            assert_eq!(advice(line, false), None);
        }
    }
}
