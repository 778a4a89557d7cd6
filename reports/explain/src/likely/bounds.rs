//! Guesses at why an access went past an end.

use super::context::{Context, Lines};
use crate::expression::{Line, Target};
use crate::subject::{Array, Position, Subject};
use vakt_finding::Op;

const STRING_WRITERS: &[&str] =
    &["strcpy", "stpcpy", "strcat", "strncat", "sprintf", "vsprintf", "gets", "scanf", "sscanf", "fscanf", "wcscpy"];
const STRING_READERS: &[&str] = &[
    "strlen", "strcpy", "strcat", "strcmp", "strchr", "strstr", "strdup", "puts", "fputs", "printf", "fprintf",
    "sprintf", "snprintf", "atoi", "strtol",
];
const RANGE_WRITERS: &[&str] =
    &["std::copy", "std::copy_n", "std::copy_if", "std::move", "std::transform", "std::merge"];

pub(super) fn overflow(s: &Subject, context: &Context) -> Option<String> {
    let context = context.near();
    if let Some(guess) = wrong_size(s) {
        return Some(guess);
    }
    let name = s.name().unwrap_or_else(|| if s.is_heap() { "the block" } else { "the array" }.into());
    let past_end = matches!(s.position(), Position::After(_) | Position::Across(_));
    if let Some(callee) = s.finding.syscall.as_ref().map(|call| call.name.clone()).or_else(|| s.site.callee()) {
        return match s.access.op {
            _ if callee == "std::sort"
                && s.line().is_some_and(|line| ["<=", ">="].iter().any(|it| line.words().contains(it))) =>
            {
                Some("the comparison is true for equal elements, which std::sort forbids. Use < or >.".into())
            }
            Some(Op::Write) if past_end && RANGE_WRITERS.contains(&callee.as_str()) => Some(format!(
                "{callee} does not make its destination grow. Resize {name} first, or write through std::back_inserter."
            )),
            _ if !past_end || callee.contains("::") => None,
            Some(Op::Write)
                if callee.ends_with("scanf") && !s.is_heap() && s.type_name().is_some() && s.array().is_none() =>
            {
                Some(format!("a conversion in the format is for a larger type than that of {name}."))
            }
            Some(Op::Write) if callee.ends_with("time_r") => {
                Some(format!("{name} is too small for what {callee} stores."))
            }
            Some(Op::Write) if STRING_WRITERS.contains(&callee.as_str()) => Some(format!(
                "the text, with its closing '\\0', is longer than {name}. {callee} does not know how much room there is."
            )),
            Some(Op::Read) if STRING_READERS.contains(&callee.as_str()) => {
                Some(format!("the text in {name} has no closing '\\0', so {callee} kept reading."))
            }
            _ => Some(format!("the length given to {callee} is more than {name} has room for.")),
        };
    }
    match (s.array().filter(|array| !array.is_in_bounds()), s.position()) {
        (Some(array), _) => Some(bad_index(s, array, &name, context)),
        (None, Position::After(_) | Position::Across(_)) if s.object.member.is_some() && s.is_heap() => {
            Some(format!("the size that was asked for is less than that of a whole {}.", s.type_name()?))
        }
        (None, Position::After(0)) => Some(loop_too_long(s, context).unwrap_or_else(|| {
            format!("an index or a loop goes one step too far, or {name} is one element too small.")
        })),
        (None, Position::Across(_)) => Some(format!("{name} is too small for the type that is used to reach it.")),
        (None, Position::Before(_)) => Some("an index is negative, or a pointer was moved back too far.".into()),
        _ => None,
    }
}

