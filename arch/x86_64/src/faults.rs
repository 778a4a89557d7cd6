//! What the processor says about a fault. The engine raises some itself, and a handler must find the same there.

use vakt_ir::AccessKind;

const DEBUG: u64 = 1;
const BREAKPOINT: u64 = 3;
const INVALID_OPCODE: u64 = 6;
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;
/// In a page fault's error code.
const WAS_WRITE: u64 = 2;
const FROM_USER: u64 = 4;
const WAS_FETCH: u64 = 16;

/// The code of the `SIGILL` for an instruction that means nothing: `ILL_ILLOPN`.
pub const INVALID_INSTRUCTION_CODE: i32 = 2;
/// For the line that says why an instruction gets `SIGILL` all the same.
pub const REFUSED_KINDS: &str = "a far branch";

/// The error code, the trap number and the faulting address, as a signal's context has them.
#[derive(Clone, Copy, Default)]
pub struct Trap(pub [u64; 3]);

impl Trap {
    pub const STEP: Self = Self([0, DEBUG, 0]);
    pub const INVALID_INSTRUCTION: Self = Self([0, INVALID_OPCODE, 0]);
    /// For an address that is not [possible](is_possible_address).
    pub const IMPOSSIBLE_ADDRESS: Self = Self([0, GENERAL_PROTECTION, 0]);

    /// With no kind of access, it is an instruction that could not be fetched.
    pub fn page_fault(address: u64, kind: Option<AccessKind>) -> Self {
        let cause = match kind {
            None => WAS_FETCH,
            Some(AccessKind::Read) => 0,
            Some(_) => WAS_WRITE,
        };
        Self([FROM_USER | cause, PAGE_FAULT, address])
    }

    /// The code and the address of the `SIGTRAP` for a breakpoint instruction that ends at `next_pc`, and its trap.
    pub fn breakpoint(is_usual_kind: bool, next_pc: u64) -> (i32, u64, Self) {
        if is_usual_kind {
            (libc::SI_KERNEL, 0, Self([0, BREAKPOINT, 0]))
        } else {
            (libc::TRAP_BRKPT, next_pc, Self::STEP)
        }
    }

    pub fn is_page_fault(self) -> bool {
        self.0[1] == PAGE_FAULT
    }

    pub fn was_write(self) -> bool {
        self.0[0] & WAS_WRITE != 0
    }
}

/// Whether the processor would look the address up at all. For the others, the kernel gives no address with the signal.
pub fn is_possible_address(address: u64) -> bool {
    ((address << 16) as i64 >> 16) as u64 == address
}
