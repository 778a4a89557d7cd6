//! `--track-leaks`: where the last pointer to a leaked block died.
//!
//! Counting references would be slow and easily fooled. Instead, each block has a note of the latest place at which
//! any pointer to it died in memory: it was overwritten, its block was freed, or its variable was left behind. For a
//! block that the search finds leaked, that is where it was lost. A note about a pointer that was not the last does no
//! harm, since a later one replaces it.
//!
//! A wrong line is worse than none. So the note is erased whenever a pointer may outlive it where its death cannot be
//! seen or told: in a register that will be read again, or in the frame of optimised code.

mod busy;
mod deaths;
mod events;
mod frames;
mod function;
mod instrument;
mod listing;
mod notes;
mod registers;
mod removed;
mod unwinding;
mod young;

pub use deaths::ThreadLosses;

use busy::Busy;
use function::Function;
use notes::{Cause, Note, Notes};
use removed::Removed;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};
use vakt_engine::{Process, lock};
use vakt_heap::Stacks;
use vakt_intercept::Hooks;
use vakt_ir::HelperId;
use vakt_report::LossSite;
use vakt_report::finding::Losing;
use vakt_symbols::{Module, NameSet};
use young::Ages;

/// What is done at the entry of a function of the C or C++ library.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    /// It overwrites as many bytes at its first argument as its third says. Memcheck does that in its place.
    Overwrites,
    /// It overwrites the pointer at its first argument.
    StoresPointer,
    /// It ends the element of a container that its second argument points to.
    RemovesElement,
    /// It ends those from its first argument up to its second.
    RemovesElements,
    Throws,
    /// It goes on with an exception after a frame's destructors have run.
    Resumes,
    Catches,
    Jumps,
}

const WATCHED: &[(Watch, &[&str])] = &[
    (Watch::Overwrites, &["memset", "memcpy", "memmove", "mempcpy"]),
    (Watch::Overwrites, &["__memset_chk", "__memcpy_chk", "__memmove_chk", "__mempcpy_chk"]),
    (Watch::StoresPointer, &["posix_memalign"]),
    (Watch::Throws, &["_Unwind_RaiseException", "_Unwind_ForcedUnwind", "_Unwind_Resume_or_Rethrow"]),
    (Watch::Resumes, &["_Unwind_Resume"]),
    (Watch::Catches, &["__cxa_begin_catch"]),
    (Watch::Jumps, &["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"]),
];

/// The templates by which containers end elements that are pointers: how their names begin, and a later part.
const WATCHED_TEMPLATES: &[(Watch, &str, &str)] = &[
    (Watch::RemovesElement, "_ZNSt16allocator_traitsISaIP", "E7destroyI"),
    (Watch::RemovesElements, "_ZSt8_DestroyIPP", "EvT_S"),
];

/// What libraries call the element's address in [`Watch::RemovesElement`]. Newer ones always inline that template.
const ELEMENT_PARAMETER: &str = "__p";

fn watch_of_template(name: &str) -> Option<Watch> {
    // A name with a dot is that of a copy whose arguments the optimiser has changed.
    let row = WATCHED_TEMPLATES.iter().find(|(_, start, part)| name.starts_with(start) && name.contains(part));
    row.filter(|_| !name.contains('.')).map(|&(watch, ..)| watch)
}

/// There are two to this power of [`Losses::departures`].
const DEPARTURE_BITS: u64 = 16;
/// The same for the starts of frames in [`Losses::flags`], and how many variables of a function can have one.
const FLAG_BITS: u64 = 20;
const MOST_FLAGGED: usize = 1 << 12;
/// Spreads frame pointers over those tables.
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;

/// Where a function does not hand back the address of a large result, it notes that as the departure of a frame that is
/// this much higher, which no frame is.
const RESULT_KEY: u64 = 1;

/// By start: the end, and the function if its variables can be followed.
type Functions = BTreeMap<u64, (u64, Option<Arc<Function>>)>;

/// The part that all threads share.
pub struct Losses {
    process: &'static Process,
    heap_range: Range<u64>,
    /// The shadow of a word that a destructor has left. A pointer that it forgot to free is still there.
    destroyed: u64,
    notes: Notes,
    removed: Removed,
    watched: Hooks<Watch>,
    functions: Mutex<Functions>,
    /// By a hash of the frame pointer: the statement by which that frame is leaving its function or a block, or 0.
    departures: Box<[AtomicU64]>,
    helper: HelperId,
    /// From a hash of the frame pointer on, for each [flagged](function::Local::is_flagged) variable: 1 while it lives.
    flags: Box<[AtomicU8]>,
    ages: Ages,
    busy: Busy,
}

