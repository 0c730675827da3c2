//! The hidden shell. It is saved state and not a process: each call is a fresh shell that loads
//! the state, runs the line and writes the state out again. So nothing idles and nothing can wedge.
//!
//! There are two states, one for inside the sandbox and one for outside. They share only the
//! directory, so nothing that could run code gets out.

mod interactive;
mod launch;
mod program;
mod rc;
mod saved;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use mw_config::Settings;
use mw_jobs::best_effort::discard;
use mw_jobs::tether::Tethers;
use mw_jobs::waiting::off_thread;
use mw_jobs::{Services, plain_context, sandbox_scope};
use mw_policy::PolicyContext;
use mw_protocol::{
    CallId, Context, ConversationId, Error, Grants, OsText, ProcessEnv, Result, Sandbox,
};
use mw_sandbox::{SandboxScope, variables};
use mw_store::{Conversation, EndCause};

use self::program::{choose_program, first_script, is_named};
use self::saved::{Saved, is_carried};

const MAX_DUMP_BYTES: u64 = 4 << 20;
const NO_EDITORS: [(&str, &str); 4] = [
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
];

/// How much is taken over from the state that a shell has left.
#[derive(Clone, Copy)]
enum Keep {
    All,
    /// It was told a secret. A variable may hold that, and the state is stored with every job.
    Directory,
}

/// One conversation's hidden shell, as it is between two calls.
pub struct HiddenShell {
    settings: Settings,
    conversation: ConversationId,
    project: Option<PathBuf>,
    directory: PathBuf,
    program: PathBuf,
    /// The state that is in use, and the other one.
    saved: Saved,
    other: Saved,
    is_inside: bool,
    /// Its state was lost, and no prompt has brought the user's environment since.
    pub is_bare: bool,
}

impl HiddenShell {
    /// Loads a conversation's shell, and takes over what its last call left. Applies what has
    /// changed in the user's terminal, if a prompt comes with one.
    pub async fn open(
        settings: &Settings,
        jobs: &Services,
        conversation: &Conversation,
        terminal: Option<&ProcessEnv>,
    ) -> Result<Self> {
        let (mut shell, mut terminal, mut masked) =
            Self::load(settings, conversation, terminal).await?;
        if shell.is_bare
            && let Some(umask) = jobs.scheduler.latest_umask(conversation.id)?
        {
            (terminal.umask, masked.umask) = (umask, umask);
        }
        shell.catch_up(jobs)?;
        shell.saved.follow(terminal);
        shell.other.follow(masked);
        shell.store().map(|()| shell)
    }

    /// A conversation's shell as its running call found it. This changes nothing.
    pub async fn as_stored(settings: &Settings, conversation: &Conversation) -> Result<Self> {
        Ok(Self::load(settings, conversation, None).await?.0)
    }

