//! `string.h` and `wchar.h`.

use super::words::*;
use crate::Body;
use crate::text::Job::{self, *};
use crate::text::{self, BOUNDED, COMPOSED, FORTIFIED, GIVES_END, IN_LOCALE, MAY_OVERLAP, Operation};

const W: u8 = text::WIDE;
/// A fortified form that the library writes plainly.
const CHECKED: u8 = FORTIFIED | COMPOSED;

const fn op(names: &'static str, job: Job, flags: u8, example: &'static str) -> Function {
    Function::new(names, Body::Text(Operation { job, flags }), example)
}

/// The functions that have an [`Operation`].
#[rustfmt::skip]
pub const OPERATIONS: &[Function] = &[
    op("memmove", Copy, BOUNDED | MAY_OVERLAP, "BUF(5), BUF(5), 5"),
    op("memcpy", Copy, BOUNDED, "BUF(5), BUF(5), 5"),
    op("mempcpy __mempcpy", Copy, BOUNDED | GIVES_END, "BUF(5), BUF(5), 5"),
    op("__memmove_chk", Copy, BOUNDED | MAY_OVERLAP | FORTIFIED, "BUF(5), BUF(5), 5, ANY"),
    op("__memcpy_chk", Copy, BOUNDED | FORTIFIED, "BUF(5), BUF(5), 5, ANY"),
    op("__mempcpy_chk", Copy, BOUNDED | GIVES_END | FORTIFIED, "BUF(5), BUF(5), 5, ANY"),
    op("wmemcpy", Copy, BOUNDED | W | COMPOSED, "BUF(8), BUF(8), 2"),
    op("wmempcpy", Copy, BOUNDED | W | GIVES_END | COMPOSED, "BUF(8), BUF(8), 2"),
    op("wmemmove", Copy, BOUNDED | W | MAY_OVERLAP | COMPOSED, "BUF(8), BUF(8), 2"),
    op("__wmemcpy_chk", Copy, BOUNDED | W | CHECKED, "BUF(8), BUF(8), 2, ANY"),
    op("__wmempcpy_chk", Copy, BOUNDED | W | GIVES_END | CHECKED, "BUF(8), BUF(8), 2, ANY"),
    op("__wmemmove_chk", Copy, BOUNDED | W | MAY_OVERLAP | CHECKED, "BUF(8), BUF(8), 2, ANY"),
    op("memset", Fill, BOUNDED, "BUF(5), 1, 5"),
    op("__memset_chk", Fill, BOUNDED | FORTIFIED, "BUF(5), 1, 5, ANY"),
    op("wmemset", Fill, BOUNDED | W, "BUF(8), 1, 2"),
    op("__wmemset_chk", Fill, BOUNDED | W | FORTIFIED, "BUF(8), 1, 2, ANY"),
    op("strlen", Length, 0, "TEXT('abc')"),
    op("strnlen", Length, BOUNDED, "CHARS('abc'), 3"),
    op("wcslen", Length, W, "TEXT(L'abc')"),
    op("wcsnlen", Length, BOUNDED | W, "CHARS(L'abc'), 3"),
    op("memchr", FindInBytes, BOUNDED, "CHARS('abc'), 99, 9"),
    op("rawmemchr", FindInBytes, 0, "CHARS('abc'), 99"),
    op("__rawmemchr", FindInBytes, 0, "CHARS('abc'), 99"),
    op("wmemchr", FindInBytes, BOUNDED | W, "CHARS(L'abc'), 99, 9"),
    op("memrchr", FindLastInBytes, BOUNDED, "CHARS('abc'), 97, 3"),
    op("strchr index", FindInText, 0, "CHARS('abc'), 99"),
    op("strchrnul", FindInText, GIVES_END, "TEXT('abc'), 1"),
    op("wcschr", FindInText, W, "CHARS(L'abc'), 99"),
    op("wcschrnul", FindInText, W | GIVES_END | COMPOSED, "TEXT(L'abc'), 1"),
    op("strrchr rindex", FindLastInText, 0, "TEXT('abc'), 97"),
    op("wcsrchr", FindLastInText, W, "TEXT(L'abc'), 97"),
    op("memcmp bcmp", CompareBytes, BOUNDED, "CHARS('abc'), CHARS('abd'), 3"),
    op("__memcmpeq", CompareBytes, BOUNDED, "CHARS('abc'), CHARS('abd'), 3"),
    op("wmemcmp", CompareBytes, BOUNDED | W, "CHARS(L'abc'), CHARS(L'abd'), 3"),
    op("strcmp", CompareText, 0, "TEXT('abc'), CHARS('abcd')"),
    op("strncmp", CompareText, BOUNDED, "CHARS('abc'), CHARS('abc'), 3"),
    op("wcscmp", CompareText, W, "TEXT(L'abc'), TEXT(L'abc')"),
    op("wcsncmp", CompareText, BOUNDED | W, "CHARS(L'abc'), CHARS(L'abc'), 3"),
    op("strcasecmp", CompareIgnoringCase, 0, "TEXT('abc'), TEXT('ABC')"),
    op("strncasecmp", CompareIgnoringCase, BOUNDED, "CHARS('abc'), CHARS('ABC'), 3"),
    op("strcasecmp_l", CompareIgnoringCase, IN_LOCALE, "TEXT('abc'), TEXT('ABC'), locale"),
    op("strncasecmp_l", CompareIgnoringCase, BOUNDED | IN_LOCALE, "CHARS('abc'), CHARS('ABC'), 3, locale"),
    op("strcpy", CopyText, 0, "BUF(4), TEXT('abc')"),
    op("stpcpy __stpcpy", CopyText, GIVES_END, "BUF(4), TEXT('abc')"),
    op("strncpy", CopyText, BOUNDED, "BUF(7), TEXT('abc'), 7"),
    op("stpncpy", CopyText, BOUNDED | GIVES_END, "BUF(3), CHARS('abc'), 3"),
    op("__strcpy_chk", CopyText, CHECKED, "BUF(4), TEXT('abc'), ANY"),
    op("__stpcpy_chk", CopyText, GIVES_END | CHECKED, "BUF(4), TEXT('abc'), ANY"),
    op("__strncpy_chk", CopyText, BOUNDED | CHECKED, "BUF(7), TEXT('abc'), 7, ANY"),
    op("__stpncpy_chk", CopyText, BOUNDED | GIVES_END | CHECKED, "BUF(7), TEXT('abc'), 7, ANY"),
    op("wcscpy", CopyText, W, "BUF(16), TEXT(L'abc')"),
    op("wcpcpy", CopyText, W | GIVES_END, "BUF(16), TEXT(L'abc')"),
    op("wcsncpy", CopyText, W | BOUNDED, "BUF(20), TEXT(L'abc'), 5"),
    op("wcpncpy", CopyText, W | BOUNDED | GIVES_END, "BUF(20), TEXT(L'abc'), 5"),
    op("__wcscpy_chk", CopyText, W | CHECKED, "BUF(16), TEXT(L'abc'), ANY"),
    op("__wcpcpy_chk", CopyText, W | GIVES_END | CHECKED, "BUF(16), TEXT(L'abc'), ANY"),
    op("__wcsncpy_chk", CopyText, W | BOUNDED | CHECKED, "BUF(20), TEXT(L'abc'), 5, ANY"),
    op("__wcpncpy_chk", CopyText, W | BOUNDED | GIVES_END | CHECKED, "BUF(20), TEXT(L'abc'), 5, ANY"),
    op("strcat", Append, 0, "TEXT('a\\0\\0'), TEXT('bc')"),
    op("strncat", Append, BOUNDED, "TEXT('a\\0\\0'), CHARS('bc'), 2"),
    op("__strcat_chk", Append, CHECKED, "TEXT('a\\0\\0'), TEXT('bc'), ANY"),
    op("__strncat_chk", Append, BOUNDED | CHECKED, "TEXT('a\\0\\0'), CHARS('bc'), 2, ANY"),
    op("wcscat", Append, W, "TEXT(L'a\\0\\0'), TEXT(L'bc')"),
    op("wcsncat", Append, W | BOUNDED, "TEXT(L'a\\0\\0'), CHARS(L'bc'), 2"),
    op("__wcscat_chk", Append, W | CHECKED, "TEXT(L'a\\0\\0'), TEXT(L'bc'), ANY"),
    op("__wcsncat_chk", Append, W | BOUNDED | CHECKED, "TEXT(L'a\\0\\0'), CHARS(L'bc'), 2, ANY"),
    op("strstr", FindText, 0, "TEXT('abc'), TEXT('cd')"),
    op("strspn", SpanInside, 0, "CHARS('abc'), TEXT('ab')"),
    op("strcspn", SpanOutside, 0, "CHARS('abc'), TEXT('cd')"),
    op("strpbrk", FindAny, 0, "TEXT('abc'), TEXT('de')"),
];

