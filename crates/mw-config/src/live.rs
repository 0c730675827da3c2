//! A settings file as a long-lived process sees it: read again whenever it has changed.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use mw_protocol::Result;
use serde::de::DeserializeOwned;

use crate::toml_file;

pub struct Live<T> {
    path: PathBuf,
    stamp: Option<[i64; 4]>,
    last_good: Arc<T>,
}

impl<T: DeserializeOwned + Default> Live<T> {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            stamp: None,
            last_good: Arc::default(),
        }
    }

    /// Fails for as long as the file is broken.
    pub fn current(&mut self) -> Result<Arc<T>> {
        let stamp = match std::fs::metadata(&self.path) {
            Ok(file) => [
                file.ino() as i64,
                file.size() as i64,
                file.ctime(),
                file.ctime_nsec(),
            ],
            Err(_) => [0; 4],
        };
        if self.stamp != Some(stamp) {
            self.last_good = Arc::new(toml_file::load(&self.path)?);
            self.stamp = Some(stamp);
        }
        Ok(Arc::clone(&self.last_good))
    }

    /// The file's last good contents, for work that must go on while it is broken.
    pub fn last_good(&mut self) -> Arc<T> {
        self.current()
            .unwrap_or_else(|_| Arc::clone(&self.last_good))
    }
}
