//! Queues, the jobs that wait, and what has been learned of commands.

use jiff::Timestamp;
use mw_protocol::{ConversationId, JobId};

use crate::column::{Json, Micros};
use crate::handle::{Reader, Result, Writer};
use crate::terms::{Habit, HabitKey, Terms, Wait};

/// What someone has set for a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueSettings {
    pub slots: u32,
    pub is_paused: bool,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            slots: 1,
            is_paused: false,
        }
    }
}

/// As much of a queued job as it takes to decide when it runs.
pub struct QueuedJob {
    pub id: JobId,
    pub conversation: ConversationId,
    pub terms: Terms,
    pub habit: Option<HabitKey>,
    pub wait: Wait,
    pub deadline: Option<Timestamp>,
}

impl Reader {
    /// The queues that have been changed.
    pub fn queue_settings(&self) -> Result<Vec<(String, QueueSettings)>> {
        self.query("SELECT * FROM queues", [], |row| {
            let settings = QueueSettings {
                slots: row.get("slots")?,
                is_paused: row.get("paused")?,
            };
            Ok((row.get("name")?, settings))
        })
    }

    /// Hands each queued job to `take`, oldest first. There may be too many to hold at once.
    pub fn each_queued(&self, mut take: impl FnMut(QueuedJob)) -> Result<()> {
        let sql = "SELECT jobs.id, conversation, terms, habit, wait, deadline FROM jobs JOIN runs ON runs.job = jobs.id
                   WHERE ended_at IS NULL AND wait IS NOT NULL ORDER BY jobs.id";
        self.query(sql, [], |row| {
            take(QueuedJob {
                id: row.get("id")?,
                conversation: row.get("conversation")?,
                terms: row.json("terms")?,
                habit: row.get("habit")?,
                wait: row.json("wait")?,
                deadline: row.get("deadline")?,
            });
            Ok(())
        })
        .map(drop)
    }

    /// What a command usually needs. Nothing is known of one that was never seen.
    pub fn habit(&self, key: HabitKey) -> Result<Habit> {
        let habit = self.value::<Json<Habit>>("SELECT habit FROM habits WHERE key = ?", [key.0])?;
        Ok(habit.map(|habit| habit.0).unwrap_or_default())
    }
}

impl Writer<'_> {
    /// Stores a queue's settings.
    pub fn set_queue(&self, name: &str, settings: QueueSettings) -> Result<()> {
        if settings == QueueSettings::default() {
            return self.execute("DELETE FROM queues WHERE name = ?", [name]);
        }
        self.execute(
            "INSERT OR REPLACE INTO queues VALUES (?, ?, ?)",
            (name, settings.slots, settings.is_paused),
        )
    }

    /// Stores what a command usually needs.
    pub fn set_habit(&self, key: HabitKey, habit: Habit) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO habits VALUES (?, ?, ?)",
            (key.0, Json(habit), Micros(self.clock.now())),
        )
    }

    /// Forgets the commands that have not run since then.
    pub fn forget_habits(&self, before: Timestamp) -> Result<()> {
        self.execute("DELETE FROM habits WHERE learned_at < ?", [Micros(before)])
    }
}
