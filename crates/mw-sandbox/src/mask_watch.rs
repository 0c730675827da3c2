//! Watches for what mounts cannot hold: a mount over a file comes off when that file is replaced
//! from outside, and a new file has none.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mw_protocol::words;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::SandboxScope;

pub struct MaskWatch {
    events: OwnedFd,
    directories: HashMap<i32, PathBuf>,
    fragile: Vec<PathBuf>,
    /// None where new secrets do not count.
    unmasked: Option<Vec<String>>,
}

impl MaskWatch {
    /// A call is short, and may well be making a `.env` itself, so only a job is guarded against new ones.
    pub fn post(scope: &SandboxScope, fragile: Vec<PathBuf>) -> io::Result<Option<Self>> {
        let top = scope.workspace.as_deref().filter(|_| !scope.may_commit);
        let watched: Vec<&Path> = fragile
            .iter()
            .filter_map(|file| file.parent())
            .chain(top)
            .collect();
        if watched.is_empty() {
            return Ok(None);
        }
        let events = inotify::init(CreateFlags::CLOEXEC)?;
        let watch = |directory: &Path| {
            Ok((
                inotify::add_watch(
                    &events,
                    directory,
                    WatchFlags::CREATE | WatchFlags::MOVED_TO,
                )?,
                directory.to_owned(),
            ))
        };
        let directories = watched.into_iter().map(watch).collect::<io::Result<_>>()?;
        Ok(Some(Self {
            events,
            directories,
            fragile,
            unmasked: top.map(|_| scope.grants.unmask.clone()),
        }))
    }

    /// Blocks until the sandbox no longer holds, and says why.
    pub fn until_breach(self) -> String {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        loop {
            let Some(event) = reader
                .next()
                .ok()
                .filter(|event| !event.events().contains(ReadFlags::QUEUE_OVERFLOW))
            else {
                return "too many files changed to tell whether its secrets are still masked"
                    .to_owned();
            };
            let Some((directory, name)) = self.directories.get(&event.wd()).zip(event.file_name())
            else {
                continue;
            };
            let path = directory.join(OsStr::from_bytes(name.to_bytes()));
            let shown = words::quoted(&path.to_string_lossy());
            if self.fragile.contains(&path) {
                return format!(
                    "{shown} was replaced, so the sandbox no longer protects it; a restart protects it again"
                );
            }
            let counts = self
                .unmasked
                .as_ref()
                .is_some_and(|unmasked| !unmasked.iter().any(|granted| path == Path::new(granted)));
            if counts
                && !event.events().contains(ReadFlags::ISDIR)
                && mw_policy::places::has_masked_name(&name.to_string_lossy())
            {
                return format!("{shown} appeared, and may hold secrets; a restart masks it");
            }
        }
    }
}
