//! What the user types.

pub mod keys;
pub mod raw_mode;
pub mod row;
