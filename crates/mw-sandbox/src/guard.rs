//! The process that stands just outside one sandbox. Its keeper takes it for the command.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use mw_keeper::control::{GUARD_LINK, Report};
use mw_protocol::{Context, Error, Exit, ProcessEnv, Result, frame};
use mw_sys::cgroup::Cgroup;
use mw_sys::signals::Signals;
use parking_lot::Mutex;
use rustix::io::FdFlags;
use rustix::process::Signal;
use rustix::thread::ThreadNameSpaceType as Namespace;

use crate::init::{self, Orders, send};
use crate::mask_watch::MaskWatch;
use crate::namespaces::Link;
use crate::plan::{self, Findings};
use crate::proxy::Proxy;
use crate::{SandboxLaunch, SandboxScope, git, lockdown, variables};

pub const STAGE: &str = "--warden";

pub(crate) fn run() -> Result<()> {
    let mut keeper =
        UnixStream::from(mw_sys::exec::inherited(GUARD_LINK).cannot("reach the keeper")?);
    // bubblewrap inherits this. If a stop's SIGTERM ended it, the command would get no time to clean up.
    let _blocked = Signals::block(&[
        Signal::TERM,
        Signal::INT,
        Signal::HUP,
        Signal::QUIT,
        Signal::TSTP,
        Signal::TTOU,
    ])
    .cannot("block signals")?;
    let sandbox_launch: SandboxLaunch = frame::read(&mut keeper).cannot("read the brief")?;
    let built = Sandbox::build(sandbox_launch);
    send(&keeper, &built.as_ref().map(drop));
    built.map(|sandbox| sandbox.watch(keeper))
}

struct Sandbox {
    scope: SandboxScope,
    findings: Findings,
    namespaces: Link,
    mask_watch: Option<MaskWatch>,
    proxy: Option<Proxy>,
    running: Running,
}

impl Sandbox {
    fn build(
        SandboxLaunch {
            mut scope,
            argv,
            mut process_env,
            nice,
            bwrap,
            landlock,
            namespaces: socket,
            cgroup,
        }: SandboxLaunch,
    ) -> Result<Self> {
        const REACH: &str = "reach the sandbox's namespace process";
        // Another sandbox may have put a link where a grant leads.
        for paths in [
            &mut scope.grants.write,
            &mut scope.grants.sockets,
            &mut scope.grants.unmask,
        ] {
            paths.retain(|path| {
                path.starts_with('$') || mw_policy::resolve(path.as_ref()) == Path::new(path)
            });
        }
        let mut namespaces = Link::to(&socket).cannot(REACH)?;
        namespaces.enter(scope.caches()).cannot(REACH)?;
        let mut findings =
            plan::gather(&scope, || namespaces.overlays()).cannot("plan the sandbox")?;
        let mask_watch = MaskWatch::post(&scope, std::mem::take(&mut findings.fragile))
            .cannot("watch the sandbox's masks")
            .map_err(|error| error.hint("fs.inotify.max_user_instances may be too low"))?;

        let wants_proxy = !scope.grants.network && !scope.grants.hosts.is_empty();
        let proxy = wants_proxy
            .then(|| Proxy::open(&socket, scope.grants.clone(), &scope.proxies))
            .transpose()
            .cannot("open the proxy")?;
        adapt(&mut process_env, &scope, proxy.as_ref());
        let fence = landlock.then(|| lockdown::Fence::around(&findings.plan, &scope));
        let network = if scope.grants.network {
            Namespace::empty()
        } else {
            Namespace::NETWORK
        };
        let to_join = (
            namespaces.process().cannot(REACH)?.pidfd().cannot(REACH)?,
            Namespace::USER | Namespace::MOUNT | network,
        );
        let running = Running::start(
            &bwrap,
            findings.plan.arguments(),
            Some(to_join),
            cgroup
                .filter(|directory| directory.exists())
                .map(Cgroup::at),
            &Orders {
                argv,
                process_env,
                nice,
                fence,
            },
        )?;
        Ok(Self {
            scope,
            findings,
            namespaces,
            mask_watch,
            proxy,
            running,
        })
    }

    fn watch(mut self, keeper: UnixStream) {
        let keeper = Arc::new(Mutex::new(keeper));
        if let Some(mask_watch) = self.mask_watch {
            let keeper = Arc::clone(&keeper);
            std::thread::spawn(move || {
                let reason = mask_watch.until_breach();
                send(&keeper.lock(), &Report::Breach(reason));
            });
        }
        self.proxy
            .map(|proxy| std::thread::spawn(move || proxy.serve()));
        self.running.finish(|report| send(&keeper.lock(), &report));
        drop(self.namespaces);
        // At worst a needless file stays.
        let _ = self.findings.temporary_file.map(std::fs::remove_file);
        let note = git::quarantine(&self.findings.git_settings, &plan::git_survey(&self.scope));
        send(&keeper.lock(), &Report::Over(note.into_iter().collect()));
    }
}

