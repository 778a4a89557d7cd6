//! The list of threads, and the means to stop them all.

use super::block::{ThreadBlock, attention, current};
use crate::sandbox::state::Sandbox;
use crate::signals::info::Info;
use crate::{lock, sys};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};
use vakt_host::context::SLOTS_SIZE;
use vakt_host::registers::GENERAL_REGISTERS;
use vakt_host::switch::CallHandler;

pub struct Member {
    pub number: u32,
    pub block: &'static ThreadBlock,
    pub stack: Range<u64>,
    pub is_child_process: bool,
}

#[derive(Default)]
pub struct Members {
    live: FxHashMap<u32, Member>,
    /// Free once their threads have finished.
    retired: Vec<&'static ThreadBlock>,
    /// Of the live threads that have one. They are kept here, since one thread can set those of all.
    sandboxes: FxHashMap<u32, Sandbox>,
}

#[derive(Default)]
pub struct Registry {
    members: Mutex<Members>,
    stopping: AtomicBool,
    /// Held while threads are stopped; they wait for it.
    stop: Mutex<()>,
    last_number: AtomicU32,
    has_sandboxes: AtomicBool,
}

/// A thread's state while it is in the engine.
pub struct Snapshot {
    pub number: u32,
    pub pc: u64,
    /// The general registers, in the order of the register file.
    pub general: [u64; GENERAL_REGISTERS],
    pub thread_pointer: u64,
    pub stack: Range<u64>,
    pub slots: Box<[u8; SLOTS_SIZE]>,
}

pub struct Stopped<'a> {
    registry: &'a Registry,
    _held: MutexGuard<'a, ()>,
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        self.registry.stopping.store(false, Ordering::SeqCst);
    }
}

