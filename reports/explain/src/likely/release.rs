//! Guesses at why a block was asked for or given back wrongly.

use crate::site::is_smart_pointer;
use crate::subject::{Ending, Subject, allocator, releaser};
use vakt_finding::{Family, RequestProblem, Storage};

pub(super) fn double_free(s: &Subject) -> String {
    match (s.ending(), Ending::of(&s.site)) {
        _ if s.site.is_in_destructor() && s.site.function() == s.freed.function() => {
            "the object that owns this pointer was copied, and both copies deleted it. Give the class a copy \
             constructor and assignment, or use std::vector or std::unique_ptr."
                .into()
        }
        (Ending::Reallocated, _) => "realloc frees the old block itself. Free only the pointer that it returns.".into(),
        (Ending::Owner(one), Ending::Owner(other)) if is_smart_pointer(&one) && is_smart_pointer(&other) => {
            "two smart pointers were made from one raw pointer, and each deleted it. Make one, and copy or move that."
                .into()
        }
        (Ending::Owner(class), _) | (_, Ending::Owner(class)) => {
            format!("the memory has two owners. What a {class} owns must not be freed by anything else.")
        }
        (Ending::Dropped, _) | (_, Ending::Dropped) => {
            "two values were made to own one allocation, as by from_raw or ptr::read.".into()
        }
        _ if s.site.is_same_line(&s.freed) && is_called_from_two_lines(s) => {
            format!("{} was given the same block twice. One of the two calls to it should go.", s.who())
        }
        _ if s.site.is_same_line(&s.freed) => {
            "this line ran twice for one block, so two pointers to it are each treated as its owner.".into()
        }
        _ if !s.site.calls_allocator() && s.site.callee() == s.freed.callee() => {
            format!("one of the two calls to {} should go.", s.site.callee().unwrap_or_default())
        }
        (_, Ending::Deleted) => "one of the two deletes should go. Each new needs exactly one delete.".into(),
        _ => "one of the two frees should go. Each allocation needs exactly one free.".into(),
    }
}

fn is_called_from_two_lines(s: &Subject) -> bool {
    let callers = s.site.callers.first().zip(s.freed.callers.first());
    callers.is_some_and(|(a, b)| a.is_own() && a.function == b.function && a.line != b.line)
}

pub(super) fn bad_free(s: &Subject) -> Option<String> {
    let releaser = s.releaser();
    if let (Some(Storage::Stack | Storage::Global), Some(class)) = (s.storage(), s.site.smart_pointer()) {
        return Some(format!("the {class} was given the address of a variable. It may own only what came from new."));
    }
    Some(match (s.storage(), s.families()) {
        _ if releaser == "dealloc" => {
            "from_raw, from_raw_parts or dealloc was given another pointer than the one that was allocated.".into()
        }
        (Some(Storage::Heap), (Some(Family::NewArray), Some(Family::New | Family::Malloc))) => {
            "the array came from new[], which keeps a count before the elements. Release it with delete[].".into()
        }
        (Some(Storage::Heap), (Some(Family::New), Some(Family::NewArray))) => {
            "the object came from new. Release it with delete, without the brackets.".into()
        }
        (Some(Storage::Heap), _) => {
            format!("the pointer was moved, as by p++, after the allocation. Keep the original for {releaser}.")
        }
        _ if s.object.literal.is_some() => format!(
            "`=` made the pointer point to the literal. To put text in a block, use strcpy or strdup; otherwise this \
             {releaser} should go."
        ),
        (Some(_), _) => format!("this {releaser} should go. Only memory from malloc or new is released by hand."),
        (None, _) => "the pointer was never initialized or was overwritten, or its block was freed long ago.".into(),
    })
}

pub(super) fn mismatch(s: &Subject) -> Option<String> {
    let release = s.finding.release.as_ref();
    match (s.families(), s.site.smart_pointer()) {
        ((Some(Family::NewArray), Some(Family::New)), Some(class)) => {
            return Some(format!(
                "the {class} is not told that it holds an array. Write `{class}<T[]>`, or use std::vector."
            ));
        }
        ((Some(Family::Malloc), Some(Family::New)), Some(class)) => {
            return Some(format!("the {class} needs a deleter that calls free."));
        }
        _ => {}
    }
    match s.families() {
        (Some(made), Some(released)) if made != released => Some(format!(
            "this should be {}. What comes from {} goes back through {0}.",
            releaser(made),
            allocator(made)
        )),
        (_, Some(Family::New)) if release?.size? < s.object.size? => Some(
            "the object is deleted through a pointer to its base class, which has no virtual destructor. Give the \
             base class one."
                .into(),
        ),
        _ => None,
    }
}

pub(super) fn bad_allocation(s: &Subject) -> Option<&'static str> {
    let request = s.finding.request.as_ref()?;
    match request.problem {
        Some(RequestProblem::ZeroSize) => {
            Some("the case of no bytes needs its own branch. To release a block, call free.")
        }
        Some(RequestProblem::BadAlignment) => {
            Some("the size and the alignment are in each other's places, or the alignment was miscalculated.")
        }
        Some(RequestProblem::SizeNotMultipleOfAlignment) => {
            Some("the size needs rounding up to a multiple of the alignment.")
        }
        _ if (request.size? as i64) < 0 => {
            Some("a subtraction went below 0, or an error result such as -1 was used as the size.")
        }
        _ => Some("the size was miscalculated, or was read from input without a limit."),
    }
}
