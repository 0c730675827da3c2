//! Reads `meanwhile.toml`. The comments on the fields are the descriptions in its JSON schema.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};

use mw_protocol::{
    Condition, Error, HumanDuration, Limits, MemorySize, RestartPolicy, Result, StopOrder,
    StopSignal, WrittenPort,
};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use toml::Spanned;

use super::entry::{Entry, EnvFile, MAX_ENTRIES, Options, Placed};
use super::template::Template;
use crate::text_file::{Place, with_line_feeds};
use crate::toml_file;

const FOREIGN_KEYS: [(&str, &str); 4] = [
    ("command cmd", "run"),
    ("depends_on needs requires", "after"),
    ("working_dir workdir dir", "cwd"),
    ("healthcheck readiness_probe", "ready"),
];
const MAX_VARIABLES: usize = 256;

/// The services and tasks of one workspace.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "meanwhile.toml")]
struct File {
    /// Files with variables for every entry.
    #[schemars(with = "Option<Texts>")]
    env_file: Option<Spanned<Texts>>,
    /// Variables for every entry. A value may use ${NAME} and ${NAME:-default}.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    env: BTreeMap<String, Spanned<Scalar>>,
    /// What runs until it is stopped.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Table>")]
    services: BTreeMap<String, Spanned<Table>>,
    /// What runs to its end.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Table>")]
    tasks: BTreeMap<String, Spanned<Table>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `run`")]
#[schemars(rename = "Entry")]
struct Table {
    /// The command line, which bash runs.
    run: String,
    /// Its directory, relative to this file.
    #[schemars(with = "Option<String>")]
    cwd: Option<Spanned<PathBuf>>,
    /// "auto" or a number. It gets the port in $PORT, and every entry gets it in $NAME_PORT.
    #[serde(default)]
    #[schemars(schema_with = "port_schema")]
    port: Option<Spanned<WrittenPort>>,
    /// The services that must be ready, and the tasks that must have succeeded, before it starts.
    #[schemars(with = "Option<Texts>")]
    after: Option<Spanned<Texts>>,
    /// Files with variables, relative to this file.
    #[schemars(with = "Option<Texts>")]
    env_file: Option<Spanned<Texts>>,
    /// Variables. A value may use ${NAME} and ${NAME:-default}.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    env: BTreeMap<String, Spanned<Scalar>>,
    /// What makes a service ready. By default, that it listens on its port.
    #[schemars(with = "Option<Ready>")]
    ready: Option<Spanned<Ready>>,
    /// How long `mw up` waits for it. By default, 60 seconds for a service and for ever for a task.
    timeout: Option<HumanDuration>,
    /// When it is run again after it has ended.
    #[schemars(with = "Option<RestartPolicy>")]
    restart: Option<Spanned<RestartPolicy>>,
    /// It is stopped after this long.
    limit: Option<HumanDuration>,
    /// From 0 (normal priority) to 19.
    #[schemars(range(max = 19))]
    nice: Option<u8>,
    /// How long a stop waits between its first signal and SIGKILL.
    grace: Option<HumanDuration>,
    /// The signal that a stop begins with, such as INT.
    #[schemars(with = "Option<String>")]
    stop_signal: Option<StopSignal>,
    /// Which processes get that signal first.
    #[schemars(with = "Option<String>", extend("enum" = ["all", "parent"]))]
    stop_order: Option<StopOrder>,
    /// A line that a stop runs before it sends any signal.
    stop_command: Option<String>,
    /// Give it a terminal, so that it can take input.
    #[serde(default)]
    tty: bool,
    /// Regexes. A line that matches one raises a notice.
    #[schemars(with = "Option<Texts>")]
    watch: Option<Spanned<Texts>>,
    /// How many times each watch may wake an agent.
    max_wakes: Option<NonZeroU32>,
    /// It is stopped if it uses more memory than this, such as "2G".
    #[schemars(with = "Option<String>")]
    memory: Option<MemorySize>,
    /// The most cores that it may keep busy.
    cpus: Option<f64>,
    /// The most processes and threads that it may have.
    pids: Option<u32>,
    /// Raise a notice if it is silent and idle for this long.
    stall: Option<HumanDuration>,
    /// Tell the user when it ends.
    #[serde(default)]
    notify: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table with `line`, `port`, `http` or `command`"
)]
struct Ready {
    /// It has printed a line that matches this regex.
    line: Option<String>,
    /// It listens on this TCP port.
    port: Option<NonZeroU16>,
    /// This URL, or this path on its port, answers 2xx or 3xx.
    http: Option<String>,
    /// This line for bash succeeds.
    command: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or an array of strings")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a string, a whole number, true or false"
)]
enum Scalar {
    Text(String),
    Number(i64),
    Truth(bool),
}

