//! The questions before the first prompt in a checkout that is no project.

use std::fs::File;
use std::io::{Read, Write};

use mw_client::Client;
use mw_client::print;
use mw_protocol::agent::{AnswerOffer, Ask, FindOffer};
use mw_protocol::request::Deadline;
use mw_protocol::{Context, Error, Mode, Result, words};
use mw_tui::table;
use rustix::termios::{QueueSelector, tcflush};

/// Offers to make the checkout a project, and to use `auto` there. A no is remembered.
pub fn make(client: &mut Client, terminal: &File, ask: &Ask) -> Result<()> {
    let Some(offer) = client.call_if_known(
        &FindOffer {
            cwd: ask.process_env.cwd.clone(),
        },
        Deadline::Now,
    )?
    else {
        return Ok(());
    };
    let place = words::one_line(&offer.checkout.to_string());
    let accepts = agrees(
        terminal,
        &format!(
            "Add {place} as a project? The agent can then edit its files unasked, and you can undo its turns."
        ),
    )?;
    let about_auto = "Use auto mode there? Commands then run unasked in a sandbox, which hides your secrets and has no network. A model reviews what needs more.";
    let wants_auto =
        accepts && offer.suggests_auto && ask.mode.is_none() && agrees(terminal, about_auto)?;
    client.call(&AnswerOffer {
        checkout: offer.checkout,
        accepts,
        mode: wants_auto.then_some(Mode::Auto),
    })?;
    if accepts {
        print::note(format_args!(
            "That is saved in {}.",
            client.roots.projects_file().display()
        ));
    }
    Ok(())
}

fn agrees(mut terminal: &File, question: &str) -> Result<bool> {
    let mut text = table::wrap(
        question,
        table::terminal_width().unwrap_or(80) - 1,
        "? ",
        "  ",
    )
    .join("\n")
        + "\n";
    loop {
        // What was typed before the question was there is no answer to it.
        tcflush(terminal, QueueSelector::IFlush).cannot("use the terminal")?;
        write!(terminal, "{}  [Y]es, [n]o: ", std::mem::take(&mut text))
            .cannot("use the terminal")?;
        let mut line = [0; 256];
        let length = terminal.read(&mut line).cannot("read the answer")?;
        match String::from_utf8_lossy(&line[..length])
            .trim()
            .to_lowercase()
            .as_str()
        {
            _ if length == 0 => {
                return Err(Error::invalid(
                    "there was no answer, so the prompt was not sent",
                ));
            }
            "" | "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            _ => {}
        }
    }
}
