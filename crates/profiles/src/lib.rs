//! The profilers' files, in Valgrind's formats: a model of each, its writer, its reader, and the views of it.
#![forbid(unsafe_code)]

pub mod costs;
pub mod heap;
mod words;

pub use words::percent;
