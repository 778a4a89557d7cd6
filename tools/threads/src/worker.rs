//! One thread's part of the detector: its clock, and what it hears from translated code and from the engine.

use crate::Detector;
use crate::calls::Call;
use crate::channels::may_wait_for_message;
use crate::clock::Clock;
use crate::filter::Filter;
use crate::functions::Hook;
use crate::instrument::{Manner, helper, slot};
use crate::lanes::{Birth, Lane};
use crate::locks::Held;
use crate::objects::KERNEL;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use vakt_engine::{Thread, ToolThread, lock};
use vakt_heap::{Allocation, Block, Request, StackId};
use vakt_intercept::{Allocator, AllocatorFunction, Observer};
use vakt_ir::HelperId;

/// The C library keeps a thread's own variables below its thread pointer, and about this much above.
const CONTROL_BLOCK: u64 = 2304;
const LARGEST_THREAD_LOCALS: u64 = 64 << 20;
const IS_THREAD: u64 = 0x1_0000;

pub struct Worker {
    pub detector: &'static Detector,
    /// Taken out while it calls back.
    allocator: Option<Allocator>,
    pub lane: u16,
    pub shared: Arc<Lane>,
    pub clock: Clock,
    pub filter: Filter,
    /// An atomic that the thread has just read. What was released there is known only once the read is done.
    pub loaded: Option<u64>,
    /// A barrier of the program's own, and its count of arrivals once the thread may go on. Nothing else says when that is.
    pub barrier: Option<(u64, u64)>,
    pub calls: Vec<Call>,
    pub held: Vec<Held>,
    /// The program has asked that the thread's reads, or its writes, be left out.
    pub ignores: [bool; 2],
    /// Pairs of sites whose race has been dealt with.
    pub known_races: FxHashSet<(StackId, StackId)>,
    pub scratch: Vec<u64>,
    /// It is the child of a `vfork`, and its parent waits.
    pub is_guest: bool,
    system_call: &'static str,
}

impl Worker {
    pub fn new(detector: &'static Detector, thread: &mut Thread) -> Self {
        let mut lanes = lock(&detector.lanes);
        let birth = lanes.births.remove(&thread.number());
        let (is_born, is_guest) = (birth.is_some(), birth.is_none() && thread.number() > 1);
        let birth = birth.unwrap_or(Birth { clock: Clock::default(), created: StackId::default() });
        let (lane, clock) = if is_guest { (0, birth.clock) } else { lanes.occupy(thread.number(), birth) };
        let shared = if is_guest { Arc::default() } else { lanes.get(lane) };
        if is_born {
            lanes.numbers.insert(thread.thread_pointer(), thread.number());
        }
        drop(lanes);
        if is_born {
            let (stack, pointer) = (thread.stack(), thread.thread_pointer());
            let is_above = pointer.wrapping_sub(stack.start) < stack.end - stack.start + LARGEST_THREAD_LOCALS;
            detector.forget_history(stack.start..stack.end.max(if is_above { pointer + CONTROL_BLOCK } else { 0 }));
        }
        thread.set_slot(slot::WATCHED_SP, u64::MAX);
        let worker = Self {
            detector,
            allocator: Some(Allocator::new(&detector.heap, thread.process.session.stack_depth())),
            lane,
            shared,
            clock,
            filter: Filter::new(&detector.tags, thread),
            loaded: None,
            barrier: None,
            calls: Vec::new(),
            held: Vec::new(),
            ignores: [is_guest; 2],
            known_races: FxHashSet::default(),
            scratch: Vec::new(),
            is_guest,
            system_call: "",
        };
        worker.set_running(true);
        worker
    }

    /// Brings the clock up to date. It comes before every use of the clock.
    #[inline]
    pub fn settle(&mut self, thread: &mut Thread) {
        if let Some(key) = self.loaded.take() {
            self.acquire(key);
        }
        if let Some((barrier, complete_at)) = self.barrier
            && self.detector.objects.look(barrier, |object| object.waiters < complete_at) != Some(true)
        {
            self.barrier = None;
            self.depart(barrier, complete_at);
        }
        if self.shared.is_owed.load(Relaxed) {
            self.shared.is_owed.store(false, SeqCst);
            let owed = std::mem::take(&mut lock(&self.shared.shared).owed);
            owed.into_iter().for_each(|key| self.acquire(key));
            self.tick(thread);
        }
    }

    pub fn acquire(&mut self, key: u64) {
        if self.detector.objects.look(key, |object| self.clock.join(&object.clock)) == Some(true) {
            self.publish();
        }
    }

    pub fn publish(&self) {
        lock(&self.shared.shared).clock.join(&self.clock);
    }

