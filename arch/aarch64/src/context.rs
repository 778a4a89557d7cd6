//! A thread's state, as translated code and the engine share it.

use crate::flags::{NZCV, holds};
use crate::registers::{self as file, GENERAL_REGISTERS, LINK, SP};
use crate::stepping::Step;
use std::mem::offset_of;
use std::sync::atomic::AtomicU32;
use vakt_ir::{RegisterFile, Slots};

/// Where the context lies from the engine's thread pointer, clear of the thread-local variables.
pub const CONTEXT_OFFSET: usize = 0x1000;
/// Where the page lies in which the thread runs single instructions.
pub(crate) const STEP_PAGE_OFFSET: usize = vakt_abi::LARGEST_PAGE as usize;
/// Where the tool's table lies, if it has one.
pub const TOOL_TABLE_OFFSET: usize = 2 * STEP_PAGE_OFFSET;
pub const SLOTS_SIZE: usize = Slots::SIZE;

#[repr(C, align(16))]
#[derive(Clone, Default, PartialEq, Eq)]
pub struct VectorState {
    pub registers: [[u8; 16]; 32],
    /// FPSR and FPCR.
    pub status: u64,
    pub control: u64,
}

/// The program's registers while it is in the engine. In translated code, `general` holds the borrowed ones.
#[repr(C)]
#[derive(Clone, Default)]
pub struct Registers {
    pub general: [u64; GENERAL_REGISTERS],
    pub flags: u64,
    pub pc: u64,
    pub vectors: VectorState,
    pub(crate) thread_pointer: u64,
    /// The address of the latest exclusive load, or 0 once its pair has ended; then the two words that it read.
    pub(crate) exclusive: [u64; 3],
}

impl Registers {
    /// As a new program finds them.
    pub fn at_start(pc: u64, sp: u64) -> Self {
        let mut registers = Self { pc, ..Self::default() };
        registers.general[usize::from(SP)] = sp;
        registers
    }

    /// Where the program keeps the thread's own variables.
    pub fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    pub fn set_thread_pointer(&mut self, pointer: u64) {
        self.thread_pointer = pointer;
    }

    /// A program cannot ask this processor for a trap after each instruction, so there is nothing to pass on.
    #[inline]
    pub fn set_stepping(&mut self, _is_on: bool) {}

    /// Takes back any change to what a program could not change itself.
    pub fn keep_reserved_bits_of(&mut self, _old: &Self) {
        self.flags &= NZCV;
    }

    /// Whether the two differ at most in general registers other than the stack pointer.
    pub fn differs_only_in_general(&self, other: &Self) -> bool {
        let rest = |it: &Self| (it.pc, it.sp(), it.flags, it.thread_pointer);
        rest(self) == rest(other) && self.vectors == other.vectors
    }

    /// What the processor does on the way into a system call that ends at `next_pc`.
    pub fn enter_syscall(&mut self, next_pc: u64) {
        (self.pc, self.exclusive[0]) = (next_pc, 0);
    }

    pub fn sp(&self) -> u64 {
        self.general[usize::from(SP)]
    }

    /// The general register at this offset of the register file.
    #[inline]
    pub fn get(&self, offset: u16) -> u64 {
        self.general[number_at(offset)]
    }

    pub fn set(&mut self, offset: u16, value: u64) {
        self.general[number_at(offset)] = value;
    }

    pub fn set_result(&mut self, value: u64) {
        self.general[0] = value;
    }
}

#[inline]
fn number_at(offset: u16) -> usize {
    usize::from(offset / 8) % GENERAL_REGISTERS
}

#[repr(C)]
pub struct Context {
    /// These come first, since a load of one byte reaches no further.
    pub slots: [u8; SLOTS_SIZE],
    pub registers: Registers,
    /// Not 0 when the thread must come back to the engine at the next instruction boundary.
    pub attention: AtomicU32,
    /// Why translated code came back: the offset of an exit's record in the cache, or a `switch::EXIT_` value.
    pub exit: u32,
    pub(crate) shadow_offset: u64,
    pub(crate) engine_sp: u64,
    /// Where translated code goes to leave, to call and keep everything, and to call as a function.
    pub(crate) gates: [u64; 3],
    pub(crate) call_handler: u64,
    pub(crate) call_arguments: [u64; 3],
    pub(crate) call_result: u64,
    /// What two registers held that a call needs on its way.
    pub(crate) parked_link: u64,
    pub(crate) parked_shadow: u64,
    /// What the link register becomes at the stand-in's return, or 0; and what it is again once that detour resumes.
    pub(crate) detour_resume: u64,
    pub(crate) detour_caller: u64,
    /// Where to go on after a fault in the engine's own reading of the program's memory, or 0.
    pub(crate) recovery_sp: u64,
    pub(crate) step: Step,
}

