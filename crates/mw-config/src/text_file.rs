//! Reads a small file that a person has written, and names places in it.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use mw_protocol::{Context, Error, Result};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

const MAX_BYTES: u64 = 1 << 20;

/// Whether a path may lead through symbolic links.
#[derive(Clone, Copy)]
pub enum Links {
    Follow,
    /// For a path that was resolved and then checked, so that it cannot be made to lead elsewhere.
    Refuse,
}

/// The text of a file, without a byte order mark. None if there is no such file.
pub fn read(path: &Path, links: Links) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    let read = |file: File| match file.metadata()?.file_type().is_fifo() {
        true => Err(io::Error::other("it is a FIFO, and not a file")),
        false => file.take(MAX_BYTES + 1).read_to_end(&mut bytes),
    };
    // Opening a FIFO would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let opened = match links {
        Links::Follow => rustix::fs::open(path, flags, Mode::empty()),
        Links::Refuse => {
            rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        }
    };
    match opened
        .map(File::from)
        .map_err(io::Error::from)
        .and_then(read)
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => drop(read.cannot(format_args!("read {}", path.display()))?),
    }
    decode(path, &bytes).map(Some)
}

fn decode(path: &Path, bytes: &[u8]) -> Result<String> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::invalid(format!(
            "{} is over the limit of 1 MiB",
            path.display()
        )));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        Place::new(path, line_at(bytes, error.valid_up_to()))
            .error("the file is not UTF-8")
            .hint("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The lines that are not blank, without the spaces around them, of a file or a pipe that the user has named.
pub fn read_lines(path: &Path) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .cannot(format_args!("read {}", path.display()))?;
    Ok(with_line_feeds(&decode(path, &bytes)?)
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(String::from)
        .collect())
}

/// The text with every line ending made a line feed.
pub(crate) fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The number of the line that has the byte at this offset.
pub(crate) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text
        .iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
}

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    file: PathBuf,
    line: usize,
}

impl Place {
    pub(crate) fn new(file: &Path, line: usize) -> Self {
        Self {
            file: file.to_owned(),
            line,
        }
    }

    /// The error for a mistake that was made here.
    pub fn error(&self, mistake: impl Display) -> Error {
        Error::invalid(format!("{self}: {mistake}"))
    }

    /// The same error, saying that its cause lies here.
    pub fn blame(&self, error: Error) -> Error {
        Error {
            message: format!("{self}: {error}"),
            ..error
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}
