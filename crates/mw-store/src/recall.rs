//! Finding earlier conversations, and what was said and run in them.

use std::path::{Path, PathBuf};

use mw_protocol::ConversationId;
use mw_protocol::agent::{Found, Overview};

use crate::column::{Json, bytes};
use crate::handle::{Reader, Result};
use crate::jobs::select_jobs;
use crate::record::Record;

const MAX_LISTED: u32 = 50;

impl Reader {
    /// The conversations of terminals, the last used first.
    pub fn overviews(&self) -> Result<Vec<Overview>> {
        let sql = "SELECT c.id, project, closed, entries.at,
                       (SELECT substr(prompt, 1, 200) FROM turns WHERE conversation = c.id ORDER BY id LIMIT 1) AS first_prompt,
                       (SELECT count(*) FROM turns WHERE conversation = c.id AND joined IS NULL) AS turns
                   FROM conversations c JOIN entries ON entries.id = (SELECT max(id) FROM entries WHERE conversation = c.id)
                   WHERE key IS NULL ORDER BY entries.id DESC LIMIT ?";
        self.query(sql, [MAX_LISTED], |row| {
            Ok(Overview {
                id: row.get("id")?,
                project: row
                    .get::<Option<PathBuf>>("project")?
                    .map(|path| path.display().to_string()),
                is_closed: row.get("closed")?,
                last_at: row.get("at")?,
                first_prompt: row
                    .get::<Option<String>>("first_prompt")?
                    .unwrap_or_default(),
                turns: row.get("turns")?,
            })
        })
    }

    /// The newest first. Each word is quoted, so that none is an operator, and may be a word's beginning.
    pub fn search(&self, text: &str) -> Result<Vec<Found>> {
        let words = text
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| word.contains(char::is_alphanumeric));
        let query: Vec<String> = words
            .map(|word| format!("\"{}\"*", word.replace('"', "\"\"")))
            .collect();
        if query.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "SELECT conversation, id, at, event ->> 'type' AS kind, snippet(words, 0, '', '', '…', 16) AS excerpt
                   FROM words JOIN entries ON id = words.rowid WHERE words MATCH ? ORDER BY words.rowid DESC LIMIT ?";
        self.query(sql, (query.join(" "), MAX_LISTED), |row| {
            Ok(Found {
                conversation: row.get("conversation")?,
                entry: row.get("id")?,
                at: row.get("at")?,
                kind: row.get("kind")?,
                excerpt: row.get("excerpt")?,
            })
        })
    }

    /// The newest jobs that have each word of a text in their command or their name, in any case.
    pub fn search_jobs(&self, text: &str) -> Result<Vec<Record>> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let sql = select_jobs!(
            "WHERE json_array_length(?1) > 0
             AND NOT EXISTS (SELECT 1 FROM json_each(?1) WHERE instr(lower(command || ' ' || coalesce(name, '')), lower(value)) = 0)
             ORDER BY jobs.id DESC LIMIT ?2"
        );
        self.records(sql, (Json(words), MAX_LISTED))
    }

    /// The last prompts that were typed at any terminal for this project, the newest first. Long ones are left out.
    pub fn prompts_in(&self, project: Option<&Path>, most: u32) -> Result<Vec<String>> {
        let sql = "SELECT prompt FROM turns JOIN conversations c ON c.id = conversation
                   WHERE key IS NULL AND project IS ? AND length(prompt) < 10000 AND NOT once
                   ORDER BY turns.id DESC LIMIT ?";
        self.values(sql, (project.map(bytes), most))
    }

    /// The last things that the user has asked, oldest first.
    pub fn last_prompts(&self, conversation: ConversationId, most: u32) -> Result<Vec<String>> {
        let sql = "SELECT prompt FROM (SELECT id, prompt FROM turns WHERE conversation = ? AND prompt IS NOT NULL ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.values(sql, (conversation.0, most))
    }
}
