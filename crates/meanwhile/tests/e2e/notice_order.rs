//! A property of the whole system: whatever happens, every notice is acknowledged exactly once,
//! in order, and together they tell everything that the jobs did.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;

use mw_client::Connection;
use mw_protocol::request::{Acknowledge, Caller, Deadline, DeliveryMode, Notices};
use mw_protocol::{Delivery, HumanDuration, Notice, NoticeId, NoticeKind};
use mw_sys::socket;
use mw_testkit::Home;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A notice keeps 20 lines, so with no more than that none is left out.
const MAX_LINES: usize = 20;

#[derive(Clone, Debug)]
enum Step {
    Print(usize),
    End(usize),
    /// A receiver asks for notices, or acknowledges those that it holds.
    Receive(usize),
    DropReceiver(usize),
    KillDaemon,
}

struct Job {
    id: String,
    input: Option<File>,
    printed: Vec<String>,
}

struct World {
    home: Home,
    jobs: Vec<Job>,
    running: [Option<usize>; 3],
    /// Each receiver's connection, with the delivery that it has yet to acknowledge.
    receivers: [Option<(Connection, Delivery)>; 2],
    delivered: HashMap<NoticeId, Notice>,
    acknowledged: Vec<Notice>,
}

impl World {
    fn take(&mut self, step: &Step) {
        match *step {
            Step::Print(slot) => {
                let index = self.running[slot].unwrap_or_else(|| self.start(slot));
                let job = &mut self.jobs[index];
                if job.printed.len() < MAX_LINES {
                    job.printed.push(format!("line {}", job.printed.len()));
                    writeln!(
                        job.input.as_ref().unwrap(),
                        "{}",
                        job.printed.last().unwrap()
                    )
                    .unwrap();
                }
            }
            Step::End(slot) => drop(
                self.running[slot]
                    .take()
                    .map(|index| self.jobs[index].input.take()),
            ),
            Step::Receive(receiver) => {
                self.receive(receiver, HumanDuration::from_seconds(0.1).unwrap());
            }
            Step::DropReceiver(receiver) => self.receivers[receiver] = None,
            Step::KillDaemon => {
                self.home.kill_daemon();
                self.receivers = [None, None];
                self.home.daemon();
            }
        }
    }

    fn start(&mut self, slot: usize) -> usize {
        let fifo = format!("fifo{}", self.jobs.len());
        let id = self.home.start_k(
            &["--monitor"],
            &format!(
                "cat {}",
                self.home.sh(&format!("mkfifo {fifo}; echo {fifo}")).stdout
            ),
        );
        let input = File::options()
            .write(true)
            .open(self.home.work.join(fifo))
            .unwrap();
        self.jobs.push(Job {
            id,
            input: Some(input),
            printed: Vec::new(),
        });
        *self.running[slot].insert(self.jobs.len() - 1)
    }

    fn receive(&mut self, receiver: usize, deadline: HumanDuration) {
        let caller = Caller::Agent {
            name: "k".into(),
            key: "k".into(),
            cwd: None,
        };
        if let Some((mut connection, delivery)) = self.receivers[receiver].take() {
            connection
                .call(
                    &caller,
                    &Acknowledge {
                        receipt: delivery.receipt(),
                    },
                )
                .unwrap();
            return self.acknowledged.extend(delivery.notices);
        }
        let mut connection =
            Connection::new(socket::connect(&self.home.root.join("runtime/daemon.sock")).unwrap());
        let delivery = connection
            .call(
                &caller,
                &Notices::new(DeliveryMode::Take, Deadline::At(deadline.from_now())),
            )
            .unwrap();
        for notice in &delivery.notices {
            assert_eq!(
                self.delivered
                    .entry(notice.id)
                    .or_insert_with(|| notice.clone()),
                notice,
                "it changed after delivery"
            );
        }
        self.receivers[receiver] = (!delivery.notices.is_empty()).then_some((connection, delivery));
    }

    fn finish(mut self) {
        self.receivers = [None, None];
        self.jobs.iter_mut().for_each(|job| job.input = None);
        while self
            .acknowledged
            .iter()
            .filter(|notice| notice.kind == NoticeKind::Ended)
            .count()
            < self.jobs.len()
        {
            self.receive(0, HumanDuration::seconds(60));
            assert!(self.receivers[0].is_some(), "an end was lost");
            self.receive(0, HumanDuration::ZERO);
        }
        assert!(self.home.notices(&[]).is_empty());
        assert!(
            self.acknowledged
                .is_sorted_by(|earlier, later| earlier.id < later.id),
            "{:#?}",
            self.acknowledged
        );
        assert_eq!(self.acknowledged.len(), self.delivered.len());
        for job in &self.jobs {
            let its: Vec<&Notice> = self
                .acknowledged
                .iter()
                .filter(|notice| notice.job.unwrap().to_string() == job.id)
                .collect();
            let (end, before) = its.split_last().unwrap();
            assert_eq!(end.kind, NoticeKind::Ended);
            assert!(before.iter().all(|notice| notice.kind == NoticeKind::Lines));
            let lines: Vec<&str> = before
                .iter()
                .flat_map(|notice| notice.text.lines())
                .filter_map(|line| line.strip_prefix("| "))
                .collect();
            assert_eq!(lines, job.printed);
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => (0..3usize).prop_map(Step::Print),
        2 => (0..3usize).prop_map(Step::End),
        5 => (0..2usize).prop_map(Step::Receive),
        1 => (0..2usize).prop_map(Step::DropReceiver),
        1 => Just(Step::KillDaemon),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        max_shrink_iters: 20,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_notice_is_acknowledged_once_and_in_order(steps in prop::collection::vec(step(), 20..50)) {
        let mut world = World {
            home: Home::new(),
            jobs: Vec::new(),
            running: [None; 3],
            receivers: [None, None],
            delivered: HashMap::new(),
            acknowledged: Vec::new(),
        };
        world.home.daemon();
        for step in &steps { world.take(step); }
        world.finish();
    }
}
