//! What `mw setup` would change in an agent's files. Nothing is written until [`Change::apply`].

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use mw_protocol::{Context, Error, Result, words};
use serde_json::{Value, json};

use crate::host::program;
use crate::{Host, bells, merge};

macro_rules! integration {
    ($path:literal) => {
        include_str!(concat!("../../../integrations/", $path))
    };
}

const SANDBOX: &str = "--sandbox";
/// Among the plugin's files, the rules that we have added to the user's settings.
const ADDED_RULES: &str = "skills/meanwhile/added-rules.json";
/// Begins the line of that file that holds what the settings were before we changed them.
const EARLIER: &str = "# Before: ";
const CLAUDE_PLUGIN: [(&str, &str); 5] = [
    (
        ".claude-plugin/plugin.json",
        integration!("claude/.claude-plugin/plugin.json"),
    ),
    (".mcp.json", integration!("claude/.mcp.json")),
    ("hooks/hooks.json", integration!("claude/hooks/hooks.json")),
    (
        "monitors/monitors.json",
        integration!("claude/monitors/monitors.json"),
    ),
    (
        "skills/jobs/SKILL.md",
        integration!("claude/skills/jobs/SKILL.md"),
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Installed { sandboxed: bool },
    Removed,
}

/// A change to one file.
///
/// None stands for no file.
pub struct Change {
    pub path: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
    /// The whole file is ours, as opposed to a part of the user's.
    pub is_ours: bool,
}

/// Fails if a file of the user's cannot be parsed.
pub fn changes(host: Host, goal: Goal) -> Result<Vec<Change>> {
    let ours = Ours {
        program: &program()?,
        sandboxed: goal == Goal::Installed { sandboxed: true },
    };
    let (directory, is_wanted) = (host.directory()?, goal != Goal::Removed);
    let own = |path: PathBuf, text: String| {
        Ok(Change {
            before: read(&path)?,
            path,
            after: is_wanted.then_some(text),
            is_ours: true,
        })
    };
    let merged = |name: &str, part: Value, merge: merge::Merge| {
        edited(directory.join(name), |text| merge(text, &part, is_wanted))
    };
    let mut changes = match host {
        Host::Claude => CLAUDE_PLUGIN
            .iter()
            .map(|(name, text)| {
                let text = if name.ends_with(".json") {
                    format!("{:#}\n", ours.json(text)?)
                } else {
                    (*text).to_owned()
                };
                own(directory.join("skills/meanwhile").join(name), text)
            })
            .collect::<Result<_>>()?,
        Host::Codex => vec![
            merged(
                "config.toml",
                ours.json(integration!("codex/server.json"))?,
                merge::codex,
            )?,
            merged(
                "hooks.json",
                ours.json(integration!("codex/hooks.json"))?,
                merge::settings,
            )?,
        ],
        Host::Pi => vec![own(
            directory.join("extensions/meanwhile.js"),
            ours.script(integration!("pi/meanwhile.js")),
        )?],
        Host::Opencode => vec![own(
            directory.join("plugins/meanwhile.js"),
            ours.script(integration!("opencode/meanwhile.js")),
        )?],
        Host::Gemini => {
            let mut part = ours.json(integration!("gemini/settings.json"))?;
            let policy = read(&directory.join(bells::POLICY))?.unwrap_or_default();
            let noted: Option<Value> = policy
                .lines()
                .find_map(|line| serde_json::from_str(line.strip_prefix(EARLIER)?).ok());
            let settings = read(&directory.join("settings.json"))?.unwrap_or_default();
            // What the user has made of the switches since the first setup stays.
            let is_set_up = noted.is_some() && settings.contains("hook gemini");
            let earlier = noted.unwrap_or_else(|| merge::values_in(&settings, &part["switches"]));
            if is_set_up && is_wanted {
                part["switches"] = Value::Null;
            }
            let policy = integration!("gemini/policy.toml")
                .replace("\"mw relay\"", &json!(bells::command()?).to_string());
            let policy = own(
                directory.join(bells::POLICY),
                format!("{policy}\n{EARLIER}{earlier}\n"),
            )?;
            part["earlier"] = earlier;
            vec![policy, merged("settings.json", part, merge::settings)?]
        }
    };
    if host == Host::Claude && !is_wanted {
        changes.splice(..0, reading_rules(false)?);
    }
    changes.retain(|change| change.before != change.after);
    Ok(changes)
}

/// Has Claude Code call the tools that only read without asking, or takes that back.
pub fn reading_rules(is_wanted: bool) -> Result<Vec<Change>> {
    let (settings, path) = (
        Host::Claude.directory()?.join("settings.json"),
        Host::Claude.directory()?.join(ADDED_RULES),
    );
    let (theirs, before) = (read(&settings)?.unwrap_or_default(), read(&path)?);
    let mut rules: Vec<String> =
        serde_json::from_str(before.as_deref().unwrap_or_default()).unwrap_or_default();
    for tool in mw_jobs::tools::definitions()
        .iter()
        .filter(|tool| tool.read_only && is_wanted)
    {
        let rule = Host::Claude.tool(tool.name);
        if !theirs.contains(&rule) && !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    let after = (is_wanted && !rules.is_empty()).then(|| format!("{}\n", json!(rules)));
    let mut changes = vec![
        Change {
            path,
            before,
            after,
            is_ours: true,
        },
        edited(settings, |text| merge::allowed(text, &rules, is_wanted))?,
    ];
    changes.retain(|change| change.before != change.after);
    Ok(changes)
}

/// A change to a part of one of the user's files.
fn edited(path: PathBuf, edit: impl FnOnce(&str) -> Result<String, String>) -> Result<Change> {
    let before = read(&path)?;
    let after = merge::keeping_style(before.as_deref(), edit).map_err(|cause| {
        Error::invalid(format!("cannot parse {}: {cause}", path.display()))
            .hint("nothing was changed; fix the file, or name another agent")
    })?;
    Ok(Change {
        path,
        before,
        after,
        is_ours: false,
    })
}

/// What has been set up, as far as the files tell.
pub fn current(host: Host) -> Result<Goal> {
    let removals = changes(host, Goal::Removed)?;
    let count =
        |text: &Option<String>| text.as_deref().unwrap_or_default().matches(SANDBOX).count();
    Ok(if removals.is_empty() {
        Goal::Removed
    } else {
        Goal::Installed {
            sandboxed: removals
                .iter()
                .any(|change| count(&change.before) > count(&change.after)),
        }
    })
}

/// Whether what has been set up runs this `mw`, and not one that is somewhere else.
pub(crate) fn names_this_program(host: Host) -> Result<bool> {
    let program = json!(program()?).to_string();
    Ok(changes(host, Goal::Removed)?.iter().any(|change| {
        change
            .before
            .as_ref()
            .is_some_and(|text| text.contains(&program))
    }))
}

/// Agents seldom have the user's `PATH`, so `mw` is named in full.
struct Ours<'a> {
    program: &'a str,
    sandboxed: bool,
}

impl Ours<'_> {
    fn json(&self, template: &str) -> Result<Value> {
        let mut value = serde_json::from_str(template).cannot("read a built-in template")?;
        self.fill(&mut value);
        Ok(value)
    }

    fn fill(&self, value: &mut Value) {
        match value {
            Value::String(text) if text == "mw" => self.program.clone_into(text),
            Value::String(line) if line.starts_with("mw ") => {
                line.replace_range(..2, &words::command_line(&[self.program]));
            }
            Value::Array(arguments) if arguments.first().is_some_and(|first| first == "mcp") => {
                arguments.extend(self.sandboxed.then(|| SANDBOX.into()));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.fill(field)),
            _ => {}
        }
    }

    /// One file, with the relay in place of its import. opencode takes every export for a plugin.
    fn script(&self, adapter: &str) -> String {
        let installed = json!({"program": self.program, "options": Vec::from_iter(self.sandboxed.then_some(SANDBOX))});
        let relay = integration!("relay.js")
            .replace("export ", "")
            .replace(r#"{ program: "mw", options: [] }"#, &installed.to_string());
        let guidance = format!("GUIDANCE = {}", json!(mw_jobs::tools::INSTRUCTIONS));
        adapter.replace(r#"GUIDANCE = """#, &guidance).replace(
            "import { hook, relay, server } from \"../relay.js\";\n",
            &relay,
        )
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .cannot(format_args!("read {}", path.display())),
    }
}

impl Change {
    pub fn apply(&self) -> Result<()> {
        if read(&self.path)? != self.before {
            return Err(Error::conflict(format!(
                "{} has changed in the meantime, so it was left alone",
                self.path.display()
            )));
        }
        // The file may be a link into a directory of dotfiles.
        let path = mw_policy::resolve(&self.path);
        if self.after.is_none() && !self.path.is_symlink() {
            fs::remove_file(&path).cannot(format_args!("remove {}", path.display()))?;
            let own_directories = path
                .ancestors()
                .skip(1)
                .take(3)
                .filter(|directory| directory.to_string_lossy().contains("/skills/meanwhile"));
            own_directories.for_each(|directory| drop(fs::remove_dir(directory)));
            return Ok(());
        }
        let mode = fs::metadata(&path).map(|file| file.permissions());
        let is_json = self.path.extension().is_some_and(|ending| ending == "json");
        mw_config::replace_file(
            &path,
            self.after
                .as_deref()
                .unwrap_or(if is_json { "{}\n" } else { "" })
                .as_bytes(),
        )?;
        mode.map_or(Ok(()), |mode| fs::set_permissions(&path, mode))
            .cannot(format_args!("write {}", path.display()))
    }
}
