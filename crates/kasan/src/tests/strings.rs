//! The library's `mem*` and `str*` functions give what the C library's give.

use std::ffi::{c_char, c_int, c_void};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

unsafe extern "C" {
    fn checked_memmove(to: *mut c_void, from: *const c_void, size: usize) -> *mut c_void;
    fn checked_memcmp(left: *const c_void, right: *const c_void, size: usize) -> c_int;
    fn checked_memchr(start: *const c_void, value: c_int, size: usize) -> *mut c_void;
    fn checked_strnlen(text: *const c_char, limit: usize) -> usize;
    fn checked_strchr(text: *const c_char, value: c_int) -> *mut c_char;
    fn checked_strrchr(text: *const c_char, value: c_int) -> *mut c_char;
    fn checked_strcmp(left: *const c_char, right: *const c_char) -> c_int;
    fn checked_strncmp(left: *const c_char, right: *const c_char, limit: usize) -> c_int;
    fn checked_strncpy(to: *mut c_char, from: *const c_char, size: usize) -> *mut c_char;
    fn checked_strncat(to: *mut c_char, from: *const c_char, limit: usize) -> *mut c_char;
}

/// A string with junk after its end, and room for another one.
fn text() -> impl Strategy<Value = [u8; 32]> {
    prop::collection::vec(prop::sample::select(&[b'a', b'b', 0xe9][..]), 0..8).prop_map(|letters| {
        let mut buffer = [b'?'; 32];
        buffer[..letters.len()].copy_from_slice(&letters);
        buffer[letters.len()] = 0;
        buffer
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn searches_and_comparisons_agree(
        left in text(),
        right in text(),
        size in 0..12usize,
        value in prop::sample::select(&[0, 97, 0xe9, -23, 256 + 98, 1][..]),
    ) {
        let (a, b) = (left.as_ptr().cast::<c_char>(), right.as_ptr().cast::<c_char>());
        // SAFETY: both are strings, in buffers longer than `size`.
        unsafe {
            assert_eq!(checked_memcmp(a.cast(), b.cast(), size).signum(), libc::memcmp(a.cast(), b.cast(), size).signum());
            assert_eq!(checked_memchr(a.cast(), value, size), libc::memchr(a.cast(), value, size));
            assert_eq!(checked_strnlen(a, size), libc::strnlen(a, size));
            assert_eq!(checked_strchr(a, value), libc::strchr(a, value));
            assert_eq!(checked_strrchr(a, value), libc::strrchr(a, value));
            assert_eq!(checked_strcmp(a, b).signum(), libc::strcmp(a, b).signum());
            assert_eq!(checked_strncmp(a, b, size).signum(), libc::strncmp(a, b, size).signum());
        }
    }

    #[test]
    fn copies_agree(start in text(), from in text(), size in 0..12usize, shift in 0..8usize) {
        let (mut ours, mut theirs) = (start, start);
        let from = from.as_ptr().cast();
        let after = |buffer: &mut [u8; 32], copy: &dyn Fn(*mut c_char)| {
            copy(buffer.as_mut_ptr().cast());
            *buffer
        };
        // SAFETY: the buffers hold two of the strings, and more than `size` bytes after `shift`.
        unsafe {
            assert_eq!(
                after(&mut ours, &|to| _ = checked_strncat(to, from, size)),
                after(&mut theirs, &|to| _ = libc::strncat(to, from, size))
            );
            assert_eq!(
                after(&mut ours, &|to| _ = checked_memmove(to.add(shift).cast(), to.add(4).cast(), size)),
                after(&mut theirs, &|to| _ = libc::memmove(to.add(shift).cast(), to.add(4).cast(), size))
            );
            assert_eq!(
                after(&mut ours, &|to| _ = checked_strncpy(to, from, size)),
                after(&mut theirs, &|to| _ = libc::strncpy(to, from, size))
            );
        }
    }
}
