//! `mw doctor`: what works on this machine, and how to mend what does not.

use clap::ValueEnum;
use mw_client::launcher;
use mw_client::print::{self, Outcome, Style};
use mw_config::{Config, Live, Projects};
use mw_hosts::{Host, health};
use mw_protocol::remote::{HostView, ListHosts};
use mw_protocol::request::{Deadline, Examine, Remove, SandboxStatus, Start, Status, Wait};
use mw_protocol::{
    Command, Enforcement, Error, ErrorKind, JobSpec, RequestId, Result, Sandbox, words,
};
use serde::Serialize;

use super::App;
use super::hosts::summary;

#[derive(Serialize)]
struct Check {
    name: String,
    health: Health,
    detail: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    Warning,
    Broken,
}

impl Check {
    fn of(name: &str, outcome: Result<String>) -> Self {
        let name = name.to_owned();
        match outcome {
            Ok(detail) => Self {
                name,
                health: Health::Ok,
                detail,
                fix: None,
            },
            Err(error) => Self {
                name,
                health: Health::Broken,
                detail: error.message,
                fix: error.hint,
            },
        }
    }

    fn warning(name: &str, error: Error) -> Self {
        Self {
            health: Health::Warning,
            ..Self::of(name, Err(error))
        }
    }
}

/// Exits 1 if something is broken.
pub fn doctor(app: &mut App) -> Outcome<u8> {
    let roots = app.client.roots.clone();
    let programs = launcher::sibling("mwd").and(launcher::sibling(mw_keeper::PROGRAM));
    let settings = Config::load(&roots.config_file())
        .and(Live::<Projects>::new(roots.projects_file()).current());
    let mut checks = vec![
        Check::of(
            "programs",
            programs.map(|keeper| format!("in {}", keeper.parent().unwrap_or(&keeper).display())),
        ),
        Check::of(
            "settings",
            settings.map(|projects| {
                format!(
                    "in {}, with {}",
                    roots.config.path.display(),
                    words::count(projects.projects.len(), "project")
                )
            }),
        ),
    ];
    match app.client.call(&Status {}) {
        // The other checks could replace it, which would cancel a running turn.
        Ok(status) if status.version != mw_protocol::VERSION => {
            let error = Error::conflict(format!(
                "it is of version {}, and this mw of {}, so it was not examined",
                status.version,
                mw_protocol::VERSION
            ));
            checks.push(Check::warning(
                "daemon",
                error.hint("run `mw daemon restart`; jobs carry on"),
            ));
        }
        Ok(status) => {
            checks.push(Check::of(
                "daemon",
                Ok(format!("version {}, pid {}", status.version, status.pid)),
            ));
            checks.extend(
                status
                    .warnings
                    .into_iter()
                    .map(|warning| Check::warning("daemon", Error::failed(warning))),
            );
            checks.push(Check::of("limits", Ok(enforcement(&status.limits))));
            checks.extend(database(app));
            let trial = status.sandbox.available.then(|| try_a_sandbox(app));
            checks.extend(sandbox(status.sandbox, trial));
            checks.extend(hosts(app));
        }
        Err(error) => checks.push(Check::of("daemon", Err(error))),
    }
    checks.extend(other_agents());
    app.present(&checks, |checks| checks.iter().try_for_each(show))?;
    Ok(checks
        .iter()
        .any(|check| check.health == Health::Broken)
        .into())
}

fn enforcement(
    Enforcement {
        cgroups,
        cpus,
        reason,
    }: &Enforcement,
) -> String {
    match (cgroups, cpus) {
        (true, true) => "each job has a cgroup, and the kernel enforces --memory, --pids and --cpus".to_owned(),
        (true, false) => "each job has a cgroup, and the kernel enforces --memory and --pids. --cpus is not enforced, \
            since systemd does not delegate the cpu controller".to_owned(),
        (false, _) => format!("--memory and --pids are enforced by sampling, and --cpus is not enforced: {}", reason.as_deref().unwrap_or("jobs have no cgroups")),
    }
}

fn database(app: &mut App) -> Vec<Check> {
    let damage = app
        .client
        .call(&Examine {})
        .unwrap_or_else(|error| vec![error]);
    if damage.is_empty() {
        return vec![Check::of("database", Ok("is sound".to_owned()))];
    }
    damage
        .into_iter()
        .map(|error| Check::of("database", Err(error)))
        .collect()
}

