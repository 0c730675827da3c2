//! Loading and storing the files that a model reads and writes. Whatever looks at a file may block.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use jiff::Timestamp;
use mw_jobs::best_effort::discard;
use mw_protocol::agent::KnownFile;
use mw_protocol::{Context, Error, Result};
use mw_sys::paths;
use rustix::fs::{Mode, OFlags, ResolveFlags};

pub const MAX_FILE_BYTES: u64 = 20 << 20;
/// The kernel takes no longer path.
pub const MAX_PATH_BYTES: usize = 4095;

/// A sandboxed job may put a link in the way after the path has been judged.
fn open_without_links(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::openat2(
        rustix::fs::CWD,
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?
    .into())
}

/// Opens a directory, and makes it if it is missing.
fn open_directory(path: &Path, umask: u32) -> io::Result<File> {
    let open = || open_without_links(path, OFlags::RDONLY | OFlags::DIRECTORY);
    match (open(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            rustix::fs::mkdirat(open_directory(parent, umask)?, name, Mode::RWXU)?;
            // The daemon's own umask is stricter than the user's.
            open().and_then(|made| {
                made.set_permissions(Permissions::from_mode(0o777 & !umask))
                    .map(|()| made)
            })
        }
        (opened, _) => opened,
    }
}

/// A file's bytes. None if there is no such file.
pub fn load(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        // Opening a FIFO or a device may never return, and /proc/self would be the daemon.
        Ok(file) if !file.is_file() || paths::is_about_the_reader(path) => {
            return Err(
                Error::invalid(format!("{} is not a regular file", path.display()))
                    .hint("for a directory, run ls"),
            );
        }
        _ => {}
    }
    let mut bytes = Vec::new();
    open_without_links(path, OFlags::RDONLY | OFlags::NONBLOCK)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .cannot(format_args!("read {}", path.display()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        Err(too_large(path))
    } else {
        Ok(Some(bytes))
    }
}

/// Replaces the file whole, so that a full disk or a crash leaves the old one. It keeps its mode.
pub fn store(path: &Path, content: &str, umask: u32) -> io::Result<()> {
    let directory = open_directory(path.parent().unwrap_or(path), umask)?;
    let path = &paths::of_descriptor(&directory).join(path.file_name().unwrap_or_default());
    let old = fs::metadata(path).ok();
    if old.is_some() {
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    }
    let next = path.with_file_name(format!(".mw-{}", mw_protocol::RequestId::fresh().0));
    let write = || {
        let mut file = File::create_new(&next)?;
        file.write_all(content.as_bytes())?;
        if let Some(old) = &old {
            // Only root may give a file away. Anyone else's new file stays their own.
            let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
        }
        file.set_permissions(old.as_ref().map_or(
            Permissions::from_mode(0o666 & !umask),
            fs::Metadata::permissions,
        ))?;
        fs::rename(&next, path)
    };
    write().inspect_err(|_| discard(&next))
}

pub fn missing(path: &Path) -> Error {
    Error::invalid(format!("there is no file {}", path.display()))
}

pub fn too_large(path: &Path) -> Error {
    Error::invalid(format!("{} is over the limit of 20 MiB", path.display()))
        .hint("use the shell, with grep, head or sed")
}

/// The record that the model has seen these lines of this content, or all of it.
pub fn known(path: &Path, content: &[u8], lines: Option<Range<usize>>) -> KnownFile {
    KnownFile {
        path: path.into(),
        hash: hash(content),
        lines,
    }
}

/// The name by which a content is stored and recognised. It is in transcripts and in undo's files, so it may not change.
pub fn hash(content: &[u8]) -> String {
    blake3::hash(content).to_hex()[..32].to_owned()
}

/// When a file was last changed. None for a directory, or if there is no such file.
pub fn changed_at(path: &Path) -> Option<Timestamp> {
    let about = path
        .symlink_metadata()
        .ok()
        .filter(|about| !about.is_dir())?;
    Timestamp::new(about.ctime(), about.ctime_nsec() as i32).ok()
}

/// Refuses a path that the kernel would refuse, before any time is spent on following it.
pub fn check_path_length(path: &str) -> Result<()> {
    if path.len() > MAX_PATH_BYTES {
        return Err(Error::invalid(format!(
            "a path may have at most {MAX_PATH_BYTES} bytes"
        )));
    }
    Ok(())
}
