//! A branch on an undefined value is reported unless an optimiser made it and a look ahead shows that it changes
//! nothing. `hoisted` follows those that have a copy of a loop on each way.

use crate::Memcheck;
use crate::origin::Origin;
use crate::registers::{self, CURRENT_ORIGIN};
use crate::state::{ESCAPED, GUARD};
use crate::worker::Worker;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;
use vakt_definedness::{Surroundings, is_harmless_branch};
use vakt_engine::{Described, MACHINE, Process, Thread};
use vakt_ir::flow::Flow;
use vakt_ir::{AccessKind, Anchor, Cells, Control, Instruction, RegisterFile};
use vakt_report::Problem;
use vakt_report::finding::Use;

impl Worker {
    /// An undefined value decides where the current instruction goes, or which bytes it touches. Says whether the thread
    /// must go to the engine first; the value then counts as defined.
    pub fn decide(&mut self, thread: &mut Thread, used_as: Use) -> bool {
        let pc = thread.pc();
        // The look ahead costs many times what counting a known error does.
        let has_failed = self.failed_branches.contains(&pc);
        if has_failed && thread.stack_if_new(&Problem::undefined(used_as, 8)).is_none() {
            return false;
        }
        if used_as == Use::Branch && !self.unoptimised.holds(thread.process, pc) {
            if is_harmless_branch(&MACHINE, pc, &mut Ahead { checker: self.checker, thread }) {
                return false;
            }
            if self.follow_hoisted(thread) {
                let tested = thread.instruction_at(pc).map_or(Cells::NONE, |branch| branch.instruction.reads);
                registers::define(thread, tested);
                return true;
            }
        }
        self.failed_branches.insert(pc);
        self.report_use(thread, used_as, Origin(thread.slot(CURRENT_ORIGIN)));
        false
    }
}

/// Remembers which branches lie in unoptimised code, for as long as the modules stay the same.
#[derive(Default)]
pub struct Unoptimised {
    generation: u64,
    by_branch: FxHashMap<u64, bool>,
}

impl Unoptimised {
    fn holds(&mut self, process: &Process, pc: u64) -> bool {
        let generation = process.modules.generation();
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.by_branch.clear();
        }
        *self.by_branch.entry(pc).or_insert_with(|| {
            let Some(module) = process.modules.find(pc).filter(|it| !it.is_system_library()) else { return false };
            module.function_at(pc).is_some_and(|function| {
                module.is_unoptimised(function.address)
                    || keeps_all_in_its_frame(process, function.address..function.address + function.size)
            })
        })
    }
}

/// Tells unoptimised code without DWARF. It loads again what it has just stored in its frame, and carries nothing but
/// a result in a register from one basic block to the next.
fn keeps_all_in_its_frame(process: &Process, function: Range<u64>) -> bool {
    let scratch = MACHINE.general & !MACHINE.preserved & !MACHINE.cell_of(MACHINE.result);
    let (mut written, mut stored, mut reloads, mut carries) = (scratch, Vec::new(), false, false);
    process.describe_code(function, &mut |instruction, _| {
        // An instruction that sets only a part of a register reads the rest.
        carries |= !(instruction.reads & !instruction.writes & scratch & !written).is_empty();
        written |= instruction.writes;
        for access in instruction.accesses() {
            let Anchor::Frame(offset @ ..0) = access.anchor else { continue };
            match access.kind {
                AccessKind::Write => stored.push((offset, access.size)),
                _ => reloads |= stored.contains(&(offset, access.size)),
            }
        }
        if instruction.control != Control::Next {
            written = if matches!(instruction.control, Control::Call(_)) { scratch } else { Cells::NONE };
            stored.clear();
        }
    });
    reloads && !carries
}

pub struct Ahead<'a> {
    pub checker: &'a Memcheck,
    pub thread: &'a mut Thread,
}

impl Surroundings for Ahead<'_> {
    type Described = Rc<Described>;

    fn describe(&mut self, pc: u64) -> Option<Rc<Described>> {
        self.thread.instruction_at(pc)
    }

    fn parts(described: &Rc<Described>) -> (&Instruction, &Flow) {
        (&described.instruction, &described.flow)
    }

    fn operation(described: &Rc<Described>) -> u64 {
        described.operation()
    }

    fn address(described: &Rc<Described>, registers: &dyn RegisterFile) -> u64 {
        let mut address = 0;
        described.for_each_piece(0, registers, &mut |piece| address = piece.address);
        address
    }

    fn registers(&self) -> &dyn RegisterFile {
        self.thread
    }

    fn shadow(&self, offset: u16) -> u64 {
        self.thread.slot(offset)
    }

    fn read(&self, address: u64, [value, shadow]: [&mut [u8]; 2]) -> bool {
        let state = &self.checker.state;
        if self.thread.memory().read(address, value).is_err() {
            return false;
        }
        state.shadow.read(address, shadow);
        for (at, byte) in (address..).zip(shadow).filter(|(_, byte)| matches!(**byte, GUARD..=ESCAPED)) {
            *byte = state.bits(at).unwrap_or(*byte);
        }
        state.first_forbidden(address..address + value.len() as u64).is_none()
    }
}
