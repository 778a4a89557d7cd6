//! What the three programs share.

pub mod commands;
pub mod tools;
