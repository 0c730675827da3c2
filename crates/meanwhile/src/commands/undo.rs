//! `mw diff`, `mw undo` and `mw redo`.

use mw_client::print::{self, Outcome};
use mw_protocol::RequestId;
use mw_protocol::agent::{Diff, Undo};
use mw_tui::reports;

use super::App;

pub fn diff(app: &mut App) -> Outcome {
    let changes = app.client.call(&Diff {})?;
    app.present(&changes, |changes| {
        print::note(format_args!("The changes of {}:", reports::turn(changes)));
        reports::diff(changes).iter().try_for_each(print::line)?;
        reports::not_covered(changes).for_each(print::warning);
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
        reports::undone(changes, redo)
            .iter()
            .try_for_each(print::line)?;
        reports::not_covered(changes).for_each(print::warning);
        print::note("Ignored files, files over 10 MiB and git's own state are not covered.");
        Ok(())
    })
}