impl Losses {
    /// Translated code calls `helper`, which is to call [`ThreadLosses::call`], and uses 16 bytes at `slot`.
    /// `destroyed` is the shadow of a defined byte whose object's destructor has run.
    pub fn new(process: &'static Process, helper: HelperId, slot: u16, destroyed: u8) -> Self {
        let heap_range = process.tool_heap().unwrap_or_default();
        Self {
            process,
            destroyed: u64::from_ne_bytes([destroyed; _]),
            notes: Notes::new(&heap_range),
            removed: Removed::default(),
            heap_range,
            watched: Hooks::default(),
            functions: Mutex::default(),
            departures: (0..1 << DEPARTURE_BITS).map(|_| AtomicU64::new(0)).collect(),
            helper,
            flags: (0..(1 << FLAG_BITS) + MOST_FLAGGED).map(|_| AtomicU8::new(0)).collect(),
            ages: Ages::at(slot),
            busy: Busy::new(),
        }
    }

    pub fn module_loaded(&self, module: &Module) {
        let rows = WATCHED.iter().flat_map(|&(watch, names)| names.iter().map(move |&name| (watch, name)));
        let (watches, names): (Vec<_>, Vec<_>) = rows.unzip();
        for (index, symbol) in module.functions_named(&NameSet::new(names)) {
            // Memcheck has a resolver answer with the address of its own second byte.
            self.watched.add(symbol.address + u64::from(symbol.is_ifunc), watches[index]);
        }
        for (_, start, _) in WATCHED_TEMPLATES.iter().filter(|_| !module.is_system_library()) {
            for symbol in module.functions_starting_with(start.as_bytes()) {
                if let Some(watch) = watch_of_template(&String::from_utf8_lossy(symbol.name())) {
                    self.removed.prepare();
                    self.watched.add(symbol.address, watch);
                }
            }
        }
    }

    pub fn module_unloaded(&self, module: &Module) {
        self.watched.forget(module);
        lock(&self.functions).retain(|start, _| !module.range().contains(start));
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        lock(&self.functions)
    }

    fn function_at(&self, pc: u64) -> Option<Arc<Function>> {
        let module =
            self.process.modules.find(pc).filter(|module| module.is_loaded() && !module.is_system_library())?;
        let mut functions = lock(&self.functions);
        if let Some((_, (_, function))) = functions.range(..=pc).next_back().filter(|(_, (end, _))| pc < *end) {
            return function.clone();
        }
        let code = module.function_at(pc).map(|symbol| symbol.address..symbol.address + symbol.size)?;
        let function = Function::study(self.process, &module, code.clone()).map(Arc::new);
        functions.insert(code.start, (code.end, function.clone()));
        function
    }

    fn departure(&self, frame_pointer: u64) -> &AtomicU64 {
        &self.departures[(frame_pointer.wrapping_mul(SCRAMBLE) >> (64 - DEPARTURE_BITS)) as usize]
    }

    fn flag(&self, frame_pointer: u64, local: usize) -> &AtomicU8 {
        &self.flags[(frame_pointer.wrapping_mul(SCRAMBLE) >> (64 - FLAG_BITS)) as usize + local]
    }

    /// Of the blocks with these starts, the note that was made or erased last.
    pub(crate) fn latest_note(&self, starts: &[u64]) -> Option<Note> {
        starts.iter().map(|&start| self.notes.read(start)).max_by_key(|&(time, _)| time)?.1
    }

    /// `None` if the note says nothing certain.
    pub(crate) fn describe(&self, note: Note, blocks: u64, stacks: &Stacks) -> Option<LossSite> {
        let mut stack = stacks.frames(note.stack).to_vec();
        let function = self.function_at(*stack.first()?);
        let local = note.local.and_then(|local| function.as_ref()?.locals.get(usize::from(local)));
        stack[0] = stack[0].wrapping_add_signed(note.distance.into());
        let how = match note.cause {
            Cause::Overwritten => Losing::Overwritten,
            Cause::Freed => Losing::OwnerFreed,
            Cause::Removed => Losing::Removed,
            Cause::Returned => Losing::Return,
            Cause::ScopeEnded if local.is_some_and(|local| local.declared == Some(stack[0])) => Losing::ScopeEnd,
            Cause::ScopeEnded => Losing::ScopeExit,
            Cause::Thrown => Losing::Exception,
            Cause::Jumped => Losing::LongJump,
            Cause::HandedBack => {
                stack.remove(0);
                *stack.first_mut()? -= 1;
                // An optimised caller may have kept it in a register for a while.
                self.function_at(stack[0])?;
                Losing::NotKept
            }
        };
        Some(LossSite { how, variable: local.map(|local| local.name.clone()), blocks, stack })
    }
}
