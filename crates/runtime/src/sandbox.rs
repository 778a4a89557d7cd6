//! The calls with which a program shuts itself in. What reports will need is opened first, and then kept from the
//! program's attempts to close all that it does not know.

use crate::settings::flags;
use crate::thread::{self, Busy};
use crate::{descriptors, heap, modules, process, program, sys};
use std::ops::Range;

/// Under a lower limit, there may be no descriptor besides the standard streams and the log's.
const FEW_DESCRIPTORS: u64 = 8;

/// Another user can still read `/proc` and, as a rule, the libraries.
fn prepare(loses_every_file: bool) {
    if Busy::is_now() || !process::is_ours() {
        return;
    }
    thread::with_room(|| {
        sys::keeping_errno(|| {
            modules::refresh();
            descriptors::keep_outputs();
            if loses_every_file && flags().detect_leaks {
                descriptors::keep_maps();
            }
        })
    });
}

/// `set` is the C library's function, which changes the limit.
fn with_limit(resource: u64, new: u64, set: impl FnOnce() -> u64) -> u64 {
    if resource as u32 == libc::RLIMIT_NOFILE && program::word(new).is_some_and(|soft| soft < FEW_DESCRIPTORS) {
        prepare(true);
    }
    let result = set();
    if resource as u32 == libc::RLIMIT_AS && process::is_ours() {
        heap::limit_address_space(sys::limit(libc::RLIMIT_AS));
    }
    result
}

/// The parts of a range of descriptors that the program may close, unless that is all of it.
fn around_kept(first: u64, last: u64) -> Option<Vec<Range<u64>>> {
    let range = u64::from(first as u32)..u64::from(last as u32) + 1;
    let kept = descriptors::kept_numbers().into_iter().map(|number| number as u64);
    let kept = Vec::from_iter(kept.filter(|number| range.contains(number)).map(|number| number..number + 1));
    (!kept.is_empty()).then(|| vakt_pages::gaps(range, &kept))
}

/// Without the runtime, a descriptor that it keeps would not be open.
pub fn close(file: u64) -> u64 {
    next!(close(if around_kept(file, file).is_none() { file } else { u64::MAX }))
}

intercept! {
    chroot(folder), pivot_root(new, old) => |real| { prepare(true); real() };
    setuid(user), seteuid(user), setreuid(real, effective), setresuid(real, effective, saved), setfsuid(user),
    setgid(group), setegid(group), setregid(real, effective), setresgid(real, effective, saved), setfsgid(group),
    setns(file, kind) => |call| { prepare(false); call() };
    setrlimit(resource, new), setrlimit64(resource, new) => |real| {
        crate::intercept::rows::setrlimit.before(&[resource, new]);
        with_limit(resource, new, real)
    };
    prlimit(process, resource, new, old), prlimit64(process, resource, new, old) => |real| {
        with_limit(resource, new, real)
    };

    close_range(first, last, how) => |real| around_kept(first, last).map_or_else(real, |parts| {
        parts.iter().fold(0, |result, part| result | next!(close_range(part.start, part.end - 1, how)))
    });
    closefrom(first) => |real| match around_kept(first, u64::MAX).as_deref() {
        Some([below @ .., above]) => {
            sys::keeping_errno(|| below.iter().cloned().flatten().for_each(|file| _ = next!(close(file))));
            next!(closefrom(above.start))
        }
        _ => real(),
    };
}

export! {
    fn close(file: u64) -> u64 {
        close(file)
    }

    fn __sanitizer_sandbox_on_notify(_coverage: u64) {
        prepare(true);
    }
}
