//! Tells atomic loads and stores from plain ones. They are often the same instructions, so there are three answers.
//!
//! The binary speaks first: the standard library's header that the code came from, and the variable's type. Source may
//! settle what is still unknown, but only if it is the text that was compiled. What stays unknown is taken for atomic,
//! and the verdict admits that.

use crate::ThreadChecker;
use crate::deliberate::is_locale_source;
use crate::manner::Manner;
use crate::source_text::{Order, Reading, Text};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::lock;
use vakt_races::{Entry, Nature};
use vakt_report::finding::shorten;
use vakt_source::{Sources, Verified};
use vakt_symbols::{Allocator, Module, Type, code_addresses};

/// Libraries that exist to synchronize, with plain instructions and often with no debug information.
const RUNTIMES: [&str; 4] = ["libgomp.", "libomp.", "libiomp", "libtbb"];
/// Parts of a shared C++ library that have no atomics: strings, the nodes of lists and trees, and the output of streams.
const CXX_LIBRARIES: [&str; 2] = ["libstdc++.", "libc++."];
const PLAIN_PARTS: [&str; 9] = [
    "std::__cxx11::basic_string",
    "std::__1::basic_string",
    "std::__detail::_List_node_base",
    "std::_Rb_tree",
    "std::basic_streambuf::",
    "std::basic_filebuf::",
    "std::ostream::",
    "std::__ostream_insert",
    "std::__1::basic_ostream::",
];
/// Where the sources of the system's libraries lie.
const SYSTEM_SOURCES: [&str; 3] = ["/usr/include/", "/usr/lib/", "/rustc/"];

/// What is known of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Plain,
    /// With whether the code is the user's own.
    Unknown(bool),
    /// It belongs to a library that synchronizes with plain instructions.
    InRuntime,
    AtomicInSource,
    Atomic,
}

/// What two accesses with no order are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Race,
    Atomics,
    /// With the instruction of the user's that leaves it open.
    Unknown(Option<u64>),
}

pub struct Relaxed {
    pub path: String,
    pub line: u32,
    /// The order is surely this operation's own, and its file does not lean on fences.
    pub is_sure: bool,
}

#[derive(Default)]
pub struct Known {
    /// By the instruction, and whether it is asked about as a store.
    by_instruction: FxHashMap<(u64, bool), Evidence>,
    sources: Sources,
    /// The instructions about which the verdict has been told of a doubt.
    pub admitted: FxHashSet<u64>,
    /// Pairs of instructions that were taken for an atomic's, and have been looked into.
    pub excused: FxHashSet<[u64; 2]>,
    /// The addresses of the objects that have been reported as never set up.
    pub garbage: FxHashSet<u64>,
}

impl Known {
    pub fn new(options: &vakt_options::Options) -> Self {
        Self { sources: Sources::default().with_map(options.source_map.clone()), ..Self::default() }
    }

    pub fn forget(&mut self, range: Range<u64>) {
        self.by_instruction.retain(|(pc, _), _| !range.contains(pc));
        self.admitted.retain(|pc| !range.contains(pc));
        self.excused.retain(|pcs| !pcs.iter().any(|pc| range.contains(pc)));
    }
}

/// Those of the standard libraries of C++ and Rust.
fn is_atomics_header(path: &str) -> bool {
    let is_cxx = |name: &str| name.starts_with("atomic") || name.starts_with("__atomic");
    path.split_once("/include/c++/").is_some_and(|(_, rest)| rest.split('/').any(is_cxx))
        || path.ends_with("/core/src/sync/atomic.rs")
}

fn text<'a>(verified: &Verified<'a>) -> Text<'a> {
    let line_before = verified.other_line(verified.line - 1).unwrap_or("");
    Text { file: verified.whole_file(), line: verified.text, line_before, column: verified.column }
}

fn is_in_plain_part(module: &Module, pc: u64) -> bool {
    let Some(function) = module.function_at(pc) else { return false };
    let name = shorten(&vakt_symbols::demangle(&String::from_utf8_lossy(function.name())));
    PLAIN_PARTS.iter().any(|part| name.starts_with(part))
}

