//! Where on its host a job runs, and which options it cannot have there. Pure decisions.

use std::path::{Component, Path, PathBuf};

use mw_protocol::remote::Placement;
use mw_protocol::{Error, JobSpec, RequestId, Result, words};

/// Below the host's home directory. It is not one of meanwhile's own roots, since a sandbox hides those.
const COPIES_DIR: &str = "meanwhile";
const MAX_PATTERNS: usize = 64;

/// Makes a start's queue the host's, so that the job does not wait here. Fails for what a remote job cannot do.
pub fn take_over_the_queue(spec: &mut JobSpec) -> Result<()> {
    let (Some(remote), asked) = (&mut spec.remote, &mut spec.scheduling) else {
        return Ok(());
    };
    if asked.may_run_again() {
        return Err(
            Error::invalid("a job on another host cannot have retries or a schedule")
                .hint("use a restart policy instead"),
        );
    }
    if !spec.env_files.is_empty() {
        return Err(
            Error::invalid("a job on another host cannot have an environment file")
                .hint("name its variables one by one, or read the file in its command"),
        );
    }
    if remote.fetch.len() > MAX_PATTERNS {
        return Err(Error::invalid(format!(
            "at most {MAX_PATTERNS} patterns can be fetched"
        )));
    }
    remote
        .fetch
        .iter()
        .try_for_each(|pattern| check_pattern(pattern))?;
    if let Some(queue) = asked.queue.take() {
        (remote.queue, remote.priority) = (Some(queue), std::mem::take(&mut asked.priority));
    }
    Ok(())
}

fn check_pattern(pattern: &str) -> Result<()> {
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if pattern.is_empty()
        || pattern.contains(char::is_control)
        || !Path::new(pattern).components().all(is_inside)
    {
        return Err(Error::invalid(format!(
            "cannot fetch {}: a pattern must name files below the job's directory",
            words::quoted(pattern)
        )));
    }
    Ok(())
}

/// Fills in a start's placement. `machine` and `home` are the host's.
pub fn decide(
    spec: &mut JobSpec,
    workspace: &Path,
    (machine, home): (&str, &Path),
    by_agent: bool,
) -> Result<()> {
    let Some(remote) = &mut spec.remote else {
        return Ok(());
    };
    // An agent's line is judged as one in its workspace, so it must not run anywhere else.
    if by_agent && remote.cwd.is_some() {
        return Err(Error::denied(
            "an agent's job runs in its workspace's copy on the host, and takes no other directory",
        ));
    }
    let Ok(below) = spec.process_env.cwd.as_path().strip_prefix(workspace) else {
        return Err(Error::denied(
            "a job on another host must be started from inside its workspace",
        ));
    };
    if spec
        .sandbox
        .iter()
        .flat_map(|sandbox| &sandbox.hidden)
        .any(|hidden| workspace.starts_with(hidden.as_path()))
    {
        return Err(Error::denied(
            "a rule hides this workspace, so it cannot be copied to a host",
        ));
    }
    let mut barred = spec
        .sandbox
        .iter()
        .flat_map(|sandbox| sandbox.hidden.iter().chain(&sandbox.frozen));
    if !remote.fetch.is_empty()
        && barred.any(|path| {
            path.as_path().starts_with(workspace) || workspace.starts_with(path.as_path())
        })
    {
        return Err(Error::denied(
            "nothing can be fetched into a workspace in which rules protect files from this job",
        ));
    }
    let copy =
        (remote.sync || by_agent).then(|| home.join(COPIES_DIR).join(name_of_the_copy(workspace)));
    let start = copy
        .as_ref()
        .map_or_else(|| home.to_owned(), |copy| copy.join(below));
    let directory = match remote.cwd.as_ref().map(mw_protocol::OsText::as_path) {
        Some(asked) => mw_policy::places::absolute(asked, &start, home),
        None => start,
    };
    remote.placement = Placement {
        request: RequestId::fresh().0,
        machine: machine.to_owned(),
        directory: directory.components().collect::<PathBuf>().into(),
        copy: copy.map(Into::into),
    };
    Ok(())
}

/// Two worktrees, or the same path on two laptops, must not share a copy.
fn name_of_the_copy(workspace: &Path) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(rustix::system::uname().nodename().to_bytes_with_nul());
    hasher.update(workspace.as_os_str().as_encoded_bytes());
    let name = workspace.file_name().unwrap_or_default().to_string_lossy();
    let plain: String = name
        .chars()
        .filter(|&c| c.is_ascii_alphanumeric() || "-_".contains(c))
        .take(40)
        .collect();
    format!(
        "{}-{}",
        Some(plain.trim_start_matches('-'))
            .filter(|plain| !plain.is_empty())
            .unwrap_or("workspace"),
        &hasher.finalize().to_hex()[..8]
    )
}

#[cfg(test)]
mod tests {
    use mw_protocol::remote::Remote;
    use mw_protocol::{Command, ProcessEnv};

    use super::*;

    fn directory(cwd: Option<&str>, sync: bool, by_agent: bool) -> Result<String> {
        let process_env = ProcessEnv {
            cwd: "/src/my app/web".into(),
            env: Default::default(),
            umask: 0,
            open_files: None,
            state: Default::default(),
        };
        let mut spec = JobSpec::new(Command::Line("true".into()), process_env);
        spec.remote = Some(Box::new(Remote {
            cwd: cwd.map(Into::into),
            sync,
            ..Remote::default()
        }));
        let workspace = Path::new("/src/my app");
        decide(
            &mut spec,
            workspace,
            ("big", Path::new("/home/far")),
            by_agent,
        )?;
        Ok(spec
            .directory()
            .to_string()
            .replace(&name_of_the_copy(workspace), "COPY"))
    }

    #[test]
    fn a_directory_is_the_hosts() {
        for (cwd, sync, by_agent, expected) in [
            (None, false, false, "/home/far"),
            (Some("data"), false, false, "/home/far/data"),
            (Some("/srv"), true, false, "/srv"),
            (Some("~/data"), true, false, "/home/far/data"),
            (None, true, false, "/home/far/meanwhile/COPY/web"),
            (
                Some("./api"),
                true,
                false,
                "/home/far/meanwhile/COPY/web/api",
            ),
            (None, false, true, "/home/far/meanwhile/COPY/web"),
        ] {
            assert_eq!(directory(cwd, sync, by_agent).as_deref(), Ok(expected));
        }
        assert!(directory(Some("/etc"), true, true).is_err());
    }

    #[test]
    fn a_pattern_stays_below_the_directory() {
        for pattern in ["out/*.json", "./a b", "**/report.xml"] {
            assert_eq!(check_pattern(pattern), Ok(()));
        }
        for pattern in ["", "/etc/passwd", "../x", "a/../../x", "a\n+ /b"] {
            assert!(check_pattern(pattern).is_err(), "{pattern:?}");
        }
    }
}
