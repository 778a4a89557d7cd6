//! The entry stubs, called as a C program would call them.
#![cfg(target_arch = "x86_64")]

use std::ffi::{CStr, c_char};
use vakt_native::{Class, SavedCall, call_on_stack, saving_entry, stack_pointer};

type Mixed = extern "C" fn(u64, f64, u64, u64, u64, u64, u64, u64, u64, u64) -> f64;

extern "C" fn mixed(a: u64, x: f64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64) -> f64 {
    [a, b, c, d, e, f, g, h, i].iter().fold(0, |digits, digit| digits * 10 + digit) as f64 + x
}

extern "C" fn forwards(call: &mut SavedCall) -> u64 {
    call.set_integer(0, call.integer(8));
    // SAFETY: three of the nine integers are on the stack.
    unsafe { call.forward(mixed as Mixed as usize as u64, 3) };
    0
}

extern "C" fn jumps(call: &mut SavedCall) -> u64 {
    call.set_integer(1, 0);
    mixed as Mixed as usize as u64
}

extern "C" fn formats(call: &mut SavedCall) -> u64 {
    let (mut list, mut copy) = (call.rest(2), call.rest(2));
    for class in [Class::Integer; 5].into_iter().chain([Class::Double]) {
        copy.take(class);
    }
    // SAFETY: the test passes a buffer with room, a format, and what that asks for.
    unsafe {
        vsprintf(call.integer(0), call.integer(1), &raw mut list as u64);
        call.set_result(*(copy.take(Class::Integer) as *const u64));
    }
    0
}

saving_entry!("forwarding_entry", forwards);
saving_entry!("jumping_entry", jumps);
saving_entry!("formatting_entry", formats);

unsafe extern "C" {
    safe fn forwarding_entry(a: u64, x: f64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64) -> f64;
    safe fn jumping_entry(a: u64, x: f64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64) -> f64;
    fn formatting_entry(to: *mut u8, format: *const c_char, ...) -> u64;
    fn vsprintf(to: u64, format: u64, list: u64) -> i32;
}

#[test]
fn a_call_is_passed_on_with_its_registers_and_its_stack() {
    assert_eq!(forwarding_entry(1, 0.5, 2, 3, 4, 5, 6, 7, 8, 9), 923456789.5);
    assert_eq!(jumping_entry(1, 0.5, 2, 3, 4, 5, 6, 7, 8, 9), 103456789.5);
}

#[test]
fn variadic_arguments_make_a_list_that_the_c_library_reads() {
    let mut text = [0; 64];
    // SAFETY: the arguments fit the format, and the text fits the buffer.
    let last =
        unsafe { formatting_entry(text.as_mut_ptr(), c"%d%d%d%d%d %.1f %ld".as_ptr(), 1, 2, 3, 4, 5, 2.5, 6u64) };
    assert_eq!((CStr::from_bytes_until_nul(&text).unwrap(), last), (c"12345 2.5 6", 6));
}

#[test]
fn work_runs_on_the_stack_that_it_is_given() {
    let (mut stack, mut seen) = (vec![0u128; 4096], 0);
    let range = stack.as_mut_ptr_range();
    // SAFETY: the vector is aligned, and has no other use.
    unsafe { call_on_stack(range.end as u64, &mut || seen = stack_pointer()) };
    assert!((range.start as u64..range.end as u64).contains(&seen));
}
