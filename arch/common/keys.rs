//! What an indirect branch looks for: an address, or a key that stands for an address and a version.

use vakt_ir::Version;

/// Keeps the versions of a block apart, in the table too, and makes each key an address that no program can have.
const VERSION_STEP: u64 = 1 << 56 | 0x3040;

pub fn key(pc: u64, version: Version) -> u64 {
    pc.wrapping_add(VERSION_STEP.wrapping_mul(version.0.into()))
}

/// The address and version that a key would stand for.
pub fn split_key(key: u64) -> (u64, Version) {
    let version = Version((key >> 56) as u8);
    (key.wrapping_sub(self::key(0, version)), version)
}
