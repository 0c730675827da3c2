//! `mw ask`: sends a prompt, and chooses how to show its turn.

use std::fs::File;
use std::io::{self, IsTerminal, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mw_client::caller;
use mw_client::print::{self, Outcome};
use mw_protocol::agent::{
    Ask, AskExtended, AskKind, Asked, Attachment, Bookmark, Choice, Interrupt, Recent,
};
use mw_protocol::{Context, EntryId, Error, ProcessEnv, Result, TurnId, words};
use mw_tui::chat::{self, Start};
use mw_tui::plain_view::{self, Until};

use super::{App, offer, stdin};
use crate::cli;

const MAX_STDIN_BYTES: u64 = 1 << 20;
const MAX_ATTACHED_BYTES: u64 = Attachment::MAX_IMAGE_BYTES as u64;
/// An input that is too large is read this far, only to say how large it is.
const MAX_COUNTED_BYTES: u64 = 64 << 20;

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
            "The turn was interrupted. Its jobs keep running."
        } else {
            "No turn is running."
        });
        return Ok(0);
    }
    let (once, steer, queue) = (options.once, options.steer, options.queue);
    let (terminal, mut process_env) = (Terminal::open(app, once), caller::process_env(None)?);
    let (mode, max_cost) = (options.mode, options.max_cost);
    let mut ask = request(options, &mut process_env)?;
    let template = Ask {
        mode,
        max_cost,
        ..Ask::new(String::new(), process_env)
    };
    if let Some(ask) = &mut ask {
        // A turn that runs keeps its own model, mode and limit.
        let is_plain = ask.choice == Choice::default() && mode.is_none() && max_cost.is_none();
        if steer || (matches!(terminal, Terminal::ForTheView(_)) && is_plain && !queue) {
            ask.kind = AskKind::Steering;
        }
    }
    show(app, terminal, ask, template)
}

/// `mw compact`.
pub fn compact(app: &mut App) -> Outcome<u8> {
    let template = Ask::new(String::new(), caller::process_env(None)?);
    let ask = Ask {
        prompt: "/compact".to_owned(),
        kind: AskKind::Compact,
        ..template.clone()
    };
    show(app, Terminal::open(app, false), Some(ask), template)
}

/// What a turn can be shown on.
enum Terminal {
    ForTheView(File),
    /// The turn is printed as plain text or JSON, and questions are answered here.
    ForAnswers(Option<File>),
}

impl Terminal {
    fn open(app: &App, is_for_a_script: bool) -> Self {
        let open = || File::options().read(true).write(true).open("/dev/tty").ok();
        match (!is_for_a_script).then(open).flatten() {
            Some(terminal) if !app.json && chat::suits(&terminal) => Self::ForTheView(terminal),
            terminal => Self::ForAnswers(terminal),
        }
    }
}

/// Sends a prompt and shows its turn. Without one, it follows the conversation.
fn show(app: &mut App, terminal: Terminal, ask: Option<Ask>, template: Ask) -> Outcome<u8> {
    match terminal {
        Terminal::ForTheView(terminal) => {
            let start = match ask {
                None => Start::Follow,
                Some(ask) if ask.kind == AskKind::Compact => Start::Turn(send(app, ask)?),
                Some(ask) if chat::is_a_command(&ask.prompt) => Start::Command(ask.prompt),
                Some(ask) => {
                    offer::make(&mut app.client, &terminal, &ask)?;
                    Start::Turn(send(app, ask)?)
                }
            };
            chat::show(&mut app.client, terminal, start, template)
        }
        Terminal::ForAnswers(terminal) => {
            let until = if ask.as_ref().is_some_and(|ask| ask.once) {
                Until::Settled
            } else {
                Until::End
            };
            let asked = ask.map(|ask| send(app, ask)).transpose()?;
            let (from, until) = asked.map_or((None, Until::Closed), |asked| {
                (Some(asked.from), until(asked.turn))
            });
            plain_view::show(&mut app.client, app.json, terminal, from, until)
        }
    }
}

fn send(app: &mut App, ask: Ask) -> Result<Asked> {
    let asked = if ask.needs_a_new_daemon() {
        app.client.call(&AskExtended(ask))
    } else {
        app.client.call(&ask)
    }?;
    mw_client::login::outlast(&app.client.roots);
    asked.notes.iter().for_each(print::note);
    if asked.ahead > 0 && !asked.steers {
        print::note(format_args!(
            "Queued behind {}.",
            words::count(asked.ahead, "turn")
        ));
    }
    Ok(asked)
}

/// What is piped in, in base64. The daemon has the limits for text and for images.
fn piped_input() -> Result<String> {
    if io::stdin().is_terminal() {
        return Err(Error::invalid("--stdin needs a pipe or a file")
            .hint("for example: make 2>&1 | mw ask --stdin why does it fail"));
    }
    let bytes = stdin::read_up_to(MAX_ATTACHED_BYTES + 1, "read stdin")?;
    if bytes.len() as u64 > MAX_ATTACHED_BYTES {
        let rest = io::copy(&mut io::stdin().take(MAX_COUNTED_BYTES), &mut io::sink())
            .cannot("read stdin")?;
        let size = format!(
            "{}{}",
            if rest == MAX_COUNTED_BYTES {
                "over "
            } else {
                ""
            },
            words::size(bytes.len() as u64 + rest)
        );
        return Err(Attachment::too_large("the input", &size));
    }
    Ok(BASE64_STANDARD.encode(bytes))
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
    let stdin = (options.stdin && prompt.is_some())
        .then(piped_input)
        .transpose()?;
    if prompt.is_some()
        && !options.stdin
        && !io::stdin().is_terminal()
        && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
    {
        print::warning(
            "stdin is read only when there is no other prompt, so the agent does not get it; --stdin before the prompt attaches it",
        );
    } else if prompt.is_none() && !options.stdin && !io::stdin().is_terminal() {
        let bytes = stdin::read_up_to(MAX_STDIN_BYTES + 1, "read the prompt from stdin")?;
        if bytes.len() as u64 > MAX_STDIN_BYTES {
            return Err(Error::invalid(format!(
                "the prompt is over the limit of {}",
                words::size(MAX_STDIN_BYTES)
            )));
        }
        prompt = Some(String::from_utf8_lossy(&bytes).trim_end().to_owned())
            .filter(|prompt| !prompt.is_empty());
    }
    let choice = Choice {
        model: options.model,
        effort: options.effort,
    };
    let is_for_a_prompt = options.once
        || options.stdin
        || options.steer
        || options.queue
        || options.mode.is_some()
        || options.max_cost.is_some();
    if prompt.is_none()
        && (is_for_a_prompt || choice != Choice::default() || !options.prompt.is_empty())
    {
        return Err(Error::invalid("the prompt is missing"));
    }
    Ok(prompt.map(|prompt| Ask {
        recent,
        once: options.once,
        mode: options.mode,
        max_cost: options.max_cost,
        choice,
        stdin,
        ..Ask::new(prompt, process_env.clone())
    }))
}
