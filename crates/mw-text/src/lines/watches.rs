//! Watches and monitors: which lines become an event, and how often. Pure; time is passed in.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mw_protocol::{Error, Result, Watch};

use super::matches::note;
use super::{Matches, Pattern, Piece};

/// Lines this close to the first share its notice.
const BATCH: Duration = Duration::from_millis(200);
const MINUTE: Duration = Duration::from_secs(60);
const MAX_LINES_A_MINUTE: usize = 120;

/// The watches and monitors of one job.
#[derive(Default)]
pub struct Watches {
    active: Vec<Active>,
    /// What has matched, and when it is due.
    batch: Option<(Matches, Instant)>,
}

struct Active {
    watch: Watch,
    pattern: Pattern,
    rule: Rule,
    /// It matched the open line, and so must not match it again.
    saw_open_line: bool,
    /// Scratch: it may match the piece at hand.
    is_candidate: bool,
}

enum Rule {
    Pattern {
        wakes_left: u32,
        in_batch: bool,
    },
    Monitor {
        rate: Rate,
        expires: Option<Instant>,
    },
}

#[derive(Default)]
struct Rate {
    /// When the latest lines came, up to one more than a minute may have.
    recent: VecDeque<Instant>,
    muted_until: Option<Instant>,
    skipped: u64,
}

impl Rate {
    fn admits(&mut self, now: Instant) -> bool {
        self.recent.push_back(now);
        if self.recent.len() > MAX_LINES_A_MINUTE
            && self
                .recent
                .pop_front()
                .is_some_and(|oldest| now < oldest + MINUTE)
        {
            self.muted_until = Some(now + MINUTE);
            // Or each slow line that follows would count as part of the burst.
            self.recent.clear();
        }
        self.skipped += u64::from(self.muted_until.is_some());
        self.muted_until.is_none()
    }
}