fn port_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [{"const": "auto"}, {"type": "integer", "minimum": 1, "maximum": 65535}]})
}

/// The JSON schema of `meanwhile.toml`.
pub fn schema() -> serde_json::Value {
    let generator = SchemaSettings::draft07().into_generator();
    generator.into_root_schema_for::<File>().to_value()
}

/// The entries, in the file's order.
pub fn parse(text: &str, path: &Path) -> Result<Vec<Entry>> {
    // TOML would keep the carriage returns in a string of several lines, and bash takes them for text.
    let text = &with_line_feeds(text);
    let file: File = toml_file::parse(text, path).map_err(with_our_key)?;
    let source = Source {
        path,
        line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
    };
    let (env_files, env) = (source.env_files(file.env_file)?, source.env(file.env)?);
    let services = file
        .services
        .into_iter()
        .map(|(name, table)| (name, table, false));
    let tasks = file
        .tasks
        .into_iter()
        .map(|(name, table)| (name, table, true));
    let mut tables: Vec<_> = services.chain(tasks).collect();
    tables.sort_by_key(|(_, table, _)| table.span().start);
    let mut entries = Vec::new();
    // One more than the limit is enough for the stack to be refused.
    for (name, table, is_task) in tables.into_iter().take(MAX_ENTRIES + 1) {
        if is_task {
            source.check_task(table.get_ref())?;
        }
        let mut entry = Entry {
            is_task,
            ..source.entry(name, table)?
        };
        entry.env_files.splice(..0, env_files.clone());
        entry.env = env.clone().into_iter().chain(entry.env).collect();
        entries.push(entry);
    }
    Ok(entries)
}

/// Points from a key of Docker Compose and its like to ours, which is spelt nothing like it.
fn with_our_key(error: Error) -> Error {
    let is_unknown = |key: &str| error.message.ends_with(&format!("unknown key `{key}`"));
    match FOREIGN_KEYS
        .iter()
        .find(|(foreign, _)| foreign.split(' ').any(is_unknown))
    {
        Some((_, ours)) => error.hint(format!("did you mean `{ours}`?")),
        None => error,
    }
}

/// The file that is being read.
struct Source<'a> {
    path: &'a Path,
    line_ends: Vec<usize>,
}

