//! What a bad address was meant to be: the kind of error, and the block or variable to blame.

use super::stop::{Origin, Stop, visible, with_stop};
use super::{conclude, log};
use crate::flags::Sanitizer;
use crate::heap::{Claim, heap};
use crate::settings::settings;
use crate::stack::capture::{Call, stacks};
use crate::stack::variables;
use crate::sys::PAGE;
use crate::{globals, shadow, thread};
use vakt_finding::{Access, Address, Family, Finding, Kind, Object, Op};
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
            let is_local = crate::stack::fake::frame_at(address).is_some()
                || thread::current().is_some_and(|thread| thread.stack().contains(&address));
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
        object.index = object.literal.as_ref().and(object.offset);
    }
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
    report(Evidence { block, object: object.as_ref(), ..stop.evidence(problem) })
}

/// Returns the postponed check if it is of this kind and from the same call of the same function. Reports any other.
fn settle_postponed(origin: Origin, kind: Kind) -> Option<super::Postponed> {
    let mut postponed = Some(super::take_postponed()?);
    let foreseen = with_stop(origin, |stop| {
        postponed.take_if(|check| check.finding.kind == kind && check.stack.get(1..) == stop.stack().get(1..))
    });
    super::report_postponed(postponed);
    foreseen
}

#[cold]
#[inline(never)]
pub fn bad_access(op: Op, address: u64, size: u64, may_go_on: bool) {
    settle_postponed(Origin::here(), Kind::UndefinedBehavior);
    let is_error = with_stop(Origin::here(), |stop| {
        if stop.is_in_replaced_function() && settings().suppressions.hides_call(stop.stack()) {
            return false;
        }
        let is_negative = (size as i64) < 0;
        let bad = if is_negative { address } else { shadow::first_forbidden(address, size).unwrap_or(address) };
        let target = locate(bad, size.min(64));
        let kind = if is_negative { Err("negative-size-param") } else { classify(bad, &target) };
        let access = Access { address: Some(Address(address)), ..Access::new(op, size) };
        let other = Finding { check: kind.err().map(String::from), access: Some(access), ..Finding::new(Kind::Other) };
        let problem = kind.map_or(Problem::Described(&other), |kind| Problem::access(kind, op, address, size));
        with_evidence(stop, problem, target, |evidence| stop.report(Sanitizer::Address, evidence))
    });
    conclude(Sanitizer::Address, is_error, may_go_on);
}

#[cold]
pub fn bad_release(call: Call, kind: Kind, address: u64, claim: Claim, block: Option<Block>) {
    let is_error = with_stop(Origin::in_allocator(call), |stop| {
        let (size, alignment) = (claim.size, claim.align);
        let problem = Problem::Release { kind, address, family: family(claim.family), size, alignment };
        let target = if block.is_some() { Target { block, object: None } } else { locate(address, 0) };
        with_evidence(stop, problem, target, |evidence| stop.report(Sanitizer::Address, evidence))
    });
    conclude(Sanitizer::Address, is_error, true);
}

pub fn crash(origin: Origin, mut signal: FatalSignal, is_write: bool) -> ! {
    let is_near_null = signal.number == libc::SIGSEGV && signal.address < LARGEST_OBJECT_AT_NULL;
    let foreseen = is_near_null.then(|| settle_postponed(origin, Kind::NullDereference)).flatten();
    with_stop(origin, |stop| {
        log::begin(Sanitizer::Address);
        // A fault has an address, unless that was outside the address space; a signal that was sent has none.
        if signal.number != libc::SIGSEGV || signal.code <= 0 {
            return stop.session().fatal(&stop.evidence(Problem::Signal), signal);
        }
        let mut op = Some(if is_write { Op::Write } else { Op::Read });
        if signal.address == origin.pc && signal.code != libc::SI_KERNEL {
            op = Some(Op::Execute);
        } else if shadow::GAP.contains(&signal.address) && !is_write {
            // It was the check before the access that faulted.
            (op, signal.address) = (None, (signal.address - shadow::OFFSET) * shadow::GRANULE);
            signal.code = UNMAPPED;
        }
        let is_near_stack_pointer =
            origin.registers.sp().is_some_and(|sp| sp.abs_diff(signal.address) < NEAR_STACK_POINTER);
        let kind = match signal.address {
            _ if signal.code == libc::SI_KERNEL => Kind::WildAccess,
            address if address < PAGE || foreseen.is_some() => Kind::NullDereference,
            _ if is_near_stack_pointer && op != Some(Op::Execute) => Kind::StackOverflow,
            _ => Kind::WildAccess,
        };
        let Finding { access, message, .. } = foreseen.map(|check| check.finding).unwrap_or_default();
        let type_name = access.and_then(|access| access.op.and(access.type_name));
        let access = Access { op, address: Some(Address(signal.address)), type_name, ..Access::default() };
        let finding =
            Finding { access: (signal.code != libc::SI_KERNEL).then_some(access), message, ..Finding::new(kind) };
        stop.session().fatal(&stop.evidence(Problem::Described(&finding)), signal);
    });
    super::tell_hooks(Sanitizer::Address);
    super::die()
}
