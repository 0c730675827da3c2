//! One submission to Slurm, of a job or of a set's array, and its directory on the shared file system.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_config::Config;
use mw_keeper::batch::{ARGUMENT, Files};
use mw_keeper::control::Versioned;
use mw_protocol::remote::Venue;
use mw_protocol::{Context, Error, JobSpec, Kind, OsText, RequestId, Result, words};
use mw_sys::fail_point;
use parking_lot::Mutex;

use super::super::courier::Courier;
use super::cluster::{Cluster, Clusters, NAME_PREFIX};
use crate::files;
use crate::helper::{self, Errors, Printed};
use crate::runner::local::batch_launch;
use crate::tether::Tethers;
use crate::waiting::in_bulk;

/// Slurm copies this, so it gets the keeper and the directory as arguments.
const SCRIPT: &str = "#!/bin/sh\nexec \"$1\" \"$2\" \"$3/${SLURM_ARRAY_TASK_ID:-0}\"\n";
/// With these a submission would not be one batch job of this cluster that runs our script.
const NOT_OURS_TO_PASS: [&str; 5] = ["--array", "--wait", "--wrap", "--test-only", "--clusters"];
const NOT_OURS_IN_SHORT: [&str; 3] = ["-a", "-W", "-M"];
const NOT_OURS_TO_INHERIT: [&str; 4] = [
    "SBATCH_ARRAY_INX",
    "SBATCH_WAIT",
    "SBATCH_CLUSTERS",
    "SLURM_ARRAY_TASK_ID",
];
const SBATCH_TIMEOUT: Duration = Duration::from_secs(120);

/// Refuses what a batch job cannot have, and chooses the directory of a start that this daemon is to submit.
pub fn admit(spec: &mut JobSpec, config: &Config) -> Result<()> {
    let venue = spec.venue();
    let Some(slurm) = &mut spec.slurm else {
        return Ok(());
    };
    let asked = &spec.scheduling;
    let lacks = [
        (spec.sandbox.is_some(), "the sandbox"),
        (spec.tty, "a terminal"),
        (
            spec.port.is_some() || spec.ready.is_some() || spec.kind == Kind::Service,
            "a port or a ready condition, or be a service",
        ),
        (asked.may_run_again(), "retries or a schedule"),
        (!spec.env_files.is_empty(), "an environment file"),
        (
            spec.each.is_some() && asked.queue.is_some(),
            "a meanwhile queue, if it is a set",
        ),
    ];
    if let Some((_, what)) = lacks.iter().find(|(is_asked, _)| *is_asked) {
        return Err(Error::invalid(format!("a job on Slurm cannot have {what}")));
    }
    if let Some(option) = slurm
        .options
        .iter()
        .find(|option| is_not_ours_to_pass(option))
    {
        return Err(Error::invalid(format!(
            "{} cannot be passed to sbatch",
            words::quoted(option)
        ))
        .hint("meanwhile itself submits the job and waits for it; for an array, use `each`"));
    }
    if venue != Venue::Host && spec.in_set.is_none() {
        let usual = || Some(std::env::home_dir()?.join(".meanwhile-slurm"));
        let root = config
            .slurm
            .directory
            .clone()
            .or_else(usual)
            .ok_or_else(|| {
                Error::invalid("there is no home directory, so slurm.directory must be set")
            })?;
        slurm.directory = root
            .join(format!("{NAME_PREFIX}{}", RequestId::fresh().0))
            .into();
    }
    Ok(())
}

/// `sbatch` takes any beginning of a long option for the whole.
fn is_not_ours_to_pass(option: &str) -> bool {
    let name = option.split('=').next().unwrap_or_default();
    NOT_OURS_IN_SHORT
        .iter()
        .any(|short| name.starts_with(short))
        || (name.starts_with("--") && NOT_OURS_TO_PASS.iter().any(|long| long.starts_with(name)))
}

