//! One thread's changes to the heap, the pages and its stack.

use crate::history::History;
use crate::stacks::Stack;
use crate::{Massif, pages, profile};
use vakt_engine::{Thread, ToolThread};
use vakt_heap::{Allocation, Block, PAGE, Request, StackId};
use vakt_intercept::{Allocator, AllocatorFunction, Observer};
use vakt_ir::{FunctionEntry, HelperId};
use vakt_profiling::heap::{ALLOCATOR, Clock, EXIT};

/// What Valgrind rounds a block's size up to.
const ALIGNMENT: u64 = 16;
/// The allocator's own frame, and those of an `operator new` that the program has linked in.
const FRAMES_OF_ALLOCATOR: usize = 4;

#[derive(Clone, Copy)]
struct Held {
    start: u64,
    size: u64,
    stack: StackId,
}

/// What one call did. A `realloc` does both, and they must count as one change.
#[derive(Default)]
struct Seen {
    allocated: Option<Held>,
    released: Option<Held>,
}

impl Observer for Seen {
    const KEEPS_RELEASE_STACKS: bool = false;

    #[inline(always)]
    fn allocated(&mut self, thread: &mut Thread, allocation: &Allocation, request: &Request, _: bool) {
        if thread.process.options.show_owners && !allocation.zeroed {
            // What an earlier block left here would pass for pointers.
            _ = thread.memory().attempt(|view| view.fill(allocation.start, 0, request.size));
        }
        self.allocated = Some(Held { start: allocation.start, size: request.size, stack: request.event.stack });
    }

    #[inline(always)]
    fn released(&mut self, _: &mut Thread, block: &Block) {
        self.released = Some(Held { start: block.start, size: block.size, stack: block.allocated.stack });
    }
}

pub struct Worker {
    tool: &'static Massif,
    allocator: Allocator,
    stack: Option<Stack>,
}

impl Worker {
    pub fn new(tool: &'static Massif, thread: &mut Thread) -> Self {
        let options = &tool.process.options;
        let allocator =
            Allocator::new(&tool.heap.program, options.depth + options.alloc_fn.len() + FRAMES_OF_ALLOCATOR);
        let mut worker = Self { tool, allocator, stack: options.stacks.then(|| Stack::new(thread)) };
        if options.pages_as_heap && thread.number() == 1 {
            let (stack, mappings) = (worker.allocator.event(thread).stack, tool.process.mappings());
            let unused = thread.stack().start..thread.sp() / PAGE * PAGE;
            worker.record(thread, |history| {
                let site = history.site(&tool.heap.program.stacks, stack);
                let used = mappings.into_iter().map(|it| match it.range.contains(&unused.end) {
                    true => unused.end..it.range.end,
                    false => it.range,
                });
                used.map(|range| history.map(range, site)).sum()
            });
        }
        worker
    }

    /// Records what a call of the allocator does.
    #[inline(always)]
    fn allocating<T>(
        &mut self,
        thread: &mut Thread,
        call: impl FnOnce(&mut Allocator, &mut Thread, &mut Seen) -> T,
    ) -> T {
        let (tool, mut seen) = (self.tool, Seen::default());
        let result = call(&mut self.allocator, thread, &mut seen);
        if seen.allocated.or(seen.released).is_some() {
            self.record(thread, |history| tool.follow(history, seen));
        }
        result
    }

    /// `change` gives the bytes that came or went.
    #[inline(always)]
    fn record(&mut self, thread: &mut Thread, change: impl FnOnce(&mut History) -> u64) {
        let history = &mut *self.tool.history.lock();
        let moved = self.stack.as_mut().map_or(0, |stack| stack.tell(thread, history));
        let bytes = change(history);
        history.changed(Clock::elapsed(thread), moved + bytes);
        self.stack.iter().for_each(|stack| stack.arm(thread, history));
    }
}

impl Massif {
    #[inline(always)]
    fn follow(&self, history: &mut History, Seen { allocated, released }: Seen) -> u64 {
        let (before, stacks) = (history.now.heap + history.now.extra, &self.heap.program.stacks);
        let extra = |block: Held| self.process.options.heap_admin + block.size.wrapping_neg() % ALIGNMENT;
        let mut is_ignored = false;
        if let Some(old) = released {
            let came_from_ignored = !history.ignored.is_empty() && history.ignored.remove(&old.start);
            let site = history.site(stacks, old.stack).filter(|_| !came_from_ignored);
            is_ignored = site.is_none();
            if let Some(site) = site {
                history.change(site, -(old.size as i64));
                history.now.extra -= extra(old);
            }
        }
        if let Some(new) = allocated.filter(|_| is_ignored) {
            history.ignored.insert(new.start);
        } else if let Some((new, site)) = allocated.and_then(|new| Some((new, history.site(stacks, new.stack)?))) {
            history.change(site, new.size as i64);
            history.now.extra += extra(new);
        }
        before.abs_diff(history.now.heap + history.now.extra)
    }
}

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, [function, ..]: [u64; 3]) -> u64 {
        match helper {
            ALLOCATOR => {
                let function = AllocatorFunction(function as u8);
                return self.allocating(thread, |allocator, thread, seen| allocator.perform(thread, function, seen))
                    as u64;
            }
            EXIT => self.tool.heap.note_exit(),
            _ => self.record(thread, |_| 0),
        }
        0
    }

    fn shortcut(&mut self, thread: &mut Thread, entry: &FunctionEntry) -> Option<u64> {
        self.allocating(
            thread,
            #[inline(always)]
            |allocator, thread, seen| allocator.perform_usual(thread, entry, seen),
        )
    }

    fn system_call_ended(&mut self, thread: &mut Thread, name: &'static str, arguments: [u64; 6], result: i64) {
        let tool = self.tool;
        if tool.process.options.pages_as_heap && result >= 0 && pages::CALLS.contains(&name) {
            let stack = self.allocator.event(thread).stack;
            self.record(thread, |history| {
                let site = history.site(&tool.heap.program.stacks, stack);
                history.follow(tool.process, name, arguments, result as u64, site)
            });
        }
    }

    fn exit(&mut self, thread: &mut Thread) {
        self.allocator.flush();
        let history = &mut *self.tool.history.lock();
        history.pass_time(Clock::elapsed(thread), 0);
        self.stack.iter_mut().for_each(|stack| stack.resize(0, history));
    }

    fn finish(&mut self, thread: &mut Thread) {
        let (instructions, history) = (Clock::elapsed_in_all(thread), &mut *self.tool.history.lock());
        let moved = self.stack.as_mut().map_or(0, |stack| stack.tell(thread, history));
        history.pass_time(instructions, moved);
        profile::finish(self.tool, history);
        self.tool.heap.program.write_trees();
    }
}
