//! The C library is not compiled with checks, so what it reads and writes for the program is told from the one table of
//! that. The library's own function always does the work. `build.rs` lists the functions.

use crate::export::Caller;
use crate::{fiber, process, signals};
use std::sync::OnceLock;
use vakt_libc::text::{Job, Operation};
use vakt_libc::{Access, Body, Effect, Function};
use vakt_native::SavedCall;
use vakt_races::{Message, SystemCall};
use vakt_runtime::settings::flags;
use vakt_runtime::thread::Busy;
use vakt_runtime::{Arguments, ProgramMemory, program, sys};
use vakt_syscalls::Syscall;

/// A size past this is a mistake that the function is about to crash on.
const PLAUSIBLE_SIZE: u64 = 1 << 36;
/// No function in the table has more words of arguments on the stack.
const STACK_WORDS: usize = 4;

#[inline(always)]
fn tell(active: &mut fiber::Active, effect: Effect) {
    if matches!(effect.access, Access::Read | Access::Write) && effect.size < PLAUSIBLE_SIZE {
        active.access(effect.start, effect.size, effect.access == Access::Write);
    }
}

#[inline(always)]
fn before_string_function(caller: Caller, operation: Operation, arguments: [u64; 3]) {
    #[inline(never)]
    fn tell_all(caller: Caller, effects: [Effect; 3]) {
        fiber::with(caller, |active| effects.into_iter().for_each(|effect| tell(active, effect)));
    }
    if process::is_watched(arguments[0]) || process::is_watched(arguments[1]) {
        let request = operation.request(arguments);
        let mut effects = request.effects(&request.answer(ProgramMemory));
        if request.job == Job::CompareBytes && flags().strict_memcmp {
            effects[..2].iter_mut().for_each(|read| read.size = request.limit.saturating_mul(request.width));
        }
        tell_all(caller, effects);
    }
}

macro_rules! string_function {
    (short $name:ident, $job:ident, $flags:literal) => {short! {
        $name => |caller, a, b, c| {
            before_string_function(caller, Operation { job: Job::$job, flags: $flags }, [a, b, c]);
            next!($name(a, b, c))
        };
    }};
    (long $name:ident, $job:ident, $flags:literal) => {
        saving!($name => |caller, call| {
            let arguments = [0, 1, 2].map(|index| call.integer(index));
            before_string_function(caller, Operation { job: Job::$job, flags: $flags }, arguments);
            next_address!($name)
        });
    };
}

/// For memory that the kernel has just used.
fn read_directly(address: u64, into: &mut [u8]) -> bool {
    into.iter_mut().zip(address..).for_each(|(byte, address)| *byte = program::load(address));
    true
}

/// Makes a call that may carry a message.
fn around_message(caller: Caller, message: Message, arguments: [u64; 6], real: impl FnOnce() -> u64) -> u64 {
    // The descriptors of a child of `vfork` are its own, though its memory is not.
    if matches!(message, Message::Close | Message::Duplicate | Message::Replace | Message::Control | Message::Open)
        && !vakt_runtime::is_ours()
    {
        return real();
    }
    sys::keeping_errno(|| {
        fiber::with(caller, |active| {
            let site = (message.uses_descriptor() && process::has_threads()).then(|| active.site());
            active.state.before_system_call(&SystemCall { message, arguments, read: &program::read }, site);
        })
    });
    let result = if let Message::Signal(at) = message { signals::sending(arguments[at], real) } else { real() };
    if let Ok(count) = u64::try_from(result as i32) {
        let call = SystemCall { message, arguments, read: &read_directly };
        sys::keeping_errno(|| fiber::with(caller, |active| active.state.after_system_call(&call, count)));
    }
    result
}

struct Described {
    name: &'static str,
    function: Option<&'static Function>,
    /// For a function with a format, whether it takes a `va_list`.
    takes_list: Option<bool>,
    is_message: bool,
    is_signal_unsafe: bool,
    system_call: &'static OnceLock<Option<&'static Syscall>>,
}

impl Described {
    /// For a function with a format, `next` is its form that takes a `va_list`.
    #[inline(never)]
    fn call(&self, caller: Caller, call: &mut SavedCall, next: u64) {
        let (integers, fixed) =
            (std::array::from_fn::<_, 8, _>(|at| call.integer(at)), self.function.map_or(0, Function::argument_count));
        let rest = self
            .takes_list
            .map(|takes_list| if takes_list { program::load(integers[fixed]) } else { call.rest(fixed) });
        let message = self.is_message.then(|| Message::of(vakt_libc::text::plain_name(self.name))).flatten();
        let mut perform = || {
            if let Some(mut list) = rest.filter(|_| self.takes_list == Some(false)) {
                let list = &raw mut list as u64;
                let result =
                    program::call::<6>(next, std::array::from_fn(|at| if at == fixed { list } else { integers[at] }));
                call.set_result(result);
                return result;
            }
            // SAFETY: it is the function that the program called.
            let mut real = || unsafe { call.forward(next, STACK_WORDS) };
            match message {
                Some(message) => around_message(caller, message, std::array::from_fn(|at| integers[at]), real),
                None => real(),
            }
        };
        let mut perform = || match fiber::current().filter(|_| self.is_signal_unsafe) {
            Some(fiber) => fiber.call_unsafe(caller, vakt_libc::text::plain_name(self.name), &mut perform),
            None => perform(),
        };
        let Some(function) = self.function.filter(|_| process::has_started() && !Busy::is_now()) else {
            perform();
            return;
        };
        let arguments = &Arguments::new(integers, rest, self.takes_list == Some(true));
        let listener = &mut |effect| _ = fiber::with(caller, |active| tell(active, effect));
        if let Body::Kernel(wrapped) = function.body {
            let Some(system_call) = self.system_call.get_or_init(|| wrapped.find()) else {
                perform();
                return;
            };
            let with_error = || (perform(), sys::errno());
            return wrapped.around(system_call, arguments, listener, with_error);
        }
        let saved = function.before(arguments, listener);
        function.after(arguments, perform(), saved, listener);
    }
}

macro_rules! described_function {
    ($name:ident, $next:ident, $function:expr, $takes_list:expr, $is_message:literal, $is_signal_unsafe:literal) => {
        saving!($name => |caller, call| {
            static SYSTEM_CALL: OnceLock<Option<&Syscall>> = OnceLock::new();
            let (name, function, takes_list, system_call) = (stringify!($name), $function, $takes_list, &SYSTEM_CALL);
            let (is_message, is_signal_unsafe) = ($is_message, $is_signal_unsafe);
            let described = Described { name, function, takes_list, is_message, is_signal_unsafe, system_call };
            described.call(caller, call, next_address!($next));
            0
        });
    };
}

include!(concat!(env!("OUT_DIR"), "/library.rs"));

macro_rules! compilers_copies {
    ($($name:ident $function:ident $job:ident,)+) => {short! {$(
        $name => |caller, a, b, c| {
            let operation = Operation { job: Job::$job, flags: vakt_libc::text::BOUNDED };
            before_string_function(caller.as_check(), operation, [a, b, c]);
            next!($function(a, b, c))
        };
    )+}};
}
compilers_copies!(__tsan_memcpy memcpy Copy, __tsan_memmove memmove Copy, __tsan_memset memset Fill,);

short! {
    close => |caller, descriptor, _, _| {
        around_message(caller, Message::Close, [descriptor, 0, 0, 0, 0, 0], || vakt_runtime::close(descriptor))
    };
}
