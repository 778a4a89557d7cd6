//! From raw evidence to a finding.

use super::names::Names;
use crate::evidence::heap_object;
use crate::{Evidence, FatalSignal, Origin, Parameter, Problem};
use vakt_finding::{
    Access, Address, Creation, Finding, Kind, Object, Overlap, Related, Release, Request, Signal, Storage, Syscall,
    Thread, Undefined,
};

/// Linux keeps at least this much unmapped at address 0.
const ZERO_PAGE: u64 = 4096;
/// A fault this close to the stack pointer is the stack's own.
const NEAR_STACK_POINTER: u64 = 64 << 10;

const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

/// The kernel's codes for each fault, from 1.
const FAULT_CODES: &[(&str, &[&str])] = &[
    ("SEGV", &["MAPERR", "ACCERR", "BNDERR", "PKUERR"]),
    ("BUS", &["ADRALN", "ADRERR", "OBJERR"]),
    ("FPE", &["INTDIV", "INTOVF", "FLTDIV", "FLTOVF", "FLTUND", "FLTRES", "FLTINV", "FLTSUB"]),
    ("ILL", &["ILLOPC", "ILLOPN", "ILLADR", "ILLTRP", "PRVOPC", "PRVREG", "COPROC", "BADSTK"]),
];

fn short_name(signal: i32) -> Option<&'static &'static str> {
    SIGNALS.get(usize::try_from(signal).ok()?.checked_sub(1)?)
}

pub fn signal_name(signal: i32) -> String {
    short_name(signal).map_or_else(|| format!("signal {signal}"), |short| format!("SIG{short}"))
}

/// All that can be said without symbols.
pub(super) fn facts(evidence: &Evidence) -> Finding {
    let syscall = |parameter: Option<Parameter>| {
        parameter.map(|Parameter { syscall, name }| Syscall {
            name: syscall.into(),
            parameter: Some(name.into()),
            ..Syscall::default()
        })
    };
    let known = |size: u64| (size > 0).then_some(size);
    let mut finding = match evidence.problem {
        Problem::Access { kind, op, address, size, parameter } => {
            let access =
                Access { op: Some(op), size: known(size), address: Some(Address(address)), ..Access::default() };
            Finding { access: Some(access), syscall: syscall(parameter), ..Finding::new(kind) }
        }
        Problem::Undefined { used_as, size, address, parameter } => {
            let (used_as, address) = (Some(used_as), address.map(Address));
            let undefined = Undefined { used_as, size: known(size), address, ..Undefined::default() };
            Finding {
                undefined: Some(undefined),
                syscall: syscall(parameter),
                ..Finding::new(Kind::UninitializedValue)
            }
        }
        Problem::Release { kind, address, family, size, alignment } => {
            let block = evidence.block.as_ref();
            let misaligned = block.filter(|block| kind == Kind::AllocDeallocMismatch && block.alignment != alignment);
            let release = Release {
                allocated_with: block.map(|block| block.family),
                released_with: Some(family),
                address: Some(Address(address)),
                size: size.filter(|&size| block.is_some_and(|block| block.size != size)),
                alignment: misaligned.and(alignment),
                allocated_alignment: misaligned.and_then(|block| block.alignment),
                ..Release::default()
            };
            Finding { release: Some(release), ..Finding::new(kind) }
        }
        Problem::Request { problem, function, size, count, alignment } => {
            let parameter = count.is_some_and(|count| (count as i64) < 0).then(|| "nmemb".to_owned());
            let (problem, function) = (Some(problem), Some(function.to_owned()));
            let request =
                Request { problem, function, parameter, size: Some(size), count, alignment, ..Request::default() };
            Finding { request: Some(request), ..Finding::new(Kind::BadAllocation) }
        }
        Problem::Overlap { function, destination, source, length } => {
            let overlap = Overlap {
                function: Some(function.to_owned()),
                destination: Some(Address(destination)),
                source: Some(Address(source)),
                destination_size: length,
                source_size: length,
                ..Overlap::default()
            };
            Finding { overlap: Some(overlap), ..Finding::new(Kind::Overlap) }
        }
        Problem::Signal => Finding::new(Kind::FatalSignal),
        Problem::Described(finding) => finding.clone(),
    };
    let block = evidence.block.map(|block| heap_object(&block, evidence.problem.address()));
    finding.object = evidence.object.cloned().or(block).or(finding.object);
    if let (Some(origin), Some(undefined)) = (evidence.origin, &mut finding.undefined) {
        undefined.created = Some(match origin {
            Origin::Heap { .. } => Creation::Heap,
            Origin::Stack { .. } => Creation::Stack,
            Origin::ClientRequest { .. } => Creation::ClientRequest,
        });
        if let (Origin::Heap { size: size @ Some(_), offset, .. }, None, None) =
            (origin, &finding.object, evidence.problem.address())
        {
            let offset = offset.map(|offset| offset as i64);
            finding.object = Some(Object { storage: Some(Storage::Heap), size, offset, ..Object::default() });
        }
    }
    add_threads(&mut finding, evidence);
    finding
}