const STATE: Parameter = writes::<libc::mbstate_t>();
const SOURCE: Parameter = Walk(converted::<1>, false);
const WIDE_SOURCE: Parameter = Walk(converted::<WIDE>, false);

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    call("bzero __bzero explicit_bzero", &[Writes(bytes(1)), V], "BUF(5), 5"),
    call("__explicit_bzero_chk", &[Writes(bytes(1)), V, V], "BUF(5), 5, ANY"),
    call("bcopy", &[Reads(bytes(2)), Writes(bytes(2)), V], "BUF(5), BUF(5), 5"),
    call("swab", &[Reads(Int(2)), Writes(Int(2)), V], "BUF(4), BUF(4), 4"),
    call("memfrob", &[Writes(bytes(1)), V], "BUF(5), 5"),
    call("memccpy", &[Walk(copied_until, true), Walk(copied_until, true), V, V], "BUF(3), CHARS('abc'), 99, 9"),
    call("memmem", &[Reads(bytes(1)), V, Reads(bytes(3)), V], "CHARS('abc'), 3, CHARS('bc'), 2"),
    call("strdup __strdup", &[TEXT], "TEXT('abc')"),
    call("strndup __strndup", &[text_within(1, 1), V], "CHARS('abc'), 3"),
    call("wcsdup", &[WIDE_TEXT], "TEXT(L'abc')"),
    call("strcoll strverscmp", &[TEXT, TEXT], "TEXT('abc'), TEXT('abc')"),
    call("strcoll_l", &[TEXT, TEXT, V], "TEXT('abc'), TEXT('abc'), locale"),
    call("wcscoll wcscasecmp", &[WIDE_TEXT, WIDE_TEXT], "TEXT(L'abc'), TEXT(L'abc')"),
    call("strcasestr", &[Walk(searched::<1>, true), TEXT], "TEXT('abc'), TEXT('CD')"),
    call("wcsstr", &[Walk(searched::<WIDE>, true), WIDE_TEXT], "TEXT(L'abc'), WHOLE(TEXT(L'cd'))"),
    call("wcsspn", &[Reads(Len::Result { unit: WIDE, ends: true, limit: None }), WIDE_TEXT], "TEXT(L'ab'), WHOLE(TEXT(L'ab'))"),
    call("wcscspn", &[Reads(Len::Result { unit: WIDE, ends: true, limit: None }), WIDE_TEXT], "TEXT(L'ab'), TEXT(L'cd')"),
    call("strxfrm", &[printed(1, Some(2)), TEXT, V], "BUF(4), TEXT('abc'), 9"),
    call("strxfrm_l __strxfrm_l", &[printed(1, Some(2)), TEXT, V, V], "BUF(4), TEXT('abc'), 9, locale"),
    call("wcsxfrm", &[printed(WIDE, Some(2)), WIDE_TEXT, V], "BUF(16), TEXT(L'abc'), 9"),
    call("wcsxfrm_l __wcsxfrm_l", &[printed(WIDE, Some(2)), WIDE_TEXT, V, V], "BUF(16), TEXT(L'abc'), 9, locale"),
    call("strtok", &[V, Walk(token, true)], "TEXT('abc'), TEXT(',;')"),
    // `strtok` jumps here, with the address of its one position.
    call("strtok_r __strtok_r", &[V, Walk(token, true), WORD_OUT], "TEXT('abc'), TEXT(',;'), BUF(8)"),
    call("strsep", &[Walk(separated, true), TEXT], "OBJ(char *, INNER(TEXT('abc'))), TEXT(',;')"),
    call("strlcpy", &[printed(1, Some(2)), TEXT, V], "BUF(4), TEXT('abc'), 9").of(Library::NewerC),
    call("strlcat", &[printed(1, Some(2)), TEXT, V], "TEXT('a\\0\\0'), TEXT('bc'), 9").of(Library::NewerC),
    call("wcslcpy", &[printed(WIDE, Some(2)), WIDE_TEXT, V], "BUF(16), TEXT(L'abc'), 9").of(Library::NewerC),
    call("wcslcat", &[printed(WIDE, Some(2)), WIDE_TEXT, V], "TEXT(L'a\\0\\0'), TEXT(L'bc'), 9").of(Library::NewerC),
    call("__strlcpy_chk __strlcat_chk", &[printed(1, Some(2)), TEXT, V, room(0, bytes(2))], "BUF(4), TEXT('abc'), 9, ANY"),
    call("__wcslcpy_chk __wcslcat_chk", &[printed(WIDE, Some(2)), WIDE_TEXT, V, V], "BUF(16), TEXT(L'abc'), 9, ANY"),
    call("strerror_r", &[V, Walk(error_text, true), V], "-1, BUF(sizeof 'Unknown error -1'), 99"),
    call("__xpg_strerror_r", &[V, Writes(TextIfZero(2)), V], "0, BUF(sizeof 'Success'), 99"),
    idle("strerror"),

    call("mbstowcs", &[printed(WIDE, Some(2)), text_within(1, 2), V], "BUF(16), TEXT('abc'), 9"),
    call("__mbstowcs_chk", &[printed(WIDE, Some(2)), text_within(1, 2), V, V], "BUF(16), TEXT('abc'), 9, ANY"),
    call("wcstombs", &[printed(1, Some(2)), text_within(WIDE, 2), V], "BUF(4), TEXT(L'abc'), 9"),
    call("__wcstombs_chk", &[printed(1, Some(2)), text_within(WIDE, 2), V, room(0, bytes(2))], "BUF(4), TEXT(L'abc'), 9, ANY"),
    call("mbsrtowcs", &[printed(WIDE, Some(2)), SOURCE, V, STATE], "BUF(16), OBJ(char *, INNER(TEXT('abc'))), 9, WHOLE(BUF(8))"),
    call("__mbsrtowcs_chk", &[printed(WIDE, Some(2)), SOURCE, V, STATE, V], "BUF(16), OBJ(char *, 'abc'), 9, NULL, ANY"),
    call("wcsrtombs", &[printed(1, Some(2)), WIDE_SOURCE, V, STATE], "BUF(4), OBJ(void *, INNER(TEXT(L'abc'))), 9, WHOLE(BUF(8))"),
    call("__wcsrtombs_chk", &[printed(1, Some(2)), WIDE_SOURCE, V, STATE, V], "BUF(4), OBJ(void *, L'abc'), 9, NULL, ANY"),
    call("mbsnrtowcs", &[filled(WIDE, Some(3)), SOURCE, V, V, STATE], "BUF(8), OBJ(char *, INNER(CHARS('ab'))), 2, 9, NULL"),
    call("__mbsnrtowcs_chk", &[filled(WIDE, Some(3)), SOURCE, V, V, STATE, V], "BUF(8), OBJ(char *, 'ab'), 2, 9, NULL, ANY"),
    call("wcsnrtombs", &[filled(1, Some(3)), WIDE_SOURCE, V, V, STATE], "BUF(2), OBJ(void *, INNER(CHARS(L'ab'))), 2, 9, NULL"),
    call("__wcsnrtombs_chk", &[filled(1, Some(3)), WIDE_SOURCE, V, V, STATE, V], "BUF(2), OBJ(void *, L'ab'), 2, 9, NULL, ANY"),
    call("wctomb", &[filled(1, None), V], "BUF(1), 97"),
    call("__wctomb_chk", &[filled(1, None), V, V], "BUF(1), 97, ANY"),
    call("wcrtomb", &[filled(1, None), V, STATE], "BUF(1), 97, WHOLE(BUF(8))"),
    call("__wcrtomb_chk", &[filled(1, None), V, STATE, V], "BUF(1), 97, NULL, ANY"),
    call("iconv_open", &[TEXT, TEXT], "TEXT('UTF-8'), TEXT('ASCII')"),
    call("iconv", &[V, Walk(advanced::<0>, true), WORD_OUT, Walk(advanced::<1>, true), WORD_OUT],
        "iconv_open('UCS-4LE', 'UTF-8'), OBJ(char *, INNER(CHARS('ab'))), OBJ(size_t, 2), OBJ(char *, INNER(BUF(8))), OBJ(size_t, 99)"),
];

