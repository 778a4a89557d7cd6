//! A phrase of a tool's, and what it tells.

use crate::report::Report;
use crate::token::Token;

#[derive(Clone, Copy)]
pub enum Action {
    /// Begins a report.
    Begin,
    /// Adds to the open report if this holds of it, and else begins one.
    BeginUnless(fn(&Report) -> bool),
    /// Adds to an open report.
    Add,
    /// Adds to an open report of any family.
    AddToAny,
    /// Adds to an open report, or else begins one whose first lines were cut off.
    AddOrResume,
    /// `==1234==`, which names the process for the rest of the line.
    Process,
}

pub struct Rule {
    /// A regular expression in which a space stands for any number of them, `{x}` captures a hexadecimal number with
    /// its `0x`, and `{n}` a decimal one, perhaps with commas.
    pub pattern: &'static str,
    pub action: Action,
    pub apply: Apply,
    /// How well the phrase suits a report, for when several processes write to one log with nothing to tell them apart.
    pub fit: fn(&Report, &Token<'_>) -> u8,
}

type Apply = fn(&mut Report, &Token<'_>);

impl Rule {
    pub const fn new(action: Action, pattern: &'static str, apply: Apply) -> Self {
        Self { pattern, action, apply, fit: |_, _| 0 }
    }

    pub const fn fitting(self, fit: fn(&Report, &Token<'_>) -> u8) -> Self {
        Self { fit, ..self }
    }
}

pub const fn begin(pattern: &'static str, apply: Apply) -> Rule {
    Rule::new(Action::Begin, pattern, apply)
}

pub const fn add(pattern: &'static str, apply: Apply) -> Rule {
    Rule::new(Action::Add, pattern, apply)
}

pub const fn resume(pattern: &'static str, apply: Apply) -> Rule {
    Rule::new(Action::AddOrResume, pattern, apply)
}
