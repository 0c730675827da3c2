//! The keys of `config.toml`, with their defaults and bounds. Their comments are the reference.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use mw_protocol::agent::Provider;
use mw_protocol::{
    Context, Grants, HumanDuration, Lifetime, Limits, MemorySize, Mode, Result, Rule,
};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Deserializer, Serialize};

use crate::mcp::McpConfig;
use crate::model::{ModelConfig, NamedModel};
use crate::notify::NotifyConfig;
use crate::queue::{QueueConfig, show_size, size_schema, some_cores};
use crate::toml_file::{self, web_address, within};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Config {
    /// Other agents, once `mw setup` has set them up to run jobs.
    pub agents: AgentsConfig,
    /// Jobs, their logs and their notices.
    pub jobs: JobsConfig,
    /// The MCP servers whose tools our agent gets. Each has a `command` or a `url`.
    pub mcp: McpConfig,
    /// The agent's model.
    pub model: ModelConfig,
    /// More models, each under the name that you give to `/model` and `--model`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, NamedModel>,
    /// How you are told of what needs you.
    pub notify: NotifyConfig,
    /// What the agent may do without asking.
    pub permissions: PermissionsConfig,
    /// The queue `heavy`, and which commands are queued automatically.
    pub queue: QueueConfig,
    /// The model that, in `auto` mode, reviews requests for what the sandbox blocks. Unset keys come from `[model]`.
    pub reviewer: ReviewerConfig,
    /// What every sandbox may do.
    pub sandbox: SandboxConfig,
    /// The agent's hidden shell, and what the agent gets from your shell.
    pub shell: ShellConfig,
    /// Jobs that are started with `--slurm`.
    pub slurm: SlurmConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct SlurmConfig {
    /// Where batch jobs keep their files while they run. Every compute node must see it. By default `~/.meanwhile-slurm`.
    #[serde(deserialize_with = "some_path")]
    pub directory: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AgentsConfig {
    /// Whether to step in when such an agent runs a command in its own shell that should be a job. The command is refused once, or the agent gets advice.
    pub shell_hook: bool,
}

impl Default for AgentsConfig {
    fn default() -> Self {
        Self { shell_hook: true }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ReviewerConfig {
    /// The reviewing model's provider.
    pub provider: Option<Provider>,
    /// The reviewing model's name.
    pub name: Option<String>,
    /// The reviewing model's server.
    #[serde(deserialize_with = "web_address")]
    pub base_url: Option<String>,
    /// After this long without a verdict, you are asked.
    pub timeout: HumanDuration,
}

impl Default for ReviewerConfig {
    fn default() -> Self {
        Self {
            provider: None,
            name: None,
            base_url: None,
            timeout: HumanDuration::seconds(30),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct SandboxConfig {
    /// Hosts that a sandbox may reach through the proxy: `name`, `*.name` or `name:port`.
    #[serde(deserialize_with = "hosts")]
    pub allow_hosts: Vec<String>,
    /// More paths that a sandbox may write in. A relative path starts at the project.
    pub allow_write: Vec<String>,
    /// Masked (hidden) paths and variables that a sandbox may read. Write a variable as `$NAME`.
    pub unmask: Vec<String>,
    /// The bubblewrap program. By default the system's. `PATH` is never searched, since a project's
    /// directory may be on it.
    #[serde(deserialize_with = "some_path")]
    pub bwrap: Option<PathBuf>,
    /// Whether the kernel's Landlock also restricts a sandbox's writes and Unix sockets.
    pub landlock: bool,
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self {
            allow_hosts: Vec::new(),
            allow_write: Vec::new(),
            unmask: Vec::new(),
            bwrap: None,
            landlock: true,
        }
    }
}

pub(crate) fn hosts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let hosts = Vec::<String>::deserialize(from)?;
    match hosts.iter().find(|host| !Grants::is_a_host(host)) {
        Some(bad) => Err(serde::de::Error::custom(format!(
            "{bad:?} is not a host, such as name, *.name or name:port"
        ))),
        None => Ok(hosts),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct PermissionsConfig {
    /// The mode of a terminal that has not chosen one with `mw mode`.
    pub mode: Mode,
    /// Whether `full` may be chosen at all.
    pub allow_full: bool,
    /// How long a question stays open when nobody is there to see it.
    pub question_timeout: HumanDuration,
    /// Each rule has an `effect` (`allow`, `ask` or `deny`) and one of `command`, `job`, `read` and `write`.
    /// The last match wins.
    pub rules: Vec<Rule>,
}

impl Default for PermissionsConfig {
    fn default() -> Self {
        Self {
            mode: Mode::Cautious,
            allow_full: false,
            question_timeout: HumanDuration::seconds(300),
            rules: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ShellConfig {
    /// The zsh or bash to run. By default your own shell, if it is one of the two.
    pub program: Option<PathBuf>,
    /// A file that each conversation's shell reads once.
    #[serde(deserialize_with = "some_path")]
    pub init: Option<PathBuf>,
    /// Whether the agent's shell gets the functions and aliases of your `~/.bashrc` or `~/.zshrc`.
    pub rc: bool,
    /// Whether your last few commands are sent to the model with a prompt, with secrets blanked.
    pub recent_commands: bool,
}

impl Default for ShellConfig {
    fn default() -> Self {
        Self {
            program: None,
            init: None,
            rc: true,
            recent_commands: true,
        }
    }
}

fn some_path<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
    toml_file::absolute_path(from).map(Some)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct JobsConfig {
    /// A job's nice value; 0 is normal priority. Above 0 the job also gets idle disk priority. A service has 0.
    #[serde(deserialize_with = "within::<_, _, 0, 19>")]
    #[schemars(range(min = 0, max = 19))]
    pub nice: u8,
    /// The longest time limit that an agent may ask for.
    #[serde(deserialize_with = "within::<_, _, 1, 525_600>")]
    #[schemars(range(min = 1, max = 525_600))]
    pub max_minutes: u32,
    /// How many jobs may run at once in one conversation.
    #[serde(deserialize_with = "within::<_, _, 1, 4096>")]
    #[schemars(range(min = 1, max = 4096))]
    pub max_running: usize,
    /// How many jobs may run at once in all conversations together.
    #[serde(deserialize_with = "within::<_, _, 1, 4096>")]
    #[schemars(range(min = 1, max = 4096))]
    pub max_running_daemon: usize,
    /// Whether a job outlasts its conversation.
    pub default_lifetime: Lifetime,
    /// When stopping a job, how long to wait between SIGTERM and SIGKILL.
    pub stop_grace: HumanDuration,
    /// Programs that a job may leave running, because later commands share them. A name must be the
    /// first word of the process's name, or a package of a JVM's daemon class.
    pub keep_daemons: Vec<String>,
    /// How long ended jobs stay, turns can be undone, and an unused `$SCRATCH` is kept.
    #[serde(deserialize_with = "within::<_, _, 0, 3650>")]
    #[schemars(range(min = 0, max = 3650))]
    pub keep_days: u32,
    /// Total disk space for jobs' logs, files and records, and for sandbox overlays. The oldest are removed first.
    #[serde(deserialize_with = "read_size")]
    #[schemars(schema_with = "size_schema")]
    pub max_disk: ByteSize,
    /// The most times that one watch may fire. A higher `--max-wakes` is lowered to this.
    #[serde(deserialize_with = "within::<_, _, 1, 1000>")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_wakes_per_watch: u32,
    /// How many batches of notices `mw notices --follow` and the adapters may deliver to one conversation in an hour.
    #[serde(deserialize_with = "within::<_, _, 0, 100_000>")]
    #[schemars(range(min = 0, max = 100_000))]
    pub max_pushes_per_hour: u32,
    /// How many turns notices may start in one conversation in an hour. Your next prompt there resets the count. 0 means none.
    #[serde(deserialize_with = "within::<_, _, 0, 100_000>")]
    #[schemars(range(min = 0, max = 100_000))]
    pub max_wakes_per_hour: u32,
    /// How many turns notices may start in an hour, in all conversations together.
    #[serde(deserialize_with = "within::<_, _, 0, 100_000>")]
    #[schemars(range(min = 0, max = 100_000))]
    pub max_wakes_per_hour_daemon: u32,
    /// Ports that are never forwarded from a sandbox, since clients of these ports begin by sending a secret.
    pub never_forward: Vec<u16>,
    /// The default memory limit for an agent's job.
    #[serde(serialize_with = "show_size", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size_schema")]
    pub agent_memory: Option<MemorySize>,
    /// The default limit on cores for an agent's job.
    #[serde(deserialize_with = "some_cores")]
    pub agent_cpus: Option<f64>,
    /// The default limit on processes and threads for an agent's job.
    #[serde(
        deserialize_with = "some_pids",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "u32", range(min = 1, max = 4_000_000))]
    pub agent_pids: Option<u32>,
    /// The default `--stall` for an agent's plain job: how long it may be silent and idle before a notice is raised. 0 means never.
    pub agent_stall: HumanDuration,
    /// Whether a running job keeps the machine from sleeping when idle. A service never does.
    pub keep_awake: bool,
}

impl JobsConfig {
    /// The limits of an agent's job that names none.
    pub fn agent_limits(&self) -> Limits {
        Limits {
            memory: self.agent_memory,
            cpus: self.agent_cpus,
            pids: self.agent_pids,
        }
    }
}

fn some_pids<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    within::<_, _, 1, 4_000_000>(from).map(Some)
}

impl Default for JobsConfig {
    fn default() -> Self {
        // A shared ssh connection calls itself "ssh: /path [mux]"; a plain `ssh` is no helper.
        let helpers = "gradle sccache bazel adb tmux ssh-agent ssh: gpg-agent dirmngr keyboxd";
        Self {
            nice: 19,
            max_minutes: 480,
            max_running: 16,
            max_running_daemon: 64,
            default_lifetime: Lifetime::Daemon,
            stop_grace: HumanDuration::seconds(3),
            keep_daemons: helpers.split(' ').map(String::from).collect(),
            keep_days: 7,
            max_disk: ByteSize::gib(2),
            max_wakes_per_watch: 3,
            max_pushes_per_hour: 60,
            max_wakes_per_hour: 30,
            max_wakes_per_hour_daemon: 60,
            agent_memory: None,
            agent_cpus: None,
            agent_pids: None,
            agent_stall: HumanDuration::seconds(600),
            keep_awake: true,
            never_forward: vec![
                1080, 1433, 1521, 2375, 2376, 2379, 3128, 3306, 4222, 5432, 5672, 6379, 6443, 8200,
                9042, 9092, 9200, 11211, 11434, 27017,
            ],
        }
    }
}

fn read_size<'de, D: Deserializer<'de>>(from: D) -> Result<ByteSize, D::Error> {
    ByteSize::deserialize(from)
        .map_err(|_| serde::de::Error::custom(r#"expected a size such as "500 MiB" or "1.5 GiB""#))
}

impl Config {
    pub fn schema() -> serde_json::Value {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        let mut schema = settings.into_generator().into_root_schema_for::<Self>();
        schema.insert("title".to_owned(), "meanwhile's config.toml".into());
        schema.to_value()
    }

    pub fn load(path: &Path) -> Result<Self> {
        toml_file::load(path)
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).cannot("write the configuration as TOML")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(bytes: &[u8]) -> Result<Config, String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config.toml");
        std::fs::write(&path, bytes).unwrap();
        Config::load(&path).map_err(|error| {
            let message = error
                .message
                .replace(&format!("{}/", dir.path().display()), "");
            format!("{message} [{}]", error.hint.unwrap_or_default())
        })
    }

    #[test]
    fn what_is_printed_reads_back() {
        let defaults = Config::default();
        assert_eq!(load(defaults.to_toml().unwrap().as_bytes()), Ok(defaults));
    }

    #[test]
    fn the_schema_has_the_bounds_that_are_enforced() {
        let (schema, mut checked) = (Config::schema(), 0);
        for (table, keys) in schema["properties"].as_object().unwrap() {
            let (table, keys) = match keys.get("properties") {
                Some(_) => (table.clone(), keys),
                None => (format!("{table}.any"), &keys["additionalProperties"]),
            };
            for (key, about) in keys["properties"]
                .as_object()
                .unwrap()
                .iter()
                .filter(|(_, about)| about["type"] == "integer")
            {
                let [least, most] =
                    ["minimum", "maximum"].map(|bound| about[bound].as_i64().unwrap());
                let is_taken =
                    |number| load(format!("{table}.{key} = {number}").as_bytes()).is_ok();
                assert_eq!(
                    [least - 1, least, most, most + 1].map(is_taken),
                    [false, true, true, false],
                    "{key}"
                );
                checked += 1;
            }
        }
        assert!(checked > 10);
    }

    #[test]
    fn sizes_and_durations_may_be_spelled_in_many_ways() {
        for size in ["2147483648", "'2GiB'", "'2 gib'", "'2048 MiB'", "'2.0Gi'"] {
            assert_eq!(
                load(format!("jobs.max_disk = {size}").as_bytes()),
                Ok(Config::default()),
                "{size}"
            );
        }
        for span in [
            "300",
            "300.0",
            "'300'",
            "'5m'",
            "'5M'",
            "'5 minutes'",
            "'4m60s'",
            "'00:05:00'",
        ] {
            assert_eq!(
                load(format!("model.stall_timeout = {span}").as_bytes()),
                Ok(Config::default()),
                "{span}"
            );
        }
    }

    #[test]
    fn a_bom_and_crlf_are_fine() {
        let jobs = load(b"\xef\xbb\xbf[jobs]\r\nstop_grace = 1.5\r\nmax_disk = \"3 mib\"\r\n")
            .unwrap()
            .jobs;
        assert_eq!(
            (jobs.stop_grace.to_string().as_str(), jobs.max_disk.0),
            ("1.5s", 3 << 20)
        );
    }

    #[test]
    fn errors_name_file_line_and_key() {
        for (text, expected) in [
            (
                &b"[jobs]\n\nmax_runing = 3"[..],
                "config.toml:3: jobs.max_runing: unknown key `max_runing` [did you mean `max_running`?]",
            ),
            (
                b"[Jobs]",
                "config.toml:1: Jobs: unknown key `Jobs` [did you mean `jobs`?]",
            ),
            (
                b"[jobs]\nnice = 20",
                "config.toml:2: jobs.nice: expected a whole number from 0 to 19",
            ),
            (
                b"[jobs]\nstop_grace = \"soon\"",
                "config.toml:2: jobs.stop_grace: \"soon\" is not a duration",
            ),
            (
                b"[jobs]\ndefault_lifetime = \"deamon\"",
                "config.toml:2: jobs.default_lifetime: unknown value `deamon` [did you mean `daemon`?]",
            ),
            (
                b"[jobs]\nmax_disk = '1,5 GiB'",
                "config.toml:2: jobs.max_disk: expected a size",
            ),
            (
                b"[jobs]\nstop_grace = '1,500s'",
                "config.toml:2: jobs.stop_grace: \"1,500s\" is not",
            ),
            (b"[jobs]\nstop_grace = 3s", "config.toml:2: stop_grace: "),
            (b"\xff\xfe[\0", "config.toml:1: the file is not UTF-8"),
        ] {
            let error = load(text).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
