//! Receiving signals, and ending on one.

use std::ffi::CString;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use mw_protocol::{Error, words};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitStatus};

use crate::check;

/// Signals that are blocked, and read from a descriptor instead.
pub struct Signals(OwnedFd);

impl Signals {
    /// The mask is per thread and is inherited, so call this before starting threads.
    pub fn block(signals: &[Signal]) -> io::Result<Self> {
        let set = signal_set(signals);
        // SAFETY: `set` is initialised, and the old mask is not asked for.
        let fd = unsafe {
            check(libc::sigprocmask(
                libc::SIG_BLOCK,
                &raw const set,
                std::ptr::null_mut(),
            ))?;
            check(libc::signalfd(
                -1,
                &raw const set,
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ))?
        };
        // SAFETY: signalfd has just returned this descriptor, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// The next pending signal. Never blocks.
    pub fn take(&self) -> Option<Signal> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*info.first_chunk()?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The signals that have names.
const NAMED: [(&str, Signal); 15] = [
    ("HUP", Signal::HUP),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("ABRT", Signal::ABORT),
    ("KILL", Signal::KILL),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("PIPE", Signal::PIPE),
    ("ALRM", Signal::ALARM),
    ("TERM", Signal::TERM),
    ("CONT", Signal::CONT),
    ("STOP", Signal::STOP),
    ("TTIN", Signal::TTIN),
    ("TTOU", Signal::TTOU),
    ("WINCH", Signal::WINCH),
];

/// The signal that someone means by `HUP`, `sighup` or `1`.
pub fn named(text: &str) -> Result<Signal, Error> {
    let text = text.trim().to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let by_name = NAMED
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, signal)| *signal);
    by_name
        .or_else(|| Signal::from_named_raw(name.parse().ok()?))
        .ok_or_else(|| {
            let names = NAMED.map(|(name, _)| name).join(", ");
            Error::invalid(format!("{} is not a signal", words::quoted(&text)))
                .hint(format!("give a number, or one of {names}"))
        })
}

/// Unblocks every signal and stops ignoring any. Both would otherwise survive `exec`.
/// `SIGPIPE` is left to the standard library, which ignores it here and restores it for children.
pub fn reset_signals() {
    let empty = signal_set(&[]);
    // glibc's `posix_spawn` leaves its two private signals ignored, and its `sigaction` refuses to
    // touch them, so this asks the kernel. All zeros is the default action on every architecture.
    let default_action = [0u64; 8];
    // SAFETY: the default action runs no code of ours, and numbers that cannot be set just fail.
    unsafe {
        for number in (1..=libc::SIGRTMAX()).filter(|&number| number != libc::SIGPIPE) {
            libc::syscall(
                libc::SYS_rt_sigaction,
                number,
                &raw const default_action,
                0usize,
                size_of::<u64>(),
            );
        }
        libc::sigprocmask(libc::SIG_SETMASK, &raw const empty, std::ptr::null_mut());
    }
}

/// From now on SIGINT prints this to stderr and exits with 130. That is quicker than a thread that waits for it.
pub fn exit_on_interrupt(farewell: String) {
    static FAREWELL: OnceLock<String> = OnceLock::new();
    extern "C" fn leave(_: libc::c_int) {
        // There is nowhere left to report a failure.
        let _ = rustix::io::write(
            rustix::stdio::stderr(),
            FAREWELL.get().map_or(&[], String::as_bytes),
        );
        // SAFETY: `_exit` is allowed in a signal handler.
        unsafe { libc::_exit(130) };
    }
    if FAREWELL.set(farewell).is_ok() {
        // SAFETY: the handler takes no lock and allocates nothing.
        unsafe { libc::signal(libc::SIGINT, leave as *const () as libc::sighandler_t) };
    }
}

