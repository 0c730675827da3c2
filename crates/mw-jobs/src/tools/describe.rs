//! What a model is told about a tool, and how that is made from the tool's arguments.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What a model is told about one tool.
#[derive(Clone)]
pub struct Definition {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: Value,
    /// It changes neither files nor jobs. A host decides by this whether to ask its user.
    pub read_only: bool,
}

/// The arguments of a tool, which stand for that tool. The comment on each field is what a model is told about it.
pub trait Describe: DeserializeOwned + JsonSchema {
    const NAME: &str;
    const DESCRIPTION: &str;
    /// See [`Definition::read_only`].
    const IS_READ_ONLY: bool;

    /// The JSON schema of the arguments.
    fn schema() -> Value {
        let whole = schema_of::<Self>();
        let mut schema = json!({"type": "object", "additionalProperties": false, "properties": whole["properties"]});
        if let Some(required) = whole.get("required") {
            schema["required"] = required.clone();
        }
        schema
    }

    /// All that a model is told about the tool.
    fn definition() -> Definition {
        Definition {
            name: Self::NAME,
            description: Self::DESCRIPTION,
            schema: Self::schema(),
            read_only: Self::IS_READ_ONLY,
        }
    }
}

/// The schema of a type, cut down to what every provider takes. Each byte of it is paid for in every request.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    pruned(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .as_value(),
    )
}

fn pruned(schema: &Value) -> Value {
    let mut kept = json!({});
    for key in [
        "type",
        "items",
        "enum",
        "description",
        "required",
        "properties",
    ] {
        kept[key] = match (key, schema.get(key)) {
            (_, None) => continue,
            // An argument that may be left out is `[its type, "null"]`.
            ("type", Some(Value::Array(types))) => types.first().cloned().unwrap_or_default(),
            ("items", Some(items)) => pruned(items),
            ("properties", Some(Value::Object(each))) => {
                each.iter().map(|(name, one)| (name, pruned(one))).collect()
            }
            (_, Some(value)) => value.clone(),
        };
    }
    kept
}
