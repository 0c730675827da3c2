//! What keeps a line from being an agent's job, whatever the mode and the rules.

use serde::{Deserialize, Serialize};

use crate::act::{Act, Hazard, Step};
use crate::places::Places;
use crate::resolve;

/// The first obstacle under each of three standards. Each completes the sentence "It …".
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Obstacles {
    /// For a job that no person has agreed to, and for every sandboxed one.
    pub unasked: Option<String>,
    /// For a job of our own agent that a person agrees to. That may use containers and `.env` files.
    pub despite_consent: Option<String>,
    /// For a job without a terminal, which could not work.
    pub needs_a_terminal: Option<String>,
}

impl Obstacles {
    pub(crate) fn of(steps: &[Step], places: &Places) -> Self {
        let mut obstacles = Self::default();
        for act in steps.iter().flat_map(|step| &step.acts) {
            let Some(reason) = reason_against(act, places) else {
                continue;
            };
            let yields_to_consent = match act {
                Act::NotForJobs(hazard, _) => *hazard == Hazard::Containers,
                Act::Read(path) | Act::Meet(path) => places.is_an_env_file(&resolve(path)),
                _ => false,
            };
            if matches!(act, Act::NotForJobs(Hazard::Password, _)) {
                obstacles.needs_a_terminal.get_or_insert(reason.clone());
            }
            if !yields_to_consent {
                obstacles.despite_consent.get_or_insert(reason.clone());
            }
            obstacles.unasked.get_or_insert(reason);
        }
        obstacles
    }
}

fn reason_against(act: &Act, places: &Places) -> Option<String> {
    match act {
        Act::NotForJobs(_, reason) => Some(reason.clone()),
        Act::Read(path) | Act::Meet(path) if places.is_masked(&resolve(path)) => {
            Some(format!("reads the masked file {}", path.display()))
        }
        Act::Write(path) => {
            let path = resolve(path);
            let is_key =
                places.is_masked(&path) && !places.is_workspace(&path) && !path.starts_with("/dev");
            (places.runs_later(&path) || is_key)
                .then(|| format!("edits {}, which takes effect later", path.display()))
        }
        _ => None,
    }
}
