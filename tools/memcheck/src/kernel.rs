//! What the program hands to the kernel.

use crate::Memcheck;
use crate::access::Touch;
use crate::registers;
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::{Effect, KernelAccess, MACHINE, Name, Thread};
use vakt_report::finding::{Op, Use};
use vakt_report::{Parameter, Problem};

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
    pub fn check_kernel_memory(&self, thread: &mut Thread, Effect { access, range, name }: Effect) {
        let (checker, op) = (self.checker, if access == KernelAccess::MayWrite { Op::Write } else { Op::Read });
        let touch = Touch::new(op, range.start, range.end - range.start);
        if !self.has_tagged_arguments(thread) && checker.state.first_not_defined(checker.range_of(touch)).is_none() {
            return;
        }
        let live_from = thread.sp().wrapping_sub(MACHINE.red_zone.into());
        with_parameter(name, |parameter| {
            let touch = Touch { parameter: Some(parameter), ..touch };
            let is_allowed = self.check_lent(thread, None, touch) && checker.check_range(thread, touch, live_from);
            if is_allowed && access == KernelAccess::Read {
                checker.check_defined(thread, checker.range_of(touch), Use::SyscallBuffer, Some(parameter));
            }
        });
    }
}
