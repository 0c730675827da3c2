//! The rows of jobs, calls and runs.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mw_keeper::journal::Prompt;
use mw_protocol::remote::Venue;
use mw_protocol::request::EndedJob;
use mw_protocol::{CallId, ConversationId, JobId, Kind, Port, RequestId, RunId, State, WorkId};
use rusqlite::{Params, named_params};

use crate::column::{Json, Micros, Row, Text, bytes};
use crate::conversations::Conversation;
use crate::handle::{Reader, Result, Writer};
use crate::record::{
    Call, End, EndCause, Job, LocalRun, Place, Readiness, Record, Role, Run, RunState, Starter,
    Work,
};
use crate::terms::Series;

/// What retention needs to know about an ended job or call.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub id: WorkId,
    pub began_as: WorkId,
    pub conversation: ConversationId,
    pub at: Timestamp,
    pub disk_bytes: u64,
}

macro_rules! select_jobs {
    ($rest:literal) => {
        concat!(
            "SELECT runs.*, conversation, key, command, cwd, workspace, sandboxed,
                    name, kind, subagent, lifetime, started_by, tty, port, ready, entry,
                    terms, limits, habit, notify, host, venue, in_set
             FROM jobs JOIN runs ON runs.job = jobs.id
             JOIN conversations ON conversations.id = conversation ",
            $rest
        )
    };
}

pub(crate) use select_jobs;

/// A call that was moved counts as its job.
macro_rules! select_calls {
    ($rest:literal) => {
        concat!(
            "SELECT runs.*, conversation, key, command, cwd, workspace, sandboxed
             FROM calls JOIN runs ON runs.call = calls.id AND runs.job IS NULL
             JOIN conversations ON conversations.id = conversation ",
            $rest
        )
    };
}

impl Reader {
    /// The job or call that has this id.
    pub fn record(&self, id: WorkId) -> Result<Option<Record>> {
        let mut found = match id {
            WorkId::Job(id) => self.records(select_jobs!("WHERE jobs.id = ?"), [id.0])?,
            WorkId::Call(id) => self.records(select_calls!("WHERE calls.id = ?"), [id.0])?,
        };
        Ok(found.pop())
    }

    /// Whether the job is still on record.
    pub fn has_job(&self, id: JobId) -> Result<bool> {
        self.exists("SELECT 1 FROM jobs WHERE id = ?", [id.0])
    }

    /// The job that was stored last.
    pub fn newest_job(&self) -> Result<Option<JobId>> {
        self.value("SELECT max(id) FROM jobs", [])
    }

    /// The newest job that has the same conversation, command and directory as this one.
    pub fn newest_like(&self, id: WorkId) -> Result<Option<JobId>> {
        self.value(
        "SELECT max(other.id) FROM jobs AS one JOIN jobs AS other USING (conversation, command, cwd) WHERE one.id = ?",
        [id.job().map(|job| job.0)],
    )
    }

    /// What has been said of a run's ports.
    pub fn ports(&self, run: RunId) -> Result<Vec<Port>> {
        let ports = self.value::<Json<_>>("SELECT ports FROM runs WHERE id = ?", [run.0])?;
        Ok(ports.map(|ports| ports.0).unwrap_or_default())
    }

    /// The job that this request started.
    pub fn job_started_by(&self, request: &RequestId) -> Result<Option<JobId>> {
        self.value("SELECT id FROM jobs WHERE request_id = ?", [&request.0])
    }

    /// The running job with which this start was answered. See [`Writer::join_start`].
    pub fn job_joined_by(&self, request: &RequestId) -> Result<Option<JobId>> {
        self.value(
            "SELECT job FROM joined_starts WHERE request_id = ?",
            [&request.0],
        )
    }

