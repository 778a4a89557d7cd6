//! One function for each check. Every record begins with a location of 16 bytes.

use super::value::{Location, Type};
use super::{Fault, classes, handle};
use crate::modules::MODULES;
use crate::program::{self, load};
use crate::report::Foreseen;
use crate::settings::flags;
use vakt_finding::{Access, Kind, Op, Operands};

const FIELDS: u64 = size_of::<Location>() as u64;

/// What was done with a pointer, by the number in the record.
const USES: [&str; 12] = [
    "load of",
    "store to",
    "reference binding to",
    "member access within",
    "member call on",
    "constructor call on",
    "downcast of",
    "downcast of",
    "upcast of",
    "cast to virtual base of",
    "_Nonnull binding to",
    "dynamic operation on",
];

/// Defines each handler and its `_abort` form. The record's fields after the location are bound to the names in braces.
macro_rules! handlers {
    ($($name:ident({$($field:ident: $type:ty),*} $(, $value:ident)*) => $body:expr;)+) => {$(
        const _: () = {
            #[derive(Clone, Copy)]
            #[repr(C)]
            struct Fields { $($field: $type),* }
            fn describe(record: u64, $($value: u64),*) -> Option<Fault> {
                let Fields { $($field),* } = load(record + FIELDS);
                $body
            }
            export! {
                fn ["__ubsan_handle_", stringify!($name)](record: u64 $(, $value: u64)*) {
                    handle(record, true, || describe(record, $($value),*));
                }
                fn ["__ubsan_handle_", stringify!($name), "_abort"](record: u64 $(, $value: u64)*) {
                    handle(record, false, || describe(record, $($value),*));
                }
            }
        };
    )+};
}

fn typed(ty: Type) -> Operands {
    Operands { type_name: Some(ty.name()), ..Operands::default() }
}

fn unary(ty: Type, value: u64) -> Operands {
    Operands { left: Some(ty.show(value)), ..typed(ty) }
}

fn binary(ty: Type, left: u64, operator: &str, right: String) -> Operands {
    Operands { operator: Some(operator.into()), right: Some(right), ..unary(ty, left) }
}

fn overflow_check(ty: Type) -> Option<&'static str> {
    let unsigned = (!flags().silence_unsigned_overflow).then_some("unsigned-integer-overflow");
    if ty.is_signed() { Some("signed-integer-overflow") } else { unsigned }
}

fn overflow(ty: Type, left: u64, operator: &str, right: u64) -> Option<Fault> {
    let (sign, a, b) = (if ty.is_signed() { "signed" } else { "unsigned" }, ty.show(left), ty.show(right));
    let message = format!("{sign} integer overflow: {a} {operator} {b} cannot be represented in type {ty}");
    Some(Fault::new(overflow_check(ty)?, message).with(binary(ty, left, operator, b)))
}

fn division(ty: Type, left: u64, right: u64) -> Fault {
    if ty.is_signed() && ty.integer(right) == -1 {
        let message = format!("division of {} by -1 cannot be represented in type {ty}", ty.show(left));
        return Fault::new("signed-integer-overflow", message).with(binary(ty, left, "/", "-1".into()));
    }
    let check = if ty.is_integer() { "integer-divide-by-zero" } else { "float-divide-by-zero" };
    Fault::new(check, "division by zero".into()).with(binary(ty, left, "/", ty.show(right)))
}

fn shift(ty: Type, amount_type: Type, left: u64, right: u64) -> Fault {
    let (value, amount, bits) = (ty.show(left), amount_type.show(right), ty.bits());
    let (check, message) = if amount.starts_with('-') {
        ("shift-exponent", format!("shift exponent {amount} is negative"))
    } else if amount_type.integer(right) as u128 >= bits.into() {
        ("shift-exponent", format!("shift exponent {amount} is too large for {bits}-bit type {ty}"))
    } else if value.starts_with('-') {
        ("shift-base", format!("left shift of negative value {value}"))
    } else {
        ("shift-base", format!("left shift of {value} by {amount} places cannot be represented in type {ty}"))
    };
    let operands = binary(ty, left, "<<", amount);
    // The record does not say which way a shift by a bad amount went.
    Fault::new(check, message)
        .with(Operands { operator: operands.operator.clone().filter(|_| check == "shift-base"), ..operands })
}

/// What a use of this address would lead to.
fn crash_at(address: u64) -> Option<Foreseen> {
    (!program::read(address, &mut [0])).then_some(Foreseen::Crash)
}

