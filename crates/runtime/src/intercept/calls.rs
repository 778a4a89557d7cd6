//! Any other function of the table: its row is asked before the call, and if need be after it.

use super::{report_overlap, uses_handle};
use crate::checks::{is_strict, reads, writes};
use crate::program::{self, load};
use crate::{report, shadow, sys, thread};
use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::CString;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use vakt_abi::SMALLEST_PAGE;
use vakt_libc::{Access, Body, Caller, Class, Effect, Function, Listener, Overlap, TABLES, Wrapped};
use vakt_native::{ArgumentList, INTEGER_REGISTERS, SavedCall};
use vakt_syscalls::Syscall;

const MOST_ARGUMENTS: usize = 8;

/// One name in the table, with what has been looked up for it.
pub struct Row {
    name: &'static str,
    place: [usize; 2],
    takes_list: bool,
    found_late: AtomicU64,
    system_call: AtomicPtr<Syscall>,
}

/// The arguments of a call, as its row asks for them.
pub struct Call {
    arguments: [u64; MOST_ARGUMENTS],
    /// What follows a format, as it was before the call.
    list: Option<ArgumentList>,
    takes_list: bool,
    readable_page: Cell<u64>,
}

impl Call {
    pub fn new(given: impl IntoIterator<Item = u64>, list: Option<ArgumentList>, takes_list: bool) -> Self {
        let mut arguments = [0; MOST_ARGUMENTS];
        arguments.iter_mut().zip(given).for_each(|(argument, value)| *argument = value);
        Self { arguments, list, takes_list, readable_page: u64::MAX.into() }
    }
}

impl Caller for Call {
    fn argument(&self, index: usize) -> u64 {
        self.arguments[index]
    }

    fn variadic(&self, _fixed: usize, classes: &[Class], values: &mut [u64]) -> usize {
        let Some(mut list) = self.list else { return 0 };
        for (class, value) in classes.iter().zip(values) {
            *value = load(list.take(*class));
        }
        classes.len()
    }

    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        match into {
            [byte] => *byte = load(address),
            _ => _ = next!(memcpy(into.as_mut_ptr() as u64, address, into.len() as u64)),
        }
        true
    }

    fn text_length(&self, address: u64, limit: u64) -> Option<u64> {
        Some(if limit == u64::MAX { program::string_length(address) } else { next!(strnlen(address, limit)) })
    }

    fn text(&self, address: u64) -> Option<Cow<'_, [u8]>> {
        Some(program::bytes(address).into())
    }

    /// Asking the kernel costs as much as many of the calls, so it is asked once a page, and never about the stack.
    fn can_read(&self, address: u64) -> bool {
        let (page, here) = (address / SMALLEST_PAGE * SMALLEST_PAGE, std::ptr::from_ref(self) as u64);
        let is_stack_in_use =
            |stack: std::ops::Range<u64>| stack.contains(&here) && (here..stack.end).contains(&address);
        let can_read = page == self.readable_page.get()
            || thread::current().is_some_and(|thread| is_stack_in_use(thread.stack()))
            || sys::is_readable(page);
        if can_read {
            self.readable_page.set(page);
        }
        can_read
    }

    fn wants_whole_strings(&self) -> bool {
        is_strict()
    }

    fn takes_list(&self) -> bool {
        self.takes_list
    }
}

