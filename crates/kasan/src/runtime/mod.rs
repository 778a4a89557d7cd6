//! The checker. It has no memory, lock or console of its own: the kernel's `Config` lends all three.
//!
//! Checking an access reads only the table of regions and the shadow, and takes no lock. What is known about
//! blocks is kept apart from them, in `State`, where an overflow cannot damage it and where it needs no room
//! in the kernel's own slots.

mod blocks;
mod console;
mod describe;
mod diagnose;
pub mod generic;
mod heap;
mod host;
#[cfg(feature = "hw-tags")]
pub mod mte;
mod regions;
mod report;
mod stacks;
#[cfg(any(test, feature = "sw-tags", feature = "hw-tags"))]
pub mod tags;
pub mod variables;

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use crate::sys::Config;
use blocks::Blocks;
pub use heap::PoolRef;
use host::Host;
pub use regions::Region;
use regions::Regions;
pub use report::{Access, Operation};
use stacks::Stacks;

/// Why the kernel's request was refused.
pub type Refusal = &'static CStr;

/// Whether stack variables and globals are described, and reports end with the shadow.
const FULL: bool = !cfg!(feature = "heap-only");

/// Why memory may not be touched. The values are generic mode's shadow bytes.
#[derive(Clone, Copy)]
pub enum Poison {
    RedZone = 0xfc,
    Freed = 0xfb,
}

/// A way to remember, for each granule, who may touch it. A *pointer* may carry a tag; an *address* does not.
pub trait Mode {
    const GRANULE: usize;
    /// The bits of a pointer's top byte that are its tag.
    const TAG_MASK: u8 = 0;
    const TAGGED: bool = Self::TAG_MASK != 0;
    /// Whether the processor keeps the tags, so that there is no shadow.
    const HARDWARE: bool = false;

    fn address(pointer: usize) -> usize {
        pointer
    }

    fn tag(pointer: usize) -> u8 {
        pointer.to_be_bytes()[0] & Self::TAG_MASK
    }

    fn with_tag(address: usize, tag: u8) -> usize {
        let shift = usize::BITS - 8;
        address & !(usize::from(Self::TAG_MASK) << shift) | usize::from(tag) << shift
    }

    /// Whether this pointer may touch any live block.
    fn matches_all(_pointer: usize) -> bool {
        true
    }

    /// The pointer to hand out for a new block.
    fn new_pointer(_region: Region, address: usize, _size: usize, _source: &mut TagSource) -> usize {
        address
    }

    /// Sets up the calling processor.
    fn start_cpu(_config: &Config) -> Result<(), Refusal> {
        Ok(())
    }

    /// Makes a whole new region accessible.
    fn start_region(region: Region) -> Result<(), Refusal> {
        Self::allow(region, region.start, region.end - region.start);
        Ok(())
    }

    /// The shadow byte or tag of a granule.
    fn state(region: Region, address: usize) -> u8;
    /// The first address of a range, not empty, that `pointer` may not touch.
    fn first_bad(region: Region, pointer: usize, size: usize) -> Option<usize>;
    /// Whether `first_bad` would find nothing, by a way that is quick for a few granules.
    fn opens_short(region: Region, pointer: usize, size: usize) -> bool;
    /// Opens a range that starts a granule.
    fn allow(region: Region, pointer: usize, size: usize);
    /// Closes whole granules.
    fn forbid(region: Region, address: usize, size: usize, why: Poison);
}

/// What the choice of the next tag depends on.
#[cfg_attr(any(feature = "generic", feature = "heap-only"), expect(dead_code))]
pub struct TagSource {
    random: u32,
    /// Allocators reuse the latest slot first, so its tag is avoided.
    last_released: u8,
}

/// Everything that the kernel's lock guards.
struct State {
    blocks: Blocks,
    stacks: Stacks,
    tags: TagSource,
    reports: usize,
    /// A bit for each `Warning` that has been printed.
    warned: u8,
}

