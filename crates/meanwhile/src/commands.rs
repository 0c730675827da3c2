//! Each `mw` command: one or two requests, and how their replies are shown.

mod agent;
mod ask;
mod attach;
mod clean;
mod daemon;
mod doctor;
mod hosts;
mod jobs;
mod link;
mod logs;
mod merged_logs;
mod notices;
mod offer;
mod progress;
mod recall;
mod restart;
mod run;
mod settings;
mod setup;
mod shell;
mod stack;
mod stdin;
mod steering;
mod undo;
mod views;
mod wait;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mw_client::Client;
use mw_client::caller;
use mw_client::print::{self, Outcome};
use mw_config::Roots;
use mw_hosts::mcp;
use mw_protocol::agent::Choice;
use mw_protocol::request::{Acknowledge, Action, Caller, Deadline, Locate, Period};
use mw_protocol::{JobRef, JobView, Receipt, Result};
use serde::Serialize;

use crate::cli::{self, Cli, Command, JobCommand};

pub struct App {
    client: Client,
    json: bool,
}

/// Returns the exit status.
pub fn run(cli: Cli) -> Outcome<u8> {
    let roots = match (&cli.command, Roots::from_env()) {
        // A hook must not fail, even for want of a home.
        (&Command::Hook { host }, roots @ Err(_)) => {
            return mw_hosts::hook::hook(roots, host).map(|()| 0);
        }

        (_, roots) => roots?,
    };
    let client = Client::new(roots, caller::identify(cli.conversation.as_deref()));
    let app = &mut App {
        client,
        json: cli.json,
    };
    match cli.command {
        Command::Job(command) => return run_for_jobs(app, command),
        Command::Ask(options) => return ask::ask(app, options),
        Command::Init { shell } => shell::init(app, shell),
        Command::Hosts { change } => hosts::hosts(app, change),
        Command::Link => link::serve(app),
        Command::Bulletins => shell::alerts(app),
        Command::KeepLogin => Ok(mw_client::login::stay(&app.client.roots)?),
        Command::Shell => return shell::open(app),
        Command::New => agent::new(app),
        Command::Compact => return ask::compact(app),
        Command::Forget { id } => agent::forget(app, id),
        Command::Model { name, effort } => agent::model(
            app,
            Choice {
                model: name,
                effort,
            },
        ),
        Command::History { verbose } => agent::history(app, verbose),
        Command::Resume { id } => recall::resume(app, id.as_deref()),
        Command::Search { words } => recall::search(app, words.join(" ")),
        Command::Diff => undo::diff(app),
        Command::Undo { force } => undo::undo(app, false, force),
        Command::Redo { force } => undo::undo(app, true, force),
        Command::Mode { mode } => agent::mode(app, mode),
        Command::Models => agent::models(app),
        Command::Login { provider } => agent::login(app, provider),
        Command::Logout { provider } => agent::logout(app, provider),
        Command::Project(action) => agent::project(app, &action),
        Command::Ui { all } => return views::ui(app, all),
        Command::Timeline { since, until } => {
            views::timeline(app, since.as_deref(), until.as_deref())
        }
        Command::Web(options) => views::web(app, &options),
        Command::Mcp { sandbox, host } => Ok(mcp::serve(
            app.client.roots.clone(),
            cli.conversation,
            sandbox,
            host,
        )?),
        Command::Setup(options) => setup::setup(app, &options),
        Command::Hook { host } => mw_hosts::hook::hook(Ok(app.client.roots.clone()), host),
        Command::Relay { host: Some(host) } => {
            mw_hosts::relay::for_the_session(&app.client.roots, host)
        }
        Command::Relay { host: None } => {
            mw_hosts::relay::with_receipts(&app.client.roots, &app.client.caller)
        }

        Command::Doctor => return doctor::doctor(app),
        Command::Status => daemon::status(app),
        Command::Paths => settings::paths(app),
        Command::Config {
            change: Some(change),
            ..
        } => settings::change(app, &change),
        Command::Config { schema: false, .. } => settings::config(app),
        Command::Config { schema: true, .. } => {
            print::line(format_args!("{:#}", mw_config::Config::schema()))
        }
        Command::Completions { shell } => print::data(crate::cli::complete::script(shell)?),
        Command::Man { directory } => settings::man(&directory),
        Command::Daemon(action) => daemon::control(app, &action),
    }?;
    Ok(0)
}

