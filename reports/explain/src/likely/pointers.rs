//! Guesses at why a pointer is null or wild.

use super::context::{Context, Lines};
use crate::expression::{Line, Target};
use crate::signal;
use crate::subject::Subject;
use crate::text::clip;
use vakt_finding::{Kind, Op, Use};

/// Slips with `scanf` and `printf`, whose arguments the compiler does not hold to their types.
pub(super) fn wrong_argument(s: &Subject) -> Option<String> {
    let callee = s.site.callee()?;
    let is_number = |type_name: &str| !type_name.contains(['*', '[', '&']);
    if s.finding.kind == Kind::UninitializedValue {
        let name = s.holder().filter(|_| s.used_as() == Some(Use::Address) && callee.ends_with("scanf"))?;
        return is_number(&s.type_name()?).then(|| needs_address(&callee, &name));
    }
    let address = s.address()?;
    let numbers = s.finding.variables.iter().filter(|variable| variable.type_name.as_deref().is_some_and(is_number));
    let holds_address =
        |value: &str| value.parse::<i64>().is_ok_and(|it| it as u64 == address || it as u32 as u64 == address);
    let name = &numbers.into_iter().find(|variable| holds_address(&variable.value))?.name;
    match s.access.op? {
        Op::Write if callee.ends_with("scanf") => Some(needs_address(&callee, name)),
        Op::Read if callee.ends_with("printf") => Some(format!("{name} is a number, but the format has %s for it.")),
        _ => None,
    }
}

fn needs_address(callee: &str, name: &str) -> String {
    format!("{callee} needs the address of {name}, not its value. Write `&{name}`.")
}

pub(super) fn null(s: &Subject, context: &Context) -> String {
    if s.access.op == Some(Op::Execute) {
        return "the function pointer was never set. Set it, or test it before the call.".into();
    }
    let variable = |name: &str| s.finding.variables.iter().find(|variable| variable.name == name);
    let is_reference =
        |name: &str| variable(name).and_then(|it| it.type_name.as_ref()).is_some_and(|it| it.ends_with('&'));
    let cause = s.pointer().and_then(|name| last_value(&name, &context.own));
    let (pointer, it) = match s.pointer() {
        Some(name) if s.is_empty_vector() && !s.line().is_some_and(|line| line.words().contains(&"[")) => {
            return format!("{name} has no first or last element while it is empty. Test {name}.empty() first.");
        }
        Some(name) if s.is_empty_vector() => {
            return format!("[] does not add an element. Use push_back, or give {name} a size first.");
        }
        Some(name) if is_reference(&name) => {
            let made = if variable(&name).is_some_and(|it| it.parameter) { "the caller made it" } else { "was made" };
            return format!("{name} is a reference, and {made} by following a null pointer. Test that pointer first.");
        }
        Some(_) if cause.is_some() => return cause.unwrap_or_default(),
        Some(name) if s.object.container.is_some() => {
            return format!("{name} was never given an object, or lost it to std::move or reset.");
        }
        Some(name) if name == "this" => {
            let call = s
                .site
                .callers
                .first()
                .and_then(Line::of)
                .and_then(|line| line.expression(&Target::Call(s.site.function())));
            let cause = call.and_then(|call| last_value(call.split_once("->")?.0, &context.caller));
            let cause = cause.map_or(". Look at its caller.".to_owned(), |cause| format!(": {cause}"));
            return format!("the method was called through a null pointer{cause}");
        }
        Some(name) if variable(&name).is_some_and(|variable| variable.parameter) => {
            return format!(
                "the caller passed a null pointer as {name}. Pass an object's address, or test {name} first."
            );
        }
        Some(name)
            if variable(&name).is_some_and(|it| it.type_name.as_ref().is_some_and(|it| it.starts_with("FILE"))) =>
        {
            return format!("fopen returns null when it cannot open the file. Test {name} before using it.");
        }
        Some(name) if ["next", "prev", "left", "right"].iter().any(|link| name.ends_with(&format!("->{link}"))) => {
            return format!("{name} is null, as at the end of a list or a tree. Test it before following it.");
        }
        Some(name) => (name.clone(), name),
        None => match s.line().and_then(|line| source_of_null(&line.words())) {
            Some(cause) => return format!("{cause}."),
            None => match s.line().and_then(|line| line.before_only_arrow()) {
                Some(call) if call.ends_with(')') && !call.starts_with('(') => {
                    return format!("`{}` gave null. Test its result before following it.", clip(call, 40));
                }
                Some(element) if element.ends_with(']') => {
                    let hint =
                        if s.site.is_in_cpp() { " A map's [] makes a null entry for a key that it lacks." } else { "" };
                    return format!("`{}` is null.{hint}", clip(element, 40));
                }
                _ => ("the pointer".to_owned(), "it".to_owned()),
            },
        },
    };
    format!(
        "{pointer} was never given an object to point to, or it holds the result of a search or an allocation that \
         failed. Look at where {it} was last set."
    )
}