macro_rules! context_offsets {
    ($($name:ident = $($field:ident).+;)*) => {
        $(pub(crate) const $name: usize = offset_of!(Context, $($field).+);)*
    };
}

context_offsets! {
    GENERAL = registers.general;
    FLAGS = registers.flags;
    PC = registers.pc;
    VECTORS = registers.vectors;
    THREAD_POINTER = registers.thread_pointer;
    EXCLUSIVE = registers.exclusive;
    ATTENTION = attention;
    EXIT = exit;
    SHADOW_OFFSET = shadow_offset;
    ENGINE_SP = engine_sp;
    GATES = gates;
    CALL_HANDLER = call_handler;
    CALL_ARGUMENTS = call_arguments;
    CALL_RESULT = call_result;
    PARKED_LINK = parked_link;
    PARKED_SHADOW = parked_shadow;
    DETOUR_RESUME = detour_resume;
    DETOUR_CALLER = detour_caller;
    RECOVERY_SP = recovery_sp;
}

/// The program's registers that translated code has borrowed at some point, a bit each. Their values are in the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowed(pub u32);

impl Borrowed {
    #[inline]
    pub(crate) fn has(self, number: usize) -> bool {
        self.0 >> number & 1 != 0
    }
}

/// What a call from translated code leaves on the engine's stack. `switch.s` knows its layout.
#[repr(C, align(16))]
pub struct CallFrame {
    general: [u64; GENERAL_REGISTERS],
    flags: u64,
    return_address: u64,
    pub pc: u64,
    borrowed: u32,
    helper: u32,
    pub arguments: [u64; 3],
}

impl CallFrame {
    #[inline]
    pub fn helper(&self) -> u16 {
        self.helper as u16
    }

    #[inline]
    pub fn register(&self, context: &Context, offset: u16) -> u64 {
        let number = number_at(offset);
        if Borrowed(self.borrowed).has(number) { context.registers.general[number] } else { self.general[number] }
    }

    #[inline]
    pub fn set_register(&mut self, context: &mut Context, offset: u16, value: u64) {
        if offset == file::DETOUR {
            (context.detour_resume, context.detour_caller) = (value, self.register(context, file::general(LINK)));
            return;
        }
        let number = number_at(offset);
        if !Borrowed(self.borrowed).has(number) {
            self.general[number] = value;
        }
        context.registers.general[number] = value;
    }
}

/// Where the vector registers are while Rust runs.
#[derive(Clone, Copy)]
pub enum SavedVectors<'a> {
    /// A call made as a function keeps none.
    Lost,
    Area(&'a VectorState),
}

/// The registers of a thread that is in the engine, or in a call from translated code.
pub struct RegisterView<'a> {
    pub context: &'a Context,
    pub frame: Option<&'a CallFrame>,
    pub vectors: SavedVectors<'a>,
}

impl RegisterView<'_> {
    /// A copy of them all, for a debugger.
    pub fn registers(&self) -> Registers {
        let mut registers = self.context.registers.clone();
        if let Some(frame) = self.frame {
            (registers.pc, registers.flags) = (frame.pc, frame.flags);
            registers.general = std::array::from_fn(|number| frame.register(self.context, file::general(number as u8)));
        }
        if let SavedVectors::Area(area) = self.vectors {
            registers.vectors = area.clone();
        }
        registers
    }
}

impl RegisterFile for RegisterView<'_> {
    fn read(&self, offset: u16, into: &mut [u8]) {
        let registers = &self.context.registers;
        let word = match (offset & !7, self.vectors) {
            (file::VECTORS..file::DETOUR, SavedVectors::Area(area)) => {
                let bytes = &area.registers.as_flattened()[usize::from(offset - file::VECTORS)..];
                return into.copy_from_slice(&bytes[..into.len()]);
            }
            (start @ ..file::CONDITIONS, _) => {
                self.frame.map_or_else(|| registers.get(start), |frame| frame.register(self.context, start))
            }
            (file::CONDITIONS, _) => {
                let flags = self.frame.map_or(registers.flags, |frame| frame.flags);
                (0..7).map(|pair| u64::from(holds(2 * pair, flags)) << (8 * pair)).sum()
            }
            _ => return into.fill(0),
        };
        let (bytes, start) = (word.to_le_bytes(), usize::from(offset % 8));
        let length = into.len().min(8 - start);
        into[..length].copy_from_slice(&bytes[start..start + length]);
    }
}
