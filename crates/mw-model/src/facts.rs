//! What is known of a model: its limits, whether it takes images, and its price.

use mw_config::ModelConfig;
use mw_protocol::agent::{Dollars, Price, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::items;

const TABLE: &str = include_str!("facts.txt");
/// A list that says less is mistaken.
const MIN_WINDOW: u64 = 1000;

/// What one source says about a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub window: Option<u64>,
    pub output_limit: Option<u64>,
    pub vision: Option<bool>,
    pub tariff: Option<Tariff>,
}

/// What a request costs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tariff {
    pub price: Price,
    /// A request with more input tokens than this pays twice the price for them, and half as much again for its output.
    dearer_above: Option<u64>,
}

impl Facts {
    /// These, with their gaps filled from a weaker source.
    pub fn or(self, weaker: Self) -> Self {
        Self {
            window: self.window.or(weaker.window),
            output_limit: self.output_limit.or(weaker.output_limit),
            vision: self.vision.or(weaker.vision),
            tariff: self.tariff.or(weaker.tariff),
        }
    }

    pub(crate) fn configured(config: &ModelConfig) -> Self {
        Self {
            window: config.context_tokens,
            output_limit: config.output_tokens,
            vision: config.vision,
            tariff: config.price.map(|price| Tariff {
                price,
                dearer_above: None,
            }),
        }
    }

    /// What our own table says. A snapshot, such as `gpt-5-2025-08-07`, counts as its model.
    pub(crate) fn tabled(name: &str) -> Self {
        let is_a_date = |rest: &str| {
            rest.starts_with("-20") && rest.chars().all(|c| c.is_ascii_digit() || c == '-')
        };
        let is_its = |row: &&str| {
            let rest = name.strip_prefix(row.split(' ').next().unwrap_or_default());
            !row.is_empty() && rest.is_some_and(|rest| rest.is_empty() || is_a_date(rest))
        };
        TABLE
            .lines()
            .find(is_its)
            .and_then(Self::of_row)
            .unwrap_or_default()
    }

    fn of_row(row: &str) -> Option<Self> {
        let cells: Vec<&str> = row.split_whitespace().collect();
        let [
            _,
            window,
            output_limit,
            input,
            cached,
            cache_write,
            output,
            dearer_above,
        ] = cells[..]
        else {
            return None;
        };
        let price = Price {
            input: input.parse().ok()?,
            output: output.parse().ok()?,
            cached: cached.parse().ok(),
            cache_write: cache_write.parse().ok(),
        };
        Some(Self {
            window: window.parse().ok(),
            output_limit: output_limit.parse().ok(),
            vision: Some(true),
            tariff: Some(Tariff {
                price,
                dearer_above: dearer_above.parse().ok(),
            }),
        })
    }

    /// What an item of a provider's list says. Anthropic, Google, OpenRouter, Groq, Mistral and vLLM each have their own fields.
    pub(crate) fn listed(item: &Value) -> Self {
        let number = |pointers: &str| {
            pointers
                .split(' ')
                .find_map(|pointer| item.pointer(pointer)?.as_u64())
                .filter(|&tokens| (1..=100_000_000).contains(&tokens))
        };
        let flag = |pointer| item.pointer(pointer)?.as_bool();
        let modalities = items(&item["architecture"]["input_modalities"]);
        let per_million = |field: &str| {
            Dollars::try_from(item["pricing"][field].as_str()?.parse::<f64>().ok()? * 1e6).ok()
        };
        let price = || {
            Some(Price {
                input: per_million("prompt")?,
                output: per_million("completion")?,
                cached: per_million("input_cache_read"),
                cache_write: per_million("input_cache_write"),
            })
        };
        Self {
            window: number("/max_input_tokens /inputTokenLimit /context_length /context_window /max_context_length /max_model_len").filter(|&tokens| tokens >= MIN_WINDOW),
            output_limit: number("/max_tokens /outputTokenLimit /top_provider/max_completion_tokens /max_completion_tokens"),
            vision: flag("/capabilities/image_input/supported").or(flag("/capabilities/vision")).or((!modalities.is_empty()).then(|| modalities.contains(&"image".into()))),
            tariff: price().map(|price| Tariff { price, dearer_above: None }),
        }
    }
}

impl Tariff {
    /// The cost of one request, of whose input `written` tokens went into the cache. Keeping those for an hour takes twice the input's price.
    pub(crate) fn cost(self, usage: Usage, written: u64, for_an_hour: bool) -> Dollars {
        let Price {
            input,
            output,
            cached,
            cache_write,
        } = self.price;
        let writing = if for_an_hour {
            input + input
        } else {
            cache_write.unwrap_or(input)
        };
        let plain = usage
            .input_tokens
            .saturating_sub(usage.cached_tokens + written);
        let of = |tokens: u64, price: Dollars| tokens as f64 * f64::from(price);
        let read = of(plain, input)
            + of(usage.cached_tokens, cached.unwrap_or(input))
            + of(written, writing);
        let said = of(usage.output_tokens, output);
        let is_dearer = self
            .dearer_above
            .is_some_and(|most| usage.input_tokens > most);
        let micros = if is_dearer {
            2.0 * read + 1.5 * said
        } else {
            read + said
        };
        Dollars {
            micros: micros.round() as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_row_of_the_table_is_found_by_its_name_alone() {
        for row in TABLE.lines().filter(|row| !row.starts_with('#')) {
            let facts = Facts::tabled(row.split(' ').next().unwrap());
            assert!(
                facts.window.is_some() && facts.output_limit.is_some(),
                "{row}"
            );
        }
        assert_eq!(Facts::tabled("gpt-5-2025-08-07"), Facts::tabled("gpt-5"));
        assert_eq!(Facts::tabled("gpt-5-turbo"), Facts::default());
    }

    #[test]
    fn a_request_is_priced_by_its_kinds_of_token() {
        let cost = |name, input_tokens, written, for_an_hour| {
            let usage = Usage {
                input_tokens,
                cached_tokens: 50_000,
                output_tokens: 1000,
                ..Usage::default()
            };
            f64::from(
                Facts::tabled(name)
                    .tariff
                    .unwrap()
                    .cost(usage, written, for_an_hour),
            )
        };
        // 30,000 at $3, 50,000 at $0.30, 20,000 at $3.75 or $6, and 1,000 at $15.
        assert_eq!(cost("claude-sonnet-4-6", 100_000, 20_000, false), 0.195);
        assert_eq!(cost("claude-sonnet-4-6", 100_000, 20_000, true), 0.24);
        // 250,000 at $5, 50,000 at $0.50, and 1,000 at $22.50.
        assert_eq!(cost("gpt-5.4", 300_000, 0, false), 1.2975);
    }

    #[test]
    fn a_list_is_read_and_its_nonsense_ignored() {
        let facts = Facts::listed(&json!({
            "context_length": 64000,
            "top_provider": {"max_completion_tokens": 8000},
            "architecture": {"input_modalities": ["text"]},
            "pricing": {"prompt": "0.0000005", "completion": "0.000002"},
        }));
        assert_eq!(
            (facts.window, facts.output_limit, facts.vision),
            (Some(64000), Some(8000), Some(false))
        );
        assert_eq!(facts.tariff.unwrap().price.input.to_string(), "$0.50");
        let nonsense = json!({"max_input_tokens": 0, "max_tokens": "many", "pricing": {"prompt": "-1", "completion": "-1"}});
        assert_eq!(Facts::listed(&nonsense), Facts::default());
    }
}
