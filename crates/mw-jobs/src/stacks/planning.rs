//! From a stack's file to a [`Plan`]. Every mistake that can be found is found here, before anything starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mw_config::stack::{Entry, Placed, Stack};
use mw_policy::resolve;
use mw_protocol::{
    Command, Context, Error, Exit, HumanDuration, JobSpec, Kind, Lifetime, OsText, PortChoice,
    RequestId, Result, StackEntry, Watch, words,
};
use mw_store::{EndCause, Record, Starter};
use mw_sys::process::ProcessId;

use super::plan::{Plan, Step};
use super::reuse::{self, Latest, Wanted};
use super::{Origin, Stacks};
use crate::observe::{check_condition, check_pattern};
use crate::policy::lines_to_judge;
use crate::requester::Requester;
use crate::variables::{self, FileAccess, FromFiles};
use crate::waiting::off_thread;

const READY_TIMEOUT: HumanDuration = HumanDuration::seconds(60);

/// What an entry's paths lead to.
struct Found {
    cwd: PathBuf,
    /// Those that exist.
    env_files: Vec<OsText>,
    from_files: FromFiles,
}

impl Stacks {
    /// Reads the stack of the requester's workspace, if it has one. With an `origin`, that one's sandbox bounds what is read.
    pub(crate) async fn load(
        &self,
        requester: &Requester,
        origin: Option<Origin<'_>>,
    ) -> Result<Option<Stack>> {
        self.with_files(requester, origin, |workspace, access| {
            Stack::load(workspace, |path| access.read(path))
        })
        .await
    }

    /// The plan for bringing these entries up, or all services.
    pub(crate) async fn plan(
        &self,
        origin: Origin<'_>,
        request: RequestId,
        names: &[String],
    ) -> Result<Plan> {
        let (requester, workspace) = (origin.requester, origin.requester.workspace()?);
        // What is about to be stopped must not count as running.
        for job in self.rollouts.being_stopped(workspace) {
            job.ended().await;
        }
        let (asked, directory) = (names.to_vec(), origin.process_env.cwd.clone());
        let (stack, found) = self
            .with_files(requester, Some(origin), move |workspace, access| {
                let stack = Stack::load(workspace, |path| access.read(path))?;
                let stack = stack.ok_or_else(|| Stack::missing(workspace, directory.as_path()))?;
                let selected = stack.select(&asked)?.into_iter();
                let found: Result<Vec<Found>> = selected
                    .map(|entry| look_up(entry, workspace, access))
                    .collect();
                Ok((stack, found?))
            })
            .await?;
        let mut plan = Plan {
            request,
            workspace: workspace.into(),
            conversation: requester.conversation()?.id,
            agent: Some(&requester.who)
                .filter(|who| **who != Starter::User)
                .map(|who| who.name().to_owned()),
            made_by: ProcessId::of(std::process::id()),
            warnings: self.orphans(requester, &stack),
            steps: Vec::new(),
        };
        let ports = self.assign_ports(workspace, &stack, &mut plan.warnings)?;
        let mut wanted = Vec::new();
        for (entry, found) in stack.select(names)?.into_iter().zip(found) {
            let mut step = step(origin, entry, found, &ports)?;
            if origin.sandbox.is_some() && entry.options.stop_command.is_some() {
                plan.warnings.push(format!(
                    "{} is sandboxed, so its stop command will not be run",
                    words::quoted(&entry.name)
                ));
            }
            self.check_step(requester, entry, &step).await?;
            wanted.push(Wanted {
                name: &entry.name,
                is_task: entry.is_task,
                is_named: names.contains(&entry.name),
                after: entry.after.iter().map(|name| name.value.as_str()).collect(),
                latest: self.assess(&mut step)?,
            });
            plan.steps.push(step);
        }
        for (step, is_kept) in plan.steps.iter_mut().zip(reuse::kept(&wanted)) {
            step.is_kept = is_kept;
        }
        if origin.sandbox.is_none() && plan.steps.iter().any(|step| !step.is_kept) {
            self.refuse_to_unconfine(requester)?;
        }
        Ok(plan)
    }

