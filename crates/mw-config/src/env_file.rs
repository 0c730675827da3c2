//! Reads `.env` files. A value is taken as it stands: `$` refers to nothing, and nothing is run.
//!
//! No error quotes the file, since any of it may be a secret.

use std::path::Path;

use mw_protocol::Result;

use crate::text_file::{Place, line_at, with_line_feeds};

const BLANKS: [char; 3] = [' ', '\t', '\u{a0}'];

/// The variables that a file sets, in its order.
pub fn parse(text: &str, path: &Path) -> Result<Vec<(String, String)>> {
    let text = with_line_feeds(text);
    let (mut rest, mut variables) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        if rest.starts_with('#') {
            rest = split_line(rest).1;
        } else {
            let offset = text.len() - rest.len();
            let variable = assignment(&mut rest).map_err(|mistake| {
                Place::new(path, line_at(text.as_bytes(), offset)).error(mistake)
            })?;
            variables.push(variable);
        }
        rest = rest.trim_start();
    }
    Ok(variables)
}

/// Whether a shell could use this as a variable's name.
pub fn is_a_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_in_a_name)
}

pub(crate) fn is_in_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Takes one `NAME=VALUE` off the front of the text.
fn assignment(rest: &mut &str) -> Result<(String, String), &'static str> {
    let (left, _) = split_line(rest)
        .0
        .split_once('=')
        .ok_or("expected NAME=VALUE")?;
    let name = match left.split_once(BLANKS) {
        Some(("export", name)) if !name.trim().is_empty() => name.trim(),
        _ => left.trim(),
    };
    // Java and npm read names that no shell can.
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_alphanumeric() || "_.-".contains(c))
    {
        return Err("a variable's name may have only letters, digits, `_`, `.` and `-`");
    }
    let right = &rest[left.len() + 1..];
    let value;
    (value, *rest) = match right.trim_start_matches(BLANKS).split_at_checked(1) {
        Some(("'", inside)) => quoted(inside, '\'')?,
        Some(("\"", inside)) => quoted(inside, '"')?,
        _ => unquoted(right),
    };
    if value.contains('\0') {
        return Err("a value cannot have a NUL byte");
    }
    Ok((name.to_owned(), value))
}

/// The value up to the line's end or a comment, and the text after that line.
fn unquoted(text: &str) -> (String, &str) {
    let (line, rest) = split_line(text);
    let mut hashes = line.match_indices('#').map(|(at, _)| at);
    let comment = hashes.find(|&at| line[..at].ends_with(BLANKS));
    (
        line[..comment.unwrap_or(line.len())].trim().to_owned(),
        rest,
    )
}

/// The value up to the closing quote, and the text after that quote's line.
fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let (mut value, mut chars) = (String::new(), text.chars());
    let mut next = || chars.next().ok_or("the quote is never closed");
    loop {
        match next()? {
            c if c == quote => break,
            '\\' if quote == '"' => match next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
    match split_line(chars.as_str()) {
        (after, rest) if after.trim().is_empty() || after.trim().starts_with('#') => {
            Ok((value, rest))
        }
        _ => Err("there is text after the closing quote"),
    }
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(String, String)>> {
        parse(text, Path::new(".env"))
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        for (line, value) in [
            ("A=1", "1"),
            ("  export \tA = 1  ", "1"),
            ("A=", ""),
            ("A= # none", ""),
            ("A=two words # and a comment", "two words"),
            ("A=#fff", "#fff"),
            ("A=x=y#z", "x=y#z"),
            ("A=été", "été"),
            ("A=it's", "it's"),
            (r"A=C:\new", r"C:\new"),
            ("A=$HOME `id`", "$HOME `id`"),
            (r"A=' a \n # b ' # c", r" a \n # b "),
            (r#"A="a\n\"b\" \$c \d""#, "a\n\"b\" $c \\d"),
            ("A=\"one\ntwo\"", "one\ntwo"),
        ] {
            for ending in ["\n", "\r\n", "\r"] {
                let text = format!("# note\n\n{line}\nB=2").replace('\n', ending);
                let expected =
                    [("A", value), ("B", "2")].map(|(a, b)| (a.to_owned(), b.to_owned()));
                assert_eq!(read(&text).unwrap(), expected, "{text:?}");
            }
        }
    }

    #[test]
    fn a_mistake_names_its_line_and_none_of_its_text() {
        for (line, mistake) in [
            ("hunter2", "expected NAME=VALUE"),
            ("=hunter2", "a variable's name"),
            ("my hunter2=x", "a variable's name"),
            ("A=\"hunter2\nB=2", "the quote is never closed"),
            ("A='x'hunter2", "there is text after"),
            ("A=hunter2\0", "a value cannot have a NUL"),
        ] {
            let message = read(&format!("Z='a\nb'\n{line}\n")).unwrap_err().message;
            assert!(
                message.starts_with(&format!(".env:3: {mistake}")),
                "{message}"
            );
            assert!(!message.contains("hunter2"));
        }
    }
}
