//! Turns a fault in translated code into the one that the program's own instruction would have raised.

use super::host::WAS_WRITE;
use super::{Info, Trap};
use crate::dispatch::Runner;
use crate::memory::maps::Attributes;
use crate::tool::BadAccess;
use vakt_ir::{AccessKind, Piece};
use vakt_report::{FatalSignal, Problem};

const NOT_MAPPED: i32 = 1;
const NOT_ALLOWED: i32 = 2;
const BAD_OPERAND: i32 = 2;
const INVALID_OPCODE: Trap = [0, 6, 0];
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;
/// In a page fault's error code.
const FROM_USER: u64 = 4;
const WAS_FETCH: u64 = 16;

fn is_canonical(address: u64) -> bool {
    ((address << 16) as i64 >> 16) as u64 == address
}

impl Runner {
    pub(super) fn fault(&mut self, mut info: Info, mut trap: Trap) {
        let (process, signal) = (self.thread.process, info.signal());
        if signal == libc::SIGILL || signal == libc::SIGFPE {
            return self.force(Info::fault(signal, info.code(), self.thread.pc()), trap);
        }
        let end = process.layout.program_end.min(1 << 47);
        let is_page_fault = trap[1] == PAGE_FAULT && info.address() < end;
        let mut bad = if is_page_fault {
            let kind = if trap[0] & WAS_WRITE == 0 { AccessKind::Read } else { AccessKind::Write };
            let found = self.find_access(|piece| info.address().wrapping_sub(piece.address) < piece.size);
            Some(found.unwrap_or(BadAccess { address: info.address(), access: Some((kind, 0)) }))
        } else {
            self.find_access(|piece| piece.address.saturating_add(piece.size) > end)
        };
        match bad {
            // It may be the shadow of the address that was refused, and in another way.
            Some(BadAccess { address, access }) if !is_page_fault && is_canonical(address) => {
                let write = if matches!(access, Some((AccessKind::Read, _))) { 0 } else { WAS_WRITE };
                (info, trap) =
                    (Info::fault(libc::SIGSEGV, NOT_MAPPED, address), [FROM_USER | write, PAGE_FAULT, address]);
            }
            Some(_) if !is_page_fault && trap[1] == PAGE_FAULT => {
                (info, trap) = (Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0), [0, GENERAL_PROTECTION, 0]);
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
        let (info, trap) = if is_canonical(address) {
            let code = if self.thread.process.mapping_at(address).is_some() { NOT_ALLOWED } else { NOT_MAPPED };
            (Info::fault(libc::SIGSEGV, code, address), [FROM_USER | WAS_FETCH, PAGE_FAULT, address])
        } else {
            (Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0), [0, GENERAL_PROTECTION, 0])
        };
        self.refuse_access(info, trap, Some(BadAccess { address, access: None }));
    }

    /// Raises the fault that an access by a tool's stand-in met.
    pub(crate) fn fail_access(&mut self, bad: BadAccess) {
        let (address, writes) = (bad.address, !matches!(bad.access, Some((AccessKind::Read, _))));
        let trap = [FROM_USER | if writes { WAS_WRITE } else { 0 }, PAGE_FAULT, address];
        let allows = |rights: Attributes| if writes { rights.is_writable() } else { rights.is_readable() };
        match self.thread.process.mapping_at(address).map(|mapping| mapping.attributes) {
            None if !is_canonical(address) => {
                let info = Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0);
                self.refuse_access(info, [0, GENERAL_PROTECTION, 0], Some(bad));
            }
            None => self.refuse_access(Info::fault(libc::SIGSEGV, NOT_MAPPED, address), trap, Some(bad)),
            Some(rights) if allows(rights) && (rights.from_file || rights.shared) => {
                self.refuse_access(Info::fault(libc::SIGBUS, libc::BUS_ADRERR, address), trap, None);
            }
            Some(_) => self.refuse_access(Info::fault(libc::SIGSEGV, NOT_ALLOWED, address), trap, Some(bad)),
        }
    }

    fn refuse_access(&mut self, info: Info, trap: Trap, bad: Option<BadAccess>) {
        let process = self.thread.process;
        let is_handled = self.handles(info.signal());
        // Programs protect pages, and generated code leaves out its tests for null, in order to catch the fault.
        let is_compiled = || process.mapping_at(self.thread.pc()).is_none_or(|code| code.attributes.from_file);
        let is_mistake = !is_handled || info.code() != NOT_ALLOWED && is_compiled();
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
                "the instruction at {pc:#x} uses far branches or segment selectors, which Vakt cannot run; it gets SIGILL"
            ));
        }
        self.force(Info::fault(libc::SIGILL, BAD_OPERAND, pc), INVALID_OPCODE);
    }
}
