//! The handler that the kernel calls. It may have interrupted anything, so it only takes notes and steers the thread.

use super::actions::Actions;
use super::info::{ALL_BUT_FAULTS, FAULT_MASK, Info, bit};
use crate::cache::Place;
use crate::process::Process;
use crate::threads::{self, ThreadBlock, attention};
use crate::{ending, sys};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use vakt_host::interrupted::Interrupted;
use vakt_host::switch;

pub fn use_stack(stack: Range<u64>) {
    let description = [stack.start, 0, stack.end - stack.start];
    // SAFETY: the kernel reads a `stack_t`, which names this thread's own stack for signals.
    unsafe { sys::syscall(libc::SYS_sigaltstack, [description.as_ptr() as u64, 0]) };
}

/// Where the thread was.
#[derive(Clone, Copy)]
struct Whereabouts {
    is_in_cache: bool,
    /// In the program's code.
    place: Option<Place>,
}

/// Installs the handler, and gives the dispositions that the program starts with.
pub fn take_over() -> Actions {
    Actions::take_over(handle as *const () as u64)
}

extern "C" fn handle(signal: i32, info: &[u64; 16], at: &mut Interrupted) {
    at.enter_handler();
    let (Some(block), Some(process), info) = (threads::current(), Process::current(), Info(*info)) else { return };
    let is_raised = bit(signal) & FAULT_MASK != 0 && info.code() > 0;
    let is_in_cache = process.cache.range.contains(&at.pc());
    let found = Whereabouts { is_in_cache, place: is_in_cache.then(|| process.cache.place_of(at.pc())).flatten() };
    if is_raised && signal == libc::SIGTRAP && info.code() == Interrupted::STEP_CODE {
        note_step(block, at, found);
    } else if is_raised && signal != libc::SIGTRAP {
        return fault(block, &info, at, found);
    } else {
        block.mailbox.disturbed.store(bit(signal) & FAULT_MASK != 0, SeqCst);
        if process.debugging.hears(&info) {
            block.attention().fetch_or(attention::STOP, SeqCst);
        } else if !info.is_poke() {
            block.mailbox.post(&info);
            block.attention().fetch_or(attention::SIGNAL, SeqCst);
        }
        if bit(signal) & FAULT_MASK == 0 {
            at.mask = ALL_BUT_FAULTS;
        }
    }
    if block.attention().load(SeqCst) != 0 {
        steer(block, at, found);
    }
}

/// A step with no reason of the engine's is the program's own doing.
fn note_step(block: &ThreadBlock, at: &Interrupted, found: Whereabouts) {
    let mailbox = &block.mailbox;
    if block.attention().load(SeqCst) == 0 {
        block.attention().fetch_or(attention::STEP, SeqCst);
        if !mailbox.is_stepping() {
            mailbox.stepping.store(found.place.filter(|place| !place.is_boundary).map_or(1, |place| place.pc), SeqCst);
        }
    }
    if mailbox.is_stepping() {
        mailbox.stepping_ends.fetch_or(!at.is_stepping(), SeqCst);
    } else if found.is_in_cache {
        at.hide_step(&mailbox.last_step);
    }
}

/// Gets a thread that is wanted into the engine: at once from an instruction boundary, and otherwise step by step.
fn steer(block: &ThreadBlock, at: &mut Interrupted, found: Whereabouts) {
    let only_steps = block.attention().load(SeqCst) == attention::STEP;
    let has_moved_on = |place: &Place| !only_steps || place.pc != block.mailbox.stepping.load(SeqCst);
    match found.place.filter(|place| place.is_boundary && has_moved_on(place)) {
        Some(place) => leave(block, at, place),
        None if found.is_in_cache || switch::is_steppable(at.pc()) => at.step(&block.mailbox.last_step),
        None => at.go_on_in_engine(),
    }
}

fn leave(block: &ThreadBlock, at: &mut Interrupted, place: Place) {
    // SAFETY: the thread was in translated code, so no Rust code is using its context.
    let context = unsafe { &mut *block.context.get() };
    at.leave(context, place.borrowed);
    block.mailbox.stopped_in.store(place.block << 1 | u64::from(!place.is_boundary), SeqCst);
    (context.registers.pc, context.exit) = (place.pc, switch::EXIT_INTERRUPTED);
}

fn fault(block: &ThreadBlock, info: &Info, at: &mut Interrupted, found: Whereabouts) {
    if let Some(place) = found.place {
        block.mailbox.fault.put(info);
        block.mailbox.trap.iter().zip(at.trap().0).for_each(|(slot, word)| slot.store(word, SeqCst));
        block.attention().fetch_or(attention::SIGNAL, SeqCst);
        return leave(block, at, place);
    }
    if at.abandon_routine() || info.code() == libc::SI_KERNEL && at.do_forbidden_instruction() {
        return;
    }
    // SAFETY: only a number is read, which this thread alone writes.
    if at.recover(unsafe { &*block.context.get() }, info.address()) {
        return block.mailbox.caught.put(info);
    }
    if (info.signal(), info.code()) == (libc::SIGBUS, libc::BUS_ADRERR) {
        ending::fail_for_lost_file();
    }
    let offset = at.pc().wrapping_sub(handle as *const () as u64) as i64;
    ending::fail(format_args!("signal {} for address {:#x}, at {offset:+} in its code", info.signal(), info.address()))
}
