//! Tells the tool what the kernel reads and writes.

use crate::lock;
use crate::runner::Runner;
use std::ops::Range;
use vakt_host::registers::MACHINE;
use vakt_syscalls::{Args, IoUrings, Saved, Syscall};

/// A program may have asked the kernel to take pointers that have a tag.
fn untagged(range: Range<u64>) -> Range<u64> {
    let tag = range.start - vakt_abi::without_tag(range.start);
    range.start - tag..range.end - tag
}

impl Runner {
    pub(super) fn before_call(&mut self, number: i64, call: &Syscall, args: &Args) -> Saved {
        let (thread, tool) = (&mut self.thread, &mut self.tool);
        let memory = thread.memory();
        if !call.is_known(args) {
            let what = match call.command(args) {
                Some(command) => format!("{} command {command:#x}", call.name()),
                None => format!("system call {number}"),
            };
            thread
                .process
                .warn_once(&format!("{what} is not known to Vakt; it is made, but its arguments are not checked"));
        }
        for register in call.registers(args) {
            tool.kernel_reads_register(
                thread,
                register.name,
                MACHINE.syscall_arguments[register.index],
                register.width(),
            );
        }
        if number == libc::SYS_io_uring_enter {
            let (mut effects, mut written) = (Vec::new(), Vec::new());
            let (note_effect, note_write) = (&mut |effect| effects.push(effect), &mut |range| written.push(range));
            lock(&thread.process.rings).submit(thread.number(), args, &memory, note_effect, note_write);
            effects.into_iter().for_each(|effect| tool.kernel_will_touch(thread, effect));
            written.into_iter().for_each(|range| tool.kernel_wrote(thread, range));
        }
        call.before(args, &memory, &mut |effect| {
            tool.kernel_will_touch(thread, vakt_syscalls::Effect { range: untagged(effect.range), ..effect })
        })
    }

    pub(super) fn after_call(&mut self, number: i64, call: &Syscall, args: &Args, result: i64, saved: &Saved) {
        let (thread, tool) = (&mut self.thread, &mut self.tool);
        let memory = thread.memory();
        if IoUrings::watches(number as u64) {
            let (mut rings, owner) = (lock(&thread.process.rings), thread.number());
            if number == libc::SYS_io_uring_setup || !rings.is_empty() {
                rings.after(owner, number as u64, args, result, &memory, &mut |range| tool.kernel_wrote(thread, range));
            }
        }
        call.after(args, result, saved, &memory, &mut |range| tool.kernel_wrote(thread, untagged(range)));
    }
}