/// Either side of `memccpy`, whose result is the end of what it copied.
fn copied_until(call: &mut Visit, side: u64) {
    let (Some(end), to) = (call.result, call.argument(0)) else { return };
    let size = if end == 0 { call.argument(3) } else { end - to };
    if side == to { call.write(side, size) } else { call.read(side, size) }
}

/// A string is read up to the end of the first match, or whole.
fn searched<const UNIT: u8>(call: &mut Visit, text: u64) {
    match call.result {
        None => {}
        Some(0) => call.read_text(text, UNIT, u64::MAX),
        Some(found) => {
            let size = call.text_size(call.argument(1), UNIT, u64::MAX).map_or(0, |size| size - u64::from(UNIT));
            call.read(text, found - text + size);
        }
    }
}

/// The separators of `strtok`, and then its text up to the end of the token, which only a first call is given.
fn token(call: &mut Visit, separators: u64) {
    match (call.result, call.argument(0)) {
        (None, text) if text != 0 && call.caller.wants_whole_strings() => {
            call.read_text(separators, 1, u64::MAX);
            call.read_text(text, 1, u64::MAX);
        }
        (None, _) => call.read_text(separators, 1, u64::MAX),
        (Some(0), _) => {}
        (Some(token), 0) => call.read_text(token, 1, u64::MAX),
        (Some(token), text) => {
            call.pointer = Some((0, text));
            call.read(text, token - text + call.text_size(token, 1, u64::MAX).unwrap_or(0));
        }
    }
}

