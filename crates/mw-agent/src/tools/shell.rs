//! The `shell` tool: a line in the foreground, or as a job.

use mw_jobs::tools::{Describe, arguments, schema_of};
use mw_protocol::{Error, words};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tool::{Context, Output, Part, Tool};
use super::{foreground, jobs};
use crate::approval::Declared;
use crate::error::ToolError;
use crate::session::Awaited;
use crate::wake_budget;

const USUAL_TIMEOUT_SECONDS: u32 = 30;
const MAX_TIMEOUT_SECONDS: u32 = 600;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shell {
    command: String,
    /// Default 30, at most 600. At the timeout the command runs on, as a job if that is allowed
    timeout_seconds: Option<f64>,
    /// In auto mode: what it needs beyond the sandbox. Ask for the least that will do
    #[serde(default)]
    needs: Declared,
    /// Run it as a job and return at once; a notice reports its end. The options after this one are for jobs
    background: Option<bool>,
    name: Option<Value>,
    #[serde(default)]
    service: bool,
    max_minutes: Option<f64>,
    lifetime: Option<Value>,
    watch: Option<Value>,
    ready: Option<Value>,
    #[serde(default)]
    tty: bool,
    stop_signal: Option<Value>,
    stop_order: Option<Value>,
    port: Option<Value>,
    restart: Option<Value>,
    env: Option<Value>,
    env_file: Option<Value>,
    stop_command: Option<Value>,
    queue: Option<Value>,
    priority: Option<Value>,
    after: Option<Value>,
    retry: Option<Value>,
    retry_delay: Option<Value>,
    #[serde(rename = "in")]
    delay: Option<Value>,
    at: Option<Value>,
    every: Option<Value>,
    cron: Option<Value>,
    memory: Option<Value>,
    cpus: Option<Value>,
    pids: Option<Value>,
    stall: Option<Value>,
    #[serde(default)]
    notify: bool,
    host: Option<Value>,
    fetch: Option<Value>,
    #[serde(default)]
    slurm: bool,
    sbatch: Option<Value>,
    each: Option<Value>,
}

impl Describe for Shell {
    const NAME: &str = "shell";
    const DESCRIPTION: &str = "Run a shell line and get its output and exit code. For servers, and for builds, test suites and anything else that \
        may take over half a minute, set background. Do not add & or nohup, do not sleep, and do not start the same work twice.";
    const IS_READ_ONLY: bool = false;

    /// It takes the place of `job_start`, so the options that they share are described as they are there.
    fn schema() -> Value {
        let (mut schema, own) = (arguments::JobStart::schema(), schema_of::<Self>());
        let mut properties = own["properties"].as_object().cloned().unwrap_or_default();
        for (name, property) in &mut properties {
            if let Some(shared) = schema["properties"].get(name) {
                *property = shared.clone();
            }
        }
        schema["properties"] = properties.into();
        schema
    }
}

