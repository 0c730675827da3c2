//! The `[model]` and `[models.NAME]` tables of `config.toml`. Their comments are the reference.

use mw_protocol::HumanDuration;
use mw_protocol::agent::{Dollars, Effort, Price, Provider};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::toml_file::{web_address, within};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ModelConfig {
    /// By default `openai-chat` if there is a `base_url`, else the first provider that has an API key.
    pub provider: Option<Provider>,
    /// By default the provider's usual model. `mw models` lists them.
    pub name: Option<String>,
    /// The server, if not the provider's own. A local one needs no key. This overrides a variable such as
    /// `OPENAI_BASE_URL`.
    #[serde(deserialize_with = "web_address")]
    pub base_url: Option<String>,
    /// How much the model reasons. By default the provider decides.
    pub effort: Option<Effort>,
    /// How many times a failed request is retried.
    #[serde(deserialize_with = "within::<_, _, 0, 100>")]
    #[schemars(range(min = 0, max = 100))]
    pub max_retries: u32,
    /// How long the model may send nothing before the request is retried.
    pub stall_timeout: HumanDuration,
    /// The model's context window. The history is summarised at four fifths of it. By default what is
    /// known of the model, else 128000. `ollama` is asked to make room for this many, by default 32768.
    #[serde(
        deserialize_with = "some_window",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "u64", range(min = 4000, max = 100_000_000))]
    pub context_tokens: Option<u64>,
    /// The most tokens in one reply. By default the model's maximum.
    #[serde(
        deserialize_with = "some_limit",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "u64", range(min = 16, max = 100_000_000))]
    pub output_tokens: Option<u64>,
    /// Whether the model accepts images. By default what is known of the model; an unknown model is sent images to find out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "bool")]
    pub vision: Option<bool>,
    /// US dollars for a million tokens, as `{ input = 2, output = 10 }`. You can add `cached` and `cache_write`.
    #[schemars(title = "table")]
    pub price: Option<Price>,
    /// The default `--max-cost` for a prompt, in US dollars.
    #[schemars(with = "Option<f64>")]
    pub max_cost: Option<Dollars>,
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            provider: None,
            name: None,
            base_url: None,
            effort: None,
            max_retries: 10,
            stall_timeout: HumanDuration::seconds(300),
            context_tokens: None,
            output_tokens: None,
            vision: None,
            price: None,
            max_cost: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct NamedModel {
    /// By default `openai-chat` if there is a `base_url`. Otherwise chosen in the same way as for `--model`.
    pub provider: Option<Provider>,
    /// The provider's name for the model. By default NAME.
    pub name: Option<String>,
    /// As in `[model]`.
    #[serde(deserialize_with = "web_address")]
    pub base_url: Option<String>,
    /// As in `[model]`.
    #[serde(
        deserialize_with = "some_window",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "u64", range(min = 4000, max = 100_000_000))]
    pub context_tokens: Option<u64>,
    /// As in `[model]`.
    #[serde(
        deserialize_with = "some_limit",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "u64", range(min = 16, max = 100_000_000))]
    pub output_tokens: Option<u64>,
    /// As in `[model]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "bool")]
    pub vision: Option<bool>,
    /// As in `[model]`.
    #[schemars(title = "table")]
    pub price: Option<Price>,
}

fn some_window<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    within::<_, _, 4000, 100_000_000>(from).map(Some)
}

fn some_limit<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    within::<_, _, 16, 100_000_000>(from).map(Some)
}
