//! A job's log: a plain file with the head of its output, a line for what was cut, and the tail.
//!
//! Positions count bytes of the whole stream, so they stay right after a cut. The file says all
//! there is to know about its own cut, and is only ever appended to or replaced whole, so a
//! reader needs no lock and no word from the keeper.

mod excerpt;
mod grep;
mod lines;
mod merge;
mod page;
mod reader;
mod times;
mod writer;

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

pub use excerpt::{Excerpt, excerpt, last_lines};
pub use lines::lines;
pub use merge::{Merged, Selection, Source, merge};
pub use page::{Sought, page};
pub use reader::Reader;
pub use times::{Times, times_path};
pub use writer::Writer;

#[derive(Clone, Copy)]
struct Limits {
    head: u64,
    tail: u64,
    /// The size that the file never passes.
    most: u64,
}

const LIMITS: Limits = Limits {
    head: 1 << 20,
    tail: 8 << 20,
    most: 18 << 20,
};

/// About how much one read gives. No reader has more of a log in memory.
pub const PAGE_BYTES: u64 = 64 << 10;

const CUT_PREFIX: &str = "\n[meanwhile: ";

/// Stands right after the head. It names its own file, so that a job which prints another job's
/// log does not seem to have been cut itself.
fn cut_line(path: &Path, bytes: u64) -> String {
    format!(
        "{CUT_PREFIX}{bytes} bytes cut here from {}]\n",
        path.file_name().unwrap_or_default().display()
    )
}

/// Creates a new 0600 file. Whatever had the name is removed, never written through.
pub fn create_private(path: &Path) -> io::Result<File> {
    let create = || {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
    };
    create().or_else(|error| {
        std::fs::remove_file(path)
            .map_err(|_| error)
            .and_then(|()| create())
    })
}

/// Jobs can write beside their logs. A link or a FIFO that is put in a file's place leads nowhere.
fn open_without_following(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Opens a file of an earlier run for writing, unless something else has taken its place. A hard link could lead to any file.
fn open_own(path: &Path, max_bytes: u64) -> io::Result<File> {
    let file = open_without_following(path, OFlags::RDWR)?;
    let found = file.metadata()?;
    if !found.is_file() || found.nlink() != 1 || found.len() > max_bytes {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(file)
}

/// If nothing has an open file's name any more, makes a copy there and goes on with that.
pub fn put_back(file: &mut File, path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(parent)?;
    }
    // Under another name first, so that nobody reads half of it.
    let next = path.with_added_extension("next");
    let mut copy = create_private(&next)?;
    file.rewind()?;
    io::copy(file, &mut copy)?;
    std::fs::rename(next, path)?;
    *file = copy;
    Ok(())
}

#[cfg(test)]
mod tests;