fn pointer_use(ty: Type, alignment: u64, how: u8, pointer: u64) -> Fault {
    let used = USES.get(usize::from(how)).unwrap_or(&"use of");
    if pointer == 0 {
        let mut fault = Fault::new("null", format!("{used} null pointer of type {ty}"));
        let op = [Op::Read, Op::Write].get(usize::from(how)).copied();
        fault.finding.kind = Kind::NullDereference;
        fault.finding.access = Some(Access { op, type_name: Some(ty.name()), ..Access::default() });
        return fault.foreseeing((op.is_some() || *used == "member access within").then_some(Foreseen::NullCrash));
    }
    if !pointer.is_multiple_of(alignment) {
        let message = format!(
            "{used} misaligned address {pointer:#014x} for type {ty}, which requires {alignment} byte alignment"
        );
        let operands = Operands { alignment: Some(alignment), ..typed(ty) };
        return Fault::new("alignment", message).with(operands).foreseeing(crash_at(pointer));
    }
    let message = format!("{used} address {pointer:#014x} with insufficient space for an object of type {ty}");
    let is_forbidden = crate::shadow::first_forbidden(pointer, alignment).is_some();
    Fault::new("object-size", message).with(typed(ty)).foreseeing(is_forbidden.then_some(Foreseen::BadAccess))
}

fn conversion(from: Type, to: Type, kind: u8, before: u64, after: u64) -> Fault {
    let check = match kind {
        0 if !from.is_signed() && !to.is_signed() => "implicit-unsigned-integer-truncation",
        1 => "implicit-unsigned-integer-truncation",
        3 => "implicit-integer-sign-change",
        _ => "implicit-signed-integer-truncation",
    };
    let shape = |ty: Type| format!("({}-bit, {}signed)", ty.bits(), if ty.is_signed() { "" } else { "un" });
    let (left, right) = (from.show(before), to.show(after));
    let message = format!(
        "implicit conversion from type {from} of value {left} {} to type {to} changed the value to {right} {}",
        shape(from),
        shape(to)
    );
    Fault::new(check, message).with(Operands {
        left: Some(left),
        right: Some(right),
        actual_type: Some(from.name()),
        ..typed(to)
    })
}

fn pointer_overflow(base: u64, result: u64) -> Fault {
    let message = match (base, result) {
        (0, 0) => "applying zero offset to null pointer".to_owned(),
        (0, _) => format!("applying non-zero offset {result} to null pointer"),
        (_, 0) => format!("applying non-zero offset to non-null pointer {base:#014x} produced null pointer"),
        _ => format!("pointer index expression with base {base:#014x} overflowed to {result:#014x}"),
    };
    Fault::new("pointer-overflow", message).foreseeing(if base == 0 {
        Some(Foreseen::NullCrash)
    } else {
        crash_at(result)
    })
}

fn wrong_function(ty: Type, function: u64) -> Fault {
    crate::modules::refresh();
    let name = MODULES.symbolize_name(function).function.unwrap_or_else(|| "(unknown)".into());
    Fault::new("function", format!("call to function {name} through pointer to incorrect function type {ty}"))
        .with(typed(ty))
}

fn null_argument(check: &str, number: u32) -> Fault {
    Fault::new(check, format!("null pointer passed as argument {number}, which is declared to never be null"))
        .foreseeing(Some(Foreseen::NullCrash))
}

