//! Which workspace a directory belongs to. Everything here follows the user's paths, and so may block.

use std::path::{Path, PathBuf};

use crate::Projects;
use crate::stack::STACK_FILE;
use crate::text_file::{self, Links};

/// The git worktree that holds a directory. Outside git it is the nearest directory with a
/// `meanwhile.toml`, or a listed project, or else the directory itself.
pub fn of(directory: &Path, projects: &Projects) -> PathBuf {
    let directory = directory.canonicalize().unwrap_or(directory.to_owned());
    let nearest = |is_root: fn(&Path) -> bool| directory.ancestors().find(|above| is_root(above));
    nearest(is_a_worktree)
        .or_else(|| nearest(has_a_stack_file))
        .or_else(|| Some(&projects.holding(&directory)?.path))
        .unwrap_or(&directory)
        .to_owned()
}

/// Whether a directory is marked as a workspace, and is not just where some job was started.
pub fn is_marked(directory: &Path) -> bool {
    is_a_worktree(directory) || has_a_stack_file(directory) || directory.join("Procfile").is_file()
}

/// Where the repository keeps what it knows of a linked worktree. None for any other directory.
pub fn git_directory(worktree: &Path) -> Option<PathBuf> {
    let link = text_file::read(&worktree.join(".git"), Links::Follow).ok()??;
    Some(worktree.join(link.strip_prefix("gitdir:")?.trim()))
}

/// What all the worktrees of one repository have in common: the path of its `.git`. Any other workspace stands for itself.
pub fn repository(workspace: &Path) -> PathBuf {
    let shared = git_directory(workspace).and_then(|own| {
        let worktrees = own
            .parent()
            .filter(|parent| parent.ends_with("worktrees"))?;
        worktrees.parent()?.canonicalize().ok()
    });
    shared.unwrap_or_else(|| workspace.join(".git"))
}

/// In a linked worktree or a submodule, `.git` is a file.
fn is_a_worktree(directory: &Path) -> bool {
    let git = directory.join(".git");
    git.is_file() || git.join("HEAD").exists()
}

fn has_a_stack_file(directory: &Path) -> bool {
    directory.join(STACK_FILE).is_file()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_comes_first_then_a_stack_file_then_a_project() {
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().canonicalize().unwrap();
        for file in [
            "repo/.git/HEAD",
            "repo/app/meanwhile.toml",
            "repo/trees/one/.git",
            "repo/trees/one/src/main.rs",
            "project/stack/meanwhile.toml",
            "project/stack/web/index.html",
            "project/docs/.git/stray",
            "plain/deep/file",
        ] {
            crate::replace_file(&base.join(file), b"").unwrap();
        }
        std::os::unix::fs::symlink(base.join("repo/app"), base.join("link")).unwrap();
        let projects = format!("[[projects]]\npath = {:?}", base.join("project"));
        let projects: Projects = toml::from_str(&projects).unwrap();
        for (directory, workspace) in [
            ("repo/app", "repo"),
            ("link", "repo"),
            ("repo/deleted/since", "repo"),
            ("repo/trees/one/src", "repo/trees/one"),
            ("project/stack/web", "project/stack"),
            ("project/docs", "project"),
            ("plain/deep", "plain/deep"),
        ] {
            assert_eq!(of(&base.join(directory), &projects), base.join(workspace));
        }
    }
}
