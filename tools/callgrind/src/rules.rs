//! What the options say about each function.

use vakt_engine::Process;
use vakt_options::{Depth, wildcard_match};
use vakt_profiling::{Places, Segment, Segments};

/// It fits one word beside the count of the function's active calls, and is never 0.
#[derive(Clone, Copy)]
pub struct Rules(pub u32);

const FLAG_BITS: u32 = 6;
const CALLER_BITS: u32 = 9;

impl Rules {
    pub const SKIP: u32 = 1;
    pub const TOGGLE: u32 = 2;
    pub const DUMP_BEFORE: u32 = 4;
    pub const ZERO_BEFORE: u32 = 8;
    pub const DUMP_AFTER: u32 = 16;
    /// It lies in the dynamic linker.
    pub const LINKER: u32 = 32;
    /// The bits that say how many callers tell its calls apart.
    pub const CALLERS: u32 = ((1 << CALLER_BITS) - 1) << FLAG_BITS;
    /// Those that entering a function must look at.
    pub const UNUSUAL_ENTRY: u32 = Self::TOGGLE | Self::DUMP_BEFORE | Self::ZERO_BEFORE | Self::CALLERS;

    #[cold]
    pub fn of(process: &Process, segments: &Segments, entry: &Segment) -> Self {
        let (options, name) = (&process.options, std::cell::LazyCell::new(|| Places::symbol(process, segments, entry)));
        let matches =
            |pattern: &String| name.as_ref().is_some_and(|name| wildcard_match(pattern.as_bytes(), name.as_bytes()));
        let lists = [
            (Self::SKIP, &options.fn_skip),
            (Self::TOGGLE, &options.toggle_collect),
            (Self::DUMP_BEFORE, &options.dump_before),
            (Self::ZERO_BEFORE, &options.zero_before),
            (Self::DUMP_AFTER, &options.dump_after),
        ];
        let mut flags: u32 =
            lists.iter().filter(|(_, patterns)| patterns.iter().any(matches)).map(|(flag, _)| flag).sum();
        if entry.is_stub() && options.skip_plt {
            flags |= Self::SKIP;
        }
        if segments.module(entry).is_some_and(|module| module.soname().is_some_and(|name| name.starts_with("ld-"))) {
            flags |= Self::LINKER;
        }
        let depth = |own: &[Depth], usual| own.iter().rfind(|it| matches(&it.function)).map_or(usual, |it| it.levels);
        let callers = depth(&options.separate_callers_of, options.separate_callers).min((1 << CALLER_BITS) - 1);
        let levels =
            depth(&options.separate_recs_of, options.separate_recs).clamp(1, u32::MAX >> (FLAG_BITS + CALLER_BITS));
        Self((levels << CALLER_BITS | callers) << FLAG_BITS | flags)
    }

    #[inline(always)]
    pub fn has(self, any_of: u32) -> bool {
        self.0 & any_of != 0
    }

    #[inline(always)]
    pub fn only_skips(self) -> bool {
        self.0 & ((1 << FLAG_BITS) - 1) == Self::SKIP
    }

    pub fn callers(self) -> usize {
        ((self.0 & Self::CALLERS) >> FLAG_BITS) as usize
    }

    /// How many levels of its recursion are told apart.
    #[inline(always)]
    pub fn levels(self) -> u32 {
        self.0 >> (FLAG_BITS + CALLER_BITS)
    }
}
