//! Valgrind's wording, which CTest and many scripts parse. The XML carries the same sentences.

use crate::HeapUsage;
use crate::leak_search::{Amount, LeakTotals};
use crate::text::grouped;
use vakt_finding::{Creation, Finding, Frame, Kind, LeakClass, Op, RequestProblem, Signal, Storage, Use};
use vakt_options::Options;

/// A leak's position among the records of its search.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rank {
    pub number: usize,
    pub of: usize,
    /// In bytes and in blocks since the search before, if that was asked.
    pub change: Option<[i64; 2]>,
}

/// A finding as Valgrind would put it.
pub(crate) struct Report<'a> {
    /// One of protocol 4's closed list.
    pub xml_kind: &'static str,
    pub headline: String,
    pub stack: &'a [Frame],
    /// Further sentences, each with the stack that it introduces, if any.
    pub details: Vec<(String, &'a [Frame])>,
}

impl<'a> Report<'a> {
    pub fn new(finding: &'a Finding, rank: Rank) -> Self {
        let (xml_kind, headline) = headline(finding, rank);
        let mut details = address(finding);
        let created = finding.undefined.as_ref().and_then(|undefined| undefined.created);
        details.extend(created.map(|created| {
            let by = match created {
                Creation::Heap => "a heap allocation",
                Creation::Stack => "a stack allocation",
                Creation::ClientRequest => "a client request",
            };
            (format!("Uninitialised value was created by {by}"), &finding.origin[..])
        }));
        if !finding.other.is_empty() {
            let lead = match &finding.other_access {
                Some(access) => format!(
                    "This conflicts with a previous {} of size {} by thread #{}",
                    if access.op == Some(Op::Write) { "write" } else { "read" },
                    access.size.unwrap_or(1),
                    finding.other_thread.as_ref().and_then(|thread| thread.id).unwrap_or(1)
                ),
                None => "Required order was established by acquisition at".to_owned(),
            };
            details.insert(0, (lead, &finding.other));
        }
        for thread in [&finding.thread, &finding.other_thread].into_iter().flatten() {
            let Some(id) = thread.id.filter(|_| finding.kind == Kind::DataRace) else { continue };
            let locks = if thread.locks.is_empty() { "none".to_owned() } else { thread.locks.join(", ") };
            details.push((format!("Locks held by thread #{id}: {locks}"), &[]));
            let created = (format!("Thread #{id} was created"), &thread.created[..]);
            details.extend((!thread.created.is_empty()).then_some(created));
        }
        let lost = ("The last pointer was lost".to_owned(), &finding.lost[..]);
        details.extend((!finding.lost.is_empty()).then_some(lost));
        details.extend(finding.related.iter().map(|related| (related.label.clone(), &related.stack[..])));
        if finding.kind != Kind::Leak {
            details.push((format!("In short: {}", finding.summary), &[]));
        }
        Self { xml_kind, headline, stack: &finding.stack, details }
    }

    pub fn lines(&self, options: &Options) -> Vec<String> {
        let mut lines = vec![self.headline.clone()];
        lines.extend(stack_lines(self.stack, options));
        for (sentence, stack) in &self.details {
            lines.push(format!(" {sentence}"));
            lines.extend(stack_lines(stack, options));
        }
        lines.push(String::new());
        lines
    }
}

pub(crate) fn thread_number(finding: &Finding) -> u64 {
    finding.thread.as_ref().and_then(|thread| thread.id).unwrap_or(1)
}