    /// The jobs that a name can mean: those that run, and the newest of each conversation in each workspace.
    pub fn jobs_named(&self, name: &str) -> Result<Vec<Record>> {
        let sql = select_jobs!(
            "WHERE name = ?1 AND (ended_at IS NULL
                 OR jobs.id IN (SELECT max(id) FROM jobs WHERE name = ?1 GROUP BY conversation, workspace))"
        );
        self.records(sql, [name])
    }

    /// The conversation's latest call, or the job that it has become.
    pub fn latest_call(&self, conversation: ConversationId) -> Result<Option<WorkId>> {
        let sql = "SELECT job, call FROM calls JOIN runs ON call = calls.id
                   WHERE conversation = ? ORDER BY calls.id DESC LIMIT 1";
        Ok(self.query(sql, [conversation.0], work_id)?.pop())
    }

    /// The jobs that one conversation has started or joined.
    pub fn jobs_in(&self, conversation: ConversationId) -> Result<Vec<Record>> {
        self.records(select_jobs!("WHERE conversation = ?1 OR jobs.id IN (SELECT job FROM members WHERE conversation = ?1)"), [conversation.0])
    }

    /// Every conversation's jobs.
    pub fn all_jobs(&self) -> Result<Vec<Record>> {
        self.records(select_jobs!(""), [])
    }

    /// The jobs that are under way, the oldest of the queued and the newest of the ended. Also how many jobs there are.
    pub fn some_jobs(&self, most_queued: u32, most_ended: u32) -> Result<(Vec<Record>, usize)> {
        let mut jobs = self.records(select_jobs!("WHERE ended_at IS NULL AND wait IS NULL"), [])?;
        let queued =
            select_jobs!("WHERE ended_at IS NULL AND wait IS NOT NULL ORDER BY jobs.id LIMIT ?");
        jobs.extend(self.records(queued, [most_queued])?);
        let ended = select_jobs!("WHERE +ended_at IS NOT NULL ORDER BY jobs.id DESC LIMIT ?");
        jobs.extend(self.records(ended, [most_ended])?);
        let count: Option<u32> = self.value("SELECT count(*) FROM jobs", [])?;
        Ok((jobs, count.unwrap_or(0) as usize))
    }

    /// The jobs and calls that are under way, as far as the record goes.
    pub fn unfinished(&self) -> Result<Vec<Record>> {
        let mut all = self.records(select_calls!("WHERE ended_at IS NULL"), [])?;
        all.extend(self.records(select_jobs!("WHERE ended_at IS NULL AND wait IS NULL"), [])?);
        Ok(all)
    }

    /// The queued jobs of a workspace.
    pub fn queued_at(&self, workspace: &Path) -> Result<Vec<Record>> {
        self.records(
            select_jobs!("WHERE workspace = ? AND ended_at IS NULL AND wait IS NOT NULL"),
            [bytes(workspace)],
        )
    }

    /// The queued jobs that have this name.
    pub fn queued_named(&self, name: &str) -> Result<Vec<Record>> {
        self.records(select_jobs!("WHERE name = ? AND wait IS NOT NULL"), [name])
    }

    /// The ids of all jobs and calls whose rows can be read, and the ids that they began under.
    pub fn readable_ids(&self) -> Result<HashSet<WorkId>> {
        let ids = |row: &Row| {
            let work = read_work(row)?;
            Ok([work.id(), read_run(row, &work)?.began_as])
        };
        let (jobs, calls) = (
            self.query(select_jobs!(""), [], ids)?,
            self.query(select_calls!(""), [], ids)?,
        );
        Ok(jobs.into_iter().chain(calls).flatten().collect())
    }

    /// The ids of all jobs and calls, whatever the state of their rows.
    pub fn all_ids(&self) -> Result<Vec<WorkId>> {
        let sql = "SELECT id AS job, NULL AS call FROM jobs UNION ALL SELECT NULL, id FROM calls";
        self.query(sql, [], work_id)
    }

    /// What a table shows of the ended jobs of one conversation, or of all. The newest comes first.
    /// Beside them come the workspaces of those that are not `here`.
    pub fn ended_jobs(
        &self,
        conversation: Option<ConversationId>,
        here: Option<&Path>,
    ) -> Result<(Vec<EndedJob>, BTreeMap<JobId, String>)> {
        let select = "SELECT jobs.id AS id, name, state, coalesce(last_alive_at, ended_at) AS last_at, output_bytes, started_by,
                             substr(coalesce(host || ': ', '') || command, 1, 501) AS command, nullif(workspace, ?2) AS workspace
                      FROM jobs CROSS JOIN runs ON runs.job = jobs.id WHERE ended_at IS NOT NULL";
        // With OR in place of the union, SQLite would sort all the rows.
        let sql = match conversation {
            Some(_) => format!(
                "{select} AND conversation = ?1 UNION ALL
                 {select} AND conversation != ?1 AND jobs.id IN (SELECT job FROM members WHERE conversation = ?1)
                 ORDER BY id DESC"
            ),
            None => format!("{select} AND ?1 IS NULL ORDER BY jobs.id DESC"),
        };
        // Most jobs end alike, and parsing is the dearest part of a row.
        let mut last: Option<(String, State)> = None;
        let mut workspaces = BTreeMap::new();
        let jobs = self.query(
            &sql,
            (conversation.map(|id| id.0), here.map(bytes)),
            |row| {
                let text: String = row.get("state")?;
                let state = match &last {
                    Some((same, state)) if *same == text => *state,
                    _ => last.insert((text, row.json("state")?)).1,
                };
                let job = (
                    row.get("id")?,
                    row.get("name")?,
                    state,
                    row.get("last_at")?,
                    row.get("output_bytes")?,
                    row.get("started_by")?,
                    row.get("command")?,
                );
                if let Some(workspace) = row.get::<Option<PathBuf>>("workspace")? {
                    workspaces.insert(job.0, workspace.display().to_string());
                }
                Ok(job)
            },
        )?;
        Ok((jobs, workspaces))
    }

    /// The jobs and calls that ended first, in that order, leaving out the first `skipped`.
    pub fn oldest_ended(&self, skipped: u32, most: u32) -> Result<Vec<Ended>> {
        let sql = "SELECT job, call, ended_at, disk_bytes,
                          coalesce(jobs.conversation, calls.conversation) AS conversation
                   FROM runs LEFT JOIN jobs ON jobs.id = job LEFT JOIN calls ON calls.id = call
                   WHERE ended_at IS NOT NULL ORDER BY ended_at LIMIT ? OFFSET ?";
        self.query(sql, [most, skipped], |row| {
            Ok(Ended {
                id: work_id(row)?,
                began_as: began_as(row)?,
                conversation: row.get("conversation")?,
                at: row.get("ended_at")?,
                disk_bytes: row.get("disk_bytes")?,
            })
        })
    }

    /// What all ended runs take of the disk.
    pub fn disk_bytes(&self) -> Result<u64> {
        Ok(self
            .value("SELECT sum(disk_bytes) FROM runs", [])?
            .unwrap_or(0))
    }

    /// The run that began the log of this job or call.
    pub(crate) fn first_run(&self, id: WorkId) -> Result<Option<RunId>> {
        match id {
            WorkId::Job(id) => self.value("SELECT id FROM runs WHERE job = ?", [id.0]),
            WorkId::Call(id) => self.value("SELECT id FROM runs WHERE call = ?", [id.0]),
        }
    }

    pub(crate) fn records(&self, sql: &str, params: impl Params) -> Result<Vec<Record>> {
        self.query(sql, params, |row| self.read_record(row))
    }

    pub(crate) fn read_record(&self, row: &Row) -> Result<Record> {
        let (work, conversation) = (read_work(row)?, row.get("conversation")?);
        Ok(Record {
            log: self.roots.job_log(conversation, work.id()),
            run: read_run(row, &work)?,
            work,
            conversation,
            conversation_key: Conversation::key_of(conversation, row.get("key")?),
        })
    }
}

