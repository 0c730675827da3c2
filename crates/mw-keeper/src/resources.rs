//! What the job uses of the machine, and keeping that within its limits.
//!
//! With a cgroup the kernel counts and enforces. Without one the keeper takes samples, but only of a job
//! that has a limit, or whose queue is to learn what it needs.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use mw_protocol::{Consumption, Exit, Limits, State, StoppedBy, words};
use mw_sys::cgroup::{Cgroup, MemoryEvents};
use mw_sys::process::{self, Stat};
use mw_sys::{memory, usage};

use crate::SHARED_CGROUP;
use crate::control::Launch;

/// The pauses between samples double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LAST_PAUSE: Duration = Duration::from_millis(200);

/// How a command ends that got `SIGKILL`, or whose shell saw its child get it.
pub const KILLED: [State; 2] = [
    State::Exited(Exit::Signal(9)),
    State::Exited(Exit::Code(128 + 9)),
];

/// Moves this keeper out of the daemon's cgroup, and beside those of the jobs. Returns whether it could.
pub fn join_the_scope(scope: &Cgroup) -> bool {
    scope.child(SHARED_CGROUP).admit(0).is_ok()
}

/// A limit that the job has passed.
pub struct Excess {
    pub by: StoppedBy,
    pub reason: String,
}

/// One run's use of the machine.
pub struct Resources {
    limits: Limits,
    group: Option<Group>,
    /// When the next sample is due, and the pause before that.
    next_sample: Option<(Instant, Duration)>,
    is_sampled_throughout: bool,
    peak_bytes: u64,
    /// The size and the command of the largest process at the last sample.
    largest: Option<(u64, String)>,
    /// Without a cgroup: how many processes the kernel had killed soon after the command began.
    earlier_oom_kills: Option<u64>,
}

/// The job's cgroup, which goes when this does.
struct Group {
    cgroup: Cgroup,
    events: File,
}

impl Group {
    fn create(launch: &Launch) -> Option<Self> {
        let cgroup = Cgroup::at(launch.cgroup.as_ref()?.as_path());
        let create = || {
            cgroup.create()?;
            cgroup.set_limits(&launch.limits)?;
            cgroup.open_memory_events()
        };
        let Ok(events) = create() else {
            // A sandbox's guard would join it if it stayed. It may never have been made.
            let _ = remove(&cgroup);
            return None;
        };
        Some(Self { cgroup, events })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // At worst it stays until the scope ends.
        let _ = remove(&self.cgroup);
    }
}

fn remove(cgroup: &Cgroup) -> io::Result<()> {
    cgroup.remove(&Cgroup::at(cgroup.path().with_file_name(SHARED_CGROUP)))
}

impl Resources {
    /// Makes the job's cgroup, if it is to have one.
    pub fn new(launch: &Launch, now: Instant) -> Self {
        let (limits, group) = (launch.limits, Group::create(launch));
        let enforces = group.is_none() && (limits.memory.is_some() || limits.pids.is_some());
        let is_sampled_throughout = enforces || launch.is_sampled;
        Self {
            limits,
            group,
            next_sample: is_sampled_throughout.then_some((now + FIRST_PAUSE, FIRST_PAUSE)),
            is_sampled_throughout,
            peak_bytes: 0,
            largest: None,
            earlier_oom_kills: None,
        }
    }

    /// Call this once the command has run for a moment. A quick job should not pay for it.
    pub fn count_oom_kills(&mut self) {
        self.earlier_oom_kills = self.group.is_none().then(memory::oom_kills).flatten();
    }

    /// The cgroup that the command is to join.
    pub fn cgroup(&self) -> Option<&Cgroup> {
        Some(&self.group.as_ref()?.cgroup)
    }

    /// A file that reports `POLLPRI` when [`Self::on_memory_event`] is due.
    pub fn memory_events(&self) -> Option<&File> {
        Some(
            &self
                .group
                .as_ref()
                .filter(|_| self.limits.memory.is_some())?
                .events,
        )
    }

    /// When [`Self::sample`] is due.
    pub fn alarm(&self) -> Option<Instant> {
        self.next_sample.map(|(due, _)| due)
    }

    /// Begins to take samples of a job that nears its memory limit, since the kernel does not say what was large.
    pub fn on_memory_event(&mut self, members: &[Stat], now: Instant) {
        if self.events().near_limit > 0 {
            self.sample(members, now);
            // If it stays, the job is only slower to reach its limit.
            let _ = self.cgroup().map(Cgroup::lift_the_mark);
        }
    }

