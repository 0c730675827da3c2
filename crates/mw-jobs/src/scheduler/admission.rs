//! Whether a job may start, and with what limits. Pure decisions.

use mw_config::JobsConfig;
use mw_protocol::remote::Venue;
use mw_protocol::{
    CallId, Command, ConversationId, Error, HumanDuration, JobSpec, Kind, OsText, Result, Watch,
    WorkId, words,
};
use mw_store::Record;

use crate::judge::check_size;

const MAX_ENV_FILES: usize = 32;
const MAX_NAME_CHARS: usize = 64;
const AGENT_JOB_MINUTES: u32 = 60;
const AGENT_SERVICE_MINUTES: u32 = 480;
const MAX_LISTED: usize = 20;
/// For the daemon itself, and its clients.
const SPARE_DESCRIPTORS: u64 = 48;

/// Refuses a start that is malformed.
pub fn check_spec(spec: &JobSpec) -> Result<()> {
    let parts = match &spec.command {
        Command::Line(line) => std::slice::from_ref(line),
        Command::Argv(argv) => argv,
    };
    if parts
        .first()
        .is_none_or(|first| first.as_bytes().trim_ascii().is_empty())
    {
        return Err(Error::invalid("the command is empty"));
    }
    check_size(parts.iter().map(|part| part.as_bytes().len()).sum())?;
    let has_nul = |text: &OsText| text.as_bytes().contains(&0);
    if parts.iter().any(has_nul) || has_nul(&spec.process_env.cwd) {
        return Err(Error::invalid(
            "the command or its directory contains a NUL byte",
        ));
    }
    if spec.nice.is_some_and(|nice| nice > 19) {
        return Err(Error::invalid("nice must lie between 0 and 19"));
    }
    if spec.watches.len() > Watch::MAX_PER_JOB {
        return Err(Error::invalid(format!(
            "a job can have at most {} watches",
            Watch::MAX_PER_JOB
        )));
    }
    if spec.sandbox.is_some() && spec.stop_command.is_some() {
        return Err(Error::invalid("a sandboxed job cannot have a stop command")
            .hint("nothing can outlive its sandbox, so it needs none"));
    }
    if spec.port.is_some()
        && spec.entry.is_none()
        && spec.env.iter().any(|(name, _)| name.0 == "PORT")
    {
        return Err(Error::invalid(
            "a job that is given a port cannot be given the variable PORT too",
        )
        .hint("leave PORT out, and give its number as the job's port"));
    }
    if spec.env_files.len() > MAX_ENV_FILES {
        return Err(Error::invalid(format!(
            "a job can have at most {MAX_ENV_FILES} environment files"
        )));
    }
    let is_unusable = |(name, value): &&(OsText, OsText)| {
        name.0.is_empty() || name.as_bytes().contains(&b'=') || has_nul(name) || has_nul(value)
    };
    if let Some((name, _)) = spec.env.iter().find(is_unusable) {
        return Err(Error::invalid(format!(
            "{} cannot be a variable: its name is empty or has `=`, or it has a NUL byte",
            words::quoted(&name.to_string())
        )));
    }
    spec.name.as_deref().map_or(Ok(()), check_name)
}

fn check_name(name: &str) -> Result<()> {
    let problem = if name.is_empty() || name.chars().count() > MAX_NAME_CHARS {
        format!("it must have 1 to {MAX_NAME_CHARS} characters")
    } else if name.contains(words::is_disruptive) {
        "it contains a control character".to_owned()
    } else if name.parse::<WorkId>().is_ok() || name == CallId::NAME {
        "it would be taken for an id".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "{} cannot be a job's name: {problem}",
        words::quoted(name)
    )))
}

/// The time limit that a job gets.
pub fn time_limit(
    spec: &JobSpec,
    by_agent: bool,
    config: &JobsConfig,
) -> Result<Option<HumanDuration>> {
    match (spec.limit, by_agent) {
        (Some(HumanDuration::ZERO), _) => {
            Err(Error::invalid("a time limit must be more than zero"))
        }
        (_, true) => agent_limit_for(spec, config).map(Some),
        (asked, false) => Ok(asked),
    }
}

/// The time limit that an agent's start gets. A schedule lasts as long as a service.
pub fn agent_limit_for(spec: &JobSpec, config: &JobsConfig) -> Result<HumanDuration> {
    let is_a_schedule = spec.scheduling.has_a_schedule();
    agent_time_limit(
        if is_a_schedule {
            Kind::Service
        } else {
            spec.kind
        },
        spec.limit,
        config,
    )
}

/// The time limit that an agent's job gets. It always has one.
pub fn agent_time_limit(
    kind: Kind,
    asked: Option<HumanDuration>,
    config: &JobsConfig,
) -> Result<HumanDuration> {
    let most = HumanDuration::seconds(config.max_minutes * 60);
    let usual = match kind {
        Kind::Job => AGENT_JOB_MINUTES,
        Kind::Service => AGENT_SERVICE_MINUTES,
    };
    match asked {
        Some(limit) if limit > most => Err(Error::invalid(format!(
            "a time limit of {limit} is more than the {} minutes that an agent may ask for (jobs.max_minutes)",
            config.max_minutes
        ))),
        Some(limit) => Ok(limit),
        None => Ok(HumanDuration::seconds(usual * 60).min(most)),
    }
}

