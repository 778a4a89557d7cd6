//! Indirect branches.

use vakt_ir::Version;

pub const SHADOW_BIAS: i32 = 0;
pub const TABLE_OFFSET: i64 = -0x20_0800;
pub const TABLE_ENTRIES: usize = 1 << 16;
pub const NEXT_SITE_DISTANCE: u64 = 4;

pub fn key(pc: u64, version: Version) -> u64 {
    unimplemented!()
}

pub fn split_key(key: u64) -> (u64, Version) {
    unimplemented!()
}

pub fn table_index(key: u64) -> usize {
    unimplemented!()
}
