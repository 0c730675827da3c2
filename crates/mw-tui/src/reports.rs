//! The answers to the agent's small commands, as both the command line and the input row print them.

use mw_client::print::Style;
use mw_protocol::agent::{ContextUse, Effort, ModelInForce, TurnChanges};
use mw_protocol::words;

/// What `mw new` and `/new` say.
pub const NEW_CONVERSATION: &str =
    "A new conversation has begun. `mw jobs --all` shows what still runs from the last.";
const MAX_LISTED: usize = 30;

/// A model, and what is known of it.
pub fn model(model: &ModelInForce) -> Vec<String> {
    let effort =
        (model.effort != Effort::Default).then(|| format!(", with effort {}", model.effort));
    let used = ContextUse {
        tokens: model.context_tokens,
        window: model.context_window,
    };
    let price = model.price.map_or("not known".to_owned(), |price| {
        format!(
            "{} in and {} out, for a million tokens",
            price.input, price.output
        )
    });
    let mut lines = vec![
        format!(
            "{} ({}){}",
            words::one_line(&model.name),
            model.provider,
            effort.unwrap_or_default()
        ),
        format!(
            "  Context: {} tokens, {}% full",
            used.window,
            used.percent()
        ),
        format!("  Price: {price}"),
    ];
    lines.extend(
        model
            .cost_usd
            .map(|cost| format!("  This conversation has cost {cost}")),
    );
    lines
}

/// Such as `the turn "fix the build"`.
pub fn turn(changes: &TurnChanges) -> String {
    changes
        .prompt
        .as_ref()
        .map_or("a wake turn".to_owned(), |prompt| {
            format!("the turn {}", words::quoted(&words::shorten(prompt, 60)))
        })
}

/// Each changed file with its diff, in colour.
pub fn diff(changes: &TurnChanges) -> Vec<String> {
    let mut lines = Vec::new();
    for file in &changes.files {
        lines.push(Style::Bold.paint(&format!(
            "{} ({})",
            words::one_line(&file.path),
            file.change
        )));
        lines.extend(
            words::printable(&file.diff)
                .lines()
                .map(|line| Style::of_diff(line).paint(line)),
        );
    }
    lines
}

/// What an undo or a redo has done.
pub fn undone(changes: &TurnChanges, redo: bool) -> Vec<String> {
    let mut lines = vec![format!(
        "{} {}:",
        if redo { "Redid" } else { "Undid" },
        turn(changes)
    )];
    lines.extend(
        changes
            .files
            .iter()
            .take(MAX_LISTED)
            .map(|file| format!("  {}", words::one_line(&file.path))),
    );
    if let Some(more @ 1..) = changes.files.len().checked_sub(MAX_LISTED) {
        lines.push(format!("  and {more} more"));
    }
    lines
}

/// A warning for each changed file that undo does not reach.
pub fn not_covered(changes: &TurnChanges) -> impl Iterator<Item = String> {
    let warning = |path: &String| {
        format!(
            "{} changed too, but is too large or ignored, and not covered",
            words::quoted(path)
        )
    };
    changes.not_covered.iter().take(MAX_LISTED).map(warning)
}
