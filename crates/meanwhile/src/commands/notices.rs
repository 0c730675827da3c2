//! `mw notices`, `mw notify` and `mw watch`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;

use jiff::Timestamp;
use mw_client::print::{self, Outcome, Style};
use mw_config::Config;
use mw_jobs::wording::unquote;
use mw_protocol::request::{
    Acknowledge, AddWatch, Caller, Deadline, DeliveryMode, Notices, Notify, Watching,
};
use mw_protocol::{Delivery, NoticeKind, RequestId, Watch, words};
use mw_text::phrases;
use serde_json::json;

use super::{App, stdin};
use crate::cli;

/// A person is shown this many of an ended job's lines.
const LAST_LINES: usize = 10;
/// More than the daemon takes, so that it can say what the limit is.
const MAX_STDIN_BYTES: u64 = 16 << 10;

pub fn notices(app: &mut App, options: &cli::Notices) -> Outcome {
    let request = match options {
        cli::Notices { follow: true, .. } => Notices::new(DeliveryMode::Push, Deadline::Never),
        cli::Notices { peek, wait, .. } => Notices::new(
            if *peek {
                DeliveryMode::Peek
            } else {
                DeliveryMode::Take
            },
            wait.map_or(Deadline::Now, |wait| Deadline::At(wait.from_now())),
        ),
    };
    loop {
        let delivery = app.client.call_patiently(&request, request.deadline)?;
        show(app, &delivery)?;
        if !options.peek && !delivery.notices.is_empty() {
            app.client.call_patiently(
                &Acknowledge {
                    receipt: delivery.receipt(),
                },
                request.deadline,
            )?;
        }
        if !options.follow {
            return Ok(());
        }
    }
}

/// In one write, so that a reader that goes away has got all of the delivery or none.
fn show(app: &App, delivery: &Delivery) -> Outcome {
    if delivery.notices.is_empty() && delivery.more > 0 {
        print::note(format_args!(
            "Another reader has not acknowledged its notices yet; {} pending.",
            delivery.more
        ));
        return Ok(());
    }
    if !app.json {
        return if is_a_persons(app, &io::stdout()) {
            show_to_a_person(delivery)
        } else {
            print::data(phrases::notices(delivery))
        };
    }
    let lines = delivery.notices.iter().map(|notice| {
        let mut object = json!(notice);
        object["more"] = delivery.more.into();
        print::json_line(&object)
    });
    print::data(lines.collect::<Result<String, _>>()?)
}

/// Whether a person reads this stream. An agent's call has a terminal too.
fn is_a_persons(app: &App, stream: &impl IsTerminal) -> bool {
    matches!(app.client.caller, Caller::User { .. })
        && std::env::var_os("MW_JOB_ID").is_none()
        && stream.is_terminal()
}

fn show_to_a_person(Delivery { notices, more }: &Delivery) -> Outcome {
    if notices.is_empty() {
        print::note("No notices.");
    }
    let mut text = String::new();
    for notice in notices {
        let mark = match (notice.outcome, notice.kind) {
            (Some(state), _) => print::mark(state),
            (None, NoticeKind::Input | NoticeKind::Stalled | NoticeKind::Limit) => {
                Style::Yellow.paint("?")
            }
            (None, _) => Style::Cyan.paint("»"),
        };
        let ago = Style::Dim.paint(&phrases::ago(notice.at, Timestamp::now()));
        text += &format!("{mark} {}  {ago}\n", words::one_line(&notice.summary));
        let lines: Vec<&str> = unquote(&notice.text).collect();
        let first = if notice.outcome.is_some() {
            lines.len().saturating_sub(LAST_LINES)
        } else {
            0
        };
        for line in &lines[first..] {
            text += &format!("  {} {line}\n", Style::Dim.paint("│"));
        }
        for note in &notice.notes {
            text += &format!("  {}\n", Style::Dim.paint(&words::one_line(note)));
        }
    }
    if *more > 0 {
        text += &Style::Dim.paint(&format!("{more} more; run `mw notices` again\n"));
    }
    print::data(text)
}

pub fn notify(app: &mut App, words: &[OsString]) -> Outcome {
    let mut text = words.join(OsStr::new(" ")).into_vec();
    if text == b"-" {
        text = stdin::read_up_to(MAX_STDIN_BYTES, "read the message from stdin")?;
    }
    let text = String::from_utf8_lossy(&text).into_owned();
    let notified = app.client.call(&Notify {
        request_id: RequestId::fresh(),
        text,
    })?;
    if matches!(app.client.caller, Caller::Agent { .. }) && !notified.is_in_use {
        print::warning(format_args!(
            "no agent is known by the key {} now, so the notice waits for one; `mw show JOB` names a job's key",
            words::quoted(&notified.conversation)
        ));
    }
    if !app.json && is_a_persons(app, &io::stderr()) {
        let file = app.client.roots.config_file();
        match Config::load(&file) {
            Ok(config) if config.notify.command.is_empty() => print::note(format_args!(
                "It is on its way to you. {} sets no notify.command.",
                file.display()
            )),
            Ok(_) => print::note(
                "It is on its way to you. If notify.command fails, `mw status` will say why.",
            ),
            Err(error) => print::warning(format_args!(
                "the last valid settings are used, since config.toml has an error: {error}"
            )),
        }
    }
    app.present(
        &json!({"id": notified.id, "conversation": notified.conversation}),
        |_| Ok(()),
    )
}

pub fn watch(app: &mut App, options: cli::Watch) -> Outcome {
    let watch = match options.pattern {
        Some(pattern) if !options.monitor => Watch::Pattern {
            pattern,
            max_wakes: options.max_wakes,
        },
        pattern => Watch::Monitor {
            pattern,
            limit: None,
        },
    };
    let Watching { job, watch } = app.client.call(&AddWatch {
        request_id: RequestId::fresh(),
        job: options.id,
        watch,
    })?;
    app.present(&job, |job| {
        let times = match watch {
            Watch::Pattern { max_wakes, .. } => {
                format!(", for up to {}", words::count(max_wakes, "notice"))
            }
            Watch::Monitor { .. } => String::new(),
        };
        print::note(format_args!(
            "{} now has {}{times}. `mw notices` prints them.",
            job.label(),
            phrases::watch(&watch)
        ));
        Ok(())
    })
}
