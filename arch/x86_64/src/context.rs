//! A thread's state, as translated code and the engine share it.

use crate::cpu::{self, XSAVE_HEADER, XSAVE_MXCSR, XSAVE_XMM};
use crate::registers::{self as file, R11, RAX, RCX, RSP};
use std::mem::offset_of;
use std::sync::atomic::AtomicU32;
use vakt_ir::RegisterFile;

/// Where the context lies from the engine's thread pointer, clear of the C library's own block.
pub const CONTEXT_OFFSET: usize = 0x1000;
/// Where the tool's table lies, if it has one.
pub const TOOL_TABLE_OFFSET: usize = 0x1_0000;
pub const SLOTS_SIZE: usize = vakt_ir::Slots::SIZE;
/// Room for the standard layout of every state component that is saved.
pub const XSAVE_SIZE: usize = 2816;

pub const TRAP_FLAG: u64 = 1 << 8;
pub const DIRECTION_FLAG: u64 = 1 << 10;
const OVERFLOW_FLAG: u64 = 1 << 11;
/// The flags that a program can change, apart from the trap flag.
pub const USER_FLAGS: u64 = 0x24_0cd5;

#[repr(C, align(64))]
#[derive(Clone)]
pub struct VectorState(pub [u8; XSAVE_SIZE]);

impl Default for VectorState {
    /// The state in which a program, or a signal handler, starts.
    fn default() -> Self {
        let mut area = [0; XSAVE_SIZE];
        area[..2].copy_from_slice(&0x37f_u16.to_le_bytes());
        area[XSAVE_MXCSR..XSAVE_MXCSR + 4].copy_from_slice(&0x1f80_u32.to_le_bytes());
        Self(area)
    }
}

/// The program's registers while it is in the engine. In translated code, `general` holds the borrowed ones.
#[repr(C)]
#[derive(Clone, Default)]
pub struct Registers {
    pub general: [u64; 16],
    pub flags: u64,
    pub pc: u64,
    pub fs_base: u64,
    pub gs_base: u64,
    pub vectors: VectorState,
}

impl Registers {
    /// As a new program finds them.
    pub fn at_start(pc: u64, sp: u64) -> Self {
        let mut registers = Self { pc, flags: 0x202, ..Self::default() };
        registers.general[usize::from(RSP)] = sp;
        registers
    }

    /// Where the program keeps the thread's own variables.
    pub fn thread_pointer(&self) -> u64 {
        self.fs_base
    }

    pub fn set_thread_pointer(&mut self, pointer: u64) {
        self.fs_base = pointer;
    }

    /// Has the processor trap after each instruction of translated code, or stop doing so.
    #[inline]
    pub fn set_stepping(&mut self, is_on: bool) {
        self.flags = self.flags & !TRAP_FLAG | if is_on { TRAP_FLAG } else { 0 };
    }

    /// Takes back any change to what a program could not change itself.
    pub fn keep_reserved_bits_of(&mut self, old: &Self) {
        self.flags = self.flags & USER_FLAGS | old.flags & !USER_FLAGS;
    }

    /// Whether the two differ at most in general registers other than the stack pointer.
    pub fn differs_only_in_general(&self, other: &Self) -> bool {
        let rest = |it: &Self| (it.pc, it.sp(), it.flags, it.fs_base, it.gs_base, it.vectors.0);
        rest(self) == rest(other)
    }

    /// The general register at this offset of the register file.
    #[inline]
    pub fn get(&self, offset: u16) -> u64 {
        self.general[usize::from(offset / 8 % 16)]
    }

    /// What the processor does on the way into a system call that ends at `next_pc`.
    pub fn enter_syscall(&mut self, next_pc: u64) {
        self.general[usize::from(RCX)] = next_pc;
        self.general[usize::from(R11)] = self.flags;
        self.pc = next_pc;
    }

    pub fn sp(&self) -> u64 {
        self.general[usize::from(RSP)]
    }

    pub fn set(&mut self, offset: u16, value: u64) {
        self.general[usize::from(offset / 8)] = value;
    }

    pub fn set_result(&mut self, value: u64) {
        self.general[usize::from(RAX)] = value;
    }
}

