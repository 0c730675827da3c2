//! Putting our part into a file of the user's, or taking it out. The rest stays as it was written.

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use toml_edit::{DocumentMut, Item, Table};

const NAME: &str = "meanwhile";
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
    let after: String = TextDiff::from_lines(&plain, &after)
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

pub fn gemini(text: &str, settings: &Value, is_wanted: bool) -> Result<String, String> {
    let strict = jsonc_parser::ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..Default::default()
    };
    let document = CstRootNode::parse(text, &strict).map_err(|error| error.to_string())?;
    if !is_wanted && !text.contains(&format!("\"{NAME}\"")) {
        return Ok(text.to_owned());
    }
    let root = document
        .object_value_or_create()
        .ok_or("it is not an object")?;
    let object = |parent: &CstObject, key: &str| {
        parent
            .object_value_or_create(key)
            .ok_or(format!("`{key}` is not an object"))
    };
    let (servers, hooks) = (object(&root, "mcpServers")?, object(&root, "hooks")?);

    let mut has_our_part = servers.get(NAME).is_some();
    if is_wanted {
        let own = object(&servers, NAME)?;
        for (key, value) in settings["mcpServers"][NAME]
            .as_object()
            .into_iter()
            .flatten()
        {
            match own.get(key) {
                Some(field) if field.to_serde_value().as_ref() == Some(value) => {}
                Some(field) => field.set_value(input(value)),
                None => drop(own.append(key, input(value))),
            }
        }
    } else if let Some(own) = servers.get(NAME) {
        own.remove();
    }
    for (event, groups) in settings["hooks"].as_object().into_iter().flatten() {
        let list = hooks
            .array_value_or_create(event)
            .ok_or(format!("`hooks.{event}` is not a list"))?;
        let is_ours = |group: &Value| {
            group["hooks"]
                .as_array()
                .is_some_and(|hooks| hooks.len() == 1 && hooks[0]["name"] == NAME)
        };
        let mut is_there = false;
        for (element, group) in list.elements().into_iter().filter_map(|element| {
            Some((element.clone(), element.to_serde_value().filter(is_ours)?))
        }) {
            has_our_part = true;
            if is_wanted && group == groups[0] {
                is_there = true;
            } else {
                element.remove();
            }
        }
        if is_wanted && !is_there {
            list.append(input(&groups[0]));
        }
        remove_if_empty(&hooks, event);
    }
    for key in ["mcpServers", "hooks"].into_iter() {
        remove_if_empty(&root, key);
    }
    Ok(if is_wanted || has_our_part {
        document.to_string()
    } else {
        text.to_owned()
    })
}

/// One that holds a comment is not empty.
fn remove_if_empty(parent: &CstObject, key: &str) {
    let is_empty = |value: String| {
        value
            .chars()
            .all(|c| c.is_whitespace() || "{}[]".contains(c))
    };
    if let Some(field) = parent.get(key).filter(|field| {
        field
            .value()
            .is_some_and(|value| is_empty(value.to_string()))
    }) {
        field.remove();
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields
                .iter()
                .map(|(key, field)| (key.clone(), input(field)))
                .collect(),
        ),
    }
}