fn holds_atomic(ty: &Arc<Type>, offset: u64) -> bool {
    ty.is_atomic
        || ty.element().is_some_and(|element| holds_atomic(element, offset % element.size.unwrap_or(1).max(1)))
        || ty.record().is_some_and(|record| {
            let mut members = record.members.iter().filter(|member| member.offset <= offset);
            members.any(|it| (offset - it.offset < it.size || it.size == 0) && holds_atomic(&it.ty, offset - it.offset))
        })
}

impl ThreadChecker {
    /// `address` is one that the instruction uses.
    fn evidence(&self, pc: u64, is_store: bool, address: u64) -> Evidence {
        let known = &mut *lock(&self.evidence);
        let find = || self.find_evidence(&mut known.sources, pc, is_store, address);
        *known.by_instruction.entry((pc, is_store)).or_insert_with(find)
    }

    fn find_evidence(&self, sources: &mut Sources, pc: u64, is_store: bool, address: u64) -> Evidence {
        let Some(module) = self.process.modules.find(pc) else { return Evidence::Unknown(true) };
        let is_one_of = |names: &[&str]| module.soname().is_some_and(|own| names.iter().any(|it| own.starts_with(it)));
        if is_one_of(&RUNTIMES) {
            return Evidence::InRuntime;
        }
        let Some((file, _)) = module.has_own_variables().then(|| module.source_lines(&[pc]).pop()?).flatten() else {
            let is_plain = is_one_of(&CXX_LIBRARIES) && is_in_plain_part(&module, pc);
            return if is_plain { Evidence::Plain } else { Evidence::Unknown(!module.is_system_library()) };
        };
        let global = self.global_at(address);
        let unknown = Evidence::Unknown(!SYSTEM_SOURCES.iter().any(|folder| file.starts_with(folder)));
        match () {
            _ if is_atomics_header(&file) || global.as_ref().is_some_and(|global| global.1) => Evidence::Atomic,
            _ if is_locale_source(&file) => Evidence::InRuntime,
            // Rust has no atomics but those. A load from there may still have been folded into its user.
            _ if file.ends_with(".rs") => [Evidence::Unknown(false), Evidence::Plain][usize::from(is_store)],
            _ => {
                let name = global.as_ref().and_then(|global| global.0.rsplit("::").next());
                let read = |it: Verified| if is_store { text(&it).of_store() } else { text(&it).of_load(name) };
                match sources.verified_at(&module, pc).map(read) {
                    Some(Reading::Plain) => Evidence::Plain,
                    Some(Reading::Atomic) => Evidence::AtomicInSource,
                    Some(Reading::Unclear) | None => unknown,
                }
            }
        }
    }

    /// The variable's name, and whether its type is atomic there.
    fn global_at(&self, address: u64) -> Option<(String, bool)> {
        let variable = self.process.modules.find(address).filter(|it| it.has_own_variables())?.global_at(address)?;
        Some((variable.name.clone(), holds_atomic(&variable.ty, address - variable.extent()?.start)))
    }

    fn is_atomic_in_heap(&self, address: u64) -> bool {
        let Some(block) = self.heap.blocks.block_at(address) else { return false };
        let allocated_at: Vec<_> = code_addresses(self.heap.stacks.frames(block.allocated.stack)).skip(1).collect();
        let allocator = [Allocator::Malloc, Allocator::New, Allocator::NewArray][block.family as usize];
        let described =
            vakt_symbols::Block { address: block.start, size: block.size, allocator, allocated_at: &allocated_at };
        let found = self.process.modules.block_type(&described, &[], |_| None);
        found.is_some_and(|it| (address - block.start).checked_sub(it.start).is_some_and(|at| holds_atomic(&it.ty, at)))
    }

    /// How an aligned access of at most eight bytes is recorded, and whether it is surely an atomic's. Loads and locals
    /// are many, and are looked into only when they conflict, or when a store that is hot might wait in the queue.
    pub fn nature_of(&self, pc: u64, address: u64, manner: Manner) -> (Nature, bool) {
        let is_update = manner.has(Manner::UPDATE);
        let unsettled = if is_update { Nature::Update } else { Nature::Unknown };
        let is_local = manner.has(Manner::LOCAL);
        if is_local && (is_update || !manner.has(Manner::MAY_QUEUE)) || !manner.has(Manner::WRITES | Manner::UPDATE) {
            return (unsettled, false);
        }
        match self.evidence(pc + manner.store_distance(), true, address) {
            Evidence::Plain if !manner.has(Manner::BEFORE_FENCE) => (Nature::Plain, false),
            _ if is_local => (unsettled, false),
            Evidence::Plain | Evidence::Unknown(_) => (unsettled, false),
            Evidence::InRuntime => (Nature::Unknown, false),
            Evidence::AtomicInSource if is_update => (Nature::Update, true),
            Evidence::AtomicInSource | Evidence::Atomic => (Nature::Atomic, true),
        }
    }

