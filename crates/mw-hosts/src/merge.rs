//! Putting our part into a file of the user's, or taking it out. The rest stays as it was written.

mod json;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use toml_edit::{DocumentMut, Item, Table};

pub use self::json::{allowed, settings, values_in};
use crate::host::NAME;

const BOM: &str = "\u{feff}";

/// From a file's text, our part and whether it is wanted, to the new text or what is wrong with the old.
pub type Merge = fn(&str, &Value, bool) -> Result<String, String>;

/// Keeps a BOM and each line's ending. A file that has nothing left in it goes.
pub fn keeping_style(
    before: Option<&str>,
    edit: impl FnOnce(&str) -> Result<String, String>,
) -> Result<Option<String>, String> {
    let whole = before.unwrap_or_default();
    let body = whole.trim_start_matches(BOM);
    let plain = body.replace("\r\n", "\n");
    let after = edit(&plain)?;
    if after == plain {
        return Ok(before.map(String::from));
    }
    let is_empty = matches!(
        after.split_whitespace().collect::<String>().as_str(),
        "" | "{}"
    );
    let old_lines: Vec<&str> = body.split_inclusive('\n').collect();
    let usual_ending = if 2 * body.matches("\r\n").count() > old_lines.len() {
        "\r\n"
    } else {
        "\n"
    };
    let [plain, after] = [&plain, &after].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let after: String = TextDiff::from_slices(&plain, &after)
        .iter_all_changes()
        .filter(|line| line.tag() != ChangeTag::Delete)
        .map(
            |line| match line.old_index().and_then(|index| old_lines.get(index)) {
                Some(kept) => (*kept).to_owned(),
                None => line.value().replace('\n', usual_ending),
            },
        )
        .collect();
    Ok((!is_empty).then(|| format!("{}{after}", if whole.starts_with(BOM) { BOM } else { "" })))
}

/// Keys that the user has added to our server's table stay.
pub fn codex(text: &str, server: &Value, is_wanted: bool) -> Result<String, String> {
    let mut document: DocumentMut = text
        .parse()
        .map_err(|error: toml_edit::TomlError| error.to_string())?;
    if !is_wanted {
        let servers = document
            .get_mut("mcp_servers")
            .and_then(Item::as_table_like_mut);
        let Some(own) = servers.and_then(|servers| servers.remove(NAME)) else {
            return Ok(text.to_owned());
        };
        let mut rest = document.to_string();
        // To the parser, comments above a table belong to it. We wrote none, so they stay.
        let above = own
            .as_table()
            .and_then(|table| table.decor().prefix()?.as_str());
        if let Some(comments) = above.filter(|above| above.contains('#')) {
            let place = text
                .find(&format!("{comments}["))
                .filter(|&at| rest.starts_with(&text[..at]));
            rest.insert_str(
                place.unwrap_or(rest.len()),
                &format!("{}\n", comments.trim_end()),
            );
        }
        return Ok(rest);
    }
    let mut only_a_prefix = Table::new();
    only_a_prefix.set_implicit(true);
    let servers = document
        .entry("mcp_servers")
        .or_insert(Item::Table(only_a_prefix));
    let empty = if servers.is_inline_table() {
        toml_edit::value(toml_edit::InlineTable::new())
    } else {
        toml_edit::table()
    };
    let own = servers
        .as_table_like_mut()
        .and_then(|servers| servers.entry(NAME).or_insert(empty).as_table_like_mut())
        .ok_or("`mcp_servers` is not a table of tables")?;
    for (key, value) in server.as_object().into_iter().flatten() {
        let wanted: Vec<&str> = value
            .as_array()
            .map_or(Vec::from_iter(value.as_str()), |items| {
                items.iter().filter_map(Value::as_str).collect()
            });
        let now = own.get(key).map(|item| {
            item.as_array()
                .map_or(Vec::from_iter(item.as_str()), |items| {
                    items.iter().filter_map(|item| item.as_str()).collect()
                })
        });
        // The user may pass more variables on.
        let more = now
            .iter()
            .flatten()
            .filter(|name| key == "env_vars" && !wanted.contains(name));
        let all: Vec<String> = wanted.iter().chain(more).map(ToString::to_string).collect();
        if now.is_none_or(|now| {
            now.len() != all.len() || all.iter().any(|item| !now.contains(&item.as_str()))
        }) {
            own.insert(
                key,
                value.as_str().map_or_else(
                    || toml_edit::value(toml_edit::Array::from_iter(all)),
                    toml_edit::value,
                ),
            );
        }
    }
    Ok(document.to_string())
}
