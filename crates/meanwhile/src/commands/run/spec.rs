//! From the options of `mw run` to the job that they ask for.

use mw_client::caller;
use mw_protocol::remote::{Each, Remote, Slurm};
use mw_protocol::{
    Command, Condition, Context, JobSpec, Kind, Lifetime, Limits, OsText, RestartPolicy, Result,
    Retries, Sandbox, Scheduling, StopOrder, Watch,
};

use crate::cli;
use crate::commands::{stdin, wait};

/// A little more than the daemon takes, so that it can say what the limit is.
const MAX_STDIN_BYTES: u64 = (1 << 20) + 1;

pub fn of(options: cli::Run) -> Result<JobSpec> {
    let command = match options.line {
        Some(line) if line == "-" => {
            let line = stdin::read_up_to(MAX_STDIN_BYTES, "read the command from stdin")?;
            Command::Line(OsText::from_bytes(line))
        }
        Some(line) => Command::Line(line.into()),
        None => Command::Argv(options.argv.into_iter().map(OsText).collect()),
    };
    let process_env =
        caller::process_env(options.cwd.as_deref().filter(|_| options.host.is_none()))?;
    let remote = options.host.map(|host| Remote {
        host,
        cwd: options.cwd.map(OsText::from),
        sync: options.sync,
        fetch: options.fetch,
        ..Remote::default()
    });
    let watches = options.watch.into_iter().map(|pattern| Watch::Pattern {
        pattern,
        max_wakes: options.max_wakes,
    });
    let monitor = options.monitor.map(|pattern| Watch::Monitor {
        pattern,
        limit: None,
    });
    let env_files = options.env_file.iter().map(|file| {
        // For a sandboxed job the daemon follows no link, since the job could make one.
        let found = if options.sandbox {
            file.canonicalize()
        } else {
            std::path::absolute(file)
        };
        found
            .map(OsText::from)
            .cannot(format_args!("find the environment file {}", file.display()))
    });
    Ok(JobSpec {
        shell: None,
        title: None,
        entry: None,
        stall: options.stall,
        notify: options.notify,
        remote: remote.map(Box::new),
        slurm: options
            .slurm
            .then(|| Slurm::with_options(&options.sbatch.join(" ")))
            .transpose()?
            .map(Box::new),
        each: options
            .each
            .as_deref()
            .map(mw_config::text_file::read_lines)
            .transpose()?
            .map(|lines| {
                Box::new(Each {
                    lines,
                    ..Each::default()
                })
            }),
        in_set: None,
        scheduling: Scheduling {
            queue: options.queue,
            priority: options.priority,
            after: options.after,
            retries: options
                .retry
                .filter(|&retries| retries != Retries::Times(0)),
            retry_delay: options
                .retry_delay
                .filter(|_| options.retry != Some(Retries::Times(0))),
            delay: options.delay,
            at: options.at,
            every: options.every,
            cron: options.cron,
        },
        limits: Limits {
            memory: options.memory,
            cpus: options.cpus,
            pids: options.pids,
        },
        env_templates: Default::default(),
        env_files: env_files.collect::<Result<_>>()?,
        port: options.port,
        stop_command: options.stop_command.map(OsText),
        restart: match options.restart {
            cli::RestartPolicy::Never => RestartPolicy::Never,
            cli::RestartPolicy::OnFailure => RestartPolicy::OnFailure,
            cli::RestartPolicy::Always => RestartPolicy::Always,
        },
        sandbox: options.sandbox.then(|| Sandbox::around(&process_env)),
        tty: options.tty,
        env: options.env,
        watches: watches.chain(monitor).collect(),
        ready: wait::condition(options.ready_line, options.ready_port, options.ready_http)
            .or(options.ready_command.map(Condition::Command)),
        ready_timeout: options.timeout,
        command,
        process_env,
        name: options.name,
        kind: if options.service {
            Kind::Service
        } else {
            Kind::Job
        },
        limit: options.limit,
        nice: options.nice,
        grace: options.grace,
        given_cwd: None,
        stop_signal: options.stop_signal,
        stop_order: match options.stop_order {
            cli::StopOrder::All => StopOrder::All,
            cli::StopOrder::Parent => StopOrder::Parent,
        },
        lifetime: options.lifetime.map(|lifetime| match lifetime {
            cli::Lifetime::Daemon => Lifetime::Daemon,
            cli::Lifetime::Conversation => Lifetime::Conversation,
        }),
    })
}
