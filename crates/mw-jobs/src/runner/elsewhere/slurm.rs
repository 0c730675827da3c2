//! The courier of a job on Slurm. The batch job is a keeper, which writes to a shared file system. At each look at Slurm's
//! queue, the courier copies what is new from there.

mod batch;
mod cluster;
mod verdict;

use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use mw_keeper::batch::Files;
use mw_keeper::journal::{self, Ending, JournalEntry};
use mw_protocol::remote::Afar;
use mw_protocol::{Context, Result, State};
use mw_text::log::Reader;

pub use self::batch::{Batch, admit};
pub use self::cluster::Clusters;
use self::cluster::Row;
use super::courier::{Courier, made_here, stopped_here};
use crate::files::if_present;
use crate::waiting::in_bulk;

const PAGE_BYTES: u64 = 1 << 20;
/// A network file system may show a node's last writes up to a minute late.
const LOOKS_FOR_A_LATE_END: u32 = 3;

/// Sees a run to its end. A set submits the array for its jobs, and any other job submits itself.
pub async fn follow(clusters: Arc<Clusters>, mut courier: Courier) -> Result<Ending> {
    let batch = Batch::of(&clusters, &courier.spec)?;
    let index = courier.spec.in_set.map(|place| place.index);
    let files = Arc::new(batch.files(index));
    let own = if index.is_some() {
        files.directory.clone()
    } else {
        batch.directory.clone()
    };
    let _ = courier.handle.leaves.set(own.clone());
    let begin = async {
        batch.write_launch(&courier, &files).await?;
        match index {
            None if courier.stopping().is_none() => {
                batch.submit_once(&courier.spec, None, courier.is_new).await
            }
            _ => Ok(None),
        }
    };
    match begin.await {
        Ok(slurm_job_id) => courier.report(Afar {
            waiting_for: "Slurm has yet to start it".to_owned(),
            slurm_job_id: slurm_job_id.or(courier.afar.slurm_job_id.clone()),
            ..courier.afar.clone()
        }),
        Err(refusal) => {
            // Slurm may have taken it all the same. Without its launch it cannot run.
            let own_files = Arc::clone(&files);
            let has_begun = in_bulk(move || {
                std::fs::remove_file(&own_files.launch).is_err() && own_files.taken.exists()
            })
            .await;
            if !has_begun {
                // At worst needless files stay.
                let _ = in_bulk(move || std::fs::remove_dir_all(own)).await;
                return Err(refusal);
            }
            batch.count_as_submitted();
        }
    }
    courier.handle.settle(Ok(()));
    Task {
        courier,
        batch,
        files,
        index,
        end: None,
        heard_at: Timestamp::now(),
        is_cancelled: false,
    }
    .watch()
    .await
}

struct Task {
    courier: Courier,
    batch: Batch,
    files: Arc<Files>,
    index: Option<usize>,
    /// What the keeper has written of its end.
    end: Option<Ending>,
    heard_at: Timestamp,
    is_cancelled: bool,
}

