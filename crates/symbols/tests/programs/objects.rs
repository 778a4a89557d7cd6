//! Each label is what the test must say about the address beside it.

use std::ffi::{CStr, c_char};
use std::hint::black_box;

unsafe extern "C" {
    safe fn stop(label: *const c_char, subject: *const u8);
}

#[repr(C)]
struct Point {
    x: i32,
    y: i32,
}

#[inline(never)]
fn show<T>(label: &CStr, subject: &T) {
    stop(label.as_ptr(), std::ptr::from_ref(subject).cast());
    black_box(());
}

fn main() {
    let pairs = [(1u32, 2u32); 3];
    show(c"pairs[2].1 in [(u32, u32); 3]", &pairs[2].1);
    let points = vec![Point { x: 1, y: 2 }, Point { x: 3, y: 4 }];
    show(c"points[1].y in [Point; 2]", &points[1].y);
    let boxed = Box::new(Point { x: 5, y: 6 });
    show(c"boxed.x in Point", &boxed.x);
    black_box((&pairs, &points, &boxed));
}
