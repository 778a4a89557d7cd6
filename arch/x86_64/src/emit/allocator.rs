//! Borrows the program's registers and flags for added code, and gives them back as late as possible.
//!
//! A borrowed register is always saved, even when it looks dead, so that a fault sees every register as it should be.

use super::Emitter;
use super::temporaries::{NO_HOST, members};
use crate::assembler::{Condition, GS, Memory, fits_i32};
use crate::block::DecodedBlock;
use crate::context::{self, BORROWED_FLAGS, Borrowed, SLOTS};
use crate::decode::{Operand, Segment};
use crate::lookup::{SHADOW_BIAS, home};
use crate::registers::{ALL_LOW_HALVES, RAX, RCX, RSP};
use vakt_ir::{Cells, Place, Pointer, Temp, Value, Version};

const ALL: u16 = !(1 << RSP);
/// `rax` and `rcx` are kept free of temporaries, for saving flags, shifts and tests that keep the flags.
const FOR_TEMPORARIES: u16 = ALL & !(1 << RAX | 1 << RCX);

/// What must agree where two paths meet.
#[derive(Clone, Copy, Default)]
pub struct State {
    /// Registers whose home in the context holds the program's value.
    pub saved: u16,
    /// Registers that may hold something else. A subset of `saved`.
    pub clobbered: u16,
    pub flags_saved: bool,
    pub flags_clobbered: bool,
}

#[derive(Clone, Copy)]
pub struct Allocator {
    pub state: State,
    /// Registers that hold a live temporary, and which.
    pub(super) busy: u16,
    pub(super) holders: [u16; 16],
    /// Registers that the operation being emitted still needs.
    pinned: u16,
    used_by_block: u16,
    /// One that the translation does not write if there is any, so that reading it waits for nothing.
    pub quiet_vector: u8,
    /// A jump by which the current instruction leaves for a version, with nothing borrowed. Its other exits share that.
    pub latest_exit: Option<(Version, u64)>,
    /// A register that holds the same as a word of the slots or the table, for as long as it stays borrowed.
    pub mirror: Option<(u8, Place)>,
}

impl Allocator {
    pub fn new<'a>(blocks: impl Iterator<Item = &'a DecodedBlock>) -> Self {
        let (mut used_by_block, mut written) = (0, Cells::NONE);
        for (decoded, summary) in blocks.flat_map(|block| block.decoded.iter().zip(block.instructions.iter())) {
            used_by_block |= decoded.general_read | decoded.general_written;
            written |= summary.writes;
        }
        let quiet_vector = ((ALL_LOW_HALVES & !written).0 >> ALL_LOW_HALVES.0.trailing_zeros() | 1).ilog2() as u8;
        let state = State::default();
        Self {
            state,
            busy: 0,
            holders: [0; 16],
            pinned: 0,
            used_by_block,
            quiet_vector,
            latest_exit: None,
            mirror: None,
        }
    }

    pub fn borrowed(&self) -> Borrowed {
        Borrowed { general: self.state.clobbered, flags: self.state.flags_clobbered }
    }

    /// A register that the word at this place can be had from.
    #[inline]
    pub fn mirror_of(&self, place: Place) -> Option<u8> {
        let (register, mirrored) = self.mirror?;
        (place == mirrored && self.state.clobbered & 1 << register != 0).then_some(register)
    }

    #[inline]
    fn will_write(&mut self, register: u8) {
        self.mirror.take_if(|mirror| mirror.0 == register);
    }

    pub fn pin(&mut self, registers: u16) {
        self.pinned |= registers;
    }

    pub fn unpin_all(&mut self) {
        self.pinned = 0;
    }
}

impl Operand {
    /// Its shadow, unless that takes a register to reach. Its own registers must not be borrowed.
    #[inline(always)]
    pub(super) fn plain_shadow(self) -> Option<Memory> {
        let Self { segment, base, index, scale, displacement, narrow } = self;
        let displacement = displacement.wrapping_add(SHADOW_BIAS.into());
        (segment == Segment::Flat && fits_i32(displacement)).then_some(Memory {
            segment: GS,
            base,
            index,
            scale,
            displacement,
            narrow,
        })
    }
}