/// Has the kernel end this process once it has used this much more processor time. A later call
/// replaces the limit.
pub fn die_after_computing_for(time: Duration) -> io::Result<()> {
    let limit = libc::itimerval {
        it_interval: libc::timeval {
            tv_sec: 0,
            tv_usec: 0,
        },
        it_value: libc::timeval {
            tv_sec: time.as_secs() as _,
            tv_usec: time.subsec_micros() as _,
        },
    };
    // SAFETY: `limit` is initialised, and the old timer is not asked for.
    check(unsafe { libc::setitimer(libc::ITIMER_PROF, &raw const limit, std::ptr::null_mut()) })
        .map(drop)
}

/// Continues a child's process group if Ctrl+Z has suspended it, since there is no prompt to type `fg` at. Returns whether it did.
pub fn undo_ctrl_z(child: Pid, status: WaitStatus) -> bool {
    status.stopping_signal() == Some(Signal::TSTP.as_raw())
        && rustix::process::kill_process_group(child, Signal::CONT).is_ok()
}

/// A child that has been suspended since it was last reported. Never blocks, and reaps nothing.
pub fn next_suspended_child() -> Option<u32> {
    // SAFETY: all zeros is a valid `siginfo_t`, and its pid stays zero if there is no such child.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        check(libc::waitid(
            libc::P_ALL,
            0,
            &raw mut info,
            libc::WSTOPPED | libc::WNOHANG,
        ))
        .ok()?;
        info.si_pid()
    };
    (pid > 0).then_some(pid as u32)
}

/// Has the kernel send this process SIGCONT from some instant on, so that being suspended does not make it miss that.
pub struct ContinueTimer(libc::timer_t);

impl ContinueTimer {
    /// The signal comes after `time`, which counts a sleep of the machine, and then ten times a second.
    pub fn after(time: Duration) -> io::Result<Self> {
        let timespec = |time: Duration| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos() as _,
        };
        let setting = libc::itimerspec {
            it_value: timespec(time),
            it_interval: timespec(Duration::from_millis(100)),
        };
        let mut timer = std::ptr::null_mut();
        // SAFETY: all zeros is a valid `sigevent`, and each pointer is to a live value.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
            check(libc::timer_create(
                libc::CLOCK_BOOTTIME,
                &raw mut event,
                &raw mut timer,
            ))?;
            let armed = Self(timer);
            check(libc::timer_settime(
                timer,
                0,
                &raw const setting,
                std::ptr::null_mut(),
            ))
            .map(|_| armed)
        }
    }
}

impl Drop for ContinueTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// From now on a crash, such as a stack overflow, appends a line to `log`, and leaves that line
/// alone in `marker`.
pub fn report_crashes(log: &Path, marker: &Path) -> io::Result<()> {
    static FILES: OnceLock<[(CString, OFlags); 2]> = OnceLock::new();
    extern "C" fn report(signal: libc::c_int) {
        let (mut line, pid) = (io::Cursor::new([0; 80]), std::process::id());
        // Nothing can be done here about a failure.
        let _ = writeln!(
            line,
            "ERROR the daemon, pid {pid}, crashed with signal {signal}"
        );
        for (path, how) in FILES.get().into_iter().flatten() {
            let flags = *how | OFlags::WRONLY | OFlags::CREATE;
            if let Ok(file) = rustix::fs::open(path.as_c_str(), flags, Mode::RUSR | Mode::WUSR) {
                // There is nowhere left to report a failure.
                let _ = rustix::io::write(file, &line.get_ref()[..line.position() as usize]);
            }
        }
        // SAFETY: `raise` is allowed in a signal handler. The default action is back, and ends us.
        unsafe { libc::raise(signal) };
    }
    let name = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let files = [(name(log)?, OFlags::APPEND), (name(marker)?, OFlags::TRUNC)];
    FILES.get_or_init(|| files);
    // SAFETY: all zeros is a valid `sigaction`. The handler takes no lock and allocates nothing, and
    // runs on the spare stack that the standard library gives each thread.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = report as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
        for signal in [
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGABRT,
            libc::SIGILL,
            libc::SIGFPE,
        ] {
            check(libc::sigaction(
                signal,
                &raw const action,
                std::ptr::null_mut(),
            ))?;
        }
    }
    Ok(())
}

fn signal_set(signals: &[Signal]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}
