//! What the user is told of their jobs and turns, as opposed to what a model is told.
//!
//! Lines wait in the database. While a terminal has any, a file named after it exists, so that
//! its shell can tell at each prompt, without starting a process, whether to ask for them.

mod news;

use mw_config::Settings;
use mw_protocol::request::PromptAlert;
use mw_protocol::{CalloutKind, ConversationId, EntryId, Result, words};
use mw_store::{Callout, ConversationOwner, Store, Topic};
use mw_sys::process::ProcessId;
use tokio::sync::Notify;

pub(crate) use self::news::JobNews;
use crate::best_effort::{OrWarn, discard};
use crate::requester::Requester;

const MAX_SHOWN: usize = 10;

/// The lines that wait for each terminal's next shell prompt.
pub struct Alerts {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    /// There may be a new callout.
    pub(crate) news: Notify,
}

impl Alerts {
    /// Adds a line. One that cannot be stored is no reason for anything else to fail.
    pub fn post(
        &self,
        conversation: ConversationId,
        topic: Option<Topic>,
        entry: Option<EntryId>,
        alert: &PromptAlert,
    ) {
        self.store
            .write(|db| db.add_alert(conversation, topic, entry, alert))
            .or_warn("store a prompt alert");
        self.flag_terminal(conversation);
    }

    /// Asks for the user's attention to a conversation that they do not look at.
    pub fn call_out(&self, conversation: ConversationId, kind: CalloutKind, summary: &str) {
        let callout = Callout::new(conversation, kind, None, summary.to_owned());
        self.store
            .write(|db| db.add_callout(&callout))
            .or_warn("store a callout");
        self.news.notify_one();
    }

    /// Takes back what was to be said of a question.
    pub fn withdraw_question(&self, conversation: ConversationId) {
        self.store
            .write(|db| {
                db.withdraw_alert(conversation, Topic::Question)
                    .and_then(|()| db.withdraw_questions(conversation))
            })
            .or_warn("withdraw a prompt alert");
        self.flag_terminal(conversation);
    }

    /// Acts on the lines and callouts that a transaction has stored for a conversation.
    pub(crate) fn announce(&self, conversation: ConversationId) {
        self.flag_terminal(conversation);
        self.news.notify_one();
    }

    /// Notes that the user has seen a conversation up to an entry, and needs no lines about that part.
    pub fn mark_seen(&self, conversation: ConversationId, entry: EntryId) -> Result<()> {
        self.store.write(|db| db.mark_seen(conversation, entry))?;
        self.flag_terminal(conversation);
        Ok(())
    }

    /// The newest lines of all the terminal's conversations. Each is given out once.
    pub fn take(&self, requester: &Requester) -> Result<Vec<PromptAlert>> {
        let own = requester.conversation()?;
        let ConversationOwner::Terminal(terminal) = &own.owner else {
            return Ok(Vec::new());
        };
        let mut earlier = self.store.read(|db| db.alerts(terminal))?;
        let newest = earlier.split_off(earlier.len().saturating_sub(MAX_SHOWN));
        let mut shown = Vec::new();
        if !earlier.is_empty() {
            let count = words::count(earlier.len(), "earlier line");
            let text = format!("{count}; see `mw jobs` and `mw history`");
            shown.push(PromptAlert { mark: '…', text });
        }
        for (conversation, mut alert) in newest {
            // `,` and `mw jobs` would show another conversation here.
            if let Some(other) = self.store.read(|db| db.conversation(conversation))?
                && other.project != own.project
            {
                let name = other
                    .project
                    .as_ref()
                    .and_then(|project| project.file_name());
                let name = name.map_or("outside projects".into(), |name| name.to_string_lossy());
                alert.text = format!("[{name}] {}", alert.text);
            }
            shown.push(alert);
        }
        self.store.write(|db| db.delete_alerts(terminal))?;
        self.flag(terminal)?;
        Ok(shown)
    }

    /// Forgets closed terminals, and puts back flags that went with the runtime directory.
    pub(crate) fn review(&self) -> Result<()> {
        let terminals = self.store.read(|db| db.terminals_with_alerts())?;
        terminals
            .iter()
            .try_for_each(|terminal| self.flag(terminal))
    }

    /// Brings the flag of a conversation's terminal up to date. Call it after changing its lines.
    pub(crate) fn flag_terminal(&self, conversation: ConversationId) {
        if let Ok(Some(conversation)) = self.store.read(|db| db.conversation(conversation))
            && let ConversationOwner::Terminal(terminal) = &conversation.owner
        {
            self.flag(terminal).or_warn("tell a terminal of its alerts");
        }
    }

    fn flag(&self, terminal: &str) -> Result<()> {
        let Ok(leader) = terminal.parse::<ProcessId>() else {
            return Ok(());
        };
        let flag = self
            .settings
            .roots()
            .terminals_dir()
            .join(leader.pid.to_string());
        if !leader.is_alive() {
            self.store.write(|db| db.delete_alerts(terminal))?;
        }
        if !self.store.read(|db| db.has_alerts(terminal))? {
            discard(flag);
        } else if !flag.exists() {
            mw_config::replace_file(&flag, b"")?;
        }
        Ok(())
    }
}