    async fn with_files<T: Send + 'static>(
        &self,
        requester: &Requester,
        origin: Option<Origin<'_>>,
        read: impl FnOnce(&Path, &FileAccess) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (settings, workspace) = (self.settings.clone(), requester.workspace()?.to_owned());
        let (conversation, is_agent) = (requester.conversation()?.id, requester.is_agent());
        let confined =
            origin.and_then(|origin| Some((origin.sandbox?.clone(), origin.process_env.clone())));
        off_thread(move || {
            let access = match &confined {
                Some((sandbox, process_env)) => FileAccess::new(
                    &settings,
                    conversation,
                    process_env,
                    Some(sandbox),
                    is_agent,
                )?,
                None => FileAccess::Any,
            };
            read(&workspace, &access)
        })
        .await
    }

    /// A forgotten option must not take a stack out of the sandbox, one entry after another.
    fn refuse_to_unconfine(&self, requester: &Requester) -> Result<()> {
        let is_confined = |record: &Record| {
            requester.is_near(record) && record.entry().is_some() && record.work.is_sandboxed()
        };
        self.table
            .unfinished_jobs(is_confined)
            .first()
            .map_or(Ok(()), |job| {
                let label = job.record().label();
                Err(Error::conflict(format!(
                    "{label} runs in the sandbox, and this would start part of its stack outside"
                ))
                .hint("use `mw up --sandbox`, or take the stack down first with `mw down`"))
            })
    }

    /// A warning for each running job whose entry has been taken out of the file.
    fn orphans(&self, requester: &Requester, stack: &Stack) -> Vec<String> {
        let is_listed = |record: &Record| {
            stack
                .entries
                .iter()
                .any(|entry| record.name() == Some(&entry.name))
        };
        let orphans = self.table.unfinished_jobs(|record| {
            requester.is_near(record) && record.entry().is_some() && !is_listed(record)
        });
        orphans
            .iter()
            .map(|job| {
                format!(
                    "{} still runs, but is no longer in {}",
                    job.record().label(),
                    stack.file.display()
                )
            })
            .collect()
    }

    /// The ports of all entries, whether they start now or not.
    fn assign_ports(
        &self,
        workspace: &Path,
        stack: &Stack,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<String, u16>> {
        let mut ports = BTreeMap::new();
        for entry in &stack.entries {
            let port = match entry.options.port {
                None => continue,
                Some(PortChoice::Fixed(port)) => port,
                Some(PortChoice::Auto | PortChoice::Offered) => {
                    let assigned = self.ports.for_name(workspace, &entry.name)?;
                    warnings.extend(assigned.warning);
                    assigned.port
                }
            };
            ports.insert(entry.name.clone(), port);
        }
        Ok(ports)
    }

    async fn check_step(&self, requester: &Requester, entry: &Entry, step: &Step) -> Result<()> {
        if let Some(Placed { value, place }) = &entry.ready {
            let condition = value.on_port(step.entry.ports.get(&entry.name).copied());
            check_condition(&condition)
                .await
                .map_err(|error| place.blame(error))?;
        }
        for Placed { value, place } in &entry.watches {
            check_pattern(value)
                .await
                .map_err(|error| place.blame(error))?;
        }
        let rehearsed = self.scheduler.rehearse(requester, step.spec.clone()).await;
        rehearsed.map_err(|error| entry.place.blame(error))
    }

    /// Finds the job that an entry has now, and says how that stands. Fails if it can be neither kept nor replaced.
    fn assess(&self, step: &mut Step) -> Result<Latest> {
        let Some(job) = self.job_of(step.entry.workspace.as_path(), &step.name)? else {
            return Ok(Latest::Useless);
        };
        let (record, view) = (job.record(), job.view());
        step.latest = record.id().job();
        let refuse = |why: &str, hint: &str| {
            Err(Error::conflict(format!("{} {why}", record.label())).hint(hint))
        };
        if !record.has_ended() && step.spec.sandbox.is_some() && !view.sandboxed {
            return refuse(
                "runs outside the sandbox",
                "a sandboxed stack can come up once `mw down` has stopped it",
            );
        }
        let is_current = match record.entry() {
            Some(started_for) => reuse::is_current(started_for, &step.entry),
            None if view.command == step.spec.command.to_line()
                && view.cwd == step.spec.process_env.cwd.to_string()
                && view.port == step.entry.ports.get(&step.name).copied() =>
            {
                true
            }
            None => {
                return refuse(
                    "has the name of an entry in the stack, but was started by hand and differs from that entry",
                    "stop it, or rename the entry",
                );
            }
        };
        Ok(match record.end().map(|end| end.cause) {
            _ if !is_current => Latest::Useless,
            None => Latest::Running,
            Some(EndCause::Exited(Exit::Code(0))) if self.rollouts.is_using(record.id()) => {
                Latest::JustSucceeded
            }
            Some(EndCause::Exited(Exit::Code(0))) => Latest::Succeeded,
            Some(_) => Latest::Useless,
        })
    }
}

