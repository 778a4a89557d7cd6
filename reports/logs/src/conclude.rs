//! Draws a finding from a report that has ended. The kind follows the evidence, whatever the tool's title.

use crate::objects::{is_inside, is_null, likeliest};
use crate::report::{Report, Role};
use crate::{families, sanitizer};
use vakt_finding::{self as model, Address, Finding, Frame, Kind, Storage};

pub fn conclude(mut report: Report, death: Option<Report>) -> Finding {
    choose_object(&mut report);
    families::conclude(&mut report);
    let mut finding = report.finding;
    let object = finding.object.as_ref();
    if finding.kind == Kind::BadFree && object.is_some_and(|object| object.freed && object.offset == Some(0)) {
        finding.kind = Kind::DoubleFree;
    }
    if finding.kind == Kind::WildAccess && report.address.is_some_and(is_null) {
        finding.kind = Kind::NullDereference;
    }
    if let Some(death) = death {
        absorb(&mut finding, death);
    }
    if let Some(access) = &mut finding.access {
        access.address = access.address.or(report.address);
    }
    if matches!(finding.kind, Kind::DoubleFree | Kind::BadFree | Kind::AllocDeallocMismatch) {
        describe_release(&mut finding, report.address);
    }
    if finding.kind == Kind::Other {
        name_unknown(&mut finding, &report.title);
    }
    if report.role == Role::Headless {
        finding.notes.push("The log lacks the first lines of this report.".to_owned());
    }
    infer_index(&mut finding);
    tidy(&mut finding);
    finding
}

fn choose_object(report: &mut Report) {
    let Some(mut object) = likeliest(std::mem::take(&mut report.candidates)) else { return };
    if let Some(owner) = report.owner.first().filter(|_| object.storage == Some(Storage::Stack)) {
        let line = object.declared.as_ref().and_then(|place| place.line);
        object.declared = Some(Frame { line, column: None, ..owner.clone() });
    }
    object.declared.take_if(|place| *place == Frame::default());
    report.finding.object = Some(object);
}

/// Adds what a death by signal says about the operation that `finding` reported.
fn absorb(finding: &mut Finding, death: Report) {
    let death = conclude(death, None);
    if death.kind == Kind::StackOverflow && matches!(finding.kind, Kind::WildAccess | Kind::StackUseAfterReturn) {
        finding.kind = death.kind;
    }
    // Valgrind counts all down to the stack pointer as stack, even where a huge frame has moved that past the limit.
    let is_on_stack = finding.object.as_ref().is_some_and(|object| object.storage == Some(Storage::Stack));
    let is_unmapped = death.signal.as_ref().is_some_and(|signal| signal.code.as_deref() == Some("SEGV_MAPERR"));
    if finding.kind == Kind::WildAccess && is_on_stack && is_unmapped {
        finding.kind = Kind::StackOverflow;
    }
    // UBSan gives a line without a function, and the signal's stack may have functions without lines.
    if let [place] = finding.stack.as_slice()
        && place.function.is_none()
        && place.address.is_none()
        && !death.stack.is_empty()
    {
        let mut stack = death.stack;
        let same_line = stack.iter().position(|frame| frame.line.is_some() && frame.line == place.line);
        match same_line.or(stack.iter().position(Frame::is_own)).map(|index| &mut stack[index]) {
            Some(frame) => {
                frame.file = frame.file.take().or(place.file.clone());
                (frame.line, frame.column) = (place.line, place.column);
            }
            None => stack.insert(0, place.clone()),
        }
        finding.stack = stack;
    }
    if let Some(fatal) = death.access.filter(|_| finding.kind == Kind::NullDereference) {
        let access = finding.access.get_or_insert_default();
        access.op = access.op.or(fatal.op);
        access.address = access.address.or(fatal.address);
    }
    finding.signal = death.signal;
    finding.pid = finding.pid.or(death.pid);
}

fn describe_release(finding: &mut Finding, address: Option<Address>) {
    let family = |stack: &[Frame]| match stack.first()?.function.as_deref()? {
        name if name.starts_with("operator new[]") || name.starts_with("operator delete[]") => {
            Some(model::Family::NewArray)
        }
        name if name.starts_with("operator ") => Some(model::Family::New),
        name => ["alloc", "free", "memalign", "strdup"]
            .iter()
            .any(|end| name.ends_with(end))
            .then_some(model::Family::Malloc),
    };
    let release = finding.release.get_or_insert_default();
    release.address = address;
    release.allocated_with = release.allocated_with.or(family(&finding.allocated));
    release.released_with = release.released_with.or(family(&finding.stack));
}

fn name_unknown(finding: &mut Finding, title: &str) {
    if finding.check.is_none() && title.is_empty() {
        finding.notes.push("Too little of this report is in the log to tell what went wrong.".to_owned());
    }
    finding.check.get_or_insert_with(|| if title.is_empty() { "unreadable-report" } else { title }.to_owned());
}

/// Counts elements by the size of the access, when the object and the offset are both whole numbers of them.
fn infer_index(finding: &mut Finding) {
    let is_overflow =
        matches!(finding.kind, Kind::HeapBufferOverflow | Kind::StackBufferOverflow | Kind::GlobalBufferOverflow);
    let step = finding.access.as_ref().and_then(|access| access.size).filter(|size| [1, 2, 4, 8].contains(size));
    let is_range = sanitizer::is_library_range(finding);
    if let (Some(object), Some(step)) = (&mut finding.object, step)
        && let (Some(size), Some(offset)) = (object.size, object.offset)
        && is_overflow
        && !is_range
        && object.literal.is_none()
        && is_inside(object) == Some(false)
        && size > step
        && size.is_multiple_of(step)
        && offset.unsigned_abs().is_multiple_of(step)
    {
        object.index = Some(offset / step.cast_signed());
        object.index_inferred = true;
    }
}

fn tidy(finding: &mut Finding) {
    finding.related.retain(|related| !related.stack.is_empty());
    let mut threads =
        [&mut finding.thread, &mut finding.other_thread, &mut finding.allocated_thread, &mut finding.freed_thread];
    if threads.iter().all(|thread| thread.as_ref().is_none_or(|thread| thread.main)) {
        threads.iter_mut().for_each(|thread| **thread = None);
    }
    for stack in finding.stacks_mut() {
        // An inlined call has its caller's address. So has a recursive one, but that has its name too.
        for index in 1..stack.len() {
            let (inner, outer) = (&stack[index - 1], &stack[index]);
            let is_inlined =
                inner.address.is_some() && inner.address == outer.address && inner.function != outer.function;
            stack[index - 1].inlined |= is_inlined;
        }
    }
}
