//! Follows the calls of watched functions from entry to return, and gives each its meaning.

use crate::functions::{Function, Hook};
use crate::instrument::{Manner, slot};
use crate::locks::{Misuse, Mode};
use crate::objects::atomic_key;
use crate::strings::Target;
use crate::worker::Worker;
use vakt_engine::{MACHINE, Thread, lock};
use vakt_heap::StackId;

/// `pthread_once` calls the program's function from within this many bytes of stack.
const ONCE_FRAMES: u64 = 512;
const OWNER_DIED: i32 = 130;
const NOT_PERMITTED: i32 = 1;
/// The errors that tell of a mistake, and not of a lock that is busy or a time that has passed.
const MISTAKES: [(i32, &str); 4] = [(NOT_PERMITTED, "EPERM"), (3, "ESRCH"), (22, "EINVAL"), (35, "EDEADLK")];

#[derive(Clone, Copy)]
pub struct Call {
    /// `None` for a signal handler.
    hook: Option<Hook>,
    /// Where the return address lies, and its value.
    sp: u64,
    caller: u64,
    arguments: [u64; 6],
    /// The function's meaning is known, so how it works is of no interest.
    pub hides_accesses: bool,
    /// It is on the list of the threads that wait.
    is_listed: bool,
    /// A mistake in it has been reported already.
    is_blamed: bool,
    /// For a barrier the round, for a wait whether it let go of a mutex, and otherwise the site of the call.
    state: u64,
}

impl Worker {
    fn is_once(&self, call: &Call) -> bool {
        call.hook.is_some_and(|hook| matches!(self.detector.functions.get(hook).1, Function::Once))
    }

    fn watch_return(&self, thread: &mut Thread) {
        let lowest = self.calls.last().map(|call| call.sp - if self.is_once(call) { ONCE_FRAMES } else { 0 });
        thread.set_slot(slot::WATCHED_SP, lowest.unwrap_or(u64::MAX));
    }

    fn new_call(thread: &Thread, hook: Option<Hook>, sp: u64) -> Call {
        let (caller, arguments) =
            (thread.memory().word(sp).unwrap_or(0), std::array::from_fn(|at| thread.argument(at)));
        Call { hook, sp, caller, arguments, hides_accesses: false, is_listed: false, is_blamed: false, state: 0 }
    }

    pub fn enter_handler(&mut self, thread: &mut Thread, frame: u64) {
        if !self.calls.is_empty() {
            self.calls.push(Self::new_call(thread, None, frame));
            self.watch_return(thread);
        }
    }

    /// Ends the calls that were left by a jump or by cancellation, given a frame that is in use.
    fn drop_abandoned(&mut self, thread: &mut Thread, sp: u64) {
        let memory = thread.memory();
        while let Some(call) = self.calls.pop_if(|call| call.sp < sp || memory.word(call.sp) != Some(call.caller)) {
            self.stop_waiting(thread, &call);
            if call.hook.is_some_and(|hook| self.detector.functions.get(hook).1 == Function::Wait) {
                self.end_wait(thread, &call, false);
            }
        }
    }

