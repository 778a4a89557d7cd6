//! Finds the variables that hold pointers, and follows them in order of how lasting they are: the program's globals,
//! the system's, mapped memory, each stack from its outermost frame inwards, and last the registers.

use super::paths::Paths;
use crate::memory::stack_pointer;
use crate::{Inspector, WORD, root_ranges};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Process, Snapshot};
use vakt_heap::leak::{Keepers, Link};
use vakt_symbols::{Module, Place, Registers, Variable, demangle};

/// Thread-local variables lie this close to the thread pointer.
const THREAD_LOCAL_REACH: u64 = 64 << 10;
const MOST_FRAMES: usize = 10_000;

/// A variable, or memory of which no variable is known.
pub(super) struct Root {
    pub name: String,
    pub place: String,
    /// The same in each search of a run.
    pub key: String,
    extent: Range<u64>,
    variable: Option<Variable>,
}

impl Root {
    fn unnamed(name: String) -> Self {
        Self { key: name.clone(), name, place: String::new(), extent: 0..0, variable: None }
    }

    fn of_variable(variable: Variable, place: String) -> Self {
        let (name, extent) = (variable.name.clone(), variable.extent().unwrap_or_default());
        Self { key: format!("{name} {place} {}", extent.start), name, place, extent, variable: Some(variable) }
    }

    fn in_module(module: &Arc<Module>, address: u64) -> Self {
        if let Some(variable) = module.has_own_variables().then(|| module.global_at(address)).flatten() {
            let file = variable.declared.file.as_deref().and_then(|path| path.rsplit('/').next());
            let place = file.zip(variable.declared.line).map(|(file, line)| format!("{file}:{line}"));
            return Self::of_variable(variable, place.unwrap_or_default());
        }
        let place = module.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let Some(symbol) = module.data_at(address) else { return Self::unnamed(format!("unnamed data of {place}")) };
        let name = demangle(&String::from_utf8_lossy(symbol.name())).into_owned();
        let extent = symbol.address..symbol.address + symbol.size;
        Self { key: format!("{name} {}", symbol.address), name, place, extent, variable: None }
    }
}

struct Search<'s, 'm> {
    keepers: &'s mut Keepers<'m, Inspector<'m>>,
    paths: &'s mut Paths,
    roots: Vec<Root>,
    /// The path of each root itself.
    root_paths: Vec<u32>,
    /// This round's roots.
    by_key: FxHashMap<String, u32>,
}

impl Search<'_, '_> {
    fn number(&mut self, root: Root) -> u32 {
        *self.by_key.entry(root.key.clone()).or_insert_with(|| {
            let ty = root.variable.as_ref().map(|variable| (variable.ty.clone(), variable.module.clone()));
            self.root_paths.push(self.paths.of_variable(&root.name, ty));
            self.roots.push(root);
            self.roots.len() as u32 - 1
        })
    }

    fn hold(&mut self, root: u32, offset: Option<u64>, pointer: u64) {
        let link = Link { path: self.root_paths[root as usize], offset, room: 0 };
        self.keepers.hold(root, pointer, || self.paths.extend(link));
    }

    /// `root_at` is asked only about words that hold pointers.
    fn scan(&mut self, mut range: Range<u64>, root_at: impl Fn(u64) -> Root) {
        let mut latest = None;
        while let Some((address, pointer)) = self.keepers.next_pointer(&mut range) {
            let same = latest.filter(|&root: &u32| self.roots[root as usize].extent.contains(&address));
            let root = *latest.insert(same.unwrap_or_else(|| self.number(root_at(address))));
            self.hold(root, address.checked_sub(self.roots[root as usize].extent.start), pointer);
        }
    }

    fn scan_unnamed(&mut self, range: Range<u64>, name: &str) {
        self.scan(range.clone(), |_| Root { extent: range.clone(), ..Root::unnamed(name.to_owned()) });
    }

    fn end_round(&mut self) {
        self.keepers.end_round(|link| self.paths.extend(link));
        self.by_key.clear();
    }

    fn follow_locals(&mut self, process: &Process, thread: &Snapshot, names_thread: bool) {
        let read = |address| process.memory().word(address);
        let registers = Registers::from_machine_order(thread.general);
        for frame in process.modules.call_frames(thread.pc, registers, read, MOST_FRAMES).iter().rev() {
            let locals = process.modules.locals(frame, read).into_iter();
            for local in locals.filter(|local| local.in_scope && !local.is_static) {
                let function = local.declared.function.as_deref().map(vakt_report::finding::shorten);
                let of_thread = if names_thread { format!(", thread {}", thread.number) } else { String::new() };
                let place = format!("local of {}{of_thread}", function.as_deref().unwrap_or("a function"));
                let root = || Root::of_variable(local.clone(), place.clone());
                self.scan(local.extent().unwrap_or_default(), |_| root());
                let Place::Parts(parts) = &local.place else { continue };
                for part in parts {
                    if part.size == WORD && self.keepers.is_open(part.value) {
                        let number = self.number(root());
                        self.hold(number, Some(part.offset), part.value);
                    }
                }
            }
            self.end_round();
        }
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Gives the roots in the order of their numbers.
pub(super) fn follow_all<'m>(
    process: &Process,
    keepers: &mut Keepers<'m, Inspector<'m>>,
    paths: &mut Paths,
) -> Vec<Root> {
    let mut search = Search { keepers, paths, roots: Vec::new(), root_paths: Vec::new(), by_key: FxHashMap::default() };
    let mut threads = process.snapshots();
    threads.sort_by_key(|thread| thread.number);
    let (ranges, modules) = (root_ranges(process, &threads), process.modules.loaded());
    // What a round has followed is closed to later ones, so reading a word again changes nothing.
    for is_system in [false, true] {
        for module in modules.iter().filter(|module| module.is_system_library() == is_system) {
            for range in &ranges {
                search.scan(overlap(range, &module.range()), |address| Root::in_module(module, address));
            }
        }
        search.end_round();
    }
    let is_stack = |range: &Range<u64>| threads.iter().any(|thread| !overlap(range, &thread.stack).is_empty());
    for thread in &threads {
        let mut near = thread.thread_pointer.saturating_sub(THREAD_LOCAL_REACH)..thread.thread_pointer;
        if (near.start..near.end).contains(&thread.stack.end) {
            near.start = thread.stack.end;
        }
        for range in ranges.iter().filter(|range| range.contains(&thread.thread_pointer)) {
            search.scan_unnamed(overlap(range, &near), &format!("thread-local variables of thread {}", thread.number));
        }
    }
    search.end_round();
    for range in ranges.iter().filter(|range| !is_stack(range)) {
        search.scan_unnamed(range.clone(), "mapped memory");
    }
    search.end_round();
    for thread in &threads {
        search.follow_locals(process, thread, threads.len() > 1);
    }
    for thread in &threads {
        let name = format!("the stack and registers of thread {}", thread.number);
        let stack = stack_pointer(thread).saturating_sub(MACHINE.red_zone.into())..thread.stack.end;
        ranges.iter().for_each(|range| search.scan_unnamed(overlap(range, &overlap(&stack, &thread.stack)), &name));
        for value in MACHINE.general.indexes().map(|cell| thread.general[cell]) {
            if search.keepers.is_open(value) {
                let root = search.number(Root::unnamed(name.clone()));
                search.hold(root, None, value);
            }
        }
        search.end_round();
    }
    ranges.into_iter().for_each(|range| search.scan_unnamed(range, "mapped memory"));
    search.end_round();
    search.roots
}
