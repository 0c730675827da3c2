//! From a word as written to the arguments that it becomes, following what it runs on the way.

use std::path::PathBuf;

use brush_parser::word::{
    self, BraceExpressionMember, BraceExpressionOrText, Parameter, ParameterExpr, TildeExpr,
    WordPiece,
};

use crate::act::Arg;
use crate::glob;
use crate::line::{Walker, parsed};

const MAX_BRACE_WORDS: usize = 200;

/// A word while it is being put together.
struct Text {
    arg: Arg,
    is_glob: bool,
}

impl Walker<'_> {
    pub fn expand(&mut self, raw: &str) -> Vec<Arg> {
        let Some(alternatives) = braces(raw) else {
            self.text(raw);
            return vec![Arg::unknown()];
        };
        alternatives
            .iter()
            .flat_map(|raw| self.expand_globs(raw))
            .collect()
    }

    /// Expands a word that is neither split nor matched against files, as in an assignment.
    pub fn expand_one(&mut self, raw: &str) -> Arg {
        self.text(raw).arg
    }

    pub fn expand_here_document(&mut self, raw: &str) {
        let mut text = Text {
            arg: Arg::known(""),
            is_glob: false,
        };
        match parsed(|options| word::parse_heredoc(raw, options)) {
            Some(pieces) => self.add_all(&pieces, true, &mut text),
            None => self.unclear("has a here-document that could not be parsed"),
        }
    }

    /// A variable in an arithmetic expression is itself evaluated, and can run a command.
    pub fn check_arithmetic(&mut self, raw: &str) {
        let expression = self.expand_one(raw);
        let is_number = |name: &str| {
            self.variable(name)
                .is_some_and(|value| value.parse::<i64>().is_ok())
        };
        let mut names = expression
            .text
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|name| name.starts_with(|c: char| !c.is_ascii_digit()));
        let assigns = expression
            .text
            .replace("==", "")
            .replace("<=", "")
            .replace(">=", "")
            .replace("!=", "")
            .contains('=');
        if !expression.known || assigns || !names.all(is_number) {
            self.unclear("has arithmetic whose effects cannot be known");
        }
    }

    fn expand_globs(&mut self, raw: &str) -> Vec<Arg> {
        let Text { arg, is_glob } = self.text(raw);
        if !is_glob || !arg.known {
            return vec![arg];
        }
        let in_directory = |cwd: &PathBuf| {
            let known = self.globs.entry((cwd.clone(), arg.text.clone()));
            known
                .or_insert_with(|| glob::expand(cwd, &arg.text))
                .clone()
        };
        let matches: Option<Vec<Vec<String>>> =
            self.scope.directories.iter().map(in_directory).collect();
        match matches.map(|matches| matches.concat()) {
            None => vec![Arg {
                known: false,
                ..arg
            }],
            Some(paths) if paths.is_empty() => vec![arg],
            Some(paths) => paths.into_iter().map(Arg::known).collect(),
        }
    }

    fn text(&mut self, raw: &str) -> Text {
        let mut text = Text {
            arg: Arg::known(""),
            is_glob: false,
        };
        match parsed(|options| word::parse(raw, options)) {
            Some(pieces) => self.add_all(&pieces, false, &mut text),
            None => {
                self.unclear("has a word that could not be parsed");
                text.arg.known = false;
            }
        }
        text
    }

    fn add_all(&mut self, pieces: &[word::WordPieceWithSource], quoted: bool, text: &mut Text) {
        for (index, piece) in pieces.iter().enumerate() {
            let after_variable =
                index > 0 && matches!(pieces[index - 1].piece, WordPiece::ParameterExpansion(_));
            if let WordPiece::Text(literal) = &piece.piece
                && has_foreign_syntax(literal, quoted, after_variable && self.setting.is_zsh)
            {
                self.unclear("uses syntax that bash and zsh read differently");
                text.arg.known = false;
            }
            match self.value(&piece.piece, quoted, text) {
                Some(value) => text.arg.text += &value,
                None => text.arg.known = false,
            }
        }
    }

    fn value(&mut self, piece: &WordPiece, quoted: bool, text: &mut Text) -> Option<String> {
        match piece {
            WordPiece::Text(literal) => {
                text.is_glob |= !quoted && literal.contains(['*', '?', '[']);
                Some(literal.clone())
            }
            WordPiece::SingleQuotedText(literal) => Some(literal.clone()),
            WordPiece::AnsiCQuotedText(literal) => {
                Some(literal.replace("\\t", "\t").replace("\\n", "\n"))
                    .filter(|rest| !rest.contains('\\'))
            }
            WordPiece::EscapeSequence(escape) => {
                Some(escape.get(1..).unwrap_or_default().replace('\n', ""))
            }
            WordPiece::DoubleQuotedSequence(pieces)
            | WordPiece::GettextDoubleQuotedSequence(pieces) => {
                self.add_all(pieces, true, text);
                Some(String::new())
            }
            WordPiece::TildeExpansion(TildeExpr::Home) => self.variable("HOME"),
            WordPiece::TildeExpansion(_) => None,
            // Unquoted, bash would split the value and match it against files.
            WordPiece::ParameterExpansion(expression) => {
                self.parameter(expression).filter(|value| {
                    quoted
                        || !(value.is_empty() || value.contains([' ', '\t', '\n', '*', '?', '[']))
                })
            }
            WordPiece::CommandSubstitution(line)
            | WordPiece::BackquotedCommandSubstitution(line) => {
                // Backquotes take one level of backslashes off before they are parsed.
                if matches!(piece, WordPiece::BackquotedCommandSubstitution(_))
                    && line.contains('\\')
                {
                    self.unclear("has backslashes inside backquotes");
                }
                self.in_subshell(|walker| walker.line(line));
                self.variable("PWD")
                    .filter(|pwd| line.trim() == "pwd" && (quoted || !pwd.contains(' ')))
            }
            WordPiece::ArithmeticExpression(expression) => {
                self.check_arithmetic(&expression.value);
                None
            }
        }
    }

    fn parameter(&mut self, expression: &ParameterExpr) -> Option<String> {
        use ParameterExpr as P;
        let (parameter, inner) = match expression {
            P::Parameter {
                parameter: Parameter::Named(name),
                indirect: false,
            } => {
                return self.variable(name);
            }
            P::Parameter {
                parameter,
                indirect: false,
            }
            | P::ParameterLength {
                parameter,
                indirect: false,
            } => (Some(parameter), [None, None]),
            P::UseDefaultValues {
                parameter,
                indirect: false,
                default_value: word,
                ..
            }
            | P::UseAlternativeValue {
                parameter,
                indirect: false,
                alternative_value: word,
                ..
            }
            | P::IndicateErrorIfNullOrUnset {
                parameter,
                indirect: false,
                error_message: word,
                ..
            }
            | P::RemoveSmallestSuffixPattern {
                parameter,
                indirect: false,
                pattern: word,
            }
            | P::RemoveLargestSuffixPattern {
                parameter,
                indirect: false,
                pattern: word,
            }
            | P::RemoveSmallestPrefixPattern {
                parameter,
                indirect: false,
                pattern: word,
            }
            | P::RemoveLargestPrefixPattern {
                parameter,
                indirect: false,
                pattern: word,
            } => (Some(parameter), [word.as_ref(), None]),
            P::ReplaceSubstring {
                parameter,
                indirect: false,
                pattern,
                replacement,
                ..
            } => (Some(parameter), [Some(pattern), replacement.as_ref()]),
            P::AssignDefaultValues { default_value, .. } => (None, [default_value.as_ref(), None]),
            _ => (None, [None, None]),
        };
        for word in inner.into_iter().flatten() {
            // Inside double quotes, single quotes here do not quote.
            self.text(&word.replace('\'', ""));
        }
        match parameter {
            Some(Parameter::NamedWithIndex { index, .. }) => self.check_arithmetic(index),
            Some(_) => {}
            None => self.unclear("expands a variable in a way that can assign or run something"),
        }
        None
    }
}

