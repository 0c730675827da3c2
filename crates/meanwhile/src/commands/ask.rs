//! `mw ask`: sends a prompt, and chooses how to show its turn.

use std::fs::File;
use std::io::{self, IsTerminal, Read};

use mw_client::caller;
use mw_client::print::{self, Outcome};
use mw_protocol::agent::{Ask, Bookmark, Interrupt, Recent};
use mw_protocol::{Context, EntryId, Error, Mode, ProcessEnv, RequestId, Result, TurnId, words};
use mw_tui::chat;
use mw_tui::plain_view::{self, Until};

use super::App;
use crate::cli;

const MAX_STDIN_BYTES: u64 = (1 << 20) + 1;

pub fn ask(app: &mut App, options: cli::Ask) -> Outcome<u8> {
    if let Some(id) = options.follow_to_close.as_deref() {
        let from = Bookmark::after(id.trim_start_matches('@').parse()?, EntryId(0));
        return plain_view::show(
            &mut app.client,
            false,
            None,
            Some(from),
            Until::Settled(TurnId(0)),
        );
    }
    if options.interrupt {
        print::note(if app.client.call(&Interrupt {})? {
            "The turn was interrupted. Its jobs run on."
        } else {
            "No turn is running."
        });
        return Ok(0);
    }
    let terminal = (!options.once)
        .then(|| File::options().read(true).write(true).open("/dev/tty").ok())
        .flatten();
    let (mut process_env, mode, once) = (caller::process_env(None)?, options.mode, options.once);
    let asked = request(options, &mut process_env)?
        .map(|ask| {
            app.client
                .call(&ask)
                .inspect(|_| mw_client::login::outlast(&app.client.roots))
        })
        .transpose()?;
    if let Some(asked) = &asked {
        asked.notes.iter().for_each(print::note);
        if asked.ahead > 0 {
            print::note(format_args!(
                "Queued behind {}.",
                words::count(asked.ahead, "turn")
            ));
        }
    }
    match terminal {
        Some(terminal) if !app.json && chat::suits(&terminal) => {
            chat::show(&mut app.client, terminal, asked, move |prompt| {
                plain_ask(prompt, process_env.clone(), mode)
            })
        }
        terminal => {
            let until = if once { Until::Settled } else { Until::End };
            let (from, until) = asked.map_or((None, Until::Closed), |asked| {
                (Some(asked.from), until(asked.turn))
            });
            plain_view::show(&mut app.client, app.json, terminal, from, until)
        }
    }
}

fn plain_ask(prompt: String, process_env: ProcessEnv, mode: Option<Mode>) -> Ask {
    Ask {
        request_id: RequestId::fresh(),
        prompt,
        process_env,
        recent: Recent::default(),
        mode,
        once: false,
    }
}

/// None if there is no prompt.
fn request(options: cli::Ask, process_env: &mut ProcessEnv) -> Result<Option<Ask>> {
    // A shell hands these over in variables, since arguments are there for every user to read.
    let mut take = |name: &str| {
        process_env
            .env
            .remove(&name.into())
            .map(|value| value.to_string())
            .filter(|value| !value.is_empty())
    };
    let recent = Recent {
        last_command: take("MW_LAST_COMMAND"),
        last_status: take("MW_LAST_STATUS").and_then(|status| status.parse().ok()),
        commands: take("MW_RECENT_COMMANDS"),
    };
    let mut prompt = Some(options.prompt.join(" "))
        .filter(|prompt| !prompt.is_empty() && prompt != "-")
        .or(take("MW_PROMPT"));
    if prompt.is_some()
        && !io::stdin().is_terminal()
        && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
    {
        print::warning(
            "stdin is read only when there is no other prompt, so the agent does not get it",
        );
    } else if prompt.is_none() && !io::stdin().is_terminal() {
        let mut bytes = Vec::new();
        io::stdin()
            .take(MAX_STDIN_BYTES)
            .read_to_end(&mut bytes)
            .cannot("read the prompt from stdin")?;
        prompt = Some(String::from_utf8_lossy(&bytes).trim_end().to_owned())
            .filter(|prompt| !prompt.is_empty());
    }
    if prompt.is_none() && (options.once || options.mode.is_some() || !options.prompt.is_empty()) {
        return Err(Error::invalid("the prompt is missing"));
    }
    Ok(prompt.map(|prompt| Ask {
        recent,
        once: options.once,
        ..plain_ask(prompt, process_env.clone(), options.mode)
    }))
}
