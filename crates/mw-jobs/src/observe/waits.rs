//! Waiting for one, any or all of several jobs: for their end, or for a condition.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use mw_protocol::request::{Deadline, Verdict, Wait, Waited};
use mw_protocol::{Condition, HumanDuration, NoticeKind, Result};
use mw_store::Store;
use mw_sys::clock::Clock;
use mw_text::phrases;

use super::http::Target;
use super::line_wait::{LineWait, Skip};
use super::output::Output;
use super::readiness::{Finding, check_condition, until_served};
use super::views::Views;
use crate::forwards::{self, Forwards};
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
        check_condition(condition).await?;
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
            waited.lines = self
                .output
                .last_lines(&jobs[index], FAILURE_LINES, LAST_LINES_BYTES)
                .await;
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
        let (port, target) = match condition {
            Condition::Line(pattern) => {
                let (output, store) = (&*self.output, &self.store);
                return LineWait {
                    output,
                    store,
                    job,
                    index,
                    pattern,
                    skip,
                }
                .run(finding)
                .await;
            }
            Condition::Port(port) => (*port, None),
            Condition::Http(url) => Target::parse(url).map(|target| (target.port, Some(target)))?,
        };
        job.started().await;
        let record = job.record().clone();
        tokio::select! {
            biased;
            () = job.ended() => return Ok(None),
            served = until_served(&*self.runner, &record, port, target.as_ref(), finding) => served?,
        }
        self.forwards.review(job, &[port]).await;
        Ok(Some(String::new()))
    }

    /// If the job does not listen on the condition's port: who does, and where the job listens instead.
    async fn explain_port(&self, job: &Tracked, condition: &Condition) -> Vec<String> {
        let port = match condition {
            Condition::Line(_) => None,
            Condition::Port(port) => Some(*port),
            Condition::Http(url) => Target::parse(url).ok().map(|target| target.port),
        };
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
            findings.push(
                match forwards::describe_process(&self.table, listener).await {
                    Some(user) => format!("port {port} is held by {user}"),
                    None => format!("port {port} is held by a process of user {}", listener.uid),
                },
            );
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
