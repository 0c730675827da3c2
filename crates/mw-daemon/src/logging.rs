//! The daemon's own log: two files of at most 1 MiB.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const MAX_BYTES: u64 = 1 << 20;

/// Sends this process's log messages and panics to the file.
pub fn init(path: PathBuf, level: Level) {
    let subscriber = tracing_subscriber::fmt()
        .with_writer(move || Log(path.clone()))
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    // Only our own crates: a library's messages can quote a provider's answer, and with it a key.
    let ours = Targets::new().with_target("mw_", level);
    if subscriber.finish().with(ours).try_init().is_ok() {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            tracing::error!("{panic}");
            print(panic);
        }));
    }
}

/// Opens the file for each line. So the log survives being deleted.
struct Log(PathBuf);

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if std::fs::metadata(&self.0).is_ok_and(|file| file.len() + line.len() as u64 > MAX_BYTES) {
            std::fs::rename(&self.0, self.0.with_extension("log.old"))?;
        }
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(&self.0)?
            .write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_bounded() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = Log(dir.path().join("daemon.log"));
        for _ in 0..50 {
            log.write_all(&[b'x'; 100_000]).unwrap();
        }
        let sizes: Vec<u64> = dir
            .path()
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().len())
            .collect();
        assert_eq!(sizes, [1_000_000, 1_000_000]);
    }
}
