//! A command's output: its log on disk, its lines and their watches, and its cleaning into text.
//! Also the wording that all front ends share.

#![forbid(unsafe_code)]

mod clean;
pub mod lines;
pub mod log;
pub mod phrases;

pub use clean::*;
use mw_protocol::Size;

/// The size that a command's terminal has until someone resizes it.
pub const FIRST_SIZE: Size = Size {
    columns: 120,
    rows: 40,
};

/// The size of a terminal for output only. It is wide enough that programs do not wrap, yet not so wide that their rulers fill a model's context.
pub const WIDE_SIZE: Size = Size {
    columns: 200,
    rows: 50,
};
