//! The escaping that keeps foreign text from acting on a terminal or posing as a line of ours,
//! and the numbers in messages.

use bytesize::ByteSize;

const QUOTED_MAX_CHARS: usize = 200;

/// Whether a character could move the cursor, break the line or reorder the text around it.
pub fn is_disruptive(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with every disruptive character spelled out.
pub fn one_line(text: &str) -> String {
    escape(text, &[])
}

/// Like [`one_line`], but keeps line breaks and tabs.
pub fn printable(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

fn escape(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_disruptive(c) && !keep.contains(&c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// At most `max_chars` characters of the text, ending in `…` if it had more.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A short foreign text in double quotes that it cannot close.
pub fn quoted(text: &str) -> String {
    let text = shorten(text, QUOTED_MAX_CHARS)
        .replace('\\', "\\\\")
        .replace('"', "\\\"");
    format!("\"{}\"", one_line(&text))
}

/// Words as a shell would read them back.
pub fn command_line(words: &[impl ToString]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word: String| quoter.quote(&word).unwrap_or_default().into_owned();
    words
        .iter()
        .map(|word| quote(word.to_string()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// The words of a line, as a shell would split it. None if a quote is left open.
pub fn split(line: &str) -> Option<Vec<String>> {
    shlex::split(line)
}

/// `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// `1 job`, `2 jobs`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_inside_its_quotes_and_its_line() {
        assert_eq!(
            quoted("a\"\n\x1b[2J\\\u{202e}é"),
            r#""a\"\n\u{1b}[2J\\\u{202e}é""#
        );
        assert_eq!(printable("a\tb\n\u{9b}\r"), "a\tb\n\\u{9b}\\r");
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("€€€", 3), "€€€");
        assert_eq!(shorten("€€€€", 3), "€€€…");
    }
}
