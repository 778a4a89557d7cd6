//! Sorting and searching, patterns, locales, stack traces, and Sun's encoding for remote calls.

use super::words::*;
use libc::{regex_t, regmatch_t};

/// A `struct obstack`, without its padding.
const PILE: Parameter = Writes(Bytes(81));
/// An `XDR`, without its padding.
const CODER: Parameter = Writes(Bytes(44));

const fn rpc(names: &'static str, parameters: &'static [Parameter], example: &'static str) -> Function {
    call(names, parameters, example).of(Library::Rpc)
}

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    call("qsort", &[Walk(sorted, true), V, V, V], "CHARS('abc'), 3, 1, descending"),
    call("qsort_r", &[Walk(sorted, true), V, V, V, V], "CHARS('abc'), 3, 1, descending, NULL"),
    // Only the program's own function looks at the items.
    idle("bsearch"),
    call("tsearch", &[V, WORD_OUT, V], "spare, BUF(8), descending"),
    call("regcomp", &[writes::<regex_t>(), TEXT, V], "WHOLE(OBJ(regex_t)), TEXT('abc'), 0"),
    call("regexec", &[reads::<regex_t>(), Walk(matched_text, false), V, Walk(matches, true), V],
        "pattern(), TEXT('abc'), 2, BUF(2 * sizeof(regmatch_t)), 0").versioned(),
    call("regerror", &[V, V, filled(1, Some(3)), V], "0, NULL, BUF(sizeof 'Success'), 99"),
    call("regfree", &[writes::<regex_t>()], "WHOLE(OBJ(regex_t))"),
    call("wordexp", &[TEXT, Writes(Bytes(24)), V], "TEXT('abc'), OBJ(wordexp_t), 0"),
    call("setlocale", &[V, TEXT], "LC_TIME, TEXT('C')"),
    call("textdomain", &[TEXT], "TEXT('abc')"),
    call("dlopen", &[TEXT, V], "TEXT('./none'), RTLD_LAZY"),
    // Held to all its room beforehand, since a check that waited for it would be in the trace.
    call("backtrace", &[Walk(addresses::<true>, false), V], "BUF(8), 1"),
    call("backtrace_symbols", &[Walk(addresses::<false>, false), V], "BUF(8), 1"),
    call("_obstack_begin", &[PILE, V, V, V, V], "BUF(81), 0, 0, malloc, free"),
    call("_obstack_begin_1", &[PILE, V, V, V, V, V], "BUF(81), 0, 0, malloc, free, (void *)9999"),
    call("_obstack_newchunk", &[PILE, V], "pile(), 1"),
    idle("__libc_memalign mallopt malloc_stats mcheck mcheck_pedantic mprobe"),

    rpc("xdrmem_create", &[CODER, Keeps(Int(2)), V, V], "BUF(44), KEPT(BUF(8)), 8, 0"),
    rpc("xdrstdio_create", &[CODER, STREAM, V], "BUF(44), input(), 0"),
    rpc("xdrrec_create", &[CODER, V, V, V, V, V], "WHOLE(BUF(44)), 0, 0, NULL, NULL, NULL"),
    rpc("xdr_char xdr_u_char xdr_int8_t xdr_uint8_t", &[V, Walk(coded::<1>, false)], "decoder(), BUF(1)"),
    rpc("xdr_short xdr_u_short xdr_int16_t xdr_uint16_t", &[V, Walk(coded::<2>, false)], "decoder(), BUF(2)"),
    rpc("xdr_bool xdr_enum xdr_float xdr_int xdr_u_int xdr_int32_t xdr_uint32_t", &[V, Walk(coded::<4>, false)], "decoder(), BUF(4)"),
    rpc("xdr_double xdr_long xdr_u_long xdr_hyper xdr_u_hyper xdr_int64_t xdr_uint64_t xdr_longlong_t xdr_u_longlong_t \
        xdr_quad_t xdr_u_quad_t", &[V, Walk(coded::<8>, false)], "decoder(), BUF(8)"),
    rpc("xdr_bytes", &[V, reads::<u64>(), Walk(coded::<4>, false), V], "decoder(), BUF(8), BUF(4), 9"),
    rpc("xdr_string", &[V, reads::<u64>(), V], "decoder(), BUF(8), 9"),
];

/// It is told after the call, so that a mistake which the program's own comparison meets is reported there.
fn sorted(call: &mut Visit, items: u64) {
    if call.result.is_some() && call.argument(1) > 1 {
        call.write(items, call.argument(1).saturating_mul(call.argument(2)));
    }
}

fn matched_text(call: &mut Visit, text: u64) {
    // With this flag the string need not end.
    if call.argument(4) as i32 & libc::REG_STARTEND == 0 {
        call.read_text(text, 1, u64::MAX);
    }
}

fn matches(call: &mut Visit, matches: u64) {
    if call.count() == Some(0) {
        call.write(matches, call.argument(2).saturating_mul(size_of::<regmatch_t>() as u64));
    }
}

fn addresses<const WRITES: bool>(call: &mut Visit, list: u64) {
    let size = 8 * u64::try_from(call.argument(1) as i32).unwrap_or(0);
    if WRITES { call.write(list, size) } else { call.read(list, size) }
}

/// The first field of the coder says whether it encodes, decodes or frees.
fn coded<const SIZE: u64>(call: &mut Visit, value: u64) {
    match call.load(call.argument(0), 4) {
        Some(0) => call.read(value, SIZE),
        Some(1) => call.write(value, SIZE),
        _ => {}
    }
}
