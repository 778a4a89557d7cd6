//! One thread as the engine sees it. Each hook brings the thread's state up to date, does its job, and reports.

use crate::calls::Calls;
use crate::filter::Filter;
use crate::functions::Hook;
use crate::handlers::Handlers;
use crate::manner::Manner;
use crate::objects::Locals;
use crate::runs::Runs;
use crate::{ThreadChecker, slots};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::{BadAccess, Thread, ToolThread, lock};
use vakt_heap::{Allocation, Block, Request};
use vakt_intercept::{Allocator, AllocatorFunction, Observer};
use vakt_ir::HelperId;
use vakt_races::{Birth, Identity, Record, ThreadState};

/// The C library keeps a thread's own variables below its thread pointer, and about this much above.
const CONTROL_BLOCK: u64 = 2304;
const LARGEST_THREAD_LOCALS: u64 = 64 << 20;

/// Where glibc's mutex keeps its kind, and the bit there that says that its owner may die.
const MUTEX_KIND: u64 = 16;
const ROBUST: u64 = 16;

pub struct Worker {
    pub checker: &'static ThreadChecker,
    pub state: ThreadState,
    pub filter: Filter,
    /// The time of the accesses that the filter knows.
    filtered_at: Record,
    pub runs: Runs,
    pub calls: Calls,
    pub locals: Locals,
    pub handlers: Handlers,
    /// The thread that this one started last.
    pub child: Option<Identity>,
    /// Taken out while it calls back.
    allocator: Option<Box<Allocator>>,
    system_call: &'static str,
}

/// Where the thread pointer is the `pthread_t`, it points to itself. Elsewhere only a thread's creator can tell its handle.
fn own_handle(thread: &Thread) -> Option<u64> {
    Some(thread.thread_pointer()).filter(|&pointer| pointer != 0 && thread.memory().word(pointer) == Some(pointer))
}

impl Worker {
    pub fn new(checker: &'static ThreadChecker, thread: &mut Thread, birth: Birth) -> Self {
        let (mut state, stack, pointer) =
            (ThreadState::new(&checker.detector, birth), thread.stack(), thread.thread_pointer());
        state.tell_races_at_each_address(thread.process.options.cmp_race_err_addrs);
        if thread.number() == 1 {
            state.unwatched_stack = stack;
        } else {
            own_handle(thread).into_iter().for_each(|handle| state.bind_handle(handle, state.identity()));
            let is_above = pointer.wrapping_sub(stack.start) < stack.end - stack.start + LARGEST_THREAD_LOCALS;
            state.forget(stack.start..stack.end.max(if is_above { pointer + CONTROL_BLOCK } else { 0 }));
        }
        Self {
            checker,
            filtered_at: state.now(),
            state,
            filter: Filter::new(checker, thread),
            runs: Runs::default(),
            calls: Calls::default(),
            locals: Locals::default(),
            handlers: Handlers::default(),
            child: None,
            allocator: Some(Allocator::new(&checker.heap, thread.process.session.stack_depth()).into()),
            system_call: "",
        }
    }

    #[inline(always)]
    fn bring_up_to_date(&mut self, thread: &mut Thread) {
        if self.has_gathered(thread) {
            self.catch_up(thread);
        }
        self.state.settle();
    }

    #[inline(always)]
    fn hook<T>(&mut self, thread: &mut Thread, work: impl FnOnce(&mut Self, &mut Thread) -> T) -> T {
        self.bring_up_to_date(thread);
        self.hook_leaving_runs(thread, work)
    }

    /// For work that neither the runs nor the clock bear on.
    #[inline(always)]
    fn hook_leaving_runs<T>(&mut self, thread: &mut Thread, work: impl FnOnce(&mut Self, &mut Thread) -> T) -> T {
        let result = work(self, thread);
        self.wipe_if_time_moved(thread);
        if self.state.has_problems() {
            self.report_problems(thread);
        }
        result
    }

    /// For a hook after which other locks may be held, or accesses be left out.
    #[inline(always)]
    fn hook_ending_runs<T>(&mut self, thread: &mut Thread, work: impl FnOnce(&mut Self, &mut Thread) -> T) -> T {
        self.hook(thread, |worker, thread| {
            worker.runs.close_all(thread);
            work(worker, thread)
        })
    }

    #[inline(always)]
    pub fn wipe_if_time_moved(&mut self, thread: &mut Thread) {
        if self.filtered_at != self.state.now() {
            self.filtered_at = self.state.now();
            self.filter.wipe(thread);
        }
    }

    #[inline(never)]
    fn call_other(&mut self, thread: &mut Thread, helper: HelperId, [first, second, third]: [u64; 3]) {
        self.hook(thread, |worker, thread| match helper {
            slots::ACCESS => worker.access(thread, first, second, Manner(third)),
            slots::PIECES => worker.access_pieces(thread, first as usize, Manner(third)),
            slots::ENTER => worker.enter(thread, Hook(first)),
            _ => worker.leave(thread),
        })
    }

    #[inline(never)]
    fn call_allocator(&mut self, thread: &mut Thread, function: AllocatorFunction) -> u64 {
        self.hook_leaving_runs(thread, |worker, thread| {
            let mut allocator = worker.allocator.take().expect("the allocator does not call itself");
            let outcome = allocator.perform(thread, function, worker);
            worker.allocator = Some(allocator);
            outcome as u64
        })
    }
}

impl Observer for Worker {
    const KEEPS_RELEASE_STACKS: bool = false;