    pub fn release(&mut self, thread: &mut Thread, key: u64) {
        self.settle(thread);
        self.detector.with_object(key, |object| object.clock.join(&self.clock));
        self.tick(thread);
    }

    /// What the thread does from now on is not part of what it has released.
    pub fn tick(&mut self, thread: &mut Thread) {
        self.clock.set(self.lane, self.clock.of(self.lane) + 1);
        self.set_running(true);
        self.filter.wipe(thread);
    }

    fn leave_kernel(&mut self, thread: &mut Thread) {
        self.set_running(true);
        self.settle(thread);
    }
}

impl Observer for Worker {
    const KEEPS_RELEASE_STACKS: bool = false;

    #[inline]
    fn allocated(&mut self, _: &mut Thread, allocation: &Allocation, request: &Request, _: bool) {
        self.detector.forget(allocation.start..allocation.start + request.size);
    }

    #[inline]
    fn released(&mut self, thread: &mut Thread, block: &Block) {
        let detector = self.detector;
        let is_programs = || thread.return_address().is_some_and(|caller| !detector.functions.is_system(caller));
        if thread.process.options.free_is_write && detector.is_threaded() && is_programs() {
            self.access_freed(thread, block.range());
        }
    }
}

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, [first, second, third]: [u64; 3]) -> u64 {
        match helper {
            helper::ACCESS => self.access(thread, first, second, Manner(third)),
            helper::PIECES => self.access_pieces(thread, first as usize, Manner(third)),
            helper::ENTER => self.enter(thread, Hook(first)),
            helper::LEAVE => self.leave(thread),
            _ => {
                let mut allocator = self.allocator.take().expect("the allocator does not call itself");
                let outcome = allocator.perform(thread, AllocatorFunction(first as u8), self);
                self.allocator = Some(allocator);
                return outcome as u64;
            }
        }
        0
    }

    fn system_call_begins(&mut self, thread: &mut Thread, name: &'static str) {
        self.system_call = name;
        self.settle(thread);
        if name == "futex" {
            self.about_to_wait(thread);
        } else if self.detector.is_threaded() {
            self.send(thread, name);
        }
        if ["futex", "clock_nanosleep", "sched_yield"].contains(&name) || may_wait_for_message(name) {
            self.filter.give_back_tag(thread, true);
        }
        self.set_running(false);
    }

    fn system_call_ended(&mut self, thread: &mut Thread, name: &'static str, arguments: [u64; 6], result: i64) {
        self.leave_kernel(thread);
        if self.detector.is_threaded() && result >= 0 {
            self.receive(thread, name, arguments, result as u64);
        }
    }

    fn spawning(&mut self, thread: &mut Thread, child: u32) {
        let flags = match self.system_call {
            "clone" => thread.argument(0),
            "clone3" => thread.memory().word(thread.argument(0)).unwrap_or(0),
            _ => 0,
        };
        if flags & IS_THREAD == 0 {
            return;
        }
        if !self.detector.is_threaded.swap(true, SeqCst) {
            thread.process.discard_translations(0..1 << 47);
        }
        self.settle(thread);
        let birth =
            Birth { clock: self.clock.clone(), created: self.detector.heap.stacks.intern(&thread.stack_trace()) };
        let mut lanes = lock(&self.detector.lanes);
        lanes.births.insert(child, birth);
        lanes.numbers.insert(thread.thread_pointer(), thread.number());
        drop(lanes);
        self.tick(thread);
    }

    /// The other threads are gone, so nothing that they did can race with what is to come.
    fn forked(&mut self, _: &mut Thread) {
        const AFTER_ALL: u64 = 1 << 36;
        let mut lanes = lock(&self.detector.lanes);
        let others = lanes.abandon_others(self.lane);
        others.into_iter().for_each(|lane| self.clock.set(lane, AFTER_ALL));
        drop(lanes);
        lock(&self.detector.order).waits.clear();
    }

    fn signal_entered(&mut self, thread: &mut Thread, frame: Range<u64>) {
        self.leave_kernel(thread);
        self.acquire(KERNEL);
        self.enter_handler(thread, frame.start);
    }

    fn client_request(&mut self, thread: &mut Thread, request: u64, arguments: [u64; 5]) -> Option<u64> {
        self.annotate(thread, request, arguments)
    }

    fn exit(&mut self, thread: &mut Thread) {
        self.allocator.iter_mut().for_each(Allocator::flush);
        self.check_exit(thread);
        self.settle(thread);
        self.filter.give_back_tag(thread, false);
        self.set_running(false);
        if !self.is_guest {
            lock(&self.detector.lanes).vacate(self.lane, thread.thread_pointer(), self.clock.clone());
        }
    }
}
