//! The frame in which a handler finds the interrupted state, laid out as the kernel's `rt_sigframe`.

use crate::context::{DIRECTION_FLAG, Registers, TRAP_FLAG, USER_FLAGS, VectorState};
use crate::cpu::{self, KEYS_COMPONENT, XSAVE_EXTENDED, XSAVE_HEADER, XSAVE_MXCSR};
use crate::faults::Trap;
use crate::interrupted::GENERAL;
use crate::registers::MACHINE;
use libc::{REG_CR2, REG_CSGSFS, REG_EFL, REG_ERR, REG_OLDMASK, REG_RIP, REG_TRAPNO};
use vakt_abi::SignalState;
use vakt_ir::ProgramMemory;

// Indexes of words in the frame.
const CONTEXT: usize = 1;
const STACK: usize = 3;
const REGISTERS: usize = 6;
const VECTORS_POINTER: usize = REGISTERS + 23;
const MASK: usize = 38;
const INFO: usize = 39;
const WORDS: usize = INFO + 16;

/// The context has extended state and a stack segment.
const CONTEXT_FLAGS: u64 = 7;
const USER_SEGMENTS: u64 = 0x002b_0000_0000_0033;
/// Where the legacy area describes the extended one, and the marks before and after that.
const DESCRIPTION: usize = 464;
const MARKS: [u32; 2] = [0x4650_5853, 0x4650_5845];

const fn register(number: i32) -> usize {
    REGISTERS + number as usize
}

/// The size of the saved state, without the mark after it.
fn state_size() -> usize {
    let features = cpu::features();
    features.keys.map_or(0, |keys| keys.offset + 8).max(features.xsave_size)
}

fn saved_state(vectors: &VectorState) -> Vec<u8> {
    let (features, size) = (cpu::features(), state_size());
    let (mut area, mut components) = (vectors.0[..features.xsave_size].to_vec(), features.components as u32);
    area.resize(size, 0);
    area.extend(MARKS[1].to_le_bytes());
    // A handler that edits the legacy registers need not know about the header.
    area[XSAVE_HEADER] |= 3;
    if let Some(keys) = features.keys {
        area[keys.offset..][..4].copy_from_slice(&keys.rights().to_le_bytes());
        area[XSAVE_HEADER + 1] |= 1 << (KEYS_COMPONENT - 8);
        components |= 1 << KEYS_COMPONENT;
    }
    let description = [MARKS[0], size as u32 + 4, components, 0, size as u32].map(u32::to_le_bytes);
    area[DESCRIPTION..][..20].copy_from_slice(description.as_flattened());
    area
}

fn state_start(top: u64) -> Option<u64> {
    Some(top.checked_sub(state_size() as u64 + 4)? & !63)
}

/// Where a frame that ends at `top` starts.
pub fn start(top: u64) -> Option<u64> {
    (state_start(top)?.checked_sub(8 * WORDS as u64)? & !15).checked_sub(8)
}

/// Writes a frame below `top`, and sends the thread into the handler, which will return to `restorer`.
pub fn push(
    registers: &mut Registers,
    memory: &impl ProgramMemory,
    top: u64,
    (handler, restorer): (u64, Option<u64>),
    (info, trap): (&[u64; 16], Trap),
    state: SignalState,
) -> Option<()> {
    let (start, state_start) = (start(top)?, state_start(top)?);
    let mut frame = [0; WORDS];
    (frame[0], frame[CONTEXT]) = (restorer?, CONTEXT_FLAGS);
    frame[STACK..REGISTERS].copy_from_slice(&state.alternate_stack);
    GENERAL.iter().zip(registers.general).for_each(|(index, value)| frame[REGISTERS + index] = value);
    frame[register(REG_RIP)] = registers.pc;
    frame[register(REG_EFL)] = registers.flags | if state.is_stepping { TRAP_FLAG } else { 0 };
    frame[register(REG_CSGSFS)] = USER_SEGMENTS;
    [frame[register(REG_ERR)], frame[register(REG_TRAPNO)], frame[register(REG_CR2)]] = trap.0;
    (frame[register(REG_OLDMASK)], frame[MASK]) = (state.mask, state.mask);
    frame[VECTORS_POINTER] = state_start;
    frame[INFO..].copy_from_slice(info);
    let saved = saved_state(&registers.vectors);
    let keys = cpu::open_all_keys();
    memory.store(state_start, &saved).and(memory.store_words(start, frame))?;
    drop(keys);

    let arguments = [info[0] & 0xff, start + 8 * INFO as u64, start + 8 * CONTEXT as u64];
    MACHINE.arguments.iter().zip(arguments).for_each(|(&offset, value)| registers.set(offset, value));
    registers.set_result(0);
    registers.set(MACHINE.stack_pointer, start);
    registers.pc = handler;
    registers.flags &= !DIRECTION_FLAG;
    registers.vectors = VectorState::default();
    cpu::features().keys.inspect(|keys| keys.set_rights(keys.first_rights));
    Some(())
}

/// The state that the program points at, with nothing in it that the processor would refuse. It puts the rights of the
/// protection keys in force.
fn restore_state(memory: &impl ProgramMemory, address: u64) -> Option<VectorState> {
    let (mut vectors, features) = (VectorState::default(), cpu::features());
    let mut rights = features.keys.map_or(0, |keys| keys.first_rights);
    if address != 0 {
        memory.load(address, &mut vectors.0[..XSAVE_HEADER])?;
        let mut present = 3;
        rights = 0;
        if vectors.0[DESCRIPTION..].starts_with(&MARKS[0].to_le_bytes()) {
            memory.load(address, &mut vectors.0[..features.xsave_size])?;
            present = vectors.0[XSAVE_HEADER] & features.components as u8;
            if let Some(keys) = features.keys.filter(|_| vectors.0[XSAVE_HEADER + 1] & 1 << (KEYS_COMPONENT - 8) != 0) {
                rights = memory.load_words::<1>(address.wrapping_add(keys.offset as u64))?[0] as u32;
            }
        }
        vectors.0[XSAVE_HEADER..XSAVE_EXTENDED].fill(0);
        vectors.0[XSAVE_HEADER] = present;
        vectors.0[XSAVE_MXCSR + 2..][..2].fill(0);
    }
    features.keys.inspect(|keys| keys.set_rights(rights));
    Some(vectors)
}

/// Takes the registers from the frame that a handler has returned from. Gives that frame's start, and the rest of it.
pub fn pop(registers: &mut Registers, memory: &impl ProgramMemory) -> Option<(u64, SignalState)> {
    let start = registers.sp().wrapping_sub(8);
    let frame: [u64; INFO] = memory.load_words(start)?;
    registers.vectors = restore_state(memory, frame[VECTORS_POINTER])?;
    registers.general = GENERAL.map(|index| frame[REGISTERS + index]);
    registers.pc = frame[register(REG_RIP)];
    registers.flags = registers.flags & !USER_FLAGS | frame[register(REG_EFL)] & USER_FLAGS;
    let alternate_stack = [frame[STACK], frame[STACK + 1], frame[STACK + 2]];
    let is_stepping = frame[register(REG_EFL)] & TRAP_FLAG != 0;
    Some((start, SignalState { mask: frame[MASK], alternate_stack, is_stepping }))
}
