//! Gathering what a turn works with.

use std::collections::HashSet;
use std::sync::Arc;

use mw_jobs::waiting::off_thread;
use mw_model::{Images, Model};
use mw_protocol::agent::{Ask, AskKind, Dollars, Usage};
use mw_protocol::{ProcessEnv, Result, TurnId};
use mw_store::{Allowance, Conversation, Opening};
use parking_lot::Mutex;

use super::{Turn, Turns, prompt};
use crate::access;
use crate::approval::Approver;
use crate::guidance::checkout::Directory;
use crate::ledger::Ledger;
use crate::session::Session;
use crate::shell::HiddenShell;
use crate::undo::Changes;

impl Turns {
    /// Also returns what the user is told about the settings that do not hold for this turn.
    pub(super) async fn prepare(
        &self,
        session: Arc<Session>,
        id: TurnId,
        ask: Option<&Ask>,
        usage: Arc<Mutex<Usage>>,
    ) -> Result<(Turn<'_>, Vec<String>)> {
        let requester = self.requester(session.id())?;
        let conversation = requester.conversation()?.clone();
        let access = access::of(&self.settings, &session);
        let chosen = ask.map_or_else(|| session.script()?.mode, |ask| ask.mode);
        let in_force = self.modes.in_force(&conversation, chosen).await?;
        let (mode, mut notes) = (in_force.mode, Vec::from_iter(in_force.note));
        let terminal = ask.map(|ask| &ask.process_env);
        let (shell, place) = tokio::join!(
            HiddenShell::open(&self.settings, &self.jobs, &conversation, terminal),
            self.place(&conversation, terminal)
        );
        let (mut shell, (opening, branch)) = (shell?, place?);
        shell.switch(mode == mw_protocol::Mode::Auto);
        let here = || Opening {
            root: shell.cwd().into(),
            directory: shell.cwd().into(),
            git_status: None,
        };
        let opening = opening.unwrap_or_else(here);

        let choice = self
            .models
            .choice_of(conversation.id)?
            .then(&ask.map(|ask| ask.choice.clone()).unwrap_or_default());
        let model = self.models.choose(&access, &choice)?;
        if let Some(ask) = ask.filter(|ask| ask.kind != AskKind::Compact) {
            let limit = if conversation.parent.is_none() {
                self.limit_for(ask, &model, &mut notes)?
            } else {
                None
            };
            let allowance = limit.map(|limit| Allowance {
                limit,
                spent: Dollars::default(),
            });
            let opening = Some(opening.clone());
            self.store.write(|db| {
                db.change_agent_state(conversation.id, |state| {
                    (state.choice, state.allowance, state.opening) = (choice, allowance, opening);
                })
            })?;
        }

        let history = self
            .store
            .read(|db| db.entries_for_the_model(session.id()))?;
        let setting = prompt::Setting {
            now: self.clock.now(),
            mode,
            shell_cwd: shell.cwd(),
            branch,
            is_a_subagent: conversation.parent.is_some(),
        };
        let mut context = ask.map(|ask| prompt::context(ask, &setting));
        if let Some(context) = context.as_mut().filter(|_| history.is_empty()) {
            let here = self
                .jobs
                .conversations
                .located(&requester, shell.cwd())
                .await;
            let briefing = self.jobs.briefing.of_workspace(&here).await?;
            context.extend(briefing.lines().flat_map(|line| ["\n", line]));
        }
        let approver = Approver {
            settings: self.settings.clone(),
            store: self.store.clone(),
            jobs: self.jobs.clone(),
            tethers: self.tethers.clone(),
            models: Arc::clone(&self.models),
            session: Arc::clone(&session),
            with_the_user: self.sessions.get(conversation.parent_or_own_id()),
            turn: id,
            mode,
            project: conversation.project.clone(),
            model: model.clone(),
            ledger: Ledger::new(&self.store, &conversation, usage),
        };
        let turn = Turn {
            shared: self,
            id,
            history,
            context: model.redact(&context.unwrap_or_default()),
            changes: Changes::new(&self.undo, &conversation),
            session,
            conversation,
            requester,
            model,
            approver,
            shell,
            opening,
            images: Images::new(),
            offered: Vec::new(),
            instructed: HashSet::new(),
            counted: 0,
            snapshot: None,
        };
        Ok((turn, notes))
    }

    /// The place that the system prompt is made for, and the branch at the prompt. The place changes only with the checkout.
    async fn place(
        &self,
        conversation: &Conversation,
        terminal: Option<&ProcessEnv>,
    ) -> Result<(Option<Opening>, Option<String>)> {
        let earlier = self
            .store
            .read(|db| db.agent_state(conversation.id))?
            .opening;
        let Some(terminal) = terminal else {
            return Ok((earlier, None));
        };
        let cwd = terminal.cwd.clone();
        let look =
            move || Directory::find(cwd.as_path()).map(|directory| (directory.branch(), directory));
        // The directory may have been removed while the prompt was queued.
        let Ok((branch, directory)) = off_thread(look).await else {
            return Ok((earlier, None));
        };
        let root = directory.root(conversation.project.as_deref());
        let is_its_own_top = directory.checkout.is_some() || conversation.project.is_some();
        let still_holds = |earlier: &Opening| {
            if is_its_own_top {
                earlier.root.as_path() == root
            } else {
                root.starts_with(earlier.root.as_path())
            }
        };
        let opening = match earlier.filter(still_holds) {
            Some(earlier) => earlier,
            None => Opening {
                root: root.into(),
                directory: directory.path.clone().into(),
                git_status: directory.status(&self.tethers, terminal).await,
            },
        };
        Ok((Some(opening), branch))
    }

    /// What a prompt may cost. The configured limit does not keep a model without a price, such as a local one, from being used.
    fn limit_for(
        &self,
        ask: &Ask,
        model: &Model,
        notes: &mut Vec<String>,
    ) -> Result<Option<Dollars>> {
        let configured = self.settings.config()?.model.max_cost;
        if ask.max_cost.is_none() && configured.is_some() && model.facts().tariff.is_none() {
            notes.push(format!(
                "model.max_cost cannot be enforced, since the price of {} is not known.",
                model.name
            ));
            return Ok(None);
        }
        Ok(ask.max_cost.or(configured))
    }
}
