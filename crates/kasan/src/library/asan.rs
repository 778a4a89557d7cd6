//! What `-fsanitize=kernel-address` calls. gcc and clang add `_noabort` to the checks; rustc does not.

use super::RUNTIME;

/// One row for each size and direction: the outline check and the inline check's slow path, in both spellings.
macro_rules! checks {
    ($($size:literal $write:literal: $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name(address: usize) {
            RUNTIME.check_small(address, $size, $write);
        }
    )*)*};
}

checks! {
    1 false: __asan_load1_noabort __asan_load1 __asan_report_load1_noabort __asan_report_load1;
    2 false: __asan_load2_noabort __asan_load2 __asan_report_load2_noabort __asan_report_load2;
    4 false: __asan_load4_noabort __asan_load4 __asan_report_load4_noabort __asan_report_load4;
    8 false: __asan_load8_noabort __asan_load8 __asan_report_load8_noabort __asan_report_load8;
    16 false: __asan_load16_noabort __asan_load16 __asan_report_load16_noabort __asan_report_load16;
    1 true: __asan_store1_noabort __asan_store1 __asan_report_store1_noabort __asan_report_store1;
    2 true: __asan_store2_noabort __asan_store2 __asan_report_store2_noabort __asan_report_store2;
    4 true: __asan_store4_noabort __asan_store4 __asan_report_store4_noabort __asan_report_store4;
    8 true: __asan_store8_noabort __asan_store8 __asan_report_store8_noabort __asan_report_store8;
    16 true: __asan_store16_noabort __asan_store16 __asan_report_store16_noabort __asan_report_store16;
}

macro_rules! range_checks {
    ($($write:literal: $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name(address: usize, size: usize) {
            RUNTIME.check(address, size, $write);
        }
    )*)*};
}

range_checks! {
    false: __asan_loadN_noabort __asan_loadN __asan_report_load_n_noabort __asan_report_load_n;
    true: __asan_storeN_noabort __asan_storeN __asan_report_store_n_noabort __asan_report_store_n;
}

#[unsafe(no_mangle)]
extern "C" fn __asan_handle_no_return() {
    // Without instrumented stacks there is nothing to clear.
    #[cfg(not(feature = "heap-only"))]
    {
        let here = 0u8;
        RUNTIME.abandon_frames((&raw const here).addr());
    }
}

/// C++ brackets its constructors with these two, for a check of their order that kernels do not have.
#[unsafe(no_mangle)]
extern "C" fn __asan_before_dynamic_init(_module: usize) {}

#[unsafe(no_mangle)]
extern "C" fn __asan_after_dynamic_init() {}

/// Left out of the heap-only library, so that code compiled for more than it offers does not link.
#[cfg(not(feature = "heap-only"))]
mod variables {
    use core::slice;

    use super::RUNTIME;
    use crate::runtime::generic::OUT_OF_SCOPE;
    use crate::runtime::variables::Global;

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __asan_register_globals(table: *const Global, count: usize) {
        // SAFETY: the compiler passes its static table.
        RUNTIME.register_globals(unsafe { slice::from_raw_parts(table, count) });
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __asan_unregister_globals(table: *const Global, count: usize) {
        // SAFETY: the compiler passes its static table.
        RUNTIME.unregister_globals(unsafe { slice::from_raw_parts(table, count) });
    }

    #[unsafe(no_mangle)]
    extern "C" fn __asan_alloca_poison(start: usize, size: usize) {
        RUNTIME.guard_alloca(start, size);
    }

    #[unsafe(no_mangle)]
    extern "C" fn __asan_allocas_unpoison(low: usize, high: usize) {
        if low != 0 && low < high {
            RUNTIME.mark(low, (high - low) & !7, 0);
        }
    }

    #[unsafe(no_mangle)]
    extern "C" fn __asan_poison_stack_memory(start: usize, size: usize) {
        RUNTIME.mark(start, size, OUT_OF_SCOPE);
    }

    #[unsafe(no_mangle)]
    extern "C" fn __asan_unpoison_stack_memory(start: usize, size: usize) {
        RUNTIME.unpoison(start, size);
    }

    macro_rules! shadow_setters {
        ($($name:ident $code:literal,)*) => {$(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(shadow: *mut u8, count: usize) {
                // SAFETY: clang passes the shadow of its own frame.
                unsafe { shadow.write_bytes($code, count) }
            }
        )*};
    }

    shadow_setters! {
        __asan_set_shadow_00 0x00,
        __asan_set_shadow_f1 0xf1,
        __asan_set_shadow_f2 0xf2,
        __asan_set_shadow_f3 0xf3,
        __asan_set_shadow_f5 0xf5,
        __asan_set_shadow_f8 0xf8,
    }
}
