//! The pipes that a process has open.

use procfs::process::{FDPermissions, Process};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};

/// Pipes between commands have low numbers.
const MAX_DESCRIPTORS: usize = 256;

/// One pipe or FIFO, whoever has it open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pipe(pub (u32, u32), pub u64);

/// A descriptor that leads to a pipe.
#[derive(Clone, Copy, Debug)]
pub struct PipeEnd {
    pub pipe: Pipe,
    pub is_stdin: bool,
    /// It is open for writing, and perhaps for reading too.
    pub writes: bool,
}

impl Pipe {
    /// The pipe behind a process's descriptor, if there is one.
    pub fn at(pid: u32, descriptor: i32) -> Option<Self> {
        // Any other file may be on a server that does not answer.
        let (path, cached) = (
            format!("/proc/{pid}/fd/{descriptor}"),
            AtFlags::STATX_DONT_SYNC,
        );
        let file = rustix::fs::statx(CWD, path, cached, StatxFlags::TYPE | StatxFlags::INO).ok()?;
        let is_a_pipe = FileType::from_raw_mode(file.stx_mode.into()) == FileType::Fifo;
        is_a_pipe.then_some(Self((file.stx_dev_major, file.stx_dev_minor), file.stx_ino))
    }
}

/// A process's ends of pipes. One that we may not inspect has none.
pub fn of(pid: u32) -> Vec<PipeEnd> {
    let descriptors = Process::new(pid as i32).and_then(|process| process.fd());
    let descriptors = descriptors
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_DESCRIPTORS);
    descriptors
        .filter_map(|descriptor| {
            Some(PipeEnd {
                pipe: Pipe::at(pid, descriptor.fd)?,
                is_stdin: descriptor.fd == 0,
                writes: descriptor.mode().contains(FDPermissions::WRITE),
            })
        })
        .collect()
}
