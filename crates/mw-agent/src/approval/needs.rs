//! What a model says that a line needs beyond the sandbox.

use mw_policy::PermissionRequest;
use mw_protocol::{Error, Grants, Result, words};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::disk::check_path_length;
use crate::shell::HiddenShell;

const MAX_REQUESTS: usize = 32;

/// The `needs` argument.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "an object with `write`, `hosts`, `network`, `sockets`, `unmask` or `outside`, and `reason`"
)]
pub struct Declared {
    /// Files or directories
    write: Option<Vec<String>>,
    /// Names to reach over HTTP or HTTPS; *.name and name:port work too
    hosts: Option<Vec<String>>,
    /// All of the network
    network: Option<bool>,
    /// Unix sockets
    sockets: Option<Vec<String>>,
    /// Masked files, or variables as $NAME
    unmask: Option<Vec<String>>,
    /// No sandbox at all
    outside: Option<bool>,
    pub(super) reason: Option<String>,
}

impl Declared {
    /// What it asks for, with its paths made absolute.
    pub(super) fn requests(&self, shell: &HiddenShell) -> Result<Vec<PermissionRequest>> {
        let each = |list: &Option<Vec<String>>| list.clone().into_iter().flatten();
        let path = |written: String| shell.locate(&written);
        if let Some(bad) = each(&self.hosts).find(|host| !Grants::is_a_host(host)) {
            return Err(
                Error::invalid(format!("{} is not a host", words::quoted(&bad)))
                    .hint("give name, *.name or name:port, without a scheme"),
            );
        }
        [&self.write, &self.sockets, &self.unmask]
            .into_iter()
            .flat_map(each)
            .try_for_each(|path| check_path_length(&path))?;
        let is_a_variable = |name: &str| {
            name.strip_prefix('$')
                .is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        };
        let requests: Vec<PermissionRequest> = each(&self.write)
            .map(path)
            .map(PermissionRequest::Write)
            .chain(each(&self.hosts).map(PermissionRequest::Host))
            .chain(each(&self.sockets).map(path).map(PermissionRequest::Socket))
            .chain(each(&self.unmask).map(|name| {
                PermissionRequest::Unmask(if is_a_variable(&name) {
                    name.into()
                } else {
                    path(name)
                })
            }))
            .chain((self.network == Some(true)).then_some(PermissionRequest::Network))
            .chain((self.outside == Some(true)).then_some(PermissionRequest::Outside))
            .collect();
        if requests.len() > MAX_REQUESTS {
            Err(Error::invalid(format!(
                "`needs` may name at most {MAX_REQUESTS} things"
            )))
        } else {
            Ok(requests)
        }
    }
}
