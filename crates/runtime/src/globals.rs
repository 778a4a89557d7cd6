//! Global variables: each source file's constructor hands over a table of them.

use crate::arena::lock;
use crate::linked::LINKED;
use crate::settings::flags;
use crate::sys::PAGE;
use crate::{program, report, shadow};
use std::ops::Range;
use std::sync::Mutex;
use vakt_finding::{Address, Element, Frame, Object, Storage};

#[derive(Clone, Copy)]
#[repr(C)]
struct Global {
    start: u64,
    size: u64,
    size_with_guard: u64,
    name: u64,
    source_file: u64,
    has_constructor: u64,
    location: u64,
    /// A byte that all definitions of this name share. 0 and -1 mean that there is none.
    indicator: u64,
}

const RECORD: u64 = size_of::<Global>() as u64;
/// An address farther than this from every global is not blamed on one.
const REACH: u64 = 4096;

struct Registry {
    tables: Vec<Range<u64>>,
    /// Those with a constructor that has not run, while the order of construction is checked.
    waiting: Vec<Global>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { tables: Vec::new(), waiting: Vec::new() });

pub fn lock_for_fork() -> impl Sized {
    lock(&REGISTRY)
}

pub fn guard_sections() {
    LINKED
        .guards
        .iter()
        .filter(|_| flags().report_globals)
        .for_each(|&[start, end]| shadow::fill(start..end, shadow::GLOBAL_GUARD));
}

/// The linker leaves zeros where it dropped a variable.
fn entries(table: &Range<u64>) -> impl Iterator<Item = Global> + use<> {
    table.clone().step_by(RECORD as usize).map(program::load::<Global>).filter(|global| global.start != 0)
}

impl Global {
    fn extent(&self) -> Range<u64> {
        self.start..self.start + self.size_with_guard
    }

    fn guard(&self) {
        if flags().poison_partial {
            shadow::end_object_at(self.start + self.size);
        }
        shadow::fill(shadow::up(self.start + self.size)..self.extent().end, shadow::GLOBAL_GUARD);
    }

    /// The granule before a global is as a rule its neighbour's guard zone. But clang puts the names of types for its
    /// other checks before a file's first constant. Only the runtime reads those, so they can serve as one.
    fn type_name_before(&self) -> Option<u64> {
        const MOST_PADDING: usize = 33;
        let before = || (self.start / PAGE * PAGE..self.start).rev();
        let is_quote = |address: &u64| program::load::<u8>(*address) == b'\'';
        let closing =
            before().take(MOST_PADDING).find(|&address| program::load::<u8>(address) != 0).filter(is_quote)?;
        let is_text = |address: &u64| program::load::<u8>(*address) >= b' ';
        let opening = before().skip_while(|&address| address >= closing).take_while(is_text).filter(is_quote).last()?;
        let header = opening.checked_sub(4).filter(|header| header / PAGE == self.start / PAGE)?;
        let granule = self.start - shadow::GRANULE;
        (matches!(program::load::<u16>(header), 0 | 1 | u16::MAX) && header <= granule).then_some(granule)
    }

    fn indicator(&self) -> Option<u64> {
        Some(self.indicator).filter(|&address| address != 0 && address != u64::MAX)
    }

    fn is_same_name(&self, other: &Self) -> bool {
        self.indicator == other.indicator && (self.indicator().is_some() || self.start == other.start)
    }

    fn literal(&self) -> Option<String> {
        let name = program::bytes(self.name);
        let is_literal = [&b"*.LC"[..], b"<string literal>", b".str"].iter().any(|prefix| name.starts_with(prefix));
        let length = next!(strnlen(self.start, self.size));
        (is_literal && length + 1 == self.size).then(|| program::text(self.start))
    }

    fn to_object(self) -> Object {
        let mut object = Object {
            storage: Some(Storage::Global),
            address: Some(Address(self.start)),
            size: Some(self.size),
            literal: self.literal(),
            ..Object::default()
        };
        if object.literal.is_some() {
            object.type_name = Some(format!("char[{}]", self.size));
            object.element = Some(Element { size: 1, type_name: Some("char".into()), ..Element::default() });
            return object;
        }
        object.name = Some(vakt_symbols::demangle(&program::text(self.name)).into_owned());
        object.declared = (self.location != 0).then(|| {
            let (file, line) = (program::text(program::load(self.location)), program::load(self.location + 8));
            Frame { file: Some(file), line: Some(line), ..Frame::default() }
        });
        object
    }
}

