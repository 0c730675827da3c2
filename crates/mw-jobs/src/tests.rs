//! The parts together, with a real database, a fake runner and a clock that moves only when all tasks wait.

mod fake_runner;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mw_config::{Roots, Settings};
use mw_protocol::request::{
    Caller, Deadline, DeliveryMode, Notices, Start, Started, Verdict, Wait,
};
use mw_protocol::{
    CallId, Command, Exit, HumanDuration, JobId, JobSpec, Lifetime, NoticeKind, ProcessEnv,
    Receipt, RequestId, Result, State, StoppedBy, WorkId,
};
use mw_store::Store;
use mw_sys::clock::Clock;
use tokio::time::{Instant, sleep};

use self::fake_runner::{FakeRunner, MISSING};
use crate::lifetimes::Dependents;
use crate::observe::Skip;
use crate::requester::Requester;
use crate::services::{Foundation, Services};

const HOUR: Duration = Duration::from_secs(3600);
const FAILURE: State = State::Exited(Exit::Code(3));

struct Rig {
    _home: tempfile::TempDir,
    foundation: Foundation,
    runner: FakeRunner,
    jobs: Services,
    user: Requester,
}

impl Rig {
    async fn new(config: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let roots = Roots::under(home.path()).unwrap();
        roots.data.prepare().unwrap();
        mw_config::replace_file(&roots.config_file(), format!("[jobs]\n{config}").as_bytes())
            .unwrap();
        let (start, morning) = (
            Instant::now(),
            Timestamp::from_second(1_800_000_000).unwrap(),
        );
        let clock = Clock::new(move || morning + start.elapsed());
        let foundation = Foundation {
            store: Store::open(&roots, clock.clone()).unwrap(),
            settings: Settings::new(roots),
            clock: clock.clone(),
            keeper_program: "/nonexistent".into(),
        };
        let runner = FakeRunner::new(clock);
        let jobs = Services::with_runner(foundation.clone(), |_| Arc::new(runner.clone()))
            .await
            .unwrap();
        let caller = Caller::User {
            terminal: None,
            cwd: "/".into(),
        };
        let user = jobs
            .conversations
            .requester(&caller, jobs.notices.presence())
            .unwrap();
        Self {
            _home: home,
            foundation,
            runner,
            jobs,
            user,
        }
    }

    async fn request(&self, request: &str, spec: JobSpec) -> Result<Started> {
        let start = Start {
            request_id: RequestId(request.to_owned()),
            spec,
            lingers: false,
        };
        self.jobs.scheduler.start(&self.user, start).await
    }

    async fn start(&self, spec: JobSpec) -> WorkId {
        self.request(&RequestId::fresh().0, spec)
            .await
            .unwrap()
            .job
            .id
    }

    async fn finish(&self, id: WorkId) {
        self.runner.end(id, FAILURE);
        self.jobs.table.get(id).unwrap().unwrap().ended().await;
    }

    /// The state that the database has. None if the job is not on record.
    fn stored(&self, id: WorkId) -> Option<State> {
        let record = self.foundation.store.read(|db| db.record(id)).unwrap();
        record.map(|record| record.view().state)
    }

    fn notices(&self) -> Vec<(WorkId, NoticeKind)> {
        let pending = self
            .jobs
            .notices
            .deliverable(self.user.conversation().unwrap().id)
            .unwrap();
        pending
            .iter()
            .map(|notice| (notice.job.into(), notice.kind))
            .collect()
    }
}

fn line(line: &str) -> JobSpec {
    let process_env = ProcessEnv {
        cwd: "/".into(),
        env: Default::default(),
        umask: 0,
        open_files: None,
        state: Default::default(),
    };
    JobSpec::new(Command::Line(line.into()), process_env)
}

fn named(name: &str, text: &str) -> JobSpec {
    JobSpec {
        name: Some(name.to_owned()),
        ..line(text)
    }
}

