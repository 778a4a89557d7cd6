use std::ptr;

use super::kernel::{Kernel, PLACE, config, console, kinds, task_id};
use crate::runtime::generic::{FRAME_END, FRAME_START, Generic};
use crate::runtime::variables::Global;
use crate::sys::Config;

#[test]
fn a_use_after_free_has_the_shape_of_linuxs_report() {
    let kernel = Kernel::<Generic>::new(config(8), 4096);
    PLACE.set(0x1100);
    let block = kernel.alloc(2, 20);
    PLACE.set(0x1200);
    kernel.free(block);
    PLACE.set(0x1300);
    kernel.runtime.check(block + 8, 4, true);
    let (id, bad, end) = (task_id(), block + 8, block + 20);
    let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|row| kernel.slot(row));
    let open = " 00".repeat(16);
    let expected = format!(
        "\
==================================================================
BUG: KASAN: slab-use-after-free in 0x0000000000001300
Write of size 4 at addr {bad:016x} by task test?/{id}

CPU: 0 PID: {id} Comm: test?
Call Trace:
 0x0000000000001300
 0x0000000000002000

Allocated by task {id}:
 0x0000000000001100
 0x0000000000002000

Freed by task {id}:
 0x0000000000001200
 0x0000000000002000

The buggy address belongs to the object at {block:016x}
 which belongs to the cache things of size 128
The buggy address is located 8 bytes inside of
 freed 20-byte region [{block:016x}, {end:016x})

Memory state around the buggy address:
 {a:016x}:{open}
 {b:016x}:{open}
>{c:016x}: fc fc fb fb fb fc fc fc fc fc fc fc fc fc fc fc
                            ^
 {d:016x}:{open}
 {e:016x}:{open}
==================================================================
"
    );
    assert_eq!(console(), expected);
}

#[test]
fn reports_past_the_limit_reach_the_kernel_but_not_the_console() {
    let kernel = Kernel::<Generic>::new(Config { max_reports: 2, ..config(8) }, 0);
    (0..5).for_each(|_| kernel.free(8));
    let text = console();
    assert_eq!((kinds().len(), text.matches("BUG:").count(), text.matches("max_reports").count()), (5, 2, 1));
}

#[test]
fn full_stack_storage_is_said_once_and_checking_goes_on() {
    let kernel = Kernel::<Generic>::new(Config { metadata_size: Config::metadata_size(8, 128), ..config(8) }, 0);
    for place in 0..50 {
        PLACE.set(0x1000 + place);
        kernel.free(kernel.alloc(0, 8));
    }
    assert_eq!(console(), "vakt-kasan: stacks and names are being left out: raise metadata_size\n");
    assert_eq!(kernel.read(kernel.slot(0) + 16, 1), Some("slab-use-after-free"));
}

#[test]
fn a_global_is_named_until_its_module_goes() {
    let kernel = Kernel::<Generic>::new(config(8), 0);
    let global =
        Global { start: kernel.start, size: 10, size_with_red_zone: 64, name: c"table".as_ptr(), unused: [0; 4] };
    let globals = vec![global].leak();
    kernel.runtime.register_globals(globals);
    assert_eq!(kernel.read(kernel.start, 10), None);
    assert_eq!(kernel.read(kernel.start + 10, 1), Some("global-out-of-bounds"));
    assert!(console().contains("belongs to the variable:\n table+0xa/0x40\n"));
    kernel.runtime.unregister_globals(globals);
    assert_eq!(kernel.read(kernel.start, 64), None);
}

#[test]
fn a_frame_lists_its_variables() {
    let kernel = Kernel::<Generic>::new(config(8), 0);
    let header = [0x41b5_8ab3, c"2 32 8 5 low:7 64 32 4 high".as_ptr().expose_provenance(), 0x4000];
    // SAFETY: the kernel's memory is ours.
    unsafe { ptr::with_exposed_provenance_mut::<[usize; 3]>(kernel.start).write(header) };
    kernel.runtime.mark(kernel.start, 32, FRAME_START);
    kernel.runtime.mark(kernel.start + 96, 32, FRAME_END);
    assert_eq!(kernel.read(kernel.start + 96, 1), Some("stack-out-of-bounds"));
    let frame =
        "offset 96 in frame:\n 0x0000000000004000\n\nThis frame has 2 objects:\n [32, 40) 'low'\n [64, 96) 'high'\n";
    assert!(console().contains(frame));
}
