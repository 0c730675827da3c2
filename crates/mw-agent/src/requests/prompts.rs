//! Taking a prompt: checking it, reading what it attaches, and queueing it.

use std::path::Path;

use mw_jobs::waiting::off_thread;
use mw_jobs::{Requester, plain_context};
use mw_model::Access;
use mw_protocol::agent::{
    Ask, AskKind, Asked, Bookmark, Dollars, Event, Outcome, Recent, TranscriptEntry,
};
use mw_protocol::{Context, EntryId, Error, Mode, Result, words};
use mw_store::{Allowance, Budget, Conversation, ConversationOwner};
use mw_sys::inheritance;
use mw_text::phrases;

use super::Requests;
use crate::attachments::{self, Attached};
use crate::guidance::checkout::Directory;
use crate::session::{Queued, Script};
use crate::{access, approval, ledger, secrets};

const MAX_QUEUED: usize = 16;
const MAX_PROMPT_BYTES: usize = 1 << 20;

impl Requests {
    /// Queues a prompt. Whatever would make its turn fail at once fails here instead, and stores nothing.
    pub async fn ask(&self, requester: &Requester, ask: Ask) -> Result<Asked> {
        let cwd = ask.process_env.cwd.clone();
        let directory = off_thread(move || Directory::find(cwd.as_path()))
            .await
            .cannot("use the current directory");
        let attached = match &directory {
            Ok(directory) => self.attach(requester, &ask, directory).await,
            Err(error) => Err(error.clone()),
        };
        match self.store.read(|db| db.turn_started_by(&ask.request_id))? {
            Some(earlier) => {
                let before = self
                    .sessions
                    .get(earlier.conversation)
                    .entry_before(earlier.id)?;
                let from = Bookmark::after(earlier.conversation, before);
                Ok(Asked {
                    turn: earlier.id,
                    from,
                    ahead: 0,
                    steers: false,
                    notes: Vec::new(),
                })
            }
            None => self.enqueue(requester, ask, directory?, attached?),
        }
    }

    /// Reads what a prompt attaches. What the agent could not read unasked in `cautious` mode is left out.
    async fn attach(
        &self,
        requester: &Requester,
        ask: &Ask,
        directory: &Directory,
    ) -> Result<Attached> {
        if ask.prompt.trim().is_empty() || ask.prompt.len() > MAX_PROMPT_BYTES {
            return Err(Error::invalid(
                "a prompt must have some text, and at most 1 MiB",
            ));
        }
        if !ask.prompt.contains('@') && ask.stdin.is_none() {
            return Ok(Attached::default());
        }
        let projects = self.settings.projects()?;
        let project = projects.holding(&directory.path);
        let setting = plain_context(
            self.settings.roots(),
            requester.conversation()?.id,
            &ask.process_env,
        );
        let policy = approval::policy_in(&self.settings, project, Mode::Cautious, setting)?;
        let (prompt, stdin) = (ask.prompt.clone(), ask.stdin.clone());
        off_thread(move || attachments::gather(&prompt, stdin.as_deref(), &policy)).await
    }

