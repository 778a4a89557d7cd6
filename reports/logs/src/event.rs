//! What a reader gives.

use crate::lines::MAX_LINE;
use std::fmt;
use vakt_finding::Finding;

/// What a log holds, in the order in which it begins.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// It has no `summary` yet: that is the explainer's to write.
    Finding(Box<Finding>),
    Notice(Notice),
}

/// Something that the person who reads the findings should know about the log.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// The line with this number is the first to be longer than the limit.
    LongLine(u64),
    /// The line with this number is the first to hold bytes that are not text.
    NotText(u64),
    /// The checker itself failed, in these words.
    ToolFailed(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LongLine(line) => {
                write!(f, "line {line} is longer than {} MiB; such lines are read in pieces", MAX_LINE >> 20)
            }
            Self::NotText(line) => write!(f, "line {line} holds bytes that are not text; the text among them is read"),
            Self::ToolFailed(words) => write!(f, "the checker itself failed, so it may have missed errors: {words}"),
        }
    }
}
