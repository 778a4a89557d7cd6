//! The one line that guesses. Each guess needs its own evidence; with none, the line is left out.

mod bounds;
mod context;
mod lifetime;
mod pointers;
mod release;
mod undefined;

pub(crate) use context::Context;

use crate::site::Site;
use crate::subject::{Subject, releaser};
use crate::summary::recursion;
use crate::{found_late, signal, undefined_behavior};
use vakt_finding::{Family, Kind, LeakClass};

pub(super) fn guess(s: &Subject, context: &Context) -> Option<String> {
    if let Some(damage) = found_late::of(s) {
        return Some(damage.likely.into());
    }
    match s.finding.kind {
        Kind::HeapBufferOverflow | Kind::StackBufferOverflow | Kind::GlobalBufferOverflow => {
            bounds::overflow(s, context)
        }
        Kind::HeapUseAfterFree => Some(lifetime::use_after_free(s, context)),
        Kind::StackUseAfterReturn | Kind::StackUseAfterScope => Some(lifetime::local_is_gone(s, context)),
        Kind::NullDereference | Kind::WildAccess | Kind::UninitializedValue
            if pointers::wrong_argument(s).is_some() =>
        {
            pointers::wrong_argument(s)
        }
        Kind::DoubleFree => Some(release::double_free(s)),
        Kind::BadFree => release::bad_free(s),
        Kind::AllocDeallocMismatch => release::mismatch(s),
        Kind::BadAllocation => release::bad_allocation(s).map(String::from),
        Kind::NullDereference => Some(pointers::null(s, context)),
        Kind::WildAccess => pointers::wild(s).map(String::from),
        Kind::StackOverflow if recursion(s).is_empty() => (s.finding.stack.len() < 8 && !s.finding.stack.is_empty())
            .then(|| "a local array is too large for the stack. Put it on the heap, or make it static.".into()),
        Kind::StackOverflow => {
            Some("the recursion never reaches the case that ends it, or goes too deep for the stack.".into())
        }
        Kind::UninitializedValue => undefined::uninitialized(s, context),
        Kind::Overlap if s.is_fortified_memmove() => Some(
            "a false alarm, which Valgrind is known to give under _FORTIFY_SOURCE. memmove allows the two to overlap. \
             Build with -U_FORTIFY_SOURCE to check this call."
                .into(),
        ),
        Kind::Overlap => Some("memmove is needed here. It is the one copy that allows the two to overlap.".into()),
        Kind::Leak => leak(s),
        Kind::DataRace => Some(race(s)),
        Kind::LockOrder => {
            Some("one of the two should change, so that all code takes these locks in one order.".into())
        }
        Kind::UndefinedBehavior => match undefined_behavior::array_length(s) {
            Some(length @ 1..) => Some(format!(
                "the index is wrong, or the array is too small. Its valid indexes are 0 to {}.",
                length - 1
            )),
            _ => undefined_behavior::check(s)?.likely.map(String::from),
        },
        Kind::FatalSignal => signal::cause(s)?.1.map(String::from),
        Kind::Other if s.is_tag_mismatch() => {
            Some("the pointer's block was freed and its memory given out again, or the access is outside it.".into())
        }
        Kind::ThreadApiMisuse | Kind::Other => None,
    }
}

fn leak(s: &Subject) -> Option<String> {
    s.site.frame?;
    let leak = s.finding.leak.as_ref()?;
    let release = releaser(super::subject::family(s.site.library).unwrap_or(Family::Malloc));
    // LeakSanitizer calls every block of a cycle indirect, and names no owner.
    let is_lost_by_itself =
        leak.class == LeakClass::Definite || leak.class == LeakClass::Indirect && leak.owner.is_empty();
    let may_be_in_cycle =
        is_lost_by_itself && s.site.passes_through(&["make_shared", "allocate_shared", "Rc::", "Arc::"]);
    if leak.class == LeakClass::Definite && !may_be_in_cycle {
        if s.site.callee().is_some_and(|callee| callee.starts_with("alloc::")) {
            return Some("a dealloc is missing. A type that allocates by hand needs a Drop that calls it.".into());
        } else if s.site.is_rust() && !s.site.calls_allocator() {
            return Some("its owner was never dropped, as after mem::forget, Box::leak or into_raw.".into());
        } else if s.site.passes_through(&["make_unique"]) {
            return Some("the unique_ptr gave it up with release(), or was itself never destroyed.".into());
        }
    }
    let advice = crate::loss::advice(leak, release);
    Some(match leak.class {
        LeakClass::Reachable => return None,
        _ if s.is_thread_record() => {
            "the thread needs a join before the program ends. If it is meant to run to the end, this is harmless."
                .into()
        }
        _ if may_be_in_cycle => {
            "objects hold counted pointers to each other, so no count reaches 0. Make one direction a weak pointer."
                .into()
        }
        LeakClass::Indirect => {
            "this goes away once the owner is freed together with what it holds. Fix that leak first.".into()
        }
        LeakClass::Possible => {
            "no leak, if the program keeps such pointers on purpose (past a header, or with a tag). If it moved its \
             only pointer along the block, keep the original and free that."
                .into()
        }
        LeakClass::Definite if advice.is_some() => advice?,
        LeakClass::Definite if s.site.class().is_some() => {
            "the object that holds this memory was never destroyed.".into()
        }
        LeakClass::Definite if !s.site.calls_allocator() => {
            format!("what {} returns belongs to the caller, who must release it.", s.site.callee()?)
        }
        LeakClass::Definite => {
            let owns = leak.indirect_bytes.is_some() && release == "free";
            let more = if owns { " What it points to must be freed as well." } else { "" };
            format!("a {release} is missing before the last pointer is overwritten or goes out of scope.{more}")
        }
    })
}

fn race(s: &Subject) -> String {
    let sites = [s.site, Site::of(&s.finding.other)];
    match sites.iter().find_map(Site::not_reentrant) {
        Some(function) => format!("{function} has one variable for all threads. Call {function}_r, which takes yours."),
        None if sites.iter().any(Site::frees) => {
            "the block should be freed only once the other thread is known to be done with it, as after a join.".into()
        }
        None if s.finding.tool.as_deref() == Some("KCSAN") => {
            "the data needs a lock that both hold. If the race is meant, mark both with READ_ONCE and WRITE_ONCE."
                .into()
        }
        None => missing_lock(s).into(),
    }
}

fn missing_lock(s: &Subject) -> &'static str {
    let locks = [&s.finding.thread, &s.finding.other_thread]
        .map(|thread| thread.as_ref().map_or(&[][..], |thread| &thread.locks));
    match locks {
        [[], []] => "the data needs a mutex that both threads hold, or an atomic type.",
        [[], _] | [_, []] => "one of the two forgets the lock that the other holds.",
        [ours, theirs] if ours.iter().any(|lock| theirs.contains(lock)) => {
            "the lock is held for reading only, which lets other readers in. Take it for writing."
        }
        _ => "the two hold different locks, which do not keep each other out. Use one lock for this data.",
    }
}
