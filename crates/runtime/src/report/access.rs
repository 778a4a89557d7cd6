//! What a bad address was meant to be: the kind of error, and the block or variable to blame.

use super::postponed::{self, Foreseen, Postponed};
use super::repeats::{Counted, Key};
use super::stop::{Origin, Stop, visible, with_stop};
use super::{conclude, log};
use crate::flags::Sanitizer;
use crate::heap::{Claim, heap};
use crate::missing_elements::{self, Verdict};
use crate::settings::{flags, settings};
use crate::stack::capture::{Call, stacks};
use crate::stack::variables;
use crate::sys::PAGE;
use crate::{globals, shadow, thread};
use vakt_finding::{Access, Address, Family, Finding, Kind, Object, Op, Storage};
use vakt_heap::{Block, Event};
use vakt_report::{Evidence, FatalSignal, Problem};

/// A fault this close to the stack pointer is the stack's own.
const NEAR_STACK_POINTER: u64 = 64 << 10;
/// A member of an object at null may lie well past the first page.
const LARGEST_OBJECT_AT_NULL: u64 = 1 << 20;

/// `SEGV_MAPERR`
const UNMAPPED: i32 = 1;

/// What an address lies in or beside.
#[derive(Default)]
pub struct Target {
    pub block: Option<Block>,
    pub object: Option<Object>,
}

/// The variable that holds the address, or else the one that was missed. Running off the end is the commoner mistake,
/// so the one below is blamed unless the one above is much nearer.
fn likeliest(variables: Vec<Object>, address: u64, access_size: u64) -> Option<Object> {
    variables.into_iter().min_by_key(|variable| {
        let start = variable.address.map_or(0, |start| start.0);
        match (start.checked_sub(address), address.checked_sub(start + variable.size.unwrap_or(0))) {
            (Some(before @ 1..), _) if before <= access_size => 2,
            (Some(before @ 1..), _) => 3 * before + 3,
            (_, Some(0)) => 1,
            (_, Some(after)) => after + 2,
            _ => 0,
        }
    })
}

/// `access_size` tells a step of one element before the start from a longer overrun.
pub fn locate(address: u64, access_size: u64) -> Target {
    use shadow::*;
    let reason = if covers(address) { reason(address) } else { 0 };
    let in_frame = || likeliest(variables::in_frame(address)?, address, access_size);
    let object = match reason {
        BEFORE_ALLOCA | AFTER_ALLOCA => variables::allocated_beside(address),
        FRAME_START | BETWEEN_LOCALS | FRAME_END | RETURNED | OUT_OF_SCOPE => in_frame(),
        _ if heap().owns(address) => return Target { block: heap().nearest(address), object: None },
        GLOBAL_GUARD => likeliest(globals::around(address), address, access_size),
        _ => {
            let is_local = crate::stack::is_local(address);
            let found = if is_local { in_frame() } else { likeliest(globals::around(address), address, 0) };
            found.filter(|object| {
                object.address.zip(object.size).is_some_and(|(at, size)| address.wrapping_sub(at.0) < size)
            })
        }
    };
    Target { block: None, object }
}

/// The kind, or else the name of the check.
fn classify(address: u64, target: &Target) -> Result<Kind, &'static str> {
    use shadow::*;
    if !covers(address) {
        return Ok(Kind::WildAccess);
    }
    Ok(match reason(address) {
        HEAP_GUARD | FREED | ARRAY_COOKIE => match target.block {
            Some(block) if !block.is_live() && block.range().contains(&address) => Kind::HeapUseAfterFree,
            Some(block) if block.range().contains(&address) && reason(address) != ARRAY_COOKIE => {
                return Err("use-after-poison");
            }
            None if reason(address) == FREED => Kind::HeapUseAfterFree,
            _ => Kind::HeapBufferOverflow,
        },
        FRAME_START | BETWEEN_LOCALS | FRAME_END | BEFORE_ALLOCA | AFTER_ALLOCA => Kind::StackBufferOverflow,
        RETURNED => Kind::StackUseAfterReturn,
        OUT_OF_SCOPE => Kind::StackUseAfterScope,
        GLOBAL_GUARD => Kind::GlobalBufferOverflow,
        NOT_CONSTRUCTED => return Err("initialization-order-fiasco"),
        SPARE_ROOM => return Err("container-overflow"),
        BETWEEN_MEMBERS => return Err("intra-object-overflow"),
        BY_REQUEST => return Err("use-after-poison"),
        // Another thread has allowed the memory since the check.
        _ if target.block.is_some() => Kind::HeapUseAfterFree,
        _ => Kind::WildAccess,
    })
}

fn family(family: vakt_heap::Family) -> Family {
    match family {
        vakt_heap::Family::Malloc => Family::Malloc,
        vakt_heap::Family::New => Family::New,
        vakt_heap::Family::NewArray => Family::NewArray,
    }
}

