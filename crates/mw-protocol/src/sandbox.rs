//! A request for the sandbox, and what may be opened in it.

use serde::{Deserialize, Serialize};

use crate::{OsText, ProcessEnv, Proxies};

const CACHE_VARIABLES: [&str; 6] = [
    "CARGO_HOME",
    "XDG_CACHE_HOME",
    "GOPATH",
    "GOMODCACHE",
    "GRADLE_USER_HOME",
    "npm_config_cache",
];

/// A request to run in the sandbox.
///
/// Nothing in it comes from what runs inside. So it names the home and the caches itself, and does
/// not leave them to the job's environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    /// The project that holds this directory is writable, or else the directory itself.
    pub anchor: Option<OsText>,
    pub home: Option<OsText>,
    /// Those that have been moved from their usual places.
    pub caches: Vec<OsText>,
    /// Secrets have been taken out of the environment already.
    pub is_vetted: bool,
    pub grants: Grants,
    /// What the user's rules deny reading, and writing.
    pub hidden: Vec<OsText>,
    pub frozen: Vec<OsText>,
    /// The user's own, through which the sandbox's proxy goes out.
    #[serde(default)]
    pub proxies: Proxies,
}

impl Sandbox {
    pub fn around(user: &ProcessEnv) -> Self {
        Self {
            anchor: Some(user.cwd.clone()),
            home: user.var("HOME").cloned(),
            caches: CACHE_VARIABLES
                .iter()
                .filter_map(|name| user.var(name))
                .cloned()
                .collect(),
            is_vetted: false,
            grants: Grants::default(),
            hidden: Vec::new(),
            frozen: Vec::new(),
            proxies: Proxies::of(user),
        }
    }
}

/// Openings beyond the usual bounds. Paths are absolute and without links.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    pub write: Vec<String>,
    /// `name`, `*.name` or `name:port`, reached through the proxy.
    pub hosts: Vec<String>,
    /// The machine's own network, in place of the conversation's.
    pub network: bool,
    pub sockets: Vec<String>,
    /// Paths, and variables as `$NAME`.
    pub unmask: Vec<String>,
}

impl Grants {
    pub fn add(&mut self, other: Self) {
        self.write.extend(other.write);
        self.hosts.extend(other.hosts);
        self.network |= other.network;
        self.sockets.extend(other.sockets);
        self.unmask.extend(other.unmask);
    }

    /// Whether a name matches one of `hosts`. Without a port, that means HTTP's and HTTPS's.
    pub fn admits(&self, host: &str, port: u16) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        self.hosts
            .iter()
            .map(|granted| granted.to_ascii_lowercase())
            .any(|granted| {
                let (name, is_the_port) = match granted.rsplit_once(':') {
                    Some((name, only)) => (name, only == port.to_string()),
                    None => (&*granted, [80, 443].contains(&port)),
                };
                is_the_port
                    && name
                        .strip_prefix('*')
                        .filter(|suffix| suffix.starts_with('.'))
                        .map_or(name == host, |suffix| host.ends_with(suffix))
            })
    }

    pub fn is_a_host(text: &str) -> bool {
        let (name, port) = text.rsplit_once(':').unwrap_or((text, "80"));
        let is_a_label = |label: &str| {
            !label.is_empty()
                && label
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        name.len() <= 253
            && name
                .strip_prefix("*.")
                .unwrap_or(name)
                .split('.')
                .all(is_a_label)
            && port.parse::<u16>().is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_grant_admits_that_name_only() {
        let grants = Grants {
            hosts: ["A.test", "*.b.test", "c.test:22"].map(String::from).into(),
            ..Grants::default()
        };
        for (host, port, expected) in [
            ("a.test.", 443, true),
            ("a.test", 22, false),
            ("x.a.test", 80, false),
            ("x.b.test", 80, true),
            ("xb.test", 80, false),
            ("c.test", 22, true),
            ("c.test", 443, false),
        ] {
            assert_eq!(grants.admits(host, port), expected, "{host}:{port}");
        }
        assert_eq!(
            ["*.a.test:1", "*", "https://a.test", ""].map(Grants::is_a_host),
            [true, false, false, false]
        );
    }
}
