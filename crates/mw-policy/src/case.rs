//! One line that is to be judged, and everything that judging it finds.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::act::Act;
use crate::places::Places;
use crate::{
    Needs, Obstacles, PermissionRequest, Policy, Reading, Verdict, exits, interactive, line,
};

/// A line, with the policy that it is judged by.
#[derive(Serialize, Deserialize)]
pub struct Case {
    pub policy: Policy,
    pub line: String,
    pub purpose: Purpose,
}

/// What an agent wants to do with a line.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Run it in the foreground.
    Call,
    /// Start it as a job.
    Job,
    /// Run it in the sandbox, with these declared exits. Their paths are absolute.
    Sandboxed(Vec<PermissionRequest>),
    /// Type it into a job with this tool, where it may reach a shell.
    Typed { tool: String },
    /// Use this tool on a job of its own, in a way that adds nothing to what it was allowed. There is no line.
    OwnJob { tool: String },
}

/// What a line may do, and whether it is allowed to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Judgement {
    /// Outside the sandbox there are no exits, and only the verdict counts.
    pub needs: Needs,
    pub obstacles: Obstacles,
    /// The first of its programs that is run to be typed into.
    pub terminal_reader: Option<String>,
    /// The files, as opposed to directories, that it is seen to write.
    #[serde(with = "crate::any_path")]
    pub files_written: Vec<PathBuf>,
    /// It can change nothing but those files.
    pub is_fully_known: bool,
}

impl Case {
    /// Judges the line in this process. A daemon must do that only for [`Reading::Unread`].
    pub fn judge(&self, reading: Reading) -> Judgement {
        let Self {
            policy,
            line,
            purpose,
        } = self;
        let places = &Places::new(&policy.setting);
        let steps = &line::steps(line, reading, places, &policy.setting);
        let needs = match purpose {
            Purpose::Call => policy.call(steps, places).into(),
            Purpose::Job => policy.job(steps, places).into(),
            // The sandbox would hold it, but the user's rules could not be checked.
            Purpose::Sandboxed(_) if reading == Reading::Unread => {
                policy.call(steps, places).into()
            }
            Purpose::Sandboxed(declared) => policy.needs_of(steps, declared.clone(), places),
            Purpose::Typed { tool } => policy.job_control(tool, steps, places).into(),
            Purpose::OwnJob { tool } => policy.own_job_control(tool, places).into(),
        };
        Judgement {
            needs,
            obstacles: Obstacles::of(steps, places),
            terminal_reader: interactive::terminal_reader(line, steps),
            files_written: exits::files_written(steps),
            is_fully_known: steps
                .iter()
                .flat_map(|step| &step.acts)
                .all(has_known_effects),
        }
    }
}

impl From<Verdict> for Needs {
    fn from(verdict: Verdict) -> Self {
        Self {
            exits: Vec::new(),
            is_for_the_user: false,
            not_for_jobs: None,
            verdict,
        }
    }
}

fn has_known_effects(act: &Act) -> bool {
    matches!(
        act,
        Act::Read(_) | Act::Search(_) | Act::Meet(_) | Act::Write(_)
    )
}
