//! Numbers from text, mathematics with a second result, and random numbers.

use super::words::*;

const INTEGER: Parameter = Reads(Len::Integer { unit: 1, base: Some(2) });
const FLOAT: Parameter = Reads(Len::Float { unit: 1 });
const LONG_DOUBLE_OUT: Parameter = Writes(Bytes(vakt_abi::LONG_DOUBLE_BYTES as _));
const GENERATOR: Parameter = Writes(Bytes(24));

const fn maths(names: &'static str, parameters: &'static [Parameter], example: &'static str) -> Function {
    call(names, parameters, example).of(Library::Maths)
}

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    call("atoi atol atoll", &[Reads(Len::Integer { unit: 1, base: None })], "CHARS(' -12;')"),
    call("strtol strtoll strtoul strtoull strtoimax strtoumax __isoc23_strtol __isoc23_strtoll __isoc23_strtoul \
        __isoc23_strtoull __isoc23_strtoimax __isoc23_strtoumax", &[INTEGER, WORD_OUT, V], "TEXT('0x1f'), BUF(8), 0"),
    call("strtol_l strtoll_l strtoul_l strtoull_l __isoc23_strtol_l __isoc23_strtoll_l __isoc23_strtoul_l \
        __isoc23_strtoull_l", &[INTEGER, WORD_OUT, V, V], "CHARS('0178'), BUF(8), 0, locale"),
    call("wcstol wcstoll wcstoul wcstoull __isoc23_wcstol __isoc23_wcstoll __isoc23_wcstoul __isoc23_wcstoull",
        &[Reads(Len::Integer { unit: WIDE, base: Some(2) }), WORD_OUT, V], "TEXT(L'z1'), BUF(8), 36"),
    call("atof", &[FLOAT], "CHARS('1.5.')"),
    call("strtod strtof strtold", &[FLOAT, WORD_OUT], "TEXT('-1.5e+3'), BUF(8)"),
    call("wcstod wcstof wcstold", &[Reads(Len::Float { unit: WIDE }), WORD_OUT], "TEXT(L'.5'), BUF(8)"),
    call("gcvt", &[V, TEXT_OUT], "1.5, 3, BUF(4)"),

    maths("frexp lgamma_r", &[INT_OUT], "2.5, BUF(4)"),
    maths("frexpf lgammaf_r", &[INT_OUT], "SINGLE, BUF(4)"),
    maths("frexpl lgammal_r", &[INT_OUT], "2.5L, BUF(4)"),
    maths("remquo", &[INT_OUT], "7.0, 2.0, BUF(4)"),
    maths("remquof", &[INT_OUT], "SINGLE, SINGLE, BUF(4)"),
    maths("remquol", &[INT_OUT], "7.0L, 2.0L, BUF(4)"),
    maths("modf", &[writes::<f64>()], "2.5, BUF(8)"),
    maths("modff", &[writes::<f32>()], "SINGLE, BUF(4)"),
    maths("modfl", &[LONG_DOUBLE_OUT], "2.5L, WHOLE(BUF(LONG_DOUBLE))"),
    maths("sincos", &[writes::<f64>(), writes::<f64>()], "2.5, INNER(BUF(8)), INNER(BUF(8))"),
    maths("sincosf", &[writes::<f32>(), writes::<f32>()], "SINGLE, INNER(BUF(4)), INNER(BUF(4))"),
    maths("sincosl", &[LONG_DOUBLE_OUT, LONG_DOUBLE_OUT], "2.5L, BUF(LONG_DOUBLE), BUF(LONG_DOUBLE)"),
    idle("lgamma lgammaf lgammal").of(Library::Maths),

    call("rand_r", &[INT_OUT], "BUF(4)"),
    call("random_r", &[Writes(Bytes(48)), INT_OUT], "WHOLE(OBJ(struct random_data, .state = (int *)spare)), BUF(4)"),
    call("drand48_r lrand48_r mrand48_r", &[GENERATOR, WORD_OUT], "OBJ(struct drand48_data), BUF(8)"),
    call("erand48 nrand48 jrand48", &[writes::<[u16; 3]>()], "BUF(6)"),
    call("getentropy", &[Writes(bytes(1)), V], "BUF(5), 5"),
    call("getrandom", &[filled(1, None), V, V], "BUF(5), 5, 0"),
];
