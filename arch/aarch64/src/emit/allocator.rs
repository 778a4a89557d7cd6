//! Borrows the program's registers for added code, and gives them back as late as possible.
//!
//! A borrowed register is always saved, even when it looks dead, so that a fault sees every register as it should be.
//! The [`TAKEN`] ones are borrowed between translations, so most added code saves nothing. The flags are never
//! borrowed: the few operations that need them put them back at once.

use super::Emitter;
use super::temporaries::{NO_HOST, members};
use crate::assembler::Memory;
use crate::block::DecodedBlock;
use crate::context::{Borrowed, GENERAL, SHADOW_OFFSET};
use crate::registers::{CONTEXT, SHADOW, SP, TAKEN, ZERO};
use vakt_ir::{Place, Temp, Value};

const LENDABLE: u32 = !(1 << SP | 1 << CONTEXT | 1 << SHADOW);

/// What must agree where two paths meet.
#[derive(Clone, Copy)]
pub struct State {
    /// Registers whose home in the context holds the program's value.
    pub saved: u32,
    /// Registers that may hold something else. A subset of `saved`. While [`SHADOW`] is one, it has the shadow's offset.
    pub clobbered: u32,
}

impl State {
    pub const BETWEEN_TRANSLATIONS: Self = Self { saved: TAKEN, clobbered: TAKEN };

    /// Whether another translation can take over.
    pub fn is_settled(self) -> bool {
        self.saved & TAKEN == TAKEN && self.clobbered & !TAKEN == 0 && self.clobbered & 1 << SHADOW != 0
    }
}

#[derive(Clone, Copy)]
pub struct Allocator {
    pub state: State,
    /// Registers that hold a live temporary, and which.
    pub(super) busy: u32,
    pub(super) holders: [u16; 32],
    /// Registers that the operation being emitted still needs, and those of them that it may overwrite.
    pinned: u32,
    scratch: u32,
    used_by_block: u32,
}

impl Allocator {
    pub fn new<'a>(blocks: impl Iterator<Item = &'a DecodedBlock>) -> Self {
        let used_by_block =
            blocks.flat_map(|block| &block.decoded).fold(0, |used, one| used | one.general_read | one.general_written);
        Self { state: State::BETWEEN_TRANSLATIONS, busy: 0, holders: [0; 32], pinned: 0, scratch: 0, used_by_block }
    }

    pub fn borrowed(&self) -> Borrowed {
        Borrowed(self.state.clobbered)
    }

    pub fn pin(&mut self, registers: u32) {
        self.pinned |= registers;
    }

    pub fn unpin_all(&mut self) {
        (self.pinned, self.scratch) = (0, 0);
    }

    pub fn is_scratch(&self, register: u8) -> bool {
        self.scratch & 1 << register != 0
    }

    /// A scratch register is still needed after the operation's result has been written.
    pub fn keep(&mut self, register: u8) {
        self.scratch &= !(1 << register);
    }

    pub fn is_clobbered(&self, register: u8) -> bool {
        self.state.clobbered & 1 << register != 0
    }
}

pub fn home(register: u8) -> Memory {
    Memory::context(GENERAL + 8 * usize::from(register))
}