/// Refuses a start unless the running job that has its name is the same work.
pub fn check_namesake(spec: &JobSpec, namesake: &Record) -> Result<()> {
    let job = namesake.view();
    if spec.sandbox.is_some() && !job.sandboxed {
        return Err(Error::conflict(format!(
            "{} has that name already, and runs outside the sandbox",
            job.label()
        ))
        .hint("stop it, or choose another name"));
    }
    if job.command == spec.command.to_line()
        && job.cwd == spec.directory().to_string()
        && job.host.as_deref() == spec.host()
    {
        return Ok(());
    }
    let (command, cwd) = (
        words::quoted(&job.command),
        words::quoted(&mw_text::phrases::directory(&job)),
    );
    Err(Error::conflict(format!(
        "{} has that name already, and runs {command} in {cwd}",
        job.label()
    ))
    .hint("stop it, or choose another name"))
}

/// Jobs at another venue take none of this machine's room, but each has open files here, and on a host a connection.
pub fn check_room_elsewhere(
    venue: Venue,
    unfinished: usize,
    descriptors: Option<u64>,
) -> Result<()> {
    let (most, what) = match venue {
        Venue::Host => (1000, "jobs on other hosts"),
        Venue::Slurm => (5000, "jobs on Slurm"),
        Venue::Set | Venue::Local => (32, "sets"),
    };
    if unfinished >= most {
        return Err(Error::conflict(format!(
            "there are {most} unfinished {what} already, which is the limit"
        )));
    }
    check_descriptors(unfinished, descriptors)
}

/// How many jobs can run with this many descriptors.
pub fn jobs_for(descriptors: Option<u64>) -> usize {
    let free = descriptors
        .unwrap_or(u64::MAX)
        .checked_sub(SPARE_DESCRIPTORS);
    free.map_or(0, |free| {
        usize::try_from(free / 2 + 1).unwrap_or(usize::MAX)
    })
}

/// Refuses a job for which there are no descriptors. Each takes two. If jobs could take them all, no client could get in to stop one.
pub fn check_descriptors(running: usize, limit: Option<u64>) -> Result<()> {
    match limit {
        Some(limit) if running >= jobs_for(Some(limit)) => Err(Error::conflict(format!(
            "the daemon may have {limit} open files, which is enough for only {}",
            words::count(running, "running job")
        ))
        .hint("stop one, or raise the hard limit (`ulimit -Hn`) and run `mw daemon restart`")),
        _ => Ok(()),
    }
}

/// Refuses a job beyond the configured limits. Each job is given as the conversation that it counts for, if any. `describe` gives the jobs of one conversation or
/// of all, and is asked only if a limit is reached.
pub fn check_room(
    conversation: Option<ConversationId>,
    running: &[Option<ConversationId>],
    config: &JobsConfig,
    describe: impl Fn(Option<ConversationId>) -> Vec<Record>,
) -> Result<()> {
    let here = running.iter().filter(|&&id| id == conversation).count();
    let (place, key, records) = if conversation.is_some() && here >= config.max_running {
        ("this conversation", "max_running", describe(conversation))
    } else if running.len() >= config.max_running_daemon {
        ("all", "max_running_daemon", describe(None))
    } else {
        return Ok(());
    };
    let count = words::count(records.len(), "running job");
    let mut message = format!("the limit of {count} in {place} is reached (jobs.{key}):");
    for record in records.iter().take(MAX_LISTED) {
        let command = words::quoted(&words::shorten(record.work.command(), 60));
        message += &format!("\n  {} {command}", record.label());
    }
    if records.len() > MAX_LISTED {
        message += &format!("\n  and {} more", records.len() - MAX_LISTED);
    }
    Err(Error::conflict(message).hint("stop one, or wait for one to end"))
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::judge::MAX_COMMAND_BYTES;

    fn spec(line: &str) -> JobSpec {
        JobSpec::new(
            Command::Line(line.into()),
            mw_sys::process::own_env("/".into()),
        )
    }

    #[test]
    fn only_an_agents_job_has_a_limit_by_default() {
        let minutes = |minutes: u32| Some(HumanDuration::seconds(minutes * 60));
        for (kind, asked, by_agent, max_minutes, expected) in [
            (Kind::Job, None, false, 480, Some(None)),
            (Kind::Job, minutes(9999), false, 480, Some(minutes(9999))),
            (Kind::Job, None, true, 480, Some(minutes(60))),
            (Kind::Service, None, true, 999, Some(minutes(480))),
            (Kind::Service, None, true, 30, Some(minutes(30))),
            (Kind::Job, minutes(480), true, 480, Some(minutes(480))),
            (Kind::Job, minutes(481), true, 480, None),
            (Kind::Job, minutes(0), false, 480, None),
        ] {
            let config = JobsConfig {
                max_minutes,
                ..JobsConfig::default()
            };
            let spec = JobSpec {
                kind,
                limit: asked,
                ..spec("true")
            };
            assert_eq!(
                time_limit(&spec, by_agent, &config).ok(),
                expected,
                "{kind:?} {asked:?} {by_agent}"
            );
        }
    }

    #[test]
    fn bad_commands_and_names_are_refused() {
        let named = |name: &str| JobSpec {
            name: Some(name.into()),
            ..spec("true")
        };
        assert_eq!(check_spec(&named("dev server é")), Ok(()));
        for (spec, cause) in [
            (spec(" \n"), "empty"),
            (spec("a\0b"), "NUL"),
            (spec(&"x".repeat(MAX_COMMAND_BYTES + 1)), "1 MiB"),
            (named("j12"), "an id"),
            (named("a\x1b"), "control"),
            (named(""), "1 to 64"),
        ] {
            assert!(
                check_spec(&spec).unwrap_err().message.contains(cause),
                "{cause}"
            );
        }
    }
}
