//! The state in which reports are made: one at a time, with signals held back, on a stack of the runtime's own.

use super::{log, postponed, repeats};
use crate::arena::{self, lock};
use crate::flags::Sanitizer;
use crate::linked::own_code;
use crate::modules::{self, MODULES};
use crate::settings::settings;
use crate::stack::capture::Call;
use crate::{descriptors, program, sys, thread};
use std::cell::{Cell, OnceCell};
use std::io::IsTerminal;
use std::sync::{Mutex, OnceLock};
use vakt_report::{Evidence, Machine, Problem, Session, Setup};
use vakt_symbols::{Binding, CallFrame, Registers};

/// Reading debug information needs more stack than a thread, a fiber or a signal handler can be trusted to have.
const STACK_SIZE: usize = 16 << 20;
const MOST_FRAMES: usize = 512;

/// The top of that stack, once there is one.
static STACK: Mutex<u64> = Mutex::new(0);
static SESSION: OnceLock<Session> = OnceLock::new();

thread_local! {
    static IS_STOPPED: Cell<bool> = const { Cell::new(false) };
}

/// A place in the runtime or the program from which the stack can be unwound.
#[derive(Clone, Copy)]
pub struct Origin {
    pub pc: u64,
    pub registers: Registers,
    /// The allocator's function that the program called, which leaves no frame of its own.
    pub entry: Option<u64>,
}

impl From<vakt_native::Context> for Origin {
    #[inline(always)]
    fn from(context: vakt_native::Context) -> Self {
        Self { pc: context.pc, registers: Registers::from_dwarf_order(context.registers), entry: None }
    }
}

impl Origin {
    /// Good for as long as the calling function runs.
    #[inline(always)]
    pub fn here() -> Self {
        vakt_native::here().into()
    }

    #[inline(always)]
    pub fn in_allocator(call: Call) -> Self {
        Self { entry: Some(call.entry), ..Self::here() }
    }
}

/// The thread as the program left it when it called the runtime or crashed.
pub struct Stop {
    pub thread_id: u64,
    origin: Origin,
    /// With the runtime's outermost frame, if the stack begins in the runtime.
    frames: OnceCell<(Vec<CallFrame>, Option<CallFrame>)>,
    stack: OnceCell<Vec<u64>>,
}

/// The entry and name of the function at this address, if the runtime offers it to the program.
fn offered_function(address: u64) -> Option<(u64, String)> {
    let module = MODULES.find(address)?;
    let symbol = module.function_at(address).filter(|symbol| symbol.binding != Binding::Local)?;
    Some((symbol.address, String::from_utf8_lossy(symbol.name()).into_owned()))
}

/// The name of the replaced function whose entry begins the stack.
pub(super) fn replaced_function(stack: &[u64]) -> Option<String> {
    offered_function(*stack.first().filter(|entry| own_code().contains(entry))?).map(|(_, name)| name)
}

/// A stack without the runtime's inner frames.
pub fn visible(stack: &[u64]) -> Vec<u64> {
    let is_shown = |&(depth, &address): &(usize, &u64)| {
        depth == 0 || !own_code().contains(&address) || offered_function(address - 1).is_some()
    };
    stack.iter().enumerate().filter(is_shown).map(|(_, &address)| address).collect()
}

impl Stop {
    fn unwind(&self) -> (Vec<CallFrame>, Option<CallFrame>) {
        modules::refresh();
        let mut frames = MODULES.call_frames(self.origin.pc, self.origin.registers, program::word, MOST_FRAMES);
        let own = frames.iter().take_while(|frame| own_code().contains(&frame.pc)).count().min(frames.len() - 1);
        let outermost = frames.drain(..own).next_back();
        (frames, outermost)
    }

    fn addresses(&self) -> Vec<u64> {
        let (frames, outermost) = self.frames.get_or_init(|| self.unwind());
        let outermost = outermost.and_then(|frame| offered_function(frame.code_address()));
        // A replaced function is part of the story. A check's own function is not.
        let entry = self.origin.entry.or(outermost.and_then(|(entry, name)| {
            if let Some(copy) = name.strip_prefix("__asan_mem") {
                self.session().name_code(entry, &format!("mem{copy}"));
                return Some(entry);
            }
            (!["__asan_", "__ubsan_", "__sanitizer_"].iter().any(|start| name.starts_with(start))).then_some(entry)
        }));
        let addresses = frames.iter().map(|frame| frame.code_address().wrapping_add(1));
        let mut stack: Vec<_> = entry.into_iter().chain(addresses).collect();
        stack[0] = stack[0].wrapping_sub(u64::from(entry.is_none()));
        visible(&stack)
    }