pub struct Batch {
    pub(super) cluster: Arc<Cluster>,
    tethers: Tethers,
    pub directory: PathBuf,
    /// In Slurm. It is known before the submission, so a daemon that has crashed can look for it.
    pub(super) name: String,
    /// When this daemon first saw that it has been submitted.
    submitted_at: Mutex<Option<Timestamp>>,
}

impl Batch {
    pub fn of(clusters: &Clusters, spec: &JobSpec) -> Result<Self> {
        let slurm = spec
            .slurm
            .as_ref()
            .ok_or_else(|| Error::failed("its start request is not for Slurm"))?;
        let directory = slurm.directory.as_path().to_owned();
        Ok(Self {
            cluster: clusters.of(&spec.process_env),
            tethers: clusters.tethers.clone(),
            name: directory
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            directory,
            submitted_at: Mutex::default(),
        })
    }

    pub(super) fn files(&self, index: Option<usize>) -> Files {
        Files::new(&self.directory.join(index.unwrap_or(0).to_string()))
    }

    /// Writes what a run's keeper needs, unless an earlier daemon has.
    pub(super) async fn write_launch(&self, courier: &Courier, files: &Arc<Files>) -> Result<()> {
        let (settings, record, spec, files) = (
            courier.settings.clone(),
            courier.record.clone(),
            courier.spec.clone(),
            Arc::clone(files),
        );
        in_bulk(move || {
            if record.run.pid.is_some() || files.launch.exists() || files.taken.exists() {
                return Ok(());
            }
            let launch = batch_launch(&settings, &record, spec, &files)?;
            let next = files.launch.with_extension("next");
            files::write(
                &next,
                &serde_json::to_vec(&Versioned::new(launch)).cannot("encode the job")?,
            )?;
            std::fs::rename(next, &files.launch)
                .cannot(format_args!("write {}", files.launch.display()))
        })
        .await
    }

    /// Fails if Slurm would refuse it.
    pub async fn rehearse(&self, spec: &JobSpec, tasks: usize) -> Result<()> {
        self.sbatch(spec, Some(tasks), "--test-only")
            .await
            .map(drop)
    }

    /// Submits it, as an array if it has `tasks`, unless an earlier daemon has. Returns its id if that is learnt on the way.
    pub async fn submit_once(
        &self,
        spec: &JobSpec,
        tasks: Option<usize>,
        is_new: bool,
    ) -> Result<Option<String>> {
        if self.was_submitted_at().await.is_some() {
            return Ok(None);
        }
        let mut id = None;
        if is_new || !self.is_known_to_slurm(tasks).await {
            let printed = self.sbatch(spec, tasks, "--parsable").await?;
            fail_point::reach("batch-submitted");
            let text = String::from_utf8_lossy(&printed.bytes);
            id = text
                .lines()
                .rev()
                .find_map(|line| line.split(';').next()?.parse::<u64>().ok())
                .map(|id| id.to_string());
        }
        self.mark("submitted").await?;
        self.cluster.hurry();
        Ok(id)
    }

    pub(super) fn count_as_submitted(&self) {
        self.submitted_at.lock().get_or_insert_with(Timestamp::now);
    }

    pub(super) async fn was_submitted_at(&self) -> Option<Timestamp> {
        if self.submitted_at.lock().is_none() && self.has_mark("submitted").await {
            self.count_as_submitted();
        }
        *self.submitted_at.lock()
    }

    /// Cancels one task, or all of it. Returns whether Slurm has been told.
    pub async fn cancel(&self, task: Option<&str>) -> bool {
        // A set cancels its array in one go.
        if self.has_mark("cancelled").await {
            return true;
        }
        let name = format!("--name={}", self.name);
        let is_told = self
            .cluster
            .run(
                "scancel",
                &Vec::from_iter([name.as_str()].into_iter().chain(task)),
            )
            .await
            .is_ok();
        if is_told && task.is_none() {
            // Without the mark, each task is cancelled once more.
            let _ = self.mark("cancelled").await;
        }
        self.cluster.hurry();
        is_told
    }

