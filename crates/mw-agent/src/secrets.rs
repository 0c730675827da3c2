//! Blanking the user's secrets in their recent commands and in output, before those are stored or sent.

use std::path::Path;
use std::sync::LazyLock;

use mw_protocol::ProcessEnv;
use mw_protocol::agent::Recent;
use mw_sandbox::variables::looks_secret;
use regex::{Captures, Regex};

const BLANK: &str = "[secret]";
/// Only the end of the commands is sent. Whole lines are looked at, so that no secret loses its name.
const MAX_BYTES: usize = 16 << 10;
/// A shorter value of a variable, such as `1`, would be found everywhere.
const MIN_VALUE_BYTES: usize = 6;
/// Output is full of ordinary words, and a password for a local database is often one.
const MIN_VALUE_BYTES_IN_OUTPUT: usize = 16;

/// One shell word, with its quoted parts. A quote that is never closed runs to the end.
const WORD: &str = r#"(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|\\.|[^\s"'\\;&|])+"#;

/// `NAME=value`, `--name value`, `set -x NAME value`, `"name": "value"` and `config set name value`.
static NAMED: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?<name>[\w.-]+)(?<joint>["']?[=:][ \t]*|[ \t]+)"#));
static VALUE: LazyLock<Regex> = LazyLock::new(|| regex(&format!("^{WORD}")));

/// In each, the group is the secret.
static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let after = |start: &str| format!("{start}({WORD})");
    let patterns = [
        r"://[^\s/:@]*:([^\s/]+)@".to_owned(),
        r"https?://([^\s/:@]{16,})@".to_owned(),
        r#"(?i)\b(?:authorization|cookie):[ \t]*([^"'\n]+)"#.to_owned(),
        r"(?i)\bbearer[ \t]+([\w.~+/=-]{8,})".to_owned(),
        after(r"\bcurl\b.*?[ \t](?:-[a-zA-Z]*u[ \t]*|--user[ =])"),
        after(r"\bsecrets?[ \t]+set[ \t]+(?:[^\s=]+=|\S+[ \t]+(?:-b[ \t]+|--body[ =]))"),
        r#"(?i)\b(?:password|identified by)[ \t]+('[^']*'|"[^"]*")"#.to_owned(),
        after(r"\b(?:mysql|mariadb)\w*\b.*?[ \t]-p"),
        after(r"\b(?:sshpass|login|mongo\w*)\b.*?[ \t]-p[ \t]*"),
        after(r"\b(?:redis-cli|https?|xh)[ \t](?:.*?[ \t])?-a[ \t]+"),
        after(r"\b(?:cargo|vault)[ \t]+login[ \t]+"),
        format!(r"\b(?:echo|printf)[ \t]+(?:-n[ \t]+|'%s'[ \t]+)?({WORD})[ \t]*\|.*(?:login|secret|password|sudo -S)"),
        r"\b((?:gh[pousr]_|github_pat_|glpat-|[spr]k[-_]|xox[a-z]-|hf_|npm_|pypi-|gsk_|xai-|AIza|hvs\.)[\w-]{16,})".to_owned(),
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]*)".to_owned(),
        r"hooks\.slack\.com/services/([\w/]+)".to_owned(),
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\z))".to_owned(),
    ];
    patterns.iter().map(|pattern| regex(pattern)).collect()
});

/// ASCII classes compile many times faster, and no secret's name needs more.
fn regex(pattern: &str) -> Regex {
    let ascii = pattern
        .replace(r"\w", "[0-9A-Za-z_]")
        .replace(r"\b", r"(?-u:\b)");
    Regex::new(&ascii).expect("these patterns are fixed, and tested")
}

pub fn blank_recent(recent: Recent, terminal: &ProcessEnv) -> Recent {
    let blank_end = |text: String| {
        let cut = text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES));
        let whole_lines = if cut == 0 {
            &text
        } else {
            text[cut..].split_once('\n')?.1
        };
        Some(blank(whole_lines, terminal))
    };
    Recent {
        last_command: recent.last_command.and_then(blank_end),
        commands: recent.commands.and_then(blank_end),
        ..recent
    }
}

/// Output without the values of the terminal's secret variables, which `printenv` or `set -x` would show.
pub fn blank_output(output: &str, terminal: &ProcessEnv) -> String {
    blank_values(output, terminal, MIN_VALUE_BYTES_IN_OUTPUT)
}

fn blank_values(text: &str, terminal: &ProcessEnv, min_bytes: usize) -> String {
    let mut text = text.to_owned();
    for (name, value) in terminal
        .env
        .iter()
        .filter(|(name, value)| looks_secret(name, value))
    {
        // The path of a key or a socket is no secret.
        let value = value.to_string();
        if value.len() >= min_bytes && !Path::new(&value).has_root() {
            text = text.replace(&value, &format!("[secret ${name}]"));
        }
    }
    text
}

fn blank(commands: &str, terminal: &ProcessEnv) -> String {
    let mut text = commands.replace("\\\n", "");
    for shape in SHAPES.iter() {
        let without_it = |found: &Captures| {
            let (whole, secret) = (
                found.get_match(),
                found.get(1).map_or(0..0, |secret| secret.range()),
            );
            format!(
                "{}{BLANK}{}",
                &text[whole.start()..secret.start],
                &text[secret.end..whole.end()]
            )
        };
        text = shape.replace_all(&text, without_it).into_owned();
    }
    blank_values(&blank_named(&text), terminal, MIN_VALUE_BYTES)
}

