//! How a job's processes are connected by pipes, and what follows from that for ending them.

use std::collections::HashSet;

use mw_sys::pipes::{self, Pipe, PipeEnd};
use mw_sys::process::Stat;

/// Some processes with their pipes, each parent before its children.
pub struct Plumbing(Vec<Member>);

struct Member {
    pid: i32,
    parent: i32,
    ends: Vec<PipeEnd>,
}

impl Member {
    fn writes(&self, pipe: Pipe) -> bool {
        self.ends.iter().any(|end| end.pipe == pipe && end.writes)
    }

    /// A pipe of which it has both ends is its own affair.
    fn inputs(&self) -> impl Iterator<Item = &PipeEnd> {
        self.ends.iter().filter(|end| !self.writes(end.pipe))
    }

    fn feeds(&self, reader: &Self) -> bool {
        let is_only_written =
            |pipe| self.writes(pipe) && self.ends.iter().all(|end| end.pipe != pipe || end.writes);
        reader.inputs().any(|input| is_only_written(input.pipe))
    }
}

impl Plumbing {
    /// Looks at these processes. The pipes that lead to the keeper are left out.
    pub fn of(members: &[Stat]) -> Self {
        let ours = pipes::of(std::process::id());
        let member = |stat: &Stat| {
            let mut ends = pipes::of(stat.pid as u32);
            ends.retain(|end| ours.iter().all(|own| own.pipe != end.pipe));
            Member {
                pid: stat.pid,
                parent: stat.ppid,
                ends,
            }
        };
        Self(members.iter().map(member).collect())
    }

    /// The processes whose stdin another one writes, as with `tee` in `server | tee log`.
    pub fn readers(&self) -> HashSet<i32> {
        let written: HashSet<Pipe> = self
            .0
            .iter()
            .flat_map(|member| &member.ends)
            .filter(|end| end.writes)
            .map(|end| end.pipe)
            .collect();
        let is_fed = |member: &&Member| {
            member
                .inputs()
                .any(|end| end.is_stdin && written.contains(&end.pipe))
        };
        self.0
            .iter()
            .filter(is_fed)
            .map(|member| member.pid)
            .collect()
    }

    /// The processes that read a pipe whose input is complete, or comes only from others of their
    /// kind. Their descendants count too, and so does whatever `known` names.
    pub fn draining(&self, known: HashSet<i32>) -> HashSet<i32> {
        self.grow(known, |member, found| {
            let is_complete = |input: &PipeEnd| {
                self.0
                    .iter()
                    .all(|other| found.contains(&other.pid) || !other.writes(input.pipe))
            };
            member.inputs().any(is_complete)
        })
    }

    /// These processes, their descendants, and whatever is at the other end of their pipes.
    pub fn needed_by(&self, helpers: HashSet<i32>) -> HashSet<i32> {
        let kept = Vec::from_iter(self.0.iter().filter(|member| helpers.contains(&member.pid)));
        self.grow(helpers, |member, _| {
            kept.iter()
                .any(|helper| helper.feeds(member) || member.feeds(helper))
        })
    }

    /// Adds children, and whatever `belongs`, until nothing more can be added.
    fn grow(
        &self,
        mut found: HashSet<i32>,
        belongs: impl Fn(&Member, &HashSet<i32>) -> bool,
    ) -> HashSet<i32> {
        loop {
            let before = found.len();
            for member in &self.0 {
                if !found.contains(&member.pid)
                    && (found.contains(&member.parent) || belongs(member, &found))
                {
                    found.insert(member.pid);
                }
            }
            if found.len() == before {
                return found;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Process N is the Nth word. `<a` is the pipe `a` as stdin, `(a` as another input, and `>a` as an output. `^` is a child of the first.
    fn plumbing(words: &str) -> Plumbing {
        let member = |(index, word): (usize, &str)| Member {
            pid: index as i32 + 1,
            parent: word.starts_with('^').into(),
            ends: word
                .trim_start_matches(['^', '.'])
                .as_bytes()
                .chunks(2)
                .map(|end| PipeEnd {
                    pipe: Pipe((0, 0), end[1].into()),
                    is_stdin: end[0] == b'<',
                    writes: end[0] == b'>',
                })
                .collect(),
        };
        Plumbing(words.split(' ').enumerate().map(member).collect())
    }

    #[test]
    fn who_drains_who_reads_and_whom_the_first_needs() {
        for (words, draining, readers, needed) in [
            ("<a ^ .", &[1, 2][..], &[][..], &[1, 2][..]),
            (">a <a", &[], &[2], &[1, 2]),
            ("<a <b>a", &[1, 2], &[1], &[1, 2]),
            ("(a>a (a>a", &[], &[], &[1]),
            (">a >a (a", &[], &[], &[1, 3]),
            (". >a (a", &[], &[], &[1]),
        ] {
            let (plumbing, set) = (plumbing(words), |pids: &[i32]| {
                HashSet::from_iter(pids.iter().copied())
            });
            assert_eq!(plumbing.draining(set(&[])), set(draining), "{words}");
            assert_eq!(plumbing.readers(), set(readers), "{words}");
            assert_eq!(plumbing.needed_by(set(&[1])), set(needed), "{words}");
        }
    }
}
