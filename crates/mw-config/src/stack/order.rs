//! The order in which a stack's entries can start.

use std::collections::BTreeSet;

use mw_protocol::{Error, Result, words};

use super::entry::Entry;
use crate::nearest;

/// Puts each entry after those that it needs, and otherwise keeps the file's order. It fills in [`Entry::needs`].
pub fn sort(mut unsorted: Vec<Entry>) -> Result<Vec<Entry>> {
    let names: Vec<&str> = unsorted.iter().map(|entry| &*entry.name).collect();
    let mut references = unsorted.iter().flat_map(|entry| &entry.after);
    if let Some(unknown) = references.find(|name| !names.contains(&&*name.value)) {
        let mistake = format!(
            "`after` names {}, which is not a service or a task",
            words::quoted(&unknown.value)
        );
        return Err(unknown
            .place
            .error(mistake)
            .hint(suggest(&unknown.value, &names)));
    }
    let mut sorted: Vec<Entry> = Vec::new();
    while !unsorted.is_empty() {
        let find = |name: &str| sorted.iter().find(|entry| entry.name == name);
        let can_start = |entry: &Entry| entry.after.iter().all(|name| find(&name.value).is_some());
        let Some(next) = unsorted.iter().position(can_start) else {
            return Err(cycle(&unsorted));
        };
        let mut entry = unsorted.remove(next);
        let needs: BTreeSet<&String> = entry
            .after
            .iter()
            .filter_map(|name| find(&name.value))
            .flat_map(|earlier| earlier.needs.iter().chain([&earlier.name]))
            .collect();
        entry.needs = needs.into_iter().cloned().collect();
        sorted.push(entry);
    }
    Ok(sorted)
}

/// A hint for someone who has named an entry that does not exist.
pub fn suggest(wrong: &str, names: &[&str]) -> String {
    match nearest(wrong, names) {
        Some(right) => format!("did you mean `{right}`?"),
        None => format!("the entries are: {}", names.join(", ")),
    }
}

/// Each of the `stuck` entries waits for another of them, so following any one leads into a cycle.
fn cycle(stuck: &[Entry]) -> Error {
    let (mut path, mut entry, mut place) = (Vec::new(), &stuck[0], &stuck[0].place);
    while !path.contains(&&*entry.name) {
        path.push(&*entry.name);
        let mut awaited = entry.after.iter().filter_map(|name| {
            let other = stuck.iter().find(|other| other.name == name.value)?;
            Some((other, &name.place))
        });
        (entry, place) = awaited.next().unwrap_or((entry, place));
    }
    let circle = path.into_iter().skip_while(|&name| name != entry.name);
    let circle: Vec<&str> = circle.chain([&*entry.name]).collect();
    place.error(format_args!(
        "`after` makes a cycle: {}",
        circle.join(" → ")
    ))
}
