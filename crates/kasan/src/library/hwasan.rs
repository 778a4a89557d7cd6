//! What `-fsanitize=kernel-hwaddress` calls.

use super::{Chosen, RUNTIME};
use crate::runtime::Mode;

macro_rules! checks {
    ($($size:literal: $load:ident $store:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $load(pointer: usize) {
            RUNTIME.check_small(pointer, $size, false);
        }

        #[unsafe(no_mangle)]
        extern "C" fn $store(pointer: usize) {
            RUNTIME.check_small(pointer, $size, true);
        }
    )*};
}

checks! {
    1: __hwasan_load1_noabort __hwasan_store1_noabort;
    2: __hwasan_load2_noabort __hwasan_store2_noabort;
    4: __hwasan_load4_noabort __hwasan_store4_noabort;
    8: __hwasan_load8_noabort __hwasan_store8_noabort;
    16: __hwasan_load16_noabort __hwasan_store16_noabort;
}

#[unsafe(no_mangle)]
extern "C" fn __hwasan_loadN_noabort(pointer: usize, size: usize) {
    RUNTIME.check(pointer, size, false);
}

#[unsafe(no_mangle)]
extern "C" fn __hwasan_storeN_noabort(pointer: usize, size: usize) {
    RUNTIME.check(pointer, size, true);
}

#[unsafe(no_mangle)]
extern "C" fn __hwasan_tag_memory(pointer: usize, tag: u8, size: usize) {
    RUNTIME.unpoison(Chosen::with_tag(pointer, tag), size);
}
