//! What end-to-end tests are made with: a private installation of meanwhile, terminals, and a scripted model.

#![allow(clippy::unwrap_used, clippy::new_without_default)]

mod agent;
mod cluster;
mod far;
mod mcp;
mod model;
mod terminal;

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use agent::{Agent, FULL};
pub use cluster::Cluster;
pub use far::Far;
pub use mcp::Mcp;
pub use model::{Exchange, Fault, Message, Model, Provider, Reply};
use mw_sys::process::{self, ProcessId};
use rustix::process::Signal;
use serde_json::Value;
pub use terminal::Terminal;

pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A Python program. It is built in, since an unprivileged user may not reach this checkout.
pub const COMPANY_PROXY: &str = include_str!("company_proxy.py");
/// A PNG image of one pixel.
pub const DOT: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3a\x7e\x9b\x55\0\0\0\nIDAT\x78\x9c\x63\x60\0\0\0\x02\0\x01\x48\xaf\xa4\x71\0\0\0\0IEND\xae\x42\x60\x82";

/// Only a test that is failing ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Home {
    dir: tempfile::TempDir,
    /// `MW_HOME`.
    pub root: PathBuf,
    /// Where commands run.
    pub work: PathBuf,
    /// A command that every `mw` is run through.
    pub wrapper: Vec<String>,
    /// Keeps a small disk mounted.
    disk: Option<Running>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// The path of one of our programs. `scripts/test` sets `MW_TEST_BIN` to copies that an unprivileged user can reach.
pub fn program(name: &str) -> PathBuf {
    // Cargo puts a test's own program into `deps`, below the programs that it tests.
    let test = std::env::current_exe().unwrap();
    let built = test.ancestors().nth(2).unwrap();
    std::env::var_os("MW_TEST_BIN")
        .map_or(built.to_owned(), PathBuf::from)
        .join(name)
}

/// Something that `scripts/test` installs for the tests.
pub fn test_tool(path: &str) -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/test-tools");
    let tool = std::env::var_os("MW_TEST_TOOLS")
        .map_or(installed, PathBuf::from)
        .join(path);
    assert!(
        tool.exists(),
        "{} is missing; scripts/test installs it",
        tool.display()
    );
    tool
}

impl Home {
    pub fn new() -> Self {
        Self::under(&std::env::temp_dir())
    }

