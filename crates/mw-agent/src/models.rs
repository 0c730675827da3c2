//! Choosing the agent's models, and asking one outside a turn.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mw_config::{ModelConfig, Settings};
use mw_jobs::best_effort::OrWarn;
use mw_model::{Access, Clients, Facts, Failure, Images, Model, Progress, Request};
use mw_protocol::agent::{
    Choice, Choose, Event, ModelInForce, ModelList, Provider, TranscriptEntry,
};
use mw_protocol::{ConversationId, EntryId, Error, Mode, ProcessEnv, Result};
use mw_sandbox::variables::looks_secret;
use mw_store::Store;
use mw_sys::clock::Clock;
use parking_lot::Mutex;

use crate::caches;
use crate::ledger::Ledger;

const LIST_AGAIN_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_NAME_BYTES: usize = 256;

/// What the lists say, by server and then by model.
type Listed = BTreeMap<String, BTreeMap<String, Facts>>;

/// Chooses the agent's models, and keeps the connections to their servers.
pub struct Models {
    settings: Settings,
    store: Store,
    clock: Clock,
    clients: Clients,
    /// None until its file has been read.
    listed: Mutex<Option<Listed>>,
    /// When this daemon last asked each server for its list.
    listed_at: Mutex<HashMap<String, Instant>>,
}

/// A question to a model outside a conversation.
pub(crate) struct Consultation<'a> {
    pub system: &'a str,
    pub heading: &'a str,
    pub text: &'a str,
}

impl Models {
    pub(crate) fn new(settings: Settings, store: Store, clock: Clock) -> Self {
        Self {
            settings,
            store,
            clock,
            clients: Clients::default(),
            listed: Mutex::default(),
            listed_at: Mutex::default(),
        }
    }

    pub(crate) fn clients(&self) -> &Clients {
        &self.clients
    }

    /// What the user has chosen for a conversation.
    pub(crate) fn choice_of(&self, conversation: ConversationId) -> Result<Choice> {
        Ok(self.store.read(|db| db.agent_state(conversation))?.choice)
    }

    /// The model that takes the turns of a conversation with this choice.
    pub(crate) fn choose(&self, access: &Access, choice: &Choice) -> Result<Model> {
        let is_wrong = |name: &String| {
            name.is_empty()
                || name.len() > MAX_NAME_BYTES
                || name.contains(|c: char| c.is_whitespace() || c.is_control())
        };
        if choice.model.as_ref().is_some_and(is_wrong) {
            return Err(Error::invalid("a model's name is one word").hint("`mw models` lists them"));
        }
        self.of(
            &mw_model::settings_for(&*self.settings.config()?, choice),
            access,
        )
    }

    /// The turn's own model, but for what `[reviewer]` says.
    pub(crate) fn choose_reviewer(&self, access: &Access, choice: &Choice) -> Result<Model> {
        let config = self.settings.config()?;
        let reviewer = &config.reviewer;
        let is_its_own =
            reviewer.provider.is_some() || reviewer.name.is_some() || reviewer.base_url.is_some();
        let model = choice.model.clone().filter(|_| !is_its_own);
        let mut model = mw_model::settings_for(
            &config,
            &Choice {
                model,
                effort: None,
            },
        );
        if reviewer
            .provider
            .is_some_and(|provider| Some(provider) != model.provider)
        {
            (model.provider, model.name, model.base_url) = (reviewer.provider, None, None);
            model.context_tokens = None;
        }
        if is_its_own {
            (model.output_tokens, model.price) = (None, None);
        }
        model.name = reviewer.name.clone().or(model.name);
        model.base_url = reviewer.base_url.clone().or(model.base_url);
        // It has half a minute, however hard the turn's model is to think.
        self.of(
            &ModelConfig {
                effort: None,
                ..model
            },
            access,
        )
    }

    /// Switches a conversation's model or effort, unless that model could not be asked. Returns what then holds.
    pub fn switch(
        &self,
        conversation: ConversationId,
        Choose {
            choice,
            mut process_env,
        }: Choose,
    ) -> Result<ModelInForce> {
        let choice = self.choice_of(conversation)?.then(&choice);
        let model = self.choose(&Access::take_from(&mut process_env), &choice)?;
        let state = self
            .store
            .write(|db| db.change_agent_state(conversation, |state| state.choice = choice))?;
        let facts = model.facts();
        Ok(ModelInForce {
            provider: model.provider,
            effort: model.effort,
            context_window: model.window(),
            output_limit: facts.output_limit,
            takes_images: facts.vision,
            price: facts.tariff.map(|tariff| tariff.price),
            context_tokens: state.context.map_or(0, |context| context.tokens),
            cost_usd: state.cost,
            name: model.name,
        })
    }

