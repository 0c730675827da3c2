//! Files' contents, each kept once under its hash.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use mw_jobs::best_effort::discard;
use mw_protocol::{Context, Error, RequestId, Result};

use crate::disk;

#[derive(Clone)]
pub struct Blobs(PathBuf);

impl Blobs {
    pub fn new(directory: PathBuf) -> Self {
        Self(directory)
    }

    pub fn put(&self, bytes: &[u8]) -> Result<String> {
        let name = disk::hash(bytes);
        // A power cut can leave one short.
        if !self
            .0
            .join(&name)
            .metadata()
            .is_ok_and(|blob| blob.len() == bytes.len() as u64)
        {
            let next = self.0.join(RequestId::fresh().0);
            let write = || {
                mw_config::create_private_dir(&self.0)?;
                mw_text::log::create_private(&next)?.write_all(bytes)?;
                std::fs::rename(&next, self.0.join(&name))
            };
            write().cannot(format_args!("write in {}", self.0.display()))?;
        }
        Ok(name)
    }

    pub fn get(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.0.join(name);
        let bytes = std::fs::read(&path).cannot(format_args!("read {}", path.display()))?;
        if disk::hash(&bytes) == name {
            Ok(bytes)
        } else {
            Err(Error::failed(format!("{} is damaged", path.display())))
        }
    }

    pub fn size(&self, name: &str) -> u64 {
        self.0.join(name).metadata().map_or(0, |blob| blob.len())
    }

    pub fn keep_only(&self, needed: &HashSet<&str>) {
        for blob in std::fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if !blob
                .file_name()
                .to_str()
                .is_some_and(|name| needed.contains(name))
            {
                discard(blob.path());
            }
        }
    }
}
