//! Which function answers which request, and who may make it.

use std::sync::Arc;

use mw_agent::Attendant;
use mw_jobs::best_effort::OrWarn;
use mw_jobs::{Enclosing, Presence, Requester, Skip, WholeLogPermit};
use mw_protocol::request::{self as r, Call, Caller, DeliveryMode, Envelope, Request};
use mw_protocol::{Context, Error, Result};
use mw_store::Starter;
use mw_sys::process::{self, ProcessId};

use crate::daemon::Daemon;

/// A `match` on a request, whose arms each give the reply that a client expects to that request.
macro_rules! routes {
    ($request:ident: $($name:ident($body:pat) => $reply:expr,)*) => {
        match $request {
            $(Request::$name($body) => encode::<r::$name>(&$reply),)*
        }
    };
}

/// What the daemon knows about one connection.
pub struct ClientState {
    daemon: Arc<Daemon>,
    peer_pid: Option<u32>,
    /// The job or call that started the client.
    inside: Option<Enclosing>,
    presence: Presence,
    attendant: Option<Attendant>,
    /// Held while the last reply is a whole log.
    permit: Option<WholeLogPermit>,
}

impl ClientState {
    pub fn new(daemon: Arc<Daemon>, peer_pid: Option<u32>) -> Self {
        // A client in another pid namespace shows as 0.
        let peer_pid = peer_pid.filter(|&pid| pid != 0);
        let inside = peer_pid.and_then(|pid| daemon.jobs.table.enclosing(pid));
        Self {
            presence: daemon.jobs.notices.presence(),
            daemon,
            peer_pid,
            inside,
            attendant: None,
            permit: None,
        }
    }

