//! The input row's commands, such as `/model`.

use mw_client::print::Style;
use mw_protocol::agent::{AskKind, Choice, Choose, Diff, New, SetMode, Undo};
use mw_protocol::{Error, RequestId, Result, words};

use super::{Departure, View};
use crate::reports;

/// Each command's name, its argument, and what it does.
pub const COMMANDS: [(&str, &str, &str); 10] = [
    ("model", "[NAME]", "Show or switch the model"),
    (
        "effort",
        "[LEVEL]",
        "Show or set how much the model reasons",
    ),
    ("mode", "[MODE]", "Show or set the permission mode"),
    ("compact", "", "Summarise the conversation now"),
    ("diff", "", "Show what the last turn changed"),
    ("undo", "[--force]", "Take that back"),
    ("redo", "[--force]", "Reverse the last undo"),
    ("new", "", "Begin a new conversation"),
    ("jobs", "", "Watch the jobs"),
    ("help", "", "Show this"),
];
const KEYS: [(&str, &str); 9] = [
    ("Enter", "Send, also into a running turn"),
    ("Tab", "Queue the prompt for after the turn"),
    ("@path", "Attach a file; Tab completes it"),
    ("Up, Down", "Recall earlier prompts"),
    ("Ctrl+C, Esc", "Interrupt the turn"),
    ("Ctrl+D", "Leave; the turn goes on"),
    ("Ctrl+O", "Show a call in full; again for the one before"),
    ("Ctrl+B", "Move the call to the background"),
    ("Ctrl+X", "Stop the newest job"),
];

/// The name and the argument of a line such as `/model opus`, or `,model opus` as at the shell.
///
/// A line that begins with a path, such as `/usr/bin/cc fails`, is no command.
pub fn parse(line: &str) -> Option<(&str, &str)> {
    let (word, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let name = word
        .strip_prefix('/')
        .or(word.strip_prefix(',').filter(|name| !name.is_empty()))?;
    name.chars()
        .all(|c| c.is_alphanumeric() || "-_?".contains(c))
        .then_some((name, argument.trim()))
}

/// Whether a line is one of the commands that there are.
pub fn is_a_command(line: &str) -> bool {
    parse(line).is_some_and(|(name, _)| COMMANDS.iter().any(|command| command.0 == name))
}

impl View<'_> {
    pub(super) fn command(&mut self, name: &str, argument: &str) -> Result<Option<Departure>> {
        let Some((_, takes, _)) = COMMANDS.iter().find(|command| command.0 == name) else {
            let hint = if name == "shell" {
                "`,shell` works at your shell's prompt"
            } else {
                "/help lists them; to send it as a prompt, put a space before it"
            };
            return Err(Error::invalid(format!(
                "/{} is not a command, so nothing was sent",
                words::shorten(name, 40)
            ))
            .hint(hint));
        };
        let given = Some(argument).filter(|argument| !argument.is_empty());
        if given.is_some_and(|given| {
            takes.is_empty() || (takes.contains("--force") && given != "--force")
        }) {
            return Err(Error::invalid(
                format!("usage: /{name} {takes}").trim_end().to_owned(),
            ));
        }
        self.say(Style::Bold, format!("/{name} {argument}").trim_end());
        match name {
            "model" => self.choose(Choice {
                model: given.map(String::from),
                effort: None,
            })?,
            "effort" => self.choose(Choice {
                model: None,
                effort: given.map(str::parse).transpose()?,
            })?,
            "mode" => self.set_mode(given)?,
            "compact" => self.send("/compact".to_owned(), AskKind::Compact)?,
            "diff" => {
                let changes = self.client.call(&Diff {})?;
                self.say(
                    Style::Dim,
                    &format!("The changes of {}:", reports::turn(&changes)),
                );
                for line in reports::diff(&changes) {
                    self.canvas.print(&line);
                }
                for warning in reports::not_covered(&changes) {
                    self.say(Style::Yellow, &warning);
                }
            }
            "undo" | "redo" => {
                let changes = self.client.call(&Undo {
                    request_id: RequestId::fresh(),
                    redo: name == "redo",
                    force: given.is_some(),
                })?;
                self.say(
                    Style::Plain,
                    &reports::undone(&changes, name == "redo").join("\n"),
                );
                self.say(
                    Style::Yellow,
                    &Vec::from_iter(reports::not_covered(&changes)).join("\n"),
                );
            }
            "new" if self.is_working() => {
                return Err(Error::conflict("a turn is running").hint("Ctrl+C interrupts it"));
            }
            "new" => {
                self.client.call(&New {})?;
                self.say(Style::Dim, reports::NEW_CONVERSATION);
                return Ok(Some(Departure::BeginAnew));
            }
            "jobs" => return Ok(Some(Departure::Inspect)),
            _ => self.help(),
        }
        Ok(None)
    }

    fn choose(&mut self, choice: Choice) -> Result<()> {
        let is_a_change = choice != Choice::default();
        let model = self.client.call(&Choose {
            choice,
            process_env: self.template.process_env.clone(),
        })?;
        self.say(Style::Plain, &reports::model(&model).join("\n"));
        self.note_the_delay(is_a_change);
        Ok(())
    }

    fn set_mode(&mut self, given: Option<&str>) -> Result<()> {
        let mode = given.map(str::parse).transpose()?;
        let in_force = self.client.call(&SetMode { mode })?;
        // `--mode` holds for the prompts of this view, until another is chosen.
        self.template.mode.take_if(|_| mode.is_some());
        let said = in_force.note.unwrap_or(format!(
            "The mode is {}.",
            self.template.mode.unwrap_or(in_force.mode)
        ));
        self.say(Style::Plain, &said);
        self.note_the_delay(mode.is_some());
        Ok(())
    }

    fn note_the_delay(&mut self, is_a_change: bool) {
        if is_a_change && self.is_working() {
            self.say(
                Style::Yellow,
                "The change applies from the next turn. Ctrl+C interrupts this one.",
            );
        }
    }

    fn help(&mut self) {
        let commands = COMMANDS.map(|(name, takes, does)| (format!("/{name} {takes}"), does));
        for (name, does) in commands
            .into_iter()
            .chain(KEYS.map(|(key, does)| (key.to_owned(), does)))
        {
            let lead = format!("  {name:16}");
            for line in
                crate::table::wrap(does, self.prose_columns(), &lead, &" ".repeat(lead.len()))
            {
                self.canvas.print(&line);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_or_a_sentence_is_no_command() {
        for (line, expected) in [
            ("/model  opus ", Some(("model", "opus"))),
            (",mode auto", Some(("mode", "auto"))),
            ("/hlep", Some(("hlep", ""))),
            ("/usr/bin/cc fails", None),
            ("/index.html is blank", None),
            (" /health is down", None),
            (", fix it", None),
        ] {
            assert_eq!(super::parse(line), expected, "{line}");
        }
    }
}
