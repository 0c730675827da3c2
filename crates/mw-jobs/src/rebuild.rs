//! Taking the jobs back from their files, after the database was lost.

use std::path::Path;
use std::str::FromStr;

use mw_config::Settings;
use mw_protocol::{ConversationId, JobId, RequestId, Result};
use mw_store::{Starter, Store, Work};

use crate::files::SpecFile;
use crate::runner::Runner;
use crate::scheduler::new_job;

/// If the database is new, gives each job that has files a record as at its start. The usual
/// recovery then applies its journal.
pub fn rebuild(settings: &Settings, store: &Store, runner: &dyn Runner) -> Result<()> {
    if !store.read(|db| db.is_new())? {
        return Ok(());
    }
    let (roots, lifetime) = (
        settings.roots(),
        settings.last_good_config().jobs.default_lifetime,
    );
    let mut count = 0;
    store.write(|db| {
        for conversation in ids_in::<ConversationId>(&roots.scratches_dir()) {
            db.add_lost_conversation(conversation)?;
            for id in ids_in::<JobId>(&roots.scratch(conversation).join("jobs")) {
                db.skip_job_ids(id)?;
                if let Ok(spec) = SpecFile::new(roots, id.into()).read()
                    && let Some(conversation) = db.conversation(conversation)?
                    && !db.has_job(id)?
                {
                    let job = Work::Job(new_job(id, &spec, Starter::User, lifetime));
                    db.insert(
                        &conversation,
                        &RequestId::fresh(),
                        job,
                        runner.rediscover(id, &spec),
                    )?;
                    count += 1;
                }
            }
        }
        Ok(())
    })?;
    if count > 0 {
        tracing::warn!("the database is new; {count} jobs were taken back from their files");
    }
    Ok(())
}

fn ids_in<T: FromStr>(directory: &Path) -> Vec<T> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok())
        .collect()
}