    /// Tells a model what its server's list has said of it.
    pub(crate) fn inform(&self, model: &mut Model) {
        let facts =
            self.with_listed(|listed| listed.get(&server_of(model))?.get(&model.name).copied());
        model.learn(facts.unwrap_or_default());
    }

    /// Asks a model's server for its list in the background, at most once a day. No request waits for it.
    pub(crate) fn look_up(self: &Arc<Self>, model: &Model) {
        let mut listed_at = self.listed_at.lock();
        let is_due = listed_at
            .get(&server_of(model))
            .is_none_or(|at| at.elapsed() > LIST_AGAIN_AFTER);
        // Ollama's list has no limits.
        if is_due && model.provider != Provider::Ollama {
            listed_at.insert(server_of(model), Instant::now());
            let (models, model) = (Arc::clone(self), model.clone());
            tokio::spawn(async move {
                if let Err(error) = models.ask_for_the_list(&model).await {
                    tracing::debug!("no list of models: {error}");
                }
            });
        }
    }

    fn of(&self, settings: &ModelConfig, access: &Access) -> Result<Model> {
        let mut model = Model::choose(settings, access, self.settings.roots())?.named()?;
        self.inform(&mut model);
        // They stand in config.toml, which the agent may read.
        for server in self.settings.config()?.mcp.servers.values() {
            for (name, value) in server.env.iter().chain(&server.headers) {
                let name = name.to_uppercase().replace('-', "_");
                if ["AUTHORIZATION", "COOKIE"].contains(&name.as_str())
                    || looks_secret(&name.into(), &value.into())
                {
                    model.keep_secret(value.rsplit(' ').next().unwrap_or(value));
                }
            }
        }
        Ok(model)
    }

    /// Returns the names, and keeps the facts.
    async fn ask_for_the_list(&self, model: &Model) -> Result<Vec<String>> {
        let mut facts = self.clients.list(model).await?;
        let names = facts.keys().cloned().collect();
        facts.retain(|_, facts| *facts != Facts::default());
        self.with_listed(|listed| {
            if listed
                .insert(server_of(model), facts.clone())
                .unwrap_or_default()
                != facts
            {
                caches::store(&self.settings.roots().model_facts_cache(), listed)
                    .or_warn("keep a list of models");
            }
        });
        Ok(names)
    }

    fn with_listed<T>(&self, use_it: impl FnOnce(&mut Listed) -> T) -> T {
        use_it(
            self.listed
                .lock()
                .get_or_insert_with(|| caches::load(&self.settings.roots().model_facts_cache())),
        )
    }

    /// One text in, one text out, with no tools.
    pub(crate) async fn consult(
        &self,
        model: &Model,
        Consultation {
            system,
            heading,
            text,
        }: Consultation<'_>,
        ledger: &Ledger,
        on_retry: impl Fn(String),
    ) -> Result<String, Failure> {
        let (text, context) = (model.redact(text), heading.to_owned());
        let event = Event::Prompt {
            text,
            context,
            mode: Mode::default(),
            queued_as: None,
            attachments: Vec::new(),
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
            images: &Images::new(),
            tools: &[],
            may_call: false,
            cache: None,
        };
        let on_progress = |progress: Progress| {
            if let Progress::Retry(note) = progress {
                on_retry(note);
            }
        };
        let answer = self.clients.reply(model, &request, on_progress).await?;
        ledger.book_aside(answer.usage)?;
        Ok(answer.reply.text)
    }

    /// Asks the provider for its models, and falls back on what it said last time.
    pub async fn list(
        &self,
        conversation: ConversationId,
        process_env: &ProcessEnv,
    ) -> Result<ModelList> {
        let (access, roots) = (
            Access::take_from(&mut process_env.clone()),
            self.settings.roots(),
        );
        let settings =
            mw_model::settings_for(&*self.settings.config()?, &self.choice_of(conversation)?);
        let model = Model::choose(&settings, &access, roots)?;
        let listed = self.ask_for_the_list(&model).await;
        let (file, server) = (roots.models_cache(), server_of(&model));
        let mut cache: BTreeMap<String, Vec<String>> = caches::load(&file);
        let (models, stale) = match listed {
            Ok(models) => {
                cache.insert(server, models.clone());
                caches::store(&file, &cache)?;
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

fn server_of(model: &Model) -> String {
    format!("{} {}", model.provider, model.origin())
}
