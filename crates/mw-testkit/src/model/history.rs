//! A request in no provider's terms, and the rules that hold for every history.

use serde_json::Value;

use super::Message;

#[derive(Default)]
pub struct Prompt {
    pub system: Vec<String>,
    pub tools: Vec<String>,
    pub images: Vec<Vec<u8>>,
    pub history: Vec<Entry>,
}

pub enum Entry {
    User(String),
    Assistant(Step),
    /// The id is empty if the request gives none.
    Result {
        id: String,
        text: String,
    },
}

/// One reply of the model.
#[derive(Default)]
pub struct Step {
    pub thoughts: Vec<Thought>,
    pub text: String,
    pub calls: Vec<Call>,
}

pub struct Thought {
    pub signature: String,
    /// Only where the signature covers the text.
    pub text: Option<String>,
}

pub struct Call {
    /// Empty if the request gives none.
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Entry {
    pub fn into_message(self) -> Message {
        match self {
            Self::User(text) => Message::User(text),
            Self::Assistant(step) => Message::Assistant {
                text: step.text,
                calls: step
                    .calls
                    .into_iter()
                    .map(|call| (call.name, call.arguments))
                    .collect(),
            },
            Self::Result { text, .. } => Message::Result(text),
        }
    }
}

pub fn check(history: &[Entry]) -> Result<(), String> {
    let mut open: Vec<&Call> = Vec::new();
    for entry in history {
        if let Entry::Result { id, .. } = entry {
            let at = open.iter().position(|call| id.is_empty() || call.id == *id);
            open.remove(at.ok_or_else(|| format!("the result {id:?} answers no open call"))?);
            continue;
        }
        all_answered(&open)?;
        if let Entry::Assistant(step) = entry {
            for call in &step.calls {
                let is_new = call.id.is_empty() || open.iter().all(|other| other.id != call.id);
                ensure(is_new, &format!("two calls have the id {:?}", call.id))?;
                open.push(call);
            }
        }
    }
    all_answered(&open)?;
    ensure(
        matches!(history.last(), Some(Entry::User(_) | Entry::Result { .. })),
        "the history does not end with a user or tool message",
    )
}

fn all_answered(open: &[&Call]) -> Result<(), String> {
    match open.first() {
        Some(call) => Err(format!(
            "no result follows the call {:?} of {}",
            call.id, call.name
        )),
        None => Ok(()),
    }
}

pub fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(otherwise.to_owned())
    }
}

/// A field that must be a string with something in it.
pub fn required(object: &Value, field: &str) -> Result<String, String> {
    let text = object[field].as_str().filter(|text| !text.is_empty());
    text.map(str::to_owned)
        .ok_or_else(|| format!("{field} is missing or empty in {object}"))
}

/// A field that must have only ASCII letters, digits, `_` and `-`.
pub fn identifier(object: &Value, field: &str) -> Result<String, String> {
    let text = required(object, field)?;
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    ensure(
        is_plain,
        &format!("the {field} {text:?} has a forbidden character"),
    )?;
    Ok(text)
}

/// Empty for anything but a string.
pub fn optional(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Empty for anything but an array.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// The text of content that is either a string or a list of parts.
pub fn text_of(content: &Value) -> String {
    match content.as_str() {
        Some(text) => text.to_owned(),
        None => list(content)
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect(),
    }
}
