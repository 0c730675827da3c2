//! What a host is told of a job, and who it is told asks. Pure decisions.

use std::path::Path;

use mw_protocol::remote::{Each, Remote};
use mw_protocol::request::Caller;
use mw_protocol::{Grants, JobSpec, Lifetime, OsText, PortChoice, ProcessEnv, Sandbox, Scheduling};
use mw_store::{Record, Starter};

/// An agent is an agent there too, with a conversation for each that it has here.
pub fn caller(record: &Record) -> Caller {
    match record.job().map(|job| &job.started_by) {
        Some(Starter::Agent(name)) => {
            let machine = rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned();
            Caller::Agent {
                name: name.clone(),
                key: format!("ssh:{machine}:{}", record.conversation),
                cwd: None,
            }
        }
        Some(Starter::User) | None => Caller::User {
            terminal: None,
            cwd: "/".into(),
        },
    }
}

/// The start for the host. Of this machine's environment it has only what was asked for by name.
pub fn spec_for_the_host(
    record: &Record,
    spec: &JobSpec,
    remote: &Remote,
    login: &ProcessEnv,
) -> JobSpec {
    let process_env = ProcessEnv {
        cwd: remote.placement.directory.clone(),
        ..login.clone()
    };
    let port = record.job().and_then(|job| job.port);
    JobSpec {
        sandbox: spec
            .sandbox
            .as_ref()
            .map(|here| sandbox(here, remote, record.work.workspace(), &process_env)),
        process_env,
        // The same number there makes the address that a server prints right here too.
        port: port.map(PortChoice::Fixed),
        env: spec
            .env
            .iter()
            .filter(|(name, _)| port.is_none() || name.as_bytes() != b"PORT")
            .cloned()
            .collect(),
        scheduling: Scheduling {
            queue: remote.queue.clone(),
            priority: remote.priority,
            ..Scheduling::default()
        },
        each: spec.each.clone().map(|each| {
            Box::new(Each {
                host: Some(remote.host.clone()),
                ..*each
            })
        }),
        // These are this daemon's business.
        name: None,
        lifetime: Some(Lifetime::Daemon),
        notify: false,
        remote: None,
        given_cwd: None,
        shell: None,
        ..spec.clone()
    }
}

/// A grant of a path is about this machine, so the host gets none. What is protected in the workspace is so in its copy.
fn sandbox(here: &Sandbox, remote: &Remote, workspace: &Path, process_env: &ProcessEnv) -> Sandbox {
    let copy = remote.placement.copy.as_ref();
    let in_the_copy = |paths: &[OsText]| {
        let moved = |path: &OsText| {
            Some(
                copy?
                    .as_path()
                    .join(path.as_path().strip_prefix(workspace).ok()?)
                    .into(),
            )
        };
        paths.iter().filter_map(moved).collect()
    };
    Sandbox {
        anchor: copy
            .cloned()
            .or_else(|| remote.cwd.is_some().then(|| process_env.cwd.clone())),
        grants: Grants {
            hosts: here.grants.hosts.clone(),
            ..Grants::default()
        },
        hidden: in_the_copy(&here.hidden),
        frozen: in_the_copy(&here.frozen),
        ..Sandbox::around(process_env)
    }
}
