//! Waiting until a path is created, changed or removed.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use mw_protocol::{Context, Error, HumanDuration, Result, words};
use mw_sys::poll::await_readable;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::Waited;

/// A save often takes several steps. It is over when nothing has happened for this long, or at the latest after a second.
const QUIET: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_millis(10);
const SECOND: HumanDuration = HumanDuration::seconds(1);
/// The kernel follows no longer chain of links either.
const MAX_LINKS: usize = 40;

/// What changes when a file does. None if there is none.
type Version = Option<(u64, u64, u64, i64, i64)>;

pub fn wait(path: &Path, until: Option<Timestamp>) -> Result<Waited> {
    let name = words::quoted(&path.to_string_lossy());
    let whole = std::path::absolute(path).cannot(format_args!("find {name}"))?;
    let first = version(&whole).cannot(format_args!("look at {name}"))?;
    // Another machine's changes raise no event here.
    let next_look = || {
        let soon = mw_sys::system::is_on_the_network(&whole).then(|| SECOND.from_now());
        soon.into_iter().chain(until).min()
    };
    let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
        .map_err(|errno| explain(errno, &name))?;
    loop {
        // The watches come first, so that no change falls between them and the look.
        watch(&events, &whole).map_err(|errno| explain(errno, &name))?;
        if version(&whole).is_ok_and(|now| now != first) {
            break;
        }
        if until.is_some_and(|until| until <= Timestamp::now()) {
            let awaited = if first.is_some() {
                "a change of"
            } else {
                "the creation of"
            };
            return Ok(Waited::timed_out(&format!("{awaited} {name}")));
        }
        await_readable(&events, next_look());
        // A busy directory on the way must not keep this one busy. The events say nothing, and only ended the sleep.
        std::thread::sleep(PAUSE);
        let _ = rustix::io::read(&events, &mut vec![0; 256 << 10][..]);
    }
    let (latest, mut last) = (SECOND.from_now(), version(&whole).unwrap_or_default());
    while Timestamp::now() < latest {
        std::thread::sleep(QUIET);
        if std::mem::replace(&mut last, version(&whole).unwrap_or_default()) == last {
            break;
        }
    }
    let event = match (first, last) {
        (None, _) => "created",
        (Some(_), Some(_)) => "changed",
        (Some(_), None) => "removed",
    };
    Ok(Waited {
        event,
        summary: format!("{name} was {event}"),
    })
}

fn version(path: &Path) -> io::Result<Version> {
    match path.metadata() {
        Ok(found) => Ok(Some((
            found.dev(),
            found.ino(),
            found.len(),
            found.ctime(),
            found.ctime_nsec(),
        ))),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Watches the path, and each name that could make it lead elsewhere.
fn watch(events: &OwnedFd, path: &Path) -> Result<(), Errno> {
    let add =
        |path: &Path, flags| match inotify::add_watch(events, path, flags | WatchFlags::MASK_ADD) {
            // What is not there yet is announced by the directory above it.
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(()),
            Err(errno) => Err(errno),
        };
    let names =
        WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
    let mut ways: Vec<PathBuf> = vec![path.to_owned()];
    for _ in 0..MAX_LINKS {
        let Some(way) = ways.pop() else { break };
        // From the top down, so that a directory which appears meanwhile is either seen or announced.
        for step in Vec::from_iter(way.ancestors()).into_iter().rev() {
            let Some(parent) = step.parent() else {
                continue;
            };
            match add(parent, names) {
                // A directory that may be passed but not read cannot be watched. That matters only if something is yet to appear in it.
                Err(Errno::ACCESS) if step.exists() => {}
                added => added?,
            }
            if let (Ok(target), Ok(rest)) = (step.read_link(), way.strip_prefix(step)) {
                ways.push(parent.join(target).join(rest).components().collect());
                break;
            }
        }
    }
    add(
        path,
        names | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE,
    )
}

fn explain(errno: Errno, name: &str) -> Error {
    let error = Error::because(format_args!("watch {name}"), io::Error::from(errno));
    match errno {
        Errno::NOSPC | Errno::MFILE => error.hint(
            "you have used up the kernel's fs.inotify.max_user_watches or max_user_instances",
        ),
        _ => error,
    }
}
