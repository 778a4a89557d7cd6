//! Tells atomic loads and stores from plain ones. They are the same instructions, so the evidence lies elsewhere: the
//! header that the code came from, the variable's type, or the words on the source line.

use crate::Detector;
use crate::access::Conflict;
use crate::deliberate::is_locale_source;
use crate::history::Record;
use crate::instrument::Manner;
use crate::worker::Worker;
use rustc_hash::FxHashMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{Thread, lock};
use vakt_heap::StackId;
use vakt_report::finding::shorten;
use vakt_symbols::{Allocator, Type, code_addresses};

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
const LARGEST_SOURCE: u64 = 16 << 20;
/// Beside `atomic` in a name, these make it that of a store.
const STORING: [&str; 4] = ["store", "set", "clear", "write"];
const OTHER_STORES: [&str; 3] = ["__sync_lock_release", "write_once", "store_release"];
const OTHER_LOADS: [&str; 2] = ["read_once", "load_acquire"];

/// What is known of an instruction, from the least telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    Plain,
    /// Its line has some atomic operation.
    BesideAtomic,
    /// Its line has an atomic store.
    BesideStore,
    NoDebugInformation,
    InRuntime,
    Atomic,
}

#[derive(Default)]
pub struct Sources {
    by_instruction: FxHashMap<u64, Evidence>,
    files: FxHashMap<Arc<str>, Vec<String>>,
}

fn code_of(line: &str) -> &str {
    line.split("//").next().and_then(|code| code.split("/*").next()).unwrap_or("")
}

/// The names that are followed by an opening parenthesis.
fn called(code: &str) -> impl Iterator<Item = &str> {
    let before = code.match_indices('(').map(|(at, _)| code[..at].trim_end());
    before.filter_map(|text| text.rsplit(|one: char| !one.is_alphanumeric() && one != '_').next())
}

fn judge_name(name: &str) -> Evidence {
    let name = name.to_ascii_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    match name.contains("atomic") {
        true if has_any(&STORING) => Evidence::BesideStore,
        _ if has_any(&OTHER_STORES) => Evidence::BesideStore,
        is_atomic if is_atomic || has_any(&OTHER_LOADS) => Evidence::BesideAtomic,
        _ => Evidence::Plain,
    }
}

/// `at` counts from 0. Macros that the same file defines are looked through, once.
fn judge_line(lines: &[String], at: usize) -> Evidence {
    let is_pragma = |line: &&String| line.trim_start().starts_with('#') && line.contains("omp atomic");
    if let Some(pragma) = lines.iter().take(at + 1).skip(at.saturating_sub(1)).find(is_pragma) {
        return if pragma.contains("read") { Evidence::BesideAtomic } else { Evidence::BesideStore };
    }
    let body = |name: &str| {
        let defines =
            |line: &String| line.strip_prefix("#define ").is_some_and(|rest| called(rest).next() == Some(name));
        let start = name.chars().any(char::is_uppercase).then(|| lines.iter().position(defines)).flatten();
        let rest = &lines[start.unwrap_or(lines.len())..];
        &rest[..rest.iter().position(|line| !line.ends_with('\\')).map_or(rest.len(), |last| last + 1)]
    };
    let names = called(code_of(lines.get(at).map_or("", String::as_str)));
    let through = |name| body(name).iter().flat_map(|line| called(code_of(line))).chain([name]);
    names.flat_map(through).map(judge_name).max().unwrap_or(Evidence::Plain)
}

/// The standard libraries of C++ and Rust, and many projects, keep their atomics in such a file.
fn is_atomics_header(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    match name.rsplit_once('.').map_or("h", |(_, extension)| extension) {
        "rs" => path.ends_with("/sync/atomic.rs"),
        extension => extension.starts_with('h') && name.contains("atomic"),
    }
}

impl Sources {
    pub fn forget(&mut self, range: Range<u64>) {
        self.by_instruction.retain(|pc, _| !range.contains(pc));
    }

    fn lines(&mut self, path: Arc<str>) -> &[String] {
        self.files.entry(path).or_insert_with_key(|path| {
            let mut bytes = Vec::new();
            if std::fs::metadata(&**path).is_ok_and(|file| file.is_file()) {
                _ = std::fs::File::open(&**path).and_then(|file| file.take(LARGEST_SOURCE).read_to_end(&mut bytes));
            }
            String::from_utf8_lossy(&bytes).lines().map(|line| line.trim().to_owned()).collect()
        })
    }
}

fn holds_atomic(ty: &Arc<Type>, offset: u64) -> bool {
    ty.is_atomic
        || ty.element().is_some_and(|element| holds_atomic(element, offset % element.size.unwrap_or(1).max(1)))
        || ty.record().is_some_and(|record| {
            let mut members = record.members.iter().filter(|member| member.offset <= offset);
            members.any(|it| (offset - it.offset < it.size || it.size == 0) && holds_atomic(&it.ty, offset - it.offset))
        })
}

