//! The job tools that models call. Each is defined once, for our own agent and for MCP.

pub mod arguments;
mod calls;
mod context;
mod definitions;
mod describe;
mod reading;
mod registry;
mod results;
pub mod spelling;
mod stack;
mod steering;
mod waiting;

pub use context::{Context, JobTool, JobTools};
pub use definitions::INSTRUCTIONS;
pub use describe::{Definition, Describe, schema_of};
pub use registry::{answer, definitions, unknown_tool};
pub use results::{About, ToolOutput, failure, slim};
pub use stack::ApprovedUp;