/// Holds the effects of the function with this name against the shadow.
struct Checker(&'static str);

impl Listener for Checker {
    fn effect(&mut self, Effect { access, start, size, .. }: Effect) {
        match access {
            // The call is about to fail or crash on it.
            _ if !shadow::covers(start) => {}
            Access::Read => reads(start, size),
            Access::Write | Access::Keep => writes(start, size),
            Access::Share => uses_handle(start, size),
        }
    }

    fn overlap(&mut self, overlap: Overlap) {
        report_overlap(self.0, overlap);
    }
}

impl Row {
    pub const fn new(name: &'static str, place: [usize; 2], takes_list: bool) -> Self {
        Self {
            name,
            place,
            takes_list,
            found_late: AtomicU64::new(0),
            system_call: AtomicPtr::new(std::ptr::null_mut()),
        }
    }

    fn function(&self) -> &'static Function {
        &TABLES[self.place[0]][self.place[1]]
    }

    /// Makes the checks that need no result, for a function that the runtime defines by hand.
    pub fn before(&self, arguments: &[u64]) {
        self.function().before(&Call::new(arguments.iter().copied(), None, false), &mut Checker(self.name));
    }

    /// The same around the call that `real` makes, with all the checks.
    pub fn around(&self, arguments: &[u64], real: impl FnOnce() -> u64) -> u64 {
        self.check(&Call::new(arguments.iter().copied(), None, false), real)
    }

    fn check(&self, call: &Call, real: impl FnOnce() -> u64) -> u64 {
        let (function, checker) = (self.function(), &mut Checker(self.name));
        let saved = function.before(call, checker);
        let result = real();
        function.after(call, result, saved, checker);
        result
    }

    /// Answers as [`saving_entry!`](vakt_native::saving_entry) wants. `next` is the function to pass the call to.
    #[inline(never)]
    pub fn handle(&self, saved: &mut SavedCall, next: u64) -> u64 {
        let function = self.function();
        let next = if next == 0 || function.has_older_version { self.find_late(next) } else { next };
        let fixed = function.argument_count();
        let list =
            function.has_format().then(|| if self.takes_list { load(saved.integer(fixed)) } else { saved.rest(fixed) });
        let call = &Call::new((0..fixed).map(|index| saved.integer(index)), list, self.takes_list);
        if function.is_output || function.has_format() {
            report::flush_postponed();
        }
        // SAFETY: it is the function that the program called, and the row says how many arguments that has.
        let mut forward = || unsafe { saved.forward(next, fixed.saturating_sub(INTEGER_REGISTERS)) };
        match (function.body, list) {
            (Body::Kernel(wrapped), _) => {
                let Some(system_call) = self.system_call(wrapped) else { return next };
                wrapped.around(system_call, call, &mut Checker(self.name), || (forward(), sys::errno()));
            }
            _ if !function.has_effects_after() || function.prints_into_memory().is_some() => {
                function.before(call, &mut Checker(self.name));
                self.foresee_printing(call);
                return next;
            }
            (_, Some(mut list)) if !self.takes_list => {
                let argument = |index: usize| if index == fixed { &raw mut list as u64 } else { call.arguments[index] };
                let arguments = std::array::from_fn::<_, 6, _>(argument);
                saved.set_result(self.check(call, || program::call(next, arguments)));
            }
            _ => _ = self.check(call, forward),
        }
        0
    }

    /// An overflow by `sprintf` is found before it happens, since it could ruin the stack that the report needs.
    fn foresee_printing(&self, call: &Call) {
        const LONGEST_QUICK_CHECK: u64 = 1 << 16;
        let function = self.function();
        let Some((limit, mut list)) = function.prints_into_memory().zip(call.list) else { return };
        let (buffer, format) = (call.arguments[0], call.arguments[function.argument_count() - 1]);
        let room = limit.map_or(u64::MAX, |limit| call.arguments[limit]);
        if format != 0 && (room > LONGEST_QUICK_CHECK || !shadow::is_allowed(buffer, room)) {
            let length = sys::keeping_errno(|| next!(vsnprintf(0, 0, format, &raw mut list as u64)));
            function.after(call, length, Default::default(), &mut Checker(self.name));
        }
    }

    fn system_call(&self, wrapped: Wrapped) -> Option<&'static Syscall> {
        // SAFETY: it is null, or came from the reference below.
        let known = unsafe { self.system_call.load(Relaxed).as_ref() };
        known.or_else(|| {
            wrapped.find().inspect(|&found| self.system_call.store(std::ptr::from_ref(found).cast_mut(), Relaxed))
        })
    }

    /// The linker may have dropped the function's library, since the runtime defines all that was wanted of it. And
    /// before glibc 2.36, the search that gave `first` finds a function's oldest version.
    fn find_late(&self, first: u64) -> u64 {
        if self.found_late.load(Relaxed) == 0 {
            let found = sys::keeping_errno(|| look_up(self.name, self.function().library.soname(), first));
            self.found_late
                .store(found.unwrap_or_else(|| sys::give_up(&format!("no library has {}", self.name))), Relaxed);
        }
        self.found_late.load(Relaxed)
    }
}

/// The default version of a function, from the library that holds the address `first`, or else from `library`.
#[cold]
fn look_up(name: &str, library: &str, first: u64) -> Option<u64> {
    let (name, library) = (CString::new(name).ok()?, CString::new(library).ok()?);
    // SAFETY: the names are C strings, and a `Dl_info` may be all zeros.
    let found = unsafe {
        let mut holder: libc::Dl_info = std::mem::zeroed();
        let file =
            if libc::dladdr(first as *const _, &raw mut holder) != 0 { holder.dli_fname } else { library.as_ptr() };
        let handle = libc::dlopen(file, libc::RTLD_LAZY);
        if handle.is_null() { first } else { libc::dlsym(handle, name.as_ptr()) as u64 }
    };
    Some(found).filter(|&found| found != 0)
}