fn headline(finding: &Finding, rank: Rank) -> (&'static str, String) {
    let used_as = finding.undefined.as_ref().and_then(|undefined| undefined.used_as);
    if let Some(call) = &finding.syscall {
        let fault = match used_as {
            Some(Use::SyscallArgument) => "contains uninitialised",
            Some(_) => "points to uninitialised",
            None => "points to unaddressable",
        };
        let parameter = call.parameter.as_deref().unwrap_or("");
        return ("SyscallParam", format!("Syscall param {}({parameter}) {fault} byte(s)", call.name));
    }
    let access = finding.access.clone().unwrap_or_default();
    let (size, thread) = (access.size.unwrap_or(1), thread_number(finding));
    let own_words =
        || finding.message.clone().or_else(|| finding.check.clone()).unwrap_or_else(|| finding.summary.clone());
    match finding.kind {
        _ if finding.check.as_deref() == Some("ClientCheck") => {
            ("ClientCheck", "Unaddressable byte(s) found during client check request".into())
        }
        Kind::Other if finding.check.as_deref() == Some("Mempool") => ("InvalidMemPool", own_words()),
        Kind::UninitializedValue => match used_as {
            Some(Use::Branch) => {
                ("UninitCondition", "Conditional jump or move depends on uninitialised value(s)".into())
            }
            Some(Use::ClientCheck) => ("ClientCheck", "Uninitialised byte(s) found during client check request".into()),
            _ => {
                let size = finding.undefined.as_ref().and_then(|undefined| undefined.size).unwrap_or(8);
                ("UninitValue", format!("Use of uninitialised value of size {size}"))
            }
        },
        Kind::DoubleFree | Kind::BadFree => ("InvalidFree", "Invalid free() / delete / delete[] / realloc()".into()),
        Kind::AllocDeallocMismatch => ("MismatchedFree", mismatch(finding)),
        // The closed list has no kind for these.
        Kind::BadAllocation => ("ClientCheck", bad_allocation(finding)),
        Kind::UndefinedBehavior => ("ClientCheck", format!("Undefined behaviour: {}", own_words())),
        Kind::FatalSignal | Kind::Other => ("ClientCheck", own_words()),
        Kind::Overlap => {
            let overlap = finding.overlap.clone().unwrap_or_default();
            let function = overlap.function.unwrap_or_default();
            let has_length = !matches!(function.as_str(), "strcpy" | "stpcpy" | "strcat" | "wcscpy");
            let length =
                overlap.source_size.filter(|_| has_length).map_or(String::new(), |length| format!(", {length}"));
            let (to, from) = (overlap.destination.unwrap_or_default(), overlap.source.unwrap_or_default());
            ("Overlap", format!("Source and destination overlap in {function}({to}, {from}{length})"))
        }
        Kind::Leak => leak(finding, rank),
        Kind::DataRace if finding.tool.as_deref() == Some("drd") => {
            let op = if access.op == Some(Op::Write) { "store" } else { "load" };
            let address = access.address.unwrap_or_default().0;
            ("ConflictingAccess", format!("Conflicting {op} by thread {thread} at {address:#010x} size {size}"))
        }
        Kind::DataRace => {
            let op = if access.op == Some(Op::Write) { "write" } else { "read" };
            let address = access.address.unwrap_or_default().0;
            ("Race", format!("Possible data race during {op} of size {size} at 0x{address:X} by thread #{thread}"))
        }
        Kind::LockOrder => {
            ("LockOrder", format!("Thread #{thread}: {}", finding.message.as_deref().unwrap_or("lock order violated")))
        }
        Kind::ThreadApiMisuse => {
            let kinds = ["UnlockUnlocked", "UnlockForeign", "UnlockBogus", "PthAPIerror"];
            let of_drd = ["MutexErr", "CondErr", "CondRaceErr", "HoldtimeErr", "GenericErr", "BarrierErr"];
            let kind = kinds.into_iter().chain(of_drd).find(|kind| finding.check.as_deref() == Some(kind));
            (kind.unwrap_or("Misc"), format!("Thread #{thread}: {}", own_words()))
        }
        _ => match access.op {
            Some(Op::Execute) => ("InvalidJump", "Jump to the invalid address stated on the next line".into()),
            Some(Op::Write) => ("InvalidWrite", format!("Invalid write of size {size}")),
            _ => ("InvalidRead", format!("Invalid read of size {size}")),
        },
    }
}

fn mismatch(finding: &Finding) -> String {
    let release = finding.release.clone().unwrap_or_default();
    let value = |alignment: Option<u64>| alignment.map_or("default-aligned".to_owned(), |value| value.to_string());
    match release.size {
        _ if release.allocated_with != release.released_with => "Mismatched free() / delete / delete []".into(),
        Some(size) => format!("Mismatched new/delete size value: {size}"),
        None => format!(
            "Mismatched new/delete alignment alloc value: {} dealloc value: {}",
            value(release.allocated_alignment),
            value(release.alignment)
        ),
    }
}