    #[inline]
    fn allocated(&mut self, thread: &mut Thread, allocation: &Allocation, request: &Request, _: bool) {
        let block = allocation.start..allocation.start + request.size;
        thread.process.shadow().prefetch(allocation.upcoming);
        self.checker.detector.expect_block(allocation.upcoming);
        self.state.forget(block.clone());
        self.checker.clear_tags(block);
    }

    #[inline]
    fn released(&mut self, thread: &mut Thread, block: &Block) {
        self.bring_up_to_date(thread);
        self.free(thread, block.range());
    }
}

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, arguments: [u64; 3]) -> u64 {
        let [address, size, manner] = arguments;
        match helper {
            slots::ALLOCATOR => return self.call_allocator(thread, AllocatorFunction(arguments[0] as _)),
            slots::ACCESS if self.access_quickly(thread, address, size, Manner(manner)) => {}
            _ => self.call_other(thread, helper, arguments),
        }
        0
    }

    fn system_call_begins(&mut self, thread: &mut Thread, name: &'static str) {
        self.system_call = name;
        self.hook(thread, |worker, thread| worker.enter_kernel(thread, name));
        self.state.set_in_kernel(true);
    }

    fn system_call_ended(&mut self, thread: &mut Thread, name: &'static str, arguments: [u64; 6], result: i64) {
        self.state.set_in_kernel(false);
        self.handlers.system_call_ended(name, result, thread.pc());
        self.hook(thread, |worker, thread| worker.leave_kernel(thread, name, arguments, result));
    }

    fn spawning(&mut self, thread: &mut Thread, child: u32) {
        let flags = match self.system_call {
            "clone" => thread.argument(0),
            "clone3" => thread.memory().word(thread.argument(0)).unwrap_or(0),
            _ => 0,
        };
        if flags & libc::CLONE_THREAD as u64 == 0 {
            return;
        }
        let is_first = !self.checker.detector.has_threads();
        self.hook(thread, |worker, thread| {
            let site = worker.site_by_unwinding(thread);
            let birth = worker.state.spawn(child, site);
            if worker.checker.minds_tidiness() && worker.starts_joinable_thread(thread, site) {
                worker.checker.detector.expect_join(&birth);
            }
            worker.child = Some(birth.identity.clone());
            lock(&worker.checker.births).insert(child, birth);
        });
        if is_first {
            self.state.bind_handle(thread.thread_pointer(), self.state.identity());
            self.checker.main_pointer.get_or_init(|| thread.thread_pointer());
            self.checker.admit_static_library(thread.pc());
            thread.process.discard_translations(0..u64::MAX);
        }
    }

    fn forked(&mut self, _: &mut Thread) {
        self.checker.has_forked.store(true, Relaxed);
        self.state.forked();
    }

    fn finish(&mut self, thread: &mut Thread) {
        // A main thread that ends by `pthread_exit` means to leave the others to themselves.
        if thread.number() == 1 && self.system_call == "exit_group" {
            self.hook_leaving_runs(thread, |worker, _| worker.state.check_joins_at_end());
        }
        self.checker.diagnostics.iter().for_each(|it| it.list_undestroyed(thread.process));
        self.checker.heap.write_trees();
    }

    /// A race that has been gathered may be the cause.
    fn bad_access(&mut self, thread: &mut Thread, _: BadAccess) {
        self.hook(thread, |_, _| {});
    }

    fn signal_entered(&mut self, thread: &mut Thread, frame: Range<u64>) {
        self.state.set_in_kernel(false);
        self.hook_ending_runs(thread, |worker, thread| {
            worker.state.took_signal(thread.argument(0));
            worker.enter_handler(thread, frame.start);
            worker.watch_handler(thread, frame.start);
        });
    }

    fn signal_returned(&mut self, thread: &mut Thread, frame: u64) {
        self.hook_leaving_runs(thread, |worker, thread| worker.check_handler(thread, frame));
    }

    fn client_request(&mut self, thread: &mut Thread, request: u64, arguments: [u64; 5]) -> Option<u64> {
        self.hook_ending_runs(thread, |worker, thread| worker.annotate(thread, request, arguments))
    }

    fn exit(&mut self, thread: &mut Thread) {
        self.allocator.iter_mut().for_each(|allocator| allocator.flush());
        let memory = thread.memory();
        let is_robust = |mutex: u64| memory.word(mutex + MUTEX_KIND).is_some_and(|kind| kind & ROBUST != 0);
        self.hook(thread, |worker, _| worker.state.check_locks_at_end(is_robust));
        self.filter.give_back_tag(thread, false);
        self.state.end();
    }
}

/// A process of its own that shares this one's memory, as the child of `vfork` does. Its parent waits meanwhile.
pub struct Unchecked {
    allocator: Allocator,
    observer: Forgetting,
}

struct Forgetting(&'static ThreadChecker);

impl Observer for Forgetting {
    fn allocated(&mut self, _: &mut Thread, allocation: &Allocation, request: &Request, _: bool) {
        self.0.forget(allocation.start..allocation.start + request.size);
    }
}

impl Unchecked {
    pub fn new(checker: &'static ThreadChecker, thread: &Thread) -> Self {
        Self {
            allocator: Allocator::new(&checker.heap, thread.process.session.stack_depth()),
            observer: Forgetting(checker),
        }
    }
}

impl ToolThread for Unchecked {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, [function, ..]: [u64; 3]) -> u64 {
        if helper != slots::ALLOCATOR {
            return 0;
        }
        self.allocator.perform(thread, AllocatorFunction(function as _), &mut self.observer) as u64
    }

    fn exit(&mut self, _: &mut Thread) {
        self.allocator.flush();
    }
}
