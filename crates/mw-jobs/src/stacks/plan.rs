//! What one `up` is to do. It is complete without the stack's file, and is stored until it has been done.

use std::path::{Path, PathBuf};

use mw_config::Roots;
use mw_protocol::{
    Context, ConversationId, HumanDuration, JobId, JobSpec, Kind, OsText, RequestId, Result,
    StackEntry,
};
use mw_sys::process::ProcessId;
use serde::{Deserialize, Serialize};

use crate::best_effort::discard;

/// The steps of one `up`.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub(super) request: RequestId,
    pub(super) workspace: OsText,
    pub(super) conversation: ConversationId,
    /// The name of the agent that has asked, if it was one.
    pub(super) agent: Option<String>,
    /// The daemon that has made it. After a reboot nobody expects it to go on.
    pub(super) made_by: Option<ProcessId>,
    pub(super) warnings: Vec<String>,
    /// Each comes after those that it needs.
    pub steps: Vec<Step>,
}

/// What is to be done about one entry.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub(super) name: String,
    pub(super) entry: StackEntry,
    pub spec: JobSpec,
    /// How long it may take to come up.
    pub(super) timeout: Option<HumanDuration>,
    /// The entry's newest job when the plan was made.
    pub(super) latest: Option<JobId>,
    /// That job will do, so nothing is started.
    pub is_kept: bool,
    /// Why it is not to be taken after all.
    pub(super) skipped: Option<String>,
    /// What an agent would have typed to do the same.
    #[serde(skip)]
    pub lines: Vec<String>,
}

impl Step {
    pub(super) fn is_task(&self) -> bool {
        self.spec.kind == Kind::Job
    }
}

impl Plan {
    /// The plans that earlier daemons have left since the last boot. Other files are removed.
    pub(super) fn stored(roots: &Roots) -> Vec<Self> {
        let mut plans = Vec::new();
        for file in std::fs::read_dir(roots.plans_dir())
            .into_iter()
            .flatten()
            .flatten()
        {
            let plan = Self::read(&file.path());
            match plan.filter(|plan| plan.made_by.is_some_and(ProcessId::is_of_this_boot)) {
                Some(plan) => plans.push(plan),
                None => discard(file.path()),
            }
        }
        plans
    }

    /// Notes in a stored plan that these steps are not to be taken, so that the next daemon does not take them.
    pub(super) fn skip_stored(file: &Path, names: &[String], reason: &str) -> Result<()> {
        let Some(mut plan) = Self::read(file) else {
            return Ok(());
        };
        for step in plan
            .steps
            .iter_mut()
            .filter(|step| names.contains(&step.name))
        {
            step.skipped = Some(reason.to_owned());
        }
        mw_config::replace_file(file, &serde_json::to_vec(&plan).cannot("encode the plan")?)
    }

    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    /// A file that a crash has cut short is no JSON, and its client asks again.
    pub(super) fn store(&self, roots: &Roots) -> Result<()> {
        crate::files::write(
            &self.file(roots),
            &serde_json::to_vec(self).cannot("encode the plan")?,
        )
    }

    pub(super) fn file(&self, roots: &Roots) -> PathBuf {
        // A client chooses the request's id, which must not be able to name another directory.
        let name: String = self
            .request
            .0
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(64)
            .collect();
        roots.plans_dir().join(name + ".json")
    }

    /// The same for every daemon that carries the plan out, so that the step starts one job.
    pub(super) fn request_for(&self, step: &Step) -> RequestId {
        RequestId(format!("{}:{}", self.request.0, step.name))
    }
}
