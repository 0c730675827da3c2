//! A subagent is a child conversation that closes once it has settled. A job stands for it in its
//! parent's: an `mw` that follows it until then. So it is listed, read, awaited and stopped like any job.

use std::path::PathBuf;
use std::sync::Arc;

use mw_config::Settings;
use mw_jobs::best_effort::OrWarn;
use mw_jobs::{Requester, Services};
use mw_protocol::agent::{Ask, Event};
use mw_protocol::request::{Start, Stop};
use mw_protocol::{
    Command, Context, ConversationId, EntryId, Error, JobSpec, Mode, OsText, ProcessEnv, RequestId,
    Result, WorkId, words,
};
use mw_store::{Conversation, ConversationOwner, Record, Reliance, Role, Store};

use crate::access;
use crate::session::{Queued, Script, Sessions};

const MAX_RUNNING: usize = 5;
const MAX_TASK_BYTES: usize = 64 << 10;

/// Starts subagents, and finds those that are over.
pub struct Subagents {
    pub settings: Settings,
    pub store: Store,
    pub jobs: Services,
    pub sessions: Arc<Sessions>,
    /// The `mw` program.
    pub client_program: PathBuf,
}

/// What a subagent is given by the turn that starts it.
pub struct Assignment {
    pub task: String,
    pub mode: Mode,
    pub process_env: ProcessEnv,
    pub reliance: Reliance,
}

/// A subagent that has been started. Dropping this stops it, as an interrupt of its parent's turn does.
pub struct Subagent {
    pub conversation: ConversationId,
    pub job: WorkId,
    stopper: Option<(Services, Requester)>,
}

impl Subagent {
    /// Lets it run on.
    pub fn detach(&mut self) {
        self.stopper = None;
    }
}

impl Drop for Subagent {
    fn drop(&mut self) {
        if let Some((jobs, parent)) = self.stopper.take() {
            let stop = Stop {
                jobs: vec![self.job.into()],
                now: false,
            };
            tokio::spawn(async move {
                jobs.control
                    .stop(&parent, stop)
                    .await
                    .or_warn("stop a subagent");
            });
        }
    }
}

impl Subagents {
    /// Starts a subagent of the requester's conversation.
    pub async fn start(
        self: &Arc<Self>,
        parent: &Requester,
        assignment: Assignment,
    ) -> Result<Subagent> {
        let conversation = parent.conversation()?;
        if conversation.parent.is_some() {
            return Err(Error::denied("a subagent has no subagents of its own"));
        }
        if assignment.task.trim().is_empty() || assignment.task.len() > MAX_TASK_BYTES {
            return Err(Error::invalid(
                "`task` must have some text, and at most 64 KiB",
            ));
        }
        let open = self.store.read(|db| db.open_subagents())?;
        if open
            .iter()
            .filter(|child| child.parent == Some(conversation.id))
            .count()
            >= MAX_RUNNING
        {
            return Err(
                Error::conflict(format!("{MAX_RUNNING} subagents run already"))
                    .hint("wait for one, or stop one"),
            );
        }
        let (subagents, parent) = (Arc::clone(self), parent.clone());
        // In a task of its own, since a job without its conversation would follow nothing until its time limit.
        let starting = tokio::spawn(async move { subagents.launch(parent, assignment).await });
        starting.await.cannot("start the subagent")?
    }

    /// The text of a subagent's last reply.
    pub fn last_words(&self, subagent: ConversationId) -> Result<String> {
        let entries = self.sessions.get(subagent).entries_after(EntryId(0))?;
        let last = entries
            .into_iter()
            .rev()
            .find_map(|entry| match entry.event {
                Event::Reply(reply) => Some(reply.text),
                _ => None,
            });
        Ok(last.unwrap_or_default())
    }

    /// The open subagents whose job has ended.
    pub fn stopped(&self) -> Result<Vec<ConversationId>> {
        let has_no_job = |&child: &ConversationId| {
            let is_its = |record: &Record| {
                record
                    .job()
                    .is_some_and(|job| job.role == Role::Subagent(child))
            };
            self.jobs.table.unfinished(is_its).is_empty()
        };
        let open = self.store.read(|db| db.open_subagents())?;
        Ok(open
            .iter()
            .map(|child| child.id)
            .filter(has_no_job)
            .collect())
    }

    async fn launch(&self, parent: Requester, assignment: Assignment) -> Result<Subagent> {
        let (conversation, request_id) = (parent.conversation()?.clone(), RequestId::fresh());
        let access = access::of(&self.settings, &self.sessions.get(conversation.id));
        let owner = ConversationOwner::Key(format!("subagent:{}", request_id.0));
        let child = self.store.write(|db| {
            // Each of its turns looks it up, since the user may lower it.
            db.set_mode(&owner, assignment.mode)?;
            Ok(db
                .create_conversation(&owner, conversation.project.as_deref())?
                .id)
        })?;
        let spec = self.follower(&conversation, child, &assignment);
        let start = Start {
            request_id: request_id.clone(),
            spec,
            lingers: false,
        };
        let started = self
            .jobs
            .scheduler
            .start_as(&parent, start, Role::Subagent(child))
            .await?;
        let subagent = Subagent {
            conversation: child,
            job: started.job.id,
            stopper: Some((self.jobs.clone(), parent)),
        };
        let first_turn = self.store.write(|db| {
            db.make_subagent(child, conversation.id)?;
            let choice = db.agent_state(conversation.id)?.choice;
            db.change_agent_state(child, |state| state.choice = choice)?;
            db.insert_turn(
                child,
                Some((&request_id, &assignment.task)),
                true,
                assignment.reliance,
            )
        })?;
        let ask = Ask {
            request_id,
            ..Ask::new(assignment.task, assignment.process_env)
        };
        let session = self.sessions.get(child);
        session.hold_access(access, None);
        session.set_script(Some(Script::default()));
        session.enqueue(Queued {
            turn: first_turn,
            ask,
            attachments: Vec::new(),
        });
        self.sessions.drive(&session);
        Ok(subagent)
    }

    /// The job that stands for a subagent.
    fn follower(
        &self,
        parent: &Conversation,
        child: ConversationId,
        assignment: &Assignment,
    ) -> JobSpec {
        let roots = self.settings.roots().all();
        let process_env = ProcessEnv {
            cwd: parent.project.clone().unwrap_or("/".into()).into(),
            env: roots
                .map(|root| (OsText::from(root.variable), OsText::from(root.path.clone())))
                .into(),
            ..assignment.process_env.clone()
        };
        let argv = vec![
            self.client_program.clone().into(),
            "ask".into(),
            "--follow-to-close".into(),
            format!("{}{child}", Conversation::OWN_KEY_PREFIX).into(),
        ];
        JobSpec {
            title: Some(format!(
                "subagent: {}",
                words::shorten(&assignment.task, 500)
            )),
            nice: Some(0),
            ..JobSpec::new(Command::Argv(argv), process_env)
        }
    }
}