fn separated(call: &mut Visit, place: u64) {
    match call.result {
        None => call.write(place, 8),
        Some(token) => call.read_text(token, 1, u64::MAX),
    }
}

/// The buffer is used only for a number that has no text of the library's own.
fn error_text(call: &mut Visit, buffer: u64) {
    if call.result == Some(buffer) {
        call.write(buffer, call.text_size(buffer, 1, call.argument(2)).unwrap_or(0));
    }
}

/// A pointer to the string that is converted, of which the next argument limits how much is read.
fn converted<const UNIT: u8>(call: &mut Visit, place: u64) {
    // With no destination the call only counts, and leaves the pointer as it is.
    if call.argument(0) == 0 {
        call.read(place, 8)
    } else {
        call.write(place, 8)
    }
    call.read_text(call.load(place, 8).unwrap_or(0), UNIT, call.argument(2));
}

/// A pointer that `iconv` moves past what it has read (side 0) or written.
fn advanced<const SIDE: usize>(call: &mut Visit, place: u64) {
    let (start, now) = (call.saved.0[SIDE], call.load(place, 8).unwrap_or(0));
    match call.result {
        None => {
            call.write(place, 8);
            call.saved.0[SIDE] = now;
        }
        Some(_) if SIDE == 0 => call.read(start, now.saturating_sub(start)),
        Some(_) => call.write(start, now.saturating_sub(start)),
    }
}
