//! What is stored by workspace: its ports, and which jobs are its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_protocol::{JobId, WorkId};

use crate::column::{Micros, bytes};
use crate::handle::{Reader, Result, Writer};
use crate::jobs::select_jobs;
use crate::record::Record;

/// A port that is kept for one name in one workspace.
#[derive(Clone, Debug)]
pub struct KeptPort {
    pub workspace: PathBuf,
    pub name: String,
    pub port: u16,
}

impl Reader {
    /// A workspace's jobs.
    pub fn jobs_at(&self, workspace: &Path) -> Result<Vec<Record>> {
        self.records(select_jobs!("WHERE workspace = ?"), [bytes(workspace)])
    }

    /// The jobs of a workspace that are newer than one, oldest first. With a name, only those that have it.
    pub fn jobs_at_after(
        &self,
        workspace: &Path,
        name: Option<&str>,
        job: WorkId,
    ) -> Result<Vec<Record>> {
        let sql = select_jobs!(
            "WHERE workspace = ?1 AND jobs.id > ?2 AND (?3 IS NULL OR name = ?3) ORDER BY jobs.id"
        );
        self.records(
            sql,
            (bytes(workspace), job.job().map_or(0, |job| job.0), name),
        )
    }

    /// The newest job that was started for a stack's entry.
    pub fn latest_of_entry(&self, workspace: &Path, name: &str) -> Result<Option<Record>> {
        let sql = select_jobs!(
            "WHERE name = ? AND +workspace = ? AND entry IS NOT NULL ORDER BY jobs.id DESC LIMIT 1"
        );
        Ok(self.records(sql, (name, bytes(workspace)))?.pop())
    }

    /// The newest job of a workspace's stack, or else the newest that the user has started there, on this machine and in no sandbox.
    pub fn model_for_stack(&self, workspace: &Path) -> Result<Option<Record>> {
        let sql = select_jobs!(
            "WHERE workspace = ? AND (entry IS NOT NULL OR (started_by = 'user' AND venue IS NULL AND NOT sandboxed))
             ORDER BY entry IS NOT NULL DESC, jobs.id DESC LIMIT 1"
        );
        Ok(self.records(sql, [bytes(workspace)])?.pop())
    }

    /// Whether a workspace's stack was last brought up in the sandbox.
    pub fn is_stack_sandboxed(&self, workspace: &Path) -> Result<bool> {
        self.exists(
            "SELECT 1 FROM sandboxed_stacks WHERE workspace = ?",
            [bytes(workspace)],
        )
    }

    /// A workspace's jobs from one id to another, oldest first, each with whether it still waits for its first start.
    pub fn beginnings_at(
        &self,
        workspace: &Path,
        (first, last): (JobId, JobId),
    ) -> Result<Vec<(JobId, bool)>> {
        let sql = "SELECT job, attempt = 0 AND ended_at IS NULL AS waits FROM jobs JOIN runs ON job = jobs.id
                   WHERE workspace = ? AND jobs.id BETWEEN ? AND ? ORDER BY jobs.id";
        self.query(sql, (bytes(workspace), first.0, last.0), |row| {
            Ok((row.get("job")?, row.get("waits")?))
        })
    }

    /// The newest job that has this name in a workspace, and the one before it.
    pub fn last_two_named(&self, workspace: &Path, name: &str) -> Result<Vec<JobId>> {
        let sql = "SELECT id FROM jobs WHERE name = ? AND +workspace = ? ORDER BY id DESC LIMIT 2";
        self.values(sql, (name, bytes(workspace)))
    }

    /// The workspaces that have had a job most lately.
    pub fn latest_workspaces(&self, most: u32) -> Result<Vec<PathBuf>> {
        let sql = "SELECT workspace FROM jobs WHERE workspace IS NOT NULL GROUP BY workspace ORDER BY max(id) DESC LIMIT ?";
        self.values(sql, [most])
    }

