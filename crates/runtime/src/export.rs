//! How functions are offered to the program, and how the ones that they replace are reached.
//!
//! `f` is defined as `__vakt_export_f`, and renamed once the runtime's own uses of `f` have been bound elsewhere.

/// Defines C functions. A list of string pieces in brackets may stand for the name.
macro_rules! export {
    (@name $name:ident) => { concat!("__vakt_export_", stringify!($name)) };
    (@name [$($piece:expr),+]) => { concat!("__vakt_export_", $($piece),+) };
    ($($(#[$doc:meta])* fn $name:tt($($argument:tt: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        const _: () = {
            $(#[$doc])*
            #[unsafe(export_name = export!(@name $name))]
            extern "C" fn exported($($argument: $type),*) $(-> $result)? $body
        };
    )*};
}

/// The address of the definition that comes after ours, which is the C library's as a rule.
macro_rules! next_address {
    ($name:ident) => {
        next_slot!($name).load(std::sync::atomic::Ordering::Relaxed)
    };
}

/// Where that address is kept.
macro_rules! next_slot {
    ($name:ident) => {{
        unsafe extern "C" {
            #[link_name = concat!("__vakt_next_", stringify!($name))]
            safe static SLOT: std::sync::atomic::AtomicU64;
        }
        &SLOT
    }};
}

/// Calls that definition.
macro_rules! next {
    ($name:ident($($argument:expr),*)) => {
        $crate::program::call(next_address!($name), [$($argument),*])
    };
}

/// Replaces functions whose arguments and result are integers or pointers. In the body, the name between the bars
/// makes the original call. Of an `int`, only the low half of the register means anything.
macro_rules! intercept {
    ($($($name:ident($($argument:ident),*)),+ => |$real:ident| $body:expr;)*) => {$($(
        export! {
            fn $name($($argument: u64),*) -> u64 {
                let $real = || next!($name($($argument),*));
                $body
            }
        }
    )+)*};
}
