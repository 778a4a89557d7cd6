//! `stdio.h`: streams, and the families of `printf` and `scanf`.

use super::words::*;

const PRINT: Parameter = Format(Style::Print);
const WIDE_PRINT: Parameter = Format(Style::WidePrint);
const SCAN: Parameter = Format(Style::Scan);
const WIDE_SCAN: Parameter = Format(Style::WideScan);
const WIDE_TEXT_OUT: Parameter = Writes(Len::TextIfPointer { unit: WIDE });
const LINE: Parameter = Walk(line, true);

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    call("fopen fopen64", &[PATH, TEXT], "TEXT('none'), TEXT('r')"),
    call("freopen freopen64", &[PATH, TEXT, STREAM], "TEXT('file'), TEXT('r'), input()"),
    call("fdopen", &[V, TEXT], "-1, TEXT('r')"),
    call("fopencookie", &[V, TEXT], "NULL, WHOLE(TEXT('r')), (cookie_io_functions_t){0}"),
    call("popen", &[TEXT, TEXT], "WHOLE(TEXT(':')), WHOLE(TEXT('?'))"),
    call("fmemopen", &[Keeps(bytes(1)), V, TEXT], "KEPT(BUF(5)), 5, WHOLE(TEXT('r'))").versioned(),
    call("open_memstream open_wmemstream", &[Keeps(one::<u64>()), Keeps(one::<u64>())], "KEPT(BUF(8)), KEPT(BUF(8))"),
    call("setvbuf", &[STREAM, Walk(stream_buffer, false), V, V], "fopen('file', 'r'), KEPT(BUF(200)), _IOFBF, 200"),
    call("setbuffer", &[STREAM, Keeps(bytes(2)), V], "fopen('file', 'r'), KEPT(BUF(200)), 200"),
    call("setbuf", &[STREAM, Keeps(Bytes(libc::BUFSIZ))], "fopen('file', 'r'), KEPT(BUF(BUFSIZ))"),
    call("fclose pclose", &[STREAM], "fopen('file', 'r')"),
    call("fgetc getc feof ferror fflush ftell ftello rewind fileno clearerr setlinebuf __uflow __underflow", &[STREAM], "input()"),
    call("fgetwc getwc __wuflow __wunderflow", &[STREAM], "input()"),
    call("fputc putc ungetc fputwc putwc", &[V, STREAM], "97, output()"),
    call("__overflow __woverflow", &[STREAM, V], "output(), -1"),
    call("fseek fseeko", &[STREAM, V, V], "input(), 0L, 0"),
    call("fgetpos fgetpos64", &[STREAM, writes::<libc::fpos64_t>()], "input(), WHOLE(OBJ(fpos_t))"),
    call("fsetpos fsetpos64", &[STREAM, reads::<libc::fpos64_t>()], "input(), WHOLE(OBJ(fpos_t))"),

    call("fread fread_unlocked", &[Writes(Items(1)), V, V, STREAM], "BUF(6), 2, 3, input()"),
    call("__fread_chk __fread_unlocked_chk", &[Writes(Items(2)), room(0, Product(2, 3)), V, V, STREAM], "BUF(6), ANY, 2, 3, input()"),
    call("fwrite fwrite_unlocked", &[Reads(Items(1)), V, V, STREAM], "BUF(6), 2, 3, output()").output(),
    call("fgets fgets_unlocked", &[TEXT_OUT, V, STREAM], "BUF(8), 99, input()"),
    call("__fgets_chk __fgets_unlocked_chk", &[TEXT_OUT, room(0, Int(2)), V, STREAM], "BUF(8), ANY, 99, input()"),
    call("fgetws fgetws_unlocked", &[WIDE_TEXT_OUT, V, STREAM], "BUF(32), 99, input()"),
    call("__fgetws_chk __fgetws_unlocked_chk", &[WIDE_TEXT_OUT, V, V, STREAM], "BUF(32), ANY, 99, input()"),
    call("gets", &[TEXT_OUT], "(input(), BUF(7))"),
    call("__gets_chk", &[TEXT_OUT, V], "(input(), BUF(7)), 99"),
    call("getline", &[LINE, WORD_OUT, STREAM], "OBJ(char *, INNER(BUF(8))), WHOLE(OBJ(size_t, 99)), input()"),
    call("getdelim __getdelim", &[LINE, WORD_OUT, V, STREAM], "OBJ(char *), BUF(8), 32, input()"),
    call("fputs fputs_unlocked", &[TEXT, STREAM], "TEXT('abc'), output()").output(),
    call("fputws", &[WIDE_TEXT, STREAM], "TEXT(L'abc'), output()").output(),
    call("puts perror", &[TEXT], "TEXT('abc')").output(),
    call("getpass", &[TEXT], "(input(), TEXT('abc'))").output(),
    call("tmpnam tmpnam_r", &[TEXT_OUT], "BUF(sizeof '/tmp/fileXXXXXX')"),
    call("tempnam", &[PATH, TEXT], "TEXT('.'), TEXT('abc')"),
    call("ctermid", &[TEXT_OUT], "BUF(sizeof '/dev/tty')"),

    call("printf vprintf", &[PRINT], "(output(), TEXT('%g%s%.2s%n')), 1.5, MORE(TEXT('a')), MORE(CHARS('bc')), MORE(BUF(4))").output(),
    call("__printf_chk __vprintf_chk", &[V, PRINT], "(output(), 1), TEXT('%ls'), MORE(TEXT(L'a'))").output(),
    call("fprintf vfprintf", &[STREAM, PRINT], "output(), TEXT('%2$.*1$s'), 2, MORE(CHARS('bc'))").output(),
    call("__fprintf_chk __vfprintf_chk", &[STREAM, V, PRINT], "output(), 1, TEXT('%Lg%s'), 1.5L, MORE(TEXT('a'))").output(),
    call("dprintf vdprintf", &[V, PRINT], "file(), TEXT('%g%d%d%d%d%d%d%.1s'), 1.5, 1, 2, 3, 4, 5, 6, MORE(CHARS('a'))").output(),
    call("__dprintf_chk __vdprintf_chk", &[V, V, PRINT], "file(), 1, TEXT('%Lg%.1s'), 1.5L, MORE(CHARS('a'))").output(),
    call("syslog vsyslog", &[V, PRINT], "LOG_DEBUG, WHOLE(TEXT('%s')), MORE(WHOLE(TEXT('a')))").output(),
    call("__syslog_chk __vsyslog_chk", &[V, V, PRINT], "LOG_DEBUG, 1, WHOLE(TEXT('abc'))").output(),
    call("asprintf vasprintf", &[WORD_OUT, PRINT], "BUF(8), TEXT('%s'), MORE(TEXT('a'))"),
    call("__asprintf_chk __vasprintf_chk", &[WORD_OUT, V, PRINT], "BUF(8), 1, TEXT('%s'), MORE(TEXT('a'))"),
    call("obstack_printf obstack_vprintf", &[V, PRINT], "pile(), TEXT('%s'), MORE(TEXT('a'))"),
    call("__obstack_printf_chk __obstack_vprintf_chk", &[V, V, PRINT], "pile(), 1, TEXT('%s'), MORE(TEXT('a'))"),
    call("sprintf vsprintf", &[printed(1, None), PRINT], "BUF(5), TEXT('%d%s'), 123, MORE(TEXT('a'))"),
    call("__sprintf_chk __vsprintf_chk", &[printed(1, None), V, V, PRINT], "BUF(4), 1, 99, TEXT('%d'), 123"),
    call("snprintf vsnprintf", &[printed(1, Some(1)), V, PRINT], "BUF(3), 3, TEXT('%d%s'), 123, MORE(TEXT('a'))"),
    call("__snprintf_chk __vsnprintf_chk", &[printed(1, Some(1)), V, V, V, PRINT], "BUF(3), 3, 1, ANY, TEXT('%d'), 123"),
    call("wprintf vwprintf", &[WIDE_PRINT], "(output(), TEXT(L'%s%ls')), MORE(TEXT('a')), MORE(TEXT(L'b'))").output(),
    call("__wprintf_chk __vwprintf_chk", &[V, WIDE_PRINT], "(output(), 1), TEXT(L'abc')").output(),
    call("fwprintf vfwprintf", &[STREAM, WIDE_PRINT], "output(), TEXT(L'%.1ls'), MORE(CHARS(L'b'))").output(),
    call("__fwprintf_chk __vfwprintf_chk", &[STREAM, V, WIDE_PRINT], "output(), 1, TEXT(L'abc')").output(),
    call("swprintf vswprintf", &[printed(WIDE, Some(1)), V, WIDE_PRINT], "BUF(16), 4, TEXT(L'%d'), 123"),
    call("__swprintf_chk __vswprintf_chk", &[printed(WIDE, Some(1)), V, V, V, WIDE_PRINT], "BUF(16), 4, 1, ANY, TEXT(L'%d'), 123"),

    call("scanf vscanf __isoc99_scanf __isoc99_vscanf __isoc23_scanf __isoc23_vscanf", &[SCAN],
        "(input(), TEXT('%hd %s')), MORE(BUF(2)), MORE(BUF(4))"),
    call("fscanf vfscanf __isoc99_fscanf __isoc99_vfscanf __isoc23_fscanf __isoc23_vfscanf", &[STREAM, SCAN],
        "input(), TEXT('%lf %2c'), MORE(BUF(8)), MORE(BUF(2))"),
    call("sscanf vsscanf __isoc99_sscanf __isoc99_vsscanf __isoc23_sscanf __isoc23_vsscanf", &[TEXT, SCAN],
        "TEXT('12 abc'), TEXT('%d %[ab]'), MORE(BUF(4)), MORE(BUF(3))"),
    call("wscanf vwscanf __isoc99_wscanf __isoc99_vwscanf __isoc23_wscanf __isoc23_vwscanf", &[WIDE_SCAN],
        "(input(), TEXT(L'%d')), MORE(BUF(4))"),
    call("fwscanf vfwscanf __isoc99_fwscanf __isoc99_vfwscanf __isoc23_fwscanf __isoc23_vfwscanf", &[STREAM, WIDE_SCAN],
        "input(), TEXT(L'%d'), MORE(BUF(4))"),
    call("swscanf vswscanf __isoc99_swscanf __isoc99_vswscanf __isoc23_swscanf __isoc23_vswscanf", &[WIDE_TEXT, WIDE_SCAN],
        "TEXT(L'abc'), TEXT(L'%ls'), MORE(BUF(16))"),
];

/// The pointer to the buffer of `getline`, which may get a new one.
fn line(call: &mut Visit, place: u64) {
    match call.count() {
        _ if call.result.is_none() => call.write(place, 8),
        Some(length) => call.write(call.load(place, 8).unwrap_or(0), length + 1),
        None => {}
    }
}

fn stream_buffer(call: &mut Visit, buffer: u64) {
    if call.argument(2) as i32 != libc::_IONBF {
        call.effect(crate::Access::Keep, buffer, call.argument(3));
    }
}
