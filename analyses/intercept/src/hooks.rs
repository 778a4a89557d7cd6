//! The addresses at which a tool steps in.

use rustc_hash::FxHashMap;
use std::sync::Mutex;
use vakt_engine::lock;
use vakt_symbols::Module;

/// For use while translating and while modules come and go. The engine does neither across a `fork`.
pub struct Hooks<T>(Mutex<FxHashMap<u64, T>>);

impl<T> Default for Hooks<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Copy> Hooks<T> {
    /// Of several names for one address, the first counts.
    pub fn add(&self, address: u64, hook: T) {
        lock(&self.0).entry(address).or_insert(hook);
    }

    pub fn at(&self, address: u64) -> Option<T> {
        lock(&self.0).get(&address).copied()
    }

    pub fn forget(&self, module: &Module) {
        let range = module.range();
        lock(&self.0).retain(|address, _| !range.contains(address));
    }
}
