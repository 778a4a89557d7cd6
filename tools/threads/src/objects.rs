//! Mistakes in the life of a lock, a condition, a semaphore or a barrier: it was never set up, it is set up twice, or
//! the function whose local it is returns while holding it.

use crate::worker::Worker;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::{Thread, lock};
use vakt_options::Personality;
use vakt_races::{Misuse, Primitive};

/// How many callers are kept for an object in a frame.
const CALLERS: usize = 16;

/// An object in one of the thread's own frames.
struct Local {
    /// The return addresses on the stack when it was first seen.
    callers: [u64; CALLERS],
    /// The return address of the call that set it up.
    set_up_by: Option<u64>,
}

/// Each is followed until a return leaves its address below the stack pointer.
#[derive(Default)]
pub struct Locals(BTreeMap<u64, Local>);

impl Locals {
    /// A return with the stack pointer here or higher ends one of them.
    #[inline]
    pub fn lowest_end(&self) -> u64 {
        self.0.first_key_value().map_or(u64::MAX, |(address, _)| address + 1)
    }

    /// `None` if the address is in none of the thread's frames.
    fn follow(&mut self, thread: &mut Thread, address: u64) -> Option<&mut Local> {
        let (stack, sp) = (thread.stack(), thread.sp());
        (stack.contains(&sp) && (sp..stack.end).contains(&address)).then(|| {
            self.0.entry(address).or_insert_with(|| {
                let mut callers = [0; CALLERS];
                thread.unwind(&mut callers);
                Local { callers, set_up_by: None }
            })
        })
    }
}

/// What a function with this name works on.
pub fn primitive_of(name: &str) -> Primitive {
    match name.strip_prefix("pthread_").and_then(|rest| rest.split('_').next()) {
        None => Primitive::Semaphore,
        Some("cond") => Primitive::Condition,
        Some("barrier") => Primitive::Barrier,
        Some("rwlock") => Primitive::ReadWriteLock,
        Some(_) => Primitive::Mutex,
    }
}

impl Worker {
    /// Whether glibc can never have left these bytes in such an object. It judges a mutex by itself, and says `EINVAL`.
    #[inline]
    fn is_garbage(&self, thread: &Thread, primitive: Primitive, address: u64) -> Option<bool> {
        let word = |index: u64| thread.memory().word(address.wrapping_add(8 * index));
        // A field that says whether other processes share the object.
        let is_scope = |field: u64| [0, libc::FUTEX_PRIVATE_FLAG].contains(&(field as i32));
        Some(match primitive {
            Primitive::Mutex | Primitive::ReadWriteLock => false,
            Primitive::Semaphore => !is_scope(word(1)?),
            // The number of threads in a round comes before it.
            Primitive::Barrier => word(1).map(|fields| fields as i32 <= 0 || !is_scope(fields >> 32))?,
            // It starts with a count of waits. Before the first of those, the rest holds no more than three flags.
            // The functions from before glibc 2.3.2 do not clear that rest, so only DRD holds a program to it.
            Primitive::Condition => match word(0)? {
                0 if self.checker.is_drd => {
                    let rest = thread.memory().words::<5>(address + 8).ok()?;
                    rest.iter().any(|fields| fields & !(7 << 32 | 7) != 0) && word(0)? == 0
                }
                waits => waits >> 48 != 0,
            },
        })
    }

    /// A call is about to use or destroy the object. Garbage is reported once.
    #[inline]
    pub fn check_set_up(&mut self, thread: &Thread, primitive: Primitive, address: u64) {
        if self.is_garbage(thread, primitive, address) == Some(true)
            && self.checker.heap.functions.is_glibc()
            && lock(&self.checker.evidence).garbage.insert(address)
        {
            self.state.misused(Misuse::NotSetUp(primitive));
        }
    }

    /// Setting an idle object up again does no harm, so it counts only where Valgrind's tool counts it. The child of a
    /// `fork` has no other way to free a lock.
    fn minds_second_set_up(&self, thread: &Thread, primitive: Primitive) -> bool {
        thread.process.options.personality == Personality::Valgrind
            && (self.checker.is_drd || primitive == Primitive::Barrier)
            && !self.checker.has_forked.load(Relaxed)
    }

    /// A call that returns to `caller` is about to set the object up.
    pub fn check_not_set_up(&mut self, thread: &Thread, primitive: Primitive, address: u64, caller: u64) {
        if !self.minds_second_set_up(thread, primitive) || !self.state.is_set_up_and_idle(address) {
            return;
        }
        // On a stack, the earlier one may be that of another frame, or of the last round of a loop.
        let is_same_object = match self.locals.0.get(&address) {
            Some(local) => local.set_up_by.is_some_and(|earlier| earlier != caller),
            None => !thread.process.snapshots().iter().any(|other| other.stack.contains(&address)),
        };
        if is_same_object {
            self.state.misused(Misuse::SetUpTwice(primitive));
        }
    }

    /// That call has succeeded.
    pub fn note_set_up(&mut self, thread: &mut Thread, primitive: Primitive, address: u64, caller: u64) {
        if self.minds_second_set_up(thread, primitive) {
            self.state.note_set_up(address);
            self.locals.follow(thread, address).into_iter().for_each(|local| local.set_up_by = Some(caller));
        }
    }

    /// The thread has taken a lock. Only DRD minds one that is held when its frame ends.
    #[inline]
    pub fn note_locked(&mut self, thread: &mut Thread, address: u64) {
        if self.checker.is_drd {
            self.locals.follow(thread, address);
        }
    }

    /// A function is about to return, and the objects below the stack pointer end with it.
    #[cold]
    pub fn end_locals(&mut self, thread: &Thread) {
        let (sp, caller) = (thread.sp(), thread.return_address().unwrap_or(0));
        if !thread.stack().contains(&sp) {
            return;
        }
        let living = self.locals.0.split_off(&sp);
        for (address, local) in std::mem::replace(&mut self.locals.0, living) {
            // A fiber whose stack is a part of this one returns above frames that are still in use.
            if self.checker.is_drd && local.callers.contains(&caller) {
                self.state.abandon(address);
            }
        }
    }
}
