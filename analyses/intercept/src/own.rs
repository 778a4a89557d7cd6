//! Checks the blocks of an allocator that the program brings along: its `malloc`, or Rust's `#[global_allocator]`.
//!
//! Such an allocator may count, log, or fail on purpose, so it cannot be replaced; and its blocks have no guard zones.
//! So it runs as it would, and when it returns a block the program is given a *substitute* from the checker's heap.
//! When that is released, the allocator gets its own block back. One that only passes each request on to the C library
//! needs none of this, and is left alone as soon as it is seen to do so.

use crate::call::Call;
use crate::{Allocator, Observer, Outcome};
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread, lock};
use vakt_heap::{Block, Event, Family};
use vakt_ir::ReturnAddress;
use vakt_libc::allocators::{Action, Parameter, Provider};
use vakt_symbols::Module;

/// What every block is aligned to.
const USUAL_ALIGNMENT: u64 = 16;
/// A program may know that its allocator aligns to cache lines.
const MOST_IMITATED_ALIGNMENT: u64 = 64;
/// A request that is passed on may have grown by this much, for a header and a trailer.
const MOST_OVERHEAD: u64 = 256;
/// An allocator's function has saved its link register within this many bytes.
const LARGEST_FRAME: u64 = 1 << 16;
/// The top of a saved return address may be a signature.
const SIGNATURE_BITS: u32 = 16;

/// What is done about an allocator's new blocks, from the most to the least.
#[derive(Clone, Copy)]
pub(crate) enum Treatment {
    Substitute,
    /// One call is followed, to learn whether the blocks come from the C library or go unchecked.
    Sample,
    None,
}

#[derive(Default)]
pub(crate) struct OwnAllocator {
    treatment: AtomicU8,
    has_substitutes: AtomicBool,
}

impl OwnAllocator {
    pub fn limit_to(&self, treatment: Treatment) {
        self.treatment.fetch_max(treatment as u8, Relaxed);
    }

    pub fn gets(&self, treatment: Treatment) -> bool {
        self.treatment.load(Relaxed) == treatment as u8
    }
}

#[derive(Clone, Copy)]
enum Record {
    /// With the allocator's own block.
    Substitute(u64),
    /// A block of the C library's that Rust was given, with the alignment in its `Layout`.
    PassedOn(u64),
}

#[derive(Default)]
pub(crate) struct OwnAllocators {
    c: OwnAllocator,
    rust: OwnAllocator,
    /// By the address that the program has.
    records: Mutex<FxHashMap<u64, Record>>,
}

impl OwnAllocators {
    pub fn of(&self, provider: Provider) -> &OwnAllocator {
        if provider == Provider::Rust { &self.rust } else { &self.c }
    }

    /// Where the module's allocator is made to return to: its file header. That is no code, but the program's unwinder
    /// can read it, and so stops there and does not crash.
    pub fn resume_address(module: &Module) -> u64 {
        module.range().start + 8
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        lock(&self.records)
    }
}

/// A call of an own allocator that has not returned yet.
#[derive(Clone, Copy)]
pub(crate) struct OwnCall {
    call: Call,
    event: Event,
    /// The stack pointer at its entry, what its return address was, and what that is now.
    slot: u64,
    caller: u64,
    resume: u64,
    /// The block that it resizes is a substitute.
    moves_substitute: bool,
    /// The allocator has called itself, as for a table of its own.
    has_recursed: bool,
    /// It is followed no further, but its return address may have been signed, and so cannot be put back.
    is_dismissed: bool,
}

impl OwnCall {
    fn set_return_address(&self, thread: &mut Thread, address: u64) {
        match MACHINE.return_address {
            ReturnAddress::OnStack => _ = thread.memory().write_words(self.slot, &[address]),
            ReturnAddress::InRegister(link) => thread.set_register(link, address),
        }
    }

    /// The words that may hold its return address, with their values. With a link register, that is anywhere in its frame.
    fn saved_copies(&self, thread: &Thread) -> impl Iterator<Item = (u64, u64)> {
        let frame = match MACHINE.return_address {
            ReturnAddress::OnStack => self.slot..self.slot + 8,
            ReturnAddress::InRegister(_) => thread.sp().max(self.slot.saturating_sub(LARGEST_FRAME))..self.slot,
        };
        let words = frame.step_by(8).filter_map(|at| Some((at, thread.memory().word(at)?)));
        words.filter(|(_, word)| word << SIGNATURE_BITS == self.resume << SIGNATURE_BITS)
    }

    /// At the entry of a function that it has jumped to.
    fn is_in_link_register(&self, thread: &Thread) -> bool {
        matches!(MACHINE.return_address, ReturnAddress::InRegister(link) if thread.register(link) == self.resume)
    }
}

impl Allocator {
    fn record_of(&self, block: u64) -> Option<Record> {
        lock(&self.heap.functions.own.records).get(&block).copied()
    }

    fn take_record(&self, block: u64) -> Option<Record> {
        lock(&self.heap.functions.own.records).remove(&block)
    }