impl Writer<'_> {
    /// Takes the next id for a job. It is never given out again.
    pub fn take_job_id(&self) -> Result<JobId> {
        let sql = "UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'jobs' RETURNING seq";
        Ok(self
            .value(sql, [])?
            .ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }

    /// Keeps the ids up to this one from being given out.
    pub fn skip_job_ids(&self, highest: JobId) -> Result<()> {
        let sql = "UPDATE sqlite_sequence SET seq = ?1 WHERE name = 'jobs' AND seq < ?1";
        self.execute(sql, [highest.0])
    }

    /// The same for the ids of calls, which are those of entries.
    pub fn skip_call_ids(&self, highest: CallId) -> Result<()> {
        let sql = "INSERT INTO sqlite_sequence SELECT 'entries', 0 WHERE 'entries' NOT IN (SELECT name FROM sqlite_sequence)";
        self.execute(sql, [])?;
        self.execute(
            "UPDATE sqlite_sequence SET seq = ?1 WHERE name = 'entries' AND seq < ?1",
            [highest.0],
        )
    }

    /// Stores a new job or call with its first run, which is starting. A job remembers its `request`.
    pub fn insert(
        &self,
        conversation: &Conversation,
        request: &RequestId,
        work: Work,
        place: Place,
    ) -> Result<Record> {
        match &work {
            Work::Job(job) => self.insert_job(conversation.id, request, job)?,
            Work::Call(call) => self.execute(
                "INSERT INTO calls (id, conversation, command, cwd, workspace, sandboxed) VALUES (?, ?, ?, ?, ?, ?)",
                (call.id.0, conversation.id.0, &call.command, &call.cwd, if_found(&call.workspace), call.sandboxed),
            )?,
        }
        let (id, started_at) = (work.id(), self.clock.now());
        let local = place.local().cloned().unwrap_or_default();
        self.execute(
            "INSERT INTO runs (job, call, attempt, keeper, keepers_dir, own_network, started_at, asked_at)
             VALUES (:job, :call, 1, :keeper, :keepers_dir, :own_network, :started_at, :started_at)",
            named_params! {
                ":job": id.job().map(|job| job.0),
                ":call": id.call().map(|call| call.0),
                ":keeper": local.keeper.map(Text),
                ":keepers_dir": bytes(&local.keepers_dir),
                ":own_network": local.own_network,
                ":started_at": Micros(started_at),
            },
        )?;
        Ok(Record {
            work,
            run: Run {
                id: RunId(self.last_row()),
                attempt: 1,
                attempt_position: 0,
                readiness: Readiness::Unmet,
                began_as: id,
                place,
                state: RunState::Starting,
                series: Series::default(),
                started_at,
                deadline: None,
                pid: None,
                lost_bytes: 0,
                journal_offset: 0,
                is_stalled: false,
            },
            conversation: conversation.id,
            conversation_key: conversation.key(),
            log: self.roots.job_log(conversation.id, id),
        })
    }

    /// Stores everything that a journal or a queue can change. The run of a call that was moved gets its job here.
    pub fn update(&self, record: &Record) -> Result<()> {
        let (run, end) = (&record.run, record.end());
        if let (WorkId::Call(call), Some(job)) = (run.began_as, record.job())
            && !self.has_job(job.id)?
        {
            self.insert_job(record.conversation, &RequestId(call.to_string()), job)?;
            self.execute("UPDATE runs SET job = ? WHERE id = ?", [job.id.0, run.id.0])?;
        }
        let local = run.place.local().cloned().unwrap_or_default();
        self.execute(
            "UPDATE runs SET journal_offset = :journal_offset, pid = :pid, process = :process,
                 attempt = :attempt, attempt_position = :attempt_position, readiness = :readiness,
                 started_at = :started_at, deadline = :deadline, waiting_for_input = :waiting_for_input, suspended = :suspended,
                 lost_bytes = :lost_bytes, ended_at = :ended_at, state = :state, stop_reason = :stop_reason,
                 output_bytes = :output_bytes, disk_bytes = :disk_bytes, leftovers = :leftovers, notes = :notes,
                    consumption = :consumption, wait = :wait, series = :series, paused = :paused,
                 stalled = :stalled, last_alive_at = :last_alive_at, afar = :afar,
                    keeper = :keeper, keepers_dir = :keepers_dir, own_network = :own_network
             WHERE id = :id",
            named_params! {
                ":afar": run.place.elsewhere().map(Json),
                ":journal_offset": run.journal_offset as i64,
                ":attempt": run.attempt,
                ":attempt_position": run.attempt_position as i64,
                ":readiness": Text(run.readiness),
                ":pid": run.pid,
                ":process": local.process.map(Text),
                ":started_at": Micros(run.started_at),
                ":deadline": run.deadline.map(Micros),
                ":waiting_for_input": record.prompt().is_some(),
                ":suspended": record.is_suspended(),
                ":lost_bytes": run.lost_bytes as i64,
                ":ended_at": end.map(|end| Micros(end.at)),
                ":state": end.map(|end| Json(State::from(end.cause))),
                ":stop_reason": end.and_then(|end| end.stop_reason.as_ref()),
                ":output_bytes": end.map(|end| end.output_bytes as i64),
                ":disk_bytes": end.map(|end| end.disk_bytes as i64),
                ":leftovers": end.map(|end| Json(&end.leftovers)),
                ":notes": end.map(|end| Json(&end.notes)),
                ":consumption": end.and_then(|end| end.consumption).map(Json),
                ":wait": record.wait().map(Json),
                ":series": (run.series != Series::default()).then_some(Json(&run.series)),
                ":paused": run.state == RunState::Paused,
                ":stalled": run.is_stalled,
                ":last_alive_at": end.and_then(|end| end.last_alive_at).map(Micros),
                ":keeper": local.keeper.map(Text),
                ":keepers_dir": bytes(&local.keepers_dir),
                ":own_network": local.own_network,
                ":id": run.id.0,
            },
        )
    }

    /// Stores the port that a queued job has got at its turn, and the ready condition that follows from that.
    pub fn set_port(&self, job: &Job) -> Result<()> {
        self.execute(
            "UPDATE jobs SET port = ?, ready = ? WHERE id = ?",
            (job.port, job.ready.as_ref().map(Json), job.id.0),
        )
    }

    /// Stores a change to a queued job's terms.
    pub fn set_terms(&self, job: &Job) -> Result<()> {
        self.execute(
            "UPDATE jobs SET terms = ? WHERE id = ?",
            (job.terms.as_ref().map(Json), job.id.0),
        )
    }

    /// Deletes a job or a call, with its runs. An agent's pending notices stay: it may be waiting to hear of this job.
    pub fn delete(&self, id: WorkId) -> Result<()> {
        match id {
            WorkId::Call(call) => self.execute("DELETE FROM calls WHERE id = ?", [call.0]),
            WorkId::Job(job) => {
                self.execute(
                    "DELETE FROM notices WHERE job = ? AND NOT by_agent",
                    [job.0],
                )?;
                let sql = "DELETE FROM calls WHERE id IN (SELECT call FROM runs WHERE job = ?)";
                self.execute(sql, [job.0])?;
                self.execute("DELETE FROM jobs WHERE id = ?", [job.0])
            }
        }
    }

    /// Stores what has been said of a run's ports, so that the next daemon forwards them and says it no more.
    pub fn set_ports(&self, run: RunId, ports: &[Port]) -> Result<()> {
        self.execute(
            "UPDATE runs SET ports = ? WHERE id = ?",
            (Json(ports), run.0),
        )
    }

    /// Notes that a start was answered with a job that ran already.
    pub fn join_start(&self, request: &RequestId, job: JobId) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO joined_starts VALUES (?, ?)",
            (&request.0, job.0),
        )
    }

    fn insert_job(
        &self,
        conversation: ConversationId,
        request: &RequestId,
        job: &Job,
    ) -> Result<()> {
        let subagent = match job.role {
            Role::Subagent(child) => Some(child.0),
            Role::Command | Role::Service => None,
        };
        self.execute(
            "INSERT INTO jobs (id, conversation, request_id, name, command, cwd, kind, subagent,
                               lifetime, started_by, tty, sandboxed, workspace, port, ready, entry, terms, limits, habit, notify, host,
                               venue, in_set)
             VALUES (:id, :conversation, :request_id, :name, :command, :cwd, :kind, :subagent,
                     :lifetime, :started_by, :tty, :sandboxed, :workspace, :port, :ready, :entry, :terms, :limits, :habit, :notify, :host,
                     :venue, :in_set)",
            named_params! {
                ":id": job.id.0,
                ":conversation": conversation.0,
                ":request_id": request.0,
                ":name": job.name,
                ":command": job.command,
                ":cwd": job.cwd,
                ":kind": Text(job.role.kind()),
                ":subagent": subagent,
                ":lifetime": Text(job.lifetime),
                ":started_by": job.started_by.name(),
                ":tty": job.tty,
                ":sandboxed": job.sandboxed,
                ":workspace": if_found(&job.workspace),
                ":port": job.port,
                ":ready": job.ready.as_ref().map(Json),
                ":entry": job.entry.as_ref().map(Json),
                ":terms": job.terms.as_ref().map(Json),
                ":limits": (!job.limits.is_empty()).then_some(Json(job.limits)),
                ":habit": job.habit.map(|key| key.0),
                ":notify": job.notify,
                ":host": job.host,
                ":venue": (job.venue != Venue::Local).then_some(Json(job.venue)),
                ":in_set": job.set.map(|set| set.0),
            },
        )
    }
}