#[repr(C)]
pub struct Context {
    pub registers: Registers,
    /// Not 0 when the thread must come back to the engine at the next instruction boundary.
    pub attention: AtomicU32,
    /// Why translated code came back: the offset of an exit's record in the cache, or a `switch::EXIT_` value.
    pub exit: u32,
    /// The flags while they are borrowed, as `lahf` and `seto` leave them.
    pub(crate) borrowed_flags: u64,
    pub(crate) borrowed_vector: [u8; 16],
    pub(crate) engine_sp: u64,
    pub(crate) target: u64,
    pub(crate) call_result: u64,
    /// Where translated code goes to leave, to call and keep everything, and to call as a function.
    pub(crate) gates: [u64; 3],
    /// `extern "C" fn(&mut CallFrame, *const SavedVectors) -> u64`.
    pub(crate) call_handler: u64,
    /// Where to go on after a fault in the engine's own reading of the program's memory, or 0.
    pub(crate) recovery_sp: u64,
    pub slots: [u8; SLOTS_SIZE],
}

macro_rules! thread_offsets {
    ($($name:ident = $($field:ident).+;)*) => {
        $(pub(crate) const $name: usize = CONTEXT_OFFSET + offset_of!(Context, $($field).+);)*
    };
}

thread_offsets! {
    GENERAL = registers.general;
    FLAGS = registers.flags;
    PC = registers.pc;
    FS_BASE = registers.fs_base;
    GS_BASE = registers.gs_base;
    VECTORS = registers.vectors;
    ATTENTION = attention;
    EXIT = exit;
    BORROWED_FLAGS = borrowed_flags;
    BORROWED_VECTOR = borrowed_vector;
    ENGINE_SP = engine_sp;
    TARGET = target;
    CALL_RESULT = call_result;
    GATES = gates;
    CALL_HANDLER = call_handler;
    RECOVERY_SP = recovery_sp;
    SLOTS = slots;
}

/// Which of the program's registers translated code has borrowed at some point. Their values are in the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowed {
    pub general: u16,
    pub flags: bool,
}

impl Context {
    /// The program's flags, given the processor's.
    pub fn true_flags(&self, host: u64, borrowed: Borrowed) -> u64 {
        let host = host & !TRAP_FLAG;
        if !borrowed.flags {
            return host;
        }
        let overflow = if self.borrowed_flags & 1 == 0 { 0 } else { OVERFLOW_FLAG };
        host & !(0xff | OVERFLOW_FLAG) | self.borrowed_flags >> 8 & 0xff | overflow
    }
}

/// What a call from translated code leaves on the engine's stack.
#[repr(C)]
pub struct CallFrame {
    general: [u64; 16],
    flags: u64,
    return_address: u64,
    pub arguments: [u64; 3],
    /// The helper in the low 14 bits, whether the flags are borrowed, then from bit 15 the borrowed registers.
    info: u64,
    pub pc: u64,
}

impl CallFrame {
    pub(crate) fn info(helper: u16, borrowed: Borrowed) -> u32 {
        u32::from(helper) | u32::from(borrowed.flags) << 14 | u32::from(borrowed.general | 1 << RSP) << 15
    }

    #[inline]
    pub fn helper(&self) -> u16 {
        self.info as u16 & 0x3fff
    }

    #[inline]
    fn borrowed(&self) -> Borrowed {
        Borrowed { general: (self.info >> 15) as u16, flags: self.info & 1 << 14 != 0 }
    }

    #[inline]
    pub fn register(&self, context: &Context, offset: u16) -> u64 {
        let number = usize::from(offset / 8 % 16);
        if self.borrowed().general & 1 << number == 0 {
            self.general[number]
        } else {
            context.registers.general[number]
        }
    }

    #[inline]
    pub fn set_register(&mut self, context: &mut Context, offset: u16, value: u64) {
        let number = usize::from(offset / 8 % 16);
        if self.borrowed().general & 1 << number == 0 {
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
    Ymm(&'a [[u8; 32]; 16]),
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
            (registers.pc, registers.flags) = (frame.pc, self.flags());
            registers.general = std::array::from_fn(|number| frame.register(self.context, file::general(number as u8)));
            for number in 0..16 {
                registers.vectors.set_vector(number, self.vector(number).first_chunk().expect("it has 64 bytes"));
            }
        }
        registers
    }

    pub fn flags(&self) -> u64 {
        self.frame.map_or(self.context.registers.flags, |frame| self.context.true_flags(frame.flags, frame.borrowed()))
    }

    fn vector(&self, number: usize) -> [u8; 64] {
        let mut bytes = [0; 64];
        match self.vectors {
            SavedVectors::Ymm(registers) if number < 16 => bytes[..32].copy_from_slice(&registers[number]),
            SavedVectors::Area(area) if number < 16 => {
                area.copy_component(1, XSAVE_XMM + number * 16, &mut bytes[..16]);
                area.copy_component(2, number * 16, &mut bytes[16..32]);
                area.copy_component(6, number * 32, &mut bytes[32..]);
            }
            SavedVectors::Area(area) => area.copy_component(7, (number - 16) * 64, &mut bytes),
            _ => {}
        }
        bytes
    }
}

impl VectorState {
    /// The low 32 bytes of one of the first sixteen vector registers.
    pub fn vector(&self, number: usize) -> [u8; 32] {
        let mut bytes = [0; 32];
        self.copy_component(1, XSAVE_XMM + number * 16, &mut bytes[..16]);
        self.copy_component(2, number * 16, &mut bytes[16..]);
        bytes
    }

