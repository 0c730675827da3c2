//! The agent's small commands: `new`, `forget`, `history`, `mode`, `model`, `models`, `login`, `logout` and `project`.

use std::io::{self, BufRead, IsTerminal, Read};

use mw_client::caller;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::agent::{
    Choice, Choose, Event, Forget, History, Key, Login, Models, New, Project, Provider, SetMode,
};
use mw_protocol::{Context, Error, Mode, OsText, Result, words};
use mw_sys::signals::Signals;
use mw_tui::transcript::Transcript;
use mw_tui::{RawMode, reports};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use serde_json::json;

use super::App;
use crate::cli;

const MAX_KEY_BYTES: u64 = 8 << 10;

pub fn new(app: &mut App) -> Outcome {
    let key = app.client.call(&New {})?;
    app.present(&json!({"conversation": key}), |_| {
        print::note(reports::NEW_CONVERSATION);
        Ok(())
    })
}

pub fn history(app: &mut App, verbose: bool) -> Outcome {
    let entries = app.client.call(&History {})?;
    app.present(&entries, |entries| {
        if entries.is_empty() {
            print::note("Nothing has been said in this conversation.");
        }
        let (mut text, mut transcript) = (String::new(), Transcript::new(verbose));
        for entry in entries {
            if matches!(entry.event, Event::Prompt { .. } | Event::Wake { .. }) && !text.is_empty()
            {
                text.push('\n');
            }
            text.extend(
                transcript
                    .lines(&entry.event)
                    .iter()
                    .map(|line| line.style.paint(&line.text) + "\n"),
            );
            if let Event::Reply(reply) = &entry.event
                && !reply.text.trim().is_empty()
            {
                text += &format!("{}\n", words::printable(reply.text.trim_end()));
            }
        }
        print::data(text)
    })
}

pub fn mode(app: &mut App, mode: Option<Mode>) -> Outcome {
    let in_force = app.client.call(&SetMode { mode })?;
    in_force.note.iter().for_each(print::note);
    app.present(&in_force, |in_force| print::line(in_force.mode))
}

pub fn forget(app: &mut App, conversation: String) -> Outcome {
    let forgotten = app.client.call(&Forget { conversation })?;
    app.present(&forgotten, |forgotten| {
        print::note(format_args!(
            "Deleted {}, with {} and {}.",
            forgotten.conversation,
            words::count(forgotten.turns, "turn"),
            words::count(forgotten.jobs, "job")
        ));
        Ok(())
    })
}

pub fn model(app: &mut App, choice: Choice) -> Outcome {
    let model = app.client.call(&Choose {
        choice,
        process_env: caller::process_env(None)?,
    })?;
    app.present(&model, |model| {
        reports::model(model).iter().try_for_each(print::line)
    })
}

pub fn models(app: &mut App) -> Outcome {
    let list = app.client.call(&Models {
        process_env: caller::process_env(None)?,
    })?;
    if let Some(why) = &list.stale {
        print::warning(format_args!("this list may be out of date: {why}"));
    }
    app.present(&list, |list| {
        let style = |name: &String| {
            if list.current.as_ref() == Some(name) {
                Style::Bold
            } else {
                Style::Plain
            }
        };
        list.models
            .iter()
            .try_for_each(|name| print::line(style(name).paint(&words::one_line(name))))
    })
}

pub fn login(app: &mut App, provider: Option<Provider>) -> Outcome {
    let stored = app.client.call(&Login {
        provider,
        key: Some(read_key()?),
    })?;
    app.present(&stored, |stored| {
        for provider in stored {
            print::note(format_args!(
                "The key for {provider} is stored in {}.",
                app.client.roots.logins_file().display()
            ));
        }
        Ok(())
    })
}

fn read_key() -> Result<Key> {
    let stdin = io::stdin();
    let _hidden = if stdin.is_terminal() {
        // Ctrl+C must not leave the terminal without its echo.
        let interrupts = Signals::block(&[Signal::INT]).cannot("handle signals")?;
        let hidden = RawMode::for_a_secret()?;
        print::note("Paste the API key and press Enter. It will not show.");
        // If a signal interrupts this, the read below waits instead.
        let _ = rustix::event::poll(
            &mut [
                PollFd::new(&stdin, PollFlags::IN),
                PollFd::new(&interrupts, PollFlags::IN),
            ],
            None,
        );
        interrupts.take().map_or(Ok(Some(hidden)), |_| {
            Err(Error::invalid("no key was stored"))
        })?
    } else {
        None
    };
    let mut key = String::new();
    stdin
        .lock()
        .take(MAX_KEY_BYTES)
        .read_line(&mut key)
        .cannot("read the key")?;
    Ok(Key(key))
}

pub fn logout(app: &mut App, provider: Option<Provider>) -> Outcome {
    let forgotten = app.client.call(&Login {
        provider,
        key: None,
    })?;
    app.present(&forgotten, |forgotten| {
        let names: Vec<&str> = forgotten.iter().map(|provider| provider.name()).collect();
        print::note(if names.is_empty() {
            "No such key was stored.".to_owned()
        } else {
            format!("Forgot the key for {}.", names.join(", "))
        });
        Ok(())
    })
}

pub fn project(app: &mut App, action: &cli::Project) -> Outcome {
    let absolute = |directory| {
        std::path::absolute(directory)
            .map(OsText::from)
            .cannot("find the directory")
    };
    let projects = app.client.call(&match action {
        cli::Project::Add { directory } => Project::Add(absolute(directory)?),
        cli::Project::Remove { directory } => Project::Remove(absolute(directory)?),
        cli::Project::List => Project::List,
    })?;
    app.present(&projects, |projects| {
        if projects.is_empty() {
            print::note(
                "There are no projects. `mw project add` makes the current directory a project.",
            );
        }
        projects
            .iter()
            .try_for_each(|path| print::line(words::one_line(path)))
    })
}