impl Task {
    async fn watch(mut self) -> Result<Ending> {
        let (mut looks, mut stop, mut looks_without_an_end) = (
            self.batch.cluster.subscribe(),
            self.courier.handle.stop.subscribe(),
            0,
        );
        stop.mark_changed();
        loop {
            let was_submitted = self.batch.was_submitted_at().await;
            let look = tokio::select! {
                look = looks.next() => look,
                _ = stop.changed() => match self.cancel().await { Some(ending) => return Ok(ending), None => continue },
            };
            if let Some(ending) = self.cancel().await {
                return Ok(ending);
            }
            let row = look
                .rows
                .as_ref()
                .ok()
                .and_then(|rows| rows.get(&(self.batch.name.clone(), self.index)));
            self.report(look.rows.is_ok(), row);
            // Slurm was asked first, so the files are at least as new as its answer.
            if row.is_none_or(|row| !row.is_pending())
                && let Err(error) = self.copy().await
            {
                tracing::warn!("{}: {error}", self.courier.record.id());
                continue;
            }
            let is_forgotten = look.rows.is_ok()
                && row.is_none()
                && was_submitted.is_some_and(|at| at < look.began_at);
            let is_over = is_forgotten || row.is_some_and(Row::is_over);
            let state = row.map(|row| row.state.as_str());
            if let Some(ending) =
                verdict::of(state, is_over, self.end.clone(), self.courier.stopping())
            {
                return Ok(ending);
            }
            if is_over {
                looks_without_an_end += 1;
                let files = Arc::clone(&self.files);
                if let Ok(refusal) = in_bulk(move || std::fs::read_to_string(&files.refusal)).await
                {
                    return Ok(made_here(
                        State::Failed,
                        mw_protocol::words::one_line(&refusal),
                    ));
                }
                if looks_without_an_end >= LOOKS_FOR_A_LATE_END {
                    return Ok(verdict::without_an_end(
                        state,
                        self.batch.last_words().await,
                    ));
                }
                self.batch.cluster.hurry();
            }
        }
    }

    /// Carries out a stop, if there is one. Returns the end of a run that no keeper has begun, and none now can.
    async fn cancel(&mut self) -> Option<Ending> {
        let stopping = self.courier.stopping().filter(|_| !self.is_cancelled)?;
        let files = Arc::clone(&self.files);
        let is_withdrawn = in_bulk(move || std::fs::remove_file(&files.launch).is_ok()).await;
        let task = self
            .courier
            .afar
            .slurm_job_id
            .as_deref()
            .filter(|_| self.index.is_some());
        if self.index.is_none() || task.is_some() {
            self.is_cancelled = self.batch.cancel(task).await;
        }
        is_withdrawn.then(|| stopped_here(stopping))
    }

    fn report(&mut self, has_answered: bool, row: Option<&Row>) {
        if has_answered {
            self.heard_at = Timestamp::now();
        }
        let mut afar = Afar {
            unreachable_since: (!has_answered).then_some(self.heard_at),
            ..self.courier.afar.clone()
        };
        if let Some(row) = row {
            afar.waiting_for = row.waiting_for();
            afar.slurm_job_id = Some(row.id.clone());
            afar.node = Some(row.node.clone())
                .filter(|node| !node.is_empty())
                .or(afar.node);
        }
        self.courier.report(afar);
    }

    /// Copies what the keeper has added to its log, and then passes on what it had added to its journal before.
    async fn copy(&mut self) -> Result<()> {
        if self.end.is_some() {
            return Ok(());
        }
        let (files, offset) = (Arc::clone(&self.files), self.courier.handle.offset());
        let open = move || {
            let (entries, offset) =
                if_present(journal::read(&files.journal, offset))?.unwrap_or((Vec::new(), offset));
            io::Result::Ok((
                entries,
                offset,
                if_present(Reader::open(&files.log))?.map(Arc::new),
            ))
        };
        let (mut entries, offset, log) = in_bulk(open).await.cannot("read its files")?;
        while let Some(log) = log
            .clone()
            .filter(|log| log.end() > self.courier.log.position())
        {
            let position = self.courier.log.position();
            let piece = in_bulk(move || log.read(position, PAGE_BYTES))
                .await
                .cannot("read its log")?;
            self.courier.copy_output(piece.position, &piece.bytes)?;
        }
        self.courier.show_output();
        if let Some(JournalEntry::Ended(end)) =
            entries.pop_if(|entry| matches!(entry, JournalEntry::Ended(_)))
        {
            self.end = Some(end);
        }
        // Slurm may have yet to say what the end means, and the next daemon must then find it again.
        let stored = if self.end.is_some() {
            self.courier.handle.offset()
        } else {
            offset
        };
        self.courier.publish(entries, stored);
        Ok(())
    }
}