fn if_found(workspace: &Path) -> Option<&[u8]> {
    Some(bytes(workspace)).filter(|bytes| !bytes.is_empty())
}

/// Whose a run is now.
fn work_id(row: &Row) -> Result<WorkId> {
    Ok(match row.get("job")? {
        Some(job) => WorkId::Job(job),
        None => WorkId::Call(row.get("call")?),
    })
}

/// Whose a run was at its start.
fn began_as(row: &Row) -> Result<WorkId> {
    Ok(match row.get::<Option<CallId>>("call")? {
        Some(call) => WorkId::Call(call),
        None => WorkId::Job(row.get("job")?),
    })
}

fn read_work(row: &Row) -> Result<Work> {
    let (command, cwd, sandboxed): (_, String, _) =
        (row.get("command")?, row.get("cwd")?, row.get("sandboxed")?);
    let workspace: Option<PathBuf> = row.get("workspace")?;
    let workspace = workspace.unwrap_or_else(|| PathBuf::from(&cwd));
    Ok(match work_id(row)? {
        WorkId::Call(id) => Work::Call(Call {
            id,
            command,
            cwd,
            workspace,
            sandboxed,
        }),
        WorkId::Job(id) => Work::Job(Job {
            id,
            name: row.get("name")?,
            command,
            cwd,
            role: match row.get("subagent")? {
                Some(child) => Role::Subagent(child),
                None => row.text::<Kind>("kind")?.into(),
            },
            lifetime: row.text("lifetime")?,
            started_by: Starter::named(row.get("started_by")?),
            tty: row.get("tty")?,
            workspace,
            port: row.get("port")?,
            ready: row.some_json("ready")?,
            entry: row.some_json("entry")?,
            terms: row.some_json("terms")?,
            limits: row.some_json("limits")?.unwrap_or_default(),
            habit: row.get("habit")?,
            notify: row.get("notify")?,
            host: row.get("host")?,
            venue: row.some_json("venue")?.unwrap_or_default(),
            set: row.get("in_set")?,
            sandboxed,
        }),
    })
}