    /// The shell as it is stored, with the user's terminal as it is now, whole and without its secrets.
    async fn load(
        settings: &Settings,
        conversation: &Conversation,
        given: Option<&ProcessEnv>,
    ) -> Result<(Self, ProcessEnv, ProcessEnv)> {
        let directory = settings.roots().shell_dir(conversation.id);
        let terminal_now = |earlier: Option<&Saved>| {
            let known = given.or(earlier.map(|earlier| &earlier.terminal)).cloned();
            // The runtime root does not outlive a logout, so a wake turn may find nothing.
            let mut terminal = known.unwrap_or_else(|| {
                let cwd = conversation.project.clone().or_else(std::env::home_dir);
                mw_sys::process::own_env(cwd.unwrap_or_else(|| "/".into()).into())
            });
            terminal.env.retain(|name, _| is_carried(name));
            terminal
        };
        let earlier = given.map_or_else(|| stored_states(&directory), |_| None);
        let (program, script, grants) = {
            let terminal = terminal_now(earlier.as_ref().map(|(outside, _)| outside));
            let sandbox = sandbox(&terminal, conversation.project.as_deref());
            let (settings, id) = (settings.clone(), conversation.id);
            off_thread(move || {
                let config = &settings.config()?.shell;
                let program = choose_program(config.program.as_deref(), &terminal)?;
                let script = first_script(is_named(&program, "zsh"), config.init.as_deref())?;
                let scope = sandbox_scope(&settings, id, &sandbox);
                Result::<_>::Ok((
                    program,
                    script,
                    scope.map(|scope| scope.grants).unwrap_or_default(),
                ))
            })
            .await?
        };
        // Only now, since a call may have ended meanwhile.
        let (earlier, earlier_inside) = stored_states(&directory).unzip();
        let is_bare = given.is_none() && earlier.is_none();
        let (terminal, is_zsh) = (terminal_now(earlier.as_ref()), is_named(&program, "zsh"));
        let resume = |earlier: Option<Saved>, terminal: &ProcessEnv| {
            let fresh = Saved {
                is_zsh,
                process_env: terminal.clone(),
                script: script.clone(),
                defined: BTreeSet::new(),
                inherited: None,
                terminal: terminal.clone(),
            };
            match earlier {
                Some(earlier) if earlier.is_zsh == is_zsh => earlier,
                Some(earlier) => Saved {
                    process_env: earlier.process_env,
                    terminal: earlier.terminal,
                    ..fresh
                },
                None => fresh,
            }
        };
        let mut masked = terminal.clone();
        variables::mask(&mut masked, &grants);
        let shell = Self {
            settings: settings.clone(),
            conversation: conversation.id,
            project: conversation.project.clone(),
            directory,
            program,
            saved: resume(earlier, &terminal),
            other: resume(earlier_inside, &masked),
            is_inside: false,
            is_bare,
        };
        Ok((shell, terminal, masked))
    }

    /// Takes over the functions and aliases of the user's rc file, unless that has been tried. No prompt waits for this, only a first command.
    ///
    /// Returns what the user should be told if the file was of no use.
    pub async fn inherit(&mut self, jobs: &Services, tethers: &Tethers) -> Result<Option<String>> {
        // A call that still runs would bring back a state without them.
        if self.saved.inherited.is_some()
            || self.is_bare
            || !self.settings.config()?.shell.rc
            || self.catch_up(jobs)?
        {
            return Ok(None);
        }
        let read = rc::read(tethers, &self.program, self.saved.is_zsh, self.terminal()).await;
        let note = read.as_ref().err().map(|error| format!("The agent's shell lacks your functions and aliases, since {error}. `shell.rc = false` skips that file."));
        let rc::Inherited { names, script } = read.unwrap_or_default();
        for state in [&mut self.saved, &mut self.other] {
            if !names.is_empty() {
                state.script = OsText::from_bytes(
                    [
                        b"builtin eval '",
                        &quote_inside(&script)[..],
                        b"'\n",
                        state.script.as_bytes(),
                    ]
                    .concat(),
                );
            }
            state.defined.extend(names.clone());
            state.inherited = Some(names.clone());
        }
        self.store().map(|()| note)
    }

    /// Chooses the state for inside the sandbox, or the one for outside.
    pub fn switch(&mut self, inside: bool) {
        if std::mem::replace(&mut self.is_inside, inside) != inside {
            self.other.process_env.cwd = self.saved.process_env.cwd.clone();
            std::mem::swap(&mut self.saved, &mut self.other);
        }
    }

    /// The states for outside and for inside.
    fn both(&self) -> (&Saved, &Saved) {
        if self.is_inside {
            (&self.other, &self.saved)
        } else {
            (&self.saved, &self.other)
        }
    }

    /// The sandbox in which its lines run in `auto` mode.
    pub fn sandbox(&self) -> Sandbox {
        sandbox(self.terminal(), self.project.as_deref())
    }

    /// The user's own terminal at their last prompt.
    pub fn terminal(&self) -> &ProcessEnv {
        &self.both().0.terminal
    }