    pub fn under(directory: &Path) -> Self {
        let dir = tempfile::Builder::new()
            .prefix("mw-test-")
            .tempdir_in(directory)
            .unwrap();
        let base = dir.path().canonicalize().unwrap();
        let (root, work) = (base.join("mw"), base.join("work"));
        std::fs::create_dir(&work).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, work.join("gate"), 0o600.into()).unwrap();
        Self {
            dir,
            root,
            work,
            wrapper: Vec::new(),
            disk: None,
        }
    }

    /// `MW_HOME` is a disk of this size, such as `2m`, which only this test's commands see.
    pub fn on_a_small_disk(size: &str) -> Self {
        let mut home = Self::new();
        std::fs::create_dir(&home.root).unwrap();
        let mount = format!(
            "mount -t tmpfs -o size={size} none {} && echo mounted && exec sleep 3600",
            home.root.display()
        );
        let mut disk = Running::new(Command::new("unshare").args(["-Urm", "sh", "-c", &mount]));
        disk.read_until("mounted");
        let enter = format!(
            "nsenter -t {} -U -m --preserve-credentials --wdns={}",
            disk.child.id(),
            home.work.display()
        );
        (home.wrapper, home.disk) = (enter.split(' ').map(String::from).collect(), Some(disk));
        home
    }

    /// Runs a statement on the database.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.write("statement", statement);
        let script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); print(*db.execute(sys.stdin.read())); db.commit()";
        let ran = self.sh(&format!(
            "python3 -c '{script}' $MW_HOME/data/meanwhile.db <statement"
        ));
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        ran.stdout
    }

    pub fn with_config(config: &str) -> Self {
        let home = Self::new();
        home.configure(config);
        home
    }

    pub fn configure(&self, config: &str) {
        std::fs::create_dir_all(self.root.join("config")).unwrap();
        std::fs::write(self.root.join("config/config.toml"), config).unwrap();
    }

    /// `HOME`.
    pub fn base(&self) -> &Path {
        self.work.parent().unwrap()
    }

    /// Any program, with a cleared environment and no terminal.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setsid");
        command
            .args(&self.wrapper)
            .arg(program)
            .current_dir(&self.work)
            .stdin(Stdio::null())
            .env_clear();
        command.env("PATH", format!("{}:{PATH}", self::program("").display()));
        command
            .env("HOME", self.base())
            .env("MW_HOME", &self.root)
            .env("LANG", "C.UTF-8");
        command
    }

    pub fn mw(&self, args: &[&str]) -> Command {
        let mut command = self.command(program("mw"));
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.mw(args).output().unwrap().into()
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::new(&mut self.mw(args))
    }

    pub fn sh(&self, line: &str) -> Ran {
        self.command("bash")
            .args(["-c", line])
            .output()
            .unwrap()
            .into()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.code, 0, "mw {args:?}: {}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// Asserts the exit code and that stderr names the cause.
    #[track_caller]
    pub fn fails(&self, args: &[&str], code: i32, cause: &str) -> Ran {
        let ran = self.run(args);
        assert!(
            ran.code == code && ran.stderr.contains(cause),
            "mw {args:?} exited {}: {}",
            ran.code,
            ran.stderr
        );
        ran
    }

    /// The JSON that a command prints, whatever its exit code.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let ran = self.run(&[&["--json"], args].concat());
        serde_json::from_str(&ran.stdout)
            .unwrap_or_else(|_| panic!("mw {args:?}: {}{}", ran.stdout, ran.stderr))
    }

    /// Starts a shell line and returns the job's id.
    #[track_caller]
    pub fn start(&self, options: &[&str], line: &str) -> String {
        self.ok(&[&["run"], options, &["-c", line]].concat())
            .trim()
            .to_owned()
    }

    /// Runs a shell line to its end and returns the job.
    #[track_caller]
    pub fn finish(&self, options: &[&str], line: &str) -> Value {
        self.json(&[&["run", "--wait"], options, &["-c", line]].concat())
    }

    pub fn log(&self, id: &str) -> String {
        self.ok(&["logs", "--all", id])
    }

    pub fn await_output(&self, id: &str, text: &str) {
        self.spawn(&["logs", "--all", "--follow", id])
            .read_until(text);
    }

    /// The lines of JSON that `mw notices` prints for the conversation `k`.
    #[track_caller]
    pub fn notices(&self, options: &[&str]) -> Vec<Value> {
        let printed = self.ok(&[&["notices", "--json", "--conversation", "k"], options].concat());
        printed
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits for exactly one notice of this kind, and returns its text.
    #[track_caller]
    pub fn notice(&self, kind: &str) -> String {
        match &self.notices(&["--wait", "60"])[..] {
            [notice] if notice["kind"] == kind => notice["text"].as_str().unwrap().to_owned(),
            other => panic!("expected one {kind} notice: {other:#?}"),
        }
    }

    /// Starts a shell line as the agent of the conversation `k`.
    #[track_caller]
    pub fn start_k(&self, options: &[&str], line: &str) -> String {
        self.start(&[&["--conversation", "k"], options].concat(), line)
    }

    /// Lets one `read <gate` go on. Blocks until a job has got there.
    pub fn open_gate(&self) {
        let (gate, next) = (self.work.join("gate"), self.base().join("next-gate"));
        let mut open = std::fs::OpenOptions::new().write(true).open(&gate).unwrap();
        // A job that came back to this one before we had closed it would fall through.
        rustix::fs::mkfifoat(rustix::fs::CWD, &next, 0o600.into()).unwrap();
        std::fs::rename(next, gate).unwrap();
        open.write_all(b"\n").unwrap();
    }

    pub fn write(&self, name: &str, text: &str) {
        self.write_bytes(name, text.as_bytes());
    }

    pub fn write_bytes(&self, name: &str, text: &[u8]) {
        let path = self.work.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.work.join(name)).unwrap()
    }

    pub fn daemon(&self) -> ProcessId {
        ProcessId::of(self.json(&["status"])["pid"].as_u64().unwrap() as u32).unwrap()
    }

    /// Replaces the daemon with one that dies at a fail point. The next daemon is a normal one.
    pub fn doom_daemon(&self, fail_point: &str) -> ProcessId {
        self.ok(&["daemon", "stop", "--keep-jobs"]);
        let mut daemon = self.command(program("mwd"));
        daemon
            .arg("--detach")
            .env("MW_FAIL_POINT", fail_point)
            .current_dir("/");
        assert!(daemon.stdout(Stdio::null()).status().unwrap().success());
        eventually("the daemon", || self.root.join("data/daemon.sock").exists());
        self.daemon()
    }

    pub fn kill_daemon(&self) {
        kill(self.daemon());
    }

    pub fn keeper(&self, id: &str) -> ProcessId {
        let pid = self.json(&["show", id])["pid"].as_u64().unwrap();
        (&process::ancestors(pid as u32).next().unwrap()).into()
    }

    /// The processes of this test's jobs, known by their directory and not by asking meanwhile.
    pub fn job_processes(&self) -> Vec<ProcessId> {
        let is_here = |pid| {
            std::fs::read_link(format!("/proc/{pid}/cwd"))
                .is_ok_and(|cwd| cwd.starts_with(&self.work))
        };
        process::all()
            .iter()
            .filter(|stat| is_here(stat.pid) && !process::is_dead(stat))
            .map(ProcessId::from)
            .collect()
    }

    /// The processes that judge lines for this test's daemon.
    pub fn judges(&self) -> Vec<ProcessId> {
        let (daemon, mut all) = (self.daemon(), process::all());
        all.retain(|stat| stat.comm == "mw-judge" && stat.ppid as u32 == daemon.pid);
        all.iter().map(ProcessId::from).collect()
    }

    /// This test's daemons, without a child that one has just made and that still has its name.
    pub fn daemons(&self) -> Vec<ProcessId> {
        let named = self.processes_named("mwd");
        let is_a_daemon = |process: &&ProcessId| {
            process::stat(process.pid)
                .is_some_and(|stat| named.iter().all(|other| other.pid != stat.ppid as u32))
        };
        named.iter().filter(is_a_daemon).copied().collect()
    }

    /// This test's processes that have a name.
    pub fn processes_named(&self, name: &str) -> Vec<ProcessId> {
        let base = self.dir.path().file_name().unwrap().to_str().unwrap();
        let mentions_us = |pid, file| {
            std::fs::read(format!("/proc/{pid}/{file}"))
                .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(base))
        };
        let mut all = process::all();
        all.retain(|stat| {
            stat.comm == name
                && (mentions_us(stat.pid, "cmdline") || mentions_us(stat.pid, "environ"))
        });
        all.iter().map(ProcessId::from).collect()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.root.join("config/config.toml"));
        self.run(&["daemon", "stop", "--force"]);
        let left = [self.processes_named("mwd"), self.job_processes()].concat();
        for process in left.iter().chain(&self.processes_named("mw-keeper")) {
            let _ = process.signal(Signal::KILL);
        }
        mw_sandbox::namespaces::remove_tree(&self.root.join("state/sandboxes"));
        assert!(
            left.is_empty() || std::thread::panicking(),
            "the test left processes behind: {left:?}"
        );
    }
}

