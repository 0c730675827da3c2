//! Our agent's tools: the job tools that every agent gets, behind the permission mode, and its own.

mod delegate;
mod files;
mod foreground;
mod foreign;
mod jobs;
mod known_files;
mod near_miss;
mod plan;
mod shell;
mod stack;
mod tool;

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use mw_jobs::tools::arguments::{
    self, JobControl, JobInput, JobList, JobOutput, JobRestart, JobStop, JobUpdate, JobWait,
    Monitor, Queue, Stack,
};
use mw_jobs::tools::spelling::respell;
use mw_jobs::tools::{Definition, unknown_tool};
use mw_protocol::agent::ToolCall;
use mw_protocol::{Error, words};
use serde_json::Value;

use self::tool::Tool;
pub use self::tool::{Context, Output, Part};
use crate::error::ToolError;

/// In the order in which a model is shown them.
static TOOLS: LazyLock<Vec<Registered>> = LazyLock::new(|| {
    vec![
        register::<shell::Shell>(),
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
        register::<files::ReadFile>(),
        register::<files::WriteFile>(),
        register::<files::EditFile>(),
        register::<delegate::Subagent>(),
        register::<plan::Plan>(),
    ]
});

/// A [`Tool`] without its type.
struct Registered {
    definition: Definition,
    is_for_subagents: bool,
    run: for<'a> fn(&'a Value, &'a mut Context<'_>) -> BoxFuture<'a, Result<Output, ToolError>>,
}

fn register<T: Tool>() -> Registered {
    let mut definition = T::definition();
    // A line is judged for the shell's directory, so it must run there.
    if let Some(properties) = definition.schema["properties"].as_object_mut() {
        properties.shift_remove("cwd");
    }
    Registered {
        definition,
        is_for_subagents: T::IS_FOR_SUBAGENTS,
        run: |given, context| {
            Box::pin(async move { arguments::parse::<T>(given)?.run(context).await })
        },
    }
}

fn find(name: &str) -> Option<&'static Registered> {
    TOOLS.iter().find(|tool| tool.definition.name == name)
}

/// The tools that a conversation's model is offered.
pub fn definitions(is_a_subagent: bool) -> impl Iterator<Item = &'static Definition> {
    TOOLS
        .iter()
        .filter(move |tool| tool.is_for_subagents || !is_a_subagent)
        .map(|tool| &tool.definition)
}

/// Whether undo needs its snapshot before this call runs.
pub fn may_change_files(call: &ToolCall) -> bool {
    find(&call.tool).is_none_or(|tool| !tool.definition.read_only)
}

/// What a person is shown of a call: its main argument.
pub fn summary(call: &ToolCall) -> String {
    let Some(tool) = find(&call.tool) else {
        return words::shorten(&call.arguments.to_string(), 2000);
    };
    let respelt = respell(&call.arguments, &tool.definition.schema).ok();
    let text = |name: &str| match respelt.as_ref().unwrap_or(&call.arguments).get(name)? {
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(
            items
                .iter()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>()
                .join(" "),
        ),
        _ => None,
    };
    words::shorten(
        &["command", "path", "id", "ids", "task", "action"]
            .into_iter()
            .find_map(text)
            .unwrap_or_default(),
        2000,
    )
}

/// Runs a call. A failure is an output too, worded so that the model can correct itself.
pub async fn call(context: &mut Context<'_>, call: &ToolCall) -> Output {
    dispatch(context, call).await.unwrap_or_else(|error| {
        if let ToolError::Refused(_) = error {
            tracing::debug!("{} is refused its call", context.session.id());
        }
        error.into()
    })
}

async fn dispatch(context: &mut Context<'_>, call: &ToolCall) -> Result<Output, ToolError> {
    if call.arguments.is_string() {
        let error = Error::invalid(
            "the arguments were not valid JSON, or were cut off, so nothing was run",
        );
        return Err(error.hint("send the call again").into());
    }
    if let Some(offered) = context
        .offered
        .iter()
        .find(|offered| offered.name == call.tool)
    {
        tracing::debug!(
            "{} calls a tool of {}",
            context.session.id(),
            offered.server.name
        );
        return foreign::call(context, offered, &call.arguments).await;
    }
    let is_a_subagent = context.requester.conversation()?.parent.is_some();
    let tool = find(&call.tool)
        .filter(|tool| tool.is_for_subagents || !is_a_subagent)
        .ok_or_else(|| unknown_tool(&call.tool, definitions(is_a_subagent)))?;
    tracing::debug!("{} calls {}", context.session.id(), tool.definition.name);
    (tool.run)(&respell(&call.arguments, &tool.definition.schema)?, context).await
}
