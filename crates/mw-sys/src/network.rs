//! Network namespaces and name look-ups, for the sandbox.

use std::io;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;

use crate::check;

/// Moves this process into new user, mount and network namespaces.
pub fn unshare_user_mounts_and_network() -> io::Result<()> {
    // SAFETY: only `FILES` can invalidate a descriptor, and it is not among these.
    Ok(unsafe {
        rustix::thread::unshare_unsafe(
            UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWNET,
        )
    }?)
}

/// Switches on the loopback interface of a new network namespace.
pub fn bring_up_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    let request = libc::ifreq {
        ifr_name: name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short,
        },
    };
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    let result = unsafe {
        libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    };
    check(result).map(drop)
}

/// A statically linked program cannot safely load the system's name service modules, so this
/// keeps it to the two that are built in. Call it before starting threads.
pub fn look_up_hosts_in_files_and_dns() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: both strings end in NUL, and glibc copies what it keeps.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// Whether this program was started without a dynamic loader.
pub fn is_statically_linked() -> bool {
    // SAFETY: the call takes only an integer.
    unsafe { libc::getauxval(libc::AT_BASE) == 0 }
}

/// Keeps the kernel from pacing a TCP socket with timers, as BBR does even on loopback.
pub fn stop_pacing(socket: std::os::fd::BorrowedFd) {
    // Every user may choose Reno. If that fails all the same, the socket is only slower.
    let _ = rustix::net::sockopt::set_tcp_congestion(socket, "reno");
}

/// In a new user namespace, gives this process the ids that it had outside.
pub fn stay_ourselves(
    user: rustix::process::Uid,
    group: rustix::process::Gid,
) -> std::io::Result<()> {
    let (user, group) = (user.as_raw(), group.as_raw());
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}