/// Calls `report` with the evidence of a problem at an address that concerns `target`.
fn with_evidence<T>(stop: &Stop, problem: Problem, target: Target, report: impl FnOnce(Evidence) -> T) -> T {
    let Target { block, mut object } = target;
    if let Some((object, address)) = object.as_mut().zip(problem.address()) {
        object.offset = object.address.map(|start| address.wrapping_sub(start.0) as i64);
        if object.container_address.is_none() {
            object.index = object.literal.as_ref().and(object.offset);
        }
    }
    describe_block(block, |block| report(Evidence { block, object: object.as_ref(), ..stop.evidence(problem) }))
}

/// Calls `work` with the heap block that holds the address, as a report takes it.
pub fn with_block<T>(address: Option<u64>, work: impl FnOnce(Option<vakt_report::Block>) -> T) -> T {
    describe_block(address.and_then(crate::heap::block_at), work)
}

fn describe_block<T>(block: Option<Block>, work: impl FnOnce(Option<vakt_report::Block>) -> T) -> T {
    let stack = |event: Event| visible(stacks().frames(event.stack));
    let thread = |event: Event| if event.thread == Event::UNKNOWN_THREAD { 0 } else { event.thread };
    let (allocated, freed) =
        (block.map(|block| stack(block.allocated)), block.and_then(|block| block.freed).map(stack));
    let block = block.zip(allocated.as_deref()).map(|(block, allocated)| vakt_report::Block {
        alignment: block.align,
        freed: freed.as_deref(),
        allocated_by: thread(block.allocated),
        freed_by: block.freed.map_or(0, thread),
        ..vakt_report::Block::new(block.start, block.size, family(block.family), allocated)
    });
    work(block)
}

/// The array, of those that a bad index may have been used on, whose element at that index holds the address.
fn indexed_array(checks: &[Postponed], address: u64) -> Option<(Kind, Object)> {
    checks.iter().flat_map(|check| &check.suspects).find_map(|array| {
        let is_same = |local: &Object| local.name == array.name && local.size == array.size;
        let start = array.address.or_else(|| variables::in_frame(address)?.into_iter().find(is_same)?.address)?;
        let is_element =
            address.wrapping_sub(start.0.wrapping_add_signed(array.offset?)) < array.element.as_ref()?.size;
        let kind =
            if array.storage == Some(Storage::Global) { Kind::GlobalBufferOverflow } else { Kind::StackBufferOverflow };
        is_element.then(|| (kind, Object { address: Some(start), ..array.clone() }))
    })
}

/// Whether an option or a suppression exempts the library function that made this access.
pub fn is_exempt(stack: &[u64], op: Op) -> bool {
    super::stop::replaced_function(stack).is_some_and(|name| {
        let fills_buffer = ["sprintf", "snprintf", "swprintf"].iter().any(|stem| name.contains(stem));
        let is_argument = (name.contains("printf") || name.contains("syslog")) && (op == Op::Read || !fills_buffer);
        is_argument && !flags().check_printf || settings().suppressions.hides_call(stack)
    })
}

/// Makes a report, unless it is known to be a repeat. `report` says whether it was an error, and how to count it again.
#[inline(always)]
fn once(key: Option<Key>, entry: Option<u64>, may_go_on: bool, report: impl FnOnce(Origin) -> (bool, Option<Counted>)) {
    if key.is_some_and(Key::count_repeat) {
        return;
    }
    let origin = Origin { entry, ..Origin::here() };
    thread::with_room(|| {
        let (is_error, counted) = report(origin);
        conclude(Sanitizer::Address, is_error, may_go_on);
        if let Some(key) = key {
            key.remember(counted);
        }
    });
}

#[cold]
#[inline(never)]
pub fn bad_access(op: Op, address: u64, size: u64, may_go_on: bool) {
    let missing = match missing_elements::judge(op, address, size, may_go_on) {
        Verdict::Innocent => return,
        Verdict::Missing(kind, elements) => Some((kind, elements)),
        Verdict::Unrelated => None,
    };
    let is_negative = (size as i64) < 0;
    let bad = if is_negative { address } else { shadow::first_forbidden(address, size).unwrap_or(address) };
    let reason = shadow::covers(bad).then(|| shadow::reason(bad));
    let key = Key::new((op, reason, is_negative, settings().options.ignore_ranges.contains(address)));
    once(key, None, may_go_on, |origin| {
        let foreseen = postponed::settle(origin, |foreseen| foreseen == Foreseen::BadAccess);
        with_stop(origin, |stop| {
            if is_exempt(stop.stack(), op) {
                return (false, None);
            }
            let (kind, target) =
                match missing.map(|(kind, it)| (kind, *it)).or_else(|| indexed_array(&foreseen, address)) {
                    Some((kind, array)) => (Ok(kind), Target { block: None, object: Some(array) }),
                    None => {
                        let target = locate(bad, size.min(64));
                        (if is_negative { Err("negative-size-param") } else { classify(bad, &target) }, target)
                    }
                };
            let problem = match kind {
                Ok(kind) => Problem::access(kind, op, address, size),
                Err(check) => unnamed(check, op, address, size),
            };
            report_counted(stop, problem, target)
        })
    });
}

