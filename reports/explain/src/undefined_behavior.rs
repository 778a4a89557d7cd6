//! UBSan's checks in plain words.

use crate::subject::Subject;
use crate::text::{a, clip, count};
use vakt_finding::Operands;

pub(super) struct Check {
    /// As `-fsanitize=` takes them.
    names: &'static [&'static str],
    /// Follows the function's name.
    did: &'static str,
    /// Stands under the source.
    pub label: &'static str,
    pub likely: Option<&'static str>,
}

const fn row(names: &'static [&'static str], did: &'static str, label: &'static str, likely: &'static str) -> Check {
    Check { names, did, label, likely: if likely.is_empty() { None } else { Some(likely) } }
}

const CHECKS: &[Check] = &[
    row(
        &["signed-integer-overflow"],
        "computed a number that does not fit in its type",
        "this overflows",
        "the type is too narrow for these values. Use a wider one, or test the operands first.",
    ),
    row(&["unsigned-integer-overflow"], "computed an unsigned number that wrapped around", "this wraps around", ""),
    row(
        &["integer-divide-by-zero", "float-divide-by-zero"],
        "divided by zero",
        "the divisor is 0",
        "a case such as an empty list is not handled. Test the divisor first.",
    ),
    row(
        &["shift-exponent"],
        "shifted by an amount that the type does not allow",
        "this shift has no defined result",
        "the left operand needs a wider type, as in 1ULL << n, or the amount needs a limit.",
    ),
    row(
        &["shift-base", "shift"],
        "shifted a value out of its type's range",
        "this shift has no defined result",
        "the left operand should be unsigned, as in 1u << n.",
    ),
    row(
        &["bounds", "array-bounds", "local-bounds"],
        "used an index outside its array",
        "this index is out of range",
        "the index is wrong, or the array is too small.",
    ),
    row(
        &["alignment"],
        "used a pointer that is not aligned for its type",
        "this address is misaligned",
        "a pointer into a byte buffer was cast to a wider type. Copy the bytes with memcpy instead.",
    ),
    row(
        &["object-size"],
        "used an object that is too small for its type",
        "the object has no room for this",
        "too few bytes were allocated, or the pointer was cast to the wrong type.",
    ),
    row(
        &["vptr"],
        "used an object as a type that it does not have",
        "the object has another type",
        "a cast down to the wrong class. dynamic_cast checks the type, and gives null when it is wrong.",
    ),
    row(
        &["bool"],
        "read a bool that is neither true nor false",
        "this is neither 0 nor 1",
        "the bool was never initialized, or something else wrote over it.",
    ),
    row(
        &["enum"],
        "read an enum whose value is outside its range",
        "this value is out of range",
        "the enum was never initialized, or an integer was cast to it unchecked.",
    ),
    row(
        &["float-cast-overflow"],
        "converted a number to a type that cannot hold it",
        "this does not fit",
        "the value needs a range check before the conversion.",
    ),
    row(
        &["pointer-overflow"],
        "moved a pointer out of the address space, or moved a null pointer",
        "this arithmetic has no defined result",
        "the pointer is null, or the offset is a negative number held in an unsigned type.",
    ),
    row(&["null"], "used a null pointer", "this pointer is null", ""),
    row(
        &["nonnull-attribute", "nullability-arg"],
        "passed null to a function that forbids it",
        "an argument here is null",
        "an empty buffer is held as a null pointer. Functions such as memcpy forbid that even for 0 bytes.",
    ),
    row(
        &["returns-nonnull-attribute", "nullability-return"],
        "returned null, which it promises never to do",
        "this returns null",
        "",
    ),
    row(
        &["return"],
        "reached its end without returning a value",
        "this function needs a return",
        "one path through the function has no return statement. -Wreturn-type shows which.",
    ),
    row(&["unreachable"], "reached code that is marked as unreachable", "this was reached", ""),
    row(
        &["vla-bound"],
        "made an array whose length is not positive",
        "this length is 0 or less",
        "the case of no elements is not handled.",
    ),
    row(
        &["function"],
        "called a function through a pointer of the wrong type",
        "the function has another type",
        "a function pointer was cast. Give the function the parameters that the pointer's type has.",
    ),
    row(
        &["builtin"],
        "gave a built-in function a value that it does not accept",
        "this argument is not allowed",
        "the argument is 0, for which counting leading or trailing zeros has no result.",
    ),
    row(
        &[
            "implicit-conversion",
            "implicit-signed-integer-truncation",
            "implicit-unsigned-integer-truncation",
            "implicit-integer-sign-change",
        ],
        "changed a value by converting it",
        "this conversion changes the value",
        "",
    ),
];

