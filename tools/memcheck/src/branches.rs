//! A branch on an undefined value is reported unless a look ahead shows that it changes nothing.

use crate::Memcheck;
use crate::origin::Origin;
use crate::registers::CURRENT_ORIGIN;
use crate::state::ESCAPED;
use crate::worker::Worker;
use std::rc::Rc;
use vakt_definedness::{Surroundings, is_harmless_branch};
use vakt_engine::{Described, MACHINE, Thread};
use vakt_ir::flow::Flow;
use vakt_ir::{Instruction, RegisterFile};
use vakt_report::finding::Use;

impl Worker {
    /// An undefined value decides where the current instruction goes, or which bytes it touches.
    pub fn decide(&self, thread: &mut Thread, used_as: Use) {
        let pc = thread.pc();
        if used_as != Use::Branch || !is_harmless_branch(&MACHINE, pc, &mut Ahead { checker: self.checker, thread }) {
            self.report_use(thread, used_as, Origin(thread.slot(CURRENT_ORIGIN)));
        }
    }
}

struct Ahead<'a> {
    checker: &'a Memcheck,
    thread: &'a mut Thread,
}

impl Surroundings for Ahead<'_> {
    type Described = Rc<Described>;

    fn describe(&mut self, pc: u64) -> Option<Rc<Described>> {
        self.thread.instruction_at(pc)
    }

    fn parts(described: &Rc<Described>) -> (&Instruction, &Flow) {
        (&described.instruction, &described.flow)
    }

    fn registers(&self) -> &dyn RegisterFile {
        self.thread
    }

    fn shadow(&self, offset: u16) -> u64 {
        self.thread.slot(offset)
    }

    fn load(&self, described: &Rc<Described>, registers: &dyn RegisterFile, [value, shadow]: [&mut [u8]; 2]) -> bool {
        let (state, mut address) = (&self.checker.state, 0);
        described.for_each_piece(0, registers, &mut |piece| address = piece.address);
        if self.thread.memory().read(address, value).is_err()
            || state.first_forbidden(address..address + value.len() as u64).is_some()
        {
            return false;
        }
        state.shadow.read(address, shadow);
        for (at, byte) in (address..).zip(shadow).filter(|(_, byte)| **byte == ESCAPED) {
            *byte = state.escaped(at).0;
        }
        true
    }
}
