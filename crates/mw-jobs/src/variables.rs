//! The variables that a job gets on top of its starter's: from its files, its options and its ports.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mw_config::stack::{EnvError, expand_env};
use mw_config::text_file::{self, Links};
use mw_config::{Settings, env_file, workspace};
use mw_policy::{Policy, resolve};
use mw_protocol::{
    ConversationId, Error, JobSpec, Mode, OsText, ProcessEnv, Result, Sandbox, port_variable,
};

use crate::policy::plain_context;
use crate::sandboxes;
use crate::waiting::off_thread;

/// The variables of some files. A later file has beaten an earlier one.
pub type FromFiles = BTreeMap<String, String>;

/// Which files the daemon reads on someone's behalf. It runs outside every sandbox, and must not be a way round one.
pub enum FileAccess {
    Any,
    /// A person has chosen the file, and its links have been resolved. A sandbox could make new ones.
    WithoutLinks,
    Confined {
        workspace: PathBuf,
        /// What a rule of the user's denies reading.
        hidden: Vec<PathBuf>,
        /// For an agent: tells which files are masked.
        policy: Option<Box<Policy>>,
    },
}

impl FileAccess {
    /// The access for a start in this sandbox, or in none. It follows the user's paths, so it may block.
    pub fn new(
        settings: &Settings,
        conversation: ConversationId,
        process_env: &ProcessEnv,
        sandbox: Option<&Sandbox>,
        is_agent: bool,
    ) -> Result<Self> {
        let Some(sandbox) = sandbox else {
            return Ok(Self::Any);
        };
        let scope = sandboxes::scope(settings, conversation, sandbox)?;
        let mut setting = plain_context(settings.roots(), conversation, process_env);
        (setting.home, setting.grants) = (scope.home, scope.grants);
        let policy = Policy {
            mode: Mode::Auto,
            rules: Vec::new(),
            setting,
        };
        let anchor = scope.workspace.unwrap_or(scope.scratch);
        Ok(Self::Confined {
            workspace: workspace::of(&anchor, &settings.last_good_projects()),
            hidden: scope.hidden,
            policy: is_agent.then(|| Box::new(policy)),
        })
    }

    /// The text of a file, or none if it is missing. It may block.
    pub fn read(&self, path: &Path) -> Result<Option<String>> {
        let Self::Confined {
            workspace,
            hidden,
            policy,
        } = self
        else {
            let links = if matches!(self, Self::Any) {
                Links::Follow
            } else {
                Links::Refuse
            };
            return text_file::read(path, links);
        };
        let real = resolve(path);
        let refuse = |why: &str| {
            Error::denied(format!(
                "a sandboxed job cannot be given {}, which {why}",
                real.display()
            ))
        };
        let is_masked = |policy: &Policy| !policy.needs_of_file(&real, false).exits.is_empty();
        if !real.starts_with(workspace) {
            Err(refuse("is outside the sandbox's workspace"))
        } else if !real.exists() {
            Ok(None)
        } else if hidden.iter().any(|hidden| real.starts_with(hidden))
            || policy.as_deref().is_some_and(is_masked)
        {
            Err(refuse("is masked").hint("the user can list it in sandbox.unmask"))
        } else {
            text_file::read(&real, Links::Refuse)
        }
    }

    /// The variables of one file, or none if it is missing. It may block.
    pub fn read_variables(&self, path: &Path) -> Result<Option<Vec<(String, String)>>> {
        self.read(path)?
            .map(|text| env_file::parse(&text, path))
            .transpose()
    }
}

/// The error for an environment file that does not exist.
pub fn missing(path: &Path) -> Error {
    Error::invalid(format!(
        "the environment file {} does not exist",
        path.display()
    ))
    .hint("a new worktree lacks the files that git ignores; copy it there, or link to it")
}

/// Reads a start's environment files.
pub async fn read_files(
    settings: &Settings,
    conversation: ConversationId,
    spec: &JobSpec,
    is_agent: bool,
) -> Result<FromFiles> {
    if spec.env_files.is_empty() {
        return Ok(FromFiles::new());
    }
    let (settings, spec) = (settings.clone(), spec.clone());
    off_thread(move || {
        let access = match spec.sandbox.as_ref() {
            Some(_) if !is_agent => FileAccess::WithoutLinks,
            sandbox => FileAccess::new(
                &settings,
                conversation,
                &spec.process_env,
                sandbox,
                is_agent,
            )?,
        };
        let mut variables = FromFiles::new();
        for path in spec.env_files.iter().map(OsText::as_path) {
            variables.extend(access.read_variables(path)?.ok_or_else(|| missing(path))?);
        }
        Ok(variables)
    })
    .await
}

/// All that a job gets on top of its starter's variables. Later ones beat earlier ones.
pub fn all(
    spec: &JobSpec,
    from_files: FromFiles,
    port: Option<u16>,
) -> Result<Vec<(OsText, OsText)>, EnvError> {
    let mut ports = spec
        .entry
        .as_ref()
        .map(|entry| entry.ports.clone())
        .unwrap_or_default();
    if spec.entry.is_some() {
        ports.extend(spec.name.clone().zip(port));
    }
    let ports = ports
        .iter()
        .map(|(name, port)| (port_variable(name), port.to_string()));
    let texts = from_files
        .into_iter()
        .chain(ports)
        .map(|(name, value)| (name.into(), value.into()));
    let own_port: Option<(OsText, OsText)> =
        port.map(|port| ("PORT".into(), port.to_string().into()));
    let mut variables: Vec<(OsText, OsText)> = texts.chain(spec.env.iter().cloned()).collect();
    if !spec.env_templates.is_empty() {
        let mut known = spec.process_env.clone();
        if let Some(sandbox) = spec.sandbox.as_ref().filter(|sandbox| !sandbox.is_vetted) {
            // A value must not be a way to hand a secret in under another name.
            mw_sandbox::variables::mask(&mut known, &sandbox.grants);
        }
        known.set_var("PWD", known.cwd.clone());
        known
            .env
            .extend(variables.iter().cloned().chain(own_port.clone()));
        let expanded = expand_env(&spec.env_templates, |name| known.var(name).cloned())?;
        variables.extend(
            expanded
                .into_iter()
                .map(|(name, value)| (name.into(), value)),
        );
    }
    variables.extend(own_port);
    Ok(variables)
}
