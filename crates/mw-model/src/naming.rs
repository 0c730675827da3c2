//! From a name that the user gives to `/model`, to the settings for that model.

use mw_config::{Config, ModelConfig, NamedModel};
use mw_protocol::agent::{Choice, Provider};

/// `[model]`, but for what a conversation has chosen.
pub fn settings_for(config: &Config, choice: &Choice) -> ModelConfig {
    let settings = match (&choice.model, &config.model.name) {
        (Some(written), _) => named(config, written),
        (None, Some(name)) if config.models.contains_key(name) => named(config, name),
        (None, _) => config.model.clone(),
    };
    ModelConfig {
        effort: choice.effort.or(settings.effort),
        ..settings
    }
}

fn named(config: &Config, written: &str) -> ModelConfig {
    let (usual, unlisted) = (&config.model, NamedModel::default());
    let own = config.models.get(written).unwrap_or(&unlisted);
    let name = own.name.as_deref().unwrap_or(written);
    let (provider, name) = match (own.provider, &own.base_url) {
        (None, None) => locate(usual, name),
        (provider, _) => (provider.or(Some(Provider::OpenaiChat)), name),
    };
    let is_on_the_same_server = own.base_url.is_none() && provider == provider_of(usual);
    let is_the_same = is_on_the_same_server
        && usual
            .name
            .as_deref()
            .is_some_and(|usual| usual == name || usual == written);
    // A local server has one window, whichever model it runs.
    let has_the_same_window = is_the_same || (is_on_the_same_server && has_its_own_names(usual));
    ModelConfig {
        provider,
        name: Some(name.to_owned()).filter(|name| !name.is_empty()),
        base_url: own
            .base_url
            .clone()
            .or(usual.base_url.clone().filter(|_| is_on_the_same_server)),
        context_tokens: own
            .context_tokens
            .or(usual.context_tokens.filter(|_| has_the_same_window)),
        output_tokens: own
            .output_tokens
            .or(usual.output_tokens.filter(|_| is_the_same)),
        vision: own.vision.or(usual.vision.filter(|_| is_the_same)),
        price: own.price.or(usual.price.filter(|_| is_the_same)),
        ..usual.clone()
    }
}

/// The provider that a name leads to, and the name without it.
fn locate<'a>(usual: &ModelConfig, name: &'a str) -> (Option<Provider>, &'a str) {
    let before = |mark| {
        name.split_once(mark)
            .and_then(|(provider, rest)| Some((Some(provider.parse().ok()?), rest)))
    };
    // To a router, `anthropic/claude-opus-5` is one name.
    if let Some(found) = before(':').or(before('/').filter(|_| !has_its_own_names(usual))) {
        return found;
    }
    let vendor = match name.split('-').next().unwrap_or_default() {
        _ if has_its_own_names(usual) => None,
        "claude" => Some(Provider::Anthropic),
        "gemini" => Some(Provider::Gemini),
        "gpt" | "o1" | "o3" | "o4" if usual.provider != Some(Provider::OpenaiChat) => {
            Some(Provider::Openai)
        }
        _ => None,
    };
    (vendor.or(provider_of(usual)), name)
}

fn provider_of(settings: &ModelConfig) -> Option<Provider> {
    settings
        .provider
        .or(settings.base_url.as_ref().map(|_| Provider::OpenaiChat))
}

/// Such a server may have a model of any name.
fn has_its_own_names(settings: &ModelConfig) -> bool {
    settings.base_url.is_some() || settings.provider == Some(Provider::Ollama)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_its_provider_and_server() {
        let vendor = ModelConfig {
            provider: Some(Provider::Anthropic),
            context_tokens: Some(50_000),
            ..ModelConfig::default()
        };
        let router = ModelConfig {
            base_url: Some("http://router".into()),
            provider: None,
            ..vendor.clone()
        };
        let local = NamedModel {
            name: Some("qwen".into()),
            base_url: Some("http://local".into()),
            ..NamedModel::default()
        };
        for (usual, written, expected) in [
            (
                &vendor,
                "claude-opus-5",
                "anthropic claude-opus-5 None None",
            ),
            (&vendor, "gpt-5.6", "openai gpt-5.6 None None"),
            (
                &vendor,
                "gemini/gemini-2.5-pro",
                "gemini gemini-2.5-pro None None",
            ),
            (&vendor, "ollama:qwen3:8b", "ollama qwen3:8b None None"),
            (
                &vendor,
                "local",
                r#"openai-chat qwen Some("http://local") None"#,
            ),
            (
                &router,
                "anthropic/claude-opus-5",
                r#"openai-chat anthropic/claude-opus-5 Some("http://router") Some(50000)"#,
            ),
            (
                &router,
                "gpt-5.6",
                r#"openai-chat gpt-5.6 Some("http://router") Some(50000)"#,
            ),
            (
                &router,
                "anthropic:claude-opus-5",
                "anthropic claude-opus-5 None None",
            ),
        ] {
            let config = Config {
                model: usual.clone(),
                models: [("local".to_owned(), local.clone())].into(),
                ..Config::default()
            };
            let ModelConfig {
                provider,
                name,
                base_url,
                context_tokens,
                ..
            } = named(&config, written);
            assert_eq!(
                format!(
                    "{} {} {base_url:?} {context_tokens:?}",
                    provider.unwrap(),
                    name.unwrap()
                ),
                expected
            );
        }
    }
}