fn register(table: Range<u64>) {
    if !flags().report_globals {
        return;
    }
    let (mut clashes, mut misplaced) = (Vec::new(), Vec::new());
    let mut locked = lock(&REGISTRY);
    let registry = &mut *locked.value;
    for global in entries(&table) {
        // Another module's definition, which was compiled without the checks, has taken its place.
        if !global.start.is_multiple_of(shadow::GRANULE) {
            misplaced.extend((flags().detect_odr_violation > 0).then_some(global));
            continue;
        }
        let is_repeat = match global.indicator() {
            Some(indicator) => program::load::<u8>(indicator) != 0,
            None => global.indicator == 0 && shadow::get(global.start) | shadow::get(global.extent().end - 1) != 0,
        };
        let level = flags().detect_odr_violation;
        let clashes_with = |other: &Global| other.is_same_name(&global) && (level > 1 || other.size != global.size);
        if is_repeat && level > 0 {
            clashes.extend(registry.tables.iter().flat_map(entries).find(clashes_with).map(|other| [other, global]));
        }
        global.indicator().into_iter().for_each(|indicator| program::store(indicator, 1u8));
        global.guard();
        if global.has_constructor != 0 && flags().check_initialization_order {
            registry.waiting.push(global);
        }
    }
    let unguarded = entries(&table).filter(|global| shadow::get(global.start - 1) == 0);
    unguarded
        .filter_map(|global| global.type_name_before())
        .for_each(|granule| shadow::set(granule, shadow::GLOBAL_GUARD));
    // The table lies among the globals, and only the runtime reads it.
    shadow::fill(table.clone(), shadow::GLOBAL_GUARD);
    registry.tables.push(table);
    drop(locked);
    for global in misplaced {
        let (name, file) = (program::text(global.name), program::text(global.source_file));
        if !report::is_suppressed_by_name("odr_violation", &name) {
            report::other(
                "odr-violation",
                format!("{name} is defined in {file}, and with another alignment elsewhere"),
            );
        }
    }
    for pair in clashes {
        let [first, second] =
            pair.map(|global| format!("{} bytes in {}", global.size, program::text(global.source_file)));
        let name = program::text(pair[0].name);
        if !report::is_suppressed_by_name("odr_violation", &name) {
            let ranges = pair.map(|global| [global.start, global.size]);
            report::other_about("odr-violation", format!("{name} has {first}, and {second}"), Some(ranges));
        }
    }
}

fn unregister(table: Range<u64>) {
    let registry = &mut *lock(&REGISTRY).value;
    if let Some(at) = registry.tables.iter().rposition(|known| *known == table) {
        registry.tables.remove(at);
    }
    shadow::fill(table.clone(), 0);
    for global in entries(&table) {
        shadow::fill(global.type_name_before().unwrap_or(global.start)..global.extent().end, 0);
        global.indicator().into_iter().for_each(|indicator| program::store(indicator, 0u8));
        registry.waiting.retain(|waiting| waiting.start != global.start);
    }
}

fn allow(waiting: &[Global]) {
    for global in waiting {
        shadow::fill(global.extent(), 0);
        global.guard();
    }
}

/// The strict check holds a constructor to its own file's globals. One that another thread or a library that is opened
/// later runs may use any.
pub fn relax_order() {
    if flags().strict_init_order {
        allow(&std::mem::take(&mut lock(&REGISTRY).value.waiting));
    }
}

/// The globals that an access at this address may have been meant for.
pub fn around(address: u64) -> Vec<Object> {
    let is_near =
        |global: &Global| global.start.saturating_sub(REACH) <= address && address < global.extent().end + REACH;
    let near: Vec<_> = lock(&REGISTRY).value.tables.iter().flat_map(entries).filter(is_near).collect();
    // The compiler stores the file's name for its own messages.
    let is_file_name = |global: &Global| global.literal().is_some_and(|text| text == program::text(global.source_file));
    near.into_iter().filter(|global| !is_file_name(global)).map(Global::to_object).collect()
}

export! {
    fn __asan_register_globals(table: u64, count: u64) {
        register(table..table + count * RECORD);
    }

    fn __asan_unregister_globals(table: u64, count: u64) {
        unregister(table..table + count * RECORD);
    }

    /// Every object file of a module makes this call, with the table of the whole module.
    fn __asan_register_elf_globals(is_done: u64, start: u64, end: u64) {
        if program::load::<u64>(is_done) == 0 {
            program::store(is_done, 1u64);
            register(start..end);
        }
    }

    fn __asan_unregister_elf_globals(is_done: u64, start: u64, end: u64) {
        if program::load::<u64>(is_done) != 0 {
            program::store(is_done, 0u64);
            unregister(start..end);
        }
    }

    fn __asan_before_dynamic_init(source_file: u64) {
        let waiting = &mut lock(&REGISTRY).value.waiting;
        if !flags().strict_init_order {
            waiting.retain(|global| global.source_file != source_file);
        }
        for global in waiting.iter().filter(|global| global.source_file != source_file) {
            shadow::fill(global.extent(), shadow::NOT_CONSTRUCTED);
        }
    }

    fn __asan_after_dynamic_init() {
        allow(&lock(&REGISTRY).value.waiting);
    }
}
