//! The rows of the inspector's list: which jobs pass the filters, and in which groups and order they stand.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mw_protocol::JobId;
use mw_protocol::dashboard::{Card, Dashboard, Phase, QueueCard, WorkspaceCard};

/// Without a filter, a workspace shows this many of its waiting jobs, and of its ended ones.
const FOLDED_ROWS: usize = 5;

/// What a row is about. It stays the same while other rows come and go.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Queue(String),
    Workspace(String),
    Job(JobId),
    /// The jobs of a workspace that are folded away.
    More(String),
}

/// Which jobs are listed, by their state.
#[derive(Clone, Copy, Default, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Show {
    #[default]
    All,
    #[strum(to_string = "needs you")]
    Needy,
    Running,
    Waiting,
    Failed,
}

impl Show {
    /// In the order of their keys, from 1.
    pub const ALL: [Self; 5] = [
        Self::All,
        Self::Needy,
        Self::Running,
        Self::Waiting,
        Self::Failed,
    ];

    pub fn passes(self, job: &Card) -> bool {
        match self {
            Self::All => true,
            Self::Needy => job.need.is_some(),
            Self::Running => job.phase == Phase::Running,
            Self::Waiting => job.phase == Phase::Queued,
            Self::Failed => job.has_failed,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    #[default]
    Newest,
    Longest,
    Name,
}

/// All that the daemon has said, and the filters.
#[derive(Default)]
pub struct Listing {
    pub jobs: BTreeMap<JobId, Card>,
    pub queues: Vec<QueueCard>,
    pub workspaces: BTreeMap<String, WorkspaceCard>,
    /// None until the first reply is here.
    pub conversation: Option<String>,
    pub left_out: usize,
    pub here: Option<String>,
    home: Option<String>,

    pub shows_everyones: bool,
    pub show: Show,
    pub order: Order,
    /// A job must have each of these words.
    pub words: String,
    pub unfolded: BTreeSet<String>,

    /// As of the last [`Self::arrange`].
    pub rows: Vec<Item>,
    /// How many jobs each workspace has folded away.
    pub folded: BTreeMap<String, usize>,
}

impl Listing {
    pub fn apply(&mut self, news: Dashboard) {
        if news.is_whole {
            (self.jobs, self.workspaces, self.left_out) =
                (BTreeMap::new(), BTreeMap::new(), news.left_out);
        }
        for id in &news.removed {
            self.jobs.remove(id);
        }
        self.jobs
            .extend(news.jobs.into_iter().map(|job| (job.id, job)));
        self.workspaces.extend(
            news.workspaces
                .into_iter()
                .map(|card| (card.path.clone(), card)),
        );
        (self.queues, self.conversation, self.home) =
            (news.queues, Some(news.conversation), news.home);
        self.here = news.here.or(self.here.take());
    }

    pub fn is_filtered(&self) -> bool {
        self.show != Show::All || !self.words.is_empty()
    }

    /// The jobs of this conversation, or everyone's.
    pub fn in_scope(&self) -> impl Iterator<Item = &Card> {
        self.jobs.values().filter(|job| {
            self.shows_everyones || Some(&job.conversation) == self.conversation.as_ref()
        })
    }

    /// Those of them that pass the filters.
    pub fn passing(&self) -> impl Iterator<Item = &Card> {
        let words: Vec<String> = self
            .words
            .split_whitespace()
            .map(str::to_lowercase)
            .collect();
        self.in_scope()
            .filter(move |job| self.show.passes(job) && has_words(job, &words))
    }

    /// Makes the rows anew. The selected job is never folded away.
    pub fn arrange(&mut self, selected: Option<&Item>, now: Timestamp) {
        let mut groups: BTreeMap<&str, Vec<&Card>> = BTreeMap::new();
        for job in self.passing() {
            groups.entry(&job.workspace).or_default().push(job);
        }
        // A stack that is down can be brought up from here.
        let has_a_stack = |path: &&String| {
            self.workspaces
                .get(*path)
                .is_some_and(|card| !card.entries.is_empty() || card.problem.is_some())
        };
        if let Some(here) = self
            .here
            .as_ref()
            .filter(has_a_stack)
            .filter(|_| !self.is_filtered())
        {
            groups.entry(here).or_default();
        }
        let mut groups = Vec::from_iter(groups);
        // Those that are in use keep their places. The others follow, the latest first.
        let mut latest: BTreeMap<&str, Option<Reverse<JobId>>> = BTreeMap::new();
        for job in self.in_scope() {
            let place = job.phase.has_ended().then_some(Reverse(job.id));
            latest
                .entry(&job.workspace)
                .and_modify(|least| *least = place.min(*least))
                .or_insert(place);
        }
        groups.sort_by_key(|(path, _)| latest.get(path).copied().flatten());
        let queues = self
            .queues
            .iter()
            .filter(|queue| queue.is_busy || queue.paused);
        let mut rows: Vec<Item> = queues
            .filter_map(|queue| queue.name.clone())
            .map(Item::Queue)
            .collect();
        let mut folded = BTreeMap::new();
        for (path, mut jobs) in groups {
            self.sort(&mut jobs, now);
            let (count, mut shown) = (jobs.len(), [0, 0]);
            let folds = !(self.is_filtered()
                || self.order != Order::Newest
                || self.unfolded.contains(path));
            jobs.retain(|job| {
                let is_in_a_listed_set = job.set.is_some_and(|set| self.jobs.contains_key(&set));
                if !folds
                    || job.need.is_some()
                    || (job.phase == Phase::Running && !is_in_a_listed_set)
                {
                    return true;
                }
                if is_in_a_listed_set {
                    return selected == Some(&Item::Job(job.id));
                }
                let shown = &mut shown[usize::from(job.phase.has_ended())];
                *shown += 1;
                *shown <= FOLDED_ROWS || selected == Some(&Item::Job(job.id))
            });
            rows.push(Item::Workspace(path.to_owned()));
            rows.extend(jobs.iter().map(|job| Item::Job(job.id)));
            if jobs.len() < count {
                rows.push(Item::More(path.to_owned()));
                folded.insert(path.to_owned(), count - jobs.len());
            }
        }
        (self.rows, self.folded) = (rows, folded);
    }

    /// Why a job waits, if it does.
    pub fn reason<'a>(&'a self, job: &'a Card) -> Option<&'a str> {
        let mut waiters = self.queues.iter().flat_map(|queue| &queue.waiting);
        let reason = waiters
            .find(|waiter| waiter.job == job.id)
            .map(|waiter| &waiter.reason);
        reason.or(job.waiting_for.as_ref()).map(String::as_str)
    }

    /// A path with `~` for the home directory.
    pub fn shortened(&self, path: &str) -> String {
        let rest = self
            .home
            .as_ref()
            .and_then(|home| path.strip_prefix(home)?.strip_prefix('/'));
        rest.map_or_else(|| path.to_owned(), |rest| format!("~/{rest}"))
    }

    fn sort(&self, jobs: &mut [&Card], now: Timestamp) {
        let waiters = self
            .queues
            .iter()
            .flat_map(|queue| queue.waiting.iter().zip(0..));
        let places: BTreeMap<JobId, i64> =
            waiters.map(|(waiter, place)| (waiter.job, place)).collect();
        match self.order {
            Order::Newest => jobs.sort_by_key(|job| match job.phase {
                _ if job.need.is_some() => (0, 0, -job.id.0),
                Phase::Running => (1, 0, -job.id.0),
                Phase::Queued => (
                    2,
                    places.get(&job.id).copied().unwrap_or(i64::MAX),
                    job.id.0,
                ),
                Phase::Succeeded | Phase::Failed | Phase::Stopped => (3, 0, -job.id.0),
            }),
            Order::Longest => jobs.sort_by_key(|job| {
                Reverse(
                    job.started_at
                        .map(|from| job.ended_at.unwrap_or(now).duration_since(from)),
                )
            }),
            Order::Name => {
                jobs.sort_by_key(|job| {
                    (job.name.as_ref().unwrap_or(&job.command), Reverse(job.id))
                });
            }
        }
    }
}

/// An id or a conversation must be the whole word, so that `j1` does not find `j12`.
fn has_words(job: &Card, words: &[String]) -> bool {
    words.iter().all(|word| {
        let texts = [&job.command, &job.workspace, &job.started_by, &job.standing].into_iter();
        let mut texts = texts.chain(&job.name).chain(&job.host).chain(&job.queue);
        word.parse()
            .is_ok_and(|id: JobId| id == job.id || Some(id) == job.set)
            || *word == job.conversation
            || (word == "failed" && job.has_failed)
            || texts.any(|text| text.to_lowercase().contains(word))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listing() -> Listing {
        let job = |id: usize| {
            let (workspace, phase) = match id {
                1 => ("/b", "running"),
                2..=12 => ("/b", if id == 3 { "failed" } else { "succeeded" }),
                13 | 14 => ("/c", "queued"),
                _ => ("/a", "succeeded"),
            };
            json!({"id": format!("j{id}"), "command": format!("Make {id}"), "workspace": workspace, "conversation": format!("@{}", id % 2),
                   "started_by": "user", "phase": phase, "standing": "", "has_failed": phase == "failed"})
        };
        let queue = json!({"name": "q", "summary": "", "paused": false, "is_busy": true,
                           "waiting": [{"job": "j14", "reason": "1st"}, {"job": "j13", "reason": "2nd"}]});
        let mut listing = Listing {
            shows_everyones: true,
            ..Listing::default()
        };
        listing.apply(Dashboard {
            jobs: serde_json::from_value((1..=15).map(job).collect()).unwrap(),
            queues: vec![serde_json::from_value(queue).unwrap()],
            ..Dashboard::default()
        });
        listing
    }

    fn rows(listing: &mut Listing, selected: Option<i64>) -> String {
        listing.arrange(
            selected.map(|id| Item::Job(JobId(id))).as_ref(),
            Timestamp::UNIX_EPOCH,
        );
        let word = |item: &Item| match item {
            Item::Queue(name) | Item::Workspace(name) => name.clone(),
            Item::Job(id) => id.to_string(),
            Item::More(path) => format!("+{}", listing.folded[path]),
        };
        Vec::from_iter(listing.rows.iter().map(word)).join(" ")
    }

    #[test]
    fn workspaces_in_use_come_first_and_old_jobs_are_folded_unless_selected() {
        assert_eq!(
            rows(&mut listing(), None),
            "q /b j1 j12 j11 j10 j9 j8 +6 /c j14 j13 /a j15"
        );
        assert_eq!(
            rows(&mut listing(), Some(2)),
            "q /b j1 j12 j11 j10 j9 j8 j2 +5 /c j14 j13 /a j15"
        );
    }

    #[test]
    fn a_filter_reaches_the_folded_jobs() {
        for (show, words, expected) in [
            (Show::Failed, "", "q /b j3"),
            (Show::All, "j1", "q /b j1"),
            (Show::All, "mAKE /b @0 1", "q /b j12 j10"),
            (Show::Waiting, "13", "q /c j13"),
        ] {
            let mut listing = Listing {
                show,
                words: words.to_owned(),
                ..listing()
            };
            assert_eq!(rows(&mut listing, None), expected, "{words}");
        }
    }
}