#[tokio::test(start_paused = true)]
async fn starts_that_race_cannot_share_a_name_or_pass_the_limit() {
    let rig = Rig::new("max_running = 2").await;
    let (first, same, other, second, third) = tokio::join!(
        rig.request("1", named("web", "serve")),
        rig.request("2", named("web", "serve")),
        rig.request("3", named("web", "build")),
        rig.request("4", line("a")),
        rig.request("5", line("b")),
    );
    let outcomes = [first, same, other, second, third];
    let started = outcomes
        .iter()
        .flatten()
        .filter(|started| !started.already_running);
    assert_eq!((started.count(), rig.runner.executed()), (2, 2));
    let named = rig
        .jobs
        .table
        .unfinished(|record| record.label().contains("web"));
    assert!(named.len() <= 1);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_request_gets_its_job_also_after_the_end() {
    let rig = Rig::new("").await;
    let id = rig
        .request("first", named("web", "serve"))
        .await
        .unwrap()
        .job
        .id;
    assert!(
        rig.request("joined", named("web", "serve"))
            .await
            .unwrap()
            .already_running
    );
    rig.finish(id).await;
    for (request, was_running) in [("first", false), ("joined", true)] {
        let again = rig.request(request, named("web", "serve")).await.unwrap();
        assert_eq!((again.job.id, again.already_running), (id, was_running));
    }
    assert_eq!(rig.runner.executed(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_comes_twice_at_once_starts_one_job() {
    let rig = Rig::new("").await;
    let (first, second) = tokio::join!(rig.request("1", line("a")), rig.request("1", line("a")));
    assert_eq!(first.unwrap().job.id, second.unwrap().job.id);
    assert_eq!(rig.runner.executed(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_removed_run_is_not_given_out_again() {
    let rig = Rig::new("").await;
    let call = rig
        .jobs
        .scheduler
        .start_call(&rig.user, CallId(5), line("a"))
        .await
        .unwrap();
    rig.jobs.calls.stop(&call).await.unwrap();
    rig.jobs.calls.forget(&call).unwrap();
    let job = rig
        .jobs
        .table
        .get(rig.start(line("b")).await)
        .unwrap()
        .unwrap();
    assert_ne!(job.record().run.id, call.record().run.id);
}

#[tokio::test(start_paused = true)]
async fn new_work_avoids_a_conversation_that_has_closed_since_its_request_came() {
    let (rig, id) = (Rig::new("").await, |requester: &Requester| {
        requester.conversation().unwrap().id
    });
    rig.jobs.conversations.close(id(&rig.user)).unwrap();
    assert_ne!(
        id(&rig.jobs.conversations.reopened(&rig.user).unwrap()),
        id(&rig.user)
    );
}

#[tokio::test(start_paused = true)]
async fn a_command_that_cannot_run_leaves_no_job_and_no_notice() {
    let rig = Rig::new("max_running = 1").await;
    assert_eq!(
        rig.request("1", line(MISSING)).await.unwrap_err().message,
        "no such program"
    );
    assert_eq!((rig.stored(JobId(1).into()), rig.notices()), (None, vec![]));
    assert_eq!(rig.start(line("a")).await, JobId(2).into());
}

#[tokio::test(start_paused = true)]
async fn a_call_is_no_job_until_it_is_moved_and_then_keeps_its_run() {
    let rig = Rig::new("").await;
    let call = rig
        .jobs
        .scheduler
        .start_call(&rig.user, CallId(5), line("make"))
        .await
        .unwrap();
    let (run, store) = (call.record().run.id, &rig.foundation.store);
    let conversation = rig.user.conversation().unwrap().id;
    store
        .write(|db| db.advance_cursor(call.id(), conversation, 40, false))
        .unwrap();
    assert!(
        rig.jobs
            .views
            .list(&rig.user, true)
            .await
            .unwrap()
            .jobs
            .is_empty()
    );

    let limit = HumanDuration::seconds(60);
    let job = rig
        .jobs
        .calls
        .move_to_job(&call, line("make"), limit)
        .await
        .unwrap();
    let record = store.read(|db| db.record(job.into())).unwrap().unwrap();
    assert_eq!(
        (job, record.run.id, record.run.began_as),
        (JobId(1), run, CallId(5).into())
    );
    assert_eq!(store.read(|db| db.cursor(job.into(), conversation)), Ok(40));
    assert!(rig.jobs.table.get(CallId(5).into()).unwrap().is_none());

    rig.runner.end(CallId(5).into(), FAILURE);
    call.ended().await;
    assert_eq!(rig.notices(), [(job.into(), NoticeKind::Ended)]);
    rig.jobs
        .retention
        .clean(&rig.user, Default::default())
        .await
        .unwrap();
    assert!(rig.jobs.table.latest_call(conversation).unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_keeper_goes_without_an_end_is_unknown() {
    let rig = Rig::new("").await;
    let id = rig.start(line("a")).await;
    rig.runner.change(id, |journal| journal.is_finished = true);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(
        (rig.stored(id), rig.notices()),
        (Some(State::Unknown), vec![(id, NoticeKind::Ended)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_gets_its_true_end_and_its_notice_after_a_panic() {
    let rig = Rig::new("").await;
    let id = rig.start(line("a")).await;
    rig.runner.change(id, |journal| journal.is_poisoned = true);
    rig.finish(id).await;
    assert_eq!(
        (rig.stored(id), rig.notices()),
        (Some(FAILURE), vec![(id, NoticeKind::Ended)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_its_deadline_and_stops_nothing() {
    let rig = Rig::new("").await;
    let (quick, slow) = (rig.start(line("a")).await, rig.start(line("b")).await);
    rig.finish(quick).await;
    let clock = &rig.foundation.clock;
    for (any, verdict, hours) in [(true, Verdict::Met, 0), (false, Verdict::TimedOut, 8)] {
        let (began, deadline) = (Instant::now(), Deadline::At(clock.now() + 8 * HOUR));
        let wait = Wait {
            jobs: vec![quick.into(), slow.into()],
            until: None,
            any,
            deadline,
        };
        let waited = rig
            .jobs
            .waits
            .wait(&rig.user, wait, &Skip::Nothing)
            .await
            .unwrap();
        assert_eq!(
            (waited.verdict, began.elapsed(), waited.jobs[1].state),
            (verdict, hours * HOUR, State::Running)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_ended_job_is_kept_for_its_days_and_a_running_one_for_good() {
    let rig = Rig::new("keep_days = 2").await;
    let (ended, running) = (rig.start(line("a")).await, rig.start(line("b")).await);
    sleep(24 * HOUR).await;
    rig.finish(ended).await;
    sleep(47 * HOUR).await;
    assert_eq!(rig.stored(ended), Some(FAILURE));
    sleep(2 * HOUR).await;
    assert_eq!(
        [ended, running].map(|id| rig.stored(id)),
        [None, Some(State::Running)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_past_its_budget_gets_the_next_notice_an_hour_after_the_first() {
    let rig = Rig::new("max_pushes_per_hour = 2").await;
    let (began, mut delivered_after) = (Instant::now(), Vec::new());
    for _ in 0..3 {
        rig.finish(rig.start(line("a")).await).await;
        let request = Notices::new(DeliveryMode::Push, Deadline::Never);
        let receipt: Receipt = rig
            .jobs
            .notices
            .next(&rig.user, request)
            .await
            .unwrap()
            .receipt();
        rig.jobs.notices.acknowledge(&rig.user, &receipt).unwrap();
        delivered_after.push(began.elapsed().as_secs() / 60);
        sleep(HOUR / 6).await;
    }
    assert_eq!(delivered_after, [0, 10, 60]);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_conversation_stops_only_what_was_bound_to_it() {
    let rig = Rig::new("").await;
    let bound = rig
        .start(JobSpec {
            lifetime: Some(Lifetime::Conversation),
            ..line("a")
        })
        .await;
    let free = rig.start(line("b")).await;
    let conversation = rig.user.conversation().unwrap().id;
    rig.jobs
        .lifetimes
        .end_conversation(conversation, Dependents::WithServices)
        .await
        .unwrap();
    assert_eq!(
        [bound, free].map(|id| rig.stored(id)),
        [
            Some(State::Stopped(StoppedBy::Conversation)),
            Some(State::Running)
        ]
    );
}
