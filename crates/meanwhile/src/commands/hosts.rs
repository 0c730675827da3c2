//! `mw hosts`: the other machines that jobs can run on.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;

use mw_client::caller;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::remote::{AddHost, Added, CommandOnHost, HostView, ListHosts, RemoveHost};
use mw_protocol::{Context, Error, OsText, words};

use super::{App, stdin};
use crate::cli::HostsChange;

pub fn hosts(app: &mut App, change: Option<HostsChange>) -> Outcome {
    match change {
        None => list(app),
        Some(HostsChange::Add {
            name,
            agents,
            ssh_config,
            yes,
        }) => {
            let find = |file: std::path::PathBuf| {
                file.canonicalize()
                    .map(OsText::from)
                    .cannot(format_args!("find {}", file.display()))
            };
            add(
                app,
                AddHost {
                    name,
                    agents,
                    ssh_config: ssh_config.map(find).transpose()?,
                    may_install: yes,
                    process_env: caller::process_env(Some("/".as_ref()))?,
                },
            )
        }
        Some(HostsChange::Exec { name, arguments }) => {
            let with_a_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
            let argv = app.client.call(&CommandOnHost {
                name,
                arguments,
                with_a_terminal,
            })?;
            Err(Error::because(
                "run ssh",
                Command::new("ssh").args(argv.iter().skip(1)).exec(),
            )
            .into())
        }
        Some(HostsChange::Remove { name, force }) => {
            app.client.call(&RemoveHost {
                name: name.clone(),
                force,
            })?;
            app.present(&serde_json::json!({ "removed": name }), |_| {
                print::line(format_args!("Removed {name}."))
            })
        }
    }
}

fn list(app: &mut App) -> Outcome {
    let hosts = app.client.call(&ListHosts {})?;
    app.present(&hosts, |hosts| {
        if hosts.is_empty() {
            return print::line(
                "No hosts. `mw hosts add NAME` adds a machine that `ssh NAME` reaches.",
            );
        }
        hosts.iter().try_for_each(show)
    })
}

fn add(app: &mut App, mut request: AddHost) -> Outcome {
    loop {
        match app.client.call(&request)? {
            Added::Host(host) => return app.present(&host, show),
            Added::NeedsPrograms(lack)
                if io::stdin().is_terminal()
                    && stdin::agrees(&format!(
                        "{lack}. Copy meanwhile's three programs to ~/.local/lib/meanwhile there?"
                    ))? =>
            {
                request.may_install = true;
            }
            Added::NeedsPrograms(lack) => return Err(Error::conflict(lack)
                .hint(
                    "add --yes to copy meanwhile's three programs to ~/.local/lib/meanwhile there",
                )
                .into()),
        }
    }
}

fn show(host: &HostView) -> Outcome {
    let mark = if host.reachable {
        Style::Green.paint("✓")
    } else {
        Style::Red.paint("✗")
    };
    print::line(format_args!("{mark} {}: {}", host.name, summary(host)))?;
    let problem = host
        .error
        .iter()
        .flat_map(|error| [Some(&error.message), error.hint.as_ref()]);
    problem
        .flatten()
        .try_for_each(|line| print::line(format_args!("  {}", words::printable(line))))
}

pub fn summary(host: &HostView) -> String {
    let state = host
        .version
        .as_ref()
        .map_or("unreachable".to_owned(), |version| {
            format!("connected, mw {version}")
        });
    let users = if host.agents {
        "agents may use it"
    } else {
        "not for agents"
    };
    format!(
        "{state}, {}, {users}",
        words::count(host.unfinished_jobs, "unfinished job")
    )
}