/// A host that is out of reach breaks nothing here.
fn hosts(app: &mut App) -> Vec<Check> {
    let check = |host: HostView| match host.error {
        Some(error) => Check::warning("host", error),
        None => Check::of("host", Ok(format!("{}: {}", host.name, summary(&host)))),
    };
    let hosts = app.client.call_if_known(&ListHosts {}, Deadline::Now);
    hosts.map_or_else(
        |error| vec![Check::of("host", Err(error))],
        |hosts| hosts.into_iter().map(check).collect(),
    )
}

fn other_agents() -> impl Iterator<Item = Check> {
    Host::value_variants()
        .iter()
        .filter(|host| host.is_installed())
        .map(|&host| match health::of(host) {
            Ok(health::Health::Well(detail)) => Check::of(host.name(), Ok(detail)),
            Ok(health::Health::Doubtful(doubt)) => Check::warning(host.name(), doubt),
            Ok(health::Health::Broken(error)) => Check::of(host.name(), Err(error)),
            Err(error) => Check::of(host.name(), Err(error.hint("mend that file"))),
        })
}

/// Runs a sandboxed job as any other is run, and removes it again.
fn try_a_sandbox(app: &mut App) -> Result<()> {
    let process_env = mw_client::caller::process_env(Some("/".as_ref()))?;
    let spec = JobSpec {
        sandbox: Some(Sandbox {
            anchor: None,
            ..Sandbox::around(&process_env)
        }),
        ..JobSpec::new(
            Command::Argv(["/bin/sh", "-c", ":"].map(Into::into).into()),
            process_env,
        )
    };
    let jobs = vec![
        app.client
            .call(&Start {
                request_id: RequestId::fresh(),
                spec,
                lingers: true,
            })?
            .job
            .id
            .into(),
    ];
    let wait = Wait {
        jobs: jobs.clone(),
        until: None,
        any: false,
        deadline: Deadline::Never,
    };
    let job = app.client.call(&wait)?.jobs.swap_remove(0);
    app.shown([&job]);
    app.client.call(&Remove {
        jobs,
        ..Remove::default()
    })?;
    match job.state.exit_status() {
        Some(0) => Ok(()),
        _ => Err(Error::failed(format!(
            "a shell in the sandbox {}",
            job.state
        ))),
    }
}

fn sandbox(status: SandboxStatus, trial: Option<Result<()>>) -> Vec<Check> {
    if let Some(reason) = status.reason {
        return vec![Check::of(
            "sandbox",
            Err(Error {
                hint: status.fix,
                ..Error::failed(reason)
            }),
        )];
    }
    let open = "so a running sandbox can use a Unix socket that is created later in a directory that it sees";
    let landlock = match (status.landlock_files, status.landlock_sockets) {
        (true, true) => Check::of(
            "landlock",
            Ok("restricts writes and Unix sockets".to_owned()),
        ),
        (true, false) => Check::warning(
            "landlock",
            Error::failed(format!(
                "this kernel's Landlock does not restrict sockets, {open}"
            )),
        ),
        (false, _) => Check::warning(
            "landlock",
            Error::failed(format!("it is missing or switched off, {open}")),
        ),
    };
    let works = match trial.unwrap_or(Ok(())) {
        Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Denied) => {
            Check::warning(
                "sandbox",
                Error::failed(format!("no job could be started to try it: {error}")),
            )
        }
        outcome => Check::of("sandbox", outcome.map(|()| "works".to_owned())),
    };
    vec![works, landlock]
}

fn show(
    Check {
        name,
        health,
        detail,
        fix,
    }: &Check,
) -> Outcome {
    let mark = match health {
        Health::Ok => Style::Green.paint("✓"),
        Health::Warning => Style::Yellow.paint("!"),
        Health::Broken => Style::Red.paint("✗"),
    };
    print::line(format_args!("{mark} {name:9} {}", words::printable(detail)))?;
    fix.iter().try_for_each(|fix| {
        print::line(format_args!(
            "  {:9} {} {}",
            "",
            Style::Cyan.paint("fix:"),
            words::printable(fix)
        ))
    })
}
