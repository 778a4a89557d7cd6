//! The address space: who owns what, the program's memory, and its shadow.

pub mod arena;
pub mod layout;
pub mod maps;
mod pages;
pub mod program;
pub mod shadow;
