//! What the program hands to the kernel.
//!
//! The shadow knows of the heap and the stack. Whether memory is there at all, and may be written, is asked of the
//! address space; but many calls take a null pointer or a number in a pointer's place, so the kernel's answer counts too.

use crate::Memcheck;
use crate::access::Touch;
use crate::registers;
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::{BadAccess, Effect, KernelAccess, MACHINE, Name, Process, Thread};
use vakt_report::finding::{Kind, Op, Use};
use vakt_report::{Parameter, Problem};

const EFAULT: i64 = -14;
const EBADF: i64 = -9;
/// Calls whose buffers are meant as such, even if there turns out to be nothing to move.
const TRANSFERS: [&str; 10] =
    ["read", "write", "pread64", "pwrite64", "readv", "writev", "preadv", "pwritev", "preadv2", "pwritev2"];
/// Calls that not every kernel has. Libraries make them with nothing but null pointers, to see which error comes.
const PROBED: [&str; 12] = [
    "statx",
    "seccomp",
    "bpf",
    "perf_event_open",
    "clone3",
    "openat2",
    "faccessat2",
    "renameat2",
    "execveat",
    "memfd_create",
    "mount_setattr",
    "open_tree",
];

/// What the system call that is under way may find missing.
#[derive(Default)]
pub struct Doubts {
    /// The first range that is not all there, and its first such byte.
    first: Option<(Effect, u64)>,
    has_other_than_null: bool,
}

/// The first byte that is not mapped, or that is to be written and cannot be.
fn first_refused(process: &Process, Effect { access, range, .. }: &Effect) -> Option<u64> {
    let mut next = range.start;
    while next < range.end {
        let Some(mapping) = process.mapping_at(next) else { return Some(next) };
        let attributes = mapping.attributes;
        if !if *access == KernelAccess::MayWrite { attributes.is_writable() } else { attributes.is_readable() } {
            return Some(next);
        }
        next = mapping.range.end;
    }
    None
}

/// Whether the call is one of the known ways to ask if a kernel has a feature, or if an address can be read.
fn is_probe(name: &str, [first, second, third, ..]: [u64; 6], all_are_null: bool) -> bool {
    const SET_SECCOMP: u32 = 22;
    const WAYS_TO_MASK: u32 = 3;
    let is_pipe = || {
        let target = std::fs::read_link(format!("/proc/thread-self/fd/{}", first as i32));
        target.is_ok_and(|target| target.to_string_lossy().starts_with("pipe:"))
    };
    match name {
        "prctl" => first as u32 == SET_SECCOMP && all_are_null,
        "rt_sigprocmask" => first as u32 >= WAYS_TO_MASK,
        "write" => second != 0 && third == 1 && is_pipe(),
        _ => all_are_null && PROBED.contains(&name),
    }
}

fn touch_of(effect: &Effect) -> Touch<'static> {
    let op = if effect.access == KernelAccess::MayWrite { Op::Write } else { Op::Read };
    Touch::new(op, effect.range.start, effect.range.end - effect.range.start)
}

fn with_parameter(name: Name, work: impl FnOnce(Parameter)) {
    let text = name.to_string();
    let (syscall, name) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((&text, ""));
    work(Parameter { syscall, name });
}

impl Memcheck {
    pub fn check_kernel_register(&self, thread: &mut Thread, name: Name, register: u16, size: usize) {
        if thread.slots()[register.into()..][..size].iter().any(|&bits| bits != 0) {
            let origin = registers::origin_of(thread, MACHINE.cell_of(register));
            with_parameter(name, |parameter| {
                let (used_as, size, parameter) = (Use::SyscallArgument, size as u64, Some(parameter));
                self.report(thread, Problem::Undefined { used_as, size, address: None, parameter }, None, origin);
            });
        }
    }

    /// Reports the first undefined byte, and answers with its address.
    pub fn check_defined(
        &self,
        thread: &mut Thread,
        range: Range<u64>,
        used_as: Use,
        parameter: Option<Parameter>,
    ) -> Option<u64> {
        let size = range.end - range.start;
        let address = self.state.first_undefined(range).filter(|_| self.tracks_values)?;
        let (block, origin) = (self.heap.blocks.block_at(address), self.origin_at(thread, address));
        self.report(thread, Problem::Undefined { used_as, size, address: Some(address), parameter }, block, origin);
        Some(address)
    }
}

impl Worker {
    pub fn check_kernel_memory(&mut self, thread: &mut Thread, effect: Effect) {
        let (checker, touch, mut is_allowed) = (self.checker, touch_of(&effect), true);
        if self.has_tagged_arguments(thread) || checker.state.first_not_defined(checker.range_of(touch)).is_some() {
            let live_from = thread.sp().wrapping_sub(MACHINE.red_zone.into());
            with_parameter(effect.name, |parameter| {
                let touch = Touch { parameter: Some(parameter), ..touch };
                is_allowed = self.check_lent(thread, None, touch) && checker.check_range(thread, touch, live_from);
                if is_allowed && effect.access == KernelAccess::Read {
                    checker.check_defined(thread, checker.range_of(touch), Use::SyscallBuffer, Some(parameter));
                }
            });
        }
        self.doubts.has_other_than_null |= touch.address != 0;
        if is_allowed && self.doubts.first.is_none() {
            self.doubts.first = first_refused(thread.process, &effect).map(|address| (effect, address));
        }
    }

    /// Reports a pointer to memory that is not there, now that the kernel has answered.
    pub fn settle_doubts(&mut self, thread: &mut Thread, name: &str, arguments: [u64; 6], result: i64) {
        let Doubts { first: Some((effect, refused)), has_other_than_null } = std::mem::take(&mut self.doubts) else {
            return;
        };
        let is_meant =
            result == EFAULT || result != EBADF && (TRANSFERS.contains(&name) || refused > effect.range.start);
        if !is_meant || is_probe(name, arguments, !has_other_than_null) {
            return;
        }
        let kind = match (BadAccess { address: refused, access: None }).problem(thread) {
            Problem::Access { kind, .. } => kind,
            _ => Kind::WildAccess,
        };
        with_parameter(effect.name, |parameter| {
            let touch = Touch { parameter: Some(parameter), ..touch_of(&effect) };
            self.checker.report_access(thread, kind, touch, None);
        });
    }
}