    /// Answers a request. Returns the response as JSON.
    pub async fn answer(
        &mut self,
        Envelope {
            caller,
            mut request,
        }: Envelope,
    ) -> Result<String> {
        if self.inside.is_some_and(|job| job.is_an_agents) {
            confine_to_reading(&mut request)?;
        }
        if matches!(request, Request::GiveAnswer(_) | Request::Background(_)) {
            self.at_a_terminal()?;
        }
        let mut requester = self.requester(&caller, &request)?;
        if let Some(cwd) = caller.cwd().filter(|_| request.depends_on_the_workspace()) {
            requester = self
                .daemon
                .jobs
                .conversations
                .located(&requester, cwd.as_path())
                .await;
        }
        let requester = &requester;
        let Daemon {
            settings,
            jobs,
            agent,
            ..
        } = &*self.daemon;
        routes! {
            request:
            Start(start) => jobs.scheduler.start(requester, *start).await?,
            StartExtended(start) => jobs.scheduler.start(requester, start.0).await?,
            StartRemote(start) => jobs.scheduler.start(requester, start.0).await?,
            AddHost(add) => jobs.hosts.add(requester, *add).await?,
            ListHosts(_) => jobs.hosts.list().await?,
            CommandOnHost(command) => jobs.hosts.command(requester, &command)?,
            RemoveHost(remove) => jobs.hosts.remove(requester, &remove)?,
            Lodge(lodge) => jobs.lodgers.lodge(requester, lodge.0).await?,
            Mirror(mirror) => jobs.lodgers.mirror(*mirror).await?,
            Restart(restart) => jobs.scheduler.restart(requester, *restart, None).await?,
            RestartAfresh(afresh) => jobs.scheduler.restart(requester, afresh.restart, Some(afresh.process_env)).await?,
            ListHere(_) => jobs.views.list_here(requester).await?,
            Locate(locate) => jobs.table.locate(requester, &locate.names),
            Brief(_) => jobs.briefing.of_workspace(requester).await?,
            Usual(usual) => jobs.briefing.usually(*usual).await?,
            StopHere(stop) => jobs.stacks.stop_here(requester, stop.now).await?,
            ListLost(_) => jobs.stacks.lost(requester).await?,
            ListPorts(_) => jobs.stacks.port_variables(requester).await?,
            Up(up) => Box::pin(jobs.stacks.up(requester, *up)).await?,
            Down(down) => jobs.stacks.down(requester, &down.names).await?,
            List(list) => jobs.views.list(requester, list.all).await?,
            Glance(glance) => jobs.views.glance(requester, glance.all).await?,
            Show(show) => jobs.views.show(requester, &show.job).await?,
            Measure(measure) => jobs.views.measure(requester, *measure).await?,
            Read(read) => {
                let output;
                (output, self.permit) = jobs.output.read(requester, *read).await?;
                output
            },
            Look(look) => jobs.output.screen(requester, &look.job).await?,
            ReadLines(read) => jobs.merged_logs.read(requester, *read, self.inside.map(|job| job.id)).await?,
            Successor(of) => jobs.table.successor(of.job).await?.map(|job| job.view()),
            ListMatching(list) => jobs.views.list_matching(requester, *list).await?,
            SearchJobs(search) => jobs.views.search(&search.text)?,
            Diagnose(diagnose) => jobs.views.diagnose(&jobs.table.find_all(requester, &diagnose.jobs)?).await,
            AwaitLines(lines) => jobs.output.next_lines(requester, *lines).await?,
            AwaitChanges(changes) => jobs.change_feed.next(requester, *changes).await?,
            AwaitDashboard(dashboard) => jobs.dashboards.next(requester, *dashboard).await?,
            ReadPage(read) => jobs.output.page(requester, *read).await?,
            ReadTimeline(read) => jobs.timelines.read(*read)?,
            UpAt(up) => Box::pin(jobs.stacks.up_at(requester, *up)).await?,
            DownAt(down) => jobs.stacks.down_at(requester, *down).await?,
            Wait(wait) => jobs.waits.wait(requester, *wait, &Skip::Nothing).await?,
            WaitAfter(after) => jobs.waits.wait(requester, after.wait, &Skip::Before(after.positions)).await?,
            Stop(stop) => jobs.control.stop(requester, *stop).await?,
            Steer(steer) => jobs.steering.steer(requester, *steer).await?,
            ListQueues(list) => jobs.views.queues(list.name.as_deref()).await?,
            SetQueue(change) => jobs.steering.set_queue(&change).await?,
            AddWatch(add) => jobs.control.add_watch(requester, *add).await?,
            Input(input) => jobs.control.input(requester, *input).await?,
            Resize(resize) => jobs.control.resize(requester, *resize).await?,
            Notices(notices) => jobs.notices.next(requester, *notices).await?,
            Acknowledge(ack) => jobs.notices.acknowledge(requester, &ack.receipt)?,
            Notify(notify) => jobs.notices.notify(requester, *notify, self.is_for_an_agent(requester)?)?,
            Bulletins(_) => jobs.alerts.take(requester)?,
            MarkSeen(seen) => jobs.alerts.mark_seen(seen.to.conversation, seen.to.after)?,
            Clean(_) => jobs.retention.clean(requester, r::Remove::default()).await?,
            Remove(remove) => jobs.retention.clean(requester, *remove).await?,
            Hold(_) => self.lease(requester)?,
            Tool(call) => self.call_tool(requester, *call).await,
            Web(web) => self.daemon.web.set(&web).await?,
            Status(_) => self.daemon.status().await,
            Examine(_) => self.daemon.examine().await?,
            AwaitIdle(_) => self.daemon.until_idle().await,
            Shutdown(shutdown) => self.shut_down(*shutdown).await?,
            Ask(ask) => agent.requests.ask(requester, *ask).await?,
            AskExtended(ask) => agent.requests.ask(requester, ask.0).await?,
            PastPrompts(_) => agent.requests.past_prompts(requester)?,
            Choose(choose) => agent.requests.choose(requester, *choose)?,
            FindOffer(find) => agent.requests.find_offer(requester, find.cwd).await?,
            AnswerOffer(answer) => agent.requests.answer_offer(*answer).await?,
            Forget(forget) => agent.requests.forget(&forget.conversation).await?,
            Follow(follow) => agent.followers.follow(requester, *follow, &mut self.attendant).await?,
            GiveAnswer(given) => agent.requests.answer(&given),
            Interrupt(_) => agent.requests.interrupt(requester).await?,
            Background(background) => agent.requests.background(requester, *background).await?,
            OpenShell(open) => agent.requests.open_shell(requester, open.process_env).await?,
            New(_) => agent.requests.begin_anew(requester).await?,
            History(_) => agent.requests.history(requester)?,
            Conversations(_) => agent.requests.resumable()?,
            Resume(resume) => agent.requests.resume(requester, resume.conversation)?,
            Search(search) => agent.requests.search(&search.text)?,
            Diff(_) => agent.undo.diff(requester).await?,
            Undo(undo) => agent.undo.undo(requester, *undo).await?,
            SetMode(set) => agent.modes.set(requester, set.mode).await?,
            Models(models) => agent.models.list(requester.conversation()?.id, &models.process_env).await?,
            Login(login) => mw_agent::login(settings, *login)?,
            Project(project) => mw_agent::change_projects(settings, *project).await?,
        }
    }

    /// What must be kept until the last reply has been sent.
    pub fn take_permit(&mut self) -> Option<WholeLogPermit> {
        self.permit.take()
    }

