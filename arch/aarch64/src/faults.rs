//! What the processor says about a fault.

use vakt_ir::AccessKind;

#[derive(Clone, Copy, Default)]
pub struct Trap(pub [u64; 3]);

impl Trap {
    pub const STEP: Self = Self([0; 3]);
    pub const INVALID_INSTRUCTION: Self = Self([0; 3]);
    pub const IMPOSSIBLE_ADDRESS: Self = Self([0; 3]);

    pub fn page_fault(address: u64, kind: Option<AccessKind>) -> Self {
        unimplemented!()
    }

    pub fn breakpoint(is_usual_kind: bool, next_pc: u64) -> (i32, u64, Self) {
        unimplemented!()
    }

    pub fn is_page_fault(self) -> bool {
        unimplemented!()
    }

    pub fn was_write(self) -> bool {
        unimplemented!()
    }
}

pub fn is_possible_address(address: u64) -> bool {
    unimplemented!()
}
