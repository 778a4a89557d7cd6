//! The `Tool:Kind` line of a suppression, and which of them describe a finding.

use vakt_finding::{Finding, Kind, Op, RequestProblem, Use};

const SIZES: [u64; 6] = [1, 2, 4, 8, 16, 32];

const MEMCHECK: &[&str] = &[
    "Addr1",
    "Addr2",
    "Addr4",
    "Addr8",
    "Addr16",
    "Addr32",
    "Value1",
    "Value2",
    "Value4",
    "Value8",
    "Value16",
    "Value32",
    "Value0",
    "Cond",
    "Param",
    "Free",
    "Leak",
    "Overlap",
    "Jump",
    "User",
    "Mempool",
    "CoreMem",
    "FishyValue",
    "ReallocZero",
    "BadAlign",
    "BadSize",
    "UnsafeZeroSize",
    "SizeMismatch",
    "AlignMismatch",
];
const HELGRIND: &[&str] = &[
    "Race",
    "FreeMemLock",
    "UnlockUnlocked",
    "UnlockForeign",
    "UnlockBogus",
    "PthAPIerror",
    "LockOrder",
    "Misc",
    "Dubious",
];
const DRD: &[&str] = &[
    "ConflictingAccess",
    "MutexErr",
    "CondErr",
    "CondDestrErr",
    "CondRaceErr",
    "CondWaitErr",
    "SemaphoreErr",
    "BarrierErr",
    "RwlockErr",
    "HoldtimeErr",
    "GenericErr",
    "InvalidThreadId",
    "UnimpHgClReq",
    "UnimpDrdClReq",
];

const CORE: &[&str] = &["FdBadClose", "FdBadUse", "FdNotClosed"];

/// The kinds that a tool has, or `None` for a tool whose entries are skipped.
pub(super) fn kinds_of(tool: &str) -> Option<Vec<&'static str>> {
    match tool.to_ascii_lowercase().as_str() {
        "memcheck" | "addrcheck" => Some(MEMCHECK.to_vec()),
        "helgrind" => Some(HELGRIND.to_vec()),
        "drd" => Some(DRD.to_vec()),
        "coreerror" => Some(CORE.to_vec()),
        "vakt" => Some(Kind::ALL.map(Kind::name).to_vec()),
        _ => None,
    }
}

/// Whether a line that names a call and its argument follows the kind.
pub(super) fn has_argument(kind: &str) -> bool {
    matches!(kind, "Param" | "FishyValue")
}

/// How suppressions name a finding.
pub(super) struct Names {
    /// What a generated entry says.
    pub tool: &'static str,
    pub kind: String,
    pub argument: Option<String>,
    /// Other kinds that match too.
    pub also: Vec<String>,
}

pub(super) fn names(finding: &Finding) -> Names {
    let name = |tool, kind: &str| Names { tool, kind: kind.to_owned(), argument: None, also: Vec::new() };
    let memcheck = |kind| name("Memcheck", kind);
    let also =
        |names: Names, others: &[&str]| Names { also: others.iter().map(|&kind| kind.to_owned()).collect(), ..names };
    // Valgrind reports a replaced function's range piece by piece, in a size of its own.
    let sized = |stem: &str, size: Option<u64>, usual: u64| {
        let exact = size.filter(|size| SIZES.contains(size));
        let any = exact.is_none() || finding.stack.first().is_some_and(|frame| frame.is_library());
        let also = SIZES.iter().filter(|_| any).map(|size| format!("{stem}{size}")).collect();
        Names { also, kind: format!("{stem}{}", exact.unwrap_or(usual)), ..memcheck("") }
    };
    if let Some(call) = &finding.syscall {
        let argument = format!("{}({})", call.name, call.parameter.as_deref().unwrap_or(""));
        return Names { argument: Some(argument), ..memcheck("Param") };
    }
    let (access, undefined) = (finding.access.as_ref(), finding.undefined.as_ref());
    let (request, release) = (finding.request.clone().unwrap_or_default(), finding.release.clone().unwrap_or_default());
    let check = finding.check.as_deref().unwrap_or("");
    match finding.kind {
        _ if check == "ClientCheck" => memcheck("User"),
        Kind::Other if check == "Mempool" => memcheck(check),
        Kind::Other if CORE.contains(&check) => name("CoreError", check),
        Kind::UninitializedValue => match undefined.and_then(|undefined| undefined.used_as) {
            Some(Use::Branch) => also(memcheck("Cond"), &["Value0"]),
            Some(Use::ClientCheck) => memcheck("User"),
            _ => sized("Value", undefined.and_then(|undefined| undefined.size), 8),
        },
        Kind::DoubleFree | Kind::BadFree => memcheck("Free"),
        Kind::AllocDeallocMismatch if release.allocated_with != release.released_with => memcheck("Free"),
        Kind::AllocDeallocMismatch if release.size.is_some() => memcheck("SizeMismatch"),
        Kind::AllocDeallocMismatch => memcheck("AlignMismatch"),
        Kind::BadAllocation => match (request.problem, request.function.as_deref().unwrap_or("")) {
            (Some(RequestProblem::BadAlignment | RequestProblem::SizeNotMultipleOfAlignment), _) => {
                also(memcheck("BadAlign"), &["BadSize"])
            }
            (Some(RequestProblem::ZeroSize), "realloc" | "reallocarray") => memcheck("ReallocZero"),
            (Some(RequestProblem::ZeroSize), _) => also(memcheck("UnsafeZeroSize"), &["BadSize"]),
            (_, function) => {
                let argument = format!("{function}({})", request.parameter.as_deref().unwrap_or("size"));
                Names { argument: Some(argument), ..memcheck("FishyValue") }
            }
        },
        Kind::Overlap => memcheck("Overlap"),
        Kind::Leak => memcheck("Leak"),
        Kind::DataRace if finding.tool.as_deref() == Some("drd") => also(name("drd", "ConflictingAccess"), &["Race"]),
        Kind::DataRace => also(name("Helgrind", "Race"), &["ConflictingAccess"]),
        Kind::LockOrder => name("Helgrind", "LockOrder"),
        // A thread tool says in `check` which of its kinds this is.
        Kind::ThreadApiMisuse => match finding.check.as_deref() {
            Some(check) if HELGRIND.contains(&check) => name("Helgrind", check),
            Some(check) if DRD.contains(&check) => name("drd", check),
            _ => name("Helgrind", "Misc"),
        },
        Kind::UndefinedBehavior | Kind::FatalSignal | Kind::Other => name("Vakt", finding.kind.name()),
        _ if access.is_some_and(|access| access.op == Some(Op::Execute)) => memcheck("Jump"),
        _ => sized("Addr", access.and_then(|access| access.size), 1),
    }
}
