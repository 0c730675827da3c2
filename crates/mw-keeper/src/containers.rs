//! The containers that a job has started. They are children of their engine, so no signal to the job's processes ends them.
//!
//! They are found in two ways. A command that names an engine gets a **stand-in** for it at the
//! front of its `PATH`, which labels each new container and records the call. And when a stop
//! begins, the job's processes are searched for engines' clients, and for podman's monitors.

mod command_line;
mod stand_in;

use std::time::Duration;

use mw_protocol::{OsText, words};
use mw_sys::process::{self, ProcessId, Stat};

use self::command_line::Request;
pub use self::command_line::names_an_engine;
pub use self::stand_in::{install_stand_ins, remove_stand_ins, run_stand_in};
use crate::control::Launch;
use crate::errands::{Errand, Invocation};

/// The process that podman keeps beside each container.
pub(crate) const PODMAN_MONITOR: &str = "conmon";
/// What an engine gets to answer, on top of its containers' grace period.
const ENGINE_TIME: Duration = Duration::from_secs(20);
/// Each costs a stop two commands, and perhaps a note.
const MAX_GROUPS: usize = 8;
/// Stops the containers that the engine's call in `$@` lists, and fails if any is listed after that.
/// `$0` is the grace period in seconds, or empty to stop nothing. `$MW_FILTERS` has a word on each line.
const STOP_SCRIPT: &str = r#"
running() { "$@" ps -q --no-trunc $MW_FILTERS; }
set -f
IFS='
'
ids=$(running "$@") || exit
[ -n "$ids" ] || exit 0
[ -n "$0" ] && "$@" stop -t "$0" $ids
ids=$(running "$@") && [ -z "$ids" ]
"#;

/// What is to be done about a job's containers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    /// Stop them, with this grace period.
    Graceful(Duration),
    /// Kill what is left, and report a failure.
    Final,
    /// Only report those that run, since the job has ended by itself.
    Look,
}

/// What is known of one job's containers.
#[derive(Default)]
pub(crate) struct Containers {
    groups: Vec<Group>,
    /// The clients whose containers cannot be found.
    untraced: Vec<String>,
}

/// Containers that one command can stop.
struct Group {
    /// The engine or compose, with its global options.
    client: Invocation,
    selection: Selection,
}

#[derive(PartialEq)]
enum Selection {
    /// Those that these filters of `ps` match.
    Filters(Vec<String>),
    /// These services of a compose project, or all of them.
    Services {
        names: Vec<String>,
        is_detached: bool,
    },
}

impl Containers {
    /// Those that a job's processes tell of. Parents come before their children.
    pub fn among(processes: &[Stat], keeper: ProcessId) -> Self {
        let (mut found, mut below_a_client, mut monitored) =
            (Self::default(), Vec::new(), Vec::new());
        for stat in processes {
            let (is_a_monitor, is_covered) = (
                stat.comm == PODMAN_MONITOR,
                below_a_client.contains(&stat.ppid),
            );
            let arguments = process::arguments(stat.pid as u32);
            if is_a_monitor {
                let id = arguments.iter().skip_while(|word| *word != "-c").nth(1);
                monitored.extend(
                    id.zip(invocation_of(stat, &["podman".to_owned()]))
                        .map(|(id, podman)| (format!("id={id}"), podman)),
                );
            } else if is_covered {
                below_a_client.push(stat.pid);
            } else if command_line::parse(&arguments).is_some() {
                below_a_client.push(stat.pid);
                match invocation_of(stat, &arguments) {
                    Some(call) => found.add(call, keeper),
                    // It runs as another user, as under sudo.
                    None => found.untraced.push(process::describe(stat)),
                }
            }
        }
        if let Some((_, podman)) = monitored.first() {
            let client = Invocation {
                cwd: "/".into(),
                ..podman.clone()
            };
            let filters = monitored.into_iter().map(|(filter, _)| filter).collect();
            found.groups.push(Group {
                client,
                selection: Selection::Filters(filters),
            });
            found
                .untraced
                .retain(|client| !client.starts_with("podman "));
        }
        found
    }

    /// Adds those that the stand-ins have recorded.
    pub fn add_recorded(&mut self, launch: &Launch, keeper: ProcessId) {
        for call in stand_in::recorded(launch) {
            self.add(call, keeper);
        }
    }

    /// The commands that carry out a pass.
    pub fn errands(&self, pass: Pass) -> Vec<Errand> {
        let by_label: Vec<Group> = self
            .groups
            .iter()
            .filter_map(Group::without_its_files)
            .collect();
        by_label
            .iter()
            .chain(&self.groups)
            .filter_map(|group| group.errand(pass))
            .collect()
    }

    /// Notes about containers that may run on, whatever the errands achieve.
    pub fn doubts(&self, was_stopped: bool) -> Vec<String> {
        let untraced = self.untraced.first().filter(|_| was_stopped).map(|client| {
            format!("a container may be left, since meanwhile cannot tell which one {} started; a stop command can end it", words::quoted(client))
        });
        let of_compose = self.groups.iter().find_map(|group| match &group.selection {
            Selection::Services { is_detached: true, .. } if !was_stopped => Some(
                "it has left compose's containers running; to have them stop with the job, run compose as a service, without -d",
            ),
            Selection::Services { names, .. } if was_stopped && !names.is_empty() => Some(
                "only the compose services that it named were stopped, so a container that they depend on may be left",
            ),
            _ => None,
        });
        untraced
            .into_iter()
            .chain(of_compose.map(String::from))
            .collect()
    }