impl Tool for Shell {
    async fn run(self, context: &mut Context<'_>) -> Result<Output, ToolError> {
        let timeout = arguments::seconds(
            "timeout_seconds",
            self.timeout_seconds,
            USUAL_TIMEOUT_SECONDS,
            MAX_TIMEOUT_SECONDS,
        )?;
        let Self {
            command,
            name,
            service,
            max_minutes,
            lifetime,
            watch,
            ready,
            tty,
            stop_signal,
            stop_order,
            port,
            restart,
            env,
            env_file,
            stop_command,
            queue,
            priority,
            after,
            retry,
            retry_delay,
            delay,
            at,
            every,
            cron,
            memory,
            cpus,
            pids,
            stall,
            notify,
            host,
            fetch,
            slurm,
            sbatch,
            each,
            needs,
            ..
        } = self;
        let is_queued_or_limited = [
            &queue, &after, &retry, &delay, &at, &every, &cron, &memory, &cpus, &pids, &host,
            &fetch, &sbatch, &each,
        ]
        .iter()
        .any(|option| option.is_some());
        let needs_a_job = service
            || ready.is_some()
            || port.is_some()
            || watch.is_some()
            || slurm
            || is_queued_or_limited;
        let is_in_the_foreground = !self.background.unwrap_or(needs_a_job || tty);
        // A call cannot wait for its turn, so it becomes a job that the turn waits for.
        let goes_to_a_queue = is_in_the_foreground
            && !tty
            && mw_jobs::queue_for(&command, &context.settings.config()?.queue).is_some();
        let waits = ready.is_some() || port.is_some() || goes_to_a_queue;
        if needs_a_job && self.background == Some(false) {
            return Err(
                Error::invalid("`service`, `watch`, `ready`, `port`, `host`, `slurm`, `each`, queues, retries, times and limits are for jobs")
                    .hint("set `background` to true")
                    .into(),
            );
        }
        let is_busy = context.shell.catch_up(context.jobs)?;
        context.shell.check_directory().await?;
        if is_in_the_foreground && !goes_to_a_queue {
            if env.is_some() || env_file.is_some() {
                let hint = "set `background` to true, or set the variables in the command";
                return Err(Error::invalid("`env` and `env_file` are for jobs")
                    .hint(hint)
                    .into());
            }
            if is_busy {
                let hint =
                    "job_wait, job_output, job_input and job_stop reach it under the id `shell`";
                return Err(Error::conflict("your last shell call still runs")
                    .hint(hint)
                    .into());
            }
            return foreground::run(context, command, &needs, timeout).await;
        }
        let wait_seconds = if goes_to_a_queue {
            Some(timeout.duration().as_secs_f64())
        } else {
            self.timeout_seconds.filter(|_| waits)
        };
        let start = json!({
            "command": command, "name": name, "service": service, "max_minutes": max_minutes, "lifetime": lifetime,
            "watch": watch, "ready": ready, "tty": tty, "stop_signal": stop_signal, "stop_order": stop_order, "wait_seconds": wait_seconds,
            "port": port, "restart": restart, "env": env, "env_file": env_file, "stop_command": stop_command,
            "queue": queue, "priority": priority, "after": after, "retry": retry, "retry_delay": retry_delay,
            "in": delay, "at": at, "every": every, "cron": cron, "memory": memory, "cpus": cpus, "pids": pids,
            "stall": stall, "notify": notify, "host": host, "fetch": fetch, "slurm": slurm, "sbatch": sbatch, "each": each,
        });
        // Nobody should be asked about a start that is sure to fail.
        let start = arguments::parse::<arguments::JobStart>(&start)?;
        let spec = start.spec(&jobs::job_context(context).await)?;
        let settings = spec.env.iter().map(|(name, value)| {
            format!(
                "{}={}",
                words::command_line(&[name]),
                words::command_line(&[value])
            )
        });
        let mut lines = mw_jobs::lines_to_judge(&spec, spec.process_env.cwd.as_path(), settings);
        // A fetch writes into the workspace, so it is judged as the copy that it is.
        if let Some(remote) = spec
            .remote
            .as_ref()
            .filter(|remote| !remote.fetch.is_empty())
        {
            let sources = remote
                .fetch
                .iter()
                .map(|pattern| format!("/{}/{pattern}", remote.host));
            lines.push(format!(
                "cp -r {} .",
                words::command_line(&Vec::from_iter(sources))
            ));
        }
        let sandbox = jobs::route_spec(context, &spec, &lines, &needs).await?;
        let job_context = jobs::start_context(context, sandbox).await;
        let mut output = jobs::of_a_start(if waits {
            jobs::wait(context, start, job_context, Awaited::Jobs).await?
        } else {
            job_context.call(start).await?
        });
        let will_wake = wake_budget::spent(
            context.settings,
            &context.approver.store,
            context.session.id(),
            false,
        )?
        .is_none();
        if output.receipt.known.is_empty() && will_wake {
            let advice = "A notice will report its end, and wake you if you have ended your turn. Do not poll.\n";
            output.parts.push(Part::Text(advice.to_owned()));
        }
        Ok(output)
    }
}
