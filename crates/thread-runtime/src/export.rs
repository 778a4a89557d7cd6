//! How functions are offered to the program, each knowing where it was called from.

/// Where the program has called the runtime.
#[derive(Clone, Copy)]
pub struct Caller {
    /// The function that it called, or 0 for one of the compiler's checks, which is no part of a report's story.
    pub entry: u64,
    pub return_address: u64,
}

impl Caller {
    /// For what the runtime does by itself.
    pub const NOBODY: Self = Self { entry: 0, return_address: 1 };

    #[inline(always)]
    pub fn as_check(self) -> Self {
        Self { entry: 0, ..self }
    }
}

impl From<vakt_runtime::Call> for Caller {
    #[inline(always)]
    fn from(call: vakt_runtime::Call) -> Self {
        Self { entry: call.entry, return_address: call.return_address() }
    }
}

/// The symbol of a function here. A list of string pieces in brackets may stand for the name.
macro_rules! symbol {
    ($name:ident) => { concat!("__vakt_override_", stringify!($name)) };
    ([$($piece:expr),+]) => { concat!("__vakt_override_", $($piece),+) };
}

/// The address of the definition that comes after ours, which is the C library's as a rule.
macro_rules! next_address {
    ($name:ident) => {{
        unsafe extern "C" {
            #[link_name = concat!("__vakt_next_", stringify!($name))]
            safe static SLOT: std::sync::atomic::AtomicU64;
        }
        SLOT.load(std::sync::atomic::Ordering::Relaxed)
    }};
}

/// Calls that definition.
macro_rules! next {
    ($name:ident($($argument:expr),*)) => {
        vakt_runtime::program::call(next_address!($name), [$($argument),*])
    };
}

/// Defines functions of up to three integers.
macro_rules! short {
    ($($name:tt => |$caller:pat_param, $a:pat_param, $b:pat_param, $c:pat_param| $body:expr;)+) => {$(
        const _: () = {
            extern "C" fn entered($a: u64, $b: u64, $c: u64, entry: u64, sp: u64, fp: u64) -> u64 {
                let $caller = crate::export::Caller::from(vakt_runtime::Call { entry, sp, fp });
                crate::export::Returned::word($body)
            }
            vakt_native::framed_entry!(symbol!($name), entered);
        };
    )+};
}

/// Defines a function of any signature. The body answers as the handler of [`vakt_native::saving_entry!`] does.
macro_rules! saving {
    ($name:tt => |$caller:pat_param, $call:ident| $body:expr) => {
        const _: () = {
            unsafe extern "C" {
                #[link_name = symbol!($name)]
                safe fn own_entry();
            }
            extern "C" fn entered($call: &mut vakt_native::SavedCall) -> u64 {
                let (entry, return_address) = (own_entry as *const () as u64, $call.return_address());
                let $caller = crate::export::Caller { entry, return_address };
                $body
            }
            vakt_native::saving_entry!(symbol!($name), entered);
        };
    };
}

/// Defines functions of up to six integers.
macro_rules! long {
    ($($name:tt => |$caller:pat_param, $arguments:pat_param| $body:expr;)+) => {$(
        saving!($name => |$caller, call| {
            let $arguments: [u64; 6] = std::array::from_fn(|index| call.integer(index));
            call.set_result(crate::export::Returned::word($body));
            0
        });
    )+};
}

/// What a body may give, as the word that the caller gets.
pub trait Returned {
    fn word(self) -> u64;
}

impl Returned for u64 {
    #[inline(always)]
    fn word(self) -> u64 {
        self
    }
}

impl Returned for i32 {
    #[inline(always)]
    fn word(self) -> u64 {
        self as u64
    }
}

impl Returned for () {
    #[inline(always)]
    fn word(self) -> u64 {
        0
    }
}

impl Returned for Option<()> {
    #[inline(always)]
    fn word(self) -> u64 {
        0
    }
}