    fn add(&mut self, mut call: Invocation, keeper: ProcessId) {
        let arguments: Vec<String> = call.argv.iter().map(OsText::to_string).collect();
        let Some((client_length, request)) = command_line::parse(&arguments) else {
            return;
        };
        let (label, described) = (
            stand_in::label(keeper),
            words::shorten(&arguments.join(" "), 120),
        );
        let selection = match request {
            Request::Create { .. } if arguments.contains(&label) => {
                Selection::Filters(vec![format!("label={label}")])
            }
            Request::Create {
                name: Some(name), ..
            } => by_names(&[name]),
            Request::Start { names } if !names.is_empty() => by_names(&names),
            Request::Compose {
                services,
                is_detached,
            } => Selection::Services {
                names: services,
                is_detached,
            },
            Request::Create { name: None, .. } | Request::Start { .. } => {
                return self.untraced.push(described);
            }
        };
        call.argv.truncate(client_length);
        if matches!(selection, Selection::Filters(_)) {
            // The job's own directory may have been deleted.
            call.cwd = "/".into();
        }
        let is_the_same = |group: &Group| {
            group.selection == selection
                && group.client.cwd == call.cwd
                && command_line::is_the_same_client(&group.client.argv, &call.argv)
        };
        if self.groups.iter().any(is_the_same) {
            return;
        }
        if self.groups.len() == MAX_GROUPS {
            return self.untraced.push(described);
        }
        self.groups.push(Group {
            client: call,
            selection,
        });
    }
}

impl Group {
    /// Compose cannot stop a project whose directory has been deleted. The engine still finds it by a label, if its file was in that directory.
    fn without_its_files(&self) -> Option<Self> {
        let directory = self.client.cwd.to_string();
        let directory = directory.trim_end_matches(" (deleted)");
        let is_lost = matches!(self.selection, Selection::Services { .. })
            && !self.client.cwd.as_path().exists();
        let engine = command_line::program_of(&self.client.argv);
        is_lost.then(|| Self {
            client: Invocation {
                argv: vec![engine.trim_end_matches("-compose").into()],
                cwd: "/".into(),
                env: self.client.env.clone(),
            },
            selection: Selection::Filters(vec![format!(
                "label=com.docker.compose.project.working_dir={directory}"
            )]),
        })
    }

    fn errand(&self, pass: Pass) -> Option<Errand> {
        let grace = match pass {
            Pass::Graceful(grace) => grace,
            Pass::Final | Pass::Look => Duration::ZERO,
        };
        let seconds = grace.as_secs_f64().ceil().to_string();
        let mut invocation = self.client.clone();
        let program = command_line::program_of(&self.client.argv);
        match &self.selection {
            Selection::Filters(filters) => {
                let seconds = if pass == Pass::Look { "" } else { &seconds };
                invocation.argv.splice(
                    ..0,
                    ["/bin/sh", "-c", STOP_SCRIPT, seconds].map(OsText::from),
                );
                let filters: Vec<String> = filters
                    .iter()
                    .map(|filter| format!("--filter\n{filter}"))
                    .collect();
                invocation
                    .env
                    .push(("MW_FILTERS".into(), filters.join("\n").into()));
            }
            Selection::Services { .. } if pass == Pass::Look => return None,
            Selection::Services { names, .. } => {
                invocation
                    .argv
                    .extend(["stop", "-t", &seconds].map(OsText::from));
                invocation.argv.extend(names.iter().map(OsText::from));
            }
        }
        let on_failure: Option<Box<dyn FnOnce(String) -> String>> = match pass {
            Pass::Graceful(_) => None,
            Pass::Final => Some(Box::new(move |how| {
                format!("a container may be left: the attempt to stop it with {program} {how}")
            })),
            Pass::Look => Some(Box::new(move |_| {
                format!("a container that it started with {program} may be left running")
            })),
        };
        Some(Errand {
            invocation,
            time_limit: grace + ENGINE_TIME,
            is_logged: false,
            on_failure,
        })
    }
}

/// A name filter is a regex, in which a container's name can have only the dot that is special.
fn by_names(names: &[String]) -> Selection {
    let filter = |name: &String| format!("name=^{}$", name.replace('.', r"\."));
    Selection::Filters(names.iter().map(filter).collect())
}

fn invocation_of(stat: &Stat, arguments: &[String]) -> Option<Invocation> {
    let (cwd, mut env) = process::surroundings(stat)?;
    // With these, podman takes itself for the copy that it has started inside its user namespace.
    env.retain(|(name, _)| {
        !name.as_bytes().starts_with(b"_CONTAINERS_") && !name.as_bytes().starts_with(b"_OCI_")
    });
    Some(Invocation {
        argv: arguments.iter().map(OsText::from).collect(),
        cwd: cwd.into(),
        env,
    })
}
