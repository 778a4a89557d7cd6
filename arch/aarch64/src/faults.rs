//! What the processor says about a fault. The engine raises some itself, and a handler must find the same there.

use vakt_ir::AccessKind;

/// Classes of exception.
const FETCH_ABORT: u64 = 0x20;
const DATA_ABORT: u64 = 0x24;
const CLASS_SHIFT: u32 = 26;
/// In a syndrome: the instruction has 32 bits, and the last level of the page tables has no entry.
const NOT_TRANSLATED: u64 = 1 << 25 | 7;
const WAS_WRITE: u64 = 1 << 6;

/// The code of the `SIGILL` for an instruction that means nothing: `ILL_ILLOPC`.
pub const INVALID_INSTRUCTION_CODE: i32 = 1;
/// For the line that says why an instruction gets `SIGILL` all the same.
pub const REFUSED_KINDS: &str = "those of SVE, SME, MOPS and MTE";

/// The syndrome, or 0 if a signal's context has none, and the faulting address. The third word is not used.
#[derive(Clone, Copy, Default)]
pub struct Trap(pub [u64; 3]);

impl Trap {
    pub const STEP: Self = Self([0; 3]);
    pub const INVALID_INSTRUCTION: Self = Self([0; 3]);
    pub const IMPOSSIBLE_ADDRESS: Self = Self([0; 3]);

    /// With no kind of access, it is an instruction that could not be fetched.
    pub fn page_fault(address: u64, kind: Option<AccessKind>) -> Self {
        let cause = match kind {
            None => FETCH_ABORT << CLASS_SHIFT,
            Some(AccessKind::Read) => DATA_ABORT << CLASS_SHIFT,
            Some(_) => DATA_ABORT << CLASS_SHIFT | WAS_WRITE,
        };
        Self([cause | NOT_TRANSLATED, address, 0])
    }

    /// The code and the address of the `SIGTRAP` for a breakpoint instruction, which the thread has not passed.
    pub fn breakpoint(_is_usual_kind: bool, pc: u64) -> (i32, u64, Self) {
        (libc::TRAP_BRKPT, pc, Self::default())
    }

    pub fn is_page_fault(self) -> bool {
        [FETCH_ABORT, DATA_ABORT].contains(&(self.0[0] >> CLASS_SHIFT & 0x3f))
    }

    pub fn was_write(self) -> bool {
        self.0[0] & WAS_WRITE != 0
    }
}

/// The kernel gives the address with the signal, whatever it is.
pub fn is_possible_address(_address: u64) -> bool {
    true
}