    /// Looks at the job's processes. Returns a limit that they have passed, unless the kernel sees to that.
    pub fn sample(&mut self, members: &[Stat], now: Instant) -> Option<Excess> {
        let pause = self
            .next_sample
            .map_or(FIRST_PAUSE, |(_, pause)| LAST_PAUSE.min(pause * 2));
        self.next_sample = Some((now + pause, pause));
        let sizes: Vec<u64> = members.iter().map(usage::held_bytes).collect();
        if let Some((&size, stat)) = sizes.iter().zip(members).max_by_key(|(size, _)| **size)
// Those that the kernel is killing for the limit have shrunk already.
&& self.events().over_limit == 0
        {
            self.largest = Some((size, process::describe(stat)));
        }
        let mut bytes: u64 = sizes.iter().sum();
        // Forks count the same pages twice. Finding out takes longer, and matters only for a new peak.
        if bytes > self.peak_bytes && members.len() > 1 {
            bytes = members.iter().map(usage::own_share_bytes).sum();
        }
        self.peak_bytes = self.peak_bytes.max(bytes);
        if self.group.is_some() {
            return None;
        }
        if self.limits.memory.is_some_and(|limit| bytes > limit.0) {
            return Some(self.memory_excess(bytes));
        }
        let threads: i64 = members.iter().map(|stat| stat.num_threads).sum();
        let limit = self.limits.pids.filter(|&limit| threads > limit.into())?;
        let reason = format!("it had {threads} processes and threads, and its limit is {limit}");
        Some(Excess {
            by: StoppedBy::ProcessLimit,
            reason,
        })
    }

    /// The limit for which the kernel has killed the job, if it has.
    pub fn killed_for(&self) -> Option<Excess> {
        let (limit, events) = (self.limits.memory?, self.events());
        let peak = self.cgroup()?.number("memory.peak").unwrap_or(limit.0);
        (events.over_limit > 0 && events.killed > 0).then(|| self.memory_excess(peak))
    }

    /// What the kernel, or systemd-oomd, has done to a job that has ended in this state.
    pub fn notes(&self, state: State) -> Vec<String> {
        let mut notes = Vec::new();
        let Some(cgroup) = self.cgroup() else {
            if KILLED.contains(&state)
                && self
                    .earlier_oom_kills
                    .is_some_and(|earlier| memory::oom_kills() > Some(earlier))
            {
                notes.push("the kernel's OOM killer struck while it ran, so it was probably killed because memory ran out".to_owned());
            }
            return notes;
        };
        if self.events().killed > 0 && state != State::Stopped(StoppedBy::MemoryLimit) {
            notes.push(
                "the kernel's OOM killer ended it, because the machine ran out of memory"
                    .to_owned(),
            );
        } else if KILLED.contains(&state) && cgroup.was_killed_by_oomd() {
            notes.push("systemd-oomd ended it, because the machine was short of memory".to_owned());
        }
        if let Some(limit) = self.limits.pids
            && let Some(refused @ 1..) = cgroup.count("pids.events", "max")
        {
            let times = words::count(refused, "time");
            notes.push(format!("it reached its limit of {limit} processes and threads, and was refused another {times}"));
        }
        notes
    }

    /// What a job has used that has run for this long, now that its processes are gone.
    pub fn consumption(&self, time: Duration) -> Consumption {
        let (cpu_seconds, largest_peak) = usage::of_ended_children();
        let counted = self
            .cgroup()
            .and_then(|cgroup| cgroup.count("cpu.stat", "usage_usec"));
        // A cgroup's peak includes the files that it has cached, so it says less about what the job needs.
        let with_cache = self.cgroup().filter(|_| !self.is_sampled_throughout);
        Consumption {
            seconds: time.as_secs_f64(),
            cpu_seconds: counted.map_or(cpu_seconds, |microseconds| microseconds as f64 / 1e6),
            peak_memory_bytes: with_cache
                .and_then(|cgroup| cgroup.number("memory.peak"))
                .unwrap_or(self.peak_bytes.max(largest_peak)),
            is_sampled: self.is_sampled_throughout,
        }
    }

    fn events(&self) -> MemoryEvents {
        self.group
            .as_ref()
            .map(|group| MemoryEvents::read(&group.events))
            .unwrap_or_default()
    }

    fn memory_excess(&self, peak_bytes: u64) -> Excess {
        let (limit, peak) = (
            self.limits.memory.map_or(0, u64::from),
            words::size(peak_bytes),
        );
        let mut reason = format!(
            "it needed more memory than its limit of {}. Its peak was {peak}",
            words::size(limit)
        );
        if let Some((size, command)) = &self.largest {
            reason += &format!(
                ", and its largest process was {}, last seen using {}",
                words::quoted(command),
                words::size(*size)
            );
        }
        Excess {
            by: StoppedBy::MemoryLimit,
            reason,
        }
    }
}
