//! What the three programs share.

pub mod commands;
pub mod run;
mod tools;
