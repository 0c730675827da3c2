//! Waiting for one, any or all of several jobs: for their end, or for a condition.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use mw_protocol::request::{Deadline, Verdict, Wait, Waited};
use mw_protocol::{Condition, HumanDuration, NoticeKind, Result};
use mw_store::{Readiness, Record, Store};
use mw_sys::clock::Clock;
use mw_text::phrases;

use super::line_wait::{LineWait, Skip};
use super::output::Output;
use super::pace::Pace;
use super::readiness::{Finding, check_condition, port_of, until_served};
use super::ready_watch::ReadyWatch;
use super::views::Views;
use crate::forwards::Forwards;
use crate::port_holders::describe_process;
use crate::requester::Requester;
use crate::runner::Runner;
use crate::table::{JobTable, Tracked};
use crate::waiting::within;
use crate::wording::LAST_LINES_BYTES;

const FAILURE_LINES: usize = 20;
/// Even past its deadline, a condition gets the time that it takes to check it once.
const ONE_CHECK: HumanDuration = HumanDuration::seconds(1);

/// Blocks until jobs have ended or are ready.
pub struct Waits {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) table: Arc<JobTable>,
    pub(crate) runner: Arc<dyn Runner>,
    pub(crate) forwards: Arc<Forwards>,
    pub(crate) views: Arc<Views>,
    pub(crate) output: Arc<Output>,
    pub(crate) ready_watch: Arc<ReadyWatch>,
}

impl Waits {
    /// Waits as the request says. `skip` names the earlier lines that do not end a wait for a line.
    pub async fn wait(&self, requester: &Requester, wait: Wait, skip: &Skip) -> Result<Waited> {
        let jobs = self.table.find_all(requester, &wait.jobs)?;
        for job in &jobs {
            requester.attend(&job.record(), NoticeKind::Ended);
        }
        if let Some(condition) = &wait.until {
            return self.wait_for_condition(&jobs, condition, skip, &wait).await;
        }
        let is_over = || {
            if wait.any {
                jobs.iter().any(Tracked::has_ended)
            } else {
                jobs.iter().all(Tracked::has_ended)
            }
        };
        if !is_over() {
            let mut ends: FuturesUnordered<_> = jobs.iter().map(Tracked::ended).collect();
            let enough = async { while ends.next().await.is_some() && !wait.any {} };
            within(&self.clock, wait.deadline, enough).await;
        }
        let verdict = if is_over() {
            Verdict::Met
        } else {
            Verdict::TimedOut
        };
        Ok(self.waited(&jobs, verdict).await)
    }

    async fn wait_for_condition(
        &self,
        jobs: &[Tracked],
        condition: &Condition,
        skip: &Skip,
        wait: &Wait,
    ) -> Result<Waited> {
        let mut conditions: Vec<Condition> =
            jobs.iter().map(|job| for_job(condition, job)).collect();
        conditions.dedup();
        for condition in &conditions {
            check_condition(condition).await?;
        }
        let findings: Vec<Finding> = jobs.iter().map(|_| Finding::default()).collect();
        let mut checks = FuturesUnordered::new();
        for (index, (job, finding)) in jobs.iter().zip(&findings).enumerate() {
            checks.push(async move {
                (
                    index,
                    self.until_ready(job, index, condition, skip, finding).await,
                )
            });
        }
        let mut unmet: Vec<usize> = (0..jobs.len()).collect();
        let mut matches = Vec::new();
        let decide = async {
            while let Some((index, checked)) = checks.next().await {
                match checked? {
                    Some(line) => {
                        unmet.retain(|&other| other != index);
                        matches.push((jobs[index].id(), line));
                        if wait.any || unmet.is_empty() {
                            return Ok(Verdict::Met);
                        }
                    }
                    None if wait.any => {}
                    None => break,
                }
            }
            Result::<_>::Ok(Verdict::EndedFirst)
        };
        let deadline = match wait.deadline {
            Deadline::Now => Deadline::At(ONE_CHECK.after(self.clock.now())),
            deadline => deadline,
        };
        let verdict = within(&self.clock, deadline, decide)
            .await
            .unwrap_or(Ok(Verdict::TimedOut))?;
        drop(checks);
        let mut waited = self.waited(jobs, verdict).await;
        let is_to_blame = |&index: &usize| match verdict {
            Verdict::Met => false,
            Verdict::EndedFirst => jobs[index].has_ended(),
            Verdict::TimedOut => true,
        };
        if let Some(index) = unmet.iter().copied().find(is_to_blame) {
            waited.findings.extend(findings[index].lock().take());
            waited
                .findings
                .extend(self.explain_port(&jobs[index], condition).await);
            waited.lines = self.last_lines(&jobs[index]).await;
            return Ok(waited);
        }
        waited.lines = matches.iter().map(|(_, line)| line.as_str()).collect();
        waited.matches = matches;
        if matches!(condition, Condition::Line(_)) {
            let met = (0..jobs.len()).filter(|index| !unmet.contains(index));
            waited.findings = met
                .filter_map(|index| findings[index].lock().take())
                .collect();
            waited.findings.dedup();
        }
        Ok(waited)
    }

