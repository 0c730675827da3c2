//! Looking at a page that one of the agent's own jobs serves.

use super::Call;
use crate::places::among;

/// These change only what is printed.
const PLAIN_LETTERS: &str = "sSfiIv";
const PLAIN_OPTIONS: &str = "--silent --show-error --fail --include --head --verbose";

/// Whether the command is a `curl` that only gets pages from the ports of the agent's jobs, and prints them.
pub fn only_gets(call: &Call) -> bool {
    if call.name != "curl" || !call.args.iter().all(|arg| arg.known) {
        return false;
    }
    let (mut words, mut has_url) = (call.args.iter().map(|arg| arg.text.as_str()), false);
    while let Some(word) = words.next() {
        let is_plain = match word {
            "-o" | "--output" => words.next() == Some("/dev/null"),
            "-m" | "--max-time" => words.next().is_some(),
            // `@` reads a file, and `%output` writes one.
            "-w" | "--write-out" => words
                .next()
                .is_some_and(|format| !format.contains('@') && !format.contains("%output")),
            _ if word.starts_with("--") => among(word, PLAIN_OPTIONS),
            _ if word.starts_with('-') => word[1..]
                .chars()
                .all(|letter| PLAIN_LETTERS.contains(letter)),
            url => {
                has_url = true;
                port_of(url).is_some_and(|port| call.walker.setting.own_ports.contains(&port))
            }
        };
        if !is_plain {
            return false;
        }
    }
    has_url
}

/// The port of a URL on this machine. A dev server may hand out any file by its path, so none may name a hidden or a foreign one.
fn port_of(url: &str) -> Option<u16> {
    let rest = url.strip_prefix("http://").unwrap_or(url);
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = authority.split_once(':')?;
    let is_a_page =
        !path.contains(['%', '@', '{', '[']) && !path.split('/').any(|part| part.starts_with('.'));
    port.parse()
        .ok()
        .filter(|_| is_a_page && among(host, "localhost 127.0.0.1"))
}