    /// The last that the batch script itself has printed.
    pub(super) async fn last_words(&self) -> String {
        let file = self.directory.join("slurm.out");
        let read = move || {
            mw_text::log::Reader::open(&file).and_then(|log| log.read_before(log.end(), 4096))
        };
        Printed {
            bytes: in_bulk(read)
                .await
                .map(|last| last.bytes)
                .unwrap_or_default(),
            status: None,
        }
        .detail()
    }

    async fn is_known_to_slurm(&self, tasks: Option<usize>) -> bool {
        let mut looks = self.cluster.subscribe();
        let key = (self.name.clone(), tasks.map(|_| 0));
        let is_listed = loop {
            if let Ok(rows) = &looks.next().await.rows {
                break rows.contains_key(&key);
            }
        };
        let taken = self.files(None).taken;
        is_listed || in_bulk(move || taken.exists()).await
    }

    async fn sbatch(&self, spec: &JobSpec, tasks: Option<usize>, mode: &str) -> Result<Printed> {
        let script = self.directory.join("batch.sh");
        let file = script.clone();
        in_bulk(move || files::write(&file, SCRIPT.as_bytes())).await?;
        let mut argv: Vec<OsText> = ["sbatch".to_owned()]
            .into_iter()
            .chain(options(spec))
            .map(OsText::from)
            .collect();
        let output = self
            .directory
            .join("slurm.out")
            .to_string_lossy()
            .replace('%', "%%");
        // Ours come last, and so hold. A second run of a batch job would find no launch.
        let ours = [
            mode.to_owned(),
            "--no-requeue".to_owned(),
            format!("--job-name={}", self.name),
            format!("--output={output}"),
            "--open-mode=append".to_owned(),
        ];
        argv.extend(
            ours.into_iter()
                .chain(tasks.map(|tasks| format!("--array=0-{}", tasks - 1)))
                .map(OsText::from),
        );
        argv.extend([
            script.into(),
            self.tethers.keeper_program.clone().into(),
            ARGUMENT.into(),
            self.directory.clone().into(),
        ]);
        let mut process_env = spec.process_env.clone();
        for name in NOT_OURS_TO_INHERIT {
            process_env.env.remove(&name.into());
        }
        let printed = helper::run(
            &self.tethers,
            Errors::Included,
            argv,
            &process_env,
            SBATCH_TIMEOUT,
        )
        .await?;
        match printed.status {
            Some(0) => { self.cluster.adopt(&process_env); Ok(printed) }
            Some(127) => Err(Error::invalid("there is no `sbatch` on the PATH").hint("run this on a login node, or reach one with a host; `module load slurm` may be needed")),
            _ => Err(Error::invalid(format!("Slurm has refused the job: {}", printed.detail()))),
        }
    }

    async fn mark(&self, name: &str) -> Result<()> {
        let file = self.directory.join(name);
        in_bulk(move || files::write(&file, b"")).await
    }

    async fn has_mark(&self, name: &str) -> bool {
        let file = self.directory.join(name);
        in_bulk(move || file.exists()).await
    }
}

/// What a start's limits ask of Slurm, and then its own options, which beat those.
fn options(spec: &JobSpec) -> Vec<String> {
    let asked = [
        spec.limit
            .map(|limit| format!("--time={}", (limit.duration().as_secs_f64() / 60.0).ceil())),
        spec.limits
            .cpus
            .map(|cpus| format!("--cpus-per-task={}", cpus.ceil())),
        spec.limits
            .memory
            .map(|memory| format!("--mem={}M", memory.0.div_ceil(1 << 20))),
    ];
    asked
        .into_iter()
        .flatten()
        .chain(spec.slurm.iter().flat_map(|slurm| slurm.options.clone()))
        .collect()
}
