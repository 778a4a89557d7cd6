//! The frame in which a handler finds the interrupted state, laid out as the kernel's `rt_sigframe`.

use super::actions::{Action, HAS_RESTORER};
use super::host::GENERAL;
use super::{AlternateStack, Info, Trap, UNBLOCKABLE};
use crate::threads::Thread;
use libc::{REG_CR2, REG_CSGSFS, REG_EFL, REG_ERR, REG_OLDMASK, REG_RIP, REG_TRAPNO};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use vakt_host::context::{DIRECTION_FLAG, TRAP_FLAG, USER_FLAGS, VectorState};
use vakt_host::cpu::{self, XSAVE_EXTENDED, XSAVE_HEADER, XSAVE_MXCSR};
use vakt_host::registers::MACHINE;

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

const DISARMS: u64 = 1 << 31;
const SMALLEST_STACK: u64 = 2048;

const fn register(number: i32) -> usize {
    REGISTERS + number as usize
}

impl AlternateStack {
    pub fn holds(&self, sp: u64) -> bool {
        sp > self.start && sp - self.start <= self.size
    }

    fn is_in_use(&self, sp: u64) -> bool {
        !self.disarms && self.holds(sp)
    }

    /// As a `stack_t`.
    pub fn describe(&self, sp: u64) -> [u64; 3] {
        let state = if self.size == 0 { libc::SS_DISABLE } else { i32::from(self.is_in_use(sp)) };
        [self.start, state as u64 | if self.disarms { DISARMS } else { 0 }, self.size]
    }

    pub fn change(&mut self, [start, flags, size]: [u64; 3], sp: u64) -> Result<(), i32> {
        let disarms = flags & DISARMS != 0;
        *self = match (flags & !DISARMS) as i32 {
            _ if self.is_in_use(sp) => return Err(libc::EPERM),
            libc::SS_DISABLE => Self { disarms, ..Self::default() },
            0 | libc::SS_ONSTACK if size < SMALLEST_STACK => return Err(libc::ENOMEM),
            0 | libc::SS_ONSTACK => Self { start, size, disarms },
            _ => return Err(libc::EINVAL),
        };
        Ok(())
    }
}

fn saved_vectors(vectors: &VectorState) -> Vec<u8> {
    let features = cpu::features();
    let size = features.xsave_size as u32;
    let mut area = [&vectors.0[..features.xsave_size], &MARKS[1].to_le_bytes()].concat();
    let description = [MARKS[0], size + 4, features.components as u32, 0, size].map(u32::to_le_bytes);
    area[DESCRIPTION..][..20].copy_from_slice(description.as_flattened());
    // A handler that edits the legacy registers need not know about the header.
    area[XSAVE_HEADER] |= 3;
    area
}

/// Sends the thread into the handler, and returns the frame's bytes; `None` if there is no room for it.
pub fn push(thread: &mut Thread, action: &Action, info: &Info, trap: Trap) -> Option<Range<u64>> {
    let (memory, mailbox, alternate) = (thread.memory(), &thread.block.mailbox, thread.signals.alternate);
    let registers = &thread.context().registers;
    let mut top = registers.sp().wrapping_sub(MACHINE.red_zone.into());
    let switches = action.has(libc::SA_ONSTACK) && alternate.size != 0 && !alternate.is_in_use(top);
    if switches {
        top = alternate.start.wrapping_add(alternate.size);
    }
    let vectors = saved_vectors(&registers.vectors);
    let vectors_start = top.checked_sub(vectors.len() as u64)? & !63;
    let start = (vectors_start.checked_sub(8 * WORDS as u64)? & !15).checked_sub(8)?;
    let overflows = (switches || alternate.is_in_use(registers.sp())) && !alternate.holds(start);
    if overflows || action.flags & HAS_RESTORER == 0 {
        return None;
    }

    let mut frame = [0; WORDS];
    (frame[0], frame[CONTEXT]) = (action.restorer, CONTEXT_FLAGS);
    frame[STACK..REGISTERS].copy_from_slice(&alternate.describe(0));
    GENERAL.iter().zip(registers.general).for_each(|(index, value)| frame[REGISTERS + index] = value);
    let stepping = mailbox.stepping.swap(0, SeqCst) != 0 && !mailbox.stepping_ends.swap(false, SeqCst);
    frame[register(REG_RIP)] = registers.pc;
    frame[register(REG_EFL)] = registers.flags | if stepping { TRAP_FLAG } else { 0 };
    frame[register(REG_CSGSFS)] = USER_SEGMENTS;
    [frame[register(REG_ERR)], frame[register(REG_TRAPNO)], frame[register(REG_CR2)]] = trap;
    (frame[register(REG_OLDMASK)], frame[MASK]) = (thread.signals.mask, thread.signals.mask);
    frame[VECTORS_POINTER] = vectors_start;
    frame[INFO..].copy_from_slice(&info.0);
    memory.write(vectors_start, &vectors).and(memory.write_words(start, &frame)).ok()?;

    if alternate.disarms {
        thread.signals.alternate = AlternateStack::default();
    }
    let registers = &mut thread.context_mut().registers;
    let arguments = [info.signal() as u64, start + 8 * INFO as u64, start + 8 * CONTEXT as u64];
    MACHINE.arguments.iter().zip(arguments).for_each(|(&offset, value)| registers.set(offset, value));
    registers.set_result(0);
    registers.set(MACHINE.stack_pointer, start);
    registers.pc = action.handler;
    registers.flags &= !DIRECTION_FLAG;
    registers.vectors = VectorState::default();
    Some(start..top)
}

/// The state that the program points at, with nothing in it that the processor would refuse.
fn restored_vectors(thread: &Thread, address: u64) -> Option<VectorState> {
    let (mut vectors, features) = (VectorState::default(), cpu::features());
    if address != 0 {
        thread.memory().read(address, &mut vectors.0[..XSAVE_HEADER]).ok()?;
        let mut present = 3;
        if vectors.0[DESCRIPTION..].starts_with(&MARKS[0].to_le_bytes()) {
            thread.memory().read(address, &mut vectors.0[..features.xsave_size]).ok()?;
            present = vectors.0[XSAVE_HEADER] & features.components as u8;
        }
        vectors.0[XSAVE_HEADER..XSAVE_EXTENDED].fill(0);
        vectors.0[XSAVE_HEADER] = present;
        vectors.0[XSAVE_MXCSR + 2..][..2].fill(0);
    }
    Some(vectors)
}

/// Takes the thread's state from the frame that its handler has returned from, and gives that frame's start.
pub fn pop(thread: &mut Thread) -> Option<u64> {
    let start = thread.sp().wrapping_sub(8);
    let frame: [u64; INFO] = thread.memory().words(start).ok()?;
    let vectors = restored_vectors(thread, frame[VECTORS_POINTER])?;
    let registers = &mut thread.context_mut().registers;
    registers.general = GENERAL.map(|index| frame[REGISTERS + index]);
    registers.pc = frame[register(REG_RIP)];
    registers.flags = registers.flags & !USER_FLAGS | frame[register(REG_EFL)] & USER_FLAGS;
    registers.vectors = vectors;
    if frame[register(REG_EFL)] & TRAP_FLAG != 0 {
        thread.block.mailbox.stepping.store(thread.pc(), SeqCst);
    }
    let (mask, sp) = (frame[MASK] & !UNBLOCKABLE, thread.sp());
    thread.signals.mask = mask;
    thread.signals.host_mask_is_stale = true;
    thread.signals.alternate.change([frame[STACK], frame[STACK + 1], frame[STACK + 2]], sp).ok();
    Some(start)
}
