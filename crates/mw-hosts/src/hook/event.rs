//! What a hook is told, and what every answer is made of.

use std::path::PathBuf;

use mw_client::Client;
use mw_config::Roots;
use mw_protocol::request::{Brief, Caller, Deadline, DeliveryMode, Notices};
use mw_protocol::{Receipt, Result};
use mw_text::phrases;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Host;

/// The fields that the hosts share. Our adapters for pi and opencode send Claude Code's events.
#[derive(Clone, Deserialize)]
pub struct Event {
    pub session_id: String,
    pub hook_event_name: String,
    /// Where the session works now.
    pub cwd: Option<PathBuf>,
    pub transcript_path: Option<String>,
    #[serde(default)]
    pub tool_name: String,
    #[serde(default)]
    pub tool_input: Value,
    #[serde(default)]
    pub tool_response: Value,
    /// Only Claude Code's subagents have this.
    pub agent_id: Option<String>,
    /// Why Gemini CLI is about to summarise.
    pub trigger: Option<String>,
}

impl Event {
    /// The line, if this is about a call of the host's own shell.
    pub fn shell_line(&self) -> Option<&str> {
        let is_the_shell = matches!(&*self.tool_name, "Bash" | "run_shell_command");
        self.tool_input["command"].as_str().filter(|_| is_the_shell)
    }

    pub fn caller(&self, host: Host) -> Caller {
        Caller::Agent {
            name: host.name().to_owned(),
            key: self.session_id.clone(),
            cwd: self.cwd.clone().map(Into::into),
        }
    }
}

/// One run of the hook.
pub struct Hook {
    pub host: Host,
    pub event: Event,
    pub client: Client,
    /// For the notices in the answer.
    pub receipt: Receipt,
}

impl Hook {
    pub fn roots(&self) -> &Roots {
        &self.client.roots
    }

    /// Someone who has never started a job should not get a daemon from a hook. One that was stopped stays so until the next prompt.
    pub fn is_in_use(&self) -> bool {
        let is_a_prompt = matches!(
            &*self.event.hook_event_name,
            "SessionStart" | "UserPromptSubmit" | "BeforeAgent"
        );
        self.roots().database().exists() && (is_a_prompt || self.roots().socket_link().is_symlink())
    }

    pub fn briefing(&mut self) -> Result<String> {
        match self.is_in_use() {
            true => self.client.call_if_known(&Brief {}, Deadline::Now),
            false => Ok(String::new()),
        }
    }

    /// The pending notices, which are acknowledged once the answer is written.
    pub fn notices(&mut self, mode: DeliveryMode) -> Result<String> {
        if !self.is_in_use() {
            return Ok(String::new());
        }
        let delivery = self.client.call(&Notices::new(mode, Deadline::Now))?;
        if delivery.notices.is_empty() {
            return Ok(String::new());
        }
        self.receipt = delivery.receipt();
        Ok(phrases::notices(&delivery))
    }

    /// The answer that shows the model a text, and decides nothing.
    pub fn context(&self, text: &str) -> Value {
        if text.is_empty() {
            return json!({});
        }
        json!({"hookSpecificOutput": {"hookEventName": self.event.hook_event_name, "additionalContext": text}})
    }
}
