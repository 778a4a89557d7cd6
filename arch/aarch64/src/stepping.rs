//! Runs one instruction of translated code, on a processor that has no trap flag.
//!
//! Other threads run the same code, so no breakpoint can go into it. The instruction is copied instead, to a page of the
//! thread's own, with a breakpoint after it. One that names its own address is carried out here.

use crate::context::STEP_PAGE_OFFSET;
use crate::flags::holds;
use crate::interrupted::Interrupted;
use crate::registers::{LINK, ZERO};
use crate::thread_block::thread_pointer;
use crate::word::{Branch, Word};
use crate::{patch, switch};
use vakt_abi::linux::syscall;

const BREAKPOINT: u32 = 0xd420_0000;

#[derive(Default)]
pub struct Step {
    /// Of the instruction that was copied, and of the one that comes after it.
    origin: u64,
    next: u64,
    has_page: bool,
}

fn page() -> u64 {
    thread_pointer() + STEP_PAGE_OFFSET as u64
}

impl Step {
    /// The address that a thread at `pc` stands for.
    pub fn true_pc(&self, pc: u64) -> u64 {
        let pc = match pc.wrapping_sub(page()) {
            0 => self.origin,
            4 => self.next,
            _ => pc,
        };
        // A call's passage has a breakpoint of its own, with which it asks to be stepped.
        if pc == switch::asks_for_steps() { pc + 4 } else { pc }
    }

    /// # Safety
    /// The thread is this one, and is at an instruction that the emitter or a passage has.
    pub unsafe fn begin(&mut self, thread: &mut Interrupted) {
        if !std::mem::replace(&mut self.has_page, true) {
            let rights = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
            // SAFETY: the page is reserved for this.
            let result = unsafe { syscall(libc::SYS_mprotect, [page(), 8, rights as u64]) };
            assert!(result == 0, "the kernel refuses a page for stepping a thread");
        }
        // SAFETY: the caller's promise.
        let word = Word(unsafe { (thread.pc as *const u32).read_volatile() });
        let next = carry_out(word, thread);
        // SAFETY: the page is the thread's own. The return from the handler makes this core fetch the words anew.
        unsafe { (page() as *mut [u32; 2]).write_volatile([word.0, BREAKPOINT]) };
        patch::publish(page()..page() + 8);
        (self.origin, self.next) = (thread.pc, next.unwrap_or(thread.pc + 4));
        thread.pc = page() + if next.is_some() { 4 } else { 0 };
    }
}

/// Does what an instruction does that could not run elsewhere, and gives the address of the next. No load is of that
/// kind, since the emitter rewrites literals.
fn carry_out(word: Word, thread: &mut Interrupted) -> Option<u64> {
    let pc = thread.pc;
    if word.bits(28, 24) == 0b1_0000 {
        thread.general[usize::from(word.rd())] = word.relative_address(pc);
        return Some(pc + 4);
    }
    // `br`, `blr` and `ret`.
    if word.matches(0xff9f_fc1f, 0xd61f_0000) {
        let target = thread.general[usize::from(word.rn())];
        if word.bit(21) {
            thread.general[usize::from(LINK)] = pc + 4;
        }
        return Some(target);
    }
    let tested = if word.rd() == ZERO { 0 } else { thread.general[usize::from(word.rd())] };
    let branch = word.branch()?;
    let is_taken = match branch {
        Branch::Always => true,
        Branch::Call => {
            thread.general[usize::from(LINK)] = pc + 4;
            true
        }
        Branch::OnFlags => holds(word.bits(3, 0), thread.flags),
        Branch::OnZero => (tested << (64 - 8 * word.width()) != 0) == word.bit(24),
        Branch::OnBit => (tested >> word.tested_bit() & 1 != 0) == word.bit(24),
    };
    Some(if is_taken { word.target(branch, pc) } else { pc + 4 })
}
