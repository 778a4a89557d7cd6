//! A call as one line, for `--trace-syscalls`.

use std::io;

use linux_raw_sys::general::AT_FDCWD;

use crate::syscall::Outcome;
use crate::{Args, Memory, Role, Syscall, is_error};

const LONGEST_STRING: u64 = 256;

impl Syscall {
    /// Such as `openat(dirfd=AT_FDCWD, pathname="/etc/passwd", flags=0) = 3`. Without a result the line ends at the
    /// bracket.
    pub fn trace(&self, args: &Args, result: Option<i64>, memory: &impl Memory) -> String {
        let shown = self.registers(args).map(|register| {
            format!("{}={}", register.name.param, argument(register.role, args[register.index], memory))
        });
        let call = format!("{}({})", self.name(), shown.collect::<Vec<_>>().join(", "));
        match result {
            None => call,
            Some(result) if is_error(result) => format!("{call} = -1 {}", io::Error::from_raw_os_error(-result as i32)),
            Some(result) if matches!(self.outcome(args), Outcome::Address) => format!("{call} = {result:#x}"),
            Some(result) => format!("{call} = {result}"),
        }
    }
}

fn argument(role: Role, value: u64, memory: &dyn Memory) -> String {
    match role {
        Role::DirFd if value as i32 == AT_FDCWD => "AT_FDCWD".into(),
        Role::Int | Role::Fd | Role::DirFd | Role::NewFd => (value as i32).to_string(),
        Role::Long => (value as i64).to_string(),
        Role::Pointer => format!("{value:#x}"),
        Role::Path | Role::Text => quoted(value, memory),
    }
}

fn quoted(address: u64, memory: &dyn Memory) -> String {
    let mut bytes = Vec::new();
    memory.scan(address, LONGEST_STRING, |chunk| {
        bytes.extend_from_slice(chunk);
        !chunk.contains(&0)
    });
    match bytes.iter().position(|&byte| byte == 0) {
        Some(end) => format!("\"{}\"", bytes[..end].escape_ascii()),
        None if bytes.is_empty() => format!("{address:#x}"),
        None => format!("\"{}\"...", bytes.escape_ascii()),
    }
}
