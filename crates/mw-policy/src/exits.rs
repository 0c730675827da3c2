//! In the sandbox nothing needs judging but the ways out of it. They are declared by the model, or
//! predicted from the line. A wrong prediction opens nothing: the command just fails inside.

use std::fmt;
use std::path::{Path, PathBuf};

use mw_protocol::Grants;
use serde::{Deserialize, Serialize};

use crate::act::{Act, Step};
use crate::places::{Places, among};
use crate::programs::is_powerful_socket;
use crate::url::host_of;
use crate::{Policy, Verdict, any_path, resolve};

const FETCHERS: &str = "curl wget http https xh aria2c";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PermissionRequest {
    Write(#[serde(with = "any_path")] PathBuf),
    Host(String),
    Network,
    Socket(#[serde(with = "any_path")] PathBuf),
    /// A path, or a variable as `$NAME`.
    Unmask(#[serde(with = "any_path")] PathBuf),
    /// No sandbox at all.
    Outside,
    /// It opens nothing, but what this command destroys in the project is gone for good.
    Discard(String),
}

impl fmt::Display for PermissionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(path) => write!(f, "write to {}", path.display()),
            Self::Host(host) => write!(f, "connect to {host}"),
            Self::Network => f.write_str("use the whole network, and this machine's localhost"),
            Self::Socket(path) => write!(f, "use the socket {}", path.display()),
            Self::Unmask(path) => write!(f, "see the masked {}", path.display()),
            Self::Discard(command) => write!(f, "throw work away with {command}"),
            Self::Outside => f.write_str("run outside the sandbox, with your full rights"),
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub exits: Vec<PermissionRequest>,
    /// More rights, a masked file or one that runs code later: no reviewer may allow these.
    pub is_for_the_user: bool,
    /// The first exit that no job may have.
    pub not_for_jobs: Option<PermissionRequest>,
    /// By the user's own rules.
    pub verdict: Verdict,
}

/// The files, as opposed to directories, that these steps are seen to write.
pub(crate) fn files_written(steps: &[Step]) -> Vec<PathBuf> {
    let acts = steps
        .iter()
        .filter(|step| {
            step.words
                .first()
                .is_none_or(|program| program.text != "mkdir")
        })
        .flat_map(|step| &step.acts);
    acts.filter_map(|act| {
        if let Act::Write(path) = act {
            Some(resolve(path))
        } else {
            None
        }
    })
    .collect()
}

impl Policy {
    /// What a file tool needs beyond the sandbox. It needs no mount, and so may create exactly this file.
    pub fn needs_of_file(&self, path: &Path, writes: bool) -> Needs {
        let (places, path) = (Places::new(&self.setting), resolve(path));
        let act = if writes {
            Act::Write(path.clone())
        } else {
            Act::Read(path.clone())
        };
        let is_inside = places.is_workspace_or_granted(&path);
        let exit = match writes {
            _ if places.is_masked(&path) => Some(PermissionRequest::Unmask(path)),
            true if places.runs_later(&path) || !is_inside => Some(PermissionRequest::Write(path)),
            _ => None,
        };
        self.weigh(
            exit.into_iter().collect(),
            &[Step {
                acts: vec![act],
                ..Step::default()
            }],
            &places,
        )
    }

    pub(crate) fn needs_of(
        &self,
        steps: &[Step],
        declared: Vec<PermissionRequest>,
        places: &Places,
    ) -> Needs {
        let mut exits: Vec<PermissionRequest> = declared
            .into_iter()
            .map(|exit| match exit {
                PermissionRequest::Write(path) => PermissionRequest::Write(resolve(&path)),
                PermissionRequest::Socket(path) => PermissionRequest::Socket(resolve(&path)),
                PermissionRequest::Unmask(path) if path.is_absolute() => {
                    PermissionRequest::Unmask(resolve(&path))
                }
                other => other,
            })
            .collect();
        exits.retain(|exit| match exit {
            PermissionRequest::Write(path) => !self.may_write(path, places),
            PermissionRequest::Unmask(path) => !self
                .setting
                .grants
                .unmask
                .iter()
                .any(|granted| path == Path::new(granted)),
            _ => true,
        });
        let declared = exits.clone();
        let is_opened = |path: &Path| {
            declared.iter().any(
                |exit| matches!(exit, PermissionRequest::Write(opened) if path.starts_with(opened)),
            )
        };
        let has_socket = declared
            .iter()
            .any(|exit| matches!(exit, PermissionRequest::Socket(_)));
        for act in steps.iter().flat_map(|step| &step.acts) {
            if let Act::Discard(command) = act {
                exits.push(PermissionRequest::Discard(command.clone()));
            }
        }
        for step in steps.iter().filter(|step| !step.is_guess) {
            exits.extend(hosts(step).map(PermissionRequest::Host));
            for act in &step.acts {
                exits.extend(match act {
                    Act::Read(path) | Act::Write(path)
                        if self.is_covered(&resolve(path), places) =>
                    {
                        Some(PermissionRequest::Unmask(resolve(path)))
                    }
                    Act::Fetch(host) => Some(PermissionRequest::Host(host.clone())),
                    Act::NotForJobs(..) if !has_socket => Some(PermissionRequest::Outside),
                    _ => None,
                });
                if let Act::Write(path) = act
                    && let path = resolve(path)
                    && !self.may_write(&path, places)
                    && !is_opened(&path)
                {
                    exits.push(opening_for(path, places));
                }
            }
        }
        // The home directory itself is never writable inside.
        let home = resolve(&self.setting.home);
        if exits.iter().any(|exit| {
            *exit == PermissionRequest::Outside
                || matches!(exit, PermissionRequest::Write(path) if home.starts_with(path))
        }) {
            exits = vec![PermissionRequest::Outside];
        }
        let has_network = exits.contains(&PermissionRequest::Network);
        exits.retain(|exit| !matches!(exit, PermissionRequest::Host(host) if has_network || is_granted(&self.setting.grants, host)));
        self.weigh(exits, steps, places)
    }

    fn weigh(&self, mut exits: Vec<PermissionRequest>, steps: &[Step], places: &Places) -> Needs {
        exits.sort();
        exits.dedup();
        let is_guarded = |exit: &&PermissionRequest| match exit {
            PermissionRequest::Write(path) => {
                places.runs_later(path) || places.is_masked(path) || places.has_guarded_below(path)
            }
            PermissionRequest::Socket(path) => {
                is_powerful_socket(&path.to_string_lossy()) || places.is_masked(path)
            }
            PermissionRequest::Unmask(_) => true,
            PermissionRequest::Host(_)
            | PermissionRequest::Network
            | PermissionRequest::Discard(_)
            | PermissionRequest::Outside => false,
        };
        let not_for_jobs = exits.iter().find(is_guarded).cloned();
        Needs {
            is_for_the_user: not_for_jobs.is_some() || exits.contains(&PermissionRequest::Outside),
            not_for_jobs,
            verdict: self.by_rules(steps, places),
            exits,
        }
    }

    /// A sandbox has a `/proc` and a `/dev` of its own, and what does not exist has no mask.
    fn is_covered(&self, path: &Path, places: &Places) -> bool {
        places.is_masked(path)
            && path.exists()
            && !path.starts_with("/proc")
            && !path.starts_with("/dev")
    }

    fn may_write(&self, path: &Path, places: &Places) -> bool {
        let setting = &self.setting;
        let is_real = places.is_workspace_or_granted(path);
        let is_temporary = ["/tmp", "/var/tmp", "/dev"]
            .iter()
            .any(|own| path.starts_with(own))
            && !path.starts_with(resolve(&setting.home));
        if is_real {
            !places.runs_later(path)
        } else {
            is_temporary || setting.caches.iter().any(|cache| path.starts_with(cache))
        }
    }
}

/// Only what exists can be mounted, so for a new file that is the nearest directory above it.
fn opening_for(path: PathBuf, places: &Places) -> PermissionRequest {
    match path.ancestors().find(|place| place.exists()) {
        Some(place) if place != path && !places.is_workspace(place) => {
            PermissionRequest::Write(place.to_owned())
        }
        _ => PermissionRequest::Write(path),
    }
}

fn is_granted(grants: &Grants, host: &str) -> bool {
    let (name, port) = host
        .rsplit_once(':')
        .and_then(|(name, port)| Some((name, port.parse().ok()?)))
        .unwrap_or((host, 443));
    grants.admits(name, port)
}

/// Those of the URLs that a command is sure to fetch.
fn hosts(step: &Step) -> impl Iterator<Item = String> {
    let name = step
        .words
        .first()
        .and_then(|program| program.text.rsplit('/').next())
        .unwrap_or_default();
    let fetches = among(name, FETCHERS)
        || (name == "git"
            && step
                .words
                .iter()
                .any(|word| among(&word.text, "clone fetch pull push ls-remote")));
    step.words
        .iter()
        .filter(move |word| fetches && word.known)
        .filter_map(|word| host_of(&word.text))
}