    /// A workspace's jobs that have failed or were lost since then, and were not started again. The newest comes first.
    pub fn failures_at(
        &self,
        workspace: &Path,
        since: Timestamp,
        most: u32,
    ) -> Result<Vec<Record>> {
        let sql = select_jobs!(
            "WHERE +workspace = ?1 AND jobs.id IN (SELECT job FROM runs INDEXED BY unsuccessful_runs
                                                   WHERE ended_at > ?2 AND instr(state, '\"exit_code\":0') = 0)
             AND iif(json_valid(state), state ->> 'state' != 'stopped' AND state ->> 'exit_code' IS NOT 0, 0)
             AND NOT EXISTS (SELECT 1 FROM jobs AS later WHERE later.workspace = ?1 AND later.id > jobs.id
                             AND coalesce(later.name, later.command) = coalesce(jobs.name, jobs.command))
             ORDER BY jobs.id DESC LIMIT ?3"
        );
        self.records(sql, (bytes(workspace), Micros(since), most))
    }

    /// The newest job of each service. One without a name is known by its command and directory.
    pub fn latest_services(&self) -> Result<Vec<Record>> {
        let sql = select_jobs!(
            "WHERE jobs.id IN (SELECT max(id) FROM jobs WHERE kind = 'service'
                               GROUP BY workspace, name, iif(name IS NULL, cwd || char(10) || command, ''))"
        );
        self.records(sql, [])
    }

    /// The directories of the jobs whose workspace has yet to be found.
    pub fn directories_without_workspace(&self) -> Result<Vec<String>> {
        self.values("SELECT DISTINCT cwd FROM jobs WHERE workspace IS NULL", [])
    }

    /// The workspaces that the last daemon watched for their deletion.
    pub fn watched_workspaces(&self) -> Result<BTreeSet<PathBuf>> {
        Ok(self
            .values("SELECT workspace FROM watched", [])?
            .into_iter()
            .collect())
    }

    /// The ports of all workspaces.
    pub fn kept_ports(&self) -> Result<Vec<KeptPort>> {
        self.query("SELECT * FROM ports", [], |row| {
            Ok(KeptPort {
                workspace: row.get("workspace")?,
                name: row.get("name")?,
                port: row.get("port")?,
            })
        })
    }
}

impl Writer<'_> {
    /// Gives a workspace to the jobs in this directory that have none.
    pub fn fill_in_workspace(&self, directory: &str, workspace: &Path) -> Result<()> {
        let sql = "UPDATE jobs SET workspace = ? WHERE workspace IS NULL AND cwd = ?";
        self.execute(sql, (bytes(workspace), directory))
    }

    /// Notes whether a workspace's stack is being brought up in the sandbox.
    pub fn set_stack_sandboxed(&self, workspace: &Path, is_sandboxed: bool) -> Result<()> {
        let sql = match is_sandboxed {
            true => "INSERT OR IGNORE INTO sandboxed_stacks VALUES (?)",
            false => "DELETE FROM sandboxed_stacks WHERE workspace = ?",
        };
        self.execute(sql, [bytes(workspace)])
    }

    /// Keeps a port for a name, in place of the one that it had.
    pub fn keep_port(&self, workspace: &Path, name: &str, port: u16) -> Result<()> {
        let sql = "INSERT INTO ports VALUES (?1, ?2, ?3) ON CONFLICT (workspace, name) DO UPDATE SET port = ?3";
        self.execute(sql, (bytes(workspace), name, port))
    }

    /// Stores which workspaces are watched for their deletion, in place of those that were.
    pub fn set_watched_workspaces(&self, workspaces: &BTreeSet<PathBuf>) -> Result<()> {
        self.execute("DELETE FROM watched", [])?;
        workspaces.iter().try_for_each(|workspace| {
            self.execute("INSERT INTO watched VALUES (?)", [bytes(workspace)])
        })
    }

    /// Frees the ports of the names that have no job on record.
    pub fn free_ports_without_jobs(&self) -> Result<()> {
        let sql = "DELETE FROM ports WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.name = ports.name AND jobs.workspace = ports.workspace)";
        self.execute(sql, [])
    }

    /// Frees the ports of a workspace that no longer exists.
    pub fn free_ports(&self, workspace: &Path) -> Result<()> {
        self.execute("DELETE FROM ports WHERE workspace = ?", [bytes(workspace)])
    }
}
