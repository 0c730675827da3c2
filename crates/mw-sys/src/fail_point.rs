//! Named places at which a test can have a process die, as if by `kill -9`.

use std::sync::LazyLock;

use rustix::process::{Signal, getpid, kill_process};

/// Kills this process if `MW_FAIL_POINT` has this name. A release build ignores the variable.
pub fn reach(name: &str) {
    static CHOSEN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("MW_FAIL_POINT").ok());
    if cfg!(debug_assertions) && CHOSEN.as_deref() == Some(name) {
        kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
    }
}
