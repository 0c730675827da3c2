//! Colours for the lines of a code block.

use mw_client::print::Style;
use synoptic::{Highlighter, TokOpt};

/// Each line takes longer than the one before.
const MAX_LINES: usize = 400;
const MAX_LINE_BYTES: usize = 1000;

/// One code block, as far as it has come.
#[derive(Default)]
pub struct Code {
    /// None for a language that we do not know.
    highlighter: Option<Highlighter>,
    lines: usize,
}

impl Code {
    /// `info` is what follows the opening fence, such as `rust`.
    pub fn in_language(info: &str) -> Self {
        let name = info
            .split(|c: char| !c.is_alphanumeric() && c != '+')
            .find(|word| !word.is_empty())
            .unwrap_or_default()
            .to_lowercase();
        let extension = match name.as_str() {
            "rust" => "rs",
            "python" | "python3" => "py",
            "javascript" | "jsx" | "mjs" => "js",
            "typescript" => "ts",
            "shell" | "zsh" => "sh",
            "golang" => "go",
            "kotlin" => "kt",
            "csharp" => "cs",
            "haskell" => "hs",
            "jsonc" => "json",
            "patch" => "diff",
            other => other,
        };
        let highlighter =
            synoptic::from_extension(extension, 1).filter(|found| !found.atom_def.is_empty());
        Self {
            highlighter,
            lines: 0,
        }
    }

    /// The next line, with its own characters unchanged.
    pub fn paint(&mut self, line: &str) -> String {
        let Some(highlighter) = &mut self.highlighter else {
            return Style::Cyan.paint(line);
        };
        if self.lines >= MAX_LINES || line.len() > MAX_LINE_BYTES {
            return line.to_owned();
        }
        // The highlighter would turn a tab into spaces, and a Makefile that is copied needs it.
        let (spaced, mut own) = (line.replace('\t', " "), line.chars());
        highlighter.append(&spaced);
        let mut painted = String::new();
        for token in highlighter.line(self.lines, &spaced) {
            let text: String = own.by_ref().take(token.text().chars().count()).collect();
            painted += &match token {
                TokOpt::Some(_, kind) => style_of(&kind).paint(&text),
                TokOpt::None(_) => text,
            };
        }
        self.lines += 1;
        painted + own.as_str()
    }
}

fn style_of(kind: &str) -> Style {
    match kind {
        "comment" => Style::Dim,
        "keyword" | "tag" => Style::Magenta,
        "string" | "character" | "insertion" => Style::Green,
        "digit" | "boolean" => Style::Yellow,
        "function" | "macro" | "key" | "table" | "header" | "heading" => Style::Blue,
        "struct" | "type" | "attribute" | "namespace" => Style::Cyan,
        "deletion" => Style::Red,
        _ => Style::Plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_keeps_its_characters() {
        let pieces = [
            "\t", " ", "\"", "'", "`", "${", "}", "\\", "/*", "*/", "//", "#", "<!--", "界",
            "e\u{301}", "😀", "fn", "if ", "(", "1.5", "f\"{",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for language in ["rust", "python", "js", "sh", "html", "yaml", "none"] {
            let mut code = Code::in_language(language);
            for _ in 0..60 {
                let line: String = (0..random.usize(..12))
                    .map(|_| pieces[random.usize(..pieces.len())])
                    .collect();
                assert_eq!(code.paint(&line), line, "{language}");
            }
        }
    }
}