pub(super) fn check(s: &Subject) -> Option<&'static Check> {
    let name = s.finding.check.as_deref()?;
    CHECKS.iter().find(|check| check.names.contains(&name))
}

pub(super) fn sentence(s: &Subject) -> String {
    match (with_values(s), check(s)) {
        (Some(did), _) => format!("{} {did}", s.who()),
        (None, Some(check)) => format!("{} {}", s.who(), check.did),
        (None, None)
            if s.finding
                .message
                .as_ref()
                .is_some_and(|it| it.contains("borrow stack") || it.contains(" through <")) =>
        {
            format!("{} used a pointer in a way that Rust's rules on aliasing forbid{}", s.who(), s.message())
        }
        (None, None) => format!("{} did something that the language leaves undefined{}", s.who(), s.message()),
    }
}

/// Whether the sentence leaves out what the finder's own message says.
pub(super) fn needs_message(s: &Subject) -> bool {
    check(s).is_some() && with_values(s).is_none()
}

/// The length in a type such as `int [4]`.
pub(super) fn array_length(s: &Subject) -> Option<u64> {
    let (_, bounds) = s.finding.operands.as_ref()?.type_name.as_deref()?.split_once('[')?;
    bounds.split(']').next()?.parse().ok()
}

fn with_values(s: &Subject) -> Option<String> {
    let Operands { left, operator, right, type_name, actual_type, alignment, .. } = s.finding.operands.clone()?;
    let type_name = type_name.map(|name| clip(&name, 40));
    Some(match s.finding.check.as_deref()? {
        "signed-integer-overflow" | "unsigned-integer-overflow" | "shift-base" => match right {
            Some(right) if operator.as_deref() == Some("<<") && left.as_deref()?.starts_with('-') => {
                format!("computed {} << {right}, but a negative number may not be shifted left", left?)
            }
            Some(right) => {
                format!("computed {} {} {right}, which does not fit in {}", left?, operator?, a(&type_name?))
            }
            None => format!("negated {}, and the result does not fit in {}", left?, a(&type_name?)),
        },
        "shift-exponent" => match right? {
            amount if amount.starts_with('-') => format!("shifted by a negative amount, {amount}"),
            amount => format!("shifted {} by {amount} bits, which is its whole width or more", a(&type_name?)),
        },
        "bounds" | "array-bounds" => {
            let (index, length) = (left?, count(array_length(s)?, "element"));
            match s.name() {
                Some(name) => format!("used {name}[{index}], but {name} has only {length}"),
                None => format!("used index {index} of an array that has only {length}"),
            }
        }
        "alignment" => format!("used {} at an address that is not a multiple of {}", a(&type_name?), alignment?),
        "vptr" => format!("used {} as if it were {}", a(&clip(&actual_type?, 40)), a(&type_name?)),
        "bool" => format!("read a bool that holds {}, which is neither true nor false", left?),
        "enum" => format!("read {} that holds {}, which is outside its range", a(&type_name?), left?),
        "float-cast-overflow" => format!("converted {} to {}, which cannot hold it", left?, a(&type_name?)),
        "vla-bound" => format!("made an array of length {}", left?),
        _ => return None,
    })
}
