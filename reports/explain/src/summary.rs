//! The first sentence: what happened, in the program's own names, with no guess in it.

use crate::site::Site;
use crate::subject::{Ending, Position, Subject, allocator};
use crate::text::{a, count, grouped};
use crate::undefined_behavior;
use crate::{found_late, signal};
use vakt_finding::{Creation, Family, Kind, LeakClass, Op, RequestProblem, Storage, Use};

pub(super) fn sentence(s: &Subject) -> String {
    if let Some(damage) = found_late::of(s) {
        return (damage.sentence)(s);
    }
    match s.finding.kind {
        Kind::HeapBufferOverflow | Kind::StackBufferOverflow | Kind::GlobalBufferOverflow => overflow(s),
        _ if s.object.destroyed => use_after_destructor(s),
        Kind::HeapUseAfterFree => use_after_free(s),
        Kind::StackUseAfterReturn => use_after_return(s),
        Kind::StackUseAfterScope => format!("{} {} {} after its scope had ended", s.actor(), touched(s), part(s)),
        Kind::DoubleFree => double_free(s),
        Kind::BadFree => bad_free(s),
        Kind::AllocDeallocMismatch => mismatch(s),
        Kind::BadAllocation => bad_allocation(s),
        Kind::NullDereference if s.access.op == Some(Op::Execute) => {
            format!("{} called a null function pointer", s.who())
        }
        Kind::NullDereference => {
            format!("{} {} a null pointer", s.actor(), s.by_op(["read through", "wrote through", "", "used"]))
        }
        Kind::WildAccess => wild_access(s),
        Kind::StackOverflow => match recursion(s).as_slice() {
            [] => format!("{} ran out of stack", s.who()),
            [only] => format!("{only} called itself until the stack ran out"),
            [first, second, ..] => format!("{first} and {second} called each other until the stack ran out"),
        },
        Kind::UninitializedValue => uninitialized(s),
        Kind::Overlap if s.is_fortified_memmove() => {
            format!("{} called memmove on memory that overlaps, and Valgrind took the call for memcpy", s.who())
        }
        Kind::Overlap => {
            let function = s.finding.overlap.as_ref().and_then(|overlap| overlap.function.clone());
            let function = function.or_else(|| s.site.callee()).unwrap_or_else(|| "a copy".to_owned());
            format!("{} gave {function} a source and a destination that overlap", s.who())
        }
        Kind::Leak => leak(s),
        Kind::DataRace => race(s),
        Kind::LockOrder if s.finding.check.as_deref() == Some("Deadlock") => {
            format!("{} is deadlocked{}", s.who(), s.message())
        }
        Kind::LockOrder => match Site::of(&s.finding.other).function().filter(|other| *other != s.who()) {
            Some(other) => format!("{} and {other} take the same locks in opposite orders", s.who()),
            None => format!("{} takes the same locks in opposite orders", s.who()),
        },
        Kind::ThreadApiMisuse => {
            let callee = s.site.callee().unwrap_or_else(|| "a thread function".to_owned());
            format!("{} misused {callee}{}", s.who(), s.message())
        }
        Kind::UndefinedBehavior => undefined_behavior::sentence(s),
        Kind::FatalSignal => signal::sentence(s),
        Kind::Other => other(s),
    }
}

fn touched(s: &Subject) -> &'static str {
    s.by_op(["read", "wrote to", "jumped to", "accessed"])
}

fn part(s: &Subject) -> String {
    s.path().unwrap_or_else(|| s.thing())
}

