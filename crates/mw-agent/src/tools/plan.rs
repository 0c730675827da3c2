//! The `plan` tool: a short list of steps, which the user sees.

use mw_jobs::tools::Describe;
use mw_protocol::agent::PlanStep;
use mw_protocol::{Error, words};
use schemars::JsonSchema;
use serde::Deserialize;

use super::tool::{Context, Output, Part, Tool};
use crate::error::ToolError;

const MAX_STEPS: usize = 20;
const MAX_STEP_CHARS: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    steps: Vec<PlanStep>,
}

impl Describe for Plan {
    const NAME: &str = "plan";
    const DESCRIPTION: &str = "Show the user your plan for a task of several steps. Give all the steps, each in a few words, and call it again \
        as they get done. Skip it for a simple task.";
    const IS_READ_ONLY: bool = true;
}

impl Tool for Plan {
    const IS_FOR_SUBAGENTS: bool = false;

    async fn run(mut self, _: &mut Context<'_>) -> Result<Output, ToolError> {
        if self.steps.len() > MAX_STEPS {
            return Err(
                Error::invalid(format!("a plan may have at most {MAX_STEPS} steps")).into(),
            );
        }
        for PlanStep { step, .. } in &mut self.steps {
            *step = words::one_line(&words::shorten(step.trim(), MAX_STEP_CHARS));
        }
        Ok(Output::of([
            Part::Text("The user sees this plan.\n".to_owned()),
            Part::Plan(self.steps),
        ]))
    }
}
