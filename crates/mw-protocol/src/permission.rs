//! Permission modes and rules, as users write them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

// The strictest comes first.
/// How much the agent may do unasked.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[strum(parse_err_ty = Error, parse_err_fn = Self::unknown)]
pub enum Mode {
    Plan,
    Manual,
    #[default]
    Cautious,
    /// Needs a sandbox. Where there is none, it acts as `Cautious`.
    Auto,
    Full,
}

impl Mode {
    pub const ALL: [Self; 5] = [
        Self::Plan,
        Self::Manual,
        Self::Cautious,
        Self::Auto,
        Self::Full,
    ];

    /// What users call it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn unknown(_: &str) -> Error {
        Error::invalid(format!(
            "the modes are {}",
            Self::ALL.map(Self::name).join(", ")
        ))
    }
}

/// A standing answer for some commands or paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "RuleFields", try_from = "RuleFields")]
pub struct Rule {
    pub effect: Effect,
    pub subject: Subject,
}

/// What a rule does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

/// What a rule is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Every command that begins with these words.
    Command(Vec<String>),
    /// The same, also as a job. Such a rule can only allow.
    Job(Vec<String>),
    /// This path and all below it. It may begin with `~`; a relative one counts from the project.
    Read(String),
    Write(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RuleFields {
    effect: Effect,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    read: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    write: Option<String>,
}

impl From<Rule> for RuleFields {
    fn from(Rule { effect, subject }: Rule) -> Self {
        let none = Self {
            effect,
            command: None,
            job: None,
            read: None,
            write: None,
        };
        match subject {
            Subject::Command(words) => Self {
                command: Some(crate::words::command_line(&words)),
                ..none
            },
            Subject::Job(words) => Self {
                job: Some(crate::words::command_line(&words)),
                ..none
            },
            Subject::Read(path) => Self {
                read: Some(path),
                ..none
            },
            Subject::Write(path) => Self {
                write: Some(path),
                ..none
            },
        }
    }
}

impl TryFrom<RuleFields> for Rule {
    type Error = &'static str;

    fn try_from(fields: RuleFields) -> Result<Self, Self::Error> {
        let plain = |path: String| {
            // A deny rule that silently matched nothing would be worse than none.
            if path.is_empty() || path.contains('*') {
                Err("a rule's path names a file or directory, without wildcards")
            } else {
                Ok(path)
            }
        };
        let words = |command: String| {
            shlex::split(&command)
                .filter(|words| words.last().is_some_and(|last| !last.ends_with('*')))
                .ok_or("a rule's command is the first words of a command, without wildcards")
        };
        let subject = match (fields.command, fields.job, fields.read, fields.write) {
            (Some(command), None, None, None) => Subject::Command(words(command)?),
            (None, Some(_), None, None) if fields.effect != Effect::Allow => {
                return Err(
                    "a rule with `job` can only allow; one with `command` holds for jobs too",
                );
            }
            (None, Some(command), None, None) => Subject::Job(words(command)?),
            (None, None, Some(path), None) => Subject::Read(plain(path)?),
            (None, None, None, Some(path)) => Subject::Write(plain(path)?),
            _ => return Err("a rule needs exactly one of `command`, `job`, `read` and `write`"),
        };
        Ok(Self {
            effect: fields.effect,
            subject,
        })
    }
}
