//! What a session's hooks remember, as small files in the runtime root.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use mw_protocol::Result;

use super::event::Hook;

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

fn file(hook: &Hook, subject: &str) -> PathBuf {
    let hash = blake3::hash(format!("{}\0{subject}", hook.event.session_id).as_bytes());
    hook.roots().hooks_dir().join(&hash.to_hex()[..32])
}

pub fn has(hook: &Hook, subject: &str) -> bool {
    file(hook, subject).exists()
}

/// Whether this subject is new to the session. From now on it is not.
pub fn is_new(hook: &Hook, subject: &str) -> Result<bool> {
    if has(hook, subject) {
        return Ok(false);
    }
    keep(hook, subject, "").map(|()| true)
}

pub fn keep(hook: &Hook, subject: &str, text: &str) -> Result<()> {
    for other in fs::read_dir(hook.roots().hooks_dir())
        .into_iter()
        .flatten()
        .flatten()
    {
        let age = other
            .metadata()
            .ok()
            .and_then(|file| file.modified().ok()?.elapsed().ok());
        if age > Some(KEPT_FOR) {
            // At worst a needless file stays.
            let _ = fs::remove_file(other.path());
        }
    }
    mw_config::replace_file(&file(hook, subject), text.as_bytes())
}

/// Returns what was kept, and forgets it.
pub fn take(hook: &Hook, subject: &str) -> Option<String> {
    let file = file(hook, subject);
    fs::read_to_string(&file)
        .ok()
        .filter(|_| fs::remove_file(&file).is_ok())
}
