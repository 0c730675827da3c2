//! Finding the `@path`s in a prompt.

use crate::disk::MAX_PATH_BYTES;

const MAX_MENTIONS: usize = 200;
/// A sentence may go on right after a path.
const PUNCTUATION: &str = ".,;:!?)]}'\"`";

/// For each mention, the paths that it may mean, the longest first.
///
/// A mention begins a word. A path with spaces is written as `@"a b"`, or as `@a\ b`.
pub fn of(prompt: &str) -> Vec<Vec<String>> {
    let begins_a_word = |at: &usize| {
        prompt[..*at]
            .chars()
            .next_back()
            .is_none_or(|before| before.is_whitespace() || before == '(')
    };
    let starts = prompt
        .match_indices('@')
        .map(|(at, _)| at)
        .filter(begins_a_word)
        .take(MAX_MENTIONS);
    let bounded = |at: usize| &prompt[at + 1..prompt.floor_char_boundary(at + 1 + MAX_PATH_BYTES)];
    starts
        .map(|at| spellings(bounded(at)))
        .filter(|spellings| !spellings.is_empty())
        .collect()
}

fn spellings(rest: &str) -> Vec<String> {
    let quoted = ['"', '\'']
        .into_iter()
        .find_map(|mark| rest.strip_prefix(mark)?.split_once(mark));
    if let Some((path, _)) = quoted {
        return Vec::from_iter((!path.is_empty()).then(|| path.to_owned()));
    }
    let (mut word, mut characters) = (String::new(), rest.chars());
    while let Some(next) = characters.next().filter(|next| !next.is_whitespace()) {
        word.extend(if next == '\\' {
            characters.next()
        } else {
            Some(next)
        });
    }
    let bare = word.trim_end_matches(|last| PUNCTUATION.contains(last));
    let bare = bare.strip_suffix("'s").unwrap_or(bare);
    // As a compiler names a place.
    let file = bare
        .split_once(':')
        .filter(|(_, place)| {
            place
                .chars()
                .all(|c| c.is_ascii_digit() || ":-".contains(c))
        })
        .map_or(bare, |(file, _)| file);
    let mut spellings = Vec::from([&word, bare, file].map(String::from));
    spellings.dedup();
    spellings.retain(|spelling| !spelling.is_empty());
    spellings
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mention_begins_a_word_and_may_end_a_sentence() {
        for (prompt, expected) in [
            ("fix @src/a.rs", "src/a.rs"),
            ("@a.rs, then (@b.rs).", "a.rs, | a.rs; b.rs). | b.rs"),
            (
                r#"see @"my notes.md" and @größe\ 2.png"#,
                "my notes.md; größe 2.png",
            ),
            ("@main.py's tests", "main.py's | main.py"),
            ("@a.rs:12:5", "a.rs:12:5 | a.rs"),
            ("mail me@example.com @ noon", ""),
        ] {
            let found: Vec<String> = super::of(prompt)
                .iter()
                .map(|spellings| spellings.join(" | "))
                .collect();
            assert_eq!(found.join("; "), expected);
        }
    }
}
