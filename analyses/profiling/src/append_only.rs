//! A list that one thread at a time adds to, while others read it with no lock.

use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Its items are never dropped.
pub struct AppendOnly<T> {
    items: NonNull<T>,
    capacity: usize,
    length: AtomicUsize,
    writer: Mutex<()>,
}

// SAFETY: it owns the items, and hands out only shared references to them.
unsafe impl<T: Send> Send for AppendOnly<T> {}
// SAFETY: as above; any thread may add one.
unsafe impl<T: Send + Sync> Sync for AppendOnly<T> {}

impl<T> AppendOnly<T> {
    pub fn new(capacity: usize) -> Option<Self> {
        let items = vakt_engine::reserve(capacity.checked_mul(size_of::<T>())?)?.cast::<T>();
        items.is_aligned().then(|| Self { items, capacity, length: 0.into(), writer: Mutex::default() })
    }

    pub fn push(&self, item: T) {
        let _writer = vakt_engine::lock(&self.writer);
        let length = self.length.load(Ordering::Relaxed);
        assert!(length < self.capacity);
        // SAFETY: the place lies within what was reserved, and no reader sees it until the length says so.
        unsafe { self.items.add(length).write(item) };
        self.length.store(length + 1, Ordering::Release);
    }

    #[inline]
    pub fn all(&self) -> &[T] {
        // SAFETY: that many were written before the length was, and none changes again.
        unsafe { std::slice::from_raw_parts(self.items.as_ptr(), self.length.load(Ordering::Acquire)) }
    }
}
