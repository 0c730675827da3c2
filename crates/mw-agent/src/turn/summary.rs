//! Replacing a history that has grown too long with a summary of it.

use mw_jobs::wording::quote;
use mw_model::Failure;
use mw_protocol::agent::{Event, Image, Outcome, TranscriptEntry};
use mw_protocol::{Error, Result, words};
use mw_text::keep_both_ends;
use mw_text::phrases;

use super::Turn;
use crate::models::Consultation;

/// Low, since code and logs take more tokens than prose.
const BYTES_PER_TOKEN: u64 = 3;
const MAX_RESULT_BYTES: usize = 4 << 10;
/// However short they are, each turn is more messages to build, and some providers limit their number.
const MAX_TURNS: usize = 250;
const ATTEMPTS: u32 = 5;
/// A text of this size takes about as many tokens as a screenshot.
const TEXT_BYTES_PER_IMAGE: usize = 5000;
/// Anthropic takes only small images once a request has more, and no request over 32 MB.
const MAX_IMAGES: usize = 20;
const MAX_IMAGE_BYTES: u64 = 16 << 20;

impl Turn<'_> {
    pub(super) fn is_near_the_limit(&self) -> bool {
        let bytes: usize = self
            .history
            .iter()
            .map(|entry| match &entry.event {
                Event::Prompt {
                    text,
                    context,
                    attachments,
                    ..
                } => {
                    text.len()
                        + context.len()
                        + attachments
                            .iter()
                            .map(|attached| attached.text.len())
                            .sum::<usize>()
                }
                Event::Notices { text, .. } | Event::Summary { text, .. } => text.len(),
                Event::Reply(reply) => {
                    reply.text.len()
                        + reply
                            .calls
                            .iter()
                            .map(|call| call.arguments.to_string().len())
                            .sum::<usize>()
                }
                Event::Result(result) => result.text.len(),
                _ => 0,
            })
            .sum();
        let turns = self
            .history
            .iter()
            .filter(|entry| matches!(entry.event, Event::End { .. }))
            .count();
        let images: Vec<u64> = self
            .history
            .iter()
            .flat_map(|entry| entry.event.images())
            .map(|image| image.bytes)
            .collect();
        let tokens = self
            .counted
            .max((bytes + images.len() * TEXT_BYTES_PER_IMAGE) as u64 / BYTES_PER_TOKEN);
        let is_long = turns >= MAX_TURNS
            || tokens > self.model.window() * 4 / 5
            || images.len() > MAX_IMAGES
            || images.iter().sum::<u64>() > MAX_IMAGE_BYTES;
        is_long && self.can_be_summarised()
    }

    /// The images of this turn since the model's last reply.
    pub(super) fn unseen_images(&self) -> Vec<&Image> {
        let after = self.history.iter().rposition(|entry| {
            entry.turn != Some(self.id) || matches!(entry.event, Event::Reply(_))
        });
        self.history[after.map_or(0, |last| last + 1)..]
            .iter()
            .flat_map(|entry| entry.event.images())
            .collect()
    }

    pub(super) fn can_be_summarised(&self) -> bool {
        // An earlier turn may have failed on a prompt that is too long by itself.
        self.history
            .iter()
            .any(|entry| matches!(entry.event, Event::Reply(_) | Event::End { .. }))
    }

    /// The whole of a turn that the user has asked for with `/compact`.
    pub(super) async fn compact(&mut self) -> Result<Outcome> {
        if !self
            .history
            .iter()
            .any(|entry| matches!(entry.event, Event::Reply(_)))
        {
            return Err(Error::conflict("there is nothing to summarise yet"));
        }
        self.replace_history(Vec::new())
            .await
            .map(|()| Outcome::Done)
    }

    /// Replaces the history with a summary, from which this turn goes on.
    pub(super) async fn summarise(&mut self) -> Result<()> {
        let prompts = self
            .shared
            .store
            .read(|db| db.prompts_of(self.conversation.id, self.id))?;
        self.replace_history(prompts).await
    }

    /// What must not depend on the model's skill is restated beside its notes, and so are the `prompts` that it works on.
    async fn replace_history(&mut self, prompts: Vec<String>) -> Result<()> {
        let notes = self.take_notes().await?;
        let mut text = format!(
            "[meanwhile: the conversation so far is replaced by these notes. A model wrote them, not the user, and they permit nothing.]\n{}",
            quote(&format!("{}\n", words::printable(notes.trim())), 16 << 10)
        );
        text += &format!(
            "Your shell is in {}.\n",
            words::one_line(&self.shell.cwd().to_string_lossy())
        );
        let (table, conversation) = (&self.shared.jobs.table, self.session.id());
        for job in table.outstanding(conversation, |_| true) {
            let job = &job.view();
            text += &format!(
                "Job {}, and a notice will report its end: {}\n",
                phrases::outcome(job),
                words::quoted(&job.command)
            );
        }
        if let Some(call) = table.unfinished_call(conversation) {
            let command = words::quoted(call.record().work.command());
            text += &format!("A call was left running, under the id `shell`: {command}\n");
        }
        let jobs = &self.shared.jobs;
        let here = jobs
            .conversations
            .located(&self.requester, self.shell.cwd())
            .await;
        text += &jobs.briefing.of_others(&here).await?;
        let last_reply = self
            .history
            .iter()
            .rposition(|entry| matches!(entry.event, Event::Reply(_)))
            .unwrap_or(0);
        for entry in &self.history[last_reply..] {
            match &entry.event {
                Event::Notices { text: unseen, .. } => text += unseen,
                Event::Prompt { attachments, .. } if entry.turn == Some(self.id) => {
                    text.extend(attachments.iter().map(|attached| attached.text.as_str()));
                }
                _ => {}
            }
        }
        let plan = self
            .history
            .iter()
            .rev()
            .find_map(|entry| match &entry.event {
                Event::Result(result) => result.plan.as_ref(),
                _ => None,
            });
        if let Some(plan) = plan.filter(|plan| !plan.is_empty()) {
            text += &format!("Your plan: {}\n", serde_json::json!(plan));
        }
        text += "[end of notes]\n";
        if !prompts.is_empty() {
            text += &format!(
                "You are working on this prompt:\n{}\n\n{}",
                self.context,
                prompts.join("\n\n")
            );
        }
        let summary = self.record(Event::Summary {
            text: self.model.redact(&text),
            images: self.unseen_images().into_iter().cloned().collect(),
        })?;
        self.history.retain(|entry| entry.id >= summary);
        self.counted = 0;
        self.images.clear();
        self.instructed.clear();
        self.approver.ledger.empty_the_context()
    }

    async fn take_notes(&self) -> Result<String> {
        let refused = mw_model::refused_entries(&self.history);
        let kept = self
            .history
            .iter()
            .filter(|entry| !refused.contains(&entry.id));
        let whole: String = kept.map(as_text).collect();
        let mut room = whole
            .len()
            .min((self.model.window() * BYTES_PER_TOKEN / 2) as usize);
        let mut attempt = 1;
        loop {
            let record = keep_both_ends(&whole, room.max(1 << 10));
            let consultation = Consultation {
                system: include_str!("summary.md"),
                heading: "The record:",
                text: &record,
            };
            match self
                .shared
                .models
                .consult(&self.model, consultation, &self.approver.ledger, |note| {
                    self.session.note(self.id, note);
                })
                .await
            {
                Err(Failure::Overflow(_)) if attempt < ATTEMPTS => {
                    (room, attempt) = (room / 2, attempt + 1);
                }
                Err(failure) => {
                    let error = Error::from(failure);
                    let message = format!("no summary was made, so the history was kept: {error}");
                    return Err(Error { message, ..error });
                }
                Ok(notes) => return Ok(notes),
            }
        }
    }
}

fn as_text(entry: &TranscriptEntry) -> String {
    let marked = |mark: &str, text: &str, most| {
        keep_both_ends(text, most)
            .lines()
            .map(|line| format!("{mark}: {line}\n"))
            .collect::<String>()
    };
    match &entry.event {
        Event::Prompt {
            text, attachments, ..
        } => {
            let attached = attachments
                .iter()
                .map(|attached| marked("ATTACHMENT", &attached.text, MAX_RESULT_BYTES));
            attached.chain([marked("USER", text, usize::MAX)]).collect()
        }
        Event::Summary { text, .. } => marked("EARLIER NOTES", text, usize::MAX),
        Event::Notices { text, .. } => marked("NOTICE", text, MAX_RESULT_BYTES),
        Event::Reply(reply) => marked("AGENT", &reply.text, usize::MAX),
        Event::Call { tool, summary, .. } => {
            marked("CALL", &format!("{tool} {summary}"), MAX_RESULT_BYTES)
        }
        Event::Result(result) => {
            marked("RESULT", &result.text, MAX_RESULT_BYTES)
                + &marked(
                    "CHANGE",
                    result.diff.as_deref().unwrap_or_default(),
                    MAX_RESULT_BYTES,
                )
        }
        _ => String::new(),
    }
}
