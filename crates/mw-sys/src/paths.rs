//! Paths that mean something else to each process.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// A path that leads to an open file or directory, whatever has become of its name.
pub fn of_descriptor(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether a path leads into whichever process opens it.
pub fn is_about_the_reader(path: &Path) -> bool {
    path.starts_with("/proc/self") || path.starts_with("/dev/fd")
}