/// Blanks the word after each name that sounds like a secret's.
fn blank_named(text: &str) -> String {
    let (mut blanked, mut rest) = (String::new(), text);
    while let Some(found) = NAMED.captures(rest) {
        let (name, joint) = (&found["name"], &found["joint"]);
        let (before, after) = rest.split_at(found.get_match().end());
        (blanked, rest) = (blanked + before, after);
        // After a plain word and a space, as in `gh auth login`, comes no value.
        let takes_a_value = !joint.trim().is_empty()
            || name.starts_with("--")
            || name.contains('_')
            || !name.contains(char::is_lowercase)
            || blanked.trim_end().trim_end_matches(name).ends_with(" set ");
        let is_no_value = (rest.starts_with('$') && !rest.starts_with("$'"))
            || (rest.starts_with('-') && joint.trim().is_empty());
        let value = VALUE.find(rest).filter(|_| !is_no_value);
        if let Some(value) = value.filter(|_| takes_a_value && sounds_secret(name)) {
            (blanked, rest) = (blanked + BLANK, &rest[value.end()..]);
        }
    }
    blanked + rest
}

/// Looser than the sandbox's rule, since blanking too much of a command costs little.
fn sounds_secret(name: &str) -> bool {
    let name = name.to_uppercase().replace(['-', '.'], "_");
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    looks_secret(&stem.into(), &"".into())
        || ["KEY", "PASS", "_PW", "_PWD", "TOKENS"]
            .iter()
            .any(|ending| stem.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terminal() -> ProcessEnv {
        let env = [
            ("DEPLOY_TOKEN", "from-the-env"),
            ("USE_AUTH", "1"),
            ("EDITOR", "hunter2"),
        ];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        ProcessEnv {
            cwd: "/".into(),
            env,
            umask: 0,
            open_files: None,
            state: Default::default(),
        }
    }

    #[test]
    fn a_secret_is_blanked_however_it_was_typed() {
        for line in [
            "export GITHUB_TOKEN=hunter2",
            "export A=1 db_password='my hunter2' B=2",
            "PGPASSWORD=\"a \\\" hunter2\" psql",
            "export API_KEY='-hunter2",
            "export API_KEY=-hunter2",
            "export API_TOKEN=$'hunter2'",
            "export API_TOKEN=\\\nhunter2",
            "MYSQL_PWD=hunter2 SSHPASS=hunter2 TOKEN2=hunter2 OPENAIKEY=hunter2 DB_PW=hunter2 ./run",
            "curl \\\n  -su me:hunter2 -d '{\"accessKey\":\"hunter2\"}' a.test",
            "gh secret set DEPLOY --body hunter2",
            "fly secrets set STRIPE=hunter2",
            "psql -c \"alter user a password 'hunter2'\"",
            "mongosh -u me -p hunter2",
            "http -a me:hunter2 a.test",
            "redis-cli -h db -a hunter2",
            "set -gx NPM_TOKEN hunter2",
            "deploy --api-key hunter2",
            "deploy --password=hunter2 --verbose",
            "aws configure set aws_secret_access_key hunter2",
            "npm config set //registry.test/:_authToken hunter2",
            "tool config set token hunter2",
            "psql postgres://me:hun@ter2-hunter2@db/app",
            "git clone https://hunter2hunter2hunter2@host.test/a",
            "curl 'https://a.test/?page=2&access_token=hunter2'",
            "curl -H 'Authorization: Basic hunter2' a.test",
            "curl -H \"X-Api-Key: hunter2\" a.test",
            "curl -d '{\"user\": \"me\", \"password\": \"hunter2\"}' a.test",
            "curl -s -u me:hunter2 a.test",
            "mysql -u root -phunter2 app",
            "docker login -u me -p hunter2",
            "echo hunter2 | docker login --password-stdin",
            "kubectl create secret generic db --from-literal=password=hunter2",
            "./publish ghp_hunter2hunter2hunter2",
            "./publish from-the-env",
            "echo '-----BEGIN RSA PRIVATE KEY-----\nhunter2",
        ] {
            let blanked = blank(line, &terminal());
            let is_hidden = !blanked.contains("hunter2") && !blanked.contains("from-the-env");
            assert!(
                is_hidden && blanked.contains("[secret"),
                "{line} became {blanked}"
            );
        }
    }

    #[test]
    fn ordinary_commands_stay_as_they_are() {
        for line in [
            "cargo test -p auth --release 2>&1 | tail -1",
            "gh auth login --with-token",
            "git commit -m 'Check the token twice'",
            "export RUST_LOG=debug TOKENIZERS_PARALLELISM=false",
            "curl -H \"X-Token: $TOKEN\" http://localhost:3000/a@b",
            "git clone ssh://git@host.test/a && mkdir -p src",
            "vi src/auth_token.rs",
        ] {
            assert_eq!(blank(line, &terminal()), line);
        }
        let next_line = blank("export GH_TOKEN=abc; make\nls", &terminal());
        assert_eq!(next_line, "export GH_TOKEN=[secret]; make\nls");
    }

    #[test]
    fn a_cut_leaves_no_secret_without_its_name() {
        let commands = Some(format!("export A_TOKEN={}\nls", "x".repeat(MAX_BYTES)));
        let recent = blank_recent(
            Recent {
                commands,
                ..Recent::default()
            },
            &terminal(),
        );
        assert_eq!(recent.commands.as_deref(), Some("ls"));
    }
}
