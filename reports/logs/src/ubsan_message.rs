//! The sentences in which UBSan tells of a failed check. The kernels' handlers use nearly the same.

use crate::pattern::{Pattern, number};
use crate::report::Report;
use regex_automata::Input;
use vakt_finding::{Address, Kind, Operands};

/// Words in a message, the name that `-fsanitize=` takes for its check, and where the message has the operands.
const CHECKS: &[(&str, &str, &str)] = &[
    ("null pointer of type", "null", "of type '(?<type>[^']*)'"),
    ("unsigned integer overflow", "unsigned-integer-overflow", ARITHMETIC),
    ("signed integer overflow", "signed-integer-overflow", ARITHMETIC),
    ("negation of", "signed-integer-overflow", r"of (?<left>\S+) cannot be represented in type '(?<type>[^']*)'"),
    ("division of", "signed-integer-overflow", r"of (?<left>\S+) by (?<right>\S+) cannot .*? type '(?<type>[^']*)'"),
    ("division by zero", "integer-divide-by-zero", ""),
    ("shift exponent", "shift-exponent", r"exponent (?<right>\S+) is (?:too large for \S+ type '(?<type>[^']*)')?"),
    ("left shift of negative", "shift-base", r"value (?<left>-\d+)"),
    ("left shift of", "shift-base", r"of (?<left>\S+) by (?<right>\S+) places .*? type '(?<type>[^']*)'"),
    ("out of bounds for type", "bounds", r"index (?<left>\S+) out of bounds for type '(?<type>[^']*)'"),
    ("is out of range for type", "bounds", r"index (?<left>\S+) is out of range for type '(?<type>[^']*)'"),
    ("misaligned address", "alignment", r"(?<at>0x\w+) for type '(?<type>[^']*)'.*? requires (?<alignment>\d+)"),
    ("assumption of", "alignment", r"of (?<alignment>\d+) byte"),
    ("with insufficient space", "object-size", r"(?<at>0x\w+) with .*? type '(?<type>[^']*)'"),
    ("not a valid value for type", "enum", r"value (?<left>[^,]*), .*? type '(?<type>[^']*)'"),
    ("range of representable values", "float-cast-overflow", r"(?<left>\S+) is outside .*? type '(?<type>[^']*)'"),
    ("variable length array bound", "vla-bound", r"value (?<left>-?\d+)"),
    ("null pointer passed as argument", "nonnull-attribute", r"argument (?<left>\d+)"),
    ("null pointer returned from", "returns-nonnull-attribute", ""),
    ("passing zero to", "builtin", ""),
    ("assumption is violated", "builtin", ""),
    ("applying zero offset", "pointer-overflow", ""),
    ("applying non-zero offset", "pointer-overflow", ""),
    ("overflowed to", "pointer-overflow", ""),
    ("does not point to an object of type", "vptr", r"(?<at>0x\w+) which .*? type '(?<type>[^']*)'"),
    ("incorrect function type", "function", "function type '(?<type>[^']*)'"),
    ("end of a value-returning function", "return", ""),
    ("unreachable program point", "unreachable", ""),
    ("__builtin_unreachable", "unreachable", ""),
    ("implicit conversion from", "implicit-conversion", CONVERSION),
    ("control flow integrity check", "cfi", "for type '(?<type>[^']*)'"),
    ("invalid ObjC cast", "objc-cast", ""),
];

const ARITHMETIC: &str = r": (?<left>\S+) (?<operator>\S) (?<right>\S+) cannot be represented in type '(?<type>[^']*)'";
const CONVERSION: &str =
    r"type '(?<actual>[^']*)'.*? of value (?<left>\S+) .*? to type '(?<type>[^']*)'.*? value to (?<right>\S+)";

/// Gives the report the message's kind, check and operands. False if the message is of no known check.
pub fn read(report: &mut Report, message: &str) -> bool {
    let known = CHECKS.iter().filter_map(|check| Some((message.find(check.0)?, check))).min_by_key(|&(at, _)| at);
    let Some((_, &(_, check, operands))) = known else { return false };
    read_operands(report, message, operands);
    if check == "null" {
        report.name(Kind::NullDereference, check);
        report.set_access(message.split(' ').next().unwrap_or_default(), None, None);
        report.access().type_name = report.finding.operands.take().and_then(|operands| operands.type_name);
    } else {
        report.name(Kind::UndefinedBehavior, check);
        report.finding.check = Some(refine(check, message).to_owned());
    }
    true
}

/// Tells apart the checks that share their words.
fn refine(check: &'static str, message: &str) -> &'static str {
    let widths: Vec<u64> = message.split("-bit").filter_map(|text| number(text.rsplit('(').next()?)).collect();
    match (check, widths.as_slice()) {
        ("enum", _) if ["bool'", "_Bool'", "BOOL'"].iter().any(|name| message.contains(name)) => "bool",
        ("signed-integer-overflow", _) if message.contains("type 'unsigned") => "unsigned-integer-overflow",
        ("shift-base", _) if message.contains("type 'unsigned") => "unsigned-shift-base",
        ("implicit-conversion", [from, to]) if to >= from => "implicit-integer-sign-change",
        ("implicit-conversion", [_, _]) if message.contains(", signed)") => "implicit-signed-integer-truncation",
        ("implicit-conversion", [_, _]) => "implicit-unsigned-integer-truncation",
        _ => check,
    }
}

fn read_operands(report: &mut Report, message: &str, pattern: &str) {
    if pattern.is_empty() {
        return;
    }
    let captures = Pattern::new(pattern).captures(Input::new(message));
    let group = |name: &str| message.get(captures.get_group_by_name(name)?.range());
    let string = |name: &str| group(name).map(str::to_owned);
    let implied = [("negation of", "-"), ("division of", "/"), ("left shift of", "<<")];
    let implied =
        implied.iter().find(|(words, _)| message.starts_with(words)).map(|&(_, operator)| operator.to_owned());
    report.address = group("at").and_then(number).map(Address);
    report.finding.operands = captures.is_match().then(|| Operands {
        left: string("left"),
        operator: string("operator").or(implied),
        right: string("right"),
        type_name: string("type"),
        actual_type: string("actual"),
        alignment: group("alignment").and_then(number),
        ..Operands::default()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pattern_finds_operands_in_an_empty_message() {
        for (_, _, pattern) in CHECKS.iter().filter(|check| !check.2.is_empty()) {
            assert!(!Pattern::new(pattern).captures(Input::new("")).is_match(), "{pattern}");
        }
    }
}
