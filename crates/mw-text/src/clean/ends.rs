//! Cutting a long text down to its ends.

/// Room for the line that stands for what was left out.
const OMISSION_BYTES: usize = 64;
/// More than anyone is shown of either end.
const KEPT_BYTES: usize = 64 << 10;

/// A text of any length in bounded space: its start and its end.
#[derive(Clone, Debug, Default)]
pub struct Ends {
    text: String,
    /// How many bytes are missing from its middle.
    left_out: usize,
}

impl Ends {
    /// Adds to the text.
    pub fn push(&mut self, more: &str) {
        self.text += more;
        if self.text.len() > 4 * KEPT_BYTES {
            let middle = self.text.floor_char_boundary(KEPT_BYTES)
                ..self
                    .text
                    .floor_char_boundary(self.text.len() - 2 * KEPT_BYTES);
            self.left_out += self.text.drain(middle).as_str().len();
        }
    }

    /// All of a short text, or else its two ends with nothing between them.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Like [`keep_both_ends`], for up to 128 KiB.
    pub fn within(&self, max_bytes: usize) -> String {
        both_ends(&self.text, self.left_out, max_bytes)
    }

    /// Like [`keep_end`], for a text that had `earlier` bytes before it.
    pub(crate) fn end_within(&self, earlier: usize, max_bytes: usize) -> String {
        end(&self.text, earlier + self.left_out, max_bytes)
    }
}

impl From<&str> for Ends {
    fn from(text: &str) -> Self {
        let mut ends = Self::default();
        ends.push(text);
        ends
    }
}

/// The end of a text, within `max_bytes`, after a line that says how much was left out.
pub fn keep_end(text: &str, max_bytes: usize) -> String {
    end(text, 0, max_bytes)
}

/// The start and end of a text, within `max_bytes`, around a line that says how much was left out.
pub fn keep_both_ends(text: &str, max_bytes: usize) -> String {
    both_ends(text, 0, max_bytes)
}

fn end(text: &str, left_out: usize, max_bytes: usize) -> String {
    if text.len() <= max_bytes && left_out == 0 {
        return text.to_owned();
    }
    let end = end_within(text, max_bytes.saturating_sub(OMISSION_BYTES));
    format!("{}{end}", omission(left_out + text.len() - end.len()))
}

fn both_ends(text: &str, left_out: usize, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let half = max_bytes.saturating_sub(OMISSION_BYTES) / 2;
    let start = &text[..text.floor_char_boundary(half)];
    let start = start
        .rfind('\n')
        .filter(|&index| index > half / 2)
        .map_or(start, |index| &start[..index]);
    let end = end_within(text, half);
    format!(
        "{start}\n{}{end}",
        omission(left_out + text.len() - start.len() - end.len())
    )
}

/// Begins at the start of a line, unless that would waste much of the room.
fn end_within(text: &str, max_bytes: usize) -> &str {
    let Some(excess @ 1..) = text.len().checked_sub(max_bytes) else {
        return text;
    };
    let end = &text[text.ceil_char_boundary(excess)..];
    end.find('\n')
        .filter(|&index| index < max_bytes / 2)
        .map_or(end, |index| &end[index + 1..])
}

fn omission(bytes: usize) -> String {
    format!("[meanwhile: {bytes} bytes left out here]\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_comes_in_pieces_is_cut_like_the_whole() {
        let (mut ends, whole) = (Ends::default(), "a € line\n".repeat(100_000));
        whole.split_inclusive('\n').for_each(|line| ends.push(line));
        assert!(ends.as_str().len() <= 4 * KEPT_BYTES);
        assert_eq!(ends.within(32 << 10), keep_both_ends(&whole, 32 << 10));
        assert_eq!(ends.end_within(0, 999), keep_end(&whole, 999));
    }
}