    /// The user's own terminal, in this shell's directory.
    pub fn for_a_subagent(&self) -> ProcessEnv {
        ProcessEnv {
            cwd: self.cwd().into(),
            ..self.both().0.terminal.clone()
        }
    }

    /// What its sandbox may reach. None while it is outside.
    pub async fn scope(&self) -> Result<Option<SandboxScope>> {
        if !self.is_inside {
            return Ok(None);
        }
        let (settings, conversation, sandbox) =
            (self.settings.clone(), self.conversation, self.sandbox());
        off_thread(move || sandbox_scope(&settings, conversation, &sandbox))
            .await
            .map(Some)
    }

    /// The user's masked variables that these grants name.
    pub fn unmasked(&self, grants: &Grants) -> Vec<(OsText, OsText)> {
        self.both()
            .0
            .terminal
            .env
            .clone()
            .into_iter()
            .filter(|(name, _)| variables::is_unmasked(name, grants))
            .collect()
    }

    /// A path as a model writes it, made absolute.
    pub fn locate(&self, written: &str) -> PathBuf {
        let scratch = &*self.scratch();
        let home = self.saved.terminal.var("HOME").map(OsText::as_path);
        let bases = [("~", home), ("$HOME", home), ("$SCRATCH", Some(scratch))];
        let expanded = bases
            .into_iter()
            .find_map(|(name, base)| Some(base?.join(Path::new(written).strip_prefix(name).ok()?)));
        expanded.unwrap_or_else(|| self.cwd().join(written))
    }

    /// The conversation's `$SCRATCH`.
    pub fn scratch(&self) -> PathBuf {
        self.settings.roots().scratch(self.conversation)
    }