fn read_run(row: &Row, work: &Work) -> Result<Run> {
    let pid = row.get("pid")?;
    let state = match (row.get("ended_at")?, pid) {
        (Some(at), _) => RunState::Ended(End {
            at,
            cause: EndCause::of(row.json("state")?),
            stop_reason: row.get("stop_reason")?,
            output_bytes: row.get("output_bytes")?,
            disk_bytes: row.get("disk_bytes")?,
            leftovers: row.json("leftovers")?,
            notes: row.json("notes")?,
            consumption: row.some_json("consumption")?,
            last_alive_at: row.get("last_alive_at")?,
        }),
        (None, _) if let Some(wait) = row.some_json("wait")? => RunState::Queued(wait),
        (None, None) => RunState::Starting,
        // Only its journal says what kind of input it waits for.
        (None, Some(_)) if row.get("waiting_for_input")? => {
            RunState::WaitingForInput(Prompt::default())
        }
        (None, Some(_)) if row.get("paused")? => RunState::Paused,
        (None, Some(_)) if row.get("suspended")? => RunState::Suspended,
        (None, Some(_)) => RunState::Running,
    };
    let place = match (work, &state) {
        (_, RunState::Queued(_)) => Place::nowhere(),
        (Work::Job(job), _) if job.venue != Venue::Local => {
            Place::Elsewhere(row.some_json("afar")?.unwrap_or_default())
        }
        _ => Place::Local(LocalRun {
            keeper: row.get("keeper")?,
            keepers_dir: row.get("keepers_dir")?,
            own_network: row.get("own_network")?,
            process: row.get("process")?,
        }),
    };
    Ok(Run {
        id: row.get("id")?,
        attempt: row.get("attempt")?,
        attempt_position: row.get("attempt_position")?,
        readiness: row.text("readiness")?,
        began_as: began_as(row)?,
        place,
        state,
        series: row.some_json("series")?.unwrap_or_default(),
        started_at: row.get("started_at")?,
        deadline: row.get("deadline")?,
        pid,
        lost_bytes: row.get("lost_bytes")?,
        journal_offset: row.get("journal_offset")?,
        is_stalled: row.get("stalled")?,
    })
}
