//! Guesses at why a value was never set.

use super::context::Context;
use crate::expression::Declaration;
use crate::site::Site;
use crate::subject::Subject;
use crate::text::grouped;
use vakt_finding::{Creation, Storage, Use};

pub(super) fn uninitialized(s: &Subject, context: &Context) -> Option<String> {
    if s.object.padding {
        return Some(
            "every member is set, but the gaps between them are not. Clear the whole struct first, with memset.".into(),
        );
    }
    let created = s.finding.undefined.as_ref().and_then(|undefined| undefined.created);
    let created = created.or(s.is_heap().then_some(Creation::Heap));
    let origin = if s.finding.origin.is_empty() { s.allocated } else { Site::of(&s.finding.origin) };
    // Optimised code leaves no trace of a frame that has returned, so its variables only seem never to have been set.
    let may_be_capture = created != Some(Creation::Heap) && s.object.name.is_none();
    if may_be_capture && (s.site.is_in_lambda() && context.captures("&") || s.site.calls_callable()) {
        return Some(
            "a lambda captured a variable by reference, and was called after it had ended. Capture it by value.".into(),
        );
    }
    if s.finding.check.as_deref() == Some("kernel-infoleak") {
        return Some(
            "a member or the padding of a struct is not set. Clear the whole of it first, with memset.".into(),
        );
    }
    match (s.name(), s.declaration()) {
        (Some(name), Some(Declaration::Parameter)) => {
            return Some(format!("the caller passed a value that was never set as {name}."));
        }
        (Some(name), Some(Declaration::Initialized)) if s.object.member.is_none() && s.object.index.is_none() => {
            return Some(format!("{name} was copied or worked out from a value that was never set."));
        }
        _ => {}
    }
    if s.used_as() == Some(Use::SyscallBuffer)
        && s.object.member.is_none()
        && let Some(filled @ 1..) = s.object.offset
    {
        return Some(format!(
            "only the first {} bytes were filled in. Pass that length, or clear the rest.",
            grouped(filled as u64)
        ));
    }
    Some(match (s.path(), created, origin.callee().as_deref()) {
        (Some(path), None, _) if s.lacks_origin() && s.is_part_of_variable() => {
            format!("{path} was never set, or was set from something that was not.")
        }
        (Some(name), ..) if s.undefined_pointer().as_ref() == Some(&name) => {
            format!(
                "declaring a pointer makes no object. Give {name} the address of a variable or of a new block first."
            )
        }
        (Some(path), ..) if s.object.member.is_some() || s.object.index.is_some() => {
            let reason = match origin.callee().as_deref() {
                Some("malloc") => " malloc does not clear memory; calloc does.",
                Some("realloc") => " realloc does not clear the part that it adds.",
                Some("operator new") => " Give the member one in the class or its constructor.",
                Some("operator new[]") => " `new T[n]()` clears the array.",
                _ => "",
            };
            format!("{path} needs a value before this point.{reason}")
        }
        (Some(name), ..) if s.storage() == Some(Storage::Stack) => match s.type_name() {
            Some(type_name) if is_number(&type_name) => {
                format!("{name} needs a starting value, as in `{type_name} {name} = 0;`")
            }
            _ => format!("{name} needs a starting value."),
        },
        (_, Some(Creation::Heap), Some("malloc")) => {
            "part of the block is read before it is set. malloc does not clear memory; calloc does.".into()
        }
        (_, Some(Creation::Heap), Some("realloc")) => {
            "the part that realloc added is read before it is set. realloc does not clear it.".into()
        }
        (_, Some(Creation::Heap), Some("operator new")) => match s.type_name().filter(|it| is_number(it)) {
            Some(number) => format!("`new {number}` gives it no value. `new {number}()` makes it 0."),
            None => "a constructor leaves a member unset. Give each member a starting value.".into(),
        },
        (_, Some(Creation::Heap), Some("operator new[]")) => {
            "an element is read before it is set. `new T[n]()` clears the array.".into()
        }
        (_, Some(Creation::Stack), _) => {
            format!("a variable in {} gets a value on some paths only, or on none.", origin.function()?)
        }
        _ => return None,
    })
}

fn is_number(type_name: &str) -> bool {
    const WORDS: &[&str] = &["int", "long", "short", "char", "unsigned", "signed", "float", "double", "size_t"];
    type_name.split(' ').all(|word| WORDS.contains(&word) || (word.contains("int") && word.ends_with("_t")))
}
