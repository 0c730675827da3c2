//! Ends what is left of a job whose keeper was killed, as far as it can be proved to be the job's.

use std::collections::HashSet;

use mw_keeper::MARK_VARIABLE;
use mw_protocol::{Fate, Leftover};
use mw_sys::process::{self, ProcessId, Stat};
use rustix::process::Signal;

const MAX_ROUNDS: usize = 20;
const MAX_NAMED: usize = 10;

pub fn kill(keeper: ProcessId, command: Option<ProcessId>) -> Vec<Leftover> {
    // Everything is frozen before anything is killed: a death would cut its children's line of
    // descent, which is the proof, and a frozen process forks no more.
    let mut frozen: Vec<Stat> = Vec::new();
    for _ in 0..MAX_ROUNDS {
        let known: HashSet<ProcessId> = frozen.iter().map(ProcessId::from).collect();
        let mut found = proven(keeper, command);
        found.retain(|stat| !known.contains(&stat.into()));
        if found.is_empty() {
            break;
        }
        for stat in &found {
            // One that cannot be frozen is dealt with when the kill fails too.
            let _ = ProcessId::from(stat).signal(Signal::STOP);
        }
        frozen.append(&mut found);
    }
    let mut leftovers = Vec::new();
    for stat in &frozen {
        let command = process::describe(stat);
        let fate = match ProcessId::from(stat).signal(Signal::KILL) {
            Err(rustix::io::Errno::PERM) => Fate::Survived,
            _ => Fate::Stopped,
        };
        leftovers.push(Leftover {
            pid: stat.pid as u32,
            command,
            fate,
        });
    }
    leftovers.sort_by_key(|leftover| leftover.fate != Fate::Survived);
    leftovers.truncate(MAX_NAMED);
    leftovers
}

/// The command itself and whatever carries its keeper's mark; then whatever descends from one of
/// those or shares its session. The job began in a session of its own, which nothing can join.
fn proven(keeper: ProcessId, command: Option<ProcessId>) -> Vec<Stat> {
    let mark = keeper.to_string();
    let is_marked =
        |stat: &Stat| process::variable(stat, MARK_VARIABLE).is_some_and(|value| value == *mark);
    let mut others = process::all();
    others.retain(|stat| keeper.is_no_younger_than(stat.into()) && !process::is_dead(stat));
    let mut ours: Vec<Stat> = others
        .extract_if(.., |stat| {
            Some((&*stat).into()) == command || is_marked(stat)
        })
        .collect();
    loop {
        let related = |stat: &mut Stat| {
            ours.iter()
                .any(|known| stat.ppid == known.pid || stat.session == known.session)
        };
        let mut more: Vec<Stat> = others.extract_if(.., related).collect();
        if more.is_empty() {
            return ours;
        }
        ours.append(&mut more);
    }
}
