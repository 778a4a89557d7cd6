//! The code that is added to the program's.

mod fast;
mod frames;
mod full;

use crate::Memcheck;
use crate::hooks::Hook;
use crate::worker::helper;
use vakt_definedness::UNDEFINED_CELLS;
use vakt_engine::Extent;
use vakt_intercept::{ORIGINAL, call_stand_in};
use vakt_ir::{Block, Cells, Code, Comparison, Control, HelperId, Instruction, Place, Test, Value, Version};
use vakt_report::finding::Use;

const FULL: Version = Version(1);
const NO_ARGUMENTS: [Value; 3] = [Value::ZERO; 3];

/// The helper that stands in for the function at `pc`, and its argument.
fn stand_in(checker: &Memcheck, pc: u64, version: Version) -> Option<(HelperId, u64)> {
    if version != Version::default() {
        return None;
    }
    match (checker.heap.functions.at(pc), checker.functions.hooks.at(pc)) {
        (Some(function), _) => Some((helper::ALLOCATOR, function.0.into())),
        (_, Some(Hook::String(function))) => Some((helper::STRING, function.0.into())),
        (_, Some(Hook::Resolver)) => Some((helper::RESOLVER, 0)),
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

pub fn block(checker: &Memcheck, block: &Block, code: &mut Code) {
    let first = &block.instructions[0];
    let may_be_stand_in = first.control == Control::Return;
    if let Some((helper, argument)) = may_be_stand_in.then(|| stand_in(checker, first.pc, block.version)).flatten() {
        code.begin(0);
        call_stand_in(code, helper, argument);
        frames::release_return_address(checker, code);
        return code.execute();
    }
    if block.version == Version::default() {
        let is_exit = matches!(checker.functions.hooks.at(first.pc), Some(Hook::Exit));
        fast::instrument(checker, block, code, is_exit.then_some(helper::EXIT));
    } else {
        full::instrument(checker, block, code);
    }
}

/// How an instruction uses a value that decides something.
pub fn use_in(instruction: &Instruction) -> Use {
    if matches!(instruction.control, Control::Branch(_)) { Use::Branch } else { Use::Address }
}

/// Tests that together say whether any of the cells is undefined.
fn any_undefined(cells: Cells) -> impl Iterator<Item = Test> {
    let half = move |shift: u16| ((cells.0 >> (8 * shift)) as u32, Place::Slot(UNDEFINED_CELLS + shift));
    [half(0), half(4)].into_iter().filter(|(mask, _)| *mask != 0).map(|(mask, place)| Test::AnyBits { place, mask })
}

fn not_zero(value: impl Into<Value>) -> Test {
    Test::Compare(Comparison::NotEqual, value.into(), Value::ZERO)
}