fn run_for_jobs(app: &mut App, command: JobCommand) -> Outcome<u8> {
    note_other_workspaces(app, &command)?;
    match command {
        JobCommand::Run(options) => return run::run(app, *options),
        JobCommand::Wait(options) => return wait::wait(app, options),
        JobCommand::Up(options) => return stack::up(app, options),
        JobCommand::Down { names } => stack::down(app, names),
        JobCommand::Env => stack::env(app),
        JobCommand::Jobs(options) => jobs::list(app, &options),
        JobCommand::Show { id } => jobs::show(app, id),
        JobCommand::Logs(options) => logs::logs(app, options),
        JobCommand::Stop { ids, all, now } => jobs::stop(app, (!all).then_some(ids), now),
        JobCommand::Queue(options) => steering::queue(app, options),
        JobCommand::Start { jobs, next: false } => steering::steer(app, jobs.ids, Action::Start),
        JobCommand::Start { jobs, next: true } => steering::steer(app, jobs.ids, Action::Next),
        JobCommand::Pause(jobs) => steering::steer(app, jobs.ids, Action::Pause),
        JobCommand::Unpause(jobs) => steering::steer(app, jobs.ids, Action::Unpause),
        JobCommand::Signal { id, signal } => steering::steer(app, vec![id], Action::Signal(signal)),
        JobCommand::Restart(options) => return restart::restart(app, options),
        JobCommand::Watch(options) => notices::watch(app, options),
        JobCommand::Notices(options) => notices::notices(app, &options),
        JobCommand::Send {
            id,
            text,
            no_newline,
        } => attach::send(app, id, text, no_newline),
        JobCommand::Attach { id } => return attach::attach(app, id),
        JobCommand::Clean(options) => clean::clean(app, options),
        JobCommand::Rm(jobs) => clean::clean(
            app,
            cli::Clean {
                ids: jobs.ids,
                older: None,
                yes: false,
            },
        ),
        JobCommand::Limit { id, change } => steering::limit(app, id, change),
        JobCommand::Notify { words } => notices::notify(app, &words),
    }?;
    Ok(0)
}

/// Says on stderr which of the command's names mean a job in another workspace.
fn note_other_workspaces(app: &mut App, command: &JobCommand) -> Outcome {
    let names: Vec<String> = command
        .jobs()
        .iter()
        .filter_map(JobRef::name)
        .map(String::from)
        .collect();
    if !names.is_empty() {
        let deadline = match command {
            JobCommand::Wait(options) => wait::deadline(options.timeout),
            _ => Deadline::Now,
        };
        app.client
            .call_if_known(&Locate { names }, deadline)?
            .iter()
            .for_each(print::note);
    }
    Ok(())
}

impl App {
    /// Tells the daemon that the caller has been shown how these jobs stand, so that no notice, and
    /// no line at their prompt, repeats it.
    fn shown<'a>(&mut self, jobs: impl IntoIterator<Item = &'a JobView>) {
        let is_an_agent = matches!(self.client.caller, Caller::Agent { .. });
        let receipt = Receipt::for_states(
            jobs.into_iter()
                .filter(|job| is_an_agent || job.has_ended()),
        );
        if !matches!(self.client.caller, Caller::User { terminal: None, .. }) && !receipt.is_empty()
        {
            // At worst it hears twice, which is no reason to fail.
            let _ = self.client.call(&Acknowledge { receipt });
        }
    }

    /// The period between two times that the caller has written.
    fn period(since: Option<&str>, until: Option<&str>) -> Result<Period> {
        // Looking up the time zone is slow, since it lists all of the system's zones.
        if since.or(until).is_none() {
            return Ok(Period::default());
        }
        mw_jobs::period::parse(since, until, &TimeZone::system(), Timestamp::now())
    }

    /// Prints a reply as JSON if that was asked for, and otherwise for a person.
    fn present<T: Serialize>(
        &self,
        reply: &T,
        for_a_person: impl FnOnce(&T) -> Outcome,
    ) -> Outcome {
        if self.json {
            print::json(reply)
        } else {
            for_a_person(reply)
        }
    }
}