handlers! {
    add_overflow({ty: Type}, left, right) => overflow(ty, left, "+", right);
    sub_overflow({ty: Type}, left, right) => overflow(ty, left, "-", right);
    mul_overflow({ty: Type}, left, right) => overflow(ty, left, "*", right);
    negate_overflow({ty: Type}, value) => {
        let message = format!("negation of {} cannot be represented in type {ty}", ty.show(value));
        Some(Fault::new(overflow_check(ty)?, message).with(Operands { operator: Some("-".into()), ..unary(ty, value) }))
    };
    divrem_overflow({ty: Type}, left, right) => Some(division(ty, left, right));
    shift_out_of_bounds({ty: Type, amount_type: Type}, left, right) => Some(shift(ty, amount_type, left, right));
    type_mismatch_v1({ty: Type, log_alignment: u8, how: u8}, pointer) => {
        Some(pointer_use(ty, 1 << log_alignment.min(63), how, pointer))
    };
    alignment_assumption({_assumed_at: Location, ty: Type}, pointer, alignment, offset) => {
        let offset = if offset == 0 { String::new() } else { format!(" (with offset of {offset} byte)") };
        let message = format!("assumption of {alignment} byte alignment{offset} for pointer of type {ty} failed at {pointer:#x}");
        Some(Fault::new("alignment", message))
    };
    out_of_bounds({array: Type, index_type: Type}, index) => {
        let message = format!("index {} out of bounds for type {array}", index_type.show(index));
        let fault = Fault::new("bounds", message).with(Operands { left: Some(index_type.show(index)), ..typed(array) });
        Some(Fault { index: Some((array, index_type.integer(index) as i64)), ..fault })
    };
    vla_bound_not_positive({ty: Type}, length) => {
        let message = format!("variable length array bound evaluates to non-positive value {}", ty.show(length));
        Some(Fault::new("vla-bound", message).with(unary(ty, length)))
    };
    float_cast_overflow({from: Type, to: Type}, value) => {
        let message = format!("{} is outside the range of representable values of type {to}", from.show(value));
        Some(Fault::new("float-cast-overflow", message).with(Operands { left: Some(from.show(value)), ..typed(to) }))
    };
    load_invalid_value({ty: Type}, value) => {
        let check = if ["bool", "_Bool"].iter().any(|name| ty.to_string().contains(&format!("{name}'"))) { "bool" } else { "enum" };
        let message = format!("load of value {}, which is not a valid value for type {ty}", ty.show(value));
        Some(Fault::new(check, message).with(unary(ty, value)))
    };
    implicit_conversion({from: Type, to: Type, kind: u8}, before, after) => Some(conversion(from, to, kind, before, after));
    invalid_builtin({kind: u8}) => Some(Fault::new("builtin", match kind {
        0 => "passing zero to ctz(), which is not a valid argument",
        1 => "passing zero to clz(), which is not a valid argument",
        _ => "assumption is violated during execution",
    }.into()));
    nonnull_arg({_declared_at: Location, number: u32}) => Some(null_argument("nonnull-attribute", number));
    nullability_arg({_declared_at: Location, number: u32}) => Some(null_argument("nullability-arg", number));
    pointer_overflow({}, base, result) => {
        // An accessor's step to before its container is reported with the access.
        (!crate::missing_elements::is_watched(result)).then(|| pointer_overflow(base, result))
    };
    function_type_mismatch({ty: Type}, function) => Some(wrong_function(ty, function));
    function_type_mismatch_v1({ty: Type}, function, actual, expected) => {
        (!classes::is_same_type(actual, expected)).then(|| wrong_function(ty, function))
    };
    dynamic_type_cache_miss({ty: Type, type_info: u64, how: u8}, pointer, hash) => {
        // The check for null has spoken already.
        (pointer != 0 && !classes::is_instance(pointer, type_info, hash)).then(|| {
            let used = USES.get(usize::from(how)).unwrap_or(&"use of");
            let message = format!("{used} address {pointer:#014x} which does not point to an object of type {ty}");
            let fault = Fault::new("vptr", message).with(Operands { actual_type: classes::class_of(pointer), ..typed(ty) });
            fault.foreseeing(crash_at(program::word(pointer).unwrap_or(0)))
        })
    };
}

/// For these the location of the `return` comes apart from the record, which has that of the declaration.
macro_rules! null_returns {
    ($($name:literal $check:literal $may_go_on:literal;)+) => {
        export! {$(
            fn ["__ubsan_handle_", $name](_record: u64, place: u64) {
                let message = "null pointer returned from function declared to never return null";
                handle(place, $may_go_on, || Some(Fault::new($check, message.into())));
            }
        )+}
    };
}

null_returns! {
    "nonnull_return_v1" "returns-nonnull-attribute" true;
    "nonnull_return_v1_abort" "returns-nonnull-attribute" false;
    "nullability_return_v1" "nullability-return" true;
    "nullability_return_v1_abort" "nullability-return" false;
}

/// This check passes no record, so each failure goes to the session, which knows a repeat.
fn local_bounds(may_go_on: bool) {
    let mut nowhere = Location { file: 0, line: 0, column: 0 };
    handle(&raw mut nowhere as u64, may_go_on, || Some(Fault::new("local-bounds", "access out of bounds".into())));
}

export! {
    fn __ubsan_handle_local_out_of_bounds() {
        local_bounds(true);
    }

    fn __ubsan_handle_local_out_of_bounds_abort() {
        local_bounds(false);
    }

    fn __ubsan_handle_builtin_unreachable(record: u64) {
        handle(record, false, || Some(Fault::new("unreachable", "execution reached an unreachable program point".into())));
    }

    fn __ubsan_handle_missing_return(record: u64) {
        let message = "execution reached the end of a value-returning function without returning a value";
        handle(record, false, || Some(Fault::new("return", message.into())));
    }
}
