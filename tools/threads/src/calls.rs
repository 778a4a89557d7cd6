//! Follows the calls of watched functions from entry to return, and gives each its meaning.

use crate::deliberate::character_tables;
use crate::functions::{Function, Hook};
use crate::objects::primitive_of;
use crate::slots;
use crate::worker::Worker;
use vakt_engine::{MACHINE, Thread};
use vakt_intercept::LibraryCall;
use vakt_ir::ReturnAddress;
use vakt_races::{Awaited, Guess, Identity, Misuse, Nature, Primitive, Round, Site};

/// `pthread_once` calls the program's function from within this many bytes of stack.
const ONCE_FRAMES: u64 = 512;
/// Where glibc's `pthread_attr_t` keeps its flags, and the one that makes a thread start detached.
const ATTRIBUTE_FLAGS: u64 = 8;
const DETACHED: u64 = 1;

/// What the entry of a call leaves for its return.
#[derive(Default)]
enum Kept {
    #[default]
    Nothing,
    Round(Round),
    Joining(Identity),
    Library(Box<LibraryCall>),
    /// It lets the program's own function run.
    Once,
}

#[derive(Default)]
struct Call {
    /// `None` for a signal handler.
    hook: Option<Hook>,
    /// The stack pointer at the entry, and the return address.
    sp: u64,
    caller: u64,
    arguments: [u64; 6],
    site: Site,
    kept: Kept,
    /// The function's meaning is known, so how it works is of no interest.
    hides_accesses: bool,
    /// It is on the list of the threads that wait.
    is_listed: bool,
    /// A mistake in it has been reported already.
    is_blamed: bool,
}

/// The watched calls in progress, the outermost first.
#[derive(Default)]
pub struct Calls(Vec<Call>);

/// A `pthread_t` is the address of the C library's record of a thread, which begins or ends at the thread pointer.
fn is_handle_for(handle: u64, thread_pointer: u64) -> bool {
    const LARGEST_RECORD: u64 = 3 << 10;
    thread_pointer.wrapping_sub(handle) < LARGEST_RECORD
}

impl Calls {
    #[inline(always)]
    pub fn hide_accesses(&self) -> bool {
        self.0.last().is_some_and(|call| call.hides_accesses)
    }
}

impl Worker {
    fn watch_return(&self, thread: &mut Thread) {
        let end = |call: &Call| call.sp - if matches!(call.kept, Kept::Once) { ONCE_FRAMES } else { 0 };
        thread.set_slot(slots::WATCHED_SP, self.calls.0.last().map_or(u64::MAX, end).min(self.locals.lowest_end()));
    }

    fn function_of(&self, call: &Call) -> Option<Function> {
        call.hook.map(|hook| self.checker.functions.get(hook).1)
    }

    pub fn enter_handler(&mut self, thread: &mut Thread, frame: u64) {
        if !self.calls.0.is_empty() {
            self.calls.0.push(Call { sp: frame, caller: thread.memory().word(frame).unwrap_or(0), ..Call::default() });
            self.watch_return(thread);
        }
    }

    /// Ends the calls that were left by a jump or by cancellation, given a frame that is in use.
    #[inline]
    fn drop_abandoned(&mut self, thread: &mut Thread, sp: u64) {
        let (memory, is_on_stack) = (thread.memory(), MACHINE.return_address == ReturnAddress::OnStack);
        let is_overwritten = |call: &Call| is_on_stack && memory.word(call.sp) != Some(call.caller);
        while let Some(call) = self.calls.0.pop_if(|call| call.sp < sp || is_overwritten(call)) {
            self.stop_waiting(&call);
            if self.function_of(&call) == Some(Function::Wait) {
                self.end_wait(thread, &call, false);
            }
        }
    }

    #[inline]
    pub fn enter(&mut self, thread: &mut Thread, hook: Hook) {
        let functions = &self.checker.functions;
        match functions.get(hook).1 {
            // The commonest of calls, and one whose return does not matter.
            Function::Text(operation)
                if self.calls.0.is_empty() && !hook.is_resolver() && functions.is_system(thread.pc()) =>
            {
                self.touch_text(thread, operation)
            }
            _ => self.enter_any(thread, hook),
        }
    }

    fn enter_any(&mut self, thread: &mut Thread, hook: Hook) {
        self.drop_abandoned(thread, thread.sp());
        if hook.is_resolver() || !self.calls.hide_accesses() {
            let (sp, caller) = (thread.sp(), thread.return_address().unwrap_or(0));
            let arguments = std::array::from_fn(|at| thread.argument(at));
            let mut call = Call { hook: Some(hook), sp, caller, arguments, hides_accesses: true, ..Call::default() };
            if hook.is_resolver() || self.begin_call(thread, self.checker.functions.get(hook).1, &mut call) {
                self.runs.close_all(thread);
                self.calls.0.push(call);
            }
        }
        self.watch_return(thread);
    }

    /// The site of a call that uses an object. With one thread, that races with nothing.
    #[inline]
    fn site_of_use(&mut self, thread: &mut Thread) -> Option<Site> {
        self.checker.detector.has_threads().then(|| self.site(thread))
    }

