//! Turns a fault in translated code into the one that the program's own instruction would have raised.

use super::info::Info;
use crate::memory::maps::Attributes;
use crate::runner::Runner;
use crate::tool::BadAccess;
use vakt_host::faults::{INVALID_INSTRUCTION_CODE, REFUSED_KINDS, Trap, is_possible_address};
use vakt_ir::{AccessKind, Piece};
use vakt_report::{FatalSignal, Problem};

const NOT_MAPPED: i32 = 1;
const NOT_ALLOWED: i32 = 2;

/// The `SIGSEGV` for an access, or for a jump if there is no kind.
fn violation(code: i32, address: u64, kind: Option<AccessKind>) -> (Info, Trap) {
    if is_possible_address(address) {
        (Info::fault(libc::SIGSEGV, code, address), Trap::page_fault(address, kind))
    } else {
        (Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0), Trap::IMPOSSIBLE_ADDRESS)
    }
}

impl Runner {
    pub(super) fn fault(&mut self, mut info: Info, mut trap: Trap) {
        let (process, signal) = (self.thread.process, info.signal());
        if self.thread.signals.handles(signal) {
            self.tool.instruction_faulted(&mut self.thread);
        }
        if signal == libc::SIGILL || signal == libc::SIGFPE {
            return self.force(Info::fault(signal, info.code(), self.thread.pc()), trap);
        }
        let end = process.layout.program_end.min(vakt_abi::ADDRESS_LIMIT);
        let is_page_fault = trap.is_page_fault() && info.address() < end;
        let mut bad = if is_page_fault {
            let kind = if trap.was_write() { AccessKind::Write } else { AccessKind::Read };
            let found = self.find_access(|piece| info.address().wrapping_sub(piece.address) < piece.size);
            Some(found.unwrap_or(BadAccess { address: info.address(), access: Some((kind, 0)) }))
        } else {
            self.find_access(|piece| piece.address.saturating_add(piece.size) > end)
        };
        match bad {
            // It may be the shadow of the address that was refused, and in another way.
            Some(BadAccess { address, access })
                if !is_page_fault && (is_possible_address(address) || trap.is_page_fault()) =>
            {
                (info, trap) = violation(NOT_MAPPED, address, access.map(|access| access.0));
            }
            Some(_) if signal == libc::SIGBUS && is_page_fault => bad = None,
            Some(_) if info.code() == NOT_ALLOWED && process.mapping_at(info.address()).is_none() => {
                info = Info::fault(signal, NOT_MAPPED, info.address());
            }
            _ => {}
        }
        self.refuse_access(info, trap, bad);
    }

    fn find_access(&mut self, wanted: impl Fn(&Piece) -> bool) -> Option<BadAccess> {
        let described = self.thread.instruction_at(self.thread.pc())?;
        let mut found = None;
        for (index, access) in described.instruction.accesses().iter().enumerate() {
            described.for_each_piece(index, &self.thread, &mut |piece| {
                if found.is_none() && wanted(&piece) {
                    found = Some(BadAccess { address: piece.address, access: Some((access.kind, piece.size)) });
                }
            });
        }
        found
    }

    /// The instruction at the thread's `pc` needs a byte at `address`, which may not be executed.
    pub(crate) fn bad_jump(&mut self, address: u64) {
        let code = if self.thread.process.mapping_at(address).is_some() { NOT_ALLOWED } else { NOT_MAPPED };
        let (info, trap) = violation(code, address, None);
        self.refuse_access(info, trap, Some(BadAccess { address, access: None }));
    }

    /// Raises the fault that an access by a tool's stand-in met.
    pub(crate) fn fail_access(&mut self, bad: BadAccess) {
        let (address, kind) = (bad.address, bad.access.map_or(AccessKind::Write, |access| access.0));
        let rights = self.thread.process.mapping_at(address).map(|mapping| mapping.attributes);
        let (mut info, trap) = violation(if rights.is_some() { NOT_ALLOWED } else { NOT_MAPPED }, address, Some(kind));
        // Only the kernel knows of the end of a file, a guard region or a protection key.
        let allows =
            |rights: Attributes| if kind == AccessKind::Read { rights.is_readable() } else { rights.is_writable() };
        if let Some(caught) = self.thread.block.mailbox.caught.take().filter(|_| rights.is_some_and(allows)) {
            info = caught;
        }
        self.refuse_access(info, trap, Some(bad).filter(|_| info.signal() != libc::SIGBUS));
    }

    fn refuse_access(&mut self, info: Info, trap: Trap, bad: Option<BadAccess>) {
        let process = self.thread.process;
        let is_handled = self.thread.signals.handles(info.signal());
        // Programs protect pages, and generated code leaves out its tests for null, in order to catch the fault.
        let is_protected = || process.mapping_at(info.address()).is_some();
        let is_compiled = || process.mapping_at(self.thread.pc()).is_none_or(|code| code.attributes.from_file);
        let is_mistake = !is_handled || !is_protected() && is_compiled();
        if let Some(bad) = bad.filter(|_| is_mistake && self.cleanup.is_none()) {
            if !is_handled {
                let signal = FatalSignal { number: info.signal(), code: info.code(), address: info.address() };
                process.session.expect_signal(self.thread.number(), signal);
            }
            self.tool.bad_access(&mut self.thread, bad);
        }
        if !is_handled {
            self.die(info, bad.map_or(Problem::Signal, |bad| bad.problem(&self.thread)));
        }
        process.cache.keep_flags_exact(process);
        self.deliver(info, trap);
    }

    /// An instruction that is invalid, or that the engine cannot let run.
    pub(crate) fn refuse_instruction(&mut self) {
        let pc = self.thread.pc();
        if self.thread.instruction_at(pc).is_some_and(|described| described.is_valid()) {
            self.thread.process.warn_once(&format!(
                "the instruction at {pc:#x} is of a kind that Vakt cannot run, such as {REFUSED_KINDS}; it gets SIGILL"
            ));
        }
        self.force(Info::fault(libc::SIGILL, INVALID_INSTRUCTION_CODE, pc), Trap::INVALID_INSTRUCTION);
    }
}