    pub fn enter(&mut self, thread: &mut Thread, hook: Hook) {
        self.drop_abandoned(thread, thread.sp());
        let (detector, (_, function)) = (self.detector, self.detector.functions.get(hook));
        if !hook.is_resolver() && (self.is_guest || self.calls.last().is_some_and(|call| call.hides_accesses)) {
            return self.watch_return(thread);
        }
        let mut call = Self::new_call(thread, Some(hook), thread.sp());
        let [first, second, third, ..] = call.arguments;
        match function {
            _ if hook.is_resolver() => {}
            Function::Uses(_) if detector.functions.is_system(call.caller) => return self.watch_return(thread),
            Function::Text(target, read, span) => {
                // What the library writes for itself is under locks that we leave out. So it is never recorded, and
                // the library's reads can conflict only with the program's writes.
                let is_librarys = detector.functions.is_system(call.caller);
                self.touch_text(thread, if is_librarys { Target::Nowhere } else { target }, read, span);
                if detector.functions.is_system(thread.pc()) {
                    return self.watch_return(thread);
                }
            }
            Function::NewCharacterFacet => {
                detector.ignore_character_tables(first);
                return self.watch_return(thread);
            }
            Function::Lock { mode, waits } => call.state = self.begin_lock(thread, first, mode, waits),
            Function::Unlock => call.is_blamed = !self.unlock(thread, first, true),
            Function::SpinUnlock => _ = self.unlock(thread, first, false),
            Function::Initialize => self.discard(first),
            Function::Destroy => call.is_blamed = !self.destroy(thread, first),
            Function::Wait => call.state = self.begin_wait(thread, first, second).into(),
            Function::Signal => self.signal(thread, first),
            Function::Uses(_) => call.state = self.site(thread, None).id.0.into(),
            Function::Post => self.release(thread, first),
            Function::InitializeBarrier => self.set_up_barrier(first, u64::from(third as u32)),
            Function::Barrier => call.state = self.arrive(thread, first),
            Function::LeaveGuard => self.access_atomic(thread, first, 1, Manner(Manner::WRITES)),
            Function::Name if first == thread.thread_pointer() => self.rename(thread, second),
            _ => {}
        }
        call.is_blamed |= function == Function::Wait && call.state == 0;
        call.hides_accesses = !matches!(function, Function::Once | Function::Uses(_));
        self.calls.push(call);
        self.watch_return(thread);
    }

    /// At a return that may end a watched call.
    pub fn leave(&mut self, thread: &mut Thread) {
        let sp = thread.sp();
        self.drop_abandoned(thread, sp);
        match self.calls.last().copied() {
            Some(call) if call.sp == sp => {
                self.calls.pop();
                self.stop_waiting(thread, &call);
                call.hook.into_iter().for_each(|hook| self.finish_call(thread, hook, &call));
            }
            // The function that `pthread_once` called may be the one that returns.
            Some(call) if self.is_once(&call) => self.release(thread, call.arguments[0]),
            _ => {}
        }
        self.watch_return(thread);
    }

    fn finish_call(&mut self, thread: &mut Thread, hook: Hook, call: &Call) {
        let (detector, result) = (self.detector, thread.register(MACHINE.result));
        let ((name, function), first, error) = (detector.functions.get(hook), call.arguments[0], result as i32);
        match function {
            _ if hook.is_resolver() => {
                let is_new = detector.functions.hooks.at(result).is_none();
                detector.functions.hooks.add(result, hook.resolved());
                is_new.then(|| thread.process.session.name_code(result, name));
            }
            Function::Lock { mode, .. } if [0, OWNER_DIED].contains(&error) => {
                self.end_lock(thread, first, mode, StackId(call.state as u32));
            }
            Function::Uses(buffer) => {
                for used in buffer.used(thread.memory(), call.arguments, result) {
                    self.access_range_at(thread, used.range, buffer.writes(), Some(StackId(call.state as u32)));
                }
            }
            Function::Wait => self.end_wait(thread, call, error == 0),
            Function::Take if error == 0 => self.acquire(first),
            Function::Once => self.acquire(first),
            Function::EnterGuard => [first, atomic_key(first)].into_iter().for_each(|key| self.acquire(key)),
            Function::Barrier => self.depart(first, call.state),
            Function::Join { .. } if error == 0 => {
                let ended = lock(&detector.lanes).ended.remove(&first);
                ended.into_iter().for_each(|clock| _ = self.clock.join(&clock));
                self.publish();
            }
            _ => {}
        }
        let gives_errors = name.starts_with("pthread_") && !matches!(function, Function::Name | Function::Create);
        if let Some((_, error)) = MISTAKES.iter().find(|mistake| mistake.0 == error && gives_errors && !call.is_blamed)
        {
            self.report_misuse(thread, Misuse::Failure, format!("{name} failed with {error}"), None);
        }
    }

