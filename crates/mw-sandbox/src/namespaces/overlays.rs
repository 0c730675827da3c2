//! A conversation's directory: its `/tmp`, and a layer over each tool cache that takes the writes.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mw_config::create_private_dir;
use rustix::mount::{MountFlags, UnmountFlags};

use super::EMPTY_FILE;

pub struct Overlays {
    directory: PathBuf,
    /// None for a cache that cannot have one, and so stays read-only.
    mounted: BTreeMap<PathBuf, Option<PathBuf>>,
    /// The work directories that unmounted overlays have left their files in.
    untidy: Vec<PathBuf>,
}

impl Overlays {
    /// Prepares a conversation's directory.
    ///
    /// Nothing here is ever synced, so what an earlier boot left cannot be trusted.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let (boot, stamp) = (
            mw_sys::system::boot_id()?.into_bytes(),
            directory.join("boot"),
        );
        if fs::read(&stamp).is_ok_and(|earlier| earlier != boot) {
            remove_tree(directory);
        }
        create_private_dir(&directory.join("tmp"))?;
        fs::write(stamp, boot)?;
        fs::write(directory.join(EMPTY_FILE), "")?;
        Ok(Self {
            directory: directory.to_owned(),
            mounted: BTreeMap::new(),
            untidy: Vec::new(),
        })
    }

    pub fn mount(&mut self, caches: Vec<PathBuf>) -> Vec<(PathBuf, PathBuf)> {
        // Each mount cleans up for itself, and nothing may be removed from under one.
        self.untidy.clear();
        let overlay = |cache: PathBuf| {
            let merged = self
                .mounted
                .entry(cache.clone())
                .or_insert_with(|| mount(&self.directory, &cache).ok());
            Some((cache, merged.clone()?))
        };
        caches.into_iter().filter_map(overlay).collect()
    }

    /// An overlay goes stale when what is below it changes, so none stays mounted without a sandbox.
    pub fn unmount(&mut self) {
        for merged in std::mem::take(&mut self.mounted).into_values().flatten() {
            // It may not have been mounted.
            let _ = rustix::mount::unmount(&merged, UnmountFlags::DETACH);
            self.untidy.push(merged.with_file_name("work"));
        }
    }

    /// Whether [`Self::tidy`] has something to do.
    pub fn is_untidy(&self) -> bool {
        !self.untidy.is_empty()
    }

    /// Removes what the last mounts have left, so that the next ones need not wait for that.
    pub fn tidy(&mut self) {
        for work in self.untidy.drain(..) {
            remove_tree(&work.join("work"));
        }
    }
}

fn mount(directory: &Path, cache: &Path) -> io::Result<PathBuf> {
    let base = directory
        .join("caches")
        .join(cache.to_string_lossy().replace('%', "%%").replace('/', "%"));
    let [upper, work, merged] = ["upper", "work", "merged"].map(|name| base.join(name));
    if !merged.exists() {
        [&upper, &work, &merged]
            .into_iter()
            .try_for_each(|path| create_private_dir(path))?;
    }
    // `volatile` keeps an unmount from syncing the whole disk, and leaves this to refuse the next mount.
    let _ = fs::remove_dir_all(work.join("work/incompat"));
    // By descriptor, since the options have no safe way to quote a path.
    let layers = [
        fs::File::open(cache)?,
        fs::File::open(upper)?,
        fs::File::open(work)?,
    ];
    let [lower, upper, work] = layers
        .each_ref()
        .map(|layer| mw_sys::paths::of_descriptor(layer).display().to_string());
    let options = CString::new(format!(
        "lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"
    ))?;
    rustix::mount::mount(
        "overlay",
        &merged,
        "overlay",
        MountFlags::NOSUID | MountFlags::NODEV,
        options.as_c_str(),
    )?;
    Ok(merged)
}

/// Visits everything below a directory, without following links, each directory before its content.
fn walk(root: &Path, mut visit: impl FnMut(&Path, &fs::Metadata)) {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(about) = path.symlink_metadata() else {
            continue;
        };
        visit(&path, &about);
        if about.is_dir() {
            pending.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            );
        }
    }
}

pub fn disk_bytes(directory: &Path) -> u64 {
    let mut total = 0;
    walk(directory, |_, about| total += about.blocks() * 512);
    total
}

/// Overlays and Go's module cache have directories that their owner may not write in.
pub fn remove_tree(directory: &Path) {
    walk(directory, |path, about| {
        if about.is_dir() && about.mode() & 0o700 != 0o700 {
            // If it stays closed, it stays on the disk until the next clean-up.
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        }
    });
    // What stays is tried again at the next clean-up.
    let _ = fs::remove_dir_all(directory);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tidying_keeps_what_was_written_and_leaves_a_later_mount_alone() {
        let dir = tempfile::tempdir().unwrap();
        let mut overlays = Overlays::open(dir.path()).unwrap();
        let [written, left] = ["upper/file", "work/work/dirty"].map(|name| dir.path().join(name));
        for file in [&written, &left] {
            mw_config::replace_file(file, b"").unwrap();
        }
        for is_mounted_again in [true, false] {
            let merged = dir.path().join("merged");
            overlays.mounted.insert("/cache".into(), Some(merged));
            overlays.unmount();
            if is_mounted_again {
                overlays.mount(Vec::new());
            }
            overlays.tidy();
            assert_eq!((written.exists(), left.exists()), (true, is_mounted_again));
        }
    }
}