    /// Forgets the calls that were left by a jump.
    fn drop_abandoned(&mut self, thread: &Thread) {
        let is_left = |own: &mut OwnCall| {
            own.slot < thread.sp() || !own.is_in_link_register(thread) && own.saved_copies(thread).next().is_none()
        };
        while self.own_calls.pop_if(is_left).is_some() {}
    }

    /// At the entry of one of the allocator's functions.
    pub(crate) fn enter_own(&mut self, thread: &mut Thread, call: Call, tool: &mut impl Observer) -> Outcome {
        let allocator = self.heap.functions.own.of(call.row.provider);
        let is_ours = self.heap.blocks.owns(call.block);
        let record = match call.row.action {
            Action::DropsLayout => {
                self.check_layout(thread, &call, None, tool);
                return Outcome::RunOriginal;
            }
            _ if !is_ours => None,
            Action::Release => self.take_record(call.block),
            _ => self.record_of(call.block),
        };
        match (call.row.action, record) {
            (Action::Measure, Some(Record::Substitute(_))) => {
                thread.set_register(MACHINE.result, self.live_block(call.block).map_or(0, |block| block.size));
                return Outcome::Return;
            }
            (Action::Release, Some(Record::Substitute(original))) => {
                // An operator of the program's own may have asked `malloc` for more than its caller knows.
                let claims =
                    if call.family == Family::Malloc { call } else { Call { size: None, alignment: None, ..call } };
                let event = self.event(thread);
                self.release(thread, &Call { family: Family::Malloc, ..claims }, event, tool);
                pass_block(thread, &call, original);
            }
            (Action::Reallocate, Some(Record::Substitute(original))) => {
                self.await_return(thread, call, true);
                pass_block(thread, &call, original);
            }
            (Action::Release | Action::Reallocate, Some(Record::PassedOn(alignment))) => {
                self.take_record(call.block);
                self.check_layout(thread, &call.as_release(), Some(alignment), tool);
                if call.row.action == Action::Reallocate {
                    self.await_return(thread, call, false);
                }
            }
            (Action::Release | Action::Reallocate, None)
                if is_ours
                    && call.family == Family::Malloc
                    && allocator.has_substitutes.load(Relaxed)
                    && self.is_misused(call.block) =>
            {
                let event = self.event(thread);
                self.release(thread, &call.as_release(), event, tool);
                thread.set_register(MACHINE.result, 0);
                return Outcome::Return;
            }
            (Action::Allocate | Action::AllocatePages(_) | Action::Reallocate, _)
                if call.block == 0 && !allocator.gets(Treatment::None) =>
            {
                self.drop_abandoned(thread);
                match self.own_calls.last_mut() {
                    Some(outer) => outer.has_recursed = true,
                    None => self.await_return(thread, call.in_whole_pages(), false),
                }
            }
            _ => {}
        }
        Outcome::RunOriginal
    }

    /// Whether an address is in a substitute or a released block, and so must not reach the allocator.
    fn is_misused(&self, address: u64) -> bool {
        let is_substitute = |block: &Block| matches!(self.record_of(block.start), Some(Record::Substitute(_)));
        self.heap.blocks.block_at(address).is_none_or(|block| !block.is_live() || is_substitute(&block))
    }

    fn await_return(&mut self, thread: &mut Thread, call: Call, moves_substitute: bool) {
        let Some((caller, module)) = thread.return_address().zip(thread.process.modules.find(thread.pc())) else {
            return;
        };
        let (event, resume) = (self.event(thread), OwnAllocators::resume_address(&module));
        let own = OwnCall {
            call,
            event,
            slot: thread.sp(),
            caller,
            resume,
            moves_substitute,
            has_recursed: false,
            is_dismissed: false,
        };
        own.set_return_address(thread, resume);
        self.own_calls.push(own);
    }

    /// The C library is asked for `size` bytes in the midst of an own allocator's call. If that is its request being
    /// passed on, the call is followed no further; the answer is then the alignment to hold the block's release to.
    #[cold]
    pub(crate) fn notice_passing_on(&mut self, thread: &mut Thread, size: u64) -> Option<u64> {
        self.drop_abandoned(thread);
        let is_passed_on = |own: &mut OwnCall| {
            let overhead = MOST_OVERHEAD.saturating_add(own.call.alignment.unwrap_or(0));
            !own.moves_substitute
                && !own.is_dismissed
                && size.checked_sub(own.call.bytes()).is_some_and(|more| more <= overhead)
        };
        let own = self.own_calls.pop_if(is_passed_on)?;
        if MACHINE.return_address == ReturnAddress::OnStack || own.is_in_link_register(thread) {
            own.set_return_address(thread, own.caller);
        } else {
            self.own_calls.push(OwnCall { is_dismissed: true, ..own });
        }
        let allocator = self.heap.functions.own.of(own.call.row.provider);
        let has_layout = own.call.row.provider == Provider::Rust && allocator.gets(Treatment::Substitute);
        if !has_layout && !allocator.has_substitutes.load(Relaxed) {
            allocator.limit_to(Treatment::None);
        }
        own.call.alignment.filter(|_| has_layout && !own.has_recursed && size == own.call.bytes())
    }

