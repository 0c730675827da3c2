//! A value in `env`, which may refer to other variables: `$NAME`, `${NAME}` or `${NAME:-default}`. `$$` is a dollar sign.

use std::ffi::OsString;

use mw_protocol::{Error, OsText, Result};
use serde::Serialize;

use crate::env_file::{is_a_name, is_in_a_name};

/// What the kernel allows one variable.
const MAX_BYTES: usize = 128 << 10;

/// A text with references to variables.
#[derive(Clone, Debug, Serialize)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, Serialize)]
enum Part {
    Text(String),
    Variable {
        name: String,
        /// Stands in if the variable is missing or empty.
        default: Option<String>,
    },
}

impl Template {
    /// Reads a value as it is written in the file.
    pub fn parse(mut text: &str) -> Result<Self> {
        let mut parts = Vec::new();
        while let Some((before, after)) = text.split_once('$') {
            parts.push(Part::Text(before.to_owned()));
            let part;
            (part, text) = reference(after)?;
            parts.push(part);
        }
        parts.push(Part::Text(text.to_owned()));
        Ok(Self(parts))
    }

    /// The names that it refers to.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Variable { name, .. } => Some(name.as_str()),
        })
    }

    /// The text with each reference replaced.
    pub fn expand(&self, look_up: impl Fn(&str) -> Option<OsText>) -> Result<OsText> {
        let mut value = OsString::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => value.push(text),
                Part::Variable { name, default } => match (look_up(name), default) {
                    (Some(found), Some(default)) if found.0.is_empty() => value.push(default),
                    (Some(found), _) => value.push(found),
                    (None, Some(default)) => value.push(default),
                    (None, None) => {
                        return Err(Error::invalid(format!("there is no variable ${name}")).hint(format!(
                            "set it, give a default with ${{{name}:-text}}, or write $$ for a dollar sign"
                        )));
                    }
                },
            }
            if value.len() > MAX_BYTES {
                return Err(Error::invalid(
                    "a variable's value may have at most 128 KiB",
                ));
            }
        }
        Ok(value.into())
    }

    /// A word of a shell line that means the same. It shows no variable's value.
    pub fn to_shell_word(&self) -> String {
        let escaped = |text: &str, special: &str| -> String {
            let with_backslash = |c| special.contains(c).then_some('\\').into_iter().chain([c]);
            text.chars().flat_map(with_backslash).collect()
        };
        let inside = self.0.iter().map(|part| match part {
            Part::Text(text) => escaped(text, "\"\\$`"),
            Part::Variable {
                name,
                default: None,
            } => format!("${{{name}}}"),
            Part::Variable {
                name,
                default: Some(text),
            } => format!("${{{name}:-{}}}", escaped(text, "\"\\$`'")),
        });
        format!("\"{}\"", inside.collect::<String>())
    }
}

/// Reads what follows a dollar sign, and returns the text after that.
fn reference(text: &str) -> Result<(Part, &str)> {
    let variable = |name: &str, default: Option<&str>| Part::Variable {
        name: name.to_owned(),
        default: default.map(String::from),
    };
    if let Some(inside) = text.strip_prefix('{') {
        let malformed = || {
            Error::invalid("expected ${NAME} or ${NAME:-default}")
                .hint("write $$ for a dollar sign")
        };
        let (inside, rest) = inside.split_once('}').ok_or_else(malformed)?;
        let (name, default) = inside
            .split_once(":-")
            .map_or((inside, None), |(name, default)| (name, Some(default)));
        if !is_a_name(name) || default.is_some_and(|default| default.contains('$')) {
            return Err(malformed());
        }
        return Ok((variable(name, default), rest));
    }
    let (name, rest) = text.split_at(text.find(|c| !is_in_a_name(c)).unwrap_or(text.len()));
    Ok(if is_a_name(name) {
        (variable(name, None), rest)
    } else {
        (
            Part::Text("$".to_owned()),
            text.strip_prefix('$').unwrap_or(text),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String> {
        let look_up = |name: &str| match name {
            "A" => Some("$B".into()),
            "EMPTY" => Some("".into()),
            _ => None,
        };
        Ok(Template::parse(text)?.expand(look_up)?.to_string())
    }

    #[test]
    fn references_are_replaced_once() {
        for (text, expected) in [
            ("x:$A/${A}y", "x:$B/$By"),
            ("${B:-none} ${EMPTY:-none} ${A:-none}$EMPTY", "none none $B"),
            ("$$A costs $5, $(id) $", "$A costs $5, $(id) $"),
        ] {
            assert_eq!(expand(text).unwrap(), expected);
        }
        assert_eq!(expand("$B").unwrap_err().message, "there is no variable $B");
        for malformed in ["${A", "${}", "${A:?x}", "${B:-$A}"] {
            assert!(
                expand(malformed)
                    .unwrap_err()
                    .message
                    .starts_with("expected")
            );
        }
    }

    #[test]
    fn only_references_are_live_in_its_shell_word() {
        let word = Template::parse("\"$(id)` $A ${B:-`x}")
            .unwrap()
            .to_shell_word();
        assert_eq!(word, r#""\"\$(id)\` ${A} ${B:-\`x}""#);
    }
}
