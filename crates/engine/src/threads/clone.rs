//! New threads and processes, and the end of a thread.

use super::block::current;
use super::thread::Thread;
use crate::memory::{arena, shadow};
use crate::runner::Runner;
use crate::sys::number::{SYS_fork, SYS_vfork};
use crate::sys::{self, failure, is_failure};
use crate::{lock, signals};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use vakt_host::context::Registers;
use vakt_host::registers::MACHINE;
use vakt_host::switch::{self, RESTART, ThreadStart};
use vakt_syscalls::Args;

const SHARES_MEMORY: u64 = libc::CLONE_VM as u64;
const SHARES_ACTIONS: u64 = libc::CLONE_SIGHAND as u64;
const WAITS: u64 = libc::CLONE_VFORK as u64;
const IS_THREAD: u64 = libc::CLONE_THREAD as u64;
const SETS_POINTER: u64 = libc::CLONE_SETTLS as u64;
const CLEARS_HANDLERS: u64 = 1 << 32;
/// The size of the first version of `struct clone_args`.
const SMALLEST_STRUCTURE: u64 = 64;

/// A call of any of the four kinds.
struct Request {
    /// The registers of `clone`, or the structure of `clone3`.
    words: Vec<u64>,
    is_structure: bool,
}

impl Request {
    #[allow(non_upper_case_globals)]
    fn read(thread: &Thread, number: i64, args: &Args) -> Result<Self, i32> {
        let plain = |flags: u64| vec![flags | libc::SIGCHLD as u64, 0, 0, 0, 0];
        let words = match number {
            SYS_fork => plain(0),
            SYS_vfork => plain(SHARES_MEMORY | WAITS),
            libc::SYS_clone => [&[args[0] & u64::from(u32::MAX)], &args[1..5]].concat(),
            _ if args[1] < SMALLEST_STRUCTURE => return Err(libc::EINVAL),
            _ if args[1] > sys::page_size() => return Err(libc::E2BIG),
            _ => {
                let words = (0..args[1] / 8).map(|index| thread.memory().word(args[0].wrapping_add(8 * index)));
                words.collect::<Option<_>>().ok_or(libc::EFAULT)?
            }
        };
        Ok(Self { words, is_structure: number == libc::SYS_clone3 })
    }

    fn has(&self, flags: u64) -> bool {
        self.words[0] & flags == flags
    }

    fn stack_top(&self) -> Option<u64> {
        let top = if self.is_structure { self.words[5].wrapping_add(self.words[6]) } else { self.words[1] };
        (top != 0).then_some(top)
    }

    fn pointer_index(&self) -> usize {
        if self.is_structure { 7 } else { vakt_abi::linux::CLONE_THREAD_POINTER }
    }

    fn set_up_child(&self, registers: &mut Registers) {
        registers.set_result(0);
        if let Some(top) = self.stack_top() {
            registers.set(MACHINE.stack_pointer, top);
        }
        if self.has(SETS_POINTER) {
            registers.set_thread_pointer(self.words[self.pointer_index()]);
        }
    }

    fn child_stack(&self, parent: &Thread) -> Range<u64> {
        let Some(top) = self.stack_top() else { return parent.stack() };
        if self.is_structure {
            return self.words[5]..top;
        }
        // A stack that was carved out of something else, such as the parent's frame, has no known bottom.
        let own_mapping = parent.process.mapping_at(top - 1).filter(|mapping| mapping.attributes.stack);
        own_mapping.map_or(top..top, |own| parent.process.threads.stack_below(top, own.range.start))
    }

    /// Gives `call` the engine's own version: on no stack of the program's, and with the engine's thread pointer.
    fn make(&self, thread_pointer: u64, call: impl FnOnce(u64, Args) -> i64) -> i64 {
        let mut words = self.words.clone();
        words[0] = words[0] & !CLEARS_HANDLERS | SETS_POINTER;
        words[self.pointer_index()] = thread_pointer;
        if self.is_structure {
            words[5..7].fill(0);
            call(libc::SYS_clone3 as u64, [words.as_ptr() as u64, 8 * words.len() as u64, 0, 0, 0, 0])
        } else {
            call(libc::SYS_clone as u64, [words[0], 0, words[2], words[3], words[4], 0])
        }
    }
}

extern "C" fn start() -> ! {
    let block = current().expect("a thread starts with no block");
    signals::use_stack(block.signal_stack());
    // SAFETY: the parent left it there, and does not touch it until this thread is done with it.
    unsafe { &mut *Runner::current() }.start()
}

impl Runner {
    /// `next_pc` follows the system call.
    pub(crate) fn clone_call(&mut self, number: i64, args: &Args, next_pc: u64) -> i64 {
        let request = match Request::read(&self.thread, number, args) {
            Ok(request) => request,
            Err(error) => return failure(error),
        };
        if !signals::hold_off(&mut self.thread) {
            return RESTART;
        }
        if request.has(SHARES_MEMORY) { self.spawn(&request, next_pc) } else { self.fork(&request) }
    }

