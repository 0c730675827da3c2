//! What one sandbox may reach: its request, joined with the user's standing grants.

use std::path::{Path, PathBuf};

use mw_config::{Roots, Settings};
use mw_policy::resolve;
use mw_protocol::{ConversationId, Error, Grants, OsText, Result, Sandbox};
use mw_sandbox::SandboxScope;

/// Where a conversation's `/tmp` and overlays are.
pub fn directory(roots: &Roots, conversation: ConversationId) -> PathBuf {
    roots.sandboxes_dir().join(conversation.to_string())
}

/// A sandbox's scope, with the standing grants as they are now. It follows the user's paths, so it may block.
pub fn scope(
    settings: &Settings,
    conversation: ConversationId,
    sandbox: &Sandbox,
) -> Result<SandboxScope> {
    let roots = settings.roots();
    let real = |path: &OsText| resolve(path.as_path());
    let home = sandbox
        .home
        .as_ref()
        .map(real)
        .or_else(std::env::home_dir)
        .unwrap_or_else(|| "/".into());
    let (config, projects, anchor) = (
        settings.config()?,
        settings.projects()?,
        sandbox.anchor.as_ref().map(real),
    );
    let project = anchor.as_ref().and_then(|anchor| projects.holding(anchor));
    let workspace = project.map(|project| project.path.clone()).or(anchor);

    let locate = |written: &String| {
        let path = Path::new(written).strip_prefix("~").map_or(
            workspace.as_ref().map(|workspace| workspace.join(written)),
            |rest| Some(home.join(rest)),
        );
        match path.unwrap_or_else(|| written.into()) {
            _ if written.starts_with('$') => written.clone(),
            // A link in the workspace may be a sandbox's own work, and leads to no grant.
            path if workspace.as_ref().is_some_and(|workspace| {
                path.starts_with(workspace) && !written.contains("..")
            }) =>
            {
                path.components().collect::<PathBuf>().display().to_string()
            }
            path => resolve(&path).display().to_string(),
        }
    };
    let mut grants = sandbox.grants.clone();
    let own = project.map(|project| {
        (
            &project.sandbox.allow_hosts,
            &project.sandbox.allow_write,
            &project.sandbox.unmask,
        )
    });
    for (hosts, write, unmask) in own.into_iter().chain([(
        &config.sandbox.allow_hosts,
        &config.sandbox.allow_write,
        &config.sandbox.unmask,
    )]) {
        let located = |paths: &[String]| {
            paths
                .iter()
                .filter(|path| workspace.is_some() || path.starts_with(['/', '~', '$']))
                .map(locate)
                .collect()
        };
        grants.add(Grants {
            hosts: hosts.clone(),
            write: located(write),
            unmask: located(unmask),
            ..Grants::default()
        });
    }
    let scope = SandboxScope {
        scratch: resolve(&roots.scratch(conversation)),
        directory: resolve(&directory(roots, conversation)),
        moved_caches: sandbox
            .caches
            .iter()
            .filter(|cache| cache.as_path().is_absolute())
            .map(real)
            .collect(),
        hidden: roots
            .all()
            .iter()
            .map(|root| resolve(&root.path))
            .chain(sandbox.hidden.iter().map(real))
            .collect(),
        frozen: sandbox.frozen.iter().map(real).collect(),
        proxies: sandbox.proxies.clone(),
        home,
        workspace,
        grants,
        ..SandboxScope::default()
    };
    let is_too_wide = |path: &&Path| {
        scope.home.starts_with(path)
            || Path::new("/tmp").starts_with(path)
            || scope.hidden.iter().any(|hidden| hidden == path)
    };
    if let Some(path) = scope.writable().find(is_too_wide) {
        return Err(Error::invalid(format!(
            "a sandbox cannot be given all of {} to write in",
            path.display()
        ))
        .hint("run it in a project's directory, and check sandbox.allow_write"));
    }
    Ok(scope)
}
