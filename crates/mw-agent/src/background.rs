//! Freeing a turn from what it waits for: moving a call to the background, or releasing a wait.

use mw_config::Settings;
use mw_jobs::judge::Standard;
use mw_jobs::{Services, Tracked};
use mw_protocol::agent::{Background, Backgrounded};
use mw_protocol::{Error, HumanDuration, JobId, Mode, Result};
use mw_store::Conversation;

use crate::session::{Awaited, Session};
use crate::shell::HiddenShell;

/// Does what Ctrl+B asks for.
pub async fn free_turn(
    settings: &Settings,
    jobs: &Services,
    conversation: &Conversation,
    session: &Session,
    mode: Mode,
    Background { confirmed }: Background,
) -> Result<Backgrounded> {
    let call = jobs.table.unfinished_call(conversation.id);
    if confirmed.is_none()
        && (session.release_wait(Awaited::Jobs)
            || (call.is_none() && session.release_wait(Awaited::JobsAndCall)))
    {
        return Ok(Backgrounded::Released);
    }
    let (id, call) = match (
        call.and_then(|call| Some((call.id().call()?, call))),
        confirmed,
    ) {
        (Some((id, call)), _) if confirmed.is_none_or(|confirmed| confirmed == id) => (id, call),
        (_, Some(_)) => return Err(Error::conflict("too late: the command has ended")),
        (_, None) => return Err(Error::conflict("no command is running")),
    };
    let refused = |error: Error| Error {
        message: format!("not moved: {error}"),
        hint: None,
        ..error
    };
    let mut shell = HiddenShell::as_stored(settings, conversation).await?;
    let is_sandboxed = call.record().work.is_sandboxed();
    shell.switch(is_sandboxed);
    let standard = if is_sandboxed || mode == Mode::Auto {
        Standard::Strict
    } else {
        Standard::WithConsent
    };
    let limit = may_move(jobs, &shell, &call, standard)
        .await
        .map_err(refused)?;
    // A sandboxed call keeps exactly the sandbox that it has, so there is nothing to agree to.
    if confirmed.is_none() && !is_sandboxed {
        let question = format!(
            "Move it to the background? It keeps your full rights for up to {limit}, also after this turn."
        );
        return Ok(Backgrounded::Confirm { call: id, question });
    }
    let job = move_call(jobs, &shell, &call, limit)
        .await
        .map_err(refused)?;
    session.release_wait(Awaited::JobsAndCall);
    Ok(Backgrounded::Moved(job))
}

/// Fails with the reason if a call cannot become a job now. Returns the time limit that it would get.
pub async fn may_move(
    jobs: &Services,
    shell: &HiddenShell,
    call: &Tracked,
    standard: Standard,
) -> Result<HumanDuration> {
    jobs.calls
        .may_move(call, shell.policy_context().await?, standard)
        .await
}

/// Makes a job of a call. The call's own state is never taken over, so `shell` is still what it started from.
pub async fn move_call(
    jobs: &Services,
    shell: &HiddenShell,
    call: &Tracked,
    limit: HumanDuration,
) -> Result<JobId> {
    let line = call.record().work.command().to_owned();
    let spec = shell.spec_of_a_call(line, shell.for_job());
    jobs.calls.move_to_job(call, spec, limit).await
}