/// It follows the user's paths, so it may block.
fn look_up(entry: &Entry, workspace: &Path, access: &FileAccess) -> Result<Found> {
    let mut found = Found {
        cwd: workspace.to_owned(),
        env_files: Vec::new(),
        from_files: FromFiles::new(),
    };
    if let Some(Placed { value, place }) = &entry.cwd {
        // The final `.` makes this fail for anything but a directory.
        let cwd = workspace.join(value).join(".").canonicalize();
        found.cwd = cwd
            .cannot(format_args!(
                "run in {}",
                words::quoted(&value.to_string_lossy())
            ))
            .map_err(|error| place.error(error))?;
    }
    for Placed { value: file, place } in &entry.env_files {
        let path = workspace.join(&file.path);
        // For a sandboxed job no link is followed later, since the job could make one.
        let path = if matches!(access, FileAccess::Any) {
            path
        } else {
            resolve(&path)
        };
        match access.read_variables(&path)? {
            Some(variables) => {
                found.from_files.extend(variables);
                found.env_files.push(path.into());
            }
            None if file.is_optional => {}
            None => return Err(place.blame(variables::missing(&path))),
        }
    }
    Ok(found)
}

fn step(
    origin: Origin,
    entry: &Entry,
    found: Found,
    ports: &BTreeMap<String, u16>,
) -> Result<Step> {
    let Entry { name, options, .. } = entry;
    let stack_entry = StackEntry {
        workspace: origin.requester.workspace()?.into(),
        digest: entry.digest(&found.from_files),
        needs: entry.needs.clone(),
        ports: ports.clone(),
    };
    let watch = |pattern: &Placed<String>| Watch::Pattern {
        pattern: pattern.value.clone(),
        max_wakes: options.max_wakes.unwrap_or(1),
    };
    let mut spec = JobSpec {
        name: Some(name.clone()),
        kind: if entry.is_task {
            Kind::Job
        } else {
            Kind::Service
        },
        lifetime: Some(Lifetime::Daemon),
        env_templates: entry
            .env
            .iter()
            .map(|(name, value)| (name.clone(), value.value.text.clone()))
            .collect(),
        env_files: found.env_files,
        ready: entry.ready.as_ref().map(|ready| ready.value.clone()),
        ready_timeout: entry.timeout,
        watches: entry.watches.iter().map(watch).collect(),
        port: options.port,
        restart: options.restart,
        limit: options.limit,
        // Someone waits for a task, so it does not yield as a plain job does.
        nice: options.nice.or(Some(0)),
        grace: options.grace,
        stop_signal: options.stop_signal,
        stop_order: options.stop_order,
        stop_command: options
            .stop_command
            .as_ref()
            .filter(|_| origin.sandbox.is_none())
            .map(OsText::from),
        tty: options.tty,
        limits: options.limits,
        stall: options.stall,
        notify: options.notify,
        sandbox: origin.sandbox.cloned(),
        entry: Some(stack_entry.clone()),
        ..JobSpec::new(
            Command::Line(entry.run.as_str().into()),
            origin.process_env.clone(),
        )
    };
    spec.process_env.cwd = found.cwd.into();
    variables::all(&spec, found.from_files, ports.get(name).copied()).map_err(|failure| {
        let place = entry
            .env
            .get(&failure.variable)
            .map_or(&entry.place, |value| &value.place);
        place.blame(failure.error)
    })?;
    let settings = entry.env.iter().map(|(name, value)| {
        format!(
            "{}={}",
            words::command_line(&[name]),
            value.value.to_shell_word()
        )
    });
    Ok(Step {
        name: name.clone(),
        entry: stack_entry,
        lines: lines_to_judge(&spec, origin.process_env.cwd.as_path(), settings),
        spec,
        timeout: entry.timeout.or((!entry.is_task).then_some(READY_TIMEOUT)),
        latest: None,
        is_kept: false,
        skipped: None,
    })
}
