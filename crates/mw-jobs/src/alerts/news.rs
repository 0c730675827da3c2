//! What a journal entry means to a person.

use mw_keeper::journal::JournalEntry;
use mw_protocol::agent::Event;
use mw_protocol::request::PromptAlert;
use mw_protocol::{CalloutKind, ConversationId, HumanDuration, State, StoppedBy, words};
use mw_store::{Callout, Job, Record, Role, Topic, Writer};
use mw_text::phrases;

/// Something about a job that its user is told, in a view or before their next shell prompt.
pub enum JobNews {
    Moved(String),
    /// With the kind of callout that it makes, if any, and whether only a person can help.
    NeedsSomeone(String, Option<(CalloutKind, bool)>),
    Resumed,
    Port(String),
    Ended {
        text: String,
        /// That text without the reason for a stop, which may quote a command.
        outcome: String,
        state: State,
        /// The user has stopped it through meanwhile, and so knows.
        is_own_stop: bool,
        last_lines: String,
    },
}

impl JobNews {
    /// The news in an entry. `record` has the entry applied already.
    pub fn of(
        entry: &JournalEntry,
        record: &Record,
        last_lines: impl FnOnce() -> String,
    ) -> Option<Self> {
        let (id, has_tty) = (
            record.job().filter(|job| job.set.is_none())?.id,
            record.work.has_tty(),
        );
        match entry {
            JournalEntry::Moved { at, deadline, .. } => Some(Self::Moved(format!(
                "{id} runs on in the background, for up to {}",
                HumanDuration::between(*at, *deadline)
            ))),
            JournalEntry::WaitsForInput(prompt) if !prompt.attended => {
                let how = if has_tty {
                    format!("`mw attach {id}` lets you type")
                } else {
                    format!("`mw send {id} TEXT` answers it")
                };
                // A dev server listens for keys whenever it is quiet.
                let only_listens = record.job()?.role == Role::Service
                    && prompt.takes_keys
                    && !prompt.blocks
                    && !prompt.secret;
                let callout = (!only_listens).then_some((CalloutKind::Input, prompt.secret));
                Some(Self::NeedsSomeone(
                    format!("{} is waiting for input; {how}", record.label()),
                    callout,
                ))
            }
            JournalEntry::Suspended => {
                Some(Self::NeedsSomeone(phrases::outcome(&record.view()), None))
            }
            JournalEntry::Stalled(_) => Some(Self::NeedsSomeone(
                format!(
                    "{}; `mw show {id}` says what it waits for",
                    phrases::outcome(&record.view())
                ),
                record.job()?.notify.then_some((CalloutKind::Stalled, true)),
            )),

            JournalEntry::Resumed
            | JournalEntry::Unstalled
            | JournalEntry::Paused
            | JournalEntry::Restarting { .. } => Some(Self::Resumed),
            JournalEntry::Ended(ending) => Some(Self::Ended {
                text: match &ending.stop_reason {
                    Some(reason)
                        if record.job()?.is_shared() || record.run.place.local().is_none() =>
                    {
                        format!("{}, because {reason}", phrases::outcome(&record.view()))
                    }
                    _ => phrases::outcome(&record.view()),
                },
                outcome: phrases::outcome(&record.view()),
                state: ending.state,
                is_own_stop: ending.state == State::Stopped(StoppedBy::User)
                    && (record.run.place.local().is_some() || ending.stop_reason.is_none()),
                last_lines: last_lines(),
            }),
            _ => None,
        }
    }

    /// Stores it for each of the job's members: as a prompt alert, and in the transcript if there is one.
    pub fn store(&self, db: &Writer, record: &Record) -> mw_store::Result<()> {
        let Some(job) = record.job() else {
            return Ok(());
        };
        self.store_callout(db, record, job)?;
        let mut members = db.members(record)?.into_iter();
        members.try_for_each(|member| self.store_for(db, job, member.conversation))
    }

    fn store_callout(&self, db: &Writer, record: &Record, job: &Job) -> mw_store::Result<()> {
        let (kind, summary, if_unheard) = match self {
            Self::Moved(_) | Self::Port(_) => return Ok(()),

            Self::Resumed | Self::NeedsSomeone(_, None) => return db.withdraw_needs(job.id),
            Self::NeedsSomeone(text, Some((kind, needs_a_person))) => (
                *kind,
                text.clone(),
                record.work.is_an_agents() && !needs_a_person,
            ),
            Self::Ended {
                is_own_stop,
                outcome,
                ..
            } if job.notify && !is_own_stop => (CalloutKind::Ended, outcome.clone(), false),
            Self::Ended { .. } => return db.withdraw_needs(job.id),
        };
        db.withdraw_needs(job.id)?;
        db.add_callout(&Callout {
            if_unheard,
            ..Callout::new(record.conversation, kind, Some(job.id), summary)
        })
    }

    fn store_for(
        &self,
        db: &Writer,
        job: &Job,
        conversation: ConversationId,
    ) -> mw_store::Result<()> {
        let add_entry = |state, text: &str, last_lines: &str| -> mw_store::Result<_> {
            if !db.has_turns(conversation)? {
                return Ok(None);
            }
            let event = Event::Job {
                job: job.id,
                state,
                text: text.to_owned(),
                last_lines: last_lines.to_owned(),
            };
            Ok(Some(db.add_entry(conversation, None, event)?.id))
        };
        let post = |topic, entry, mark, text| {
            db.add_alert(
                conversation,
                Some(topic),
                entry,
                &PromptAlert { mark, text },
            )
        };
        let topic = Topic::Job(job.id);
        match self {
            Self::Moved(text) => add_entry(State::Running, text, "").map(drop),
            Self::NeedsSomeone(text, _) => post(topic, None, '?', text.clone()),
            Self::Resumed => db.withdraw_alert(conversation, topic),
            Self::Port(text) => {
                let entry = add_entry(State::Running, text, "")?;
                post(
                    Topic::Ports(job.id),
                    entry,
                    phrases::mark(State::Running),
                    text.clone(),
                )
            }
            Self::Ended {
                text,
                state,
                is_own_stop,
                last_lines,
                ..
            } => {
                if job.sandboxed {
                    db.withdraw_alert(conversation, Topic::Ports(job.id))?;
                }
                let entry = add_entry(*state, text, last_lines)?;
                if (*is_own_stop || *state == State::Stopped(StoppedBy::Conversation))
                    && db
                        .stopped_from(job.id)?
                        .is_none_or(|stopper| stopper == conversation)
                {
                    return db.withdraw_alert(conversation, topic);
                }
                let command = words::shorten(&job.command, 200);
                post(
                    topic,
                    entry,
                    phrases::mark(*state),
                    format!("{text}: {command}"),
                )
            }
        }
    }
}