fn report_counted(stop: &Stop, problem: Problem<'static>, target: Target) -> (bool, Option<Counted>) {
    let is_error = with_evidence(stop, problem, target, |evidence| stop.report(Sanitizer::Address, evidence));
    (is_error, Some(Counted { problem, stack: stop.stack().into() }))
}

/// An access of a sort that has no kind. It lasts, so that its repeats can be counted.
fn unnamed(check: &str, op: Op, address: u64, size: u64) -> Problem<'static> {
    let access = Some(Access { address: Some(Address(address)), ..Access::new(op, size) });
    Problem::Described(Box::leak(Box::new(Finding { check: Some(check.into()), access, ..Finding::new(Kind::Other) })))
}

#[cold]
#[inline(never)]
pub fn bad_release(call: Call, kind: Kind, address: u64, claim: Claim, block: Option<Block>) {
    once(Key::new((kind, call.entry)), Some(call.entry), true, |origin| {
        with_stop(origin, |stop| {
            let (size, alignment) = (claim.size, claim.align);
            let problem = Problem::Release { kind, address, family: family(claim.family), size, alignment };
            report_counted(
                stop,
                problem,
                if block.is_some() { Target { block, object: None } } else { locate(address, 0) },
            )
        })
    });
}

/// What to say of a crash at an address that was read from a new block.
fn note_on_fill(origin: &Origin) -> Option<String> {
    let byte = flags().malloc_fill_byte as u8;
    let is_fill = |value: u64| value.abs_diff(u64::from_ne_bytes([byte; 8])) < PAGE;
    (flags().max_malloc_fill_size != 0 && origin.registers.values().any(is_fill)).then(|| {
        format!("a pointer here is all {byte:#x} bytes, as new heap memory is, so it was most likely never set.")
    })
}

pub fn crash(origin: Origin, mut signal: FatalSignal, is_write: bool) -> ! {
    let is_near_null = signal.address < LARGEST_OBJECT_AT_NULL && signal.code != libc::SI_KERNEL;
    let is_fault = signal.number == libc::SIGSEGV && signal.code > 0;
    let foreseen = postponed::settle(origin, |foreseen| is_fault && (foreseen != Foreseen::NullCrash || is_near_null));
    with_stop(origin, |stop| {
        log::begin(Sanitizer::Address, Some(origin.registers));
        // A fault has an address, unless that was outside the address space; a signal that was sent has none.
        if !is_fault {
            return stop.session().fatal(&stop.evidence(Problem::Signal), signal);
        }
        let mut op = Some(if is_write { Op::Write } else { Op::Read });
        if signal.address == origin.pc && signal.code != libc::SI_KERNEL {
            op = Some(Op::Execute);
        } else if shadow::gap().contains(&signal.address) && !is_write {
            // It was the check before the access that faulted.
            (op, signal.address) = (None, (signal.address - shadow::OFFSET) * shadow::GRANULE);
            signal.code = UNMAPPED;
        }
        let is_near_stack_pointer =
            origin.registers.sp().is_some_and(|sp| sp.abs_diff(signal.address) < NEAR_STACK_POINTER);
        let (overflow, array) = indexed_array(&foreseen, signal.address).unzip();
        let is_through_null = foreseen.iter().any(|check| check.foreseen == Foreseen::NullCrash);
        let kind = overflow.unwrap_or(match signal.address {
            _ if signal.code == libc::SI_KERNEL => Kind::WildAccess,
            address if address < PAGE || is_through_null => Kind::NullDereference,
            _ if is_near_stack_pointer && op != Some(Op::Execute) => Kind::StackOverflow,
            _ => Kind::WildAccess,
        });
        let Finding { access, message, .. } =
            foreseen.into_iter().next().map(|check| check.finding).unwrap_or_default();
        let type_name = access.and_then(|access| access.op.and(access.type_name));
        let access = Access { op, address: Some(Address(signal.address)), type_name, ..Access::default() };
        let notes = Vec::from_iter(note_on_fill(&origin).filter(|_| signal.code == libc::SI_KERNEL));
        let access = (signal.code != libc::SI_KERNEL).then_some(access);
        let finding = Finding { access, message, notes, ..Finding::new(kind) };
        stop.session()
            .fatal(&Evidence { object: array.as_ref(), ..stop.evidence(Problem::Described(&finding)) }, signal);
    });
    super::tell_hooks(Sanitizer::Address);
    super::die()
}