fn overflow(s: &Subject) -> String {
    let (actor, thing) = (s.actor(), s.thing());
    let verb = s.by_op(["read", "wrote", "jumped", "reached"]);
    let array = s.array().filter(|array| !array.is_in_bounds() && s.object.literal.is_none());
    // A library function is given a buffer, not an index.
    let is_past_size = s.object.container_address.is_some();
    if let Some(array) = array.filter(|_| s.site.library.is_empty() || is_past_size) {
        let (touched, has) = (touched(s), count(array.length, "element"));
        return match (s.path().zip(s.name()), array.index < 0) {
            (None, _) if is_past_size => {
                format!("{actor} {touched} element {} of a container whose size() is {}", array.index, array.length)
            }
            (Some((path, name)), _) if is_past_size => match array.length {
                0 => format!("{actor} {touched} an element of {name}, but {name} is empty"),
                size => format!("{actor} {touched} {path}, but {name}.size() is {size}"),
            },
            // A container's block may be larger than what it holds.
            (Some((path, name)), false) if s.object.container.is_some() => {
                format!("{actor} {touched} {path}, but {name} has room for only {has}")
            }
            (Some((path, name)), false) => format!("{actor} {touched} {path}, but {name} has only {has}"),
            (Some((path, name)), true) => format!("{actor} {touched} {path}, which is before the start of {name}"),
            (None, false) => format!("{actor} {touched} element {} of an array that has only {has}", array.index),
            (None, true) => format!("{actor} {touched} element {} of an array, before its start", array.index),
        };
    }
    if let (Some(member), None, Some(size), []) = (&s.object.member, s.object.index, s.object.size, s.site.library)
        && s.is_heap()
    {
        let part = s.path().unwrap_or_else(|| format!("{member} in {thing}"));
        return format!("{actor} {} {part}, but the block has only {}", touched(s), count(size, "byte"));
    }
    let sized = match (s.name(), s.object.size) {
        (Some(name), Some(size)) => format!("{name}, which has {}", count(size, "byte")),
        _ => thing.clone(),
    };
    match (s.position(), s.access.size) {
        (Position::Before(distance), _) => {
            format!("{actor} {verb} {} before the start of {}", count(distance, "byte"), s.name().unwrap_or(thing))
        }
        (Position::After(0), _) => format!("{actor} {verb} just past the end of {sized}"),
        (Position::After(distance), _) => format!("{actor} {verb} {} past the end of {sized}", count(distance, "byte")),
        (Position::Across(excess), Some(size)) => {
            let (size, into) = (count(size, "byte"), s.by_op(["from", "to", "in", "in"]));
            format!(
                "{actor} {verb} {size} {into} {}, going {} past its end",
                s.name().unwrap_or(thing),
                grouped(excess)
            )
        }
        _ => format!("{actor} {verb} outside {sized}"),
    }
}

fn use_after_destructor(s: &Subject) -> String {
    let object = s.name().or_else(|| s.object.type_name.as_deref().map(a)).unwrap_or_else(|| s.thing());
    format!("{} read from {object} after its destructor had run", s.actor())
}

fn use_after_free(s: &Subject) -> String {
    let (actor, touched, thing) = (s.actor(), touched(s), s.thing());
    let within = s.by_op(["read from", "wrote to", "jumped into", "accessed"]);
    let gone = match s.ending() {
        Ending::Grew(class) => return format!("{actor} {within} memory that {} gave up when it grew", a(&class)),
        Ending::Reallocated => "that realloc had already replaced".to_owned(),
        Ending::Owner(class) => format!("that its {class} had already freed"),
        ending => format!("that was already {}", ending.verb()),
    };
    match (&s.object.member, s.object.index, s.path()) {
        (_, Some(_), Some(path)) if s.site.library.is_empty() => format!("{actor} {touched} {path} in an array {gone}"),
        (Some(member), None, _) if s.site.library.is_empty() => format!("{actor} {touched} {member} in {thing} {gone}"),
        _ => format!("{actor} {within} {thing} {gone}"),
    }
}

fn use_after_return(s: &Subject) -> String {
    let (actor, touched) = (s.actor(), touched(s));
    match (s.path(), s.owner()) {
        (Some(path), Some(owner)) => {
            format!("{actor} {touched} {path}, a local of {owner}, after {owner} had returned")
        }
        (Some(path), None) => format!("{actor} {touched} {path} after its function had returned"),
        (None, Some(owner)) => format!("{actor} {touched} a local variable of {owner} after {owner} had returned"),
        (None, None) => format!("{actor} {touched} a local variable of a function that had already returned"),
    }
}

fn double_free(s: &Subject) -> String {
    let (first, second) = (s.ending(), Ending::of(&s.site));
    let (who, thing) = (s.who(), s.thing());
    match s.freed.function() {
        _ if second == Ending::Reallocated => format!("{who} called realloc on {thing} that was already freed"),
        _ if first == Ending::Reallocated => format!("{who} freed {thing} that realloc had already replaced"),
        Some(earlier) if earlier != who => {
            format!("{who} {} {thing} that {earlier} had already {}", second.verb(), first.verb())
        }
        _ => format!("{who} {} the same {} twice", second.verb(), s.noun()),
    }
}

/// Whoever gave the memory back.
fn releasing(s: &Subject) -> String {
    s.site.smart_pointer().map_or_else(|| s.who(), |class| format!("{} in {}", a(&class), s.who()))
}

