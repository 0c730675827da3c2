//! Which model is asked, at which server, and with what key.

use mw_config::{Config, ModelConfig, Roots};
use mw_protocol::agent::{Choice, Effort, Key, Provider};
use mw_protocol::{Error, HumanDuration, Result};
use reqwest::Url;

use crate::access::{Access, server_variable};
use crate::facts::Facts;
use crate::keys::{Keys, MIN_SECRET_BYTES};
use crate::network::Network;

const USUAL_WINDOW: u64 = 128_000;
const HOW_TO_BEGIN: &str = "no model is set up. Do one of these:\n  \
    set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or store a key with `mw login PROVIDER`\n  \
    name a local server under [model] in";

/// A model, with all that is needed to ask it.
#[derive(Clone)]
pub struct Model {
    pub provider: Provider,
    /// Empty if none is named, which will do only for listing the provider's models.
    pub name: String,
    pub effort: Effort,
    /// A variable named its server, and not the configuration.
    pub is_redirected: bool,
    /// Its key came from the environment, and not from `mw login`.
    pub has_given_key: bool,
    /// What the user's settings say of it, and what its provider's list and our table do.
    pub(crate) configured: Facts,
    known: Facts,
    pub(crate) base_url: Url,
    pub(crate) key: Option<Key>,
    /// The key is a gateway's token, which goes into another header.
    pub(crate) is_bearer: bool,
    pub(crate) network: Network,
    pub(crate) max_retries: u32,
    pub(crate) stall_timeout: HumanDuration,
    /// Every key at hand, to be kept out of what is stored and sent.
    secrets: Vec<Key>,
}

impl Model {
    /// The model that the configuration, the caller's environment and the stored logins lead to.
    pub fn choose(config: &ModelConfig, access: &Access, roots: &Roots) -> Result<Self> {
        let logins = Keys::load(&roots.logins_file())?;
        let provider = choose_provider(config, access, &logins).ok_or_else(|| {
            Error::invalid(format!("{HOW_TO_BEGIN} {}", roots.config_file().display()))
        })?;
        Self::of(provider, config, access, &logins)
    }

    pub(crate) fn of(
        provider: Provider,
        config: &ModelConfig,
        access: &Access,
        logins: &Keys,
    ) -> Result<Self> {
        let (usual_url, usual_name) = usual(provider);
        let redirection = access
            .servers
            .get(&provider)
            .filter(|_| config.base_url.is_none());
        let base_url = match (&config.base_url, redirection) {
            (Some(configured), _) => with_version(configured, usual_url).ok_or("model.base_url"),
            (None, Some(given)) => {
                as_the_sdk_reads(provider, given).ok_or(server_variable(provider))
            }
            (None, None) => Url::parse(usual_url).map_err(|_| usual_url),
        };
        let base_url = base_url
            .map_err(|source| Error::invalid(format!("{source} is not an http or https URL")))?;

        let is_the_vendors = config.base_url.is_none() && redirection.is_none();
        // The token belongs to the server that the environment names, or if it names none, to the configured one.
        let is_for_this_server = redirection.is_some()
            || (!access.servers.contains_key(&provider)
                && access.keys.get(provider).or(logins.get(provider)).is_none());
        let token = access.anthropic_token.as_ref().filter(|_| {
            provider == Provider::Anthropic
                && is_for_this_server
                && base_url.host_str() != Some("api.anthropic.com")
        });
        let given_key = token.or(access.keys.get(provider));
        let key = given_key.or(logins.get(provider)).cloned();
        if key.is_none() && is_the_vendors && provider != Provider::Ollama {
            let variable = provider.key_variables()[0];
            return Err(Error::invalid(format!("there is no key for {provider}"))
                .hint(format!("set {variable}, or run `mw login {provider}`")));
        }
        let usual_name = if config.base_url.is_none() {
            usual_name
        } else {
            ""
        };
        let name = config.name.as_deref().unwrap_or(usual_name);
        Ok(Self {
            provider,
            name: name.to_owned(),
            effort: config.effort.unwrap_or(Effort::Default),
            configured: Facts::configured(config),
            known: Facts::tabled(name),
            is_redirected: redirection.is_some(),
            has_given_key: given_key.is_some(),
            base_url,
            key,
            is_bearer: token.is_some(),
            network: access.network.clone(),
            max_retries: config.max_retries,
            stall_timeout: config.stall_timeout,
            secrets: access.secrets().chain(logins.all()).cloned().collect(),
        })
    }

    /// Fails unless it has a name.
    pub fn named(self) -> Result<Self> {
        if self.name.is_empty() {
            return Err(
                Error::invalid(format!("no model name is set for {}", self.provider))
                    .hint("set model.name in config.toml; `mw models` lists them"),
            );
        }
        Ok(self)
    }