/// Classic slips in the size that an allocation asks for.
fn wrong_size(s: &Subject) -> Option<String> {
    let line = Line::of(s.allocated.frame.filter(|_| s.allocated.calls_allocator())?)?;
    let callee = s.allocated.callee()?;
    let call = line.expression(&Target::Call(Some(callee.clone())))?;
    let words = Line::new(call, None).words();
    let has = |word| words.contains(&word);
    if !matches!(s.position(), Position::After(_) | Position::Across(_)) {
        return None;
    }
    let pointer = line.assigned().unwrap_or("p");
    let measures_pointer = words
        .windows(3)
        .any(|three| matches!(three, ["sizeof", "(", name] | ["sizeof", name, ")"] if *name == pointer));
    if has("strlen") && !has("+") {
        Some("the block has no room for the closing '\\0', which strlen does not count. Add 1 to the size.".into())
    } else if measures_pointer && !has("->") && !has("[") {
        Some(format!(
            "sizeof({pointer}) is the size of the pointer, not of what it points to. Write sizeof(*{pointer})."
        ))
    } else if words.ends_with(&["*", ")", ")"]) && has("sizeof") && s.object.member.is_some() {
        Some("with its *, the type in sizeof is a pointer, not what it points to. Leave the * out.".into())
    } else if let ["new", element, "(", length, ")"] = words[..]
        && s.line()?.subscript(&s.target()).is_some()
    {
        Some(format!("`{call}` makes one {element} with that value. An array is `new {element}[{length}]`."))
    } else if callee == "malloc"
        && words.len() == 4
        && s.site.library.is_empty()
        && s.access.size? > 1
        && s.line()?.subscript(&s.target()).is_some()
        && !has_size_name(words[2])
    {
        Some(format!(
            "malloc counts bytes, not elements. For that many elements, write `malloc({} * sizeof *{pointer})`.",
            words[2]
        ))
    } else {
        None
    }
}

fn has_size_name(word: &str) -> bool {
    ["size", "bytes"].iter().any(|part| word.to_ascii_lowercase().contains(part))
}

fn bad_index(s: &Subject, array: Array, name: &str, context: &Lines) -> String {
    let is_at_end = s.object.container.is_some() && u64::try_from(array.index) == Ok(array.length);
    if let Some(iterator) = s.line().and_then(|line| line.pointer(&s.target()))
        && is_at_end
        && !s.site.has_word("[")
        && !s.site.is_rust()
    {
        return format!("{iterator} is at the end of {name}, where there is no element. Test for end() first.");
    }
    let Some(last) = array.length.checked_sub(1) else {
        if s.object.container_address.is_some() {
            return format!("neither [] nor reserve adds an element. Use push_back, or give {name} a size first.");
        }
        return format!("{name} was given no room for even one element.");
    };
    let valid = format!("valid indexes are 0 to {last}.");
    if array.index == -1 {
        let subscript = s.line().and_then(|line| line.subscript(&s.target()));
        let example = match subscript.map(|text| Line::new(text, None).words()).as_deref() {
            Some([variable, "-", "1"]) => format!("When {variable} is 0, {variable} - 1 is -1."),
            _ => format!("The {valid}"),
        };
        let in_loop =
            context.iter().any(|(_, text)| Line::new(text, None).loop_condition().is_some() && text.contains("--"));
        let cause = if in_loop {
            "a loop that counts down takes one step too many."
        } else {
            "the index went one below 0, or a search gave -1 for \"not found\"."
        };
        return format!("{cause} {example}");
    }
    if array.index < 0 {
        return format!("the index is negative. The {valid}");
    }
    if array.index as u64 > array.length {
        return format!("the index is wrong, or {name} is too small. Its {valid}");
    }
    match loop_too_long(s, context) {
        Some(guess) => format!("{guess} The {valid}"),
        None => format!("the index is one too high. Counting starts at 0, so the {valid}"),
    }
}

/// A loop just above whose `<=` lets the access's own index reach the end.
fn loop_too_long(s: &Subject, context: &Lines) -> Option<String> {
    let index = s.line()?.subscript(&s.target())?;
    let (number, condition) = context.iter().find_map(|(number, text)| {
        let condition = Line::new(text, None).loop_condition()?;
        (Line::new(condition, None).words().first() == Some(&index)).then_some((number, condition))
    })?;
    (Line::new(condition, None).words().get(1) == Some(&"<=")).then(|| {
        format!(
            "the loop on line {number} takes one step too many: `{condition}` should be `{}`.",
            condition.replacen("<=", "<", 1)
        )
    })
}
