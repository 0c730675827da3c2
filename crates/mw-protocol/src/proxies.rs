//! The proxies that an environment names.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ProcessEnv;

/// The proxies for HTTP and HTTPS.
///
/// Each is a URL, which may hold a login, or is empty.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxies {
    pub http: String,
    pub https: String,
    /// The hosts that are reached without one, as `NO_PROXY` lists them.
    pub except: String,
}

impl Proxies {
    /// The proxies of an environment, as curl reads them: the lower-case name comes first, and `ALL_PROXY` last.
    pub fn of(process_env: &ProcessEnv) -> Self {
        let first = |names: &[&str]| {
            let spellings = names
                .iter()
                .flat_map(|name| [name.to_lowercase(), (*name).to_owned()]);
            let mut values = spellings.filter_map(|name| process_env.text(&name));
            values.next().unwrap_or_default()
        };
        Self {
            http: first(&["HTTP_PROXY", "ALL_PROXY"]),
            https: first(&["HTTPS_PROXY", "ALL_PROXY"]),
            except: first(&["NO_PROXY"]),
        }
    }
}

/// Leaves the URLs out, so that a login cannot reach a log by accident.
impl fmt::Debug for Proxies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxies").finish_non_exhaustive()
    }
}