impl Emitter<'_> {
    pub(super) fn is_wanted(&mut self, temp: Temp) -> bool {
        self.plan_temporaries();
        self.host(temp) != NO_HOST || !self.dies_here(temp)
    }

    fn save(&mut self, register: u8) {
        if self.registers.state.saved & 1 << register == 0 {
            self.code().store(register, home(register));
        }
        self.registers.state.saved |= 1 << register;
    }

    pub(super) fn borrow(&mut self, register: u8) {
        self.save(register);
        self.registers.state.clobbered |= 1 << register;
    }

    /// A register for the rest of this operation.
    pub(super) fn scratch(&mut self) -> u8 {
        let Allocator { state, busy, pinned, used_by_block, .. } = self.registers;
        let free = LENDABLE & !busy & !pinned;
        let spare = free & !self.decoded().general_read;
        let choices =
            [spare & state.clobbered, spare & state.saved, spare & TAKEN, spare & !used_by_block, spare, free];
        let choice = choices.into_iter().find(|&set| set != 0).expect("a tool keeps too many temporaries live");
        let register = choice.ilog2() as u8;
        self.borrow(register);
        self.registers.pinned |= 1 << register;
        self.registers.scratch |= 1 << register;
        register
    }

    /// A scratch register for a result that is written once `input` has been read: that one, if it is one.
    pub(super) fn scratch_after(&mut self, input: u8) -> u8 {
        if self.registers.is_scratch(input) { input } else { self.scratch() }
    }

    /// The register of a temporary that is given its value once these have been read. It may be that of one that dies.
    pub(super) fn define(&mut self, temp: Temp, inputs: &[Value]) -> u8 {
        self.plan_temporaries();
        let dying = inputs.iter().find_map(|input| match *input {
            Value::Temp(old) if self.dies_here(old) => Some(self.host(old)),
            _ => None,
        });
        let register = match (self.host(temp), dying.or(members(self.registers.scratch).next())) {
            (NO_HOST, Some(register)) => register,
            (NO_HOST, None) => self.scratch(),
            (register, _) => register,
        };
        self.out.hosts[usize::from(temp.0)] = register;
        self.registers.busy |= 1 << register;
        self.registers.scratch &= !(1 << register);
        self.registers.holders[usize::from(register)] = temp.0;
        register
    }

    pub(super) fn define_from(&mut self, temp: Temp, place: Place) -> u8 {
        self.define(temp, &[place.input()])
    }

    /// It may be the zero register.
    pub(super) fn in_register(&mut self, value: Value) -> u8 {
        match value {
            Value::Temp(temp) => self.host(temp),
            Value::ZERO => ZERO,
            Value::Const(constant) => {
                let register = self.scratch();
                self.code().constant(register, constant);
                register
            }
        }
    }

    /// A register that holds the program's value of `register` for the rest of this operation.
    pub(super) fn program_register(&mut self, register: u8) -> u8 {
        let Allocator { state, busy, pinned, .. } = self.registers;
        if state.clobbered & (busy | pinned | !LENDABLE) & 1 << register != 0 {
            let copy = self.scratch();
            self.code().load(copy, home(register));
            return copy;
        }
        self.give_back(1 << register);
        self.registers.pinned |= 1 << register;
        register
    }

    /// The context's own register is left out.
    #[inline]
    pub(super) fn give_back(&mut self, registers: u32) {
        let registers = registers & !(1 << CONTEXT);
        for register in members(registers & self.registers.state.clobbered) {
            self.code().load(register, home(register));
        }
        self.registers.state.clobbered &= !registers;
    }

    /// For an instruction of the program's that has just overwritten these.
    pub(super) fn note_writes(&mut self, registers: u32) {
        let (kept, state) = (!registers | 1 << CONTEXT, &mut self.registers.state);
        (state.saved, state.clobbered) = (state.saved & kept, state.clobbered & kept);
    }

    /// Puts the shadow's offset in its register, which the program may have used.
    pub(super) fn shadow_offset(&mut self) -> u8 {
        if !self.registers.is_clobbered(SHADOW) {
            self.borrow(SHADOW);
            self.code().load(SHADOW, Memory::context(SHADOW_OFFSET));
        }
        SHADOW
    }

    /// Puts the registers as another translation, or the engine, needs them.
    #[inline]
    pub(super) fn settle(&mut self) {
        if !self.registers.state.is_settled() {
            self.give_back(!TAKEN);
            members(TAKEN).for_each(|register| self.save(register));
            self.shadow_offset();
        }
    }

    /// Brings the registers into a state that an earlier point had, in order to join it.
    pub(super) fn return_to(&mut self, state: State) {
        self.give_back(!state.clobbered);
    }

    pub(super) fn flags_are_live(&self) -> bool {
        let decoded = self.decoded();
        self.placement.exact_flags || if self.executed { decoded.live_after } else { decoded.live_before } != 0
    }
}