fn bad_free(s: &Subject) -> String {
    let call = format!("{} called {} on", releasing(s), s.releaser());
    match (s.storage(), s.position(), s.object.offset) {
        (Some(Storage::Heap), Position::Inside, Some(offset @ 1..)) => {
            format!("{call} a pointer {} into {}, not on its start", count(offset as u64, "byte"), s.thing())
        }
        (Some(Storage::Heap), Position::Before(distance), _) => {
            format!("{call} a pointer {} before the start of {}", count(distance, "byte"), s.thing())
        }
        (Some(Storage::Heap), Position::After(_), _) => format!("{call} a pointer past the end of {}", s.thing()),
        (Some(Storage::Stack), ..) if s.object.name.is_some() => format!("{call} {}, a local variable", s.thing()),
        (Some(Storage::Global), ..) if s.name().is_some() => format!("{call} {}, a global variable", s.thing()),
        (Some(Storage::Stack | Storage::Global), ..) => format!("{call} {}, which is not on the heap", s.thing()),
        _ => format!("{call} a pointer that does not point to a heap block"),
    }
}

fn mismatch(s: &Subject) -> String {
    let (who, thing) = (releasing(s), s.thing());
    let release = s.finding.release.clone().unwrap_or_default();
    match (s.families(), release.size, s.object.size) {
        ((Some(made), Some(released)), ..) if made != released => {
            let maker = s.allocated.callee().filter(|_| made == Family::Malloc);
            let thing =
                s.name().filter(|_| s.object.element.is_some()).map_or(thing + " that", |name| name + ", which");
            format!("{who} used {} on {thing} came from {}", s.releaser(), maker.as_deref().unwrap_or(allocator(made)))
        }
        (_, Some(claimed), Some(size)) if claimed != size => {
            let (size, claimed, verb) = (count(size, "byte"), grouped(claimed), Ending::of(&s.site).verb());
            let object = s.type_name().filter(|_| s.object.element.is_none()).map_or("an object".into(), |it| a(&it));
            format!("{who} {verb} {object} of {size} as if it had {claimed}")
        }
        _ if release.alignment.is_some() || release.allocated_alignment.is_some() => {
            format!("{who} released {thing} with another alignment than it was allocated with")
        }
        _ => format!("{who} released {thing} in a way that does not match its allocation"),
    }
}

fn bad_allocation(s: &Subject) -> String {
    let request = s.finding.request.clone().unwrap_or_default();
    let function = request.function.or_else(|| s.site.callee()).unwrap_or_else(|| "the allocator".to_owned());
    let asked = format!("{} asked {} for", s.who(), function.trim_start_matches("operator "));
    match (request.problem, request.size, request.count, request.alignment) {
        (Some(RequestProblem::BadAlignment), .., Some(alignment)) => {
            let fault = if alignment.is_power_of_two() { "too small" } else { "not a power of two" };
            format!("{asked} an alignment of {alignment}, which is {fault}")
        }
        (Some(RequestProblem::BadAlignment), ..) => format!("{asked} an impossible alignment"),
        (Some(RequestProblem::SizeNotMultipleOfAlignment), Some(size), _, Some(alignment)) => {
            format!("{asked} {}, which is not a multiple of the alignment {alignment}", count(size, "byte"))
        }
        (Some(RequestProblem::ZeroSize), ..) => format!("{asked} 0 bytes, which C libraries treat differently"),
        (_, Some(size), Some(number), _) => {
            format!("{asked} {} times {} bytes, which no block can hold", number as i64, size as i64)
        }
        (_, Some(size), ..) if (size as i64) < 0 => format!("{asked} a negative size, {} bytes", size as i64),
        (_, Some(size), ..) => format!("{asked} {}, which is more than it can give", count(size, "byte")),
        _ => format!("{asked} a block that it cannot give"),
    }
}

fn wild_access(s: &Subject) -> String {
    match (s.access.op, signal::code(s.finding)) {
        (Some(Op::Execute), _) => format!("{} jumped to an address that holds no code", s.who()),
        (Some(Op::Write), Some("SEGV_ACCERR")) if s.object.literal.is_some() || s.object.name.is_some() => {
            format!("{} wrote to {}, which is read-only", s.actor(), s.thing())
        }
        (Some(Op::Write), Some("SEGV_ACCERR")) => format!("{} wrote to memory that may not be changed", s.actor()),
        (_, Some("SEGV_ACCERR")) => format!("{} {} memory that is protected", s.actor(), touched(s)),
        _ => format!("{} {} memory that the program does not own", s.actor(), touched(s)),
    }
}

