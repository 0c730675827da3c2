//! Reads and saves a TOML file. An error in one names the file, the line and the key.

use std::path::{Path, PathBuf};

use mw_protocol::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::roots::replace_file;
use crate::text_file::{self, Links, line_at};

/// A missing file reads as an empty one.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(&read(path)?, path)
}

pub fn read(path: &Path) -> Result<String> {
    Ok(text_file::read(path, Links::Follow)?.unwrap_or_default())
}

pub fn save(file: &Path, text: &str) -> Result<()> {
    // The file may be a link into a directory of dotfiles.
    replace_file(
        &file.canonicalize().unwrap_or_else(|_| file.to_owned()),
        text.as_bytes(),
    )
}

/// Reads a path that is absolute or begins with `~`.
pub fn absolute_path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let path = PathBuf::deserialize(from)?;
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => Ok(home.join(rest)),
        _ if path.is_absolute() => Ok(path),
        _ => Err(serde::de::Error::custom(
            "expected a path that begins with / or ~/",
        )),
    }
}

pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    let line_of = |error: &toml::de::Error| {
        line_at(text.as_bytes(), error.span().map_or(0, |span| span.start))
    };
    let document = toml::Deserializer::parse(text).map_err(|error| {
        let line = line_of(&error);
        // The rest of the line may be a secret.
        let key = text
            .lines()
            .nth(line - 1)
            .and_then(|line| line.split_once('='));
        let key = key
            .map(|(key, _)| format!("{}: ", key.trim()))
            .unwrap_or_default();
        Error::invalid(format!(
            "{}:{line}: {key}{}",
            path.display(),
            error.message()
        ))
    })?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        // A value that is read with its position adds a step of toml's own to the path.
        let key = error
            .path()
            .to_string()
            .replace(".$__serde_spanned_private_value", "");
        let place = format!("{}:{}: {key}", path.display(), line_of(error.inner()));
        explain(&place, error.inner().message())
    })
}

/// serde words a wrong name as "unknown field `a`, expected one of `b`, `c`".
fn explain(place: &str, message: &str) -> Error {
    let mut names = message.split('`').skip(1).step_by(2);
    let (true, Some(wrong)) = (message.starts_with("unknown "), names.next()) else {
        return Error::invalid(format!("{place}: {message}"));
    };
    let known: Vec<&str> = names.collect();
    let what = if message.starts_with("unknown field") {
        "key"
    } else {
        "value"
    };
    Error::invalid(format!("{place}: unknown {what} `{wrong}`")).hint(
        match nearest(wrong, &known) {
            Some(right) => format!("did you mean `{right}`?"),
            None => format!("the {what}s here are: {}", known.join(", ")),
        },
    )
}

/// The known name that a wrong one was most likely meant to be.
pub fn nearest<'a>(wrong: &str, known: &[&'a str]) -> Option<&'a str> {
    let wrong = mw_protocol::words::shorten(wrong, 100).to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong, name);
    known
        .iter()
        .copied()
        .filter(|name| likeness(name) > 0.75)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Reads a whole number that has bounds.
pub fn within<'de, D: Deserializer<'de>, T: TryFrom<i64>, const MIN: i64, const MAX: i64>(
    from: D,
) -> Result<T, D::Error> {
    let number = i64::deserialize(from)
        .ok()
        .filter(|number| (MIN..=MAX).contains(number));
    number
        .and_then(|number| T::try_from(number).ok())
        .ok_or_else(|| {
            serde::de::Error::custom(format!("expected a whole number from {MIN} to {MAX}"))
        })
}

/// Reads a URL.
pub fn web_address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let url = Some(String::deserialize(from)?)
        .filter(|url| url.starts_with("http://") || url.starts_with("https://"));
    url.map(Some).ok_or_else(|| {
        serde::de::Error::custom("expected a URL that begins with http:// or https://")
    })
}
