//! Disk space that is kept back, so that a daemon can start and clean up on a full disk.

use mw_config::Roots;
use rustix::fs::FallocateFlags;

use crate::best_effort::{OrWarn, discard};

const BYTES: u64 = 512 << 10;

/// Gives the space up if the disk has less than that left. Returns whether it has so little.
pub fn release_if_full(roots: &Roots) -> bool {
    let is_full = free_bytes(roots) < BYTES;
    if is_full {
        discard(roots.reserve_file());
    }
    is_full
}

/// Takes the space, unless it is taken already or is needed.
pub(crate) fn keep(roots: &Roots) {
    let path = roots.reserve_file();
    if !path.exists() && free_bytes(roots) >= 2 * BYTES {
        let file = mw_text::log::create_private(&path);
        file.and_then(|file| {
            Ok(rustix::fs::fallocate(
                file,
                FallocateFlags::empty(),
                0,
                BYTES,
            )?)
        })
        .or_warn("keep disk space in reserve");
    }
}

fn free_bytes(roots: &Roots) -> u64 {
    rustix::fs::statvfs(&roots.data.path)
        .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
