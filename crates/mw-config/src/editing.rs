//! Changing one key of `config.toml`, and leaving the rest of the file as the user wrote it.

use std::path::Path;

use mw_protocol::{Context, Error, Result, words};
use toml_edit::{DocumentMut, Item, Key, Table, TableLike, Value};

use crate::config::Config;
use crate::toml_file;

/// Sets a key such as `model.name`. The value is read as TOML, or else as plain text.
///
/// Nothing is written unless the whole file is then valid.
pub fn set_key(file: &Path, key: &str, written: &str) -> Result<()> {
    let (text, path) = (toml_file::read(file)?, parse_key(key)?);
    let with = |value: Value| edited(&text, file, |document| put(document, &path, value));
    // `4` may be a number or a model's name. Only the key can tell.
    let changed = match written.parse::<Value>() {
        Ok(value) => with(value).or_else(|error| with(written.into()).map_err(|_| error)),
        Err(_) => with(written.into()),
    };
    toml_file::save(file, &changed?)
}

/// Removes a key or a table. Returns whether the file had it.
pub fn unset_key(file: &Path, key: &str) -> Result<bool> {
    let (text, path, mut was_there) = (toml_file::read(file)?, parse_key(key)?, false);
    let changed = edited(&text, file, |document| {
        was_there = remove(document, &path).is_some();
        Ok(())
    })?;
    if was_there {
        toml_file::save(file, &changed)?;
    }
    Ok(was_there)
}

fn parse_key(key: &str) -> Result<Vec<Key>> {
    Key::parse(key).map_err(|_| {
        Error::invalid(format!(
            "{} is not a key such as model.name",
            words::quoted(key)
        ))
    })
}

/// The file's text after a change, if that is a valid configuration.
fn edited(
    text: &str,
    file: &Path,
    change: impl FnOnce(&mut Table) -> Result<()>,
) -> Result<String> {
    // The second error names the line.
    let mut document = match text.parse::<DocumentMut>() {
        Ok(document) => document,
        Err(cause) => {
            return toml_file::parse::<Config>(text, file)
                .and(Err(cause).cannot(format_args!("parse {}", file.display())));
        }
    };
    change(&mut document)?;
    let changed = document.to_string();
    toml_file::parse::<Config>(&changed, file).map_err(|error| {
        // The line would be one of a file that is not written.
        let cause = error
            .message
            .strip_prefix(&format!("{}:", file.display()))
            .and_then(|rest| rest.split_once(": "));
        let message = format!(
            "nothing was changed: {}",
            cause.map_or(&*error.message, |(_, cause)| cause)
        );
        let list = message
            .contains("a sequence")
            .then(|| r#"write a list as '["a", "b"]'"#.to_owned());
        Error {
            message,
            hint: error.hint.or(list),
            ..error
        }
    })?;
    Ok(changed)
}

fn put(table: &mut dyn TableLike, path: &[Key], mut value: Value) -> Result<()> {
    match path {
        [] => Ok(()),
        [last] => {
            let item = table.entry(last).or_insert(Item::None);
            // That holds the comment after the old value.
            *value.decor_mut() = item
                .as_value()
                .map(|old| old.decor().clone())
                .unwrap_or_default();
            *item = Item::Value(value);
            Ok(())
        }
        [first, rest @ ..] => {
            let mut new = Table::new();
            new.set_implicit(true);
            let inner = table
                .entry(first)
                .or_insert(Item::Table(new))
                .as_table_like_mut();
            put(
                inner.ok_or_else(|| Error::invalid(format!("`{}` is not a table", first.get())))?,
                rest,
                value,
            )
        }
    }
}

fn remove(table: &mut dyn TableLike, path: &[Key]) -> Option<Item> {
    match path.split_first()? {
        (last, []) => table.remove(last),
        (first, rest) => remove(table.get_mut(first)?.as_table_like_mut()?, rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITTEN: &str = "# Mine.\n[model]\nname = 'a' # the usual one\n\n[jobs]\nnice = 5\n";

    fn after(change: impl FnOnce(&Path) -> Result<()>) -> (Result<()>, String) {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("config.toml");
        std::fs::write(&file, WRITTEN).unwrap();
        (change(&file), std::fs::read_to_string(file).unwrap())
    }

    #[test]
    fn a_value_gets_its_keys_type_and_the_rest_stays() {
        for (key, value, expected) in [
            ("model.name", "4", WRITTEN.replace("'a'", "\"4\"")),
            ("jobs.nice", "7", WRITTEN.replace('5', "7")),
            (
                "jobs.stop_grace",
                "10s",
                format!("{WRITTEN}stop_grace = \"10s\"\n"),
            ),
            (
                "mcp.servers.docs.command",
                "['a', 'b']",
                format!("{WRITTEN}\n[mcp.servers.docs]\ncommand = ['a', 'b']\n"),
            ),
        ] {
            assert_eq!(after(|file| set_key(file, key, value)), (Ok(()), expected));
        }
        let (_, text) =
            after(|file| unset_key(file, "jobs.nice").map(|was_there| assert!(was_there)));
        assert_eq!(text, WRITTEN.replace("nice = 5\n", ""));
    }

    #[test]
    fn a_wrong_key_or_value_changes_nothing() {
        for (key, value, cause) in [
            ("jobs.nise", "1", "unknown key `nise`"),
            ("jobs.nice", "99", "from 0 to 19"),
            ("jobs.nice.more", "1", "`nice` is not a table"),
            ("model", "x", "a table"),
            ("a b", "1", "is not a key"),
        ] {
            let (outcome, text) = after(|file| set_key(file, key, value));
            assert!(
                outcome.as_ref().unwrap_err().message.contains(cause),
                "{outcome:?}"
            );
            assert_eq!(text, WRITTEN);
        }
    }
}
