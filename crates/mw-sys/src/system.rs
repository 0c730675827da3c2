//! What the kernel says about the machine as a whole.

use std::{fs, io};

/// The random id that the kernel makes at each boot.
pub fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

/// The value of a kernel setting such as `user/max_user_namespaces`. None if there is no such setting.
pub fn setting(name: &str) -> Option<String> {
    let value = fs::read_to_string(format!("/proc/sys/{name}")).ok()?;
    Some(value.trim().to_owned())
}

/// The paths that this network's Unix sockets are bound to. A path is there once for each of its connections.
pub fn unix_socket_paths() -> Vec<String> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| Some(line[line.find(" /")? + 1..].to_owned()))
        .collect()
}