pub struct Runtime<M> {
    regions: Regions,
    /// Null until `state` is ready.
    config: AtomicPtr<Config>,
    state: UnsafeCell<Option<State>>,
    /// Who is printing a report, so that a fault in the kernel's `print` does not wait for its own lock.
    reporter: AtomicUsize,
    missed_globals: AtomicBool,
    mode: PhantomData<M>,
}

// SAFETY: `state` is written once before `config` is published, and afterwards only through `Locked`.
unsafe impl<M> Sync for Runtime<M> {}

impl<M: Mode> Runtime<M> {
    pub const fn new() -> Self {
        Self {
            regions: Regions::new(),
            config: AtomicPtr::new(ptr::null_mut()),
            state: UnsafeCell::new(None),
            reporter: AtomicUsize::new(0),
            missed_globals: AtomicBool::new(false),
            mode: PhantomData,
        }
    }

    /// # Safety
    /// As for [`crate::init`].
    pub unsafe fn init(&self, config: &'static Config) -> Result<(), Refusal> {
        require(self.host().is_none(), c"vakt_kasan_init was called twice")?;
        require(!self.missed_globals.load(Ordering::Relaxed), c"the constructors ran before vakt_kasan_init")?;
        require(
            config.print.is_some() && config.lock.is_some() && config.unlock.is_some(),
            c"print, lock and unlock are required",
        )?;
        require(M::HARDWARE || !config.asynchronous, c"only hardware tags can be asynchronous")?;
        require((1..=blocks::MAX).contains(&config.max_blocks), c"max_blocks must be from 1 to 2^24")?;
        let table_size = Config::metadata_size(config.max_blocks, 0);
        require(
            !config.metadata.is_null() && config.metadata.cast::<usize>().is_aligned(),
            c"metadata must be aligned like a pointer",
        )?;
        require(config.metadata_size >= table_size, c"metadata_size is too small for max_blocks")?;
        M::start_cpu(config)?;

        let stacks_at = table_size.next_multiple_of(size_of::<usize>()).min(config.metadata_size);
        // SAFETY: the caller gave us the metadata, which the two tables split between them, and nobody reads
        // `state` before `config` is stored.
        unsafe {
            *self.state.get() = Some(State {
                blocks: Blocks::new(config.metadata, config.max_blocks),
                stacks: Stacks::new(config.metadata.add(stacks_at), config.metadata_size - stacks_at),
                tags: TagSource { random: config.seed, last_released: 0 },
                reports: 0,
                warned: 0,
            });
        }
        self.config.store(ptr::from_ref(config).cast_mut(), Ordering::Release);
        Ok(())
    }

    pub fn init_cpu(&self) {
        if let Some(host) = self.host()
            && let Err(why) = M::start_cpu(host.config)
        {
            let _state = self.lock(host);
            host.console().text("vakt-kasan: ").bytes(why.to_bytes()).end_line();
        }
    }

    /// # Safety
    /// As for [`crate::add_region`].
    pub unsafe fn add_region(&self, start: usize, size: usize, shadow: usize) -> Result<(), Refusal> {
        let host = self.host().ok_or(c"call vakt_kasan_init first")?;
        let start = M::address(start);
        let end = start.checked_add(size).filter(|_| size > 0).ok_or(c"the region is empty or wraps around")?;
        require((start | size).is_multiple_of(M::GRANULE), c"the region must be aligned to 8 bytes, or 16 with tags")?;
        require(M::HARDWARE == (shadow == 0), c"shadow must be NULL with hardware tags, and only then")?;
        // SAFETY: the caller's promise.
        let region = unsafe { Region::new::<M>(start, end, shadow) };
        let _state = self.lock(host);
        self.regions.add(region, || M::start_region(region))
    }

    /// The region of a pointer, and how many of `size` bytes from there lie inside it.
    #[inline(always)]
    fn locate(&self, pointer: usize, size: usize) -> Option<(Region, usize)> {
        let address = M::address(pointer);
        self.regions.find(address).map(|region| (region, size.min(region.end - address)))
    }