    pub fn set_vector(&mut self, number: usize, bytes: &[u8; 32]) {
        for (component, first, half) in [(1, XSAVE_XMM, &bytes[..16]), (2, 0, &bytes[16..])] {
            if cpu::features().components & 1 << component != 0 {
                let is_initial = self.0[XSAVE_HEADER] & 1 << component == 0;
                let registers = &mut self.0[cpu::features().component_offsets[component] + first..][..256];
                if is_initial {
                    registers.fill(0);
                }
                registers[number * 16..][..16].copy_from_slice(half);
                self.0[XSAVE_HEADER] |= 1 << component;
            }
        }
    }

    /// The x87 registers and both control words, as `fxsave` lays them out.
    pub fn floating_point(&self) -> [u8; XSAVE_XMM] {
        let mut bytes = *Self::default().0.first_chunk().expect("the area is larger");
        self.copy_component(0, 0, &mut bytes);
        bytes[XSAVE_MXCSR..][..4].copy_from_slice(&self.0[XSAVE_MXCSR..][..4]);
        bytes
    }

    pub fn set_floating_point(&mut self, bytes: &[u8; XSAVE_XMM]) {
        self.0[..XSAVE_XMM].copy_from_slice(bytes);
        // The processor refuses to load reserved bits.
        self.0[XSAVE_MXCSR + 2..][..2].fill(0);
        self.0[XSAVE_HEADER] |= 1;
    }

    /// Copies from a state component, unless it is in its initial state of zeros.
    fn copy_component(&self, component: usize, offset: usize, into: &mut [u8]) {
        if self.0[XSAVE_HEADER] & 1 << component != 0 {
            let start = cpu::features().component_offsets[component] + offset;
            into.copy_from_slice(&self.0[start..start + into.len()]);
        }
    }
}

fn conditions(flags: u64) -> u64 {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| (flags >> bit & 1) as u8);
    let less = sign ^ overflow;
    u64::from_le_bytes([overflow, carry, zero, carry | zero, sign, parity, less, less | zero])
}

impl RegisterFile for RegisterView<'_> {
    fn read(&self, offset: u16, into: &mut [u8]) {
        if (file::VECTORS..file::FS_BASE).contains(&offset) {
            let within = usize::from(offset - file::VECTORS);
            into.copy_from_slice(&self.vector(within / 64)[within % 64..][..into.len()]);
            return;
        }
        let registers = &self.context.registers;
        let word = match offset & !7 {
            start @ ..file::CONDITIONS => match self.frame {
                Some(frame) => frame.register(self.context, start),
                None => registers.general[usize::from(start / 8)],
            },
            file::CONDITIONS => conditions(self.flags()),
            start @ file::MASKS..file::X87_STACK => {
                let mut bytes = [0; 8];
                if let SavedVectors::Area(area) = self.vectors {
                    area.copy_component(5, usize::from(start - file::MASKS), &mut bytes);
                }
                u64::from_le_bytes(bytes)
            }
            start @ file::MMX..file::VECTORS => cpu::mmx_register(usize::from(start - file::MMX) / 8 % 8),
            file::FS_BASE => registers.fs_base,
            file::GS_BASE => registers.gs_base,
            file::DIRECTION => u64::from(self.flags() & DIRECTION_FLAG != 0),
            _ => 0,
        };
        let (bytes, start) = (word.to_le_bytes(), usize::from(offset % 8));
        let length = into.len().min(8 - start);
        into[..length].copy_from_slice(&bytes[start..start + length]);
    }
}
