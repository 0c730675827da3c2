//! Which permission mode holds for a terminal or a key.

use std::sync::Arc;

use mw_config::Settings;
use mw_jobs::{Requester, Sandboxes};
use mw_protocol::agent::ModeInForce;
use mw_protocol::{Error, Mode, Result};
use mw_store::{Conversation, ConversationOwner, Store, Writer};

/// The mode that each terminal or key has chosen.
pub struct Modes {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) sandboxes: Arc<Sandboxes>,
}

impl Modes {
    /// Sets the mode of the requester's terminal or key, if one is given. Returns the mode that holds.
    pub async fn set(&self, requester: &Requester, mode: Option<Mode>) -> Result<ModeInForce> {
        let owner = &requester.conversation()?.owner;
        if let Some(mode) = mode {
            self.check(mode)?;
            self.store.write(|db| {
                db.set_mode(owner, mode)
                    .and_then(|()| lower_subagents(db, owner, mode))
            })?;
        }
        self.in_force(requester.conversation()?, None).await
    }

    /// Refuses a mode that the configuration does not allow.
    pub(crate) fn check(&self, mode: Mode) -> Result<()> {
        if mode == Mode::Full && !self.settings.config()?.permissions.allow_full {
            return Err(
                Error::denied("full mode needs permissions.allow_full = true").hint(format!(
                    "it lets the agent run nearly anything unasked; set it in {}",
                    self.settings.roots().config_file().display()
                )),
            );
        }
        Ok(())
    }

    /// The turn's own mode, else the terminal's, else the project's, else the configured one.
    pub(crate) async fn in_force(
        &self,
        conversation: &Conversation,
        of_turn: Option<Mode>,
    ) -> Result<ModeInForce> {
        let of_owner = self.store.read(|db| db.mode(&conversation.owner))?;
        let projects = self.settings.last_good_projects();
        let of_project = conversation
            .project
            .as_ref()
            .and_then(|project| projects.holding(project)?.mode);
        let chosen = of_turn
            .or(of_owner)
            .or(of_project)
            .unwrap_or(self.settings.config()?.permissions.mode);
        let obstacle = match chosen {
            Mode::Auto => self.sandboxes.status().await.reason.map(|reason| {
                format!("auto mode needs the sandbox, and {reason} (see `mw doctor`)")
            }),
            _ => self.check(chosen).err().map(|error| error.message),
        };
        Ok(match obstacle {
            Some(obstacle) => ModeInForce {
                mode: Mode::Cautious,
                note: Some(format!("The mode is cautious: {obstacle}.")),
            },
            None => ModeInForce {
                mode: chosen,
                note: None,
            },
        })
    }
}

/// A subagent has its parent's mode at most.
fn lower_subagents(db: &Writer, owner: &ConversationOwner, mode: Mode) -> mw_store::Result<()> {
    for child in db.open_subagents()? {
        if let Some(parent) = child.parent
            && db
                .conversation(parent)?
                .is_some_and(|parent| parent.owner == *owner)
            && db.mode(&child.owner)? > Some(mode)
        {
            db.set_mode(&child.owner, mode)?;
        }
    }
    Ok(())
}