fn bad_allocation(finding: &Finding) -> String {
    let request = finding.request.clone().unwrap_or_default();
    let (function, size) = (request.function.unwrap_or_default(), request.size.unwrap_or(0));
    let alignment = request.alignment.unwrap_or(0);
    match request.problem {
        Some(RequestProblem::BadAlignment) if function == "posix_memalign" => format!(
            "Invalid alignment value: {alignment} (should be non-zero, a power of 2 and a multiple of sizeof(void*))"
        ),
        Some(RequestProblem::BadAlignment) => format!("Invalid alignment value: {alignment} (should be power of 2)"),
        Some(RequestProblem::SizeNotMultipleOfAlignment) => {
            format!("Invalid size value: {size} alignment value: {alignment} (size should be a multiple of alignment)")
        }
        Some(RequestProblem::ZeroSize) if function.starts_with("realloc") => format!("{function}() with size 0"),
        Some(RequestProblem::ZeroSize) => "Unsafe allocation with size of zero is implementation-defined".into(),
        _ => {
            let parameter = request.parameter.as_deref().unwrap_or("size");
            let value = request.count.filter(|_| parameter == "nmemb").unwrap_or(size) as i64;
            format!("Argument '{parameter}' of function {function} has a fishy (possibly negative) value: {value}")
        }
    }
}

fn class_words(class: LeakClass) -> (&'static str, &'static str) {
    match class {
        LeakClass::Definite => ("Leak_DefinitelyLost", "definitely lost"),
        LeakClass::Indirect => ("Leak_IndirectlyLost", "indirectly lost"),
        LeakClass::Possible => ("Leak_PossiblyLost", "possibly lost"),
        LeakClass::Reachable => ("Leak_StillReachable", "still reachable"),
    }
}

fn leak(finding: &Finding, Rank { number, of, change }: Rank) -> (&'static str, String) {
    let leak = finding.leak.clone().unwrap_or_default();
    let (kind, state) = class_words(leak.class);
    let bytes = match (leak.bytes.unwrap_or(0), leak.indirect_bytes.unwrap_or(0)) {
        (direct, 0) => grouped(direct),
        (direct, indirect) => {
            format!("{} ({} direct, {} indirect)", grouped(direct + indirect), grouped(direct), grouped(indirect))
        }
    };
    let (blocks, number, of) = (grouped(leak.blocks.unwrap_or(0)), grouped(number as u64), grouped(of as u64));
    let [more_bytes, more_blocks] = [0, 1].map(|part| change.map_or(String::new(), |by| format!(" ({:+})", by[part])));
    (
        kind,
        format!(
            "{bytes}{more_bytes} bytes in {blocks}{more_blocks} blocks are {state} in loss record {number} of {of}"
        ),
    )
}

/// `Address 0x4a4b04a is 0 bytes after a block of size 10 alloc'd`, and the block's stacks.
pub(crate) fn address(finding: &Finding) -> Vec<(String, &[Frame])> {
    let object = finding.object.clone().unwrap_or_default();
    let in_buffer =
        finding.syscall.is_some() || finding.undefined.as_ref().is_some_and(|u| u.used_as == Some(Use::ClientCheck));
    let in_object = || Some(object.address?.0.wrapping_add_signed(object.offset?)).filter(|_| in_buffer);
    let given = finding
        .access
        .as_ref()
        .and_then(|access| access.address)
        .or(finding.release.as_ref().and_then(|release| release.address))
        .or(finding.undefined.as_ref().and_then(|undefined| undefined.address));
    let Some(address) = given.map(|address| address.0).or_else(in_object) else { return Vec::new() };
    let lead = format!("Address {address:#x} is");
    let relation = object.offset.zip(object.size).map(|(offset, size)| match u64::try_from(offset) {
        Ok(offset) if offset < size => format!("{} bytes inside", grouped(offset)),
        Ok(offset) => format!("{} bytes after", grouped(offset - size)),
        Err(_) => format!("{} bytes before", grouped(offset.unsigned_abs())),
    });
    let on_stack = matches!(
        finding.kind,
        Kind::StackBufferOverflow | Kind::StackUseAfterReturn | Kind::StackUseAfterScope | Kind::StackOverflow
    );
    match (object.storage, relation, &object.name) {
        (Some(Storage::Heap), Some(relation), _) => {
            let block = format!("{lead} {relation} a block of size {}", grouped(object.size.unwrap_or(0)));
            match object.freed {
                true => vec![
                    (format!("{block} free'd"), &finding.freed),
                    ("Block was alloc'd at".into(), &finding.allocated),
                ],
                false => vec![(format!("{block} alloc'd"), &finding.allocated)],
            }
        }
        (Some(Storage::Global), Some(relation), Some(name)) => {
            vec![(format!("{lead} {relation} data symbol \"{name}\""), &[])]
        }
        (Some(Storage::Global), ..) => vec![(format!("{lead} in a mapped file segment"), &[])],
        (storage, ..) if on_stack || storage == Some(Storage::Stack) => {
            vec![(format!("{lead} on thread {}'s stack", thread_number(finding)), &[])]
        }
        _ => vec![(format!("{lead} not stack'd, malloc'd or (recently) free'd"), &[])],
    }
}

