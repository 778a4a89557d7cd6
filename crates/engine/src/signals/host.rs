//! The handler that the kernel calls. It may have interrupted anything, so it only takes notes and steers the thread.

use super::{ALL_BUT_FAULTS, FAULT_MASK, Info, bit};
use crate::cache::Place;
use crate::threads::{self, Block, attention};
use crate::{ending, sys};
use libc::{REG_CR2, REG_EFL, REG_ERR, REG_RAX, REG_RDX, REG_RIP, REG_RSI, REG_RSP, REG_TRAPNO};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use vakt_host::context::TRAP_FLAG;
use vakt_host::switch;

/// Where a signal's context keeps each general register, in the processor's order.
pub const GENERAL: [usize; 16] = [13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7];
/// In a page fault's error code.
pub const WAS_WRITE: u64 = 2;
const PUSH_FLAGS: u8 = 0x9c;
/// `rdtsc` and `rdtscp`.
const READ_COUNTER: [&[u8]; 2] = [&[0x0f, 0x31], &[0x0f, 0x01, 0xf9]];

/// The kernel's `struct ucontext`.
#[repr(C)]
pub struct Interrupted {
    head: [u64; 5],
    registers: [u64; 32],
    mask: u64,
}

impl std::ops::Index<i32> for Interrupted {
    type Output = u64;
    fn index(&self, register: i32) -> &u64 {
        &self.registers[register as usize]
    }
}

impl std::ops::IndexMut<i32> for Interrupted {
    fn index_mut(&mut self, register: i32) -> &mut u64 {
        &mut self.registers[register as usize]
    }
}

pub fn use_stack(stack: Range<u64>) {
    let description = [stack.start, 0, stack.end - stack.start];
    // SAFETY: the kernel reads a `stack_t`, which names this thread's own stack for signals.
    unsafe { sys::syscall(libc::SYS_sigaltstack, [description.as_ptr() as u64, 0]) };
}

pub extern "C" fn handle(signal: i32, info: &[u64; 16], at: &mut Interrupted) {
    vakt_host::cpu::allow_unaligned_accesses();
    let (Some(block), info) = (threads::current(), Info(*info)) else { return };
    let is_raised = bit(signal) & FAULT_MASK != 0 && info.code() > 0;
    let pc = at[REG_RIP];
    let in_cache = block.process.cache.range.contains(&pc);
    if is_raised && signal == libc::SIGTRAP && info.code() == libc::TRAP_TRACE {
        note_step(block, at, in_cache);
    } else if is_raised && signal != libc::SIGTRAP {
        return fault(block, &info, at, in_cache);
    } else {
        block.mailbox.disturbed.store(bit(signal) & FAULT_MASK != 0, SeqCst);
        if block.process.debugging.hears(&info) {
            block.attention().fetch_or(attention::STOP, SeqCst);
        } else if info.0[..3] != Info::POKE.0[..3] {
            block.mailbox.post(&info);
            block.attention().fetch_or(attention::SIGNAL, SeqCst);
        }
        if bit(signal) & FAULT_MASK == 0 {
            at.mask = ALL_BUT_FAULTS;
        }
    }
    if block.attention().load(SeqCst) != 0 {
        steer(block, at, in_cache);
    }
}

/// A step with no reason of the engine's is the program's own doing.
fn note_step(block: &Block, at: &Interrupted, in_cache: bool) {
    let (mailbox, pc) = (&block.mailbox, at[REG_RIP]);
    if block.attention().load(SeqCst) == 0 {
        block.attention().fetch_or(attention::STEP, SeqCst);
        if !mailbox.is_stepping() {
            let place = in_cache.then(|| block.process.cache.place_of(pc)).flatten();
            mailbox.stepping.store(place.filter(|place| !place.is_boundary).map_or(1, |place| place.pc), SeqCst);
        }
    }
    if mailbox.is_stepping() {
        mailbox.stepping_ends.fetch_or(at[REG_EFL] & TRAP_FLAG == 0, SeqCst);
    } else if in_cache && mailbox.last_step.load(SeqCst) == pc - 1 {
        // SAFETY: that one-byte instruction has just run, and if it pushed the flags then they are on the stack.
        unsafe {
            if ((pc - 1) as *const u8).read() == PUSH_FLAGS {
                *((at[REG_RSP] + 1) as *mut u8) &= !(TRAP_FLAG >> 8) as u8;
            }
        }
    }
}

