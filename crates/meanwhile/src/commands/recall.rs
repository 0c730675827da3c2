//! `mw resume` and `mw search`.

use std::io::{self, IsTerminal};

use jiff::Timestamp;
use mw_client::print::{self, Outcome, Style};
use mw_protocol::agent::{Conversations, Found, Overview, Resume, Search};
use mw_protocol::request::SearchJobs;
use mw_protocol::{ConversationId, EntryId, Error, JobView, WorkId, words};
use mw_text::phrases;
use mw_tui::table::{self, Table};
use serde::Serialize;
use serde_json::json;

use super::{App, stdin};

const MAX_OFFERED: usize = 20;

pub fn resume(app: &mut App, id: Option<&str>) -> Outcome {
    let conversation = match id {
        Some(id) => id.trim_start_matches('@').parse()?,
        None => {
            let mut all = app.client.call(&Conversations {})?;
            if app.json {
                return print::json(&all);
            }
            all.truncate(MAX_OFFERED);
            let Some(chosen) = pick(&all)? else {
                return Ok(());
            };
            chosen
        }
    };
    let elsewhere = app.client.call(&Resume { conversation })?;
    app.present(&json!({"conversation": format!("@{conversation}")}), |_| {
        let place = elsewhere
            .map(|project| format!(" whenever you are in {project}"))
            .unwrap_or_default();
        print::note(format_args!(
            "{conversation} is this terminal's conversation{place}. `mw history` shows it."
        ));
        Ok(())
    })
}

/// Without a terminal it only lists them.
fn pick(all: &[Overview]) -> Outcome<Option<ConversationId>> {
    if all.is_empty() {
        return Err(Error::conflict("there is no earlier conversation").into());
    }
    let mut table = Table::default();
    for (index, one) in all.iter().enumerate() {
        table.row([
            (Style::Bold, format!("{:>2}", index + 1)),
            (Style::Dim, one.id.to_string()),
            (Style::Dim, phrases::ago(one.last_at, Timestamp::now())),
            (
                Style::Cyan,
                one.project
                    .as_deref()
                    .and_then(|project| project.rsplit('/').next())
                    .unwrap_or_default()
                    .to_owned(),
            ),
            (Style::Dim, words::count(one.turns, "turn")),
            (Style::Plain, one.first_prompt.clone()),
        ]);
    }
    print::data(table.render(table::terminal_width()))?;
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    let typed = stdin::answer_to("Resume which? Enter for none: ")?;
    let chosen = all
        .iter()
        .zip(1..)
        .find(|(one, number)| [number.to_string(), one.id.to_string()].contains(&typed));
    match chosen {
        None if !typed.is_empty() => {
            Err(Error::invalid(format!("{} is not in the list", words::quoted(&typed))).into())
        }
        chosen => Ok(chosen.map(|(one, _)| one.id)),
    }
}

/// An entry of a conversation, or a job, that a search has found.
#[derive(Serialize)]
struct Hit {
    conversation: String,
    entry: Option<EntryId>,
    job: Option<WorkId>,
    at: Timestamp,
    kind: String,
    excerpt: String,
}

impl From<Found> for Hit {
    fn from(
        Found {
            conversation,
            entry,
            at,
            kind,
            excerpt,
        }: Found,
    ) -> Self {
        Self {
            conversation: conversation.to_string(),
            entry: Some(entry),
            job: None,
            at,
            kind,
            excerpt,
        }
    }
}

impl From<JobView> for Hit {
    fn from(job: JobView) -> Self {
        Self {
            conversation: job.conversation.trim_start_matches('@').to_owned(),
            entry: None,
            job: Some(job.id),
            at: job
                .started_at
                .or(job.ended_at)
                .unwrap_or_else(Timestamp::now),
            kind: "command".to_owned(),
            excerpt: format!(
                "{} ({})",
                words::shorten(&job.command, 200),
                phrases::standing(&job)
            ),
        }
    }
}

pub fn search(app: &mut App, text: String) -> Outcome {
    let mut found: Vec<Hit> = app
        .client
        .call(&Search { text: text.clone() })?
        .into_iter()
        .map(Hit::from)
        .collect();
    found.extend(
        app.client
            .call(&SearchJobs { text })?
            .into_iter()
            .map(Hit::from),
    );
    found.sort_by_key(|hit| std::cmp::Reverse(hit.at));
    app.present(&found, |found| {
        let mut table = Table::default();
        for one in found {
            let excerpt = words::shorten(
                &one.excerpt.split_whitespace().collect::<Vec<_>>().join(" "),
                300,
            );
            table.row([
                (
                    Style::Bold,
                    one.job
                        .map_or(one.conversation.clone(), |job| job.to_string()),
                ),
                (Style::Dim, phrases::ago(one.at, Timestamp::now())),
                (Style::Dim, one.kind.clone()),
                (Style::Plain, excerpt),
            ]);
        }
        print::data(table.render(table::terminal_width()))?;
        print::note(found.first().map_or(
            "Nothing was found.".to_owned(),
            |newest| match newest.job {
                Some(job) => format!("`mw logs {job}` shows the newest one's output."),
                None => format!(
                    "`mw resume {}` continues the newest one.",
                    newest.conversation
                ),
            },
        ));
        Ok(())
    })
}
