//! Whether a register will be read again. If so, a pointer in it outlives the one that has just died in memory.

use super::function::may_hold_pointer;
use rustc_hash::{FxHashMap, FxHashSet};
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{Anchor, Cells, Control};
use vakt_symbols::CallFrame;

/// A register whose fate is not clear within this many instructions is taken to be read.
const MOST_INSTRUCTIONS: usize = 2000;

/// What a function does with a register from some instruction on. The later ones outweigh the earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Overwritten,
    LeftToCaller,
    Read,
}

#[derive(Default)]
pub(super) struct Liveness {
    /// By instruction, cell, and whether the register may be an argument of the next call.
    known: FxHashMap<(u64, u8, bool), Fate>,
    /// By an instruction of the function.
    may_return_pointer: FxHashMap<u64, bool>,
}

/// A function with no debug information may return anything.
fn may_return_pointer(thread: &Thread, pc: u64) -> bool {
    let module = thread.process.modules.find(pc).filter(|module| module.has_own_variables());
    let functions = module.map(|module| module.functions_in(&CallFrame::at(pc), |_| None)).unwrap_or_default();
    let outermost = functions.into_iter().rfind(|function| function.is_active);
    outermost.is_none_or(|function| function.returns.is_some_and(|ty| may_hold_pointer(&ty)))
}

impl Liveness {
    /// The thread goes on at `next` if that is given, and then at each of the `return_addresses`.
    pub fn is_live(&mut self, thread: &mut Thread, cell: usize, next: Option<u64>, return_addresses: &[u64]) -> bool {
        let is_result = [MACHINE.result, MACHINE.second_result].contains(&MACHINE.cells[cell].start);
        for (depth, pc) in next.into_iter().chain(return_addresses.iter().copied()).enumerate() {
            // A compiler that knows which registers a callee uses may keep the next call's arguments across it.
            let may_be_argument = depth < 2;
            let key = (pc, cell as u8, may_be_argument);
            match *self.known.entry(key).or_insert_with(|| fate(thread, pc, Cells::one(cell), may_be_argument)) {
                // To the source, a result is alive until the caller drops it, even if no instruction reads it.
                Fate::LeftToCaller if is_result && depth == 0 => {
                    if *self.may_return_pointer.entry(pc).or_insert_with(|| may_return_pointer(thread, pc)) {
                        return true;
                    }
                }
                Fate::LeftToCaller => {}
                fate => return fate == Fate::Read,
            }
        }
        !(MACHINE.preserved & Cells::one(cell)).is_empty()
    }
}

fn fate(thread: &mut Thread, start: u64, register: Cells, may_be_argument: bool) -> Fate {
    let has = |cells: Cells| !(cells & register).is_empty();
    let is_argument = may_be_argument && MACHINE.arguments.iter().any(|&offset| has(MACHINE.cell_of(offset)));
    let (mut pending, mut seen, mut fate) = (vec![start], FxHashSet::default(), Fate::Overwritten);
    while let Some(pc) = pending.pop() {
        if !seen.insert(pc) {
            continue;
        }
        let Some(described) = thread.instruction_at(pc).filter(|_| seen.len() <= MOST_INSTRUCTIONS) else {
            return Fate::Read;
        };
        let it = &described.instruction;
        let is_linkage = || it.accesses().iter().any(|access| matches!(access.anchor, Anchor::Fixed(_)));
        match it.control {
            _ if has(it.reads) => return Fate::Read,
            _ if has(it.writes) => {}
            Control::Call(_) | Control::Syscall | Control::Jump(None) if is_argument => return Fate::Read,
            Control::Call(_) if !has(MACHINE.preserved) => {}
            Control::Jump(None) if !is_linkage() => return Fate::Read,
            Control::Jump(None) if !has(MACHINE.preserved) => {}
            Control::Return | Control::Jump(None) => fate = Fate::LeftToCaller,
            Control::Jump(Some(target)) => pending.push(target),
            Control::Branch(target) => pending.extend([target, it.next_pc()]),
            _ => pending.push(it.next_pc()),
        }
    }
    fate
}
