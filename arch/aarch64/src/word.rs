//! The fields of an instruction, under the names that Arm's manual gives them.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Word(pub u32);

impl Word {
    pub fn at_start_of(bytes: &[u8]) -> Option<Self> {
        bytes.first_chunk().map(|&bytes| Self(u32::from_le_bytes(bytes)))
    }

    /// Both ends are included.
    #[inline(always)]
    pub fn bits(self, high: u32, low: u32) -> u32 {
        self.0 << (31 - high) >> (31 - high + low)
    }

    #[inline(always)]
    pub fn signed(self, high: u32, low: u32) -> i64 {
        ((self.0 << (31 - high)) as i32 >> (31 - high + low)).into()
    }

    #[inline(always)]
    pub fn bit(self, index: u32) -> bool {
        self.0 >> index & 1 != 0
    }

    #[inline(always)]
    pub fn matches(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    /// Also `Rt`.
    pub fn rd(self) -> u8 {
        self.bits(4, 0) as u8
    }

    pub fn rn(self) -> u8 {
        self.bits(9, 5) as u8
    }

    /// Also `Rt2`.
    pub fn ra(self) -> u8 {
        self.bits(14, 10) as u8
    }

    /// Also `Rs`.
    pub fn rm(self) -> u8 {
        self.bits(20, 16) as u8
    }

    /// In bytes, of an instruction on general registers.
    pub fn width(self) -> u8 {
        if self.bit(31) { 8 } else { 4 }
    }

    /// What `adr` or `adrp` gives at `pc`.
    pub fn relative_address(self, pc: u64) -> u64 {
        let distance = self.signed(23, 5) << 2 | i64::from(self.bits(30, 29));
        if self.bit(31) { (pc & !0xfff).wrapping_add_signed(distance << 12) } else { pc.wrapping_add_signed(distance) }
    }

    pub fn branch(self) -> Option<Branch> {
        Some(match self.bits(30, 25) {
            0b00_1010 | 0b00_1011 if self.bit(31) => Branch::Call,
            0b00_1010 | 0b00_1011 => Branch::Always,
            0b10_1010 if self.bits(31, 24) == 0x54 => Branch::OnFlags,
            0b01_1010 => Branch::OnZero,
            0b01_1011 => Branch::OnBit,
            _ => return None,
        })
    }

    /// The bit that a branch on one tests.
    pub fn tested_bit(self) -> u32 {
        self.bits(31, 31) << 5 | self.bits(23, 19)
    }

    pub fn target(self, branch: Branch, pc: u64) -> u64 {
        let (high, low) = branch.field();
        pc.wrapping_add_signed(4 * self.signed(high, low))
    }

    /// The same branch at `pc`, to another target.
    pub fn aimed(self, pc: u64, target: u64) -> Self {
        let (high, low) = self.branch().expect("only a branch is aimed").field();
        let (distance, mask) = (target.wrapping_sub(pc) as i64 >> 2, u32::MAX >> (31 - high + low) << low);
        let aimed = Self(self.0 & !mask | (distance as u32) << low & mask);
        assert!(aimed.signed(high, low) == distance, "a branch in the code cache does not reach");
        aimed
    }

    /// The conditional branch that is taken when this one is not.
    pub fn inverted(self) -> Self {
        Self(self.0 ^ if self.branch() == Some(Branch::OnFlags) { 1 } else { 1 << 24 })
    }
}

/// The kinds of branch whose target is in the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Always,
    Call,
    OnFlags,
    /// With bit 24 set, these two are taken if the register or its bit is not 0.
    OnZero,
    OnBit,
}

impl Branch {
    fn field(self) -> (u32, u32) {
        match self {
            Self::Always | Self::Call => (25, 0),
            Self::OnFlags | Self::OnZero => (23, 5),
            Self::OnBit => (18, 5),
        }
    }
}