/// Gets a thread that is wanted into the engine: at once from an instruction boundary, and otherwise step by step.
fn steer(block: &Block, at: &mut Interrupted, in_cache: bool) {
    let pc = at[REG_RIP];
    let place = in_cache.then(|| block.process.cache.place_of(pc)).flatten().filter(|place| place.is_boundary);
    let only_steps = block.attention().load(SeqCst) == attention::STEP;
    if let Some(place) = place.filter(|place| !only_steps || place.pc != block.mailbox.stepping.load(SeqCst)) {
        return leave(block, at, place);
    }
    if in_cache || switch::is_steppable(pc) {
        at[REG_EFL] |= TRAP_FLAG;
        block.mailbox.last_step.store(pc, SeqCst);
    } else {
        at[REG_EFL] &= !TRAP_FLAG;
        at[REG_RIP] = switch::syscall_restart(pc).unwrap_or(pc);
    }
}

fn leave(block: &Block, at: &mut Interrupted, place: Place) {
    // SAFETY: the thread was in translated code, so no Rust code is using its context.
    let context = unsafe { &mut *block.context.get() };
    for number in (0..16).filter(|number| place.borrowed.general & 1 << number != 0) {
        at.registers[GENERAL[number]] = context.registers.general[number];
    }
    at[REG_EFL] = context.true_flags(at[REG_EFL], place.borrowed);
    at[REG_RIP] = switch::leave_address();
    block.mailbox.stopped_in.store(place.block << 1 | u64::from(!place.is_boundary), SeqCst);
    (context.registers.pc, context.exit) = (place.pc, switch::EXIT_INTERRUPTED);
}

/// The program can forbid its thread the time-stamp counter, which the engine's clock reads in the kernel's vDSO.
fn read_forbidden_counter(at: &mut Interrupted) -> bool {
    // SAFETY: the engine's code was running there, so a whole instruction can be read.
    let byte = |offset: u64| unsafe { ((at[REG_RIP] + offset) as *const u8).read() };
    let is_next = |code: &&[u8]| (0..).zip(*code).all(|(offset, &wanted)| byte(offset) == wanted);
    let Some(code) = READ_COUNTER.into_iter().find(is_next) else { return false };
    // SAFETY: it concerns this thread's use of the counter alone.
    let set_mode = |mode: i32| unsafe { sys::syscall(libc::SYS_prctl, [libc::PR_SET_TSC as u64, mode as u64]) } == 0;
    if !set_mode(libc::PR_TSC_ENABLE) {
        return false;
    }
    let count = vakt_host::cpu::time_stamp();
    set_mode(libc::PR_TSC_SIGSEGV);
    (at[REG_RAX], at[REG_RDX]) = (count & u64::from(u32::MAX), count >> 32);
    at[REG_RIP] += code.len() as u64;
    true
}

fn fault(block: &Block, info: &Info, at: &mut Interrupted, in_cache: bool) {
    let pc = at[REG_RIP];
    if let Some(place) = in_cache.then(|| block.process.cache.place_of(pc)).flatten() {
        block.mailbox.fault.put(info);
        for (slot, register) in block.mailbox.trap.iter().zip([REG_ERR, REG_TRAPNO, REG_CR2]) {
            slot.store(at[register], SeqCst);
        }
        block.attention().fetch_or(attention::SIGNAL, SeqCst);
        return leave(block, at, place);
    }
    if info.code() == libc::SI_KERNEL && read_forbidden_counter(at) {
        return;
    }
    // SAFETY: only a number is read, which this thread alone writes.
    let Some((resume, sp)) = unsafe { &*block.context.get() }.recovery() else {
        let offset = pc.wrapping_sub(handle as *const () as u64) as i64;
        ending::fail(format_args!(
            "signal {} for address {:#x}, at {offset:+} in its code",
            info.signal(),
            info.address()
        ))
    };
    (at[REG_RIP], at[REG_RSP], at[REG_RSI], at[REG_RDX]) = (resume, sp, info.address(), at[REG_ERR] & WAS_WRITE);
}