/// The program's functions that appear in the stack more than once, innermost first.
pub(super) fn recursion(s: &Subject) -> Vec<String> {
    let own = s.finding.stack.iter().filter(|frame| frame.is_own());
    let names: Vec<String> = own.take(64).filter_map(super::site::name).collect();
    let first_of_several =
        |&(at, name): &(usize, &String)| !names[..at].contains(name) && names[at + 1..].contains(name);
    names.iter().enumerate().filter(first_of_several).map(|(_, name)| name.clone()).collect()
}

/// What holds the undefined bytes, if the program has a name for it.
pub(super) fn undefined_part(s: &Subject) -> Option<String> {
    let member_of_type = || Some(format!("{} in {}", s.object.member.as_ref()?, s.thing()));
    let part = s.path().or_else(member_of_type)?;
    Some(if s.object.padding { format!("the padding after {part}") } else { part })
}

fn uninitialized(s: &Subject) -> String {
    let origin = Site::of(&s.finding.origin).function();
    let created = s.finding.undefined.as_ref().and_then(|undefined| undefined.created);
    let part = undefined_part(s).filter(|_| !s.lacks_origin());
    let value = match (part, created, origin) {
        (None, ..) if s.holder().is_some() => format!("{}, which is uninitialized", s.holder().unwrap_or_default()),
        (Some(part), ..) => format!("{part}, which was never initialized"),
        // The frame that last lay at the address need not be the one that a lambda's reference was made in.
        (None, Some(Creation::Stack), Some(function)) if !function.starts_with("a lambda") => {
            format!("a local of {function} that was never initialized")
        }
        (None, Some(Creation::Heap), Some(function)) if function != s.who() => {
            format!("heap memory from {function} that was never initialized")
        }
        (None, Some(Creation::Heap), _) => "heap memory that was never initialized".to_owned(),
        _ if s.used_as() == Some(Use::SyscallBuffer) => "bytes that were never initialized".to_owned(),
        _ => "a value that was never initialized".to_owned(),
    };
    let (who, comma) = (s.who(), if value.contains(", which") { "," } else { "" });
    match (s.used_as(), &s.finding.syscall, s.site.callee()) {
        (Some(Use::ClientCheck), ..) => format!("a check that {who} asked for found {value}"),
        _ if s.finding.check.as_deref() == Some("kernel-infoleak") => {
            format!("{who} let {value}{comma} leave the kernel")
        }
        // The C library empties a stream's buffer when the program ends.
        (_, Some(call), _) if who == call.name => format!("the {who} system call was given {value}"),
        (_, Some(call), _) => format!("{who} passed {value}{comma} to the {} system call", call.name),
        (_, None, Some(_)) if s.site.calls_callable() => format!("the std::function that {who} called used {value}"),
        // A method may as well have found the value in its object.
        (_, None, Some(callee)) if callee.contains("::") && !callee.contains("<<") && s.holder().is_none() => {
            format!("{} used {value}", s.actor())
        }
        (_, None, Some(callee)) => format!("{who} passed {value}{comma} to {callee}"),
        _ if s.undefined_pointer().is_some_and(|name| value.starts_with(&format!("{name},"))) => {
            format!("{who} followed the pointer {value}")
        }
        (Some(Use::Branch), ..) => format!("a test in {who} depends on {value}"),
        (Some(Use::Address), ..) => format!("an address in {who} depends on {value}"),
        _ => format!("{who} used {value}"),
    }
}

/// `64 bytes`, `120 bytes in 5 blocks`
pub fn amount(bytes: Option<u64>, blocks: Option<u64>) -> String {
    match (bytes, blocks) {
        (Some(bytes), Some(blocks @ 2..)) => format!("{} in {}", count(bytes, "byte"), count(blocks, "block")),
        (Some(bytes), _) => count(bytes, "byte"),
        (None, Some(blocks)) => count(blocks, "block"),
        (None, None) => "memory".to_owned(),
    }
}

