//! What options ask to be told besides errors: DRD's `--trace-*`, and Helgrind's `--track-destroy`.

use crate::functions::Function;
use std::collections::BTreeMap;
use std::sync::Mutex;
use vakt_engine::{Process, Thread, lock};
use vakt_options::{Options, TrackDestroy};

pub struct Diagnostics {
    /// How the names of the functions to trace begin.
    traced: Vec<&'static str>,
    tracks_destroy: bool,
    /// The locks that a call has set up and none has destroyed, with the stack of that call.
    pub undestroyed: Mutex<BTreeMap<u64, Vec<u64>>>,
}

impl Diagnostics {
    /// `None` if nothing is asked for.
    pub fn new(options: &Options) -> Option<Self> {
        let groups: [(bool, &[&str]); 6] = [
            (options.trace_mutex, &["pthread_mutex_", "pthread_spin_"]),
            (options.trace_rwlock, &["pthread_rwlock_"]),
            (options.trace_cond, &["pthread_cond_"]),
            (options.trace_barrier, &["pthread_barrier_"]),
            (options.trace_semaphore, &["sem_"]),
            (options.trace_fork_join, &["pthread_create", "pthread_join", "pthread_detach", "thrd_join"]),
        ];
        let traced = Vec::from_iter(groups.into_iter().filter(|group| group.0).flat_map(|group| group.1).copied());
        let tracks_destroy = options.track_destroy != TrackDestroy::No;
        (tracks_destroy || !traced.is_empty()).then(|| Self { traced, tracks_destroy, undestroyed: Mutex::default() })
    }

    /// A call is about to return. `object` was its first argument.
    #[cold]
    pub fn see(&self, thread: &mut Thread, (name, function): (&str, Function), object: u64, result: i32) {
        let session = &thread.process.session;
        if self.traced.iter().any(|start| name.starts_with(start)) {
            session.print(&format!("[{}] {name}({object:#x}) = {result}", thread.number()));
        }
        let is_lock = name.starts_with("pthread_mutex_") || name.starts_with("pthread_rwlock_");
        match function {
            _ if !self.tracks_destroy || !is_lock || result != 0 => {}
            Function::Initialize => {
                let stack = thread.stack_trace();
                let earlier = lock(&self.undestroyed).insert(object, stack.clone());
                if let Some(earlier) = earlier {
                    let [now, before] = [stack, earlier].map(|stack| session.describe_stack(&stack));
                    session.warn(&format!("{name} sets up the lock at {object:#x} again, with no call to destroy it"));
                    session.print(&format!("{now} It was set up before\n{before}"));
                }
            }
            Function::Destroy => _ = lock(&self.undestroyed).remove(&object),
            _ => {}
        }
    }

    pub fn list_undestroyed(&self, Process { options, session, .. }: &Process) {
        let locks = std::mem::take(&mut *lock(&self.undestroyed));
        for (address, stack) in locks.into_iter().filter(|_| options.track_destroy == TrackDestroy::All) {
            session.warn(&format!("the lock at {address:#x} was never destroyed; it was set up"));
            session.print(&session.describe_stack(&stack));
        }
    }
}
