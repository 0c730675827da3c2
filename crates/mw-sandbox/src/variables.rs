//! Which variables a sandbox does not get.

use mw_protocol::{Grants, OsText, ProcessEnv};

const SECRET_WORDS: &str = "KEY KEYS APIKEY PASS PASSWD PASSPHRASE PAT AUTH COOKIE DSN JWT WEBHOOK";
const SECRET_PARTS: [&str; 4] = ["SECRET", "PASSWORD", "CREDENTIAL", "PRIVATE_KEY"];
/// They name sockets and places that are not there inside.
const OF_THE_SESSION: &str = "DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS XDG_RUNTIME_DIR GPG_AGENT_INFO TMUX TMPDIR DOCKER_HOST";
/// The guard sets these for each sandbox anew.
pub const OF_THE_PROXY: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

pub fn looks_secret(name: &OsText, value: &OsText) -> bool {
    let (name, value) = (name.to_string().to_uppercase(), value.to_string());
    let is_a_secret_word = |word: &str| {
        SECRET_WORDS.split(' ').any(|secret| secret == word) || word.ends_with("TOKEN")
    };
    let has_a_login = |url: &str| {
        url.split('/')
            .next()
            .and_then(|authority| authority.split_once('@'))
            .is_some_and(|(login, _)| login.contains(':'))
    };
    name.split('_').any(is_a_secret_word)
        || SECRET_PARTS.iter().any(|part| name.contains(part))
        || value.split("://").skip(1).any(has_a_login)
}

pub fn is_unmasked(name: &OsText, grants: &Grants) -> bool {
    grants.unmask.iter().any(|granted| {
        granted
            .strip_prefix('$')
            .is_some_and(|granted| name.0 == granted)
    })
}

pub fn mask(process_env: &mut ProcessEnv, grants: &Grants) {
    process_env.env.retain(|name, value| {
        is_unmasked(name, grants)
            || !(looks_secret(name, value)
                || OF_THE_SESSION.split(' ').any(|other| name.0 == other))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_name_or_by_a_login_in_a_url() {
        let looks = |name: &str, value: &str| looks_secret(&name.into(), &value.into());
        for name in [
            "AWS_SECRET_ACCESS_KEY",
            "GH_TOKEN",
            "PGPASSWORD",
            "SSH_AUTH_SOCK",
            "npm_config__authToken",
        ] {
            assert!(looks(name, "x"), "{name}");
        }
        for name in [
            "PATH",
            "GIT_AUTHOR_NAME",
            "TOKENIZERS_PARALLELISM",
            "KEYTIMEOUT",
        ] {
            assert!(!looks(name, "ssh://git@host/a:b"), "{name}");
        }
        assert!(looks("DATABASE_URL", "postgres://me:pw@db/app"));
    }
}
