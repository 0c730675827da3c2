//! The list of job tools, and finding one by its name.

use std::path::Path;
use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use mw_protocol::request::{DeliveryMode, Tool, ToolResult};
use mw_protocol::{Error, Result, words};
use mw_text::phrases;
use serde_json::Value;

use super::arguments::{
    self, JobControl, JobInput, JobList, JobOutput, JobRestart, JobStart, JobStop, JobUpdate,
    JobWait, Monitor, Queue, Stack,
};
use super::context::{Context, JobTool, JobTools};
use super::describe::{Definition, Describe};
use super::results::{ToolOutput, failure};
use super::spelling;
use crate::requester::Requester;

/// In the order in which a model is shown them.
static TOOLS: LazyLock<Vec<Registered>> = LazyLock::new(|| {
    vec![
        register::<JobStart>(),
        register::<Monitor>(),
        register::<JobList>(),
        register::<JobOutput>(),
        register::<JobWait>(),
        register::<JobInput>(),
        register::<JobStop>(),
        register::<JobRestart>(),
        register::<JobUpdate>(),
        register::<JobControl>(),
        register::<Queue>(),
        register::<Stack>(),
    ]
});

/// A [`JobTool`] without its type.
struct Registered {
    definition: Definition,
    run: for<'a> fn(&'a Value, &'a Context<'a>) -> BoxFuture<'a, Result<ToolOutput>>,
}

fn register<T: JobTool + Describe>() -> Registered {
    Registered {
        definition: T::definition(),
        run: |given, context| {
            Box::pin(async move { context.call(arguments::parse::<T>(given)?).await })
        },
    }
}

/// What a model is told about each job tool.
pub fn definitions() -> Vec<Definition> {
    TOOLS.iter().map(|tool| tool.definition.clone()).collect()
}

/// Answers another program's call of a job tool. A failure is a result too, worded so that the model
/// can correct itself. The pending notices are added, since such an agent may have no other way to get them.
pub async fn answer(tools: &JobTools, requester: &Requester, mut call: Tool) -> ToolResult {
    // Every tool takes this, so that a hook can tell a host's server which worktree its session has moved to.
    if let Some(directory) = spelling::take_directory(&mut call.arguments) {
        let process_env = &mut call.process_env;
        let in_the_home = Path::new(&directory)
            .strip_prefix("~")
            .ok()
            .zip(process_env.var("HOME"));
        let directory = in_the_home.map_or(directory.as_str().into(), |(rest, home)| {
            home.as_path().join(rest)
        });
        process_env.cwd = process_env.cwd.as_path().join(directory).into();
    }
    let context = Context {
        request_id: call.request_id,
        called_at: call.called_at,
        sandbox: call.sandbox,
        ..tools.context(requester, call.process_env).await
    };
    let output = match TOOLS.iter().find(|tool| tool.definition.name == call.name) {
        Some(tool) => {
            tracing::debug!("the job tool {} is called", call.name);
            match spelling::respell(&call.arguments, &tool.definition.schema) {
                Ok(arguments) => (tool.run)(&arguments, &context).await,
                Err(error) => Err(error),
            }
        }
        None => Err(unknown_tool(
            &call.name,
            TOOLS.iter().map(|tool| &tool.definition),
        )),
    };
    let mut result = output.map_or_else(|error| failure(&error), ToolResult::from);
    let bytes = result.text.len()
        + result
            .structured
            .as_ref()
            .map_or(0, |structured| structured.to_string().len());
    // If they cannot be marked as delivered, as on a full disk, they stay pending.
    if let Ok(delivery) = tools.notices.deliver(requester, DeliveryMode::Take, bytes) {
        result.text += &phrases::notices(&delivery);
        result.receipt.add(delivery.receipt());
    }
    result
}

/// The error for a tool that does not exist. It lists those that do.
pub fn unknown_tool<'a>(name: &str, known: impl Iterator<Item = &'a Definition>) -> Error {
    let names: Vec<&str> = known.map(|tool| tool.name).collect();
    Error::invalid(format!("there is no tool {}", words::quoted(name)))
        .hint(format!("the tools are: {}", names.join(", ")))
}