    /// Returns once the condition holds, with the line if one matched, or none if the job ends first.
    async fn until_ready(
        &self,
        job: &Tracked,
        index: usize,
        condition: &Condition,
        skip: &Skip,
        finding: &Finding,
    ) -> Result<Option<String>> {
        match condition {
            Condition::Line(_) => job.started().await,
            Condition::Port(_) | Condition::Http(_) | Condition::Command(_) => job.running().await,
        }
        let condition = &for_job(condition, job);
        let record = job.record().clone();
        let is_watched = (!record.is_ready() || record.host().is_some())
            && record
                .job()
                .is_some_and(|job| job.ready.as_ref() == Some(condition));
        match condition {
            Condition::Line(pattern) => {
                let (output, store) = (&*self.output, &self.store);
                let line = LineWait {
                    output,
                    store,
                    job,
                    index,
                    pattern,
                    skip,
                }
                .run(finding)
                .await?;
                if line.is_some() && is_watched {
                    // So that the reply says that it is ready. The line may be an earlier attempt's, though.
                    let _ = tokio::time::timeout(ONE_CHECK.duration(), job.until(Record::is_ready))
                        .await;
                }
                return Ok(line);
            }
            Condition::Port(_) | Condition::Http(_) if !is_watched => {
                let pace = Pace::default();
                let _waiter = pace.hurry();
                loop {
                    job.running().await;
                    let (record, run_over) = (job.record().clone(), job.run_over());
                    tokio::select! {
                        biased;
                        () = job.ended() => return Ok(None),
                        () = run_over => {}
                        served = until_served(&*self.runner, &record, condition, &pace, finding) => break served?,
                    }
                }
                self.forwards
                    .review(job, port_of(condition).as_slice())
                    .await;
            }
            Condition::Port(_) | Condition::Http(_) | Condition::Command(_) => {
                self.ready_watch.until_ready(job, finding).await;
                if !job.record().is_ready() && job.record().run.readiness != Readiness::Met {
                    return Ok(None);
                }
            }
        }
        Ok(Some(String::new()))
    }

    /// Waits until a job is ready by its own condition. If it ends or the deadline comes first, returns what is known of the cause.
    pub(crate) async fn for_readiness(
        &self,
        job: &Tracked,
        deadline: Deadline,
    ) -> Option<Vec<String>> {
        let finding = Finding::default();
        within(
            &self.clock,
            deadline,
            self.ready_watch.until_ready(job, &finding),
        )
        .await;
        let record = job.record().clone();
        if record.is_ready() {
            return None;
        }
        let mut findings: Vec<String> = finding.into_inner().into_iter().collect();
        if let Some(condition) = record.job().and_then(|job| job.ready.as_ref()) {
            findings.extend(self.explain_port(job, condition).await);
        }
        Some(findings)
    }

    /// The lines that show why a job has failed.
    pub(crate) async fn last_lines(&self, job: &Tracked) -> String {
        self.output
            .last_lines(job, FAILURE_LINES, LAST_LINES_BYTES)
            .await
    }

    /// If the job does not listen on the condition's port: who does, and where the job listens instead.
    async fn explain_port(&self, job: &Tracked, condition: &Condition) -> Vec<String> {
        let port = port_of(&for_job(condition, job));
        let (record, mut findings) = (job.record().clone(), Vec::new());
        let Some(port) = port else { return findings };
        let Ok(listeners) = self.runner.listeners_around(&record).await else {
            return findings;
        };
        let listeners = listeners.on(port);
        if !self
            .runner
            .own_listeners(&record, listeners.clone())
            .await
            .is_empty()
        {
            return findings;
        }
        if let Some(&listener) = listeners.iter().next() {
            findings.push(match describe_process(&self.table, listener).await {
                Some(user) => format!("port {port} is held by {user}"),
                None => format!("port {port} is held by a process of user {}", listener.uid),
            });
        }
        for job in self.views.of(std::slice::from_ref(job)).await {
            if !job.ports.is_empty() {
                findings.push(format!(
                    "{} listens on {} instead",
                    job.id,
                    phrases::ports(&job)
                ));
            }
        }
        findings
    }

    async fn waited(&self, jobs: &[Tracked], verdict: Verdict) -> Waited {
        Waited {
            jobs: self.views.of(jobs).await,
            verdict,
            findings: Vec::new(),
            lines: String::new(),
            matches: Vec::new(),
        }
    }
}

fn for_job(condition: &Condition, job: &Tracked) -> Condition {
    condition.on_port(job.record().job().and_then(|job| job.port))
}
