//! The pointers that die when a variable's block or a whole frame ends.

use super::RESULT_KEY;
use super::deaths::{Site, Visit};
use super::events::Release;
use super::function::Function;
use super::notes::Cause;
use crate::WORD;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::MACHINE;
use vakt_host::idioms::HIDDEN_ARGUMENTS;
use vakt_ir::Cells;
use vakt_symbols::ABOVE_FRAME_BASE;

/// A block with no more notes than this may well have no pointer but the one that a function returns.
const FEW_NOTES: u8 = 8;

impl Visit<'_> {
    /// The statement by which the current frame is leaving.
    fn departure(&self, function: &Function, frame_pointer: u64) -> Option<u64> {
        Some(self.losses.departure(frame_pointer).load(Relaxed)).filter(|pc| function.code.contains(pc))
    }

    /// The variable with this number goes out of scope, and its frame stays.
    pub fn spend(&mut self, function: &Function, (number, frame_pointer): (usize, u64), site: Site) {
        let (local, site) = (&function.locals[number], Site { local: Some(number), ..site });
        if local.is_flagged && self.losses.flag(frame_pointer, number).swap(0, Relaxed) == 0 {
            return;
        }
        self.for_each_pointer(local.memory(frame_pointer), |visit, address, pointer| {
            if local.is_flagged || visit.own.spent.insert(address, pointer) != Some(pointer) {
                // A young frame would not tell when the spent pointer is gone.
                visit.losses.ages.age_all(visit.thread);
                visit.died(pointer, site);
            }
        });
    }

    /// Where the variable with this number dies, now that the program has left its block.
    fn end_of_scope(&mut self, function: &Function, number: usize, frame_pointer: u64) -> Site {
        let register = self.thread.register(MACHINE.frame_pointer);
        let thrown_at = self.unwinding().thrown_at(register);
        let place = thrown_at.or_else(|| self.departure(function, frame_pointer)).or(function.locals[number].declared);
        let cause = if thrown_at.is_some() { Cause::Thrown } else { Cause::ScopeEnded };
        Site { place, local: Some(number), ..Site::new(cause) }
    }

    pub fn end_of_block(&mut self) {
        let Some(function) = self.function_at(self.thread.pc()) else { return };
        let (pc, frame_pointer) = (self.thread.pc(), function.frame_pointer(self.thread));
        for &number in function.actions.get(&pc).map_or(&[][..], |actions| &actions.ended) {
            let site = self.end_of_scope(&function, number, frame_pointer);
            self.spend(&function, (number, frame_pointer), site);
        }
    }

    pub fn end_of_variable(&mut self, number: usize, pointer: u64) {
        let Some(function) = self.function_at(self.thread.pc()) else { return };
        let site = self.end_of_scope(&function, number, function.frame_pointer(self.thread));
        self.died(pointer, site);
    }

    /// The frame ends, and was at `pc`.
    pub fn leave_frame(&mut self, function: &Function, (pc, frame_pointer): (u64, u64), site: Site) {
        for (number, local) in function.locals.iter().enumerate() {
            if local.is_flagged && self.losses.flag(frame_pointer, number).load(Relaxed) == 0 {
                continue;
            }
            self.for_each_pointer(local.memory(frame_pointer), |visit, address, pointer| {
                if visit.wipe_spent(address, pointer) {
                    // Its block has ended before.
                } else if local.is_this() && site.cause == Cause::Returned {
                    visit.died(pointer, Site { cause: Cause::HandedBack, place: None, ..site });
                } else if local.is_in_scope(pc) {
                    visit.died(pointer, Site { local: Some(number), ..site });
                } else if !function.has_variable_at(pc, local.offsets.clone()) {
                    visit.erase(pointer);
                }
            });
        }
    }

    pub fn epilogue(&mut self) {
        let Some(function) = self.function_at(self.thread.pc()) else { return };
        let (pc, frame_pointer) = (self.thread.pc(), function.frame_pointer(self.thread));
        let place = self.departure(&function, frame_pointer);
        self.leave_frame(&function, (pc, frame_pointer), Site { place, ..Site::new(Cause::Returned) });

        let handed_back = Site::new(Cause::HandedBack);
        let mut objects = [None; 2];
        if let Some(size) = function.result_size {
            let result = self.thread.register(MACHINE.result);
            if self.died(result, handed_back).is_some_and(|written| written.count <= FEW_NOTES) {
                self.losses.ages.age_next_call(self.thread);
            }
            let noted = || self.losses.departure(frame_pointer + RESULT_KEY).load(Relaxed);
            objects[0] =
                function.returns_object.then(|| (if HIDDEN_ARGUMENTS.is_empty() { result } else { noted() }, size));
            if size == 2 * WORD {
                self.died(self.thread.register(MACHINE.second_result), handed_back);
            }
        }
        if let Some((size, this)) = function.constructed_size.zip(function.locals.iter().find(|it| it.is_this())) {
            objects[1] = self.thread.memory().word(this.memory(frame_pointer).start).zip(Some(size));
        }
        // An object in the caller's frame may be a temporary, whose end is not seen.
        for (start, size) in objects.into_iter().flatten() {
            if (frame_pointer..self.thread.stack().end).contains(&start) {
                self.for_each_pointer(start..start + size, |visit, address, pointer| {
                    // What the constructor has not set may be left from a variable of an earlier block.
                    if visit.own.spent.get(&address) != Some(&pointer) {
                        visit.died(pointer, handed_back);
                    }
                });
            }
        }
        self.losses.ages.released(self.thread, frame_pointer + ABOVE_FRAME_BASE);
    }

    pub fn released(&mut self, end: u64, release: Release) {
        let next = Some(self.thread.pc() + release.length());
        self.for_each_pointer(self.thread.sp()..end, |visit, address, pointer| {
            let Some(block) = visit.live_block(pointer) else { return };
            if visit.losses.notes.read(block.start).1.is_none() {
                return;
            }
            let outlives_note = release.cell((end - address) / WORD - 1).is_none_or(|cell| {
                // Any other register is popped only to move the stack pointer.
                if (MACHINE.preserved & Cells::one(cell)).is_empty() {
                    return false;
                }
                let stack = visit.stack();
                let callers = visit.heap.stacks.frames(stack).get(1..).unwrap_or_default();
                visit.own.liveness.is_live(visit.thread, cell, next, callers)
            });
            if outlives_note {
                visit.write_note(&block, pointer, None);
            }
        });
        self.losses.ages.released(self.thread, end);
    }
}
