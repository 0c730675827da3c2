//! Making one of a reply's calls, and recording what it gave.

use mw_protocol::agent::{Event, ToolCall};
use mw_protocol::{CallId, Mode, Result, words};

use super::Turn;
use crate::tools::{self, Output, Part};
use crate::wake_budget;

/// For the calls of one reply. That many fit into a request, also right after a summary.
const MAX_NEW_IMAGES: usize = 10;
const MAX_NEW_IMAGE_BYTES: u64 = 12 << 20;

impl Turn<'_> {
    /// Makes a call, unless there is an `obstacle`, which is then its result. Returns whether the user said no to it.
    pub(super) async fn make_call(
        &mut self,
        call: &ToolCall,
        obstacle: Option<&str>,
    ) -> Result<bool> {
        if obstacle.is_none() && tools::may_change_files(call) {
            self.expect_change().await?;
        }
        let (call_id, summary) = (Some(call.id.clone()), tools::summary(call));
        if self.conversation.parent.is_some() {
            self.session
                .advance(words::shorten(&format!("{} {summary}", call.tool), 200));
            self.approver.with_the_user.announce();
        }
        let entry = self.record(Event::Call {
            tool: call.tool.clone(),
            summary,
            call_id: call_id.clone(),
        })?;
        let mut output = match obstacle {
            Some(text) => Output::failure(text.to_owned()),
            None => {
                let mut context = tools::Context {
                    call: CallId::of(entry),
                    settings: &self.shared.settings,
                    jobs: &self.shared.jobs,
                    subagents: &self.shared.subagents,
                    servers: &self.shared.servers,
                    offered: &self.offered,
                    requester: &self.requester,
                    session: &self.session,
                    approver: &self.approver,
                    changes: &self.changes,
                    shell: &mut self.shell,
                    history: &self.history,
                };
                tools::call(&mut context, call).await
            }
        };
        self.changes.end().await;
        self.session.end_wait();
        self.shell.switch(self.approver.mode == Mode::Auto);
        self.finish_output(&mut output)?;
        let is_declined = output.is_declined;
        let (result, receipt) = output.into_result(
            call_id,
            |text| self.model.redact(text),
            |text| self.blank(text),
        );
        self.record_with(Event::Result(result), &receipt)
            .map(|()| is_declined)
    }

    /// Stores an output's images, and warns if the job that it has started cannot wake the agent.
    fn finish_output(&self, output: &mut Output) -> Result<()> {
        let (store, conversation) = (&self.shared.store, self.session.id());
        let mut unseen: Vec<u64> = self
            .unseen_images()
            .iter()
            .map(|image| image.bytes)
            .collect();
        for part in &mut output.parts {
            let Part::Image(picture) = part else { continue };
            unseen.push(picture.image.bytes);
            if unseen.len() > MAX_NEW_IMAGES || unseen.iter().sum::<u64>() > MAX_NEW_IMAGE_BYTES {
                *part = Part::Text("Note: this image is left out, since your calls have brought too many at once. Ask for it again.\n".to_owned());
            } else {
                store
                    .write(|db| db.add_image(conversation, &picture.image.hash, &picture.base64))?;
            }
        }
        if output.parts.iter().any(|part| matches!(part, Part::Job(_)))
            && self.has_jobs()
            && let Ok(Some(spent)) =
                wake_budget::spent(&self.shared.settings, store, conversation, false)
        {
            output.parts.push(Part::Text(spent.warning() + "\n"));
        }
        Ok(())
    }

    /// Waits for the turn's first snapshot, so that what comes next can be undone.
    async fn expect_change(&mut self) -> Result<()> {
        self.shared.undo.expect_change(self.session.id());
        if let Some(snapshot) = self.snapshot.take()
            && let Ok(Err(error)) = snapshot.await
        {
            if let Some(project) = &self.conversation.project {
                self.shared
                    .undo
                    .record_lost_turn(project, self.id, &error)?;
            }
            self.record(Event::Note {
                text: format!("This turn cannot be undone: {error}."),
            })?;
        }
        Ok(())
    }
}
