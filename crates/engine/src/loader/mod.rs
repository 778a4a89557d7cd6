//! Does what the kernel's `execve` would: finds the program, maps it and its interpreter, and builds its stack.

mod image;
mod resolve;
mod stack;
pub mod vdso;

pub use resolve::{Resolved, Unrunnable, begins_with_text, check_executable, resolve, resolve_command};

use crate::process::Process;
use crate::sys::page_ceil;
use std::ffi::OsString;
use std::ops::Range;
use vakt_host::context::Registers;

pub struct Loaded {
    pub registers: Registers,
    /// As far as the stack may grow under today's limit.
    pub stack: Range<u64>,
}

/// `spare_stack` is where the engine's first stack was left, which the program can take over if there is no shadow.
pub fn load(
    process: &Process,
    program: &Resolved,
    environment: &[OsString],
    spare_stack: u64,
) -> Result<Loaded, Unrunnable> {
    crate::executable::hold(&program.image.file);
    let main = image::map(process, &program.image)?;
    let interpreter = program.interpreter.as_ref().map(|image| image::map(process, image)).transpose()?;
    let start = if main.bias == 0 { page_ceil(main.end) } else { process.layout.default_break };
    *crate::lock(&process.program_break) = start..start;

    let own = [
        (libc::AT_PHDR, main.headers),
        (libc::AT_PHNUM, main.header_count),
        (libc::AT_ENTRY, main.entry),
        (libc::AT_BASE, interpreter.as_ref().map_or(0, |interpreter| interpreter.bias)),
        (libc::AT_SYSINFO_EHDR, vdso::provide(process)),
    ];
    let (sp, stack) = stack::build(process, program, environment, &own, main.executable_stack, spare_stack)?;
    Ok(Loaded { registers: Registers::at_start(interpreter.unwrap_or(main).entry, sp), stack })
}
