//! Changing logins and projects. That goes through the daemon, which knows who asks.

use std::path::{Path, PathBuf};

use mw_config::{Projects, Settings};
use mw_jobs::waiting::off_thread;
use mw_model::Keys;
use mw_policy::resolve;
use mw_protocol::agent::{Login, Project, Provider};
use mw_protocol::{Context, Error, OsText, Result};

/// Stores a key, or forgets it. Returns the providers concerned.
pub fn login(settings: &Settings, Login { provider, key }: Login) -> Result<Vec<Provider>> {
    let file = settings.roots().logins_file();
    let mut logins = Keys::load(&file)?;
    let concerned = match key {
        Some(key) => {
            let unnamed = || {
                Error::invalid("say which provider the key is for")
                    .hint("for example: mw login anthropic")
            };
            let provider = provider
                .or(settings.config()?.model.provider)
                .ok_or_else(unnamed)?;
            logins.insert(provider, &key.0)?;
            vec![provider]
        }
        None => logins.remove(provider),
    };
    logins.save(&file).map(|()| concerned)
}

/// Adds or removes a project. Returns the projects that there are then.
pub async fn change_projects(settings: &Settings, request: Project) -> Result<Vec<String>> {
    let file = settings.roots().projects_file();
    match request {
        Project::Add(path) => {
            Projects::add(
                &file,
                &off_thread(move || project_directory(&path)).await?,
                None,
            )?;
        }
        Project::Remove(path) => {
            Projects::remove(&file, &off_thread(move || resolve(path.as_path())).await)?;
        }
        Project::List => {}
    }
    let projects = &settings.projects()?.projects;
    Ok(projects
        .iter()
        .map(|project| project.path.display().to_string())
        .collect())
}

/// The directory without links, if it may be a project. It may block.
pub(crate) fn project_directory(path: &OsText) -> Result<PathBuf> {
    let directory = path.as_path().join(".").canonicalize();
    let directory = directory.cannot(format_args!("add {path} as a project"))?;
    let holds_home =
        std::env::home_dir().is_some_and(|home| resolve(&home).starts_with(&directory));
    if holds_home || directory == Path::new("/") {
        return Err(Error::invalid(
            "your home directory cannot be part of a project, since the agent writes in projects without asking",
        ));
    }
    Ok(directory)
}
