//! From the detector's problems to the session, past the suppressions of `TSAN_OPTIONS`.

use crate::fiber::Active;
use crate::inspection::Told;
use crate::process::detector;
use vakt_options::HistoryLevel;
use vakt_races::{Describer, Misuse, Nature, Problem, Record, Report, Site};
use vakt_report::Evidence;
use vakt_report::finding::Access;
use vakt_runtime::arena;
use vakt_runtime::flags::Sanitizer;
use vakt_runtime::linked::own_code;
use vakt_runtime::modules::{self, MODULES};
use vakt_runtime::report::{self, Origin, Stop, with_stop};
use vakt_runtime::settings::{flags, settings};
use vakt_runtime::thread::{self, Busy};

fn is_wanted(problem: &Problem) -> bool {
    let flags = flags();
    flags.report_bugs
        && match problem {
            Problem::Race(race) => {
                flags.report_atomic_races || [race.own, race.other].iter().all(|it| it.record.nature() == Nature::Plain)
            }
            Problem::Misuse(Misuse::NeverJoined { .. }) => flags.report_thread_leaks,
            Problem::Misuse(Misuse::WhileHeld { verb: "destroyed" | "freed", .. }) => {
                flags.report_destroy_locked && flags.report_mutex_bugs
            }
            Problem::Misuse(_) => flags.report_mutex_bugs,
            Problem::InHandler(_) => flags.report_signal_unsafe,
            Problem::Deadlock(_) => flags.detect_deadlocks,
            _ => true,
        }
}

fn is_suppressed(problem: &Problem, report: &Report, stack: &[u64], describer: &Describer) -> bool {
    let suppressions = &settings().suppressions;
    let kind = match problem {
        Problem::LockOrder(..) | Problem::Deadlock(_) => "deadlock",
        Problem::Misuse(Misuse::NeverJoined { .. }) => "thread",
        Problem::Misuse(_) => "mutex",
        Problem::InHandler(_) => "signal",
        _ => "race",
    };
    let is_top = |&pc: &u64| {
        let top = MODULES.symbolize(pc).swap_remove(0);
        let module = top.module.map(|path| path.to_string_lossy().into_owned());
        [top.function, top.file, module].iter().flatten().any(|name| suppressions.matches("race_top", name))
    };
    let matches = |stack: &[u64]| {
        let is_in_replaced_function = stack.len() > 1 && own_code().contains(&stack[0]);
        suppressions.matches_stack(kind, stack)
            || kind == "race" && suppressions.has("race_top") && stack.first().is_some_and(is_top)
            || is_in_replaced_function && suppressions.matches_stack("called_from_lib", &[stack[1] - 1])
    };
    let is_exempt = |stack: &[u64], access: &Option<Access>| {
        access.as_ref().and_then(|access| access.op).is_some_and(|op| report::is_exempt(stack, op))
    };
    let variable = report.address().filter(|_| suppressions.has("race")).and_then(|it| describer.variable_name(it));
    let whole = variable.as_deref().and_then(|path| path.split(['.', '[']).next());
    [stack, &report.other].into_iter().chain(report.related.iter().map(Vec::as_slice)).any(matches)
        || is_exempt(stack, &report.finding.access)
        || is_exempt(&report.other, &report.finding.other_access)
        || whole.is_some_and(|name| suppressions.matches("race", name))
}

/// `None` unless it counts as an error. `here` is where the thread is, and `now` its time.
fn tell(stop: &Stop, problem: &Problem, here: Site, now: Record) -> Option<Told> {
    modules::refresh();
    let describer =
        Describer { detector: detector(), modules: &MODULES, session: stop.session(), uses_drd_names: false };
    let mut report = describer.describe(problem, now)?;
    let stack = match *problem {
        Problem::Misuse(Misuse::NeverJoined { created, .. }) => detector().stack_of(created),
        // Only unwinding finds the call by which the C library came to use the heap, and the place of the interruption.
        Problem::InHandler(_) => stop.stack().to_vec(),
        _ => detector().stack_of(here),
    };
    if is_suppressed(problem, &report, &stack, &describer) {
        return None;
    }
    if matches!(problem, Problem::Race(_)) && settings().options.history_level == HistoryLevel::None {
        report.other.clear();
    }
    report.tell_apart_by_other_side();
    let (address, thread) = (report.address(), report.finding.thread.as_ref().and_then(|thread| thread.id));
    let is_error = report::with_block(address, |block| {
        report.with_evidence(&stack, block, |evidence| {
            let (machine, thread) = (stop.evidence(evidence.problem).machine, thread.unwrap_or(1) as u32);
            stop.report(Sanitizer::Thread, Evidence { machine, thread, ..evidence })
        })
    });
    let completed = is_error.then(|| arena::lock(&report::LATEST).value.finding.clone())?;
    Some(Told::new(problem, &report, completed.as_deref().unwrap_or(&report.finding), &stack))
}

/// The program's hooks run, and the program may end, once the thread is no longer `busy`.
#[cold]
#[inline(never)]
pub fn problems(active: &mut Active, busy: Busy) {
    let (here, now) = (active.site(), active.state.now());
    let origin = Origin { entry: Some(active.caller.entry).filter(|&entry| entry != 0), ..Origin::here() };
    let wanted = active.state.take_problems().into_iter().filter(is_wanted);
    let errors = Vec::from_iter(wanted.filter_map(|problem| with_stop(origin, |stop| tell(stop, &problem, here, now))));
    drop(busy);
    for told in errors {
        // What the hook itself does is not checked.
        thread::with_room(|| (Busy::enter(), told.show_to_hook()));
        report::conclude(Sanitizer::Thread, true, true);
    }
}