    /// Says whether the call's return matters.
    #[inline]
    fn begin_call(&mut self, thread: &mut Thread, function: Function, call: &mut Call) -> bool {
        let (functions, [first, second, third, ..]) = (&self.checker.functions, call.arguments);
        let named = || primitive_of(call.hook.map_or("", |hook| functions.get(hook).0));
        match function {
            Function::Initialize | Function::InitializeBarrier => {
                self.check_not_set_up(thread, named(), first, call.caller)
            }
            Function::Wait | Function::Signal { .. } => self.check_set_up(thread, Primitive::Condition, first),
            Function::Post | Function::Take => self.check_set_up(thread, Primitive::Semaphore, first),
            Function::Barrier | Function::Destroy => self.check_set_up(thread, named(), first),
            _ => {}
        }
        match function {
            Function::Uses(_) if functions.is_system(call.caller) => return false,
            Function::Uses(index) => {
                let Some(pending) = self.enter_library(thread, index.into()) else {
                    return false;
                };
                (call.site, call.kept, call.hides_accesses) = (self.site(thread), Kept::Library(pending), false);
            }
            Function::Text(operation) => {
                self.touch_text(thread, operation);
                return !functions.is_system(thread.pc());
            }
            Function::NewCharacterFacet => {
                self.state.ignore_memory(character_tables(first), true);
                return false;
            }
            Function::Lock { mode, waits } => {
                call.site = self.site(thread);
                if waits {
                    self.state.will_lock(first, mode, call.site);
                }
            }
            Function::Unlock => {
                let site = self.site_of_use(thread);
                call.is_blamed = !self.state.unlock(first, site, true);
            }
            Function::SpinUnlock => _ = self.state.unlock(first, None, false),
            Function::Wait => {
                call.site = self.site(thread);
                call.is_blamed = !self.state.begin_wait(first, second, call.site);
            }
            Function::Signal { wakes_all } => {
                self.site_of_use(thread).into_iter().for_each(|site| self.state.signal(first, wakes_all, site));
            }
            Function::Initialize
            | Function::Destroy
            | Function::Post
            | Function::InitializeBarrier
            | Function::Barrier => {
                let site = self.site_of_use(thread);
                match function {
                    Function::Initialize => self.state.initialize(first, site),
                    Function::Destroy => call.is_blamed = !self.state.destroy(first, site),
                    Function::Post => self.state.release(first, site),
                    Function::Barrier => call.kept = Kept::Round(self.state.arrive(first, site)),
                    _ => self.state.initialize_barrier(first, u64::from(third as u32), site),
                }
            }
            Function::Take => call.site = self.site_of_use(thread).unwrap_or_default(),
            Function::UnlockStream => self.state.release(first, None),
            Function::Once if functions.is_cxx_runtime(call.caller) => {}
            Function::Once => (call.kept, call.hides_accesses) = (Kept::Once, false),
            Function::LeaveGuard => {
                let site = self.site(thread);
                self.state.guessed_atomic(Guess {
                    address: first,
                    size: 1,
                    reads: false,
                    writes: true,
                    nature: Nature::Atomic,
                    site,
                });
            }
            Function::Join { .. } => {
                let main = self.checker.main_pointer.get().filter(|&&pointer| is_handle_for(first, pointer));
                let other = self.state.thread_of(first).or_else(|| self.state.thread_of(*main?));
                call.kept = other.map_or(Kept::Nothing, Kept::Joining);
                call.is_blamed = self.state.has_problems();
            }
            Function::Detach | Function::Cancel => {
                // A new thread may know its own handle before its creator has told us.
                let is_own = is_handle_for(first, thread.thread_pointer());
                let other = if is_own { Some(self.state.identity().clone()) } else { self.state.thread_of(first) };
                other.filter(|_| function == Function::Detach).inspect(|it| self.checker.detector.expect_no_join(it));
                call.is_blamed = self.state.has_problems();
            }
            Function::Name if is_handle_for(first, thread.thread_pointer()) => self.rename(thread, second),
            Function::Name
            | Function::FindErrno
            | Function::Create
            | Function::EnterGuard
            | Function::LockStream
            | Function::TryLockStream => {}
        }
        true
    }

    /// At a return that may end a watched call.
    pub fn leave(&mut self, thread: &mut Thread) {
        let sp = thread.sp();
        self.runs.close_all(thread);
        self.drop_abandoned(thread, sp);
        if let Some(call) = self.calls.0.pop_if(|call| call.sp == sp) {
            self.stop_waiting(&call);
            call.hook.into_iter().for_each(|hook| self.finish_call(thread, hook, &call));
        } else if let Some(Call { kept: Kept::Once, arguments, .. }) = self.calls.0.last() {
            // The function that `pthread_once` called may be the one that returns.
            self.state.release(arguments[0], None);
        }
        if sp >= self.locals.lowest_end() {
            self.end_locals(thread);
        }
        self.watch_return(thread);
    }