impl Source<'_> {
    fn entry(&self, name: String, table: Spanned<Table>) -> Result<Entry> {
        let Placed {
            value: table,
            place,
        } = self.placed(table);
        Ok(Entry {
            cwd: table.cwd.map(|cwd| self.placed(cwd)),
            after: self.texts(table.after)?,
            env_files: self.env_files(table.env_file)?,
            env: self.env(table.env)?,
            ready: table.ready.map(|ready| self.condition(ready)).transpose()?,
            watches: self.texts(table.watch)?,
            timeout: table.timeout,
            options: Options {
                port: table.port.map(|port| port.into_inner().0),
                restart: table.restart.map(Spanned::into_inner).unwrap_or_default(),
                limit: table.limit,
                nice: table.nice,
                grace: table.grace,
                stop_signal: table.stop_signal.unwrap_or_default(),
                stop_order: table.stop_order.unwrap_or_default(),
                stop_command: table.stop_command,
                tty: table.tty,
                max_wakes: table.max_wakes.map(NonZeroU32::get),
                limits: Limits {
                    memory: table.memory,
                    cpus: table.cpus,
                    pids: table.pids,
                },
                stall: table.stall,
                notify: table.notify,
            },
            ..Entry::new(name, table.run, place)
        })
    }

    /// Refuses what only a service can have.
    fn check_task(&self, table: &Table) -> Result<()> {
        let always = table
            .restart
            .as_ref()
            .filter(|policy| *policy.get_ref() == RestartPolicy::Always);
        let keys = [
            (
                "`port`",
                table.port.as_ref().map(|port| self.place_of(port)),
            ),
            (
                "`ready`",
                table.ready.as_ref().map(|ready| self.place_of(ready)),
            ),
            (
                "`restart = \"always\"`",
                always.map(|policy| self.place_of(policy)),
            ),
        ];
        match keys
            .into_iter()
            .find_map(|(key, place)| Some((key, place?)))
        {
            Some((key, place)) => Err(place
                .error(format_args!(
                    "a task runs to its end, so it cannot have {key}"
                ))
                .hint("move it to [services]")),
            None => Ok(()),
        }
    }

    fn condition(&self, ready: Spanned<Ready>) -> Result<Placed<Condition>> {
        let Placed {
            value: ready,
            place,
        } = self.placed(ready);
        let given = [
            ready.line.map(Condition::Line),
            ready.port.map(|port| Condition::Port(port.get())),
            ready.http.map(Condition::Http),
            ready.command.map(Condition::Command),
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(value), None) => Ok(Placed { value, place }),
            _ => {
                Err(place
                    .error("`ready` needs exactly one of `line`, `port`, `http` and `command`"))
            }
        }
    }

    fn env(
        &self,
        env: BTreeMap<String, Spanned<Scalar>>,
    ) -> Result<BTreeMap<String, Placed<Template>>> {
        if let Some(extra) = env.values().nth(MAX_VARIABLES) {
            return Err(self.place_of(extra).error(format_args!(
                "`env` may have at most {MAX_VARIABLES} variables"
            )));
        }
        let variable = |(name, value): (String, _)| {
            let Placed { value, place } = self.placed(value);
            let text = match value {
                Scalar::Text(text) => text,
                Scalar::Number(number) => number.to_string(),
                Scalar::Truth(truth) => truth.to_string(),
            };
            if name.is_empty() || name.contains(['=', '\0']) || text.contains('\0') {
                return Err(
                    place.error("a variable needs a name without `=`, and can have no NUL byte")
                );
            }
            let value = Template::parse(&text).map_err(|error| place.blame(error))?;
            Ok((name, Placed { value, place }))
        };
        env.into_iter().map(variable).collect()
    }

    fn env_files(&self, paths: Option<Spanned<Texts>>) -> Result<Vec<Placed<EnvFile>>> {
        let file = |Placed { value, place }: Placed<String>| Placed {
            value: EnvFile {
                path: value.into(),
                is_optional: false,
            },
            place,
        };
        Ok(self.texts(paths)?.into_iter().map(file).collect())
    }

    fn texts(&self, texts: Option<Spanned<Texts>>) -> Result<Vec<Placed<String>>> {
        let Some(Placed { value, place }) = texts.map(|texts| self.placed(texts)) else {
            return Ok(Vec::new());
        };
        let texts = match value {
            Texts::One(text) => vec![text],
            Texts::Many(texts) => texts,
        };
        if texts.len() > MAX_ENTRIES {
            return Err(place.error(format_args!(
                "an array may have at most {MAX_ENTRIES} items"
            )));
        }
        Ok(texts
            .into_iter()
            .map(|value| Placed {
                value,
                place: place.clone(),
            })
            .collect())
    }

    fn placed<T>(&self, spanned: Spanned<T>) -> Placed<T> {
        Placed {
            place: self.place_of(&spanned),
            value: spanned.into_inner(),
        }
    }

    fn place_of<T>(&self, spanned: &Spanned<T>) -> Place {
        let start = spanned.span().start;
        Place::new(
            self.path,
            1 + self.line_ends.partition_point(|&end| end < start),
        )
    }
}