    /// The thread is about to sleep in the kernel, perhaps for something that will never come.
    pub fn about_to_wait(&mut self, thread: &mut Thread) {
        let Some(call) = self.calls.last_mut().filter(|call| !call.is_listed) else { return };
        let (function, address) = (call.hook.map(|hook| self.detector.functions.get(hook).1), call.arguments[0]);
        let awaited = match function {
            Some(Function::Lock { mode, waits: true }) => crate::order::Awaited::Lock(address, mode),
            Some(Function::Join { waits: true }) => crate::order::Awaited::Thread(address),
            _ => return,
        };
        call.is_listed = true;
        self.check_deadlock(thread, awaited);
    }

    fn stop_waiting(&self, thread: &Thread, call: &Call) {
        if call.is_listed {
            lock(&self.detector.order).waits.remove(&thread.number());
        }
    }

    /// Says whether the mutex was the thread's to let go of.
    fn begin_wait(&mut self, thread: &mut Thread, condition: u64, mutex: u64) -> bool {
        let other = self.detector.with_object(condition, |object| {
            object.waiters += 1;
            Some(std::mem::replace(&mut object.parameter, mutex)).filter(|&other| object.waiters > 1 && other != mutex)
        });
        if let Some(other) = other.filter(|&other| other != 0) {
            let (own, other) = (self.detector.lock_name(mutex), self.detector.lock_name(other));
            let text = format!("it waits with {own} on a condition that another thread waits on with {other}");
            self.report_misuse(thread, Misuse::Condition, text, None);
        }
        let is_held = self.held.iter().any(|held| held.address == mutex);
        if !is_held {
            let text = format!("it waits on a condition without holding {}", self.detector.lock_name(mutex));
            self.report_misuse(thread, Misuse::Condition, text, None);
        }
        is_held && self.unlock(thread, mutex, true)
    }

    fn end_wait(&mut self, thread: &mut Thread, call: &Call, was_signalled: bool) {
        let [condition, mutex, ..] = call.arguments;
        self.detector.objects.look(condition, |object| object.waiters = object.waiters.saturating_sub(1));
        if was_signalled {
            self.acquire(condition);
        }
        if call.state != 0 || was_signalled {
            let site = self.site(thread, None).id;
            self.end_lock(thread, mutex, Mode::Exclusive, site);
        }
    }

    fn signal(&mut self, thread: &mut Thread, condition: u64) {
        let options = &thread.process.options;
        let is_strict =
            if self.detector.is_drd { options.report_signal_unlocked } else { options.check_cond_signal_mutex };
        // With nobody waiting, a signal tells nobody anything.
        let awaited = self.detector.objects.look(condition, |object| (object.waiters > 0).then_some(object.parameter));
        let Some(mutex) = awaited.flatten() else { return };
        if is_strict && self.held.iter().all(|held| held.address != mutex) {
            let text = format!("it signals a condition without holding {}", self.detector.lock_name(mutex));
            self.report_misuse(thread, Misuse::UnlockedSignal, text, None);
        }
        self.release(thread, condition);
    }

    pub fn set_up_barrier(&mut self, barrier: u64, count: u64) {
        self.detector.with_object(barrier, |object| (object.parameter, object.waiters) = (count, 0));
    }

    /// Answers with the number of arrivals at which this round is complete.
    pub fn arrive(&mut self, thread: &mut Thread, barrier: u64) -> u64 {
        self.settle(thread);
        let complete_at = self.detector.with_object(barrier, |object| {
            object.others.join(&self.clock);
            object.waiters += 1;
            let complete_at = object.waiters.checked_next_multiple_of(object.parameter).unwrap_or(u64::MAX);
            _ = object.waiters == complete_at && object.clock.join(&object.others);
            complete_at
        });
        self.tick(thread);
        complete_at
    }

    pub fn depart(&mut self, barrier: u64, complete_at: u64) {
        // With more threads than a round takes, the barrier may have seen them arrive in another order.
        self.detector.objects.look(barrier, |object| {
            self.clock.join(if object.waiters < complete_at { &object.others } else { &object.clock })
        });
        self.publish();
    }

    pub fn rename(&self, thread: &Thread, text: u64) {
        let name = thread.memory().string(text, 64).unwrap_or_default();
        self.shared.rename(String::from_utf8_lossy(&name).into_owned());
    }
}
