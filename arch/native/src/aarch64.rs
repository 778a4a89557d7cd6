//! A placeholder for aarch64 Linux, so that the runtimes compile there. A program that links it refuses to start.
//!
//! `x86_64/` says what each item is to do.
#![allow(clippy::missing_safety_doc)]

use crate::{Class, Context, Interrupted};
use core::ops::Range;

pub const INTEGER_REGISTERS: usize = 8;
pub const SHADOW_OFFSET: u64 = 1 << 36;

#[doc(hidden)]
pub fn refuse() -> ! {
    const WHY: &str = "vakt: the runtime of vakt-cc is only a placeholder on aarch64\n";
    // SAFETY: the kernel only reads the text.
    unsafe {
        vakt_abi::linux::syscall(libc::SYS_write, [2, WHY.as_ptr() as u64, WHY.len() as u64]);
        libc::_exit(1)
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! refusing_entry {
    ($symbol:expr, $handler:path) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            extern "C" fn entry() {
                let _ = $handler;
                $crate::refuse()
            }
        };
    };
}

#[macro_export]
macro_rules! saving_entry {
    ($symbol:expr, $handler:path) => {
        $crate::refusing_entry!($symbol, $handler);
    };
}

#[macro_export]
macro_rules! framed_entry {
    ($symbol:expr, $handler:path) => {
        $crate::refusing_entry!($symbol, $handler);
    };
}

#[macro_export]
macro_rules! vfork_entry {
    ($symbol:expr, $after:path) => {
        $crate::refusing_entry!($symbol, $after);
    };
}

/// Functions with these signatures, each of which refuses.
macro_rules! refusing {
    ($([$($qualifier:tt)*] $name:ident($($parameters:tt)*) $(-> $result:ty)?;)+) => {$(
        #[allow(unused_variables)]
        pub $($qualifier)* fn $name($($parameters)*) $(-> $result)? {
            refuse()
        }
    )+};
}

refusing! {
    [] thread_storage(handle: u64, whole_size: u64, record_size: u64) -> Range<u64>;
    [] long_double(bits: u128) -> f64;
    [] stack_pointer() -> u64;
    [] here() -> Context;
    [unsafe] return_address(stack_pointer: u64, frame_pointer: u64) -> u64;
    [unsafe] call_on_stack(top: u64, work: &mut dyn FnMut());
    [extern "C"] return_from_signal();
}

#[repr(C)]
pub struct SavedCall([u64; 8]);

impl SavedCall {
    refusing! {
        [] integer(&self, index: usize) -> u64;
        [] set_integer(&mut self, index: usize, value: u64);
        [] callers_stack(&self) -> u64;
        [] return_address(&self) -> u64;
        [] rest(&self, fixed: usize) -> ArgumentList;
        [unsafe] forward(&mut self, function: u64, stack_words: usize) -> u64;
        [] set_result(&mut self, value: u64);
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ArgumentList([u64; 4]);

impl ArgumentList {
    refusing! {
        [] take(&mut self, class: Class) -> u64;
    }
}

impl Interrupted<'_> {
    refusing! {
        [] context(self) -> Context;
        [] was_write(self) -> bool;
        [] saved_registers(self) -> [Range<u64>; 2];
        [] has_failed_call(self) -> bool;
        [] is_stuck(self) -> bool;
    }
}