impl Emitter<'_> {
    pub(super) fn borrow(&mut self, register: u8) {
        if self.registers.state.saved & 1 << register == 0 {
            self.code().store(8, home(register), register);
        }
        self.registers.state.saved |= 1 << register;
        self.registers.state.clobbered |= 1 << register;
        self.registers.will_write(register);
    }

    fn borrow_among(&mut self, allowed: u16) -> u8 {
        let Allocator { state, busy, pinned, used_by_block, .. } = self.registers;
        let free = allowed & !busy & !pinned;
        let spare = free & !self.decoded().general_read;
        let choices = [spare & state.clobbered, spare & state.saved, spare & !used_by_block, spare, free];
        let choice = choices.into_iter().find(|&set| set != 0).expect("a tool keeps too many temporaries live");
        let register = choice.ilog2() as u8;
        self.borrow(register);
        self.registers.pinned |= 1 << register;
        register
    }

    /// A register for the rest of this operation.
    pub(super) fn scratch(&mut self) -> u8 {
        self.borrow_among(ALL)
    }

    /// Whether a [`scratch`](Self::scratch) register would cost nothing to save or to give back.
    pub(super) fn has_free_scratch(&self) -> bool {
        let Allocator { state, busy, pinned, .. } = self.registers;
        state.clobbered & !busy & !pinned & !self.decoded().general_read != 0
    }

    /// One that an instruction can name with no prefix.
    pub(super) fn legacy_scratch(&mut self) -> u8 {
        self.borrow_among(ALL & 0xff)
    }

    /// The register of a temporary that is being given a value. It may be that of `reuse`, if that dies here.
    pub(super) fn define(&mut self, temp: Temp, reuse: Option<Value>) -> u8 {
        self.plan_temporaries();
        let register = match (self.host(temp), reuse) {
            (NO_HOST, Some(Value::Temp(old))) if self.dies_here(old) => self.host(old),
            (NO_HOST, _) => self.borrow_among(FOR_TEMPORARIES),
            (register, _) => register,
        };
        self.registers.will_write(register);
        self.hold(temp, register)
    }

    /// Gives a new temporary the register that already has its value, if that is free.
    pub(super) fn adopt(&mut self, temp: Temp, register: u8) -> Option<u8> {
        self.plan_temporaries();
        let is_free = (self.registers.busy | self.decoded().general_read) & 1 << register == 0;
        (is_free && self.host(temp) == NO_HOST).then(|| self.hold(temp, register))
    }

    fn hold(&mut self, temp: Temp, register: u8) -> u8 {
        self.out.hosts[usize::from(temp.0)] = register;
        self.registers.busy |= 1 << register;
        self.registers.holders[usize::from(register)] = temp.0;
        register
    }

    /// For a result that is written once `place` has been read, so that it may take the register that leads there.
    pub(super) fn define_from(&mut self, temp: Temp, place: Place) -> u8 {
        self.define(temp, Some(place.input()))
    }

    pub(super) fn in_register(&mut self, value: Value) -> u8 {
        match value {
            Value::Temp(temp) => self.host(temp),
            Value::Const(constant) => {
                let register = self.scratch();
                self.code().constant(register, constant);
                register
            }
        }
    }

    /// A register that holds the program's value of `register` for the rest of this operation.
    pub(super) fn program_register(&mut self, register: u8) -> u8 {
        let bit = 1 << register;
        if self.registers.state.clobbered & (self.registers.busy | self.registers.pinned) & bit != 0 {
            let copy = self.scratch();
            self.code().load(8, copy, home(register));
            return copy;
        }
        self.give_back(bit);
        self.registers.pinned |= bit;
        register
    }

    #[inline]
    pub(super) fn give_back(&mut self, registers: u16) {
        for register in members(registers & self.registers.state.clobbered) {
            self.code().load(8, register, home(register));
        }
        self.registers.state.clobbered &= !registers;
    }

    pub(super) fn give_back_all(&mut self) {
        self.give_back_flags();
        self.give_back(ALL);
    }

    pub(super) fn flags_are_live(&self) -> bool {
        let decoded = self.decoded();
        self.placement.exact_flags
            || if self.executed { decoded.flags_live_after } else { decoded.flags_live_before() } != 0
    }

    /// Comes first in any operation that changes the flags, because it may use `rax`.
    #[inline]
    pub(super) fn borrow_flags(&mut self) {
        if self.flags_are_live() {
            self.borrow_live_flags();
        }
    }

    fn borrow_live_flags(&mut self) {
        if !self.registers.state.flags_saved {
            self.borrow(RAX);
            self.code().byte(0x9f);
            self.code().set_if(Condition::OVERFLOW, RAX);
            self.code().store(4, Memory::thread(BORROWED_FLAGS), RAX);
        }
        self.registers.state.flags_saved = true;
        self.registers.state.flags_clobbered = true;
    }

    #[inline]
    pub(super) fn give_back_flags(&mut self) {
        if self.registers.state.flags_clobbered && self.flags_are_live() {
            self.borrow(RAX);
            self.code().load(4, RAX, Memory::thread(BORROWED_FLAGS));
            // `add al, 127` overflows if `al` is 1, and `sahf` sets the rest.
            self.code().raw(&[0x04, 0x7f, 0x9e]);
        }
        self.registers.state.flags_clobbered = false;
    }

    /// Brings the registers into a state that an earlier point had, in order to join it.
    pub(super) fn return_to(&mut self, state: State) {
        if !state.flags_clobbered {
            self.give_back_flags();
        }
        self.give_back(!state.clobbered);
    }

    /// The host's form of one of the program's addresses.
    #[inline]
    pub(super) fn address(&mut self, operand: Operand) -> Memory {
        let Operand { segment, base, index, scale, displacement, narrow } = operand;
        if self.registers.state.clobbered != 0 || segment != Segment::Flat || !fits_i32(displacement) {
            return self.rebuilt_address(operand);
        }
        self.registers.pin(base.map_or(0, |base| 1 << base) | index.map_or(0, |index| 1 << index));
        Memory { segment: 0, base, index, scale, displacement, narrow }
    }

    /// The same where that may take registers, or need some back.
    #[inline(never)]
    fn rebuilt_address(&mut self, operand: Operand) -> Memory {
        let Operand { segment, scale, mut displacement, narrow, .. } = operand;
        let wanted = [operand.base, operand.index].into_iter().flatten().fold(0, |set, register| set | 1 << register);
        self.registers.pin(wanted & !self.registers.state.clobbered);
        let mut base = operand.base.map(|base| self.program_register(base));
        let index = operand.index.map(|index| self.program_register(index));
        let absolute = base.is_none() && index.is_none() && segment == Segment::Flat;
        if !(fits_i32(displacement) || absolute && self.in_reach(displacement as u64)) {
            let far = self.scratch();
            self.code().constant(far, displacement as u64);
            if let Some(base) = base {
                self.code().lea(far, Memory::sum(base, far));
            }
            (base, displacement) = (Some(far), 0);
        }
        let memory = Memory { segment: 0, base, index, scale, displacement, narrow };
        let segment_base = match segment {
            Segment::Flat => return memory,
            Segment::Fs => Memory::thread(context::FS_BASE),
            Segment::Gs => Memory::thread(context::GS_BASE),
        };
        let sum = self.legacy_scratch();
        self.code().load(8, sum, segment_base);
        if base.is_none() && !narrow {
            return Memory { base: Some(sum), ..memory };
        }
        let offset = self.legacy_scratch();
        self.code().lea(offset, memory);
        Memory::sum(sum, offset)
    }

    #[inline(always)]
    pub(super) fn pointer(&mut self, pointer: Pointer, offset: i32) -> Memory {
        let mut operand = match pointer {
            Pointer::Access(index) => self.decoded().operands[usize::from(index)],
            Pointer::Register(register) => Operand::at((register / 8) as u8, 0),
            Pointer::Value(Value::Const(address)) => Operand { displacement: address as i64, ..Operand::default() },
            Pointer::Value(Value::Temp(temp)) => return Memory::at(self.host(temp), offset.into()),
        };
        operand.displacement = operand.displacement.wrapping_add(offset.into());
        self.address(operand)
    }

    pub(super) fn place(&mut self, place: Place) -> Memory {
        match place {
            Place::Slot(offset) => Memory::thread(SLOTS + usize::from(offset)),
            Place::Table(offset) => Memory::thread(context::TOOL_TABLE_OFFSET + offset as usize % Place::TABLE_SIZE),
            Place::Entry { offset, index, scale: 1 } => {
                Memory { base: Some(self.host(index)), ..self.place(Place::Table(offset)) }
            }
            Place::Entry { offset, index, scale } => {
                Memory { index: Some(self.host(index)), scale, ..self.place(Place::Table(offset)) }
            }
            Place::Memory(pointer, offset) => self.pointer(pointer, offset),
            Place::Shadow(pointer, offset) => {
                Memory { segment: GS, ..self.pointer(pointer, offset.wrapping_add(SHADOW_BIAS)) }
            }
        }
    }
}