    /// Takes in what its provider's list says of it.
    pub fn learn(&mut self, listed: Facts) {
        self.known = listed.or(self.known);
    }

    /// All that is known of it.
    pub fn facts(&self) -> Facts {
        self.configured.or(self.known)
    }

    /// The window of the configured model, as far as that can be told without asking a server.
    pub fn window_for(config: &Config, access: &Access, roots: &Roots) -> u64 {
        let settings = crate::settings_for(config, &Choice::default());
        Self::choose(&settings, access, roots)
            .map_or(settings.context_tokens.unwrap_or(USUAL_WINDOW), |model| {
                model.window()
            })
    }

    /// How many tokens its context holds.
    pub fn window(&self) -> u64 {
        match self.provider {
            // A local model's window takes memory, however little of it is used.
            Provider::Ollama => self.configured.window.unwrap_or(32_768),
            _ => self.facts().window.unwrap_or(USUAL_WINDOW),
        }
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Has one more secret blanked like an API key.
    pub fn keep_secret(&mut self, secret: &str) {
        self.secrets.push(Key(secret.to_owned()));
    }

    /// The text with every API key blanked.
    pub fn redact(&self, text: &str) -> String {
        let secrets = self
            .secrets
            .iter()
            .filter(|key| key.0.len() >= MIN_SECRET_BYTES);
        secrets.fold(text.to_owned(), |text, key| {
            text.replace(&key.0, "[API key]")
        })
    }

    /// The server's host and port, without any login that its URL holds.
    pub fn origin(&self) -> String {
        let port = self
            .base_url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        format!("{}{port}", self.base_url.host_str().unwrap_or_default())
    }

    /// The URL of a path below the base. A query in the base is kept.
    pub(crate) fn url(&self, path: &str) -> Url {
        below(self.base_url.clone(), path)
    }
}

fn choose_provider(config: &ModelConfig, access: &Access, logins: &Keys) -> Option<Provider> {
    let at_hand = |keys: &Keys| {
        let mut hosted = Provider::ALL
            .into_iter()
            .filter(|&provider| provider != Provider::Ollama);
        hosted.find(|&provider| keys.get(provider).is_some())
    };
    // A server that names no provider most likely speaks Chat Completions.
    let by_url = config.base_url.as_ref().map(|_| Provider::OpenaiChat);
    let by_gateway = Some(Provider::Anthropic).filter(|provider| {
        access.anthropic_token.is_some() && access.servers.contains_key(provider)
    });
    config
        .provider
        .or(by_url)
        .or(at_hand(&access.keys))
        .or(by_gateway)
        .or(at_hand(logins))
}

/// A provider's own server, and its default model.
fn usual(provider: Provider) -> (&'static str, &'static str) {
    match provider {
        Provider::Anthropic => ("https://api.anthropic.com/v1", "claude-sonnet-5-6"),
        Provider::Openai | Provider::OpenaiChat => ("https://api.openai.com/v1", "gpt-5.6"),
        Provider::Gemini => (
            "https://generativelanguage.googleapis.com/v1beta",
            "gemini-3.8-flash",
        ),
        Provider::Ollama => ("http://127.0.0.1:11434", ""),
    }
}

fn parse(url: &str) -> Option<Url> {
    Url::parse(url)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
}

fn below(mut url: Url, path: &str) -> Url {
    if let Ok(mut segments) = url.path_segments_mut() {
        segments
            .pop_if_empty()
            .extend(path.split('/').filter(|segment| !segment.is_empty()));
    }
    url
}

/// People give a base with or without its version. One without any path gets the usual one.
fn with_version(given: &str, usual: &str) -> Option<Url> {
    let url = parse(given)?;
    Some(if url.path() == "/" {
        below(url, parse(usual)?.path())
    } else {
        url
    })
}

/// The base that a provider's variable stands for.
fn as_the_sdk_reads(provider: Provider, given: &str) -> Option<Url> {
    let usual = usual(provider).0;
    match provider {
        Provider::Openai | Provider::OpenaiChat => with_version(given, usual),
        // These SDKs add the version to any path.
        Provider::Anthropic | Provider::Gemini => {
            let (url, usual) = (parse(given)?, parse(usual)?);
            let has_it = url.path().trim_end_matches('/').ends_with(usual.path());
            Some(if has_it {
                url
            } else {
                below(url, usual.path())
            })
        }
        Provider::Ollama if given.contains("://") => parse(given),
        Provider::Ollama if given == "ollama.com" => parse("https://ollama.com"),
        // Ollama's server reads the same variable, so the scheme, the host or the port may be missing.
        Provider::Ollama => {
            let (authority, path) = given.split_once('/').unwrap_or((given, ""));
            let authority = match authority.rsplit_once(':') {
                _ if authority.parse::<std::net::Ipv6Addr>().is_ok() => {
                    format!("[{authority}]:11434")
                }
                Some(("", port)) => format!("127.0.0.1:{port}"),
                Some((_, port)) if !port.ends_with(']') => authority.to_owned(),
                _ => format!("{authority}:11434"),
            };
            parse(&format!("http://{authority}/{path}"))
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use mw_protocol::ProcessEnv;

    use super::*;

    /// The model for the keys of `[model]`, and for an environment of `NAME=VALUE` words.
    pub fn model(config: serde_json::Value, environment: &str) -> Result<Model> {
        let env = environment
            .split_whitespace()
            .filter_map(|word| word.split_once('='));
        let env = env
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let mut process_env = ProcessEnv {
            cwd: "/".into(),
            env,
            umask: 0,
            open_files: None,
            state: Default::default(),
        };
        let (config, access) = (
            serde_json::from_value(config).unwrap(),
            Access::take_from(&mut process_env),
        );
        let provider = choose_provider(&config, &access, &Keys::default()).unwrap();
        Model::of(provider, &config, &access, &Keys::default())
    }

    #[test]
    fn a_variable_names_the_server_as_it_does_for_the_providers_sdk() {
        for (provider, variable, expected) in [
            (
                "anthropic",
                "ANTHROPIC_BASE_URL=https://a.test/claude/",
                "https://a.test/claude/v1/x",
            ),
            (
                "anthropic",
                "ANTHROPIC_BASE_URL=https://a.test/v1",
                "https://a.test/v1/x",
            ),
            (
                "openai",
                "OPENAI_BASE_URL=https://a.test/gw/v2",
                "https://a.test/gw/v2/x",
            ),
            (
                "openai-chat",
                "OPENAI_BASE_URL=http://a.test:81",
                "http://a.test:81/v1/x",
            ),
            (
                "gemini",
                "GOOGLE_GEMINI_BASE_URL=http://a.test",
                "http://a.test/v1beta/x",
            ),
            ("ollama", "OLLAMA_HOST=0.0.0.0", "http://0.0.0.0:11434/x"),
            ("ollama", "OLLAMA_HOST=:81", "http://127.0.0.1:81/x"),
            (
                "ollama",
                "OLLAMA_HOST=a.test:80/below",
                "http://a.test/below/x",
            ),
            ("ollama", "OLLAMA_HOST=::1", "http://[::1]:11434/x"),
            ("ollama", "OLLAMA_HOST=[::1]", "http://[::1]:11434/x"),
            ("ollama", "OLLAMA_HOST=https://a.test", "https://a.test/x"),
            ("ollama", "OLLAMA_HOST=", "http://127.0.0.1:11434/x"),
        ] {
            let model = model(serde_json::json!({"provider": provider}), variable).unwrap();
            assert_eq!(model.url("x").as_str(), expected, "{variable}");
        }
    }

    #[test]
    fn a_variable_that_is_no_url_never_falls_back_on_the_vendor() {
        let refused = model(
            serde_json::json!({}),
            "OPENAI_API_KEY=k OPENAI_BASE_URL=a.test:81",
        );
        assert_eq!(
            refused.err().unwrap().message,
            "OPENAI_BASE_URL is not an http or https URL"
        );
    }

    #[test]
    fn a_configured_base_beats_the_variable_and_keeps_its_query() {
        for (base_url, expected) in [
            (
                "https://a.test/openai/v1?api-version=1",
                "https://a.test/openai/v1/x/y?api-version=1",
            ),
            ("https://a.test?path=a/b", "https://a.test/v1/x/y?path=a/b"),
            ("https://a.test/v1/", "https://a.test/v1/x/y"),
        ] {
            let config = serde_json::json!({"base_url": base_url});
            let model = model(config, "OPENAI_BASE_URL=https://b.test").unwrap();
            assert_eq!(
                (model.url("x/y").as_str(), model.is_redirected),
                (expected, false)
            );
        }
    }

    #[test]
    fn a_gateways_token_goes_to_the_gateway_only() {
        let key = |environment| {
            let model = model(serde_json::json!({"provider": "anthropic"}), environment);
            model
                .ok()
                .and_then(|model| Some((model.key?.0, model.is_bearer)))
        };
        let gateway =
            "ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://a.test";
        assert_eq!(key(gateway), Some(("t".into(), true)));
        assert_eq!(
            key("ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_API_KEY=k"),
            Some(("k".into(), false))
        );
        assert_eq!(key("ANTHROPIC_AUTH_TOKEN=t"), None);
        assert_eq!(
            key("ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BASE_URL=https://api.anthropic.com"),
            None
        );
        let another = serde_json::json!({"provider": "anthropic", "base_url": "https://b.test"});
        let model = model(
            another,
            "ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BASE_URL=https://a.test",
        );
        assert!(!model.unwrap().has_key());
    }
}
