//! What is known beyond the first sentence and the marked lines, stated flatly.

use crate::expression::{Declaration, Line, Target};
use crate::signal;
use crate::site::{Site, describe};
use crate::subject::{Position, Subject, thread_name};
use crate::summary::amount;
use crate::text::{a, count, grouped};
use crate::undefined_behavior;
use vakt_finding::{Kind, LeakClass, Op, Storage, Use};

pub(super) fn facts(s: &Subject, has_picture: bool) -> Vec<String> {
    let mut facts = Vec::new();
    match s.finding.kind {
        Kind::NullDereference => facts.extend(near_null(s).filter(|_| s.object.container.is_none())),
        Kind::WildAccess if s.object.literal.is_some() || s.object.name.is_some() => {}
        Kind::WildAccess => facts.extend(s.address().map(|address| format!("The address was {address:#x}."))),
        Kind::Leak if s.is_thread_record() => {
            facts.push("The memory is the C library's own record of a thread, which it frees after a join.".to_owned());
        }
        Kind::Leak => facts.extend(leak(s)),
        Kind::Overlap => facts.extend(overlap(s)),
        Kind::UndefinedBehavior if undefined_behavior::needs_message(s) => {
            facts.extend(s.finding.message.as_ref().map(|message| format!("The check says: {message}")));
        }
        Kind::UndefinedBehavior | Kind::FatalSignal | Kind::StackOverflow | Kind::BadAllocation => {}
        _ => facts.extend(object(s, has_picture)),
    }
    let is_abort = s.finding.signal.as_ref().is_some_and(|signal| signal.name == "SIGABRT");
    if is_abort && matches!(s.finding.kind, Kind::FatalSignal | Kind::DoubleFree | Kind::BadFree) {
        facts.extend(s.finding.message.as_ref().map(|message| format!("The message was: {message}")));
    }
    if s.object.index_inferred
        && let Some(array) = s.array()
    {
        let access = s.by_op(["read", "write", "access", "access"]);
        facts.push(format!(
            "Elements are counted as {} each, the size of the {access}.",
            count(array.element_size, "byte")
        ));
    }
    if let Some(call) = &s.finding.syscall
        && let Some(parameter) = &call.parameter
    {
        let verb = if s.used_as() == Some(Use::SyscallArgument) { "is" } else { "is reached through" };
        let it = if s.used_as() == Some(Use::SyscallArgument) { "The value" } else { "The memory" };
        facts.push(format!("{it} {verb} the argument `{parameter}` of {}.", call.name));
    }
    facts.extend(numbers(s));
    facts.extend(threads(s));
    let told_in_summary = s.finding.kind == Kind::FatalSignal && signal::cause(s).is_none();
    facts.extend(s.finding.signal.as_ref().filter(|_| !told_in_summary).map(signal::stopped_by));
    if let Some(times @ 2..) = s.finding.count {
        facts.push(format!("This was found {} times.", grouped(times)));
    }
    facts
}

/// Background that a reader needs once, however many such reports follow.
pub(super) fn lesson(s: &Subject) -> Option<&'static str> {
    match s.finding.kind {
        Kind::UninitializedValue if s.finding.check.is_some() || s.finding.tool.as_deref() == Some("Miri") => None,
        Kind::UninitializedValue if matches!(s.used_as(), None | Some(Use::Branch | Use::Address)) => Some(
            "Copying an uninitialized value, or adding to it, is not reported; the result is just as unknown. \
             The report comes when the value first changes what the program does.",
        ),
        Kind::DataRace => Some("Nothing orders the two accesses, so the result depends on timing."),
        Kind::LockOrder => {
            Some("If two threads do this at once, each waits for ever for the lock that the other holds.")
        }
        _ => None,
    }
}