    fn spawn(&mut self, request: &Request, next_pc: u64) -> i64 {
        crate::busy_lock::expect_threads();
        let (parent, process) = (&self.thread, self.thread.process);
        let Some(block) = process.threads.new_block(parent.block.table_size, parent.block.call_handler) else {
            return failure(libc::EAGAIN);
        };
        let mut actions = parent.signals.actions.clone();
        if !request.has(SHARES_ACTIONS) {
            let copy = lock(&actions).clone();
            actions = Arc::new(Mutex::new(copy));
        }
        let mut child = Thread::new(process, block, actions, parent.signals.mask);
        let registers = &mut child.context_mut().registers;
        *registers = parent.context().registers.clone();
        registers.enter_syscall(next_pc);
        request.set_up_child(registers);
        child.stack = request.child_stack(parent);
        child.is_child_process = parent.is_child_process || !request.has(IS_THREAD);
        block.mailbox.set_child_process(child.is_child_process);
        child.signals.clears_handlers = request.has(CLEARS_HANDLERS);
        if request.has(WAITS) {
            child.signals.alternate = parent.signals.alternate;
        }
        let number = child.number();
        self.tool.spawning(&mut self.thread, number);
        process.threads.add(child.member(), Some(self.thread.number()));
        let runner = Box::into_raw(Box::new(Runner::new(child)));
        block.runner.store(runner.cast(), Ordering::SeqCst);

        // Even a fault must not be handled until the child has a stack for that.
        sys::set_signal_mask(u64::MAX);
        let start = ThreadStart { stack_top: block.stack_top(), entry: start };
        // SAFETY: the child gets the block's thread pointer and stack, which nothing else uses.
        let result = request.make(block.thread_pointer(), |call, args| unsafe { switch::clone(call, &args, &start) });
        sys::set_signal_mask(signals::ALL_BUT_FAULTS);
        if is_failure(result) || request.has(WAITS) && !request.has(IS_THREAD) {
            // SAFETY: the child never began, or has left this memory by `exec` or by its end, without dropping this.
            drop(unsafe { Box::from_raw(runner) });
            block.inside.store(false, Ordering::SeqCst);
            block.finished.store(1, Ordering::SeqCst);
            process.threads.retire(number);
        }
        result
    }

    fn fork(&mut self, request: &Request) -> i64 {
        let (process, pointer) = (self.thread.process, self.thread.block.thread_pointer());
        let mut result = 0;
        // The child has no thread that could release a lock, or finish what a call from translated code began.
        process.with_others_stopped(|| {
            let _rings = lock(&process.rings);
            let _files = process.open_files.as_ref().map(lock);
            let _debugging = (process.debugging.lock_for_fork(), process.traps.lock_for_fork());
            let _stacks = process.stacks.lock_for_fork();
            process.tool().with_locks_held(&mut || {
                let _own = (lock(&self.thread.signals.actions), lock(&process.warnings), lock(&process.limits));
                let _reports = (process.session.lock_for_fork(), process.modules.lock_for_fork());
                let _engine = (process.cache.lock_places(), lock(&process.maps), process.threads.lock());
                let _patterns = shadow::lock_patterns();
                result = request.make(pointer, |call, args| {
                    let _arena = arena::lock();
                    // SAFETY: the child gets a copy of everything, and goes on here.
                    unsafe { sys::syscall(call as i64, args) }
                });
            });
        });
        if result == 0 {
            let thread = &mut self.thread;
            thread.stack = request.child_stack(thread);
            (thread.is_child_process, thread.user_dispatch) = (false, None);
            request.set_up_child(&mut thread.context_mut().registers);
            thread.block.note_identity();
            thread.block.mailbox.clear();
            thread.signals.clears_handlers = request.has(CLEARS_HANDLERS);
            thread.signals.start();
            process.threads.keep_only(thread.member());
            lock(&process.maps).future_locks = None;
            crate::outputs::after_fork();
            process.session.after_fork();
            process.forget_debugger();
            self.tool.forked(thread);
        } else if !is_failure(result) {
            process.session.forked(result as u32);
        }
        result
    }

    /// The `exit` call, which ends one thread.
    pub(crate) fn exit_thread(&mut self, status: u64) -> i64 {
        if !signals::hold_off(&mut self.thread) {
            return RESTART;
        }
        let (block, threads) = (self.thread.block, &self.thread.process.threads);
        self.tool.exit(&mut self.thread);
        if !self.thread.is_child_process {
            if !threads.retire(self.thread.number()) {
                return self.exit_process(status);
            }
            // SAFETY: it was made as a box, and nothing of it is used again.
            drop(unsafe { Box::from_raw(self) });
        }
        sys::set_signal_mask(u64::MAX);
        // SAFETY: all signals are blocked.
        unsafe { switch::exit_thread(status, &block.finished) }
    }
}
