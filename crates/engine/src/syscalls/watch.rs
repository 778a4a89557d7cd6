//! Tells the tool what the kernel reads and writes.

use crate::dispatch::Runner;
use vakt_syscalls::{Args, Saved, Syscall};
use vakt_x86::registers::MACHINE;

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
        call.before(args, &memory, &mut |effect| tool.kernel_will_touch(thread, effect))
    }

    pub(super) fn after_call(&mut self, _number: i64, call: &Syscall, args: &Args, result: i64, saved: &Saved) {
        let (thread, tool) = (&mut self.thread, &mut self.tool);
        let memory = thread.memory();
        call.after(args, result, saved, &memory, &mut |range| tool.kernel_wrote(thread, range));
    }
}
