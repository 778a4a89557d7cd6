//! The string functions that are replaced.

/// The flags are those of [`Row`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Copy,
    Fill,
    Length,
    /// `memchr`, and without a bound `rawmemchr`.
    FindInBytes,
    FindLastInBytes,
    FindInText,
    FindLastInText,
    CompareBytes,
    CompareText,
    CompareIgnoringCase,
    CopyText,
    Append,
    FindText,
    SpanInside,
    SpanOutside,
    FindAny,
}

/// It takes a limit as its last ordinary argument.
pub const BOUNDED: u8 = 1;
pub const WIDE: u8 = 2;
/// It answers with the end of what it wrote or searched, not with its start or a null pointer.
pub const GIVES_END: u8 = 4;
pub const MAY_OVERLAP: u8 = 8;
/// A last argument gives the size of the destination.
pub const FORTIFIED: u8 = 16;
/// A last argument names the locale.
pub const IN_LOCALE: u8 = 32;

pub struct Row(pub &'static str, pub Job, pub u8);

use Job::*;
pub const ROWS: &[Row] = &[
    Row("memmove", Copy, BOUNDED | MAY_OVERLAP),
    Row("memcpy", Copy, BOUNDED),
    Row("mempcpy", Copy, BOUNDED | GIVES_END),
    Row("__memmove_chk", Copy, BOUNDED | MAY_OVERLAP | FORTIFIED),
    Row("__memcpy_chk", Copy, BOUNDED | FORTIFIED),
    Row("__mempcpy_chk", Copy, BOUNDED | GIVES_END | FORTIFIED),
    Row("memset", Fill, BOUNDED),
    Row("__memset_chk", Fill, BOUNDED | FORTIFIED),
    Row("wmemset", Fill, BOUNDED | WIDE),
    Row("__wmemset_chk", Fill, BOUNDED | WIDE | FORTIFIED),
    Row("strlen", Length, 0),
    Row("strnlen", Length, BOUNDED),
    Row("wcslen", Length, WIDE),
    Row("wcsnlen", Length, BOUNDED | WIDE),
    Row("memchr", FindInBytes, BOUNDED),
    Row("rawmemchr", FindInBytes, 0),
    Row("__rawmemchr", FindInBytes, 0),
    Row("wmemchr", FindInBytes, BOUNDED | WIDE),
    Row("memrchr", FindLastInBytes, BOUNDED),
    Row("strchr", FindInText, 0),
    Row("strchrnul", FindInText, GIVES_END),
    Row("wcschr", FindInText, WIDE),
    Row("strrchr", FindLastInText, 0),
    Row("wcsrchr", FindLastInText, WIDE),
    Row("memcmp", CompareBytes, BOUNDED),
    Row("__memcmpeq", CompareBytes, BOUNDED),
    Row("wmemcmp", CompareBytes, BOUNDED | WIDE),
    Row("strcmp", CompareText, 0),
    Row("strncmp", CompareText, BOUNDED),
    Row("wcscmp", CompareText, WIDE),
    Row("wcsncmp", CompareText, BOUNDED | WIDE),
    Row("strcasecmp", CompareIgnoringCase, 0),
    Row("strncasecmp", CompareIgnoringCase, BOUNDED),
    Row("strcasecmp_l", CompareIgnoringCase, IN_LOCALE),
    Row("strncasecmp_l", CompareIgnoringCase, BOUNDED | IN_LOCALE),
    Row("strcpy", CopyText, 0),
    Row("stpcpy", CopyText, GIVES_END),
    Row("strncpy", CopyText, BOUNDED),
    Row("stpncpy", CopyText, BOUNDED | GIVES_END),
    Row("wcscpy", CopyText, WIDE),
    Row("wcpcpy", CopyText, WIDE | GIVES_END),
    Row("wcsncpy", CopyText, WIDE | BOUNDED),
    Row("wcpncpy", CopyText, WIDE | BOUNDED | GIVES_END),
    Row("strcat", Append, 0),
    Row("strncat", Append, BOUNDED),
    Row("wcscat", Append, WIDE),
    Row("wcsncat", Append, WIDE | BOUNDED),
    Row("strstr", FindText, 0),
    Row("strspn", SpanInside, 0),
    Row("strcspn", SpanOutside, 0),
    Row("strpbrk", FindAny, 0),
];