    fn requester(&self, caller: &Caller, request: &Request) -> Result<Requester> {
        let (conversations, presence) = (&self.daemon.jobs.conversations, self.presence.clone());
        // `mw ask --once` closes its conversation, which must not be the one that it runs in.
        let is_a_script = matches!(request, Request::Ask(ask) if ask.once)
            || matches!(request, Request::AskExtended(ask) if ask.0.once);
        match (self.inside, caller) {
            // A job must find what it starts by name, also after its conversation has closed.
            (Some(job), Caller::User { .. }) if !is_a_script => {
                conversations.requester_in(job.conversation, Starter::User, presence)
            }
            _ if matches!(
                request,
                Request::Start(_)
                    | Request::StartExtended(_)
                    | Request::StartRemote(_)
                    | Request::Lodge(_)
                    | Request::Up(_)
            ) =>
            {
                conversations.reopened(&conversations.requester(caller, presence)?)
            }
            _ => conversations.requester(caller, presence),
        }
    }

    /// Keeps the requester's conversation open for as long as the client's process lives.
    fn lease(&self, requester: &Requester) -> Result<()> {
        match self.peer_pid.and_then(ProcessId::of) {
            Some(peer) => self
                .daemon
                .jobs
                .lifetimes
                .lease(requester.conversation()?.id, peer),
            None => Ok(()),
        }
    }

    /// Whether a message goes to an agent. An agent's command may send one only to its own conversation.
    fn is_for_an_agent(&self, requester: &Requester) -> Result<bool> {
        match self.inside.filter(|job| job.is_an_agents) {
            Some(job) if !requester.is_in(job.conversation) => Err(Error::denied(
                "inside an agent's call or job, mw may notify only that agent",
            )
            .hint("leave out --conversation")),
            Some(_) => Ok(true),
            None => Ok(requester.is_agent()),
        }
    }

    async fn call_tool(&self, requester: &Requester, call: r::Tool) -> r::ToolResult {
        // A tool that only reads must work on a full disk too.
        self.lease(requester).or_warn("take a lease");
        mw_jobs::tools::answer(&self.daemon.jobs.tools, requester, call).await
    }

    async fn shut_down(&self, shutdown: r::Shutdown) -> Result<Vec<r::Stopped>> {
        let daemon = Arc::clone(&self.daemon);
        // In a task of its own, so that it is carried through even if the client leaves.
        let stopping = tokio::spawn(async move { daemon.shut_down(shutdown.jobs).await });
        stopping.await.cannot("stop the daemon")?
    }

    fn at_a_terminal(&self) -> Result<()> {
        let has_one = self
            .peer_pid
            .and_then(process::stat)
            .is_some_and(|peer| peer.tty_nr != 0);
        if has_one {
            Ok(())
        } else {
            Err(Error::denied(
                "a question can only be answered at a terminal, and a call only moved from one",
            ))
        }
    }
}

/// An agent must not answer its own question, or get round its mode, by running `mw`.
fn confine_to_reading(request: &mut Request) -> Result<()> {
    match request {
        Request::List(_)
        | Request::Glance(_)
        | Request::ListHere(_)
        | Request::Locate(_)
        | Request::Brief(_)
        | Request::Usual(_)
        | Request::ListPorts(_)
        | Request::ListQueues(_)
        | Request::ListHosts(_)
        | Request::Show(_)
        | Request::Read(_)
        | Request::ReadLines(_)
        | Request::Successor(_)
        | Request::ListMatching(_)
        | Request::Diagnose(_)
        | Request::Notify(_)
        | Request::Wait(_)
        | Request::WaitAfter(_)
        | Request::Look(_)
        | Request::AwaitChanges(_)
        | Request::AwaitLines(_)
        | Request::AwaitDashboard(_)
        | Request::ReadPage(_)
        | Request::ReadTimeline(_)
        | Request::Measure(_)
        | Request::Status(_)
        | Request::Examine(_)
        | Request::History(_) => {}
        Request::SetMode(set) if set.mode.is_none() => {}
        Request::Follow(follow) => follow.viewer = mw_protocol::agent::Viewer::Script,
        Request::Project(project) if matches!(**project, r::Project::List) => {}
        Request::Notices(notices) if notices.delivery_mode != DeliveryMode::Push => {
            notices.delivery_mode = DeliveryMode::Peek;
        }
        Request::Acknowledge(ack) => ack.receipt = mw_protocol::Receipt::default(),
        _ => {
            return Err(
                Error::denied("inside an agent's call or job, mw may only read")
                    .hint("an agent has its own tools for this"),
            );
        }
    }
    Ok(())
}

fn encode<C: Call>(reply: &C::Reply) -> Result<String> {
    serde_json::to_string(&r::Response::Ok(reply)).cannot("encode the reply")
}
