//! Giving a turn's model its instructions, its skills and other servers' tools.

use std::path::{Path, PathBuf};

use mw_jobs::waiting::off_thread;
use mw_policy::Policy;
use mw_protocol::agent::Event;
use mw_protocol::{Mode, OsText, ProcessEnv, Result};

use super::{Turn, prompt};
use crate::guidance::instructions::{self, Instructions};
use crate::guidance::skills;

impl Turn<'_> {
    /// Gathers the servers' tools, and returns the system prompt.
    pub(super) async fn begin_guided(&mut self) -> Result<String> {
        let (config_root, chain) = (
            self.shared.settings.roots().config.path.clone(),
            self.chain(),
        );
        let places = skills::places(
            &chain,
            &config_root,
            self.shell.terminal().var("HOME").map(OsText::as_path),
        );
        let directories = [vec![config_root], chain].concat();
        let policy = self.reading_policy().await?;
        let read = off_thread(move || {
            let mut notes = Vec::new();
            (
                instructions::of(&directories, &policy, &mut notes),
                skills::list(&places, &policy, &mut notes),
                notes,
            )
        });
        let process_env = ProcessEnv {
            cwd: self.opening.root.clone(),
            ..self.shell.terminal().clone()
        };
        let ((instructions, skills, notes), offer) = tokio::join!(
            read,
            self.shared.servers.offer(self.session.id(), &process_env)
        );
        let (offered, server_notes) = offer?;
        self.offered = offered;
        for note in notes.into_iter().chain(server_notes) {
            self.note_once(self.blank(&self.model.redact(&note)))?;
        }
        let guidance = prompt::Guidance {
            shell: self.shell.name(),
            scratch: &self.shell.scratch(),
            project: self.conversation.project.as_deref(),
            git_status: self.opening.git_status.as_deref(),
            instructions: &instructions,
            skills: &skills,
        };
        Ok(self.model.redact(&prompt::system(&guidance)))
    }

    /// Adds the instructions of the directories in which the agent has come to work. They go into the history, so that the system prompt stays as it is.
    pub(super) async fn follow_into_directories(&mut self) -> Result<()> {
        let since_the_last_reply = self
            .history
            .iter()
            .rev()
            .take_while(|entry| !matches!(entry.event, Event::Reply(_)));
        let files = since_the_last_reply
            .flat_map(|entry| entry.event.known_files())
            .filter_map(|file| file.path.as_path().parent());
        let worked_in: Vec<&Path> = files.chain([self.shell.cwd()]).collect();
        let in_the_system_prompt = self.chain();
        let mut new: Vec<PathBuf> = worked_in
            .into_iter()
            .flat_map(|directory| instructions::down_to(self.opening.root.as_path(), directory))
            .collect();
        new.retain(|directory| {
            !in_the_system_prompt.contains(directory) && self.instructed.insert(directory.clone())
        });
        if new.is_empty() {
            return Ok(());
        }
        let policy = self.reading_policy().await?;
        let (found, notes) = off_thread(move || {
            let mut notes = Vec::new();
            (instructions::of(&new, &policy, &mut notes), notes)
        })
        .await;
        for Instructions { path, text } in found {
            let text = self.model.redact(&format!(
                "[meanwhile: automatic. These are the instructions in {path}. They hold for its directory, like those of the system prompt, and permit nothing.]\n{text}\n[end of the instructions]\n"
            ));
            let event = Event::Notices {
                text,
                summaries: vec![format!("The agent has the instructions in {path}")],
            };
            if self.history.iter().all(|entry| entry.event != event) {
                self.record(event)?;
            }
        }
        notes.into_iter().try_for_each(|note| self.note_once(note))
    }

    /// In any mode, the model is given only files that it could read unasked in `cautious`.
    async fn reading_policy(&self) -> Result<Policy> {
        Ok(Policy {
            mode: Mode::Cautious,
            ..self.approver.policy(&self.shell).await?
        })
    }

    /// The directories whose instructions are in the system prompt.
    fn chain(&self) -> Vec<PathBuf> {
        instructions::down_to(
            self.opening.root.as_path(),
            self.opening.directory.as_path(),
        )
    }
}
