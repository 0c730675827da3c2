//! `mw notices` and `mw watch`.

use mw_client::print::{self, Outcome};
use mw_protocol::request::{Acknowledge, AddWatch, Deadline, DeliveryMode, Notices, Watching};
use mw_protocol::{Delivery, RequestId, Watch, words};
use mw_text::phrases;

use super::App;
use crate::cli;

pub fn notices(app: &mut App, options: &cli::Notices) -> Outcome {
    let request = match options {
        cli::Notices { follow: true, .. } => Notices {
            delivery_mode: DeliveryMode::Push,
            deadline: Deadline::Never,
        },
        cli::Notices { peek, wait, .. } => Notices {
            delivery_mode: if *peek {
                DeliveryMode::Peek
            } else {
                DeliveryMode::Take
            },
            deadline: wait.map_or(Deadline::Now, |wait| Deadline::At(wait.from_now())),
        },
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
            "Another receiver has yet to acknowledge its delivery; {} pending.",
            delivery.more
        ));
        return Ok(());
    }
    if !app.json {
        return print::data(phrases::notices(delivery));
    }
    let lines = delivery.notices.iter().map(|notice| {
        let mut object = serde_json::json!(notice);
        object["more"] = delivery.more.into();
        print::json_line(&object)
    });
    print::data(lines.collect::<Result<String, _>>()?)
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