/// Says in words what the source and the picture could not show.
fn object(s: &Subject, has_picture: bool) -> Option<String> {
    let declared = s.object.declared.as_ref();
    let identity =
        s.object.name.as_ref().filter(|_| declared.is_none_or(|frame| frame.source.is_none())).and_then(|name| {
            let what = match (s.storage()?, s.owner()) {
                (Storage::Stack, Some(owner)) => format!("a local variable of {owner}"),
                (Storage::Stack, None) => "a local variable".to_owned(),
                (Storage::Global, _) => "a global variable".to_owned(),
                (Storage::Heap, _) => return None,
            };
            let place = match declared.map(|frame| (frame.file_name(), frame.line)) {
                Some((Some(file), Some(line))) if s.storage() == Some(Storage::Global) => {
                    format!(", declared at {file}:{line}")
                }
                Some((_, Some(line))) => format!(", declared on line {line}"),
                _ => String::new(),
            };
            Some(format!("{name} is {what}{place}."))
        });
    let pool = || s.object.pool.as_ref().map(|pool| format!("The block belongs to {pool}."));
    let extent = match (s.object.size, s.object.offset, s.access.op) {
        (_, Some(0), _) if s.position() == Position::Inside => None,
        // The size is that of the elements, and the container may have room for more.
        _ if s.object.container_address.is_some() => None,
        (Some(size), Some(offset), Some(op)) if !has_picture && s.finding.kind != Kind::DataRace => {
            let access = if op == Op::Write { "write" } else { "read" };
            let it = if identity.is_some() { "It" } else { "The object" };
            Some(format!("{it} has {}; the {access} began at byte {offset}.", count(size, "byte")))
        }
        _ => None,
    };
    let is_gone = s.object.freed && s.finding.kind == Kind::HeapBufferOverflow && s.position() != Position::Inside;
    let gone = is_gone.then(|| "The block had also been freed.".to_owned());
    let sentences: Vec<String> = [identity.or_else(pool), extent, gone].into_iter().flatten().collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// The values that went into a bad index, size or division.
fn numbers(s: &Subject) -> Option<String> {
    let target = match s.finding.kind {
        _ if s.finding.syscall.is_some() => return None,
        // Its argument is the value that is stored, and has no part in the address.
        _ if s.site.callee().as_deref() == Some("ptr::write") => return None,
        Kind::HeapBufferOverflow | Kind::StackBufferOverflow | Kind::GlobalBufferOverflow | Kind::WildAccess => {
            s.target()
        }
        Kind::BadAllocation | Kind::Overlap => Target::Call(s.site.callee()),
        Kind::FatalSignal if signal::code(s.finding) == Some("FPE_INTDIV") => Target::Statement,
        _ => return None,
    };
    let line = s.line()?;
    let words = line.expression(&target).map_or_else(|| line.words(), |text| Line::new(text, None).words());
    let used = s
        .finding
        .variables
        .iter()
        .filter(|variable| words.contains(&variable.name.as_str()) && variable.value.parse::<i128>().is_ok());
    let mut values: Vec<String> =
        used.take(4).map(|variable| format!("{} was {}", variable.name, variable.value)).collect();
    let last = values.pop()?;
    let first = if values.is_empty() { String::new() } else { values.join(", ") + " and " };
    Some(format!("At that moment, {first}{last}."))
}

fn near_null(s: &Subject) -> Option<String> {
    let distance = count(s.address().filter(|&address| address > 0)?, "byte");
    let object = s.type_name().map_or("an object".to_owned(), |name| a(&name));
    Some(match &s.object.member {
        Some(member) => format!("The access is to {member}, a member {distance} into {object} at null."),
        None => format!("The access is to a member or element {distance} into {object} at null."),
    })
}

fn leak(s: &Subject) -> Vec<String> {
    let Some(leak) = &s.finding.leak else { return Vec::new() };
    let it = if leak.blocks.is_some_and(|blocks| blocks > 1) { "them" } else { "it" };
    let mut facts = vec![match leak.class {
        LeakClass::Definite => crate::loss::cycle(leak).unwrap_or_else(|| match leak.indirect_bytes {
            // What leaked with it may point back.
            Some(1..) => format!("No variable leads to {it} any more, so nothing can free {it} now."),
            _ => format!("No pointer to {it} is left, so nothing can free {it} now."),
        }),
        LeakClass::Indirect => format!("The only pointers to {it} are in other blocks that leaked."),
        LeakClass::Possible => {
            format!("The program can still reach {it}, but only by way of a pointer into the middle of a block.")
        }
        LeakClass::Reachable => format!(
            "The program still had a pointer to {it}, and the system takes all memory back at exit. \
             This is harmless unless the amount keeps growing."
        ),
    }];
    if leak.indirect_bytes.is_some_and(|bytes| bytes > 0) {
        let amount = amount(leak.indirect_bytes, leak.indirect_blocks);
        facts.push(format!("Another {amount} leaked with {it}, having no other owner."));
    }
    facts
}

fn overlap(s: &Subject) -> Option<String> {
    let overlap = s.finding.overlap.as_ref()?;
    let (to, from) = (overlap.destination?.0, overlap.source?.0);
    let start = match to.abs_diff(from) {
        0 => "The destination and the source are the same address".to_owned(),
        gap => format!(
            "The destination starts {} {} the source",
            count(gap, "byte"),
            if to > from { "after" } else { "before" }
        ),
    };
    Some(match overlap.source_size.or(overlap.destination_size) {
        Some(size) => format!("{start}, and the copy is {} long.", count(size, "byte")),
        None => format!("{start}."),
    })
}

fn threads(s: &Subject) -> Vec<String> {
    let in_labels =
        matches!(s.finding.kind, Kind::HeapUseAfterFree | Kind::DoubleFree | Kind::DataRace | Kind::LockOrder);
    let own = s.finding.thread.as_ref().filter(|_| !in_labels).and_then(thread_name);
    let starts = [&s.finding.thread, &s.finding.other_thread].into_iter().flatten().filter_map(|thread| {
        let (name, frame) = (thread_name(thread)?, Site::of(&thread.created).frame?);
        Some(format!("{}{} was started in {}.", name[..1].to_uppercase(), &name[1..], describe(frame)))
    });
    own.map(|name| format!("This happened in {name}.")).into_iter().chain(starts).collect()
}

/// What the report lacks, and how to get it.
pub(super) fn missing(s: &Subject, from_log: bool) -> Vec<String> {
    let mut notes = Vec::new();
    let calls = if from_log { "the calls in this log" } else { "these calls" };
    notes.extend(s.site.frame.and_then(|frame| match (&frame.function, &frame.file, frame.line) {
        // It is where the program jumped to.
        (None, None, _) if frame.module.is_none() && s.access.op == Some(Op::Execute) => None,
        _ if frame.is_library() => Some(format!(
            "{calls} are all in libraries. More of the stack{} may reach the program's own code.",
            if from_log { "" } else { " (--num-callers=50)" }
        )),
        (None, None, _) if from_log => {
            Some(format!("{calls} have no names. Give the program with --binary=PATH to get them."))
        }
        (None, None, _) => {
            Some(format!("{calls} have no names. Compile with -g, and do not strip the program, to get them."))
        }
        (_, Some(_), None) if frame.tail_call => Some(format!(
            "{} ended with this call, on one of several lines. Compile with -fno-optimize-sibling-calls to see which.",
            s.who()
        )),
        (_, _, None) if s.is_in_kernel() => {
            Some(format!("{calls} have no line numbers. Give the kernel or its module with --binary=PATH to get them."))
        }
        (_, _, None) if frame.build_id.is_some() => {
            Some(format!("{calls} have no line numbers. Give a build with -g as --binary=PATH to get them."))
        }
        (_, _, None) => Some(format!("{calls} have no line numbers. Compile with -g to get them.")),
        (_, Some(file), _) if frame.source.is_none() && !frame.source_changed => {
            // A log is often from somebody else's program.
            let hint = if from_log { "" } else { " --source-map can say where it is." };
            Some(format!("{file} was not found here, so its lines are not shown.{hint}"))
        }
        _ => None,
    }));
    let is_copy =
        s.lacks_origin() && (s.declaration().is_some_and(|how| how != Declaration::Bare) || s.is_part_of_variable());
    let has_origin = !s.finding.origin.is_empty() || (s.finding.object.is_some() && !is_copy);
    if s.finding.kind == Kind::UninitializedValue && !has_origin {
        notes.push(match s.finding.tool.as_deref() {
            Some("Miri" | "Dr. Memory" | "KMSAN") => "the log does not say where the value came from.".to_owned(),
            Some("MemorySanitizer") => {
                "compile with -fsanitize-memory-track-origins to see where the value came from.".to_owned()
            }
            _ => "where the value came from is not known. --track-origins=yes looks for it.".to_owned(),
        });
    }
    notes.extend(crate::loss::missing(s.finding).filter(|_| !from_log).map(str::to_owned));
    if s.finding.kind == Kind::Leak && s.finding.stack.is_empty() {
        notes.push("run with --leak-check=full to see where the memory was allocated.".to_owned());
    }
    notes
}
