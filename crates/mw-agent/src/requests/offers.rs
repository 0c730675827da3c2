//! Offering to make a checkout a project, at the first prompt in it.

use mw_config::Projects;
use mw_jobs::Requester;
use mw_jobs::waiting::off_thread;
use mw_protocol::agent::{AnswerOffer, Offer};
use mw_protocol::{Mode, OsText, Result};

use super::Requests;
use crate::guidance::checkout::Directory;
use crate::settings::project_directory;

impl Requests {
    /// The checkout around `cwd`, unless it is a project, cannot be one, or has been declined.
    pub async fn find_offer(&self, requester: &Requester, cwd: OsText) -> Result<Option<Offer>> {
        let projects = self.settings.projects()?;
        let find = move || {
            let directory = Directory::find(cwd.as_path())
                .ok()
                .filter(|directory| projects.holding(&directory.path).is_none())?;
            project_directory(&directory.checkout?.into()).ok()
        };
        let Some(checkout) = off_thread(find).await else {
            return Ok(None);
        };
        let conversation = requester.conversation()?;
        // A project has a conversation of its own, so the prompt would not reach the turn that runs.
        if self.store.read(|db| db.is_declined(&checkout))?
            || self.sessions.get(conversation.id).is_busy()
        {
            return Ok(None);
        }
        let has_chosen = self
            .store
            .read(|db| db.mode(&conversation.owner))?
            .is_some()
            || self.settings.config()?.permissions.mode != Mode::default();
        let suggests_auto = !has_chosen && self.jobs.sandboxes.status().await.available;
        Ok(Some(Offer {
            checkout: checkout.into(),
            suggests_auto,
        }))
    }

    /// Makes the project, or notes that the user is not to be asked again.
    pub async fn answer_offer(
        &self,
        AnswerOffer {
            checkout,
            accepts,
            mode,
        }: AnswerOffer,
    ) -> Result<()> {
        let checkout = off_thread(move || project_directory(&checkout)).await?;
        if accepts {
            Projects::add(&self.settings.roots().projects_file(), &checkout, mode)
        } else {
            self.store.write(|db| db.decline(&checkout))
        }
    }
}
