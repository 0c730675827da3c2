//! The database: its schema, its migrations and every query. Callers see no SQL.

#![forbid(unsafe_code)]

mod agent_states;
mod alerts;
mod callouts;
mod column;
mod conversations;
mod damage;
mod handle;
mod hosts;
mod jobs;
mod members;
mod notices;
mod queues;
mod recall;
mod record;
mod schema;
mod shown;
mod terms;
mod timeline;
mod turns;
mod undo;
mod workspaces;

pub use agent_states::{AgentState, Allowance, Opening};
pub use alerts::Topic;
pub use callouts::{Callout, Waiting};
pub use conversations::{Conversation, ConversationOwner};
pub use damage::REBUILD;
pub use handle::{Reader, Result, Store, StoreError, Writer};
pub use hosts::Host;
pub use jobs::Ended;
pub use members::Member;
pub use notices::{Budget, Event, Pending, Report};
pub use queues::{QueueSettings, QueuedJob};
pub use record::{
    Call, End, EndCause, Job, LocalRun, Place, Readiness, Record, Role, Run, RunState, Starter,
    Work,
};
pub use shown::Showing;
pub use terms::{Due, Habit, HabitKey, Retry, Schedule, Series, Terms, Wait};
pub use timeline::{Milestone, Span};
pub use turns::{Reliance, Turn};
pub use undo::{Change, Content, UndoState, Undoable};
pub use workspaces::KeptPort;
