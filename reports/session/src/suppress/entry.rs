//! One entry of a suppression file, and the frames that it is compared with.

use vakt_finding::Frame;
use vakt_options::{LeakKind, Set};

#[derive(Debug, PartialEq)]
pub(crate) enum Pattern {
    Function(String),
    Module(String),
    Source(String, Option<u32>),
    AnyFrames,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Suppression {
    pub name: String,
    /// `file:line`
    pub place: String,
    pub kind: String,
    pub argument: Option<String>,
    pub classes: Set<LeakKind>,
    pub frames: Vec<Pattern>,
    pub uses: u64,
    /// Of leaks, in the latest search.
    pub bytes: u64,
    pub blocks: u64,
}

/// A frame, with every name that the linker has for its function.
pub(crate) struct Call {
    pub frame: Frame,
    pub aliases: Vec<String>,
}
