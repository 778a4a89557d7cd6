//! Bytes that count as defined, but whose next access must be looked at: what a frame has saved, and what a destructor
//! has left. `vakt_bounds` says which they are and judges; here they are marked in the shadow, and reported.

use crate::Memcheck;
use crate::access::Touch;
use crate::state::{DEFINED, DESTROYED, GUARD};
use crate::worker::Worker;
use std::hash::Hasher;
use std::ops::Range;
use vakt_bounds::{Bounds, Destroyed, Smash};
use vakt_engine::Thread;
use vakt_heap::StackId;
use vakt_report::finding::{Address, Kind, Object, Op, Storage};
use vakt_report::{Evidence, Problem};

impl Worker {
    /// At the entry of a C++ method that `vakt_bounds` follows, or where one has returned.
    pub fn follow_method(&mut self, thread: &mut Thread, argument: u64) {
        let (checker, tags) = (self.checker, self.tags.as_mut());
        let Some(mut object) = tags.and_then(|tags| tags.follow_method(thread, argument)) else { return };
        // A static object may be used while the program exits, which no kind of finding is for.
        let is_static = thread.process.modules.find(object.start).is_some();
        let Some(bounds) = checker.bounds.as_ref().filter(|_| checker.tracks_values && !is_static) else { return };
        object.parts().for_each(|part| checker.state.replace(part, DEFINED, DESTROYED));
        (object.stack, object.digest) = (self.allocator.event(thread).stack.0, checker.digest(object.extent()));
        bounds.graveyard().add(object);
    }
}

impl Memcheck {
    fn digest(&self, range: Range<u64>) -> u64 {
        let mut hasher = rustc_hash::FxHasher::default();
        for address in range.clone().step_by(8) {
            hasher.write_u64(self.state.shadow.word(address) << (8 * (address + 8).saturating_sub(range.end)));
        }
        hasher.finish()
    }

    /// The access is by the thread's own instruction, or else by a stand-in or the kernel.
    #[inline]
    pub fn check_watched(&self, thread: &mut Thread, touch: Touch, is_instruction: bool) {
        let range = self.range_of(touch);
        let (Some(first), Some(bounds)) = (self.state.first_watched(range.clone()), &self.bounds) else { return };
        if self.state.shadow.get(first) == DESTROYED {
            self.touch_destroyed(bounds, thread, touch, first, is_instruction);
        } else if touch.op == Op::Write {
            self.write_guard(thread, touch, first, is_instruction);
        } else if is_instruction && !thread.stack().contains(&first) {
            // A copy of a mark, or one on a fiber's stack, would be slow to read again and again.
            self.state.replace(range, GUARD, DEFINED);
        }
    }

    #[cold]
    fn write_guard(&self, thread: &mut Thread, touch: Touch, first: u64, is_instruction: bool) {
        let Touch { op, address, size, parameter } = touch;
        let verdict = vakt_bounds::judge_write(thread, self.range_of(touch), first, is_instruction);
        self.state.replace(first & !7..(first | 7) + 1, GUARD, DEFINED);
        let Some(Smash { pc, what, object }) = verdict else { return };
        let problem = Problem::Access { kind: Kind::StackBufferOverflow, op, address, size, parameter };
        let Some(stack) = thread.stack_if_new(&problem) else { return };
        let sentence = format!("The write reaches {what} of this function");
        let named = Some((sentence.as_str(), std::slice::from_ref(&pc)));
        thread.report(Evidence { object: Some(&object), named, ..Evidence::new(problem, &stack) });
    }

    #[cold]
    fn touch_destroyed(&self, bounds: &Bounds, thread: &mut Thread, touch: Touch, first: u64, is_instruction: bool) {
        let range = self.range_of(touch);
        let Some(object) = bounds.graveyard().take(first..first + 1) else {
            return self.state.replace(range, DESTROYED, DEFINED);
        };
        let is_untouched = touch.op == Op::Read && self.digest(object.extent()) == object.digest;
        self.state.replace(object.extent(), DESTROYED, DEFINED);
        let is_copy = || if is_instruction { !bounds.uses_value_at(thread.pc()) } else { object.is_copied_by(&range) };
        if is_untouched && first == range.start && !is_copy() {
            self.report_destroyed(thread, touch, &object);
        }
    }

    fn report_destroyed(&self, thread: &mut Thread, Touch { op, address, size, parameter }: Touch, object: &Destroyed) {
        let block = self.heap.blocks.block_at(address);
        let (kind, storage) = match block {
            Some(_) => (Kind::HeapUseAfterFree, Storage::Heap),
            None if thread.stack().contains(&address) => (Kind::StackUseAfterScope, Storage::Stack),
            None => return,
        };
        let problem = Problem::Access { kind, op, address, size, parameter };
        let Some(stack) = thread.stack_if_new(&problem) else { return };
        let mut destroyed = self.heap.stacks.frames(StackId(object.stack)).to_vec();
        // A stack begins with an instruction, which here is the call.
        destroyed.iter_mut().take(object.has_returned.into()).for_each(|pc| *pc -= 1);
        let described = Object {
            storage: Some(storage),
            address: Some(Address(object.start)),
            size: Some(object.remains().size),
            offset: Some((address - object.start) as i64),
            type_name: Some(object.remains().name.clone()),
            destroyed: true,
            ..Object::default()
        };
        let block = block.map(|block| self.heap.describe(&block));
        thread.report(Evidence {
            block,
            object: Some(&described),
            destroyed: &destroyed,
            ..Evidence::new(problem, &stack)
        });
    }
}
