//! Choosing the agent's models, and asking one outside a turn.

use std::collections::BTreeMap;

use mw_config::Settings;
use mw_model::{Access, Clients, Failure, Model, Progress, Request};
use mw_protocol::agent::{Event, ModelList, TranscriptEntry};
use mw_protocol::{Context, EntryId, Mode, ProcessEnv, Result};
use mw_sys::clock::Clock;

/// Chooses the agent's models, and keeps the connections to their servers.
pub struct Models {
    settings: Settings,
    clock: Clock,
    clients: Clients,
}

impl Models {
    pub(crate) fn new(settings: Settings, clock: Clock) -> Self {
        Self {
            settings,
            clock,
            clients: Clients::default(),
        }
    }

    pub(crate) fn clients(&self) -> &Clients {
        &self.clients
    }

    /// The model that takes a conversation's turns.
    pub(crate) fn choose(&self, access: &Access) -> Result<Model> {
        Model::choose(
            &self.settings.config()?.model,
            access,
            self.settings.roots(),
        )?
        .named()
    }

    /// The turn's own model, but for what `[reviewer]` says.
    pub(crate) fn choose_reviewer(&self, access: &Access) -> Result<Model> {
        let config = self.settings.config()?;
        let (reviewer, mut model) = (&config.reviewer, config.model.clone());
        if reviewer
            .provider
            .is_some_and(|provider| Some(provider) != model.provider)
        {
            (model.provider, model.name, model.base_url) = (reviewer.provider, None, None);
            model.context_tokens = None;
        }
        model.name = reviewer.name.clone().or(model.name);
        model.base_url = reviewer.base_url.clone().or(model.base_url);
        Model::choose(&model, access, self.settings.roots())?.named()
    }

    /// One text in, one text out, with no tools.
    pub(crate) async fn consult(
        &self,
        model: &Model,
        system: &str,
        heading: &str,
        text: &str,
        on_retry: impl Fn(String),
    ) -> Result<String, Failure> {
        let (text, context) = (model.redact(text), heading.to_owned());
        let event = Event::Prompt {
            text,
            context,
            mode: Mode::default(),
        };
        let history = [TranscriptEntry {
            id: EntryId(0),
            turn: None,
            at: self.clock.now(),
            event,
        }];
        let request = Request {
            system,
            history: &history,
            tools: &[],
            may_call: false,
            cache: None,
        };
        let on_progress = |progress: Progress| {
            if let Progress::Retry(note) = progress {
                on_retry(note);
            }
        };
        Ok(self
            .clients
            .reply(model, &request, on_progress)
            .await?
            .reply
            .text)
    }

    /// Asks the provider for its models, and falls back on what it said last time.
    pub async fn list(&self, process_env: &ProcessEnv) -> Result<ModelList> {
        let (access, roots) = (
            Access::take_from(&mut process_env.clone()),
            self.settings.roots(),
        );
        let model = Model::choose(&self.settings.config()?.model, &access, roots)?;
        let listed = self.clients.list(&model).await;

        let (file, server) = (
            roots.models_cache(),
            format!("{} {}", model.provider, model.origin()),
        );
        let cached = std::fs::read(&file)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut cache: BTreeMap<String, Vec<String>> = cached.unwrap_or_default();
        let (models, stale) = match listed {
            Ok(mut models) => {
                models.sort();
                cache.insert(server, models.clone());
                let encoded = serde_json::to_vec(&cache).cannot("encode the list")?;
                mw_config::replace_file(&file, &encoded)?;
                (models, None)
            }
            Err(error) => (
                cache.remove(&server).ok_or_else(|| error.clone())?,
                Some(error.message),
            ),
        };
        let current = Some(model.name).filter(|name| !name.is_empty());
        Ok(ModelList {
            provider: model.provider,
            models,
            current,
            stale,
        })
    }
}
