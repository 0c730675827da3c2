//! Finding what an edit that does not match was most likely meant for.

use std::collections::HashMap;

use mw_protocol::words;

const MAX_SHOWN_LINES: usize = 30;
const MAX_LINE_CHARS: usize = 300;

/// The lines of `text` that are most like `wanted`, with their numbers. None if none is even half like it.
///
/// Likeness is the share of words that two stretches of as many lines have in common, so this takes linear time.
/// A few words with a typo have too few in common, so then it is the share of their pairs of letters.
pub fn nearest(text: &str, wanted: &str) -> Option<String> {
    nearest_by(text, wanted, |line| words_of(line).collect()).or_else(|| {
        nearest_by(text, wanted, |line| {
            words_of(line).flat_map(pairs_of).collect()
        })
    })
}

fn nearest_by(text: &str, wanted: &str, parts_of: fn(&str) -> Vec<&str>) -> Option<String> {
    let (lines, length): (Vec<&str>, usize) =
        (text.lines().collect(), wanted.trim().lines().count().max(1));
    // How many more of each word are wanted than the stretch has.
    let mut lacking: HashMap<&str, i64> = HashMap::new();
    for word in parts_of(wanted) {
        *lacking.entry(word).or_default() += 1;
    }
    let total: i64 = lacking.values().sum();
    let (mut shared, mut held, mut best) = (0, 0, (0.5, None));
    for (index, line) in lines.iter().enumerate() {
        let leaving = index.checked_sub(length).map_or("", |first| lines[first]);
        for (word, change) in parts_of(leaving)
            .into_iter()
            .map(|word| (word, -1))
            .chain(parts_of(line).into_iter().map(|word| (word, 1)))
        {
            held += change;
            if let Some(lack) = lacking.get_mut(word) {
                shared += (*lack).max(0) - (*lack - change).max(0);
                *lack -= change;
            }
        }
        let likeness = 2.0 * shared as f64 / (total + held).max(1) as f64;
        if likeness > best.0 {
            best = (likeness, Some(index + 1));
        }
    }
    let end = best.1?;
    let numbered = |index: usize| {
        format!(
            "{}\t{}\n",
            index + 1,
            words::printable(&words::shorten(lines[index], MAX_LINE_CHARS))
        )
    };
    Some(
        (end.saturating_sub(length)..end)
            .take(MAX_SHOWN_LINES)
            .map(numbered)
            .collect(),
    )
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
}

fn pairs_of(word: &str) -> impl Iterator<Item = &str> {
    let ends = word.char_indices().skip(1).map(|(at, c)| at + c.len_utf8());
    word.char_indices()
        .zip(ends)
        .map(|((start, _), end)| &word[start..end])
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn the_most_similar_lines_are_found() {
        let text = "def add(a, b):\n\treturn a + b\n\ndef mean(items):\n\treturn sum(items) / len(items)\n";
        for (wanted, expected) in [
            (
                "def mean(items):\n    return sum(items) / len(items)",
                Some("4\tdef mean(items):\n5\t\treturn sum(items) / len(items)\n"),
            ),
            ("def add(a, c):", Some("1\tdef add(a, b):\n")),
            ("deff meann(item)", Some("4\tdef mean(items):\n")),
            ("import os", None),
            ("{}", None),
        ] {
            assert_eq!(nearest(text, wanted).as_deref(), expected, "{wanted}");
        }
    }
}
