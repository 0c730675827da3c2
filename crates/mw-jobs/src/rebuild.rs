//! Taking jobs back from their files, when the database lacks them or cannot read them.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::str::FromStr;

use mw_config::{Roots, Settings};
use mw_protocol::{Command, ConversationId, JobId, JobSpec, ProcessEnv, RequestId, Result, WorkId};
use mw_store::{Call, ConversationOwner, Starter, Store, Work, Writer};

use crate::files::SpecFile;
use crate::runner::Runner;
use crate::scheduler::new_job;

/// Gives each job or call that has files, and no sound record, a record as at its start. The usual
/// recovery then applies its journal. No id up to `highest` is given out again.
pub async fn rebuild(
    settings: &Settings,
    store: &Store,
    runner: &dyn Runner,
    highest: JobId,
) -> Result<()> {
    let roots = settings.roots();
    let running = runner.recall_runs().await;
    let (readable, stored) = store.read(|db| Ok((db.readable_ids()?, db.all_ids()?)))?;
    let mut lost: BTreeSet<WorkId> = ids_in(&roots.jobs_dir()).chain(running).collect();
    lost.retain(|id| !readable.contains(id));
    let conversations: Vec<ConversationId> = ids_in(&roots.scratches_dir()).collect();
    let mut logs = HashMap::new();
    for &conversation in conversations.iter().filter(|_| !lost.is_empty()) {
        logs.extend(
            ids_in::<WorkId>(&roots.scratch(conversation).join("jobs"))
                .map(|id| (id, conversation)),
        );
    }
    store.write(|db| {
        db.skip_job_ids(highest)?;
        for &damaged in stored.iter().filter(|id| !readable.contains(id)) {
            db.delete(damaged)?;
        }
        for &id in &conversations {
            if db.conversation(id)?.is_none() {
                db.add_lost_conversation(id)?;
            }
        }
        lost.iter()
            .try_for_each(|&id| take_back(db, settings, runner, id, &logs))
    })?;
    store.forget_damage();
    if !lost.is_empty() {
        tracing::warn!(
            "the database lacked {} jobs and calls, which were taken back from their files",
            lost.len()
        );
    }
    Ok(())
}

fn take_back(
    db: &Writer,
    settings: &Settings,
    runner: &dyn Runner,
    began_as: WorkId,
    logs: &HashMap<WorkId, ConversationId>,
) -> mw_store::Result<()> {
    let spec = spec_of(settings.roots(), began_as);
    let (place, id) = runner.rediscover(began_as, &spec);
    let own = logs
        .get(&id)
        .map(|&conversation| db.conversation(conversation))
        .transpose()?;
    let conversation = match own.flatten() {
        Some(own) => own,
        None => db.create_conversation(&ConversationOwner::Terminal("lost".to_owned()), None)?,
    };
    if let Some(job) = id.job() {
        db.skip_job_ids(job)?;
    }
    let work = match began_as {
        WorkId::Job(id) => Work::Job(new_job(
            id,
            &spec,
            Starter::User,
            settings.last_good_config().jobs.default_lifetime,
        )),
        WorkId::Call(id) => {
            db.skip_call_ids(id)?;
            Work::Call(Call {
                id,
                command: spec.command.to_line(),
                cwd: spec.process_env.cwd.to_string(),
                workspace: Default::default(),
                sandboxed: spec.sandbox.is_some(),
            })
        }
    };
    db.insert(&conversation, &RequestId::fresh(), work, place)
        .map(drop)
}

/// A run whose start request is lost can still be listed, read and stopped.
fn spec_of(roots: &Roots, began_as: WorkId) -> JobSpec {
    SpecFile::new(roots, began_as).read().unwrap_or_else(|_| {
        let process_env = ProcessEnv {
            cwd: "/".into(),
            env: Default::default(),
            umask: 0o077,
            open_files: None,
            state: Default::default(),
        };
        JobSpec::new(
            Command::Line("(its command is no longer known)".into()),
            process_env,
        )
    })
}

fn ids_in<T: FromStr>(directory: &Path) -> impl Iterator<Item = T> + use<T> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok())
}