    fn evidence_of(&self, side: Entry, address: u64) -> Evidence {
        match side.record.nature() {
            Nature::Plain => Evidence::Plain,
            Nature::Atomic => Evidence::Atomic,
            _ => self.evidence(self.detector.pc_of(side.site), side.record.writes(), address),
        }
    }

    #[cold]
    pub fn judge(&self, address: u64, sides: [Entry; 2]) -> Answer {
        let evidence = sides.map(|side| self.evidence_of(side, address));
        let is_sure = |evidence: &Evidence| matches!(evidence, Evidence::Atomic | Evidence::AtomicInSource);
        let loses_count = sides.iter().all(|side| side.record.nature() == Nature::Update);
        if sides.iter().any(|side| side.record.nature() == Nature::Plain) {
            return Answer::Race;
        }
        if evidence.iter().all(|it| *it == Evidence::Atomic || is_sure(it) && !loses_count)
            || self.global_at(address).is_some_and(|global| global.1)
            || self.is_atomic_in_heap(address)
        {
            return Answer::Atomics;
        }
        let doubted = (0..2).find(|&at| evidence[at] == Evidence::Unknown(true));
        let is_distrusted =
            doubted.is_some() && !self.process.options.trust_plain_moves && !evidence.iter().any(is_sure);
        if loses_count || is_distrusted || evidence.contains(&Evidence::Plain) {
            return Answer::Race;
        }
        Answer::Unknown(doubted.map(|at| self.detector.pc_of(sides[at].site)))
    }

    /// A runtime reuses its own structures on the strength of what it knows of its threads.
    pub fn is_within_runtime(&self, sides: [Entry; 2], address: u64) -> bool {
        let pcs = sides.map(|side| self.detector.pc_of(side.site));
        let [one, other] = pcs.map(|pc| self.evidence(pc, false, address));
        let synchronizes =
            |evidence, side: Entry| evidence == Evidence::InRuntime && side.record.nature() != Nature::Plain;
        let is_undescribed = |pc| self.process.modules.find(pc).is_some_and(|it| it.source_lines(&[pc]) == [None]);
        (one, other) == (Evidence::InRuntime, Evidence::InRuntime)
            || synchronizes(one, sides[0])
            || synchronizes(other, sides[1])
            || pcs.iter().any(|&pc| self.is_peeking(pc)) && pcs.into_iter().all(is_undescribed)
    }

    /// Where the user has written the instruction as a relaxed `operation`, which is a load or a store.
    pub fn relaxed_at(&self, pc: u64, operation: &str) -> Option<Relaxed> {
        let module = self.process.modules.find(pc).filter(|module| module.has_own_variables())?;
        let is_own = |file: &String| !SYSTEM_SOURCES.iter().any(|folder| file.starts_with(folder));
        let frame = module.symbolize(pc).into_iter().find(|frame| frame.file.as_ref().is_some_and(is_own))?;
        let known = &mut lock(&self.evidence);
        let verified = known.sources.verified(&module, &frame)?;
        let (order, has_fences) = (text(&verified).order_of(operation), verified.whole_file().contains("fence"));
        let is_sure = order == Order::Relaxed && !has_fences;
        (order != Order::Other).then_some(Relaxed { path: verified.path, line: verified.line, is_sure })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_standard_libraries_headers_are_trusted() {
        let known =
            ["/usr/include/c++/12/atomic", "/usr/include/c++/v1/__atomic/support.h", "/x/core/src/sync/atomic.rs"];
        let others = ["/src/diatomic.h", "/src/atomic.h", "/usr/include/c++/12/bits/shared_ptr_atomic.h"];
        assert_eq!(
            (known.map(super::is_atomics_header), others.map(super::is_atomics_header)),
            ([true; 3], [false; 3])
        );
    }
}
