//! A list for the translator's innermost loops.

use std::ops::{Deref, DerefMut};

/// It keeps what it has held. So an item can be added with nothing written, and a few of unknown number can be written or
/// read as one piece of fixed size, with no call and no branch.
#[derive(Default)]
pub struct Buffer<T> {
    room: Vec<T>,
    length: usize,
}

impl<T: Copy + Default> Buffer<T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// What follows the end, holding anything.
    #[inline(always)]
    pub(crate) fn spare<const N: usize>(&mut self) -> &mut [T; N] {
        self.reserve(N);
        self.room[self.length..].first_chunk_mut().expect("there is room")
    }

    /// Takes in the first of the [`spare`](Self::spare) items.
    #[inline(always)]
    pub(crate) fn advance(&mut self, count: usize) {
        self.length += count;
    }

    /// Adds a range of another list. Most ranges are no longer than `N`.
    #[inline(always)]
    pub(crate) fn extend<const N: usize>(&mut self, from: &[T], count: usize) {
        match from.first_chunk::<N>().filter(|_| count <= N) {
            Some(chunk) => *self.spare() = *chunk,
            None => {
                self.reserve(count);
                self.room[self.length..][..count].copy_from_slice(&from[..count]);
            }
        }
        self.length += count;
    }

    /// The items from `start` on, and whatever follows them.
    #[inline(always)]
    pub(crate) fn with_spare(&self, start: usize) -> &[T] {
        &self.room[start..]
    }

    #[inline(always)]
    fn reserve(&mut self, count: usize) {
        if self.room.len() < self.length + count {
            self.grow(count);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, count: usize) {
        self.room.resize(2 * (self.length + count), T::default());
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.room[..self.length]
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.room[..self.length]
    }
}