fn adapt(process_env: &mut ProcessEnv, scope: &SandboxScope, proxy: Option<&Proxy>) {
    if !scope.grants.network {
        process_env.env.retain(|name, _| {
            !["http_proxy", "https_proxy", "all_proxy", "no_proxy"]
                .contains(&&*name.to_string().to_lowercase())
        });
    }
    if let Some(proxy) = proxy {
        for name in variables::OF_THE_PROXY.into_iter() {
            process_env.set_var(name, proxy.url());
        }
        for name in ["no_proxy", "NO_PROXY"].into_iter() {
            process_env.set_var(name, "localhost,127.0.0.1,::1");
        }
        process_env.set_var("NODE_USE_ENV_PROXY", "1");
    }
    // A cache that the user does not have yet cannot be made in a read-only home.
    for (name, cache) in [("XDG_CACHE_HOME", ".cache"), ("npm_config_cache", ".npm")] {
        if process_env.var(name).is_none() && !scope.home.join(cache).is_dir() {
            process_env.set_var(name, format!("/tmp/{cache}"));
        }
    }
}

/// bubblewrap, with the init stage in it.
pub(crate) struct Running {
    bwrap: Child,
    init: UnixStream,
}

impl Running {
    /// Returns once the command runs.
    pub fn start(
        program: &Path,
        mounts: Vec<OsString>,
        to_join: Option<(OwnedFd, Namespace)>,
        cgroup: Option<Cgroup>,
        orders: &Orders,
    ) -> Result<Self> {
        let (mut init, theirs) = UnixStream::pair().cannot("create a socket")?;
        // By descriptor, since this program's own path may be hidden in there.
        let ourselves = File::open(mw_sys::programs::OWN).cannot("open mw-keeper")?;
        let mut command = Command::new(program);
        command
            .args([
                "--unshare-user",
                "--unshare-pid",
                "--unshare-ipc",
                "--as-pid-1",
                "--die-with-parent",
                "--cap-drop",
                "ALL",
            ])
            .args(mounts);
        command.args([
            "--".to_owned(),
            mw_sys::paths::of_descriptor(&ourselves)
                .display()
                .to_string(),
            init::STAGE.to_owned(),
            theirs.as_raw_fd().to_string(),
        ]);
        command.stderr(Stdio::piped());
        mw_sys::exec::answer_for_its_memory(&mut command, cgroup);
        mw_sys::exec::before_exec(&mut command, move || {
            [ourselves.as_fd(), theirs.as_fd()]
                .into_iter()
                .try_for_each(|fd| rustix::io::fcntl_setfd(fd, FdFlags::empty()))?;
            Ok(to_join.iter().try_for_each(|(process, kinds)| {
                rustix::thread::move_into_thread_name_spaces(process.as_fd(), *kinds)
            })?)
        });
        let mut bwrap = command
            .spawn()
            .cannot(format_args!("run {}", program.display()))?;
        drop(command);
        send(&init, orders);
        let started: io::Result<Result<()>> = frame::read(&mut init);
        if let Ok(Ok(())) = started {
            return Ok(Self { bwrap, init });
        }
        let mut complaint = String::new();
        // What could be read is all that there is to report.
        let _ = bwrap
            .stderr
            .take()
            .map(|stderr| stderr.take(2048).read_to_string(&mut complaint));
        // This only reaps it.
        let _ = bwrap.wait();
        Err(started
            .ok()
            .and_then(Result::err)
            .unwrap_or_else(|| Error::because("set up the sandbox", complaint.trim())))
    }

    /// Returns once nothing is left inside. The kernel may still be taking the mounts down.
    pub fn finish(&mut self, mut on_report: impl FnMut(Report)) {
        let mut has_ended = false;
        while let Ok(report) = frame::read(&mut self.init) {
            if matches!(report, Report::Over(_)) {
                return;
            }
            has_ended |= matches!(report, Report::CommandEnded(_));
            on_report(report);
        }
        if !has_ended {
            on_report(Report::CommandEnded(Exit::Signal(Signal::KILL.as_raw())));
        }
        // The first process was killed, and the others die before bubblewrap exits.
        let _ = self.bwrap.wait();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // This only reaps it. The command's status came from inside.
        let _ = self.bwrap.wait();
    }
}
