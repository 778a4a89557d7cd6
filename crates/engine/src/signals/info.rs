//! Signals as numbers, sets and `siginfo_t`s.

pub const FAULTS: [i32; 5] = [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV];
pub const FAULT_MASK: u64 = bit(FAULTS[0]) | bit(FAULTS[1]) | bit(FAULTS[2]) | bit(FAULTS[3]) | bit(FAULTS[4]);
pub const ALL_BUT_FAULTS: u64 = !FAULT_MASK;
pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// A `siginfo_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Info(pub [u64; 16]);

impl Info {
    /// The signal with which one of the engine's threads gets another's attention.
    pub const POKE: Self = Self::fault(libc::SIGTRAP, libc::SI_QUEUE, u64::from_le_bytes(*b"vaktpoke"));

    pub const fn fault(signal: i32, code: i32, address: u64) -> Self {
        let mut words = [0; 16];
        (words[0], words[1], words[2]) = (signal as u64, code as u32 as u64, address);
        Self(words)
    }

    /// The `SIGSYS` for a system call that ends at `next_pc`.
    pub fn refused_call(code: i32, data: u16, number: i64, next_pc: u64) -> Self {
        let mut info = Self::fault(libc::SIGSYS, code, next_pc);
        info.0[0] |= u64::from(data) << 32;
        info.0[3] = u64::from(number as u32) | u64::from(vakt_abi::linux::AUDIT_ARCH) << 32;
        info
    }

    pub fn is_poke(&self) -> bool {
        self.0[..3] == Self::POKE.0[..3]
    }

    pub fn signal(&self) -> i32 {
        self.0[0] as i32
    }

    pub fn code(&self) -> i32 {
        self.0[1] as i32
    }

    pub fn address(&self) -> u64 {
        self.0[2]
    }
}