/// Calls that give null, and when.
const GIVE_NULL: &[(&str, &str)] = &[
    ("dynamic_cast", "dynamic_cast gives null when the object has another type"),
    ("dynamic_pointer_cast", "dynamic_pointer_cast gives null when the object has another type"),
    ("lock", "lock() gives null once the object has been destroyed"),
    ("getenv", "getenv gives null when the variable is not set"),
    ("strchr", "strchr gives null when it finds nothing"),
    ("strrchr", "strrchr gives null when it finds nothing"),
    ("strstr", "strstr gives null when it finds nothing"),
    ("strtok", "strtok gives null when no word is left"),
];

fn source_of_null(words: &[&str]) -> Option<&'static str> {
    let is_called = |name: &str| words.windows(2).any(|two| two[0] == name && matches!(two[1], "(" | "<"));
    GIVE_NULL.iter().find(|(name, _)| is_called(name)).map(|&(_, cause)| cause)
}

/// What the nearest line above that changes the pointer did to it, if that makes it null.
fn last_value(name: &str, lines: &Lines) -> Option<String> {
    let change = |(number, text): &(u32, String)| {
        let words = Line::new(text, None).words();
        let has = |part: &[&str]| words.windows(part.len()).any(|window| window == part);
        if has(&["move", "(", name, ")"]) {
            Some(Some(format!("{name} was moved from on line {number}, which left it null.")))
        } else if has(&[name, ".", "reset", "(", ")"]) || has(&[name, ".", "release"]) {
            Some(Some(format!("{name} gave up its object on line {number}.")))
        } else if has(&[name, "="]) {
            Some(
                source_of_null(&words)
                    .map(|cause| format!("{name} was set on line {number}, and {cause}. Test it first.")),
            )
        } else {
            has(&[name, ".", "reset"]).then_some(None)
        }
    };
    lines.iter().skip(1).find_map(change)?
}

pub(super) fn wild(s: &Subject) -> Option<&'static str> {
    let is_text = s.address().is_some_and(|address| {
        address >> 40 != 0 && address.to_le_bytes()[..6].iter().all(|byte| matches!(byte, b' '..=b'~'))
    });
    Some(match (s.access.op, signal::code(s.finding)) {
        (Some(Op::Execute), _) if is_text => {
            "the address is made of text, so a string overflowed a local array and replaced the function's return address."
        }
        _ if is_text => "the address is made of text, so a string overflowed onto this pointer.",
        (Some(Op::Execute), _) => "a function pointer or a return address was overwritten, or never set.",
        (Some(Op::Write), Some("SEGV_ACCERR")) => {
            "the pointer points to a string literal or another constant. To change text, keep it in an array: char s[] = \"...\";"
        }
        (_, Some("SEGV_ACCERR")) => return None,
        _ => "the pointer was never set or was overwritten, an index is far out of range, or the memory was unmapped.",
    })
}