    fn enqueue(
        &self,
        requester: &Requester,
        mut ask: Ask,
        directory: Directory,
        attached: Attached,
    ) -> Result<Asked> {
        if self.sessions.is_halted() {
            return Err(Error::conflict("the daemon is stopping"));
        }
        ask.recent = if self.settings.config()?.shell.recent_commands {
            secrets::blank_recent(ask.recent, &ask.process_env)
        } else {
            Recent::default()
        };
        let access = Access::take_from(&mut ask.process_env);

        if let Some(mode) = ask.mode {
            self.modes.check(mode)?;
        }
        let projects = self.settings.projects()?;
        let project = projects
            .holding(&directory.path)
            .map(|project| project.path.as_path());
        let conversation = self.conversation_for(requester, ask.once)?;
        let session = self.sessions.get(conversation.id);
        let model = self.models.choose(
            &access,
            &self.models.choice_of(conversation.id)?.then(&ask.choice),
        )?;
        ledger::check(
            ask.max_cost.map(|limit| Allowance {
                limit,
                spent: Dollars::default(),
            }),
            &model,
        )?;
        (ask.prompt, ask.stdin) = (model.redact(&ask.prompt), None);
        let Attached {
            mut attachments,
            pictures,
            notes: unattached,
        } = attached;
        for attached in &mut attachments {
            attached.text = model.redact(&attached.text);
            // The model may write a file back, so only a command's output loses the user's other secrets.
            if attached.file.is_none() {
                attached.text = secrets::blank_output(&attached.text, &ask.process_env);
            }
        }
        let mut notes = [self.unseen_trouble(&conversation)?, unattached].concat();
        if !pictures.is_empty() && model.facts().vision == Some(false) {
            notes.push(format!(
                "{} does not take images, so each image is replaced by a line of text.",
                model.name
            ));
        }
        notes.extend(inheritance::shortfalls(
            &ask.process_env.state,
            &inheritance::own(),
        ));
        if session.queued() >= MAX_QUEUED {
            return Err(
                Error::conflict(format!("{MAX_QUEUED} prompts are waiting already"))
                    .hint("`mw ask --interrupt` ends the running turn"),
            );
        }
        let turn = self.store.write(|db| {
            // A key, unlike a terminal, has one conversation wherever it is used.
            if matches!(conversation.owner, ConversationOwner::Key(_)) {
                db.set_project(conversation.id, project)?;
            }
            for picture in &pictures {
                db.add_image(conversation.id, &picture.image.hash, &picture.base64)?;
            }
            if !ask.once {
                db.renew(Budget::Wakes, conversation.id)?;
            }
            let prompt = Some((&ask.request_id, ask.prompt.as_str()));
            db.insert_turn(conversation.id, prompt, ask.once, access::reliance(&model))
        })?;
        // From the start of the turn ahead, whose question may have to be answered first.
        let running = session.running_turn();
        let from = Bookmark::after(
            conversation.id,
            session.entry_before(running.unwrap_or(turn))?,
        );
        if project.is_none() && from.after == EntryId(0) && running.is_none() {
            notes.extend(directory.checkout.as_deref().map(unlisted_checkout));
        }
        let ahead = session.queued() + usize::from(running.is_some());
        if ask.once {
            session.set_script(Some(Script { mode: ask.mode }));
        }
        if running.is_none() && ask.kind == AskKind::Steering {
            ask.kind = AskKind::Queued;
        }
        let steers = ask.kind == AskKind::Steering;
        session.enqueue(Queued {
            turn,
            ask,
            attachments,
        });
        access::hold(&self.jobs, &session, &conversation.owner, access);
        self.sessions.drive(&session);
        Ok(Asked {
            turn,
            from,
            ahead,
            steers,
            notes,
        })
    }

    /// A conversation that a script is to close is nobody else's, and a script takes none that is busy.
    fn conversation_for(&self, requester: &Requester, is_a_script: bool) -> Result<Conversation> {
        let mut requester = self.jobs.conversations.reopened(requester)?;
        let session = self.session_of(&requester)?;
        if session.script().is_some() || (is_a_script && session.is_busy()) {
            requester = self.jobs.conversations.in_new_conversation(&requester)?;
        }
        requester.conversation().cloned()
    }

    /// What happened while nobody looked, unless a shell plugin has said so.
    fn unseen_trouble(&self, conversation: &Conversation) -> Result<Vec<String>> {
        if let ConversationOwner::Terminal(terminal) = &conversation.owner
            && !terminal.is_empty()
            && !self.store.read(|db| db.has_alerts(terminal))?
        {
            return Ok(Vec::new());
        }
        let unseen = self
            .store
            .read(|db| db.entries_after(conversation.id, conversation.seen))?;
        let trouble = |entry: TranscriptEntry| match entry.event {
            Event::Note { text } if entry.turn.is_none() => Some(text),
            Event::Wake { .. } => {
                Some("Earlier, a job woke the agent; `mw history` shows that turn.".to_owned())
            }
            Event::End {
                outcome: Outcome::Done | Outcome::Interrupted,
                ..
            } => None,
            Event::End { outcome, .. } => {
                Some(format!("Earlier, {}", phrases::turn_outcome(&outcome)))
            }
            _ => None,
        };
        let mut notes: Vec<String> = unseen.into_iter().filter_map(trouble).collect();
        notes.dedup();
        Ok(notes)
    }
}

fn unlisted_checkout(checkout: &Path) -> String {
    let command = words::command_line(&["mw", "project", "add", &checkout.to_string_lossy()]);
    format!(
        "This checkout is not a project, so every write needs your permission. To make it one: {command}"
    )
}