/// Glob qualifiers, `$~x` and its kin, and subscripts and modifiers, all of which zsh acts on.
/// Also an expansion that the parser took for plain text.
fn has_foreign_syntax(literal: &str, quoted: bool, after_zsh_variable: bool) -> bool {
    let has_expansion = ["${", "$(", "$[", "$~", "$=", "$^", "$+", "`"]
        .iter()
        .any(|opening| literal.contains(opening));
    let modifies = literal
        .strip_prefix(':')
        .is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    has_expansion
        || (!quoted && literal.contains('('))
        || (after_zsh_variable && (modifies || literal.starts_with('[')))
}

/// The words that brace expansion makes of one, or none if they are too many or not understood.
fn braces(raw: &str) -> Option<Vec<String>> {
    if !raw.contains('{') {
        return Some(vec![raw.to_owned()]);
    }
    parsed(|options| word::parse_brace_expansions(raw, options))?
        .map_or_else(|| Some(vec![raw.to_owned()]), |parts| combine(&parts))
}

fn combine(parts: &[BraceExpressionOrText]) -> Option<Vec<String>> {
    let alternatives = |member: &BraceExpressionMember| match *member {
        BraceExpressionMember::Child(ref parts) => combine(parts),
        BraceExpressionMember::NumberSequence { start, end, .. } => Some(
            (start.min(end)..=start.max(end))
                .take(MAX_BRACE_WORDS + 1)
                .map(|number| number.to_string())
                .collect(),
        ),
        BraceExpressionMember::CharSequence { .. } => None,
    };
    parts.iter().try_fold(vec![String::new()], |words, part| {
        let endings = match part {
            BraceExpressionOrText::Text(text) => vec![text.clone()],
            BraceExpressionOrText::Expr(members) => members
                .iter()
                .map(alternatives)
                .collect::<Option<Vec<_>>>()?
                .concat(),
        };
        let product = words
            .iter()
            .flat_map(|word| endings.iter().map(move |ending| format!("{word}{ending}")));
        (words.len() * endings.len() <= MAX_BRACE_WORDS).then(|| product.collect())
    })
}
