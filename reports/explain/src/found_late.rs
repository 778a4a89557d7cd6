//! Damage that a guard noticed some time after it was done. The stack is then not that of the faulty write.

use crate::subject::Subject;

pub(crate) struct Damage {
    /// The finding's `check`.
    check: &'static str,
    pub sentence: fn(&Subject) -> String,
    /// Stands under the source.
    pub label: &'static str,
    pub likely: &'static str,
}

const DAMAGES: &[Damage] = &[
    Damage {
        check: "heap-corruption",
        sentence: |s| format!("{} found the heap's records damaged{}", finder(s), s.message()),
        label: "the damage was noticed here",
        likely: "an earlier write went outside a heap block, or into a freed one. Run the program under vakt to find it.",
    },
    Damage {
        check: "stack-protector",
        sentence: |s| format!("a write went past the end of a local array of {}", s.who()),
        label: "the damage was noticed here, at the return",
        likely: "a string or a loop is longer than its array. Run the program under vakt to find the write.",
    },
    Damage {
        check: "fortify-source",
        sentence: |s| format!("{} was stopped from writing past the end of a buffer", finder(s)),
        label: "stopped in this call",
        likely: "the text or the length that the call was given is more than its destination has room for.",
    },
    Damage {
        check: "found-at-release",
        sentence: |s| format!("{} freed {}, and the bytes beside it had been overwritten", s.who(), s.thing()),
        label: "the damage was noticed here",
        likely: "an earlier write went just outside the block. KASAN would show where.",
    },
];

pub(crate) fn of(s: &Subject) -> Option<&'static Damage> {
    DAMAGES.iter().find(|damage| s.finding.check.as_deref() == Some(damage.check))
}

fn finder(s: &Subject) -> String {
    if s.site.frame.is_some() { s.actor() } else { "a function of the C library".to_owned() }
}
