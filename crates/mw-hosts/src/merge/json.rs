//! Our part of a JSON file, which may have comments.

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use crate::host::NAME;

/// `ours` may have a server, hooks, and `switches`. Keys are dotted paths. A removal gives the switches their `earlier` values.
pub fn settings(text: &str, ours: &Value, is_wanted: bool) -> Result<String, String> {
    let document = parse(text)?;
    let root = document
        .object_value_or_create()
        .ok_or("it is not an object")?;
    let mut has_our_part = false;
    if let Some(server) = ours["mcpServers"][NAME].as_object() {
        let servers = object(&root, "mcpServers")?;
        has_our_part = servers.get(NAME).is_some();
        if is_wanted {
            let own = object(&servers, NAME)?;
            server
                .iter()
                .try_for_each(|(path, value)| set_at(&own, path, value))?;
        } else if let Some(own) = servers.get(NAME) {
            own.remove();
        }
        remove_if_empty(&root, "mcpServers");
    }
    for (event, groups) in ours["hooks"].as_object().into_iter().flatten() {
        has_our_part |= hook(&object(&root, "hooks")?, event, &groups[0], is_wanted)?;
    }
    remove_if_empty(&root, "hooks");
    let present = values_in(text, &ours["switches"]);
    for (path, value) in ours["switches"].as_object().into_iter().flatten() {
        if is_wanted {
            set_at(&root, path, value)?;
        } else if present[path] == *value {
            set_at(&root, path, &ours["earlier"][path])?;
        }
    }
    Ok(if is_wanted || has_our_part {
        document.to_string()
    } else {
        text.to_owned()
    })
}

/// Puts rules into Claude Code's list of what needs no question, or takes them out.
pub fn allowed(text: &str, rules: &[String], is_wanted: bool) -> Result<String, String> {
    if rules.iter().all(|rule| text.contains(rule) == is_wanted) {
        return Ok(text.to_owned());
    }
    let document = parse(text)?;
    let root = document
        .object_value_or_create()
        .ok_or("it is not an object")?;
    let permissions = object(&root, "permissions")?;
    let list = permissions
        .array_value_or_create("allow")
        .ok_or("`permissions.allow` is not a list")?;
    for rule in rules {
        let found = list
            .elements()
            .into_iter()
            .find(|item| item.to_serde_value().is_some_and(|item| item == **rule));
        match found {
            None if is_wanted => drop(list.append(rule.as_str().into())),
            Some(item) if !is_wanted => item.remove(),
            _ => {}
        }
    }
    remove_if_empty(&permissions, "allow");
    remove_if_empty(&root, "permissions");
    Ok(document.to_string())
}

/// What a file has at each of these dotted paths. Null stands for nothing.
pub fn values_in(text: &str, paths: &Value) -> Value {
    let whole = parse(text.trim_start_matches('\u{feff}'))
        .ok()
        .and_then(|document| document.to_serde_value())
        .unwrap_or_default();
    let at = |path: &str| {
        path.split('.')
            .fold(&whole, |value, key| &value[key])
            .clone()
    };
    paths
        .as_object()
        .into_iter()
        .flatten()
        .map(|(path, _)| (path, at(path)))
        .collect()
}

fn parse(text: &str) -> Result<CstRootNode, String> {
    let strict = jsonc_parser::ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..Default::default()
    };
    CstRootNode::parse(text, &strict).map_err(|error| error.to_string())
}

/// Returns whether the event had a hook of ours. Those are known by their name, or where hooks have none, by their status message.
fn hook(hooks: &CstObject, event: &str, wanted: &Value, is_wanted: bool) -> Result<bool, String> {
    let list = hooks
        .array_value_or_create(event)
        .ok_or(format!("`hooks.{event}` is not a list"))?;
    let is_ours = |group: &Value| match group["hooks"].as_array().map(Vec::as_slice) {
        Some([only]) => only["name"] == NAME || only["statusMessage"] == NAME,
        _ => false,
    };
    let (mut had_one, mut is_there) = (false, false);
    for element in list.elements() {
        let Some(group) = element.to_serde_value().filter(is_ours) else {
            continue;
        };
        had_one = true;
        if is_wanted && group == *wanted {
            is_there = true;
        } else {
            element.remove();
        }
    }
    if is_wanted && !is_there {
        list.append(input(wanted));
    }
    remove_if_empty(hooks, event);
    Ok(had_one)
}

fn object(parent: &CstObject, key: &str) -> Result<CstObject, String> {
    parent
        .object_value_or_create(key)
        .ok_or(format!("`{key}` is not an object"))
}

/// Null takes the key out.
fn set(parent: &CstObject, key: &str, value: &Value) {
    match parent.get(key) {
        Some(field) if value.is_null() => field.remove(),
        Some(field) if field.to_serde_value().as_ref() == Some(value) => {}
        Some(field) => field.set_value(input(value)),
        None if value.is_null() => {}
        None => drop(parent.append(key, input(value))),
    }
}

fn set_at(parent: &CstObject, path: &str, value: &Value) -> Result<(), String> {
    match path.split_once('.') {
        None => set(parent, path, value),
        Some((key, rest)) => {
            set_at(&object(parent, key)?, rest, value)?;
            remove_if_empty(parent, key);
        }
    }
    Ok(())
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
