//! The state in which reports are made: one at a time, with signals held back, on a stack of the runtime's own.

use super::log;
use crate::arena::{self, lock};
use crate::flags::Sanitizer;
use crate::linked::own_code;
use crate::modules::{self, MODULES};
use crate::settings::settings;
use crate::stack::capture::Call;
use crate::sys::{self, signal_bit};
use crate::{program, thread};
use std::cell::{Cell, OnceCell};
use std::io::IsTerminal;
use std::sync::{Mutex, OnceLock};
use vakt_report::{Evidence, Machine, Problem, Session, Setup};
use vakt_symbols::{Binding, CallFrame, Registers};

/// Reading debug information needs more stack than a thread, a fiber or a signal handler can be trusted to have.
const STACK_SIZE: usize = 16 << 20;
const MOST_FRAMES: usize = 512;
const FAULTS: u64 = signal_bit(libc::SIGSEGV) | signal_bit(libc::SIGBUS) | signal_bit(libc::SIGILL);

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

impl Origin {
    /// Good for as long as the calling function runs.
    #[inline(always)]
    pub fn here() -> Self {
        let (mut values, pc) = ([0u64; 16], std::cell::Cell::new(0));
        // SAFETY: it writes only to the two locals.
        unsafe {
            std::arch::asm!(
                "mov [rax + 24], rbx; mov [rax + 48], rbp; mov [rax + 56], rsp",
                "mov [rax + 96], r12; mov [rax + 104], r13; mov [rax + 112], r14; mov [rax + 120], r15",
                "2: lea rax, [rip + 2b]",
                "mov [rcx], rax",
                inout("rax") values.as_mut_ptr() => _, in("rcx") pc.as_ptr(), options(nostack, preserves_flags)
            );
        }
        Self { pc: pc.get(), registers: Registers::from_dwarf_order(values), entry: None }
    }

    #[inline(always)]
    pub fn in_allocator(call: Call) -> Self {
        Self { entry: Some(call.entry), ..Self::here() }
    }
}

/// The thread as the program left it when it called the runtime or crashed.
pub struct Stop {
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

    pub fn is_in_replaced_function(&self) -> bool {
        own_code().contains(&self.stack()[0])
    }

    pub fn evidence<'a>(&'a self, problem: Problem<'a>) -> Evidence<'a> {
        let frame = &self.frames()[0];
        let machine = Machine { pc: frame.code_address(), registers: frame.registers, read: &program::read };
        Evidence { thread: thread::number().max(1), machine: Some(machine), ..Evidence::new(problem, self.stack()) }
    }

    /// Says whether it counts as an error.
    pub fn report(&self, sanitizer: Sanitizer, evidence: Evidence) -> bool {
        log::begin(sanitizer);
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

#[unsafe(naked)]
extern "C" fn call_on_stack(work: &mut &mut dyn FnMut(), run: extern "C" fn(&mut &mut dyn FnMut()), top: u64) {
    std::arch::naked_asm!("push rbp", "mov rbp, rsp", "mov rsp, rdx", "call rsi", "leave", "ret")
}

#[inline(never)]
pub fn with_stop<T>(origin: Origin, work: impl FnOnce(&Stop) -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    stopped(&mut || {
        result = work.take().map(|work| work(&Stop { origin, frames: OnceCell::new(), stack: OnceCell::new() }))
    });
    result.expect("the work was done")
}

fn stopped(mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    if IS_STOPPED.get() {
        sys::give_up("the program crashed while a report was being made");
    }
    super::flush_postponed();
    let mask = sys::change_signal_mask(libc::SIG_BLOCK, !FAULTS);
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
        call_on_stack(&mut work, run, *top.value);
        IS_STOPPED.set(false);
        drop(top);
        // SAFETY: as above.
        unsafe { pthread_setcancelstate(cancellation, &mut cancellation) };
    });
    sys::change_signal_mask(libc::SIG_SETMASK, mask);
}

pub fn open_now() {
    with_stop(Origin::here(), |stop| _ = stop.session());
}

/// The status that `--error-exitcode` asks for, if it applies.
pub fn finish() -> Option<i32> {
    SESSION.get().and_then(|session| with_stop(Origin::here(), |_| session.finish().exit_code))
}

pub fn lock_for_fork() -> impl Sized {
    (lock(&STACK), lock(&log::LATEST), lock(&super::POSTPONED))
}

pub fn after_fork() {
    SESSION.get().into_iter().for_each(|session| with_stop(Origin::here(), |_| session.after_fork()));
}
