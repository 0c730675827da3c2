//! What `mw` draws in a terminal: a conversation, the dashboard of jobs, and tables.

#![forbid(unsafe_code)]

pub mod answers;
pub mod chat;
pub mod dashboard;
mod input;
pub mod listing;
pub mod plain_view;
pub mod reports;
pub mod table;
pub mod timeline;
pub mod transcript;

pub use input::raw_mode::RawMode;
