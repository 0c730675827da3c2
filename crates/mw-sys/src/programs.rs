//! Finding a program as another process would.

use std::io::Read;
use std::path::{Path, PathBuf};

use mw_protocol::ProcessEnv;

/// The program of whichever process opens this path, even after an upgrade has replaced its file.
pub const OWN: &str = "/proc/self/exe";

/// The directories in which the system keeps its programs.
pub const SYSTEM_PATH: &str = "/usr/bin:/usr/local/bin:/bin:/run/current-system/sw/bin";

/// Where a process with this directory and environment would find a program.
pub fn find(name: &Path, process_env: &ProcessEnv) -> Option<PathBuf> {
    let cwd = process_env.cwd.as_path();
    let path = process_env.var("PATH").cloned();
    // `which` would take a relative entry from our own directory.
    std::env::split_paths(&path.unwrap_or_else(|| "/bin:/usr/bin".into()))
        .find_map(|directory| which::which_in(name, Some(cwd.join(directory)), cwd).ok())
}

/// The interpreter that a script's first line names, exactly as the kernel reads it.
pub fn interpreter_of(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    std::fs::File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let mut words = line
        .trim_start_matches([' ', '\t'])
        .split([' ', '\t', '\n']);
    words.next().map(String::from)
}

/// A path by which another process can run this very program, also after its file has been replaced.
pub fn own_for_others() -> PathBuf {
    format!("/proc/{}/exe", std::process::id()).into()
}
