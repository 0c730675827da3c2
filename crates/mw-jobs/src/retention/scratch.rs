//! Removing a conversation's `$SCRATCH`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use mw_sandbox::namespaces::remove_tree;

use crate::waiting::off_thread;

/// Whether it has no file, or nothing that was changed after `cutoff`. It follows no link.
pub fn is_empty_or_older(directory: &Path, cutoff: Timestamp) -> bool {
    let (mut pending, mut has_files, mut has_news) = (vec![directory.to_owned()], false, false);
    while let Some(directory) = pending.pop().filter(|_| !(has_files && has_news)) {
        let entries = std::fs::read_dir(directory);
        // What cannot be looked at may hold anything.
        has_files |= entries.is_err();
        for entry in entries.into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else {
                has_files = true;
                continue;
            };
            // Unpacking an archive gives old times of modification, but not of change.
            has_news |= found.ctime() > cutoff.as_second();
            has_files |= !found.is_dir();
            pending.extend(found.is_dir().then(|| entry.path()));
        }
    }
    !(has_files && has_news)
}

/// Frees the directory's name at once. The future removes what it held.
pub fn set_aside(directory: &Path) -> impl Future<Output = ()> + use<> {
    // The name still reads as the conversation's, so the next daemon finishes what a crash cuts short.
    let aside = directory.with_extension("removed");
    let is_due = std::fs::rename(directory, &aside).is_ok() || aside.exists();
    async move {
        if is_due {
            off_thread(move || remove_tree(&aside)).await;
        }
    }
}