impl Registry {
    pub fn lock(&self) -> MutexGuard<'_, Members> {
        lock(&self.members)
    }

    pub fn next_number(&self) -> u32 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn new_block(&self, table_size: usize, call_handler: CallHandler) -> Option<&'static ThreadBlock> {
        let mut members = self.lock();
        let free = members.retired.iter().rposition(|block| block.finished.load(Ordering::SeqCst) == 1);
        let reused = free.map(|index| members.retired.swap_remove(index));
        drop(members);
        ThreadBlock::create(table_size, call_handler, reused)
    }

    /// It inherits its parent's sandbox.
    pub fn add(&self, thread: Member, parent: Option<u32>) {
        let mut members = self.lock();
        if let Some(sandbox) = parent.and_then(|parent| members.sandboxes.get(&parent)).cloned() {
            members.sandboxes.insert(thread.number, sandbox);
        }
        members.live.insert(thread.number, thread);
    }

    /// Takes a thread off the list, unless it is the last of the process. Says whether it did.
    pub fn retire(&self, number: u32) -> bool {
        let mut members = self.lock();
        let has_company = members.live.iter().any(|(&other, member)| other != number && !member.is_child_process);
        let leaves = has_company || members.live.get(&number).is_some_and(|member| member.is_child_process);
        if leaves && let Some(member) = members.live.remove(&number) {
            members.retired.push(member.block);
            members.sandboxes.remove(&number);
        }
        leaves
    }

    /// The process's own threads with their numbers, oldest first.
    pub fn blocks(&self) -> Vec<(u32, &'static ThreadBlock)> {
        let members = self.lock();
        let own = members.live.iter().filter(|(_, member)| !member.is_child_process);
        let mut blocks: Vec<_> = own.map(|(&number, member)| (number, member.block)).collect();
        blocks.sort_by_key(|entry| entry.0);
        blocks
    }

    pub fn count(&self) -> usize {
        self.lock().live.len()
    }

    /// Whether a process of its own shares this one's memory.
    pub fn has_child_processes(&self) -> bool {
        self.lock().live.values().any(|member| member.is_child_process)
    }

    /// In the child of a `fork`.
    pub fn keep_only(&self, thread: Member) {
        let mut members = self.lock();
        members.sandboxes.retain(|&number, _| number == thread.number);
        let others: Vec<_> = members.live.drain().filter(|entry| entry.0 != thread.number).collect();
        members.retired.extend(others.into_iter().map(|(_, member)| member.block));
        members.retired.iter().for_each(|block| block.finished.store(1, Ordering::SeqCst));
        members.live.insert(thread.number, thread);
    }

    /// Has each other thread of the process come to the engine's loop, even from a system call, and does not wait.
    pub fn wake_others(&self, own_number: u32) {
        for (_, block) in self.blocks().into_iter().filter(|entry| entry.0 != own_number) {
            block.attention().fetch_or(attention::STOP, Ordering::SeqCst);
            sys::queue_signal(sys::process_id(), block.thread_id.load(Ordering::SeqCst), &Info::POKE.0);
        }
    }

    #[inline]
    pub fn sandbox(&self, number: u32) -> Option<Sandbox> {
        self.has_sandboxes.load(Ordering::SeqCst).then(|| self.lock().sandboxes.get(&number).cloned())?
    }

    /// Gives a thread, or all of the process's own, what `change` makes of that thread's sandbox. No thread starts meanwhile.
    pub fn change_sandbox(&self, number: u32, for_all: bool, change: impl FnOnce(Sandbox) -> Option<Sandbox>) {
        let Members { live, sandboxes, .. } = &mut *self.lock();
        let Some(new) = change(sandboxes.get(&number).cloned().unwrap_or_default()).filter(|new| !new.is_empty())
        else {
            return;
        };
        self.has_sandboxes.store(true, Ordering::SeqCst);
        let for_all = for_all && live.get(&number).is_some_and(|member| !member.is_child_process);
        let others = live.values().filter(|member| for_all && !member.is_child_process).map(|member| member.number);
        sandboxes.extend(others.chain([number]).map(|number| (number, new.clone())));
    }

    /// Marks the thread as inside the cache, unless threads are being stopped; then it waits for that to end.
    #[inline]
    pub fn go_inside(&self, block: &ThreadBlock) -> bool {
        block.inside.store(true, Ordering::SeqCst);
        if !self.stopping.load(Ordering::SeqCst) {
            return true;
        }
        block.inside.store(false, Ordering::SeqCst);
        drop(lock(&self.stop));
        false
    }

    /// Returns once every other thread is out of the cache. The caller holds the cache's lock.
    pub fn stop_others(&self) -> Stopped<'_> {
        let stopped = Stopped { registry: self, _held: lock(&self.stop) };
        self.stopping.store(true, Ordering::SeqCst);
        let is_inside = |block: &ThreadBlock| block.inside.load(Ordering::SeqCst);
        let is_other = |block: &ThreadBlock| current().is_none_or(|own| !std::ptr::eq(own, block));
        let all = Vec::from_iter(self.lock().live.values().map(|member| (member.block, member.is_child_process)));
        let running = Vec::from_iter(all.into_iter().filter(|&(block, _)| is_other(block) && is_inside(block)));
        for &(block, is_child_process) in &running {
            block.attention().fetch_or(attention::STOP, Ordering::SeqCst);
            let [process, thread] = [&block.process_id, &block.thread_id].map(|id| id.load(Ordering::SeqCst));
            // In a namespace of its own, a child process has a number that here is someone else's.
            if !(is_child_process && process == 1) {
                sys::queue_signal(process, thread, &Info::POKE.0);
            }
        }
        for (block, is_child_process) in running {
            // Unlike a thread, a child process can be killed alone, and then never comes out.
            while is_inside(block) && !(is_child_process && sys::has_ended(block.process_id.load(Ordering::SeqCst))) {
                std::thread::yield_now();
            }
        }
        stopped
    }

    /// How far down a stack with this top can reach, within a mapping that starts at `bottom` and may hold others.
    pub fn stack_below(&self, top: u64, bottom: u64) -> Range<u64> {
        let members = self.lock();
        let lower = members.live.values().map(|member| &member.stack).filter(|other| other.start < top);
        lower.map(|other| other.end.min(top)).fold(bottom, u64::max)..top
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        let snapshot = |(&number, member): (&u32, &Member)| {
            let context = member.block.context.get();
            // SAFETY: these are plain numbers in memory that stays mapped; if their thread runs, they are only stale.
            let (registers, slots) = unsafe {
                ((&raw const (*context).registers).read_volatile(), (&raw const (*context).slots).read_volatile())
            };
            Snapshot {
                number,
                pc: registers.pc,
                general: registers.general,
                thread_pointer: registers.thread_pointer(),
                stack: member.stack.clone(),
                slots: Box::new(slots),
            }
        };
        self.lock().live.iter().map(snapshot).collect()
    }
}
