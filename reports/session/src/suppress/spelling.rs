//! Lets an entry that Valgrind generated match the stack that Vakt sees for the same error.
//!
//! Valgrind's stacks hold its own wrappers of thread functions, name symbols with their versions, and show `clone`
//! because it refuses `clone3`. It also leaves out the frames through which glibc 2.41 makes a cancellable call.

use super::entry::Pattern;
use vakt_finding::Frame;

/// Stands for an inlined function whose name Valgrind could not read.
pub(super) const UNKNOWN_INLINED: &str = "UnknownInlinedFun";
const THREAD_WRAPPERS: &[&str] = &["mythread_wrapper", "vgDrd_thread_wrapper"];
const THREAD_START: &str = "start_thread";
const CLONES: &[&str] = &["clone", "clone3", "__clone", "__clone3", "thread_start"];
const CANCELLATION: &[&str] = &["__syscall_cancel_arch", "__internal_syscall_cancel", "__syscall_cancel"];
const THREAD_FUNCTIONS: &[&str] = &["pthread_", "mutex_", "sem_"];

/// The same entry, in terms of the frames that are there without Valgrind.
pub(super) fn without_wrappers(frames: Vec<Pattern>) -> Vec<Pattern> {
    let mut plain: Vec<Pattern> = Vec::new();
    let (count, mut follows_wrapper) = (frames.len(), false);
    for (at, frame) in frames.into_iter().enumerate() {
        let Pattern::Function(name) = &frame else {
            plain.push(frame);
            continue;
        };
        let name = name.split_once('@').map_or(&**name, |(bare, _)| bare);
        let is_threads = THREAD_FUNCTIONS.iter().any(|start| name.starts_with(start));
        // The last frame stays, so that no entry comes to match everything.
        if at + 1 < count && (CANCELLATION.contains(&name) || (is_threads && name.ends_with("_WRK"))) {
            follows_wrapper = true;
            continue;
        }
        let wrapped = match THREAD_WRAPPERS.contains(&name) {
            true => Some(THREAD_START),
            false => name.strip_suffix("_intercept").filter(|_| is_threads),
        };
        let frame = Pattern::Function(wrapped.unwrap_or(name).to_owned());
        let is_beside_wrapper = std::mem::replace(&mut follows_wrapper, wrapped.is_some()) || wrapped.is_some();
        if !is_beside_wrapper || plain.last() != Some(&frame) {
            plain.push(frame);
        }
    }
    plain
}

pub(super) fn is_cancellation(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| CANCELLATION.contains(&name))
}

pub(super) fn are_both_clone(pattern: &str, function: &str) -> bool {
    CLONES.contains(&pattern) && CLONES.contains(&function)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn valgrinds_own_frames_go_and_the_program_s_stay() {
        let frames = |names: &str| Vec::from_iter(names.split(' ').map(|name| Pattern::Function(name.into())));
        for (generated, plain) in [
            ("work mythread_wrapper start_thread clone", "work start_thread clone"),
            ("work vgDrd_thread_wrapper", "work start_thread"),
            ("mutex_unlock_WRK pthread_mutex_unlock main", "pthread_mutex_unlock main"),
            ("pthread_mutex_lock_intercept pthread_mutex_lock@* main", "pthread_mutex_lock main"),
            ("pthread_create@@GLIBC_2.34 pthread_create_WRK pthread_create@* main", "pthread_create main"),
            ("__internal_syscall_cancel __syscall_cancel write", "write"),
            ("walk walk my_intercept __syscall_cancel", "walk walk my_intercept __syscall_cancel"),
        ] {
            assert_eq!(without_wrappers(frames(generated)), frames(plain));
        }
    }
}