pub(crate) fn function<'a>(frame: &'a Frame, options: &Options) -> Option<&'a str> {
    frame.linkage_name.as_deref().filter(|_| !options.demangle).or(frame.function.as_deref())
}

pub(crate) fn stack_lines(stack: &[Frame], options: &Options) -> Vec<String> {
    let line = |(depth, frame): (usize, &Frame)| {
        let place = match (&frame.file, frame.line, &frame.module) {
            (Some(file), Some(line), _) => {
                let cut = options
                    .fullpath_after
                    .iter()
                    .find_map(|mark| file.split_once(mark.as_str()))
                    .map(|(_, after)| after);
                let whole = (!options.fullpath_after.is_empty()).then_some(file.as_str());
                format!(" ({}:{line})", cut.or(whole).or(frame.file_name()).unwrap_or(file))
            }
            (.., Some(module)) => format!(" (in {module})"),
            _ => String::new(),
        };
        let (word, address) = (if depth == 0 { "at" } else { "by" }, frame.address.unwrap_or_default().0);
        format!("   {word} 0x{address:X}: {}{place}", function(frame, options).unwrap_or("???"))
    };
    // Suppressions are written from these lines, and match only what is on the stack.
    stack.iter().filter(|frame| !frame.tail_call).enumerate().map(line).collect()
}

/// What the kernel's code for a fault means.
pub(crate) fn event(signal: &Signal) -> Option<&'static str> {
    Some(match signal.code.as_deref()? {
        "SEGV_MAPERR" => "Access not within mapped region",
        "SEGV_ACCERR" => "Bad permissions for mapped region",
        "SI_KERNEL" => "General Protection Fault",
        "FPE_INTDIV" => "Integer divide by zero",
        "ILL_ILLOPC" => "Illegal opcode",
        "ILL_ILLOPN" => "Illegal operand",
        "BUS_ADRALN" => "Invalid address alignment",
        "BUS_ADRERR" => "Non-existent physical address",
        _ => return None,
    })
}

pub(crate) fn termination(finding: &Finding, signal: &Signal, options: &Options) -> Vec<String> {
    let number = signal.number.unwrap_or(0);
    let mut lines =
        vec![String::new(), format!("Process terminating with default action of signal {number} ({})", signal.name)];
    lines.extend(event(signal).map(|event| match signal.address {
        Some(address) => format!(" {event} at address 0x{:X}", address.0),
        None => format!(" {event}"),
    }));
    lines.extend(stack_lines(&finding.stack, options));
    if finding.kind == Kind::StackOverflow {
        lines.push(format!(
            " Stack overflow in thread #{}. If the depth is intended, enlarge the",
            thread_number(finding)
        ));
        // cargo-valgrind looks for these words.
        lines.push(" main thread stack using the --main-stacksize= flag.".to_owned());
    }
    lines
}

fn amount(Amount { bytes, blocks }: Amount) -> String {
    format!("{} bytes in {} blocks", grouped(bytes), grouped(blocks))
}

pub(crate) fn heap_summary(usage: &HeapUsage) -> Vec<String> {
    let (allocations, frees, bytes) =
        (grouped(usage.allocations), grouped(usage.frees), grouped(usage.bytes_allocated));
    vec![
        "HEAP SUMMARY:".into(),
        format!("    in use at exit: {}", amount(Amount { bytes: usage.bytes_in_use, blocks: usage.blocks_in_use })),
        format!("  total heap usage: {allocations} allocs, {frees} frees, {bytes} bytes allocated"),
        String::new(),
    ]
}

pub(crate) fn leak_summary(totals: &LeakTotals, advice: &[&str]) -> Vec<String> {
    if *totals == LeakTotals::default() {
        return vec!["All heap blocks were freed -- no leaks are possible".into(), String::new()];
    }
    let rows = LeakClass::ALL.map(|class| (class_words(class).1, totals.of(class)));
    let rows = rows
        .into_iter()
        .chain([("suppressed", totals.suppressed)])
        .map(|(name, total)| format!("{name:>18}: {}", amount(total)));
    ["LEAK SUMMARY:".to_owned()]
        .into_iter()
        .chain(rows)
        .chain(advice.iter().map(|&line| line.to_owned()))
        .chain([String::new()])
        .collect()
}
