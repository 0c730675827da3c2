//! `mw diff`, `mw undo` and `mw redo`.

use mw_client::print::{self, Outcome, Style};
use mw_protocol::agent::{Diff, TurnChanges, Undo};
use mw_protocol::{RequestId, words};

use super::App;

const MAX_LISTED: usize = 30;

pub fn diff(app: &mut App) -> Outcome {
    let changes = app.client.call(&Diff {})?;
    app.present(&changes, |changes| {
        print::note(format_args!("The changes of {}:", turn(changes)));
        for file in &changes.files {
            let mut text = Style::Bold.paint(&format!(
                "{} ({})",
                words::one_line(&file.path),
                file.change
            )) + "\n";
            text.extend(
                words::printable(&file.diff)
                    .lines()
                    .map(|line| Style::of_diff(line).paint(line) + "\n"),
            );
            print::data(text)?;
        }
        warn_of_the_rest(changes);
        Ok(())
    })
}

pub fn undo(app: &mut App, redo: bool, force: bool) -> Outcome {
    let changes = app.client.call(&Undo {
        request_id: RequestId::fresh(),
        redo,
        force,
    })?;
    app.present(&changes, |changes| {
        print::line(format_args!(
            "{} {}:",
            if redo { "Redid" } else { "Undid" },
            turn(changes)
        ))?;
        changes
            .files
            .iter()
            .take(MAX_LISTED)
            .try_for_each(|file| print::line(format_args!("  {}", words::one_line(&file.path))))?;
        if let Some(more @ 1..) = changes.files.len().checked_sub(MAX_LISTED) {
            print::line(format_args!("  and {more} more"))?;
        }
        warn_of_the_rest(changes);
        print::note("Ignored files, files over 10 MiB and git's own state are not covered.");
        Ok(())
    })
}

fn turn(changes: &TurnChanges) -> String {
    changes
        .prompt
        .as_ref()
        .map_or("a wake turn".to_owned(), |prompt| {
            format!("the turn {}", words::quoted(&words::shorten(prompt, 60)))
        })
}

fn warn_of_the_rest(changes: &TurnChanges) {
    for path in changes.not_covered.iter().take(MAX_LISTED) {
        print::warning(format_args!(
            "{} changed too, but is too large or ignored, and not covered",
            words::quoted(path)
        ));
    }
}
