//! What threads synchronize through: atomics, locks, conditions, semaphores and barriers, by address.

use crate::Detector;
use crate::clock::Clock;
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::lock;
use vakt_heap::StackId;

const SHARDS: usize = 64;
const ATOMIC: u64 = 1 << 63;
/// One object stands for all pipes, sockets and signals.
pub const KERNEL: u64 = u64::MAX;
/// Files share this many objects, so that there is an end to them.
const FILES: u64 = 4093;

pub fn file_key(inode: u64) -> u64 {
    KERNEL - 8 * (1 + inode % FILES)
}

/// For what is released to one lane's thread.
pub fn lane_key(lane: u16) -> u64 {
    KERNEL - 8 * (1 + FILES + u64::from(lane))
}

/// Atomics that share a granule share a clock, since one may be used in several widths.
pub fn atomic_key(address: u64) -> u64 {
    address & !7 | ATOMIC
}

#[derive(Default)]
pub struct Object {
    /// Of all that has been released through it.
    pub clock: Clock,
    /// For a lock, what readers have released. For a barrier, the threads that have arrived in this round.
    pub others: Clock,
    /// Unlike the address, it is never used again. 0 until the object has been locked.
    pub lock_id: u64,
    /// The thread that holds it alone, and where it took it.
    pub owner: Option<(u32, StackId)>,
    pub readers: Vec<u32>,
    /// For a condition, the threads that wait. For a barrier, all that have ever arrived.
    pub waiters: u64,
    /// For a condition, the waiters' mutex. For a barrier, the threads in a round.
    pub parameter: u64,
    /// The program has asked that this lock order nothing.
    pub is_transparent: bool,
}

#[repr(align(64))]
#[derive(Default)]
struct Shard(Mutex<FxHashMap<u64, Object>>);

pub struct Objects {
    shards: [Shard; SHARDS],
    last_lock_id: AtomicU64,
}

impl Default for Objects {
    fn default() -> Self {
        Self { shards: std::array::from_fn(|_| Shard::default()), last_lock_id: 0.into() }
    }
}

impl Objects {
    /// The same for all the keys of a granule.
    fn shard(&self, key: u64) -> &Mutex<FxHashMap<u64, Object>> {
        &self.shards[(((key & !ATOMIC) >> 3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize].0
    }

    pub fn look<T>(&self, key: u64, work: impl FnOnce(&mut Object) -> T) -> Option<T> {
        lock(self.shard(key)).get_mut(&key).map(work)
    }

    pub fn remove(&self, key: u64) -> Option<Object> {
        lock(self.shard(key)).remove(&key)
    }

    /// Answers with the ids of the locks among them.
    pub fn remove_within(&self, granule: u64) -> Vec<u64> {
        let mut shard = lock(self.shard(granule));
        let removed = (granule..granule + 8).chain([atomic_key(granule)]).filter_map(|key| shard.remove(&key));
        removed.map(|object| object.lock_id).filter(|&id| id != 0).collect()
    }

    /// Takes the ids from the free locks among them, and answers with those.
    pub fn retire_locks_within(&self, granule: u64) -> Vec<u64> {
        let mut shard = lock(self.shard(granule));
        let retire = |key: u64| {
            let object = shard.get_mut(&key).filter(|object| object.owner.is_none() && object.readers.is_empty())?;
            Some(std::mem::take(&mut object.lock_id)).filter(|&id| id != 0)
        };
        (granule..granule + 8).filter_map(retire).collect()
    }

    pub fn lock_id(&self, object: &mut Object) -> u64 {
        if object.lock_id == 0 {
            object.lock_id = self.last_lock_id.fetch_add(1, Relaxed) + 1;
        }
        object.lock_id
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        self.shards.each_ref().map(|shard| lock(&shard.0))
    }
}

impl Detector {
    /// Runs `work` on the object, which is made if need be and lasts as long as its memory does.
    pub fn with_object<T>(&self, key: u64, work: impl FnOnce(&mut Object) -> T) -> T {
        work(lock(self.objects.shard(key)).entry(key).or_insert_with(|| {
            self.history.granule(key & !ATOMIC).into_iter().for_each(|it| it.change(|head| head.has_objects = true));
            Object::default()
        }))
    }
}
