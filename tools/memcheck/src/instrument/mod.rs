//! The code that is added to the program's.

mod fast;
mod frames;
mod full;
mod stand_ins;
mod trace;

pub use trace::improve as improve_trace;

use crate::Memcheck;
use crate::hooks::Hook;
use crate::registers::{self, RED_ZONE_TOP};
use crate::worker::helper;
use stand_ins::StandIn;
use vakt_bounds::{Bounds, Frame, Guards, Helpers, Tracker};
use vakt_definedness::UNDEFINED_CELLS;
use vakt_engine::{Extent, MACHINE, Thread};
use vakt_intercept::ORIGINAL;
use vakt_ir::{Block, Cells, Code, Comparison, Control, HelperId, Instruction, Op, Place, Test, Value, Version};
use vakt_report::finding::Use;

/// No general register or condition is undefined, and the function has not used its red zone.
const CLEAN: Version = Version(0);
const FULL: Version = Version(1);
/// Like `CLEAN`, but some register may be undefined, so it looks at those that it touches.
const GUARDED: Version = Version(2);
/// Like `CLEAN`, but the next call or return must tidy up the red zone.
const IN_LEAF: Version = Version(3);
/// Of a stand-in: it goes straight to Rust.
const IN_RUST: Version = Version(4);
const NO_ARGUMENTS: [Value; 3] = [Value::ZERO; 3];

pub fn is_successor(version: Version) -> bool {
    [GUARDED, IN_LEAF].contains(&version)
}

pub fn version_for(thread: &Thread) -> Version {
    match (registers::undefined_cells(thread) & MACHINE.scalar).is_empty() {
        true if thread.slot(RED_ZONE_TOP) == 0 => CLEAN,
        true => IN_LEAF,
        false => GUARDED,
    }
}

fn stand_in(checker: &Memcheck, pc: u64, version: Version) -> Option<StandIn> {
    if [FULL, ORIGINAL].contains(&version) {
        return None;
    }
    let calling = |helper: HelperId, argument: u64| StandIn { helper, argument, keeps_vectors: false, routine: None };
    match (checker.heap.functions.at(pc), checker.functions.hooks.at(pc)) {
        (Some(function), _) => Some(StandIn {
            keeps_vectors: checker.heap.functions.must_keep_vectors(function),
            routine: checker.heap.functions.shortcut(function),
            ..calling(helper::ALLOCATOR, function.0.into())
        }),
        (_, Some(Hook::String(function))) => {
            Some(StandIn { routine: function.routine(checker), ..calling(helper::STRING, function.0.into()) })
        }
        (_, Some(Hook::Resolver)) => Some(calling(helper::RESOLVER, 0)),
        _ => None,
    }
}

pub fn extent(checker: &Memcheck, pc: u64, version: Version) -> Extent {
    match version {
        FULL | ORIGINAL => Extent::Basic,
        _ if stand_in(checker, pc, version).is_some() => Extent::StandIn,
        _ => Extent::Long,
    }
}

/// A call into Rust at the entry of a function that then runs as it is.
#[derive(Clone, Copy)]
struct Watcher {
    helper: HelperId,
    argument: u64,
    /// There is nothing to do unless the function is passed a variable.
    needs_tag: bool,
}

impl Watcher {
    fn call(self, code: &mut Code) {
        let call = |code: &mut Code| _ = code.call(self.helper, [self.argument, 0, 0].map(Into::into));
        if self.needs_tag { vakt_bounds::when_any_argument_is_tagged(code, call) } else { call(code) }
    }
}

pub fn block(checker: &Memcheck, block: &Block, code: &mut Code) {
    let first = &block.instructions[0];
    let may_be_stand_in = first.control == Control::Return;
    if let Some(stand_in) = may_be_stand_in.then(|| stand_in(checker, first.pc, block.version)).flatten() {
        stand_ins::instrument(checker, stand_in, block.version, code);
    } else if [FULL, ORIGINAL].contains(&block.version) {
        code.push(Op::Successor(if checker.tracks_values { GUARDED } else { IN_LEAF }));
        full::instrument(checker, block, code);
    } else {
        let watcher = match checker.functions.hooks.at(first.pc) {
            Some(Hook::Exit) => Some(Watcher { helper: helper::EXIT, argument: 0, needs_tag: false }),
            Some(Hook::Library(index)) => {
                let prints = checker.functions.library.get(index.into()).function.prints_into_memory().is_some();
                let is_wanted = prints || checker.bounds.as_ref().is_some_and(Bounds::may_cover_code);
                is_wanted.then_some(Watcher { helper: helper::LIBRARY, argument: index.into(), needs_tag: !prints })
            }
            _ => None,
        };
        fast::instrument(checker, block, code, watcher);
    }
    if checker.tracks_values {
        checker.functions.soft_floats.instrument(block, code);
    }
}

fn tracker<'a>(checker: &'a Memcheck, block: &'a Block<'a>) -> Option<Tracker<'a>> {
    checker.bounds.as_ref()?.tracker(
        block,
        Helpers {
            check: helper::CHECK_TAG,
            end_watched_call: helper::END_WATCHED_CALL,
            method: helper::METHOD,
            room: helper::ROOM,
        },
    )
}

/// Whether the block is [managed](frames::is_managed), and what marks its frames otherwise.
fn frame_treatment<'a>(checker: &Memcheck, block: &'a Block<'a>, is_fast: bool) -> (bool, Option<Guards<'a>>) {
    let pc = block.instructions[0].pc;
    let module = checker.process.modules.find(pc);
    let is_managed = frames::is_managed(checker, pc, module.as_deref());
    // Marks are lifted when the stack is released, which only a tool that tracks values follows in full.
    let is_wanted = checker.bounds.is_some() && checker.tracks_values && !is_managed;
    let guards = Guards { process: checker.process, block, mark: crate::state::GUARD, is_fast };
    (is_managed, (is_wanted && module.is_some_and(|module| Guards::are_needed_in(&module))).then_some(guards))
}

fn known_frame<'a>(checker: &Memcheck, tracker: &'a Option<Tracker>, instruction: &Instruction) -> Option<&'a Frame> {
    tracker.as_ref().filter(|_| checker.tracks_values)?.frame(instruction)
}

/// How an instruction uses a value that decides something.
pub fn use_in(instruction: &Instruction) -> Use {
    if matches!(instruction.control, Control::Branch(_)) { Use::Branch } else { Use::Address }
}

/// Tests that together say whether any of the cells is undefined.
pub fn any_undefined(cells: Cells) -> impl Iterator<Item = Test> {
    let half = move |shift: u16| ((cells.0 >> (8 * shift)) as u32, Place::Slot(UNDEFINED_CELLS + shift));
    [half(0), half(4)].into_iter().filter(|(mask, _)| *mask != 0).map(|(mask, place)| Test::AnyBits { place, mask })
}

fn not_zero(value: impl Into<Value>) -> Test {
    Test::Compare(Comparison::NotEqual, value.into(), Value::ZERO)
}
