//! Asking a turn's model for its next reply.

use mw_model::{Answer, Cache, Failure, Progress, Request, Tool};
use mw_protocol::agent::{Event, Reply};
use mw_protocol::{Error, Result};

use super::Turn;
use crate::tools;

/// With these words a provider refuses a tool's definition, if it does not name the tool.
const ABOUT_A_TOOL: [&str; 5] = [
    "schema",
    "tools.",
    "tools[",
    "function_declarations",
    "grammar",
];

impl Turn<'_> {
    /// Gets a reply, books it and records it.
    pub(super) async fn next_reply(
        &mut self,
        system: &str,
        may_call: bool,
    ) -> Result<Reply, Failure> {
        self.shared.models.inform(&mut self.model);
        self.load_images()?;
        let answer = loop {
            match self.request(system, may_call).await {
                Err(Failure::Other(error)) if self.withdraw_tools(&error)? => {}
                answer => break answer?,
            }
        };
        self.shared.models.look_up(&self.model);
        self.counted = answer.usage.input_tokens + answer.usage.output_tokens;
        self.approver.ledger.book_reply(&self.model, answer.usage)?;
        self.session.discard_draft();
        self.record(Event::Reply(answer.reply.clone()))?;
        if answer.is_cut_off {
            let text = "The reply was cut off at the model's output limit.".to_owned();
            self.record(Event::Note { text })?;
        }
        Ok(answer.reply)
    }

    async fn request(&self, system: &str, may_call: bool) -> Result<Answer, Failure> {
        let own = tools::definitions(self.conversation.parent.is_some()).map(|tool| Tool {
            name: tool.name,
            description: tool.description,
            schema: &tool.schema,
        });
        let foreign = self.offered.iter().map(|tool| Tool {
            name: &tool.name,
            description: &tool.description,
            schema: &tool.schema,
        });
        let tools: Vec<Tool> = own.chain(foreign).collect();
        // It stands for this conversation, and tells the provider nothing about it.
        let key = blake3::hash(self.shell.scratch().as_os_str().as_encoded_bytes()).to_hex();
        // No reply says beforehand that it will end the turn, so any that may be the last before a wake counts.
        let cache = Some(Cache {
            key: &key[..32],
            is_for_long: self.has_jobs(),
        });
        let request = Request {
            system,
            history: &self.history,
            images: &self.images,
            tools: &tools,
            may_call,
            cache,
        };
        let on_progress = |progress: Progress| match progress {
            Progress::Text(text) => self.session.extend_draft(text),
            Progress::Reasoning(text) => self.session.extend_reasoning(text),
            Progress::Retry(text) => {
                self.session.discard_draft();
                self.session.note(self.id, text);
            }
        };
        self.shared
            .models
            .clients()
            .reply(&self.model, &request, on_progress)
            .await
    }

    fn load_images(&mut self) -> Result<()> {
        for image in self.history.iter().flat_map(|entry| entry.event.images()) {
            if !self.images.contains_key(&image.hash)
                && let Some(base64) = self
                    .shared
                    .store
                    .read(|db| db.image(self.conversation.id, &image.hash))?
            {
                self.images.insert(image.hash.clone(), base64);
            }
        }
        Ok(())
    }

    /// Does without the servers' tools that the provider has refused, so that they do not stop every turn. Returns whether there were any.
    fn withdraw_tools(&mut self, error: &Error) -> Result<bool> {
        let is_named = |name: &str| error.message.contains(name);
        let (withdrawn, which) = match self
            .offered
            .iter()
            .filter(|tool| is_named(&tool.name))
            .max_by_key(|tool| tool.name.len())
        {
            Some(named) => (Some(named.name.clone()), format!("the tool {}", named.name)),
            None if !self.offered.is_empty() && ABOUT_A_TOOL.into_iter().any(is_named) => {
                (None, "the MCP servers' tools".to_owned())
            }
            None => return Ok(false),
        };
        self.offered
            .retain(|tool| withdrawn.as_ref().is_some_and(|name| *name != tool.name));
        self.note_once(format!(
            "The agent continues without {which}, since {error}"
        ))
        .map(|()| true)
    }
}
