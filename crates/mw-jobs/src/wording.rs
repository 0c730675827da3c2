//! The one way in which a job's output is put before a model.

use mw_text::Ends;

/// The most that a model gets from one read, with the words around it.
pub const MAX_OUTPUT_BYTES: usize = 32 << 10;
pub const LAST_LINES_BYTES: usize = 8 << 10;
const QUOTE: &str = "| ";

/// Marks every line as data. No line of the result can be taken for one of ours, since clean
/// text has no other way to begin a line.
pub fn quote(text: &str, max_bytes: usize) -> String {
    quote_ends(&text.into(), max_bytes)
}

/// Like [`quote`], for a text of which only the ends were kept.
pub fn quote_ends(text: &Ends, max_bytes: usize) -> String {
    let cost = |text: &str| text.len() + text.lines().count() * QUOTE.len() + 1;
    let mut room = max_bytes;
    let mut kept = text.within(room);
    while cost(&kept) > max_bytes && room > 0 {
        room = (room.min(kept.len()) * max_bytes / cost(&kept)).saturating_sub(1);
        kept = text.within(room);
    }
    kept.lines().flat_map(|line| [QUOTE, line, "\n"]).collect()
}

/// The lines of a text that [`quote`] has marked, without their marks.
pub fn unquote(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix(QUOTE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_output_fits_with_its_marks() {
        for text in [
            "\n".repeat(9000),
            "y\n".repeat(450),
            "€".repeat(9000),
            "a long enough line\n".repeat(999),
        ] {
            let quoted = quote(&text, 1000);
            assert!((700..=1000).contains(&quoted.len()), "{}", quoted.len());
            assert!(
                quoted.lines().all(|line| line.starts_with(QUOTE)) && quoted.contains("left out")
            );
        }
        assert_eq!(quote("a\n\nb", 1000), "| a\n| \n| b\n");
    }
}