impl Watches {
    pub fn add(&mut self, watch: Watch, now: Instant) -> Result<()> {
        if self.active.len() >= Watch::MAX_PER_JOB {
            return Err(Error::conflict(format!(
                "a job can have at most {} watches",
                Watch::MAX_PER_JOB
            )));
        }
        let rule = match watch {
            Watch::Pattern { max_wakes, .. } => Rule::Pattern {
                wakes_left: max_wakes.max(1),
                in_batch: false,
            },
            Watch::Monitor { limit, .. } => Rule::Monitor {
                rate: Rate::default(),
                expires: limit.map(|limit| now + limit.duration()),
            },
        };
        let pattern = Pattern::new(watch.pattern().unwrap_or(r"\S"))?;
        self.active.push(Active {
            watch,
            pattern,
            rule,
            saw_open_line: false,
            is_candidate: false,
        });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    pub fn offer(&mut self, piece: Piece, now: Instant) {
        for active in &mut self.active {
            active.is_candidate =
                !active.saw_open_line && active.pattern.may_match_in(piece.text());
            active.saw_open_line &= matches!(piece, Piece::Open(_));
        }
        if !self.active.iter().any(|active| active.is_candidate) {
            return;
        }
        for line in piece.text().split('\n') {
            let mut is_event = false;
            for active in self
                .active
                .iter_mut()
                .filter(|active| active.is_candidate && active.pattern.matches(line))
            {
                active.saw_open_line = matches!(piece, Piece::Open(_));
                match &mut active.rule {
                    Rule::Pattern { in_batch, .. } => *in_batch = true,
                    Rule::Monitor { rate, .. } => {
                        if !rate.admits(now) {
                            if rate.skipped == 1 {
                                open_batch(&mut self.batch, now).muted = true;
                            }
                            continue;
                        }
                    }
                }
                note(
                    &mut open_batch(&mut self.batch, now).matched_by,
                    &active.watch,
                );
                is_event = true;
            }
            if is_event {
                let batch = open_batch(&mut self.batch, now);
                batch.push(line);
                batch.unfinished |= matches!(piece, Piece::Open(_));
            }
        }
    }

    /// When [`Self::take_due`] next has something to do.
    pub fn alarm(&self) -> Option<Instant> {
        let monitors = self.active.iter().flat_map(|active| match &active.rule {
            Rule::Pattern { .. } => [None, None],
            Rule::Monitor { rate, expires } => [rate.muted_until, *expires],
        });
        monitors
            .chain([self.batch.as_ref().map(|(_, due)| *due)])
            .flatten()
            .min()
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Matches> {
        self.alarm().filter(|&alarm| alarm <= now)?;
        self.close_batch(|instant| instant <= now, now)
    }

    /// What is left to report when the job ends.
    pub fn finish(mut self) -> Option<Matches> {
        self.close_batch(|_| true, Instant::now())
    }

    fn close_batch(&mut self, unmutes: impl Fn(Instant) -> bool, now: Instant) -> Option<Matches> {
        let mut matches = self
            .batch
            .take()
            .map(|(matches, _)| matches)
            .unwrap_or_default();
        self.active.retain_mut(|active| {
            let is_spent = match &mut active.rule {
                Rule::Pattern {
                    wakes_left,
                    in_batch,
                } => {
                    *wakes_left -= u32::from(std::mem::take(in_batch));
                    *wakes_left == 0
                }
                Rule::Monitor { rate, expires } => {
                    let has_expired = expires.is_some_and(|expires| expires <= now);
                    if rate
                        .muted_until
                        .take_if(|until| has_expired || unmutes(*until))
                        .is_some()
                    {
                        matches.skipped += std::mem::take(&mut rate.skipped);
                    }
                    has_expired
                }
            };
            if is_spent {
                note(&mut matches.spent, &active.watch);
            }
            !is_spent
        });
        (matches != Matches::default()).then_some(matches)
    }
}

fn open_batch(batch: &mut Option<(Matches, Instant)>, now: Instant) -> &mut Matches {
    &mut batch
        .get_or_insert_with(|| (Matches::default(), now + BATCH))
        .0
}

#[cfg(test)]
mod tests {
    use mw_protocol::HumanDuration;

    use super::*;

    const MONITOR: Watch = Watch::Monitor {
        pattern: None,
        limit: None,
    };

    fn watch(pattern: &str, max_wakes: u32) -> Watch {
        Watch::Pattern {
            pattern: pattern.into(),
            max_wakes,
        }
    }

    /// Offers each piece at its millisecond, and returns every batch with the time it was due.
    fn play(set: &[Watch], pieces: &[(u64, Piece)]) -> Vec<(u128, Matches)> {
        let (start, mut watches, mut batches) = (Instant::now(), Watches::default(), Vec::new());
        for watch in set {
            watches.add(watch.clone(), start).unwrap();
        }
        for &(millis, piece) in pieces.iter().chain(&[(999_999_999, Piece::Whole(""))]) {
            let now = start + Duration::from_millis(millis);
            while let Some(alarm) = watches.alarm().filter(|&alarm| alarm <= now) {
                batches.push((
                    (alarm - start).as_millis(),
                    watches.take_due(alarm).unwrap(),
                ));
            }
            watches.offer(piece, now);
        }
        batches
    }

    fn lines(batches: &[(u128, Matches)]) -> Vec<(u128, String)> {
        batches
            .iter()
            .map(|(due, matches)| (*due, matches.first.join(" ")))
            .collect()
    }

    #[test]
    fn close_lines_share_a_wake_and_a_watch_stops_at_its_cap() {
        let pieces = [(0, "E1\nok\nE2"), (199, "E3"), (500, "E4"), (900, "E5")]
            .map(|(at, text)| (at, Piece::Whole(text)));
        let batches = play(&[watch("E", 2), watch("E1", 1)], &pieces);
        assert_eq!(
            lines(&batches),
            [(200, "E1 E2 E3".into()), (700, "E4".into())]
        );
        assert_eq!(
            [&batches[0].1.spent[..], &batches[1].1.spent],
            [[watch("E1", 1)], [watch("E", 2)]]
        );
    }

    #[test]
    fn an_unfinished_line_matches_once() {
        let pieces = [
            (0, Piece::Open("Go?")),
            (300, Piece::Open("Go? y")),
            (600, Piece::Closed("Go? yes")),
            (900, Piece::Closed("Go?")),
        ];
        assert_eq!(
            lines(&play(&[MONITOR], &pieces)),
            [(200, "Go?".into()), (1100, "Go?".into())]
        );
        assert_eq!(
            lines(&play(&[watch("yes", 1)], &pieces)),
            [(800, "Go? yes".into())]
        );
    }

    #[test]
    fn a_loud_monitor_is_muted_once_until_a_quiet_minute_has_passed() {
        let burst = "x\n \n".repeat(500);
        let pieces = [
            (0, &*burst),
            (30_000, &burst),
            (45_000, "slow"),
            (89_000, "still muted"),
            (91_000, "heard"),
        ];
        let batches = play(
            &[MONITOR],
            &pieces.map(|(at, text)| (at, Piece::Whole(text))),
        );
        let facts: Vec<_> = batches
            .iter()
            .map(|(due, batch)| (*due, batch.count, batch.muted, batch.skipped))
            .collect();
        assert_eq!(
            facts,
            [
                (200, 120, true, 0),
                (90_000, 0, false, 882),
                (91_200, 1, false, 0)
            ]
        );
    }

    #[test]
    fn a_steady_monitor_is_never_muted_and_ends_at_its_limit() {
        let monitor = Watch::Monitor {
            pattern: None,
            limit: Some(HumanDuration::seconds(300)),
        };
        let pieces: Vec<_> = (0..1000)
            .map(|index| (index * 500, Piece::Whole("x")))
            .collect();
        let batches = play(std::slice::from_ref(&monitor), &pieces);
        assert_eq!(
            batches.iter().map(|(_, batch)| batch.count).sum::<u64>(),
            600
        );
        assert_eq!(
            batches.last().map(|(due, batch)| (*due, &batch.spent[..])),
            Some((300_000, &[monitor][..]))
        );
    }
}
