//! The heap of a checked program: an allocator, interned stacks and the leak search.
//!
//! A checker must say which block an address belongs to, long after a bug has scribbled over that block and its
//! neighbours. So the allocator keeps everything it knows outside the memory that it hands out, and never reads or
//! writes that memory. Blocks up to about 28 KiB sit in spans of equal slots; larger ones have a slot of their own.
//! Either way the address alone finds the record.
//!
//! This crate knows nothing of shadow memory. A caller keeps its shadow right by doing three things: forbid what
//! [`Memory::carved`] names, allow a block after [`Heap::allocate`], and forbid it again inside [`Heap::free`].
#![no_std]

extern crate alloc;

mod block;
mod cache;
mod class;
mod heap;
mod large;
pub mod leak;
mod list;
mod lock;
mod memory;
mod quarantine;
mod record;
mod small;
mod stacks;

pub use block::{Allocation, Block, Event, Family, FreeError, Request, Totals};
pub use cache::Cache;
pub use heap::{Config, Heap, SmallBlock, small_area};
pub use memory::{Host, Memory, PAGE};
pub use small::THIN_AREA;
pub use stacks::{StackId, Stacks};