    #[inline]
    fn finish_call(&mut self, thread: &mut Thread, hook: Hook, call: &Call) {
        let (functions, result) = (&self.checker.functions, thread.register(MACHINE.result));
        let ((name, function), first, error) = (functions.get(hook), call.arguments[0], result as i32);
        match (function, &call.kept) {
            _ if hook.is_resolver() => {
                let is_new = functions.hooks.at(result).is_none();
                functions.hooks.add(result, hook.resolved());
                is_new.then(|| thread.process.session.name_code(result, name));
            }
            (Function::Lock { mode, .. }, _) if [0, libc::EOWNERDEAD].contains(&error) => {
                self.state.locked(first, mode, call.site, self.checker.detector.has_threads());
                self.note_locked(thread, first);
            }
            (Function::Initialize | Function::InitializeBarrier, _) if error == 0 => {
                self.note_set_up(thread, primitive_of(name), first, call.caller);
            }
            (_, Kept::Library(pending)) => self.leave_library(thread, pending, call.site),
            (Function::FindErrno, _) => self.handlers.found_errno(thread, result),
            (Function::Wait, _) => self.end_wait(thread, call, error == 0),
            (Function::Take, _) if error == 0 => self.state.acquire(first, Some(call.site)),
            (Function::TryLockStream, _) if error == 0 => self.state.acquire(first, None),
            (Function::LockStream, _) | (_, Kept::Once) => self.state.acquire(first, None),
            (Function::EnterGuard, _) => self.state.acquire_byte(first),
            (_, Kept::Round(round)) => self.state.pass(round),
            (_, Kept::Joining(other)) if error == 0 => self.state.joined(first, other),
            (Function::Create, _) => {
                let handle = thread.memory().word(first).zip(self.child.take()).filter(|_| error == 0);
                handle.into_iter().for_each(|(handle, child)| self.state.bind_handle(handle, &child));
            }
            _ => {}
        }
        if let Some(diagnostics) = self.checker.diagnostics.as_ref().filter(|_| !hook.is_resolver()) {
            diagnostics.see(thread, (name, function), first, error);
        }
        if error != 0 && !call.is_blamed && !hook.is_resolver() {
            failure(name, function, error).into_iter().for_each(|misuse| self.state.misused(misuse));
        }
    }

    /// Whether the thread is within a call of the user's that starts a thread which must be joined.
    pub fn starts_joinable_thread(&self, thread: &Thread, site: Site) -> bool {
        let (checker, memory) = (self.checker, thread.memory());
        let Some(call) = self.calls.0.last().filter(|call| self.function_of(call) == Some(Function::Create)) else {
            return false;
        };
        let flags = memory.word(call.arguments[1].wrapping_add(ATTRIBUTE_FLAGS)).filter(|_| call.arguments[1] != 0);
        let caller = checker.detector.stack_of(site).into_iter().find(|&pc| !checker.functions.is_system(pc));
        checker.heap.functions.is_glibc()
            && flags.is_none_or(|flags| flags & DETACHED == 0)
            && caller.is_some_and(|pc| checker.is_users(pc))
    }

    /// The thread is about to sleep in the kernel, perhaps for something that will never come.
    pub fn about_to_sleep(&mut self, thread: &mut Thread) {
        let Some(call) = self.calls.0.last().filter(|call| !call.is_listed) else { return };
        let awaited = match (self.function_of(call), &call.kept) {
            (Some(Function::Lock { mode, waits: true }), _) => Awaited::Lock(call.arguments[0], mode),
            (Some(Function::Join { waits: true }), Kept::Joining(other)) => Awaited::Thread(other.number),
            _ => return,
        };
        self.calls.0.last_mut().into_iter().for_each(|call| call.is_listed = true);
        let site = self.site(thread);
        self.state.begin_blocking(awaited, site);
    }

    #[inline]
    fn stop_waiting(&self, call: &Call) {
        if call.is_listed {
            self.state.end_blocking();
        }
    }

    fn end_wait(&mut self, thread: &mut Thread, call: &Call, was_signalled: bool) {
        let [condition, mutex, ..] = call.arguments;
        let relocked = (!call.is_blamed || was_signalled).then(|| self.site(thread));
        self.state.end_wait(condition, mutex, was_signalled, relocked);
    }

    pub fn rename(&self, thread: &Thread, text: u64) {
        let name = thread.memory().string(text, 64).unwrap_or_default();
        self.state.rename(String::from_utf8_lossy(&name).into_owned());
    }
}

/// What a result other than 0 says of the caller.
#[cold]
fn failure(name: &'static str, function: Function, result: i32) -> Option<Misuse> {
    match function {
        Function::Name | Function::Create | Function::FindErrno | Function::Uses(_) => None,
        _ if name.starts_with("pthread_") => Misuse::of_error(name, result),
        // The functions of semaphores leave their error in `errno`. Each of these has only one.
        Function::Initialize | Function::Destroy => Misuse::of_error(name, libc::EINVAL),
        Function::Post => Misuse::of_error(name, libc::EOVERFLOW),
        _ => None,
    }
}
