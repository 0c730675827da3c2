//! `mw setup`: gives another agent our jobs.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use mw_client::print::{self, Outcome, Style};
use mw_config::Config;
use mw_hosts::Host;
use mw_hosts::plan::{self, Change, Goal};
use mw_protocol::{Error, Result, words};
use serde_json::json;

use super::{App, stdin};
use crate::cli::Setup;

/// Every agent is planned before any is changed, so one file that cannot be parsed changes nothing.
pub fn setup(app: &App, options: &Setup) -> Outcome {
    let installed = || {
        Host::value_variants()
            .iter()
            .copied()
            .filter(|host| host.is_installed())
            .collect()
    };
    let hosts: Vec<Host> = options.agent.map_or_else(installed, |host| vec![host]);
    if hosts.is_empty() && options.remove {
        print::note("No other agent is installed, so there is nothing to remove.");
    } else if hosts.is_empty() {
        return Err(Error::invalid(
            "found none of Claude Code, Codex, pi, opencode and Gemini CLI",
        )
        .hint("name one, as in `mw setup codex`")
        .into());
    }
    if options.allow_reading && !hosts.contains(&Host::Claude) {
        return Err(Error::invalid("--allow-reading is only for Claude Code").into());
    }
    let plan = |host| {
        let is_kept =
            plan::current(host)? == Goal::Installed { sandboxed: true } && !options.no_sandbox;
        let goal = if options.remove {
            Goal::Removed
        } else {
            Goal::Installed {
                sandboxed: options.sandbox || is_kept,
            }
        };
        Ok((host, goal, changes_for(host, goal, options)?))
    };
    let mut has_changed = false;
    for (host, goal, mut changes) in hosts.into_iter().map(plan).collect::<Result<Vec<_>>>()? {
        if !app.json {
            describe(host, goal, &changes)?;
        }
        let agreed = if options.dry_run || changes.is_empty() {
            None
        } else if options.yes {
            Some(goal)
        } else {
            ask(goal)?
        };
        if let Some(agreed) = agreed {
            if agreed != goal {
                changes = changes_for(host, agreed, options)?;
            }
            changes.iter().try_for_each(Change::apply)?;
            has_changed = true;
            print::note(format_args!(
                "Done. It takes effect when {} next starts.",
                host.name()
            ));
            if host == Host::Claude && !options.remove {
                offer_reading(options)?;
            }
        } else if !changes.is_empty() {
            print::note("Nothing was changed.");
        }
        if app.json {
            let files: Vec<_> = changes
                .iter()
                .map(|change| change.path.to_string_lossy())
                .collect();
            print::json(
                &json!({"agent": host.name(), "files": files, "changed": agreed.is_some()}),
            )?;
        }
    }
    offer_auto_queue(app, options, has_changed)
}

fn changes_for(host: Host, goal: Goal, options: &Setup) -> Result<Vec<Change>> {
    let mut changes = plan::changes(host, goal)?;
    if host == Host::Claude && options.allow_reading {
        changes.extend(plan::reading_rules(true)?);
    }
    Ok(changes)
}

fn offer_reading(options: &Setup) -> Result<()> {
    // Settings that cannot be parsed matter only to someone who asks for the rules.
    let Some(rules) = plan::reading_rules(true)
        .ok()
        .filter(|rules| !rules.is_empty())
    else {
        return Ok(());
    };
    let offer = "Claude Code asks you even before it lists, reads or waits for jobs.";
    if options.yes {
        print::note(format_args!(
            "{offer} `mw setup claude --allow-reading` allows those."
        ));
    } else if agrees(&format!("{offer}\nAllow those in its settings.json?"))? {
        rules.iter().try_for_each(Change::apply)?;
    }
    Ok(())
}

fn agrees(question: &str) -> Result<bool> {
    Ok(matches!(
        &*stdin::answer_to(&format!("{question} [y]es, [n]o: "))?.to_lowercase(),
        "y" | "yes"
    ))
}

/// Sets `queue.auto` if that was asked for, or if the user agrees to it now.
fn offer_auto_queue(app: &App, options: &Setup, has_changed: bool) -> Outcome {
    let file = app.client.roots.config_file();
    if options.dry_run
        || options.remove
        || !(options.auto_queue || has_changed)
        || Config::load(&file).map_or(!options.auto_queue, |config| config.queue.auto)
    {
        return Ok(());
    }
    let offer = "Your agents' builds and test runs can take turns, so that together they do not overload this machine.";
    if !options.auto_queue {
        if options.yes {
            print::note(format_args!(
                "{offer} `mw setup --auto-queue` switches that on."
            ));
            return Ok(());
        }
        if !agrees(&format!("{offer}\nSwitch that on?"))? {
            return Ok(());
        }
    }
    mw_config::set_key(&file, "queue.auto", "true")?;
    print::note(format_args!("queue.auto is now on, in {}.", file.display()));
    Ok(())
}

fn describe(host: Host, goal: Goal, changes: &[Change]) -> Outcome {
    let name = Style::Bold.paint(host.name());
    if changes.is_empty() {
        return print::line(format_args!(
            "{name}: {}",
            if goal == Goal::Removed {
                "not set up"
            } else {
                "set up already"
            }
        ));
    }
    print::line(format_args!("{name}:"))?;
    for Change {
        path,
        before,
        after,
        is_ours,
    } in changes
    {
        let verb = match (before, after) {
            (None, _) => "create",
            (_, None) => "remove",
            _ => "change",
        };
        print::line(format_args!(
            "  {verb} {}",
            words::one_line(&path.to_string_lossy())
        ))?;
        // Without context, since the lines around ours may hold the user's keys.
        let [before, after] =
            [before, after].map(|text| Vec::from_iter(text.as_deref().unwrap_or_default().lines()));
        let diff = similar::TextDiff::from_slices(&before, &after);
        for line in diff
            .iter_all_changes()
            .filter(|line| !is_ours && line.tag() != similar::ChangeTag::Equal)
        {
            let style = if line.tag() == similar::ChangeTag::Insert {
                Style::Green
            } else {
                Style::Red
            };
            print::line(style.paint(&format!(
                "    {}{}",
                line.tag(),
                words::printable(line.value().trim_end())
            )))?;
        }
    }
    let Goal::Installed { sandboxed } = goal else {
        return Ok(());
    };
    print::line(
        "  A job can wake it. A server, `&` or a sleep loop in its own shell is refused once, with advice to use a job.",
    )?;
    host.remarks()
        .iter()
        .try_for_each(|remark| print::line(format_args!("  {remark}")))?;
    if sandboxed {
        return print::line("  Its jobs run in meanwhile's sandbox, not in its own.");
    }
    print::line(format_args!(
        "  {}\n  With --sandbox they can write only in the project, and have no network.",
        Style::Yellow.paint("Its jobs run outside its own sandbox, with your full rights.")
    ))
}

fn ask(goal: Goal) -> Result<Option<Goal>> {
    if !io::stdin().is_terminal() {
        return Err(
            Error::invalid("there is no terminal to ask at, so nothing was changed")
                .hint("pass --yes"),
        );
    }
    let offers_sandbox = goal == Goal::Installed { sandboxed: false };
    let with_sandbox = if offers_sandbox {
        "yes with the [s]andbox, "
    } else {
        ""
    };
    Ok(
        match &*stdin::answer_to(&format!("Go ahead? [y]es, {with_sandbox}[n]o: "))?.to_lowercase()
        {
            "y" | "yes" => Some(goal),
            "s" | "sandbox" if offers_sandbox => Some(Goal::Installed { sandboxed: true }),
            _ => None,
        },
    )
}
