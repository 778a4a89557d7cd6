//! State that belongs to one thread at a time, and that others must reach: to write the profile, and around `fork`.

use std::sync::Mutex;
use vakt_engine::lock;

struct Member<T: 'static> {
    state: &'static Mutex<T>,
    is_idle: bool,
}

/// A member's lock is never held while the pool is used, nor while another member's is taken.
pub struct Pool<T: 'static>(Mutex<Vec<Member<T>>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pool<T> {
    /// One that an earlier thread gave back, or else a new one.
    pub fn take(&self, make: impl FnOnce() -> T) -> &'static Mutex<T> {
        let mut members = lock(&self.0);
        if let Some(member) = members.iter_mut().find(|member| member.is_idle) {
            member.is_idle = false;
            return member.state;
        }
        let state = Box::leak(Box::new(Mutex::new(make())));
        members.push(Member { state, is_idle: false });
        state
    }

    pub fn give_back(&self, state: &Mutex<T>) {
        lock(&self.0).iter_mut().filter(|member| std::ptr::eq(member.state, state)).for_each(|it| it.is_idle = true);
    }

    pub fn all(&self) -> Vec<&'static Mutex<T>> {
        lock(&self.0).iter().map(|member| member.state).collect()
    }

    pub fn others(&self, own: &Mutex<T>) -> Vec<&'static Mutex<T>> {
        self.all().into_iter().filter(|&state| !std::ptr::eq(state, own)).collect()
    }

    pub fn with_locks_held(&self, work: &mut dyn FnMut()) {
        let members = lock(&self.0);
        let _held: Vec<_> = members.iter().map(|member| lock(member.state)).collect();
        work();
    }
}
