//! Reads a `Procfile`, in which each line is `name: command`.

use std::path::Path;

use mw_protocol::{PortChoice, Result};

use super::entry::{Entry, EnvFile, Placed};
use crate::text_file::{Place, with_line_feeds};

/// A service for each line. foreman passes over a line that it cannot read; here that is a mistake.
pub fn parse(text: &str, path: &Path) -> Result<Vec<Entry>> {
    let text = with_line_feeds(text);
    let lines = text.lines().map(str::trim).zip(1..);
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, number)| service(line, Place::new(path, number)))
        .collect()
}

fn service(line: &str, place: Place) -> Result<Entry> {
    let is_a_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let (name, run) = match line.split_once(':') {
        Some((name, run)) if is_a_name(name.trim()) && !run.is_empty() => (name.trim(), run.trim()),
        _ => return Err(place.error("expected `name: command`")),
    };
    let mut entry = Entry::new(name.to_owned(), run.to_owned(), place.clone());
    entry.options.port = Some(PortChoice::Offered);
    let value = EnvFile {
        path: ".env".into(),
        is_optional: true,
    };
    entry.env_files.push(Placed { value, place });
    Ok(entry)
}
