//! The hosts that a line names.

use mw_protocol::Grants;

/// The host of a URL, unless that is this machine.
pub fn host_of(url: &str) -> Option<String> {
    let rest = url
        .strip_prefix("https://")
        .or(url.strip_prefix("http://"))?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?.to_ascii_lowercase();
    let name = host.split(':').next()?;
    let is_local = name.ends_with("localhost") || name.starts_with("127.") || name == "0.0.0.0";
    (Grants::is_a_host(&host) && !is_local).then_some(host)
}
