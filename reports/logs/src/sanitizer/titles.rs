//! The sanitizers' names for errors.

use vakt_finding::Kind;

/// The start of a headline or summary, and the kind that it means.
const TITLES: &[(&str, Kind)] = &[
    ("heap-buffer-overflow", Kind::HeapBufferOverflow),
    ("allocation-tail-overwritten", Kind::HeapBufferOverflow),
    ("stack-buffer-overflow", Kind::StackBufferOverflow),
    ("stack-buffer-underflow", Kind::StackBufferOverflow),
    ("dynamic-stack-buffer-overflow", Kind::StackBufferOverflow),
    ("global-buffer-overflow", Kind::GlobalBufferOverflow),
    ("global-overflow", Kind::GlobalBufferOverflow),
    ("heap-use-after-free", Kind::HeapUseAfterFree),
    ("use-after-free", Kind::HeapUseAfterFree),
    ("stack-use-after-return", Kind::StackUseAfterReturn),
    ("stack-use-after-scope", Kind::StackUseAfterScope),
    ("use-after-scope", Kind::StackUseAfterScope),
    ("attempting double-free", Kind::DoubleFree),
    ("double-free", Kind::DoubleFree),
    ("attempting free", Kind::BadFree),
    ("bad-free", Kind::BadFree),
    ("invalid-free", Kind::BadFree),
    ("alloc-dealloc-mismatch", Kind::AllocDeallocMismatch),
    ("new-delete-type-mismatch", Kind::AllocDeallocMismatch),
    ("free-size-mismatch", Kind::AllocDeallocMismatch),
    ("requested allocation size", Kind::BadAllocation),
    ("allocation-size-too-big", Kind::BadAllocation),
    ("calloc", Kind::BadAllocation),
    ("reallocarray", Kind::BadAllocation),
    ("pvalloc", Kind::BadAllocation),
    ("invalid alignment", Kind::BadAllocation),
    ("invalid allocation alignment", Kind::BadAllocation),
    ("invalid-aligned-alloc-alignment", Kind::BadAllocation),
    ("invalid-allocation-alignment", Kind::BadAllocation),
    ("invalid-posix-memalign-alignment", Kind::BadAllocation),
    ("allocator is out of memory", Kind::BadAllocation),
    ("out of memory", Kind::BadAllocation),
    ("out-of-memory", Kind::BadAllocation),
    ("SEGV", Kind::WildAccess),
    ("access-violation", Kind::WildAccess),
    ("stack-overflow", Kind::StackOverflow),
    ("use-of-uninitialized-value", Kind::UninitializedValue),
    ("detected memory leaks", Kind::Leak),
    ("data race", Kind::DataRace),
    ("Swift access race", Kind::DataRace),
    ("race on", Kind::DataRace),
    ("lock-order-inversion", Kind::LockOrder),
    ("thread leak", Kind::ThreadApiMisuse),
    ("destroy of a locked mutex", Kind::ThreadApiMisuse),
    ("double lock of a mutex", Kind::ThreadApiMisuse),
    ("use of an invalid mutex", Kind::ThreadApiMisuse),
    ("unlock of an unlocked mutex", Kind::ThreadApiMisuse),
    ("read lock of a write locked mutex", Kind::ThreadApiMisuse),
    ("read unlock of a write locked mutex", Kind::ThreadApiMisuse),
    ("undefined-behavior", Kind::UndefinedBehavior),
    ("ABRT", Kind::FatalSignal),
    ("BUS", Kind::FatalSignal),
    ("FPE", Kind::FatalSignal),
    ("ILL", Kind::FatalSignal),
    ("TRAP", Kind::FatalSignal),
    ("deadly signal", Kind::FatalSignal),
];

/// The kind that the words after a tool's name mean, and the title in them.
pub fn classify(words: &str) -> (Kind, &str) {
    if let Some(&(title, kind)) = TITLES.iter().find(|(title, _)| words.starts_with(title)) {
        return (kind, title);
    }
    let first = words.split([' ', ':']).next().unwrap_or_default();
    match first {
        _ if first.ends_with("-param-overlap") => (Kind::Overlap, first),
        _ if words.contains("byte(s) leaked") => (Kind::Leak, "detected memory leaks"),
        _ if first.contains('-') && !words.starts_with("signal") => (Kind::Other, first),
        _ => (Kind::Other, words.split(['(', ':']).next().unwrap_or_default().trim_end_matches([' ', '.'])),
    }
}