    /// `bash` or `zsh`.
    pub fn name(&self) -> &'static str {
        if self.saved.is_zsh { "zsh" } else { "bash" }
    }

    /// Its working directory.
    pub fn cwd(&self) -> &Path {
        self.saved.process_env.cwd.as_path()
    }

    /// What a call or a job starts with.
    pub fn process_env(&self) -> ProcessEnv {
        let mut process_env = self.saved.process_env.clone();
        for (name, value) in NO_EDITORS.into_iter() {
            process_env.set_var(name, value);
        }
        process_env
    }

    /// What the policy needs to know about a line that this shell runs.
    pub async fn policy_context(&self) -> Result<PolicyContext> {
        let mut context = plain_context(
            self.settings.roots(),
            self.conversation,
            &self.process_env(),
        );
        let terminal = &self.saved.terminal;
        context.project.clone_from(&self.project);
        context.is_zsh = self.saved.is_zsh;
        context.defined.clone_from(&self.saved.defined);
        context.inherited = self
            .saved
            .defined
            .iter()
            .filter(|name| {
                self.saved
                    .inherited
                    .as_ref()
                    .is_some_and(|names| names.contains(*name))
            })
            .cloned()
            .collect();
        context.trusted_path = terminal
            .var("PATH")
            .map(ToString::to_string)
            .unwrap_or_default();
        if let Some(home) = terminal.var("HOME") {
            context.home = home.as_path().to_owned();
        }
        if let Some(scope) = self.scope().await? {
            (context.tmp, context.caches, context.grants) =
                (Some(scope.tmp()), scope.caches(), scope.grants);
        }
        Ok(context)
    }

    /// Takes over the state that the latest call left, if it has ended by itself. Returns whether it still runs.
    pub fn catch_up(&mut self, jobs: &Services) -> Result<bool> {
        self.adopt(&self.directory.join(interactive::DUMP), false, Keep::All)?;
        if let Some(call) = jobs.table.latest_call(self.conversation)?
            && let Some(id) = call.id().call()
        {
            let cause = call.record().end().map(|end| end.cause);
            match cause {
                None => return Ok(true),
                Some(EndCause::Exited(_)) => {
                    let keep = if jobs.calls.has_asked_for_a_secret(&call) {
                        Keep::Directory
                    } else {
                        Keep::All
                    };
                    self.adopt(&self.dump_file(id), call.record().work.is_sandboxed(), keep)?;
                }
                Some(EndCause::Stopped(_) | EndCause::FailedToStart | EndCause::Lost) => {}
            }
        }
        // What is left is from calls that were stopped or moved.
        let files = std::fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        for file in
            files.filter(|file| file.file_name().to_string_lossy().parse::<CallId>().is_ok())
        {
            discard(file.path());
        }
        Ok(false)
    }

    fn adopt(&mut self, dump: &Path, is_from_inside: bool, keep: Keep) -> Result<()> {
        let mut bytes = Vec::new();
        if std::fs::File::open(dump)
            .and_then(|file| file.take(MAX_DUMP_BYTES).read_to_end(&mut bytes))
            .is_err()
        {
            return Ok(());
        }
        let was_inside = self.is_inside;
        self.switch(is_from_inside);
        let mut saved = self.saved.after(&bytes).map(|after| match keep {
            Keep::All => after,
            Keep::Directory => self.saved.moved_to(after.process_env.cwd),
        });
        if let Some(saved) = saved.as_mut().filter(|_| is_from_inside) {
            saved.drop_grants(&self.other.terminal);
        }
        let has_changed =
            saved.map(|saved| std::mem::replace(&mut self.saved, saved) != self.saved);
        self.switch(was_inside);
        match has_changed {
            // It is not whole, and may still be being written.
            None => return Ok(()),
            Some(true) => self.store()?,
            Some(false) => {}
        }
        discard(dump);
        Ok(())
    }

    /// Moves up from a directory that has been removed, and fails, since the line was meant for there.
    pub async fn check_directory(&mut self) -> Result<()> {
        let (scope, cwd) = (self.scope().await?, self.cwd().to_owned());
        let nearest = off_thread(move || {
            let is_there = |path: &&Path| match &scope {
                Some(scope) => scope.on_host(path).is_dir(),
                None => path.is_dir(),
            };
            cwd.ancestors()
                .find(is_there)
                .unwrap_or(Path::new("/"))
                .to_owned()
        });
        let (nearest, gone) = (nearest.await, self.cwd().to_owned());
        if nearest == gone {
            return Ok(());
        }
        self.saved.process_env.cwd = nearest.into();
        self.store()?;
        Err(Error::conflict(format!(
            "{} no longer exists, so nothing was run; the shell is now in {}",
            gone.display(),
            self.cwd().display()
        )))
    }

    fn dump_file(&self, call: CallId) -> PathBuf {
        self.directory.join(call.to_string())
    }

    fn store(&mut self) -> Result<()> {
        self.other.process_env.cwd = self.saved.process_env.cwd.clone();
        mw_config::replace_file(
            &self.directory.join("state.json"),
            &serde_json::to_vec(&self.both()).cannot("encode the shell's state")?,
        )
    }
}

/// The states for outside and for inside, unless they are lost.
fn stored_states(directory: &Path) -> Option<(Saved, Saved)> {
    serde_json::from_slice(&std::fs::read(directory.join("state.json")).ok()?).ok()
}

/// The user's terminal at a conversation's last prompt, or else the daemon's own environment.
pub fn last_terminal(settings: &Settings, conversation: ConversationId) -> ProcessEnv {
    let stored = stored_states(&settings.roots().shell_dir(conversation));
    stored.map_or_else(
        || mw_sys::process::own_env("/".into()),
        |(outside, _)| outside.terminal,
    )
}

/// Made from the user's own terminal, and never from what a call has set.
fn sandbox(terminal: &ProcessEnv, project: Option<&Path>) -> Sandbox {
    Sandbox {
        anchor: project.map(Into::into),
        is_vetted: true,
        ..Sandbox::around(terminal)
    }
}

/// Bytes as they must stand between single quotes.
fn quote_inside(bytes: &[u8]) -> Vec<u8> {
    bytes
        .split(|&byte| byte == b'\'')
        .collect::<Vec<_>>()
        .join(&b"'\\''"[..])
}