impl Detector {
    /// `touched` is an address that the instruction uses.
    fn evidence(&self, pc: u64, touched: Option<u64>) -> Evidence {
        let mut sources = lock(&self.sources);
        if let Some(&known) = sources.by_instruction.get(&pc) {
            return known;
        }
        let module = self.process.modules.find(pc);
        let soname = module.as_ref().and_then(|module| module.soname()).unwrap_or("");
        let described = module.as_ref().filter(|module| module.has_own_variables());
        let is_in_plain_part = || {
            let Some(function) = module.as_ref().and_then(|module| module.function_at(pc)) else { return false };
            let name = shorten(&vakt_symbols::demangle(&String::from_utf8_lossy(function.name())));
            PLAIN_PARTS.iter().any(|part| name.starts_with(part))
        };
        let evidence = match described.and_then(|module| module.source_lines(&[pc]).pop()?) {
            _ if RUNTIMES.iter().any(|name| soname.starts_with(name)) => Evidence::InRuntime,
            None if CXX_LIBRARIES.iter().any(|name| soname.starts_with(name)) && is_in_plain_part() => Evidence::Plain,
            None => Evidence::NoDebugInformation,
            Some((file, _)) if is_atomics_header(&file) => Evidence::Atomic,
            Some((file, _)) if is_locale_source(&file) => Evidence::InRuntime,
            Some((file, _)) if file.ends_with(".rs") => Evidence::Plain,
            Some(_) if touched.is_some_and(|address| self.is_atomic_global(address)) => Evidence::Atomic,
            Some((file, line)) => judge_line(sources.lines(file), (line as usize).saturating_sub(1)),
        };
        *sources.by_instruction.entry(pc).or_insert(evidence)
    }

    /// A runtime reuses its own structures on the strength of what it knows of its threads.
    pub fn is_within_runtime(&self, sites: [StackId; 2]) -> bool {
        let [Some(one), Some(other)] = sites.map(|site| self.site(site).1.first().copied()) else { return false };
        let are_both = |evidence| [one, other].iter().all(|&pc| self.evidence(pc, None) == evidence);
        are_both(Evidence::InRuntime)
            || are_both(Evidence::NoDebugInformation) && (self.is_peeking(one) || self.is_peeking(other))
    }

    fn is_atomic_global(&self, address: u64) -> bool {
        let module = self.process.modules.find(address).filter(|module| module.has_own_variables());
        let variable = module.and_then(|module| module.global_at(address));
        variable.is_some_and(|it| it.extent().is_some_and(|extent| holds_atomic(&it.ty, address - extent.start)))
    }

    fn is_atomic_in_heap(&self, address: u64) -> bool {
        let Some(block) = self.heap.blocks.block_at(address) else { return false };
        let allocated_at: Vec<_> = code_addresses(self.heap.stacks.frames(block.allocated.stack)).skip(1).collect();
        let allocator = [Allocator::Malloc, Allocator::New, Allocator::NewArray][block.family as usize];
        let described =
            vakt_symbols::Block { address: block.start, size: block.size, allocator, allocated_at: &allocated_at };
        let mut sources = lock(&self.sources);
        let found = self.process.modules.block_type(&described, &[], |frame| {
            sources.lines(frame.file.as_deref()?.into()).get((frame.line? as usize).checked_sub(1)?).cloned()
        });
        found.is_some_and(|it| (address - block.start).checked_sub(it.start).is_some_and(|at| holds_atomic(&it.ty, at)))
    }

    /// Whether an aligned access of at most eight bytes is surely atomic.
    pub fn is_atomic_access(&self, pc: u64, address: u64, manner: Manner) -> bool {
        match self.evidence(pc, Some(address)) {
            Evidence::BesideStore => manner.has(Manner::WRITES) && manner.has(Manner::MOVE),
            evidence => evidence == Evidence::Atomic,
        }
    }
}

impl Worker {
    /// Whether two accesses that are not ordered are those of an atomic after all.
    #[cold]
    pub fn is_synchronization(
        &self,
        thread: &Thread,
        address: u64,
        own: Record,
        other: Conflict,
        is_word: bool,
    ) -> bool {
        let (detector, Some(&other_pc)) = (self.detector, self.detector.site(other.site).1.first()) else {
            return false;
        };
        if !is_word {
            return false;
        }
        let sides =
            [(thread.pc(), own), (other_pc, other.record)].map(|(pc, record)| (detector.evidence(pc, None), record));
        let trusts_moves = detector.process.options.trust_plain_moves;
        let has_lone_load = sides.iter().any(|(_, record)| record.is_move() && !record.writes());
        let may_be_atomic = |&(evidence, record): &(Evidence, Record)| match evidence {
            Evidence::Plain => false,
            Evidence::BesideAtomic => !record.writes(),
            Evidence::NoDebugInformation => trusts_moves && (record.is_move() || record.may_publish() && has_lone_load),
            _ => true,
        };
        let is_sure = |&(evidence, record): &(Evidence, Record)| {
            evidence == Evidence::Atomic || evidence == Evidence::BesideStore && record.writes()
        };
        let is_new = || self.known_races.iter().all(|known| known.1 != other.site);
        sides.iter().all(may_be_atomic)
            || sides.iter().any(is_sure)
            || is_new() && (detector.is_atomic_global(address) || detector.is_atomic_in_heap(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_judged_by_what_they_call() {
        let cases = [
            ("#define PUBLISH(p) \\", Evidence::Plain),
            ("__atomic_store_n (p, 1, __ATOMIC_RELEASE)", Evidence::BesideStore),
            ("PUBLISH(&ready);", Evidence::BesideStore),
            ("slots[atomic_fetch_add(&next, 1)] = 7;", Evidence::BesideAtomic),
            ("not_atomic = f(1); // atomic_store(x)", Evidence::Plain),
            ("#pragma omp atomic write", Evidence::BesideStore),
            ("flag = 1;", Evidence::BesideStore),
            ("data = 2;", Evidence::Plain),
        ];
        let lines = cases.map(|case| case.0.to_owned());
        for (at, (line, expected)) in cases.into_iter().enumerate().skip(1) {
            assert_eq!(judge_line(&lines, at), expected, "{line}");
        }
        assert!(is_atomics_header("/usr/include/c++/12/atomic") && !is_atomics_header("/src/atomic_test.c"));
    }
}