fn leak(s: &Subject) -> String {
    let leak = s.finding.leak.clone().unwrap_or_default();
    if s.is_thread_record() {
        let threads =
            leak.blocks.filter(|&blocks| blocks > 1).map(|blocks| format!("{} threads that were", grouped(blocks)));
        let threads = threads.unwrap_or_else(|| "a thread that was".to_owned());
        return format!("{} started {threads} still running at the end, or never joined", s.who());
    }
    let (amount, number) = match (s.type_name(), leak.blocks, leak.bytes) {
        (Some(name), Some(1), Some(bytes)) => (format!("{} ({})", a(&name), count(bytes, "byte")), Some(1)),
        (Some(name), Some(blocks), Some(bytes)) => {
            (format!("{} {name} objects ({})", grouped(blocks), count(bytes, "byte")), leak.blocks)
        }
        _ => (amount(leak.bytes, leak.blocks), leak.bytes.or(leak.blocks)),
    };
    let were = if number.is_none_or(|number| number == 1) { "was" } else { "were" };
    let fate = match leak.class {
        LeakClass::Definite => format!("{were} never freed"),
        LeakClass::Indirect => "only leaked memory points to".to_owned(),
        LeakClass::Possible => "may have leaked".to_owned(),
        LeakClass::Reachable => format!("{were} still in use at the end"),
    };
    format!("{} allocated {amount} that {fate}", s.who())
}

fn race(s: &Subject) -> String {
    let part = if s.finding.object.is_some() { part(s) } else { "memory".to_owned() };
    let other_did = match s.finding.other_access.as_ref().and_then(|access| access.op) {
        _ if Site::of(&s.finding.other).frees() => "freeing",
        Some(Op::Write) => "writing",
        Some(Op::Read) => "reading",
        _ => "using",
    };
    let is_interrupt =
        s.finding.other_thread.as_ref().is_some_and(|it| it.id.is_none() && it.name.as_deref() == Some("interrupt"));
    let other = match Site::of(&s.finding.other).function() {
        Some(function) if is_interrupt => format!("{function}, in an interrupt,"),
        Some(function) if function != s.who() => format!("{function}, in another thread,"),
        _ => "another thread".to_owned(),
    };
    let did = match s.site.not_reentrant() {
        Some(callee) if s.access.op == Some(Op::Write) => {
            format!("{} made {callee} change its hidden variable", s.who())
        }
        _ if s.site.frees() => format!("{} freed {}", s.who(), s.thing()),
        _ => format!("{} {} {part}", s.actor(), touched(s)),
    };
    format!("{did} while {other} could be {other_did} it")
}

fn other(s: &Subject) -> String {
    match s.finding.check.as_deref() {
        Some("container-overflow") => {
            format!("{} {} a container's spare room, past its last element", s.actor(), touched(s))
        }
        Some("initialization-order-fiasco") => {
            format!("{} {} {} before the constructors of its file had run", s.actor(), touched(s), part(s))
        }
        Some("negative-size-param") => {
            let size = s.access.size.map_or(String::new(), |size| format!(", {}", size as i64));
            format!("{} gave {} a negative size{size}", s.who(), s.site.callee().as_deref().unwrap_or("a function"))
        }
        Some("invalid-pointer-pair") => format!("{} compared or subtracted pointers to different objects", s.who()),
        Some("odr-violation") if s.finding.message.is_some() => format!("a global is defined twice{}", s.message()),
        Some("use-after-poison") => {
            format!("{} {} memory that the program had marked as off limits", s.actor(), touched(s))
        }
        _ if s.is_tag_mismatch() => format!("{} {} memory whose tag is not that of the pointer", s.actor(), touched(s)),
        Some("invalid-access") => format!("{} {} memory that is marked as off limits", s.actor(), touched(s)),
        Some("out-of-bounds") => format!("{} {} memory just outside an object", s.actor(), touched(s)),
        Some("signal-unsafe call inside of a signal") => {
            let callee = s.site.callee().unwrap_or_else(|| "a function".to_owned());
            format!("{} called {callee}, which is not safe in a signal's handler{}", s.who(), s.message())
        }
        Some("signal handler spoils errno") => format!("the signal handler {} changed errno{}", s.who(), s.message()),
        Some("Mempool") => format!("{} named a memory pool that does not exist", s.who()),
        Some("FdBadClose") => format!("{} closed a descriptor that was already closed", s.who()),
        Some("FdBadUse") => format!("{} used a descriptor that is not open", s.who()),
        Some("FdNotClosed") => format!("{} opened a descriptor that was never closed", s.who()),
        check => {
            let tool = s.finding.tool.as_deref().unwrap_or("the checker");
            let place = s.site.function().map_or(String::new(), |function| format!(" in {function}"));
            format!("{tool} reported {}{place}{}", check.unwrap_or("a problem"), s.message())
        }
    }
}
