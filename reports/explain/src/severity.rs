//! How much a finding matters.

use vakt_finding::{Finding, LeakClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    /// A possible leak.
    Warning,
    /// Memory that was still reachable.
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

pub fn severity(finding: &Finding) -> Severity {
    match finding.leak.as_ref().map(|leak| leak.class) {
        Some(LeakClass::Possible) => Severity::Warning,
        Some(LeakClass::Reachable) => Severity::Note,
        _ => Severity::Error,
    }
}