    /// From the program's innermost one outwards.
    pub fn frames(&self) -> &[CallFrame] {
        &self.frames.get_or_init(|| self.unwind()).0
    }

    pub fn stack(&self) -> &[u64] {
        self.stack.get_or_init(|| self.addresses())
    }

    pub fn evidence<'a>(&'a self, problem: Problem<'a>) -> Evidence<'a> {
        let frame = &self.frames()[0];
        let machine = Machine { pc: frame.code_address(), registers: frame.registers, read: &program::read };
        Evidence { thread: thread::number().max(1), machine: Some(machine), ..Evidence::new(problem, self.stack()) }
    }

    /// Says whether it counts as an error.
    pub fn report(&self, sanitizer: Sanitizer, evidence: Evidence) -> bool {
        log::begin(sanitizer, evidence.machine.map(|machine| machine.registers));
        self.session().report(&evidence).is_error
    }

    pub fn session(&self) -> &'static Session {
        SESSION.get_or_init(|| {
            let settings = settings();
            let setup = Setup {
                options: &settings.options,
                environment: &settings.environment,
                modules: MODULES.clone(),
                command: &settings.command,
                open: Box::new(log::open),
                stderr_is_terminal: std::io::stderr().is_terminal() && !log::is_redirected(),
                // Every checked program that this one starts has the same options.
                continues_log: true,
            };
            let session = Session::new(setup).unwrap_or_else(|error| sys::give_up(&error.to_string()));
            session.set_runtime_code(own_code());
            session.surround_reports(log::surround);
            session.begin();
            session
        })
    }
}

#[inline(never)]
pub fn with_stop<T>(origin: Origin, work: impl FnOnce(&Stop) -> T) -> T {
    let (mut work, mut result, thread_id) = (Some(work), None, sys::thread_id());
    stopped(&mut || {
        result =
            work.take().map(|work| work(&Stop { thread_id, origin, frames: OnceCell::new(), stack: OnceCell::new() }))
    });
    result.expect("the work was done")
}

#[inline(never)]
fn stopped(work: &mut dyn FnMut()) {
    if IS_STOPPED.get() {
        sys::give_up("the program crashed while a report was being made");
    }
    super::flush_postponed();
    let _held = sys::hold_signals();
    sys::keeping_errno(|| {
        const DISABLED: i32 = 1;
        unsafe extern "C" {
            fn pthread_setcancelstate(state: i32, old: *mut i32) -> i32;
        }
        let mut cancellation = 0;
        // SAFETY: it writes only to the local. Reading files would otherwise let the thread be cancelled in here.
        unsafe { pthread_setcancelstate(DISABLED, &mut cancellation) };
        let mut top = lock(&STACK);
        if *top.value == 0 {
            let stack = arena::reserve(STACK_SIZE).unwrap_or_else(|| sys::give_up("no memory is left for a report"));
            *top.value = stack.as_ptr() as u64 + STACK_SIZE as u64;
        }
        IS_STOPPED.set(true);
        // SAFETY: the stack is for this alone, and its lock is held.
        unsafe { vakt_native::call_on_stack(*top.value, &mut || descriptors::with_spare(work)) };
        IS_STOPPED.set(false);
        drop(top);
        // SAFETY: as above.
        unsafe { pthread_setcancelstate(cancellation, &mut cancellation) };
    });
}

pub fn open_now() {
    with_stop(Origin::here(), |stop| _ = stop.session());
}

/// The status that `--error-exitcode` asks for, or the one for output that was lost, if either applies.
pub fn finish() -> Option<i32> {
    let status = SESSION.get().and_then(|session| {
        with_stop(Origin::here(), |_| {
            repeats::tell(session);
            modules::unchecked().for_each(|unchecked| session.admit(unchecked));
            session.finish().exit_code
        })
    });
    status.or_else(log::status_for_lost_output)
}

pub fn lock_for_fork() -> impl Sized {
    (lock(&STACK), lock(&log::LATEST), postponed::lock_for_fork(), repeats::lock_for_fork())
}

pub fn after_fork() {
    if let Some(session) = SESSION.get() {
        with_stop(Origin::here(), |_| session.after_fork());
    }
    repeats::forget();
}