    /// Checks an access, and reports it if it is bad. Memory outside the regions is not checked.
    #[inline(never)]
    pub fn check(&self, pointer: usize, size: usize, write: bool) -> bool {
        self.plainly_fine(pointer, size) || self.check_at(pointer, size, write, None)
    }

    /// The usual case of `check`: a short range in the first region. False decides nothing.
    #[inline(always)]
    pub fn plainly_fine(&self, pointer: usize, size: usize) -> bool {
        let address = M::address(pointer);
        FULL && (1..=64).contains(&size)
            && self
                .regions
                .first_contains(address)
                .is_some_and(|region| size <= region.end - address && M::opens_short(region, pointer, size))
    }

    /// The same, for the instruction at `pc` when that is not the caller.
    #[inline(never)]
    pub fn check_at(&self, pointer: usize, size: usize, write: bool, pc: Option<usize>) -> bool {
        let (mut next, mut left) = (pointer, size);
        let mut bad = (size > isize::MAX as usize).then_some(M::address(pointer));
        // A range may run on into the next region.
        while left > 0
            && bad.is_none()
            && let Some((region, inside)) = self.locate(next, left)
        {
            bad = M::first_bad(region, next, inside);
            (next, left) = (next + inside, left - inside);
        }
        if let Some(bad) = bad {
            let operation = if write { Operation::Write } else { Operation::Read };
            self.report(Access { operation, pointer, size, bad, pc });
        }
        bad.is_none()
    }

    pub fn poison(&self, pointer: usize, size: usize) {
        if let Some((region, size)) = self.locate_aligned(pointer, size) {
            M::forbid(region, M::address(pointer), size - size % M::GRANULE, Poison::RedZone);
        }
    }

    pub fn unpoison(&self, pointer: usize, size: usize) {
        if let Some((region, size)) = self.locate_aligned(pointer, size) {
            M::allow(region, pointer, size);
        }
    }

    fn locate_aligned(&self, pointer: usize, size: usize) -> Option<(Region, usize)> {
        if !pointer.is_multiple_of(M::GRANULE) {
            self.lock(self.host()?).warn(Warning::Misaligned);
            return None;
        }
        self.locate(pointer, size)
    }

    /// Prints without the lock, which may be held.
    #[cfg(not(test))]
    pub fn last_words(&self, text: &str) {
        if let Some(host) = self.host() {
            host.print(text.as_bytes());
        }
    }

    fn host(&self) -> Option<Host> {
        // SAFETY: `init` stores a `&'static Config`, whose callbacks its caller vouched for.
        unsafe { self.config.load(Ordering::Acquire).as_ref().map(|config| Host::new(config)) }
    }

    fn lock(&self, host: Host) -> Locked<'_> {
        let saved = host.lock();
        // SAFETY: a `Host` exists only after `init` filled `state`, and we hold the lock until `Locked` drops.
        let state = unsafe { (*self.state.get()).as_mut().unwrap_unchecked() };
        Locked { state, host, saved }
    }
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// A fault in the port rather than in the kernel. Each is printed once.
#[derive(Clone, Copy)]
enum Warning {
    Misaligned,
    BadSlot,
    TooManyBlocks,
    TooManyStacks,
    NoRelease,
}

struct Locked<'a> {
    state: &'a mut State,
    host: Host,
    saved: usize,
}

impl Locked<'_> {
    #[cold]
    fn warn(&mut self, warning: Warning) {
        let text = match warning {
            Warning::Misaligned => "a slot or range is not aligned to 8 bytes (16 with tags), and was refused",
            Warning::BadSlot => {
                "an allocation failed: its slot is too small or not inside one region, or offset is 512 KiB or more"
            }
            Warning::TooManyBlocks => "an allocation failed: raise max_blocks",
            Warning::TooManyStacks => "stacks and names are being left out: raise metadata_size",
            Warning::NoRelease => "an allocation failed: its pool has no release function",
        };
        if self.warned & 1 << warning as u8 == 0 {
            self.warned |= 1 << warning as u8;
            self.host.console().text("vakt-kasan: ").text(text).end_line();
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.host.unlock(self.saved);
    }
}
