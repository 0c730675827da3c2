//! Putting files back. Each step is atomic and may be repeated, so one that is cut short can be finished.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use mw_protocol::{Context, Error, Result};
use mw_store::Content;

use super::blobs::Blobs;
use super::scan;

const NEXT: &str = ".mw-undo-in-progress";

pub fn is_covered(content: Option<&Content>) -> bool {
    !matches!(content, Some(Content::Ignored | Content::Uncovered(_)))
}

/// Nothing lies below a link, wherever that leads.
fn look(path: &Path) -> Option<fs::Metadata> {
    path.parent()
        .filter(|parent| mw_policy::resolve(parent) == *parent)
        .and_then(|_| path.symlink_metadata().ok())
}

pub fn current(path: &Path, blobs: &Blobs) -> Result<Option<Content>> {
    look(path)
        .map(|about| scan::read(path, &about, blobs))
        .transpose()
}

/// `targets` are sorted by path.
pub fn restore(targets: &[(&Path, Option<&Content>)], blobs: &Blobs) -> Result<()> {
    let is_a_directory =
        |target: Option<&Content>| matches!(target, Some(Content::Directory { .. }));
    // Every blob is checked before anything is touched.
    targets
        .iter()
        .filter_map(|(_, target)| scan::blob_of((*target)?))
        .try_for_each(|blob| blobs.get(blob).map(drop))?;
    let failed =
        |path: &Path, error| Error::because(format_args!("restore {}", path.display()), error);
    for &(path, _) in targets {
        if let Some(about) = look(path).filter(fs::Metadata::is_dir) {
            // If a directory stays closed, the step that needs it reports that.
            let _ = fs::set_permissions(
                path,
                Permissions::from_mode(about.permissions().mode() | 0o700),
            );
        }
    }
    for &(path, target) in targets.iter().rev() {
        // If this one stays, writing the next reports that.
        let _ =
            look(&path.with_file_name(NEXT)).map(|_| fs::remove_file(path.with_file_name(NEXT)));
        let removed = match look(path).map(|about| about.is_dir()) {
            Some(true) if !is_a_directory(target) => fs::remove_dir(path),
            Some(false) if target.is_none() || is_a_directory(target) => fs::remove_file(path),
            _ => Ok(()),
        };
        // A directory that still holds something, such as ignored files, stays.
        removed.or_else(|error| {
            if error.kind() == io::ErrorKind::DirectoryNotEmpty && target.is_none() {
                Ok(())
            } else {
                Err(failed(path, error))
            }
        })?;
    }
    for (path, target) in targets
        .iter()
        .filter_map(|&(path, target)| Some((path, target?)))
    {
        let bytes = scan::blob_of(target)
            .map(|blob| blobs.get(blob))
            .transpose()?
            .unwrap_or_default();
        create(path, target, &bytes).map_err(|error| failed(path, error))?;
    }
    for &(path, target) in targets.iter().rev() {
        if let Some(&Content::Directory { mode }) = target {
            fs::set_permissions(path, Permissions::from_mode(mode))
                .cannot(format_args!("restore {}", path.display()))?;
        }
    }
    Ok(())
}

fn create(path: &Path, content: &Content, bytes: &[u8]) -> io::Result<()> {
    let parent = path
        .parent()
        .filter(|parent| mw_policy::resolve(parent) == *parent)
        .ok_or_else(|| io::Error::other("its directory is a link now"))?;
    fs::create_dir_all(parent)?;
    let next = parent.join(NEXT);
    match content {
        Content::File { mode, .. } => {
            let mut file = fs::File::create_new(&next)?;
            file.write_all(bytes)
                .and_then(|()| file.set_permissions(Permissions::from_mode(*mode)))?;
        }
        Content::Link(target) => symlink(target.as_path(), &next)?,
        Content::Directory { .. } => return fs::create_dir_all(path),
        Content::Ignored | Content::Uncovered(_) => return Ok(()),
    }
    fs::rename(next, path)
}
