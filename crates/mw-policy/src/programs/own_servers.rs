//! Looking at a page that one of the agent's own jobs serves.

use super::Call;
use crate::act::{Act, Arg};
use crate::places::among;

/// These change only what is printed.
const PLAIN_LETTERS: &str = "sSfiIv";
const PLAIN_OPTIONS: &str = "--silent --show-error --fail --include --head --verbose";

/// Whether the command is a `curl` that only gets pages from the ports of the agent's jobs, and prints them.
pub fn only_gets(call: &mut Call) -> bool {
    if call.name != "curl" || !call.args.iter().all(|arg| arg.known) {
        return false;
    }
    let (mut words, mut pages) = (call.args.iter().map(|arg| arg.text.as_str()), Vec::new());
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
            url => match page_of(url) {
                Some((port, page)) if call.walker.setting.own_ports.contains(&port) => {
                    pages.push(page);
                    true
                }
                _ => false,
            },
        };
        if !is_plain {
            return false;
        }
    }
    // A page is often the file of that name, which may be masked or guarded by a rule.
    let project = call.walker.setting.project.clone();
    for page in &pages {
        call.reads(&Arg::known(*page));
        call.acts
            .extend(project.iter().map(|project| Act::Read(project.join(page))));
    }
    !pages.is_empty()
}

/// The port and the path of a URL on this machine. A dev server may hand out any file by its path, so none may name a hidden or a foreign one.
fn page_of(url: &str) -> Option<(u16, &str)> {
    let rest = url.strip_prefix("http://").unwrap_or(url);
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = authority.split_once(':')?;
    let is_a_page =
        !path.contains(['%', '@', '{', '[']) && !path.split('/').any(|part| part.starts_with('.'));
    let page = path.split(['?', '#']).next()?.trim_start_matches('/');
    (is_a_page && among(host, "localhost 127.0.0.1")).then_some((port.parse().ok()?, page))
}