/// Threads are named only when one besides the main thread has a part.
fn add_threads(finding: &mut Finding, evidence: &Evidence) {
    let (allocated_by, freed_by) =
        evidence.block.map_or((0, 0), |block| (block.allocated_by, block.freed.map_or(0, |_| block.freed_by)));
    if evidence.thread.max(allocated_by).max(freed_by) > 1 {
        let thread = |number: u32| {
            (number > 0).then(|| Thread { id: Some(number.into()), main: number == 1, ..Thread::default() })
        };
        finding.thread = finding.thread.take().or(thread(evidence.thread));
        (finding.allocated_thread, finding.freed_thread) = (thread(allocated_by), thread(freed_by));
    }
}

pub(super) fn add_stacks(finding: &mut Finding, evidence: &Evidence, names: &mut Names) {
    let block = evidence.block.as_ref();
    let origin = match &evidence.origin {
        Some(Origin::Heap { allocated: stack, .. } | Origin::ClientRequest { stack }) => stack,
        Some(Origin::Stack { pc, .. }) => std::slice::from_ref(pc),
        None => &[][..],
    };
    let related = finding.related.iter_mut().map(|related| &mut related.stack).zip(evidence.related.iter().copied());
    let stacks = [
        (&mut finding.stack, evidence.stack),
        (&mut finding.allocated, block.map_or(&[][..], |block| block.allocated)),
        (&mut finding.freed, block.and_then(|block| block.freed).unwrap_or(evidence.destroyed)),
        (&mut finding.origin, origin),
        (&mut finding.other, evidence.other),
    ];
    for (frames, addresses) in stacks.into_iter().chain(related).filter(|(_, addresses)| !addresses.is_empty()) {
        *frames = names.frames(addresses);
    }
    let named =
        |(label, stack): (&str, _)| Related { label: label.into(), stack: names.frames(stack), ..Related::default() };
    finding.related.extend(evidence.named.map(named));
}

pub(super) fn signal(raw: FatalSignal) -> Signal {
    let short = short_name(raw.number);
    let fault = FAULT_CODES.iter().find(|(name, _)| Some(name) == short).and_then(|(name, codes)| {
        Some(format!("{name}_{}", codes.get(usize::try_from(raw.code).ok()?.checked_sub(1)?)?))
    });
    let other = match raw.code {
        0 => Some("SI_USER"),
        -6 => Some("SI_TKILL"),
        0x80 => Some("SI_KERNEL"),
        _ => None,
    };
    Signal {
        name: signal_name(raw.number),
        number: Some(raw.number),
        address: fault.is_some().then_some(Address(raw.address)),
        code: fault.or(other.map(str::to_owned)),
        ..Signal::default()
    }
}

/// Whether the signal tells of a fault in the program, not of a request to end it.
pub(super) fn is_crash(signal: &Signal) -> bool {
    matches!(signal.name.as_str(), "SIGSEGV" | "SIGBUS" | "SIGFPE" | "SIGILL" | "SIGABRT" | "SIGTRAP" | "SIGSYS")
}

/// Makes a segmentation fault of which nothing else is known into the access that it was.
pub(super) fn classify_fault(finding: &mut Finding, signal: &Signal, evidence: &Evidence) {
    if signal.name != "SIGSEGV" || finding.kind != Kind::FatalSignal {
        return;
    }
    let Some(Address(address)) = signal.address else { return };
    let stack_pointer = evidence.machine.and_then(|machine| machine.registers.sp());
    let is_jump = evidence.stack.first() == Some(&address);
    finding.kind = match stack_pointer {
        _ if address < ZERO_PAGE => Kind::NullDereference,
        Some(pointer) if pointer.abs_diff(address) < NEAR_STACK_POINTER && !is_jump => Kind::StackOverflow,
        _ => Kind::WildAccess,
    };
    let op = is_jump.then_some(vakt_finding::Op::Execute);
    finding.access = Some(Access { op, address: signal.address, ..Access::default() });
}
