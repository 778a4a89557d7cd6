//! The addresses at which a tool steps in.

use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use vakt_engine::lock;
use vakt_symbols::Module;

const FILTER_WORDS: usize = 256;

/// For use while translating and while modules come and go. The engine does neither across a `fork`.
pub struct Hooks<T> {
    all: Mutex<FxHashMap<u64, T>>,
    /// A bit for the hash of each address that was ever added. Most blocks have no hook, and are spared the lock.
    filter: Box<[AtomicU64; FILTER_WORDS]>,
}

impl<T> Default for Hooks<T> {
    fn default() -> Self {
        Self { all: Mutex::default(), filter: Box::new([const { AtomicU64::new(0) }; _]) }
    }
}

impl<T: Copy> Hooks<T> {
    /// Of several names for one address, the first counts.
    pub fn add(&self, address: u64, hook: T) {
        let (word, bit) = self.bit_of(address);
        word.fetch_or(bit, SeqCst);
        lock(&self.all).entry(address).or_insert(hook);
    }

    fn bit_of(&self, address: u64) -> (&AtomicU64, u64) {
        let hash = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        (&self.filter[(hash / 64) as usize % FILTER_WORDS], 1 << (hash % 64))
    }

    #[inline]
    pub fn at(&self, address: u64) -> Option<T> {
        let (word, bit) = self.bit_of(address);
        (word.load(SeqCst) & bit != 0).then(|| lock(&self.all).get(&address).copied())?
    }

    pub fn forget(&self, module: &Module) {
        let range = module.range();
        lock(&self.all).retain(|address, _| !range.contains(address));
    }
}
