//! A value in `env`, which may refer to other variables: `$NAME`, `${NAME}` or `${NAME:-default}`. `$$` is a dollar sign.

use std::collections::BTreeMap;
use std::ffi::OsString;

use mw_protocol::{Error, OsText, Result, words};
use serde::Serialize;

use crate::env_file::{is_a_name, is_in_a_name};

/// What the kernel allows one variable.
const MAX_BYTES: usize = 128 << 10;
const MAX_BYTES_IN_ALL: usize = 1 << 20;
const MAX_DEPTH: usize = 8;

/// A text with references to variables.
#[derive(Clone, Debug, Serialize)]
pub struct Template {
    /// As it is written.
    pub text: String,
    #[serde(skip)]
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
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
    pub fn parse(whole: &str) -> Result<Self> {
        let (mut text, mut parts) = (whole, Vec::new());
        while let Some((before, after)) = text.split_once('$') {
            parts.push(Part::Text(before.to_owned()));
            let part;
            (part, text) = reference(after)?;
            parts.push(part);
        }
        parts.push(Part::Text(text.to_owned()));
        Ok(Self {
            text: whole.to_owned(),
            parts,
        })
    }

    /// The names that it refers to.
    fn references(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Variable { name, .. } => Some(name.as_str()),
        })
    }

    /// The text with each reference replaced.
    fn expand(&self, look_up: impl Fn(&str) -> Option<OsText>) -> Result<OsText> {
        let mut value = OsString::new();
        for part in &self.parts {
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
        let inside = self.parts.iter().map(|part| match part {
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

/// A value of `env` that cannot be expanded.
#[derive(Debug)]
pub struct EnvError {
    pub variable: String,
    pub error: Error,
}

impl From<EnvError> for Error {
    fn from(failure: EnvError) -> Self {
        failure.error
    }
}

/// The values of an `env` table. One may refer to another, and `inherited` gives every other variable.
pub fn expand_env(
    env: &BTreeMap<String, String>,
    inherited: impl Fn(&str) -> Option<OsText>,
) -> Result<BTreeMap<String, OsText>, EnvError> {
    let (mut values, mut bytes) = (BTreeMap::<String, OsText>::new(), 0);
    let at = |name: &String, error| EnvError {
        variable: name.clone(),
        error,
    };
    for _ in 0..MAX_DEPTH {
        for (name, text) in env {
            if values.contains_key(name) {
                continue;
            }
            let template = Template::parse(text).map_err(|error| at(name, error))?;
            // In its own value, a name means what was inherited, as in PATH = "bin:$PATH".
            let is_pending = |other: &str| {
                other != name && env.contains_key(other) && !values.contains_key(other)
            };
            if template.references().any(is_pending) {
                continue;
            }
            let value =
                template.expand(|other| values.get(other).cloned().or_else(|| inherited(other)));
            let value = value.map_err(|error| at(name, error))?;
            bytes += value.0.len();
            if bytes > MAX_BYTES_IN_ALL {
                return Err(at(
                    name,
                    Error::invalid("an entry's variables may have at most 1 MiB together"),
                ));
            }
            values.insert(name.clone(), value);
        }
    }
    env.keys()
        .find(|name| !values.contains_key(*name))
        .map_or(Ok(values), |name| {
            let mistake = format!(
                "the references in {} make a cycle, or are more than {MAX_DEPTH} deep",
                words::quoted(name)
            );
            Err(at(name, Error::invalid(mistake)))
        })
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
    fn a_variable_may_use_another_and_its_own_inherited_value() {
        let expand = |env: &[(&str, &str)]| {
            let env = env
                .iter()
                .map(|&(name, text)| (name.to_owned(), text.to_owned()))
                .collect();
            expand_env(&env, |name| (name == "OLD").then(|| "old".into()))
        };
        let values = expand(&[("A", "${Z}a"), ("OLD", "$OLD+"), ("Z", "z$OLD")]).unwrap();
        assert_eq!(
            Vec::from_iter(values.into_values()),
            ["zold+a", "old+", "zold+"].map(OsText::from)
        );
        assert_eq!(
            expand(&[("A", ""), ("B", "$NEW")]).unwrap_err().variable,
            "B"
        );
        assert!(
            expand(&[("A", "$B"), ("B", "$A")])
                .unwrap_err()
                .error
                .message
                .contains("make a cycle")
        );
    }

    #[test]
    fn only_references_are_live_in_its_shell_word() {
        let word = Template::parse("\"$(id)` $A ${B:-`x}")
            .unwrap()
            .to_shell_word();
        assert_eq!(word, r#""\"\$(id)\` ${A} ${B:-\`x}""#);
    }
}
