//! `malloc` and its relatives.

use super::{Claim, Order, allocate, live_block, release};
use crate::settings::flags;
use crate::stack::capture::Call;
use crate::{checks, program, report, sys};
use vakt_finding::RequestProblem;
use vakt_pages::page_size;

/// Defines functions of up to three arguments, whose bodies know where and how they were entered.
macro_rules! allocator {
    ($($name:ident => |$call:ident, $a:pat_param, $b:pat_param, $c:pat_param| $body:expr;)+) => {$(
        const _: () = {
            extern "C" fn entered($a: u64, $b: u64, $c: u64, entry: u64, sp: u64, fp: u64) -> u64 {
                let $call = crate::stack::capture::Call { entry, sp, fp };
                $body
            }
            vakt_native::framed_entry!(export!(@name $name), entered);
        };
    )+};
}
pub(super) use allocator;

allocator! {
    malloc => |call, size, _, _| allocate(call, Order::malloc("malloc", size), false);
    calloc => |call, count, size, _| {
        product(call, "calloc", count, size).map_or(0, |size| allocate(call, Order::malloc("calloc", size), true))
    };
    realloc => |call, old, size, _| reallocate(call, old, Order::malloc("realloc", size));
    reallocarray => |call, old, count, size| {
        let size = product(call, "reallocarray", count, size);
        size.map_or(0, |size| reallocate(call, old, Order::malloc("reallocarray", size)))
    };
    free => |call, address, _, _| {
        release(call, address, Claim::FREE);
        0
    };
    memalign => |call, align, size, _| aligned(call, "memalign", align.max(1), size);
    aligned_alloc => |call, align, size, _| aligned(call, "aligned_alloc", align, size);
    valloc => |call, size, _, _| aligned(call, "valloc", page_size(), size);
    pvalloc => |call, size, _, _| {
        aligned(call, "pvalloc", page_size(), size.checked_next_multiple_of(page_size()).unwrap_or(size))
    };
    __asan_update_allocation_context => |call, address, _, _| super::reattribute(call, address).into();
    __sanitizer_purge_allocator => |call, _, _, _| {
        super::enter(call, |heap, cache, _, _| heap.purge(cache));
        0
    };
    posix_memalign => |call, result, align, size| sys::keeping_errno(|| {
        checks::writes(result, 8);
        if align < 8 || !align.is_power_of_two() {
            let order = Order { align: Some(align), ..Order::malloc("posix_memalign", size) };
            order.refuse(call, RequestProblem::BadAlignment, None);
            return libc::EINVAL as u64;
        }
        match aligned(call, "posix_memalign", align, size) {
            0 => libc::ENOMEM as u64,
            block => {
                program::store(result, block);
                0
            }
        }
    });
}

#[inline(always)]
fn product(call: Call, function: &'static str, count: u64, size: u64) -> Option<u64> {
    let product = count.checked_mul(size);
    if product.is_none() {
        Order::malloc(function, size).refuse(call, RequestProblem::Overflow, Some(count));
    }
    product
}

fn aligned(call: Call, function: &'static str, align: u64, size: u64) -> u64 {
    let order = Order { align: Some(align), ..Order::malloc(function, size) };
    if !align.is_power_of_two() {
        order.refuse(call, RequestProblem::BadAlignment, None);
        return 0;
    }
    allocate(call, order, false)
}

/// The block always moves, so that a pointer to the old one is caught.
fn reallocate(call: Call, old: u64, order: Order) -> u64 {
    if old == 0 {
        return allocate(call, order, false);
    }
    let (mut new, only_frees) = (0, order.size == 0 && flags().allocator_frees_and_returns_null_on_realloc_zero);
    if let Some(block) = live_block(old).filter(|_| !only_frees) {
        new = allocate(call, order, false);
        if new == 0 {
            return 0;
        }
        next!(memcpy(new, old, block.size.min(order.size)));
    }
    release(call, old, Claim::FREE);
    new
}

/// `struct mallinfo` or `struct mallinfo2`, by the type of its fields.
#[repr(C)]
struct Summary<T>([T; 10]);

/// The whole heap is told as one arena, with nothing in it to spare.
fn summary() -> [u64; 10] {
    const ARENA: usize = 0;
    const IN_USE: usize = 7;
    let in_use = super::bytes_in_use();
    std::array::from_fn(|field| if matches!(field, ARENA | IN_USE) { in_use } else { 0 })
}

export! {
    fn mallinfo() -> Summary<u32> {
        Summary(summary().map(|figure| figure as u32))
    }

    fn mallinfo2() -> Summary<u64> {
        Summary(summary())
    }

    fn malloc_usable_size(start: u64) -> u64 {
        let block = live_block(start);
        if block.is_none() && super::heap().owns(start) && flags().check_malloc_usable_size {
            report::other("bad-malloc_usable_size", format!("no block that is in use starts at {start:#x}"));
        }
        block.map_or(0, |block| block.size)
    }
}
