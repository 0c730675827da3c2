//! Finding this data root's keepers by looking at the machine's processes, since their files may have been deleted.

use std::time::Duration;

use mw_config::Roots;
use mw_protocol::WorkId;
use mw_sys::process::{self, ProcessId};
use mw_sys::socket;

use super::files::RunFiles;

/// The waits for a keeper to put its files back. One of 0.1.0 never does.
const PAUSES_MILLISECONDS: [u64; 5] = [2, 10, 50, 200, 1000];

/// The ids that the running keepers began under. Those whose journals are gone put their files back.
pub fn recall(roots: &Roots) -> Vec<WorkId> {
    let is_missing = |id: &WorkId| !RunFiles::new(roots, *id).journal.exists();
    let mut ids = Vec::new();
    for stat in process::all()
        .iter()
        .filter(|stat| stat.comm == mw_keeper::PROGRAM)
    {
        let is_ours = process::arguments(stat.pid as u32)
            .get(1)
            .is_some_and(|root| roots.data.path == *root);
        if let Some(id) = is_ours.then(|| id_of(stat.pid as u32)).flatten() {
            if is_missing(&id) {
                // It may have ended meanwhile.
                let _ = ProcessId::from(stat).signal(socket::REBIND_SIGNAL);
            }
            ids.push(id);
        }
    }
    for pause in PAUSES_MILLISECONDS
        .into_iter()
        .take_while(|_| ids.iter().any(is_missing))
    {
        std::thread::sleep(Duration::from_millis(pause));
    }
    ids
}

/// The id in the name of the journal that a keeper has open.
fn id_of(keeper: u32) -> Option<WorkId> {
    let files = process::open_files(keeper);
    files.iter().find_map(|file| {
        file.file_name()?
            .to_str()?
            .split_once(".journal")?
            .0
            .parse()
            .ok()
    })
}
