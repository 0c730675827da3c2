//! The daemon's side of one conversation's namespace process. Every method waits for that process.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mw_config::Roots;
use mw_protocol::{Context, ConversationId, Result};
use mw_sandbox::SandboxScope;
use mw_sandbox::namespaces::{self, Link};
use mw_sys::process::ProcessId;
use mw_sys::socket;

use super::scope;

/// Where a conversation's namespace process is found, if it has one.
pub struct NamespaceProcess {
    pub socket: PathBuf,
    /// Says which process it is.
    file: PathBuf,
}

impl NamespaceProcess {
    pub fn of(roots: &Roots, conversation: ConversationId) -> Self {
        Self {
            socket: roots.namespaces_dir().join(format!("{conversation}.sock")),
            file: scope::directory(roots, conversation).join("holder"),
        }
    }

    /// Tells it that a sandbox is coming, or starts it if there is none.
    pub fn expect(&self, scope: &SandboxScope, keeper_program: &Path) -> Result<()> {
        if self
            .link()
            .and_then(|link| link.expect(scope.caches()))
            .is_ok()
        {
            return Ok(());
        }
        namespaces::start(keeper_program, &self.socket, &scope.directory)?;
        let process = self.link().and_then(|link| link.process());
        let process = process.cannot("reach the sandbox's namespace process")?;
        mw_config::replace_file(&self.file, process.to_string().as_bytes())
    }

    /// Ends it unless a sandbox runs. Returns whether there is none now.
    pub fn retire(&self) -> bool {
        self.link().map_or(true, Link::retire)
    }

    /// Connects to it. If its socket went with the runtime directory, it is asked for a new one.
    pub fn link(&self) -> io::Result<Link> {
        if let Some(suspended) =
            ProcessId::named_in(&self.file).filter(|process| process.is_suspended())
        {
            // It may have ended meanwhile.
            let _ = suspended.signal(rustix::process::Signal::CONT);
        }
        Link::to(&self.socket).or_else(|error| {
            let process = ProcessId::named_in(&self.file);
            if process.is_none_or(|process| process.signal(socket::REBIND_SIGNAL).is_err()) {
                return Err(error);
            }
            let after = |milliseconds| {
                std::thread::sleep(Duration::from_millis(milliseconds));
                Link::to(&self.socket).ok()
            };
            [1, 10, 100].into_iter().find_map(after).ok_or(error)
        })
    }
}
