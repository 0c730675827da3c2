//! A conversation's way to its model: held in memory from a prompt on, and forgotten once no wake
//! can need it.

use std::sync::Arc;
use std::time::Duration;

use mw_config::Settings;
use mw_jobs::processes::ProcessEnd;
use mw_jobs::{Services, Tracked};
use mw_model::{Access, Model};
use mw_protocol::{ConversationId, Error, NoticeKind, Result, State, StoppedBy};
use mw_store::{ConversationOwner, Pending, Record, Reliance};
use mw_sys::process::ProcessId;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::models::Models;
use crate::session::Session;
use crate::shell;

/// For a conversation that has no terminal whose closing would say that the user has left.
const HELD_WITHOUT_A_TERMINAL: Duration = Duration::from_secs(3600);
/// The budget of wake turns returns within an hour.
const LONGEST_WAIT_FOR_A_WAKE: Duration = Duration::from_secs(3700);

/// What a turn with this model relies on.
pub fn reliance(model: &Model) -> Reliance {
    Reliance {
        provider: Some(model.provider),
        any_key: model.has_key(),
        given_key: model.has_given_key,
        given_server: model.is_redirected,
    }
}

/// The last prompt's access. Once that is forgotten, what the hidden shell has saved of it, which is all but the keys.
pub fn of(settings: &Settings, session: &Session) -> Access {
    session
        .access()
        .unwrap_or_else(|| Access::take_from(&mut shell::last_terminal(settings, session.id())))
}

/// The model for a wake. Fails unless that reaches the same server with the same kind of key as the last prompt.
pub fn check_for_a_wake(
    settings: &Settings,
    models: &Models,
    session: &Session,
    needed: Reliance,
) -> Result<Model> {
    let choice = models.choice_of(session.id())?;
    let model = models.choose(&of(settings, session), &choice)?;
    // Without the prompt's key, a stored login could lead to a provider that the user never chose for this.
    let is_chosen = mw_model::settings_for(&*settings.config()?, &choice)
        .provider
        .is_some()
        || needed
            .provider
            .is_none_or(|provider| provider == model.provider);
    if needed.any_key && !(model.has_key() && is_chosen) {
        return Err(Error::failed(
            "the API key is no longer available, since the daemon has restarted or your terminal has closed",
        ));
    }
    // A gateway's key must not go to the vendor, nor the vendor's to a gateway.
    let is_held = session.access().is_some();
    if needed.given_server && !is_held && (needed.given_key || !model.is_redirected) {
        return Err(Error::failed(
            "the model's server was set by your terminal's environment, which is no longer available",
        ));
    }
    Ok(model)
}

/// Holds a prompt's access until the user has left this terminal or key, and the conversation has come to rest.
pub fn hold(jobs: &Services, session: &Arc<Session>, owner: &ConversationOwner, access: Access) {
    let terminal = match owner {
        ConversationOwner::Terminal(leader) => leader.parse::<ProcessId>().ok(),
        ConversationOwner::Key(_) => None,
    };
    let (jobs, held_by) = (jobs.clone(), Arc::clone(session));
    let expiry = tokio::spawn(async move {
        match terminal.and_then(|leader| ProcessEnd::of(leader).ok()) {
            Some(end) => end.reached().await,
            None => tokio::time::sleep(HELD_WITHOUT_A_TERMINAL).await,
        }
        until_at_rest(&jobs, &held_by).await;
        held_by.forget_access();
    });
    session.hold_access(access, Some(AbortOnDropHandle::new(expiry)));
}

/// The pending notices that can start a turn.
pub fn waking_notices(jobs: &Services, conversation: ConversationId) -> Result<Vec<Pending>> {
    let mut waking = jobs.notices.deliverable(conversation)?;
    waking.retain(|notice| {
        notice.by_agent && notice.kind != NoticeKind::Port && !is_of_a_users_stop(jobs, notice)
    });
    Ok(waking)
}

/// Whoever stops a service knows that it has ended, and does not want the agent to start it again.
fn is_of_a_users_stop(jobs: &Services, notice: &Pending) -> bool {
    let is_stopped = |job: Tracked| {
        job.record().is_a_service() && job.view().state == State::Stopped(StoppedBy::User)
    };
    notice.kind == NoticeKind::Ended
        && jobs
            .table
            .get(notice.job.into())
            .is_ok_and(|job| job.is_some_and(is_stopped))
}

/// Returns once no turn and no job runs, and no notice waits for a turn that could still come.
async fn until_at_rest(jobs: &Services, session: &Session) {
    let (mut own_changes, mut job_changes) = (session.subscribe(), jobs.notices.subscribe());
    let is_any_job_running = || {
        let has_joined = jobs.table.owned_by(session.id());
        let may_wake = |record: &Record| match record.conversation == session.id() {
            true => record.work.is_an_agents(),
            false => has_joined
                .as_ref()
                .is_ok_and(|has_joined| has_joined(record)),
        };
        !jobs.table.outstanding(session.id(), may_wake).is_empty()
            || !jobs.table.unfinished(may_wake).is_empty()
    };
    let mut last_chance = Instant::now() + LONGEST_WAIT_FOR_A_WAKE;
    loop {
        let is_at_work = session.is_busy() || is_any_job_running();
        if !is_at_work
            && !session.is_driven()
            && waking_notices(jobs, session.id()).is_ok_and(|notices| notices.is_empty())
        {
            return;
        }
        tokio::select! {
            _ = own_changes.changed() => {}
            _ = job_changes.changed() => {}
            () = tokio::time::sleep_until(last_chance), if !is_at_work => return,
        }
        if is_at_work {
            last_chance = Instant::now() + LONGEST_WAIT_FOR_A_WAKE;
        }
    }
}
