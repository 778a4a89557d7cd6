//! The sorts of bug.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What sort of bug a finding is. `docs/findings.md` gives each one's meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    HeapBufferOverflow,
    StackBufferOverflow,
    GlobalBufferOverflow,
    HeapUseAfterFree,
    StackUseAfterReturn,
    StackUseAfterScope,
    DoubleFree,
    BadFree,
    AllocDeallocMismatch,
    BadAllocation,
    NullDereference,
    WildAccess,
    StackOverflow,
    UninitializedValue,
    Overlap,
    Leak,
    DataRace,
    LockOrder,
    ThreadApiMisuse,
    UndefinedBehavior,
    FatalSignal,
    #[default]
    Other,
}

impl Kind {
    pub const ALL: [Self; 22] = [
        Self::HeapBufferOverflow,
        Self::StackBufferOverflow,
        Self::GlobalBufferOverflow,
        Self::HeapUseAfterFree,
        Self::StackUseAfterReturn,
        Self::StackUseAfterScope,
        Self::DoubleFree,
        Self::BadFree,
        Self::AllocDeallocMismatch,
        Self::BadAllocation,
        Self::NullDereference,
        Self::WildAccess,
        Self::StackOverflow,
        Self::UninitializedValue,
        Self::Overlap,
        Self::Leak,
        Self::DataRace,
        Self::LockOrder,
        Self::ThreadApiMisuse,
        Self::UndefinedBehavior,
        Self::FatalSignal,
        Self::Other,
    ];

    /// The name in JSON and in a report's brackets.
    pub fn name(self) -> &'static str {
        match self {
            Self::HeapBufferOverflow => "heap-buffer-overflow",
            Self::StackBufferOverflow => "stack-buffer-overflow",
            Self::GlobalBufferOverflow => "global-buffer-overflow",
            Self::HeapUseAfterFree => "heap-use-after-free",
            Self::StackUseAfterReturn => "stack-use-after-return",
            Self::StackUseAfterScope => "stack-use-after-scope",
            Self::DoubleFree => "double-free",
            Self::BadFree => "bad-free",
            Self::AllocDeallocMismatch => "alloc-dealloc-mismatch",
            Self::BadAllocation => "bad-allocation",
            Self::NullDereference => "null-dereference",
            Self::WildAccess => "wild-access",
            Self::StackOverflow => "stack-overflow",
            Self::UninitializedValue => "uninitialized-value",
            Self::Overlap => "overlap",
            Self::Leak => "leak",
            Self::DataRace => "data-race",
            Self::LockOrder => "lock-order",
            Self::ThreadApiMisuse => "thread-api-misuse",
            Self::UndefinedBehavior => "undefined-behavior",
            Self::FatalSignal => "fatal-signal",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