    #[cold]
    pub(crate) fn note_layout(&self, start: u64, alignment: u64) {
        lock(&self.heap.functions.own.records).insert(start, Record::PassedOn(alignment));
    }

    /// A stack can be followed only through the true return addresses.
    #[cold]
    pub(crate) fn event_within_own_call(&mut self, thread: &mut Thread) -> Event {
        self.drop_abandoned(thread);
        let calls = std::mem::take(&mut self.own_calls);
        let mut changed = Vec::new();
        for own in calls.iter().rev() {
            for (at, word) in own.saved_copies(thread) {
                _ = thread.memory().write_words(at, &[own.caller]);
                changed.push((at, word));
            }
        }
        let in_link = calls.last().filter(|own| own.is_in_link_register(thread));
        in_link.inspect(|own| own.set_return_address(thread, own.caller));
        let event = self.event(thread);
        in_link.inspect(|own| own.set_return_address(thread, own.resume));
        changed.iter().rev().for_each(|&(at, word)| _ = thread.memory().write_words(at, &[word]));
        self.own_calls = calls;
        event
    }

    /// The allocator has returned to the resume address.
    pub(crate) fn leave_own(&mut self, thread: &mut Thread, tool: &mut impl Observer) -> Outcome {
        let at = self.own_calls.iter().rposition(|own| own.slot + u64::from(MACHINE.pushed_by_call()) == thread.sp());
        let Some(own) = at.and_then(|at| self.own_calls.drain(at..).next()) else { return Outcome::RunOriginal };
        own.set_return_address(thread, own.caller);
        thread.set_register(MACHINE.stack_pointer, own.slot);
        tool.wrote(thread, own.slot..own.slot + u64::from(MACHINE.pushed_by_call()));
        if own.is_dismissed {
            return Outcome::Return;
        }

        let (call, result) = (own.call, thread.register(MACHINE.result));
        let original = match call.destination {
            None => result,
            Some(address) => thread.memory().word(address).filter(|_| result as i32 == 0).unwrap_or(0),
        };
        let allocator = self.heap.functions.own.of(call.row.provider);
        if own.moves_substitute || original != 0 && call.block == 0 && allocator.gets(Treatment::Substitute) {
            let given = self.substitute(thread, &own, original, tool);
            match call.destination {
                None => thread.set_register(MACHINE.result, given),
                Some(address) if original != 0 => _ = thread.memory().write_words(address, &[given]),
                Some(_) => {}
            }
        } else if original != 0 && allocator.gets(Treatment::Sample) {
            allocator.limit_to(Treatment::None);
            let module = thread.process.modules.find(own.resume);
            self.heap.functions.admit(module.as_deref(), crate::pools::INLINED);
        }
        Outcome::Return
    }

    /// Answers with what the program is to have in place of `original`.
    fn substitute(&mut self, thread: &mut Thread, own: &OwnCall, original: u64, tool: &mut impl Observer) -> u64 {
        let OwnCall { call, event, .. } = *own;
        if original == 0 && call.bytes() != 0 {
            return 0;
        }
        let offered = (original & original.wrapping_neg()).min(MOST_IMITATED_ALIGNMENT);
        let alignment = call.alignment.or(Some(offered).filter(|&offered| offered > USUAL_ALIGNMENT));
        let new = (original != 0).then(|| self.place(thread, &Call { alignment, ..call }, event, tool)).flatten();
        if let Some(start) = new {
            lock(&self.heap.functions.own.records).insert(start, Record::Substitute(original));
            self.heap.functions.own.of(call.row.provider).has_substitutes.store(true, Relaxed);
            // If it was carved from a block of the C library's, the program has no pointer into that.
            self.heap.blocks.ignore_leak(original);
        }
        let given = new.unwrap_or(original);
        if let Some(old) = self.live_block(call.block).filter(|_| own.moves_substitute) {
            self.take_record(call.block);
            self.move_block(thread, &call, &old, (given, event), tool);
        }
        given
    }

    /// Rust must release a block with the `Layout` that it asked for. Without a record of the `alignment`, only one
    /// above the usual is known.
    fn check_layout(&self, thread: &mut Thread, call: &Call, alignment: Option<u64>, tool: &mut impl Observer) {
        let Some(block) = self.live_block(call.block) else { return };
        let unusual = |alignment: Option<u64>| alignment.filter(|&it| it > USUAL_ALIGNMENT);
        let [claimed, real] = match alignment {
            Some(_) => [call.alignment, alignment],
            None => [call.alignment, block.align].map(unusual),
        };
        if (call.size != Some(block.size) || claimed != real) && thread.process.options.show_mismatched_frees {
            let call = Call { alignment: if claimed == real { real } else { call.alignment }, ..*call };
            Self::report_mismatch(thread, &call, Block { align: real, ..block }, tool);
        }
    }
}

/// Has the allocator's function see `block` in place of the program's.
fn pass_block(thread: &mut Thread, call: &Call, block: u64) {
    match call.row.parameters.iter().position(|&parameter| parameter == Parameter::Block) {
        Some(index) => thread.set_register(MACHINE.arguments[index], block),
        None => _ = call.destination.map(|place| thread.memory().write_words(place, &[block])),
    }
}
