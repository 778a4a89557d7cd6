// Rust's allocator is held to its layouts. The lines marked BUG are reported, and no other.
#![allow(dead_code)]
use std::alloc::{GlobalAlloc, Layout, System, alloc, dealloc};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static mut POOL: [u8; 1 << 20] = [0; 1 << 20];
static USED: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size(), Relaxed);
        if cfg!(system) {
            return System.alloc(layout);
        }
        let start = (&raw mut POOL).cast::<u8>().add(USED.fetch_add(layout.size() + layout.align(), Relaxed));
        start.add(start.align_offset(layout.align()))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        if cfg!(system) {
            System.dealloc(block, layout);
        }
    }
}

#[cfg(any(pool, system))]
#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() {
    let before = LIVE.load(Relaxed);
    let mut numbers = vec![0u64; 3];
    numbers.extend(1..100);
    let grown = LIVE.load(Relaxed) - before;
    println!("{grown} {}", numbers.iter().sum::<u64>());
    let layout = |size, align| Layout::from_size_align(size, align).unwrap();
    unsafe {
        dealloc(alloc(layout(48, 64)), layout(48, 64));
        dealloc(alloc(layout(48, 8)), layout(40, 8)); // BUG
        dealloc(alloc(layout(64, 64)), layout(64, 8)); // BUG
    }
}
