//! What threads synchronize through: atomics, locks, conditions, semaphores and barriers.
//!
//! Each hangs off the granule where it begins. So one lock covers both its clock and the check of the access to it, no
//! table is searched, and it lasts as long as its memory does.

use crate::clock::Clock;
use crate::history::{MEMORY_END, Open};
use crate::waits::Round;
use crate::{Entry, Nature, Site, ThreadState};
use smallvec::SmallVec;

/// Made-up addresses, eight bytes apart: for the use of each descriptor, for channels through the kernel, and for what
/// the program's annotations name by a number that is no address.
pub const DESCRIPTORS: u64 = MEMORY_END;
pub const MOST_DESCRIPTORS: u64 = 1 << 20;
pub const CHANNELS: u64 = DESCRIPTORS + 8 * MOST_DESCRIPTORS;
const STRAYS: u64 = CHANNELS + (4 << 20);
const MOST_STRAYS: u64 = 65_521;
/// A few megabytes. Clearing a table frees its atomics by the thousand, and filling it again makes as many.
const MOST_SPARES: usize = 16 << 10;

/// What a granule has besides its records.
#[derive(Default)]
pub struct Annex {
    pub atomics: SmallVec<[Atomic; 2]>,
    pub objects: Vec<Object>,
    /// The accesses that the planes have no room for.
    pub spilled: Vec<Entry>,
    pub ignored: u8,
}

pub struct Atomic {
    pub bytes: u8,
    /// The lane that last released to it.
    pub releaser: u16,
    pub clock: Clock,
}

#[derive(Default)]
pub struct Object {
    pub address: u64,
    /// Of all that has been released through it.
    pub clock: Clock,
    pub lock: LockState,
    pub waits: WaitState,
    /// For a channel: the program itself has sent through it.
    pub has_sender: bool,
}

#[derive(Default)]
pub struct LockState {
    /// What readers have released, which only writers acquire.
    pub read_clock: Clock,
    /// Unlike the address, it is never used again. 0 until the object has been locked.
    pub id: u64,
    /// The thread that holds it alone, and where it took it.
    pub owner: Option<(u32, Site)>,
    /// How many times over that thread holds it.
    pub depth: u32,
    pub readers: SmallVec<[u32; 4]>,
    /// A call has set it up, so its life began at a known point.
    pub was_initialized: bool,
    /// The program has asked that it order nothing.
    pub is_transparent: bool,
    pub is_static: Option<bool>,
}

impl LockState {
    pub fn holder(&self) -> Option<u32> {
        self.owner.map(|owner| owner.0).or(self.readers.first().copied())
    }
}

/// Of a condition or a barrier.
#[derive(Default)]
pub struct WaitState {
    /// The threads that have begun to wait and not returned.
    pub inside: u64,
    /// Those of them that nothing has let go yet.
    pub blocked: u64,
    pub mutex: u64,
    pub round_size: u64,
    pub round: Option<Round>,
    /// The threads that have used the barrier, until they are more than a round takes.
    pub threads: Vec<u32>,
    pub is_crowded: bool,
}

/// A thread's empty annexes. Programs make and drop atomics as fast as they allocate.
#[derive(Default)]
pub struct Spares(#[allow(clippy::vec_box, reason = "cells take the boxes")] Vec<Box<Annex>>);

impl Spares {
    #[inline]
    pub fn take(&mut self) -> Box<Annex> {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    pub fn give(&mut self, mut annex: Box<Annex>) {
        if self.0.len() < MOST_SPARES {
            annex.atomics.clear();
            annex.objects.clear();
            (annex.spilled, annex.ignored) = (Vec::new(), 0);
            self.0.push(annex);
        }
    }
}

impl Open {
    #[inline]
    pub fn object(&mut self, address: u64) -> Option<&mut Object> {
        self.annex_mut()?.objects.iter_mut().find(|object| object.address == address)
    }

    #[inline]
    pub fn make_object(&mut self, address: u64, spares: &mut Spares) -> &mut Object {
        self.note_objects(true);
        let objects = &mut self.make_annex(spares).objects;
        let at = objects.iter().position(|object| object.address == address).unwrap_or_else(|| {
            objects.reserve_exact(1);
            objects.push(Object { address, ..Object::default() });
            objects.len() - 1
        });
        &mut objects[at]
    }

    pub fn remove_object(&mut self, address: u64) -> Option<Object> {
        let objects = &mut self.annex_mut()?.objects;
        let object = objects.swap_remove(objects.iter().position(|object| object.address == address)?);
        let has_others = !objects.is_empty();
        self.note_objects(has_others);
        Some(object)
    }
}

#[inline(always)]
fn home(address: u64) -> u64 {
    if address < STRAYS { address } else { STRAYS + 8 * (address % MOST_STRAYS) }
}

impl ThreadState {
    /// Opens the granule of the object at this address.
    #[inline(always)]
    pub(crate) fn open_object(&self, address: u64) -> Open {
        self.detector.history.open(home(address)).expect("every home has a history")
    }

    /// Runs `work` on the object, if there is one.
    #[inline]
    pub(crate) fn look<T>(&self, address: u64, work: impl FnOnce(&mut Object) -> T) -> Option<T> {
        self.detector.history.open_annexed(home(address))?.object(address).map(work)
    }

    /// A call that uses an object counts as a read of its first byte, so that it races with the object's end.
    #[inline(always)]
    pub(crate) fn use_object(&mut self, open: &mut Open, address: u64, site: Option<Site>) {
        if let Some(site) = site.filter(|_| !self.ignores(false)) {
            let record = self.timeline.now.doing(false, Nature::Atomic).with_bytes(1 << (address % 8));
            self.record_atomic(open, address..address + 1, Entry { record, site });
        }
    }

    /// What the thread has done comes before whatever follows an [`acquire`](Self::acquire) of the same address. With a
    /// site, the address is that of a real object, which the call uses.
    pub fn release(&mut self, address: u64, site: Option<Site>) {
        self.settle();
        let mut open = self.open_object(address);
        self.use_object(&mut open, address, site);
        self.timeline.release(&mut open.make_object(address, &mut self.spares).clock);
    }

    pub fn acquire(&mut self, address: u64, site: Option<Site>) {
        self.settle();
        let annexed = || self.detector.history.open_annexed(home(address));
        if let Some(mut open) = site.map(|_| self.open_object(address)).or_else(annexed) {
            open.object(address).into_iter().for_each(|object| self.timeline.acquire(&object.clock));
            self.use_object(&mut open, address, site);
        }
    }
}
