//! UndefinedBehaviorSanitizer's one-line reports.

use crate::lexer::{Pattern, Token, number};
use crate::report::{Report, Role, source_place};
use crate::rule::{Rule, add, begin};
use regex_automata::Input;
use vakt_finding::{Address, Frame, Kind, Operands};

pub const RULES: &[Rule] = &[
    begin(r"(?:Line {n}: Char {n})?: runtime error: ", runtime_error),
    add(
        r"0x[0-9a-f]+: note: (?:object is (?:of|base class subobject at offset \d+ within object of) type '([^']*)')?",
        |report, token| {
            if let Some(operands) = &mut report.finding.operands {
                operands.actual_type = token.string(1);
            }
            report.is_whole = true;
        },
    ),
];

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

fn runtime_error(report: &mut Report, token: &Token<'_>) {
    let mut message = token.tail();
    let mut place = place(token.lead());
    // An online judge's form has the file last.
    if let Some(line) = token.small(1) {
        let file = message.split_once(" (").filter(|(_, file)| !file.starts_with("aka"));
        let file = message.strip_suffix(')').and_then(|text| text.rsplit_once(" (")).or(file);
        let file = file.filter(|(_, file)| file.contains('.'));
        message = file.map_or(message, |(text, _)| text);
        let file = file.and_then(|(_, file)| file.split(')').next()).map(str::to_owned);
        place = Frame { file, line: Some(line), column: token.small(2), ..Frame::default() };
    }
    report.finding.tool = Some("UndefinedBehaviorSanitizer".to_owned());
    report.finding.message = Some(message.to_owned());
    report.is_whole = true;
    let known = CHECKS.iter().filter_map(|check| Some((message.find(check.0)?, check))).min_by_key(|&(at, _)| at);
    match known {
        Some((_, &("null pointer of type", _, operands))) => {
            report.name(Kind::NullDereference, "null");
            report.set_access(message.split(' ').next().unwrap_or_default(), None, None);
            read_operands(report, message, operands);
            report.access().type_name = report.finding.operands.take().and_then(|operands| operands.type_name);
        }
        Some((_, &(_, check, operands))) => {
            report.name(Kind::UndefinedBehavior, check);
            report.finding.check = Some(refine(check, message).to_owned());
            read_operands(report, message, operands);
        }
        None if place.column.is_some() && !place.file.as_ref().is_some_and(|file| file.ends_with(".go")) => {
            report.name(Kind::UndefinedBehavior, "runtime error");
        }
        // Other languages say "runtime error" too.
        None => report.remark(Role::Aside),
    }
    report.culprit.extend(Some(place).filter(|place| *place != Frame::default()));
}

/// Reads the `file:line:column` or `(module+0x12)` at the end of the text before a message.
fn place(lead: &str) -> Frame {
    let word = lead.rsplit([' ', '"']).next().unwrap_or_default();
    if word.starts_with('(') {
        return super::frame::parse(word);
    }
    // A folder's name may hold a space, but then the path has a beginning.
    let is_rest_of_path = word.contains(['/', '\\']) && !word.starts_with(['/', '.']) && !word.contains(":\\");
    let path_start = lead.find(":\\").and_then(|at| at.checked_sub(1)).or(lead.starts_with('/').then_some(0));
    let path = path_start.filter(|_| is_rest_of_path).and_then(|start| lead.get(start..)).unwrap_or(word);
    // Output that lacked its newline often ends in dots.
    let place = source_place(path.rsplit("...").next().unwrap_or(path));
    if place.line.is_some() { place } else { Frame::default() }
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
