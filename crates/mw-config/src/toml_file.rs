//! Reads a TOML file, with errors that name the file, the line and the key.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use mw_protocol::{Context, Error, Result};
use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

const MAX_BYTES: u64 = 1 << 20;

/// A missing file reads as an empty one.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(&read(path)?, path)
}

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = |file: File| match file.metadata()?.file_type().is_fifo() {
        true => Err(io::Error::other("it is a FIFO, and not a file")),
        false => file.take(MAX_BYTES + 1).read_to_end(&mut bytes),
    };
    // Opening a FIFO would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let opened = rustix::fs::open(path, flags, Mode::empty()).map(File::from);
    match opened.map_err(io::Error::from).and_then(read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        read => drop(read.cannot(format_args!("read {}", path.display()))?),
    }
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::invalid(format!(
            "{} is over the limit of 1 MiB",
            path.display()
        )));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_at(&bytes, error.valid_up_to());
        Error::invalid(format!("{}:{line}: the file is not UTF-8", path.display()))
            .hint("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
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
        let place = format!(
            "{}:{}: {}",
            path.display(),
            line_of(error.inner()),
            error.path()
        );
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

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text
        .iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
}
