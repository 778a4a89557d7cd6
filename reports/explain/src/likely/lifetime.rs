//! Guesses at why memory was used after it had ended.

use super::context::Context;
use crate::site::{Site, is_smart_pointer};
use crate::subject::{Ending, Subject};
use vakt_finding::{Kind, Op};

pub(super) fn use_after_free(s: &Subject, context: &Context) -> String {
    let follows_link = s.line().is_some_and(|line| line.words().windows(2).any(|two| two == ["->", "next"]));
    let is_range_loop =
        s.line().is_some_and(|line| line.words().first() == Some(&"for") && line.words().contains(&":"));
    match s.ending() {
        _ if s.site.is_in_lambda() && s.object.member.is_some() && context.captures("this") => {
            "the lambda captured `this`, and was called after that object had ended. Let it share the object, or remove \
             the lambda when the object ends."
                .into()
        }
        Ending::Owner(class) if is_smart_pointer(&class) && is_destroyed_by(s, &class) => {
            format!("the object has two owners, as when two {class}s are made from one raw pointer. Both destroy it.")
        }
        Ending::Owner(class) if class == "std::function" && s.site.is_in_lambda() => {
            "the std::function was replaced or destroyed while its lambda ran, and the captures went with it. Call a \
             copy of it."
                .into()
        }
        Ending::Grew(class) if is_range_loop => format!(
            "the loop adds to the {class} that it goes through, and growing moves the elements. Loop by index, or \
             collect the new elements elsewhere."
        ),
        Ending::Owner(_) if s.freed.callee().is_some_and(|callee| callee.ends_with("::erase")) => {
            "erase ends the iterator that it is given. Go on with the one that it returns: `it = items.erase(it)`.".into()
        }
        Ending::Owner(class) if s.allocated.is_same_line(&s.freed) => format!(
            "the {class} is a temporary, which is destroyed at the end of its own statement. Keep it in a variable."
        ),
        Ending::Freed if !s.freed.calls_allocator() => {
            format!("{} ends the object, which must not be used after that.", s.freed.callee().unwrap_or_default())
        }
        Ending::Grew(class) => format!(
            "{} was taken before the {class} grew, and growing moves the elements. Keep an index instead, or take it \
             again afterwards.",
            s.alias().unwrap_or("a pointer, reference or iterator")
        ),
        Ending::Reallocated => format!(
            "{} still points into the old block. After realloc, only the pointer that it returns is valid; keep an \
             offset, and add it to that.",
            s.alias().unwrap_or("a pointer")
        ),
        Ending::Owner(class) => {
            let alias = s.alias().filter(|&name| name != "this").unwrap_or("a pointer, reference or iterator");
            format!("{alias} outlived the memory that the {class} owned.")
        }
        Ending::Dropped if s.allocated.is_same_line(&s.freed) => {
            "the value is a temporary, which is dropped at the end of its own statement. Keep it in a variable.".into()
        }
        Ending::Destroyed => "a pointer or reference outlived its object, whose memory was kept.".into(),
        Ending::Dropped => "a raw pointer outlived the value that it was taken from.".into(),
        ending if follows_link && s.access.op == Some(Op::Read) && s.freed.function() == s.site.function() => {
            format!("the link is read from a node that was just {}. Save the next pointer first.", ending.verb())
        }
        Ending::Deleted if s.freed.is_in_destructor() => "the object that owned this memory was destroyed, while a copy of it or of its pointer lived on. If the class is \
             copied, give it a copy constructor and assignment."
            .into(),
        Ending::Deleted => "the delete comes too early. It ends the object, but every pointer to it keeps the old \
                            address. Delete after the last use, or let a std::unique_ptr own the object."
            .into(),
        Ending::Freed => "the free comes too early. It ends the block, but every pointer to it keeps the old address. \
                          Free after the last use."
            .into(),
    }
}

/// Whether the access is part of a destructor that such a smart pointer called.
fn is_destroyed_by(s: &Subject, class: &str) -> bool {
    let destroyer = if s.site.is_in_destructor() { Site::of(s.site.callers) } else { s.site };
    destroyer.class().as_deref() == Some(class) && (s.site.is_in_destructor() || s.site.passes_through(&["::~"]))
}

pub(super) fn local_is_gone(s: &Subject, context: &Context) -> String {
    let name = s.name().unwrap_or_else(|| "the variable".into());
    match s.finding.kind {
        _ if s.site.is_in_lambda() && context.captures("&") => {
            format!("the lambda captured {name} by reference, and was called after it had ended. Capture it by value.")
        }
        Kind::StackUseAfterReturn => format!(
            "a function returned or stored the address of its own local variable{}. Return the value itself, or let \
             the caller provide the memory.",
            s.pointer().map_or(String::new(), |name| format!(", and {name} still holds it"))
        ),
        _ => format!(
            "a pointer or reference outlived the {{ }} block or the temporary that it points into. Declare {name} further out."
        ),
    }
}