/// A program that is still running. It is killed when dropped.
pub struct Running {
    pub child: Child,
    stdout: BufReader<std::process::ChildStdout>,
}

impl Running {
    pub fn new(command: &mut Command) -> Self {
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }

    /// Returns everything read, which ends with `text`.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            let read = self
                .stdout
                .read_until(*text.as_bytes().last().unwrap(), &mut seen)
                .unwrap();
            assert!(
                read > 0,
                "no {text:?} in {:?}",
                String::from_utf8_lossy(&seen)
            );
        }
        String::from_utf8_lossy(&seen).into_owned()
    }

    /// Returns once this client has sent its request. The daemon takes requests in order.
    pub fn await_request(&self) {
        let pid = self.child.id();
        eventually("the client to block on its reply", || {
            let blocked_in =
                std::fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
            blocked_in.contains("unix_stream")
        });
    }

    pub fn finish(mut self) -> Ran {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        drop(self.child.stdin.take());
        self.stdout.read_to_end(&mut stdout).unwrap();
        self.child
            .stderr
            .take()
            .unwrap()
            .read_to_end(&mut stderr)
            .unwrap();
        Output {
            status: self.child.wait().unwrap(),
            stdout,
            stderr,
        }
        .into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The most memory that a process has ever had, in MiB.
pub fn peak_mebibytes(process: ProcessId) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid)).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

pub fn kill(process: ProcessId) {
    process.signal(Signal::KILL).unwrap();
    await_exit(process);
}

#[track_caller]
pub fn await_exit(process: ProcessId) {
    eventually("a process to exit", || !process.is_alive());
}

/// For what no event announces to a test, such as another process's state.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

#[track_caller]
pub fn within(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A port below those that the kernel and `--port auto` hand out, and clear of those that are never forwarded
/// or that browsers refuse. An abstract socket named after it keeps every other test from taking it,
/// until this process ends.
pub fn free_port() -> String {
    let claim = |port: &u32| {
        let name = SocketAddr::from_abstract_name(format!("mw-test-port-{port}")).unwrap();
        UnixDatagram::bind_addr(&name).map(std::mem::forget).is_ok()
    };
    // Starting apart keeps clear of what an earlier test has left in TIME_WAIT.
    (12_000 + std::process::id() * 16 % 7_000..20_000)
        .filter(claim)
        .find(|port| TcpListener::bind(format!("127.0.0.1:{port}")).is_ok())
        .unwrap()
        .to_string()
}

/// Fails with the name of a program that a test needs and that is not there.
#[track_caller]
pub fn system_program(name: &str) -> PathBuf {
    which::which(name)
        .unwrap_or_else(|_| panic!("{name} is missing; scripts/test installs or names it"))
}

pub fn id(job: &Value) -> &str {
    job["id"].as_str().unwrap()
}

/// Asserts that a JSON object has these fields, among others.
#[macro_export]
macro_rules! assert_fields {
    ($actual:expr, $expected:tt) => {{
        let actual = &$actual;
        for (name, expected) in serde_json::json!($expected).as_object().unwrap() {
            assert_eq!(actual.get(name), Some(expected), "{name} in {actual}");
        }
    }};
}

/// Asserts that a text has each of these parts.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&*$part), "no {:?} in:\n{text}", $part);)+
    }};
}
