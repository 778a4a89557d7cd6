//! From the detector's problems to the session, past the suppressions of `TSAN_OPTIONS`.

use crate::fiber::Active;
use crate::process::detector;
use vakt_options::HistoryLevel;
use vakt_races::{Describer, Misuse, Nature, Problem, Record, Report, Site};
use vakt_report::Evidence;
use vakt_runtime::flags::Sanitizer;
use vakt_runtime::linked::own_code;
use vakt_runtime::modules::{self, MODULES};
use vakt_runtime::report::{self, Origin, Stop, with_stop};
use vakt_runtime::settings::{flags, settings};
use vakt_runtime::thread::Busy;

fn is_wanted(problem: &Problem) -> bool {
    let flags = flags();
    flags.report_bugs
        && match problem {
            Problem::Race(race) => {
                flags.report_atomic_races || [race.own, race.other].iter().all(|it| it.record.nature() == Nature::Plain)
            }
            Problem::Misuse(Misuse::EndedWhileHeld { .. }) => flags.report_destroy_locked && flags.report_mutex_bugs,
            Problem::Misuse(_) => flags.report_mutex_bugs,
            Problem::Deadlock(_) => flags.detect_deadlocks,
            _ => true,
        }
}

fn is_suppressed(problem: &Problem, report: &Report, stack: &[u64], describer: &Describer) -> bool {
    let suppressions = &settings().suppressions;
    let kind = match problem {
        Problem::LockOrder(..) | Problem::Deadlock(_) => "deadlock",
        Problem::Misuse(_) => "mutex",
        _ => "race",
    };
    let matches = |stack: &[u64]| {
        let is_in_replaced_function = stack.len() > 1 && own_code().contains(&stack[0]);
        suppressions.matches_stack(kind, stack)
            || kind == "race" && suppressions.matches_stack("race_top", &stack[..stack.len().min(1)])
            || is_in_replaced_function && suppressions.matches_stack("called_from_lib", &[stack[1] - 1])
    };
    let variable = report.address().filter(|_| suppressions.has("race")).and_then(|it| describer.variable_name(it));
    let whole = variable.as_deref().and_then(|path| path.split(['.', '[']).next());
    [stack, &report.other].into_iter().chain(report.related.iter().map(Vec::as_slice)).any(matches)
        || whole.is_some_and(|name| suppressions.matches("race", name))
}

/// Says whether it counts as an error. `here` is where the thread is, and `now` its time.
fn tell(stop: &Stop, problem: &Problem, here: Site, now: Record) -> bool {
    modules::refresh();
    let describer =
        Describer { detector: detector(), modules: &MODULES, session: stop.session(), uses_drd_names: false };
    let Some(mut report) = describer.describe(problem, now) else { return false };
    let stack = detector().stack_of(here);
    if is_suppressed(problem, &report, &stack, &describer) {
        return false;
    }
    if matches!(problem, Problem::Race(_)) && settings().options.history_level == HistoryLevel::None {
        report.other.clear();
    }
    report.tell_apart_by_other_side();
    let (address, thread) = (report.address(), report.finding.thread.as_ref().and_then(|thread| thread.id));
    report::with_block(address, |block| {
        report.with_evidence(&stack, block, |evidence| {
            let (machine, thread) = (stop.evidence(evidence.problem).machine, thread.unwrap_or(1) as u32);
            stop.report(Sanitizer::Thread, Evidence { machine, thread, ..evidence })
        })
    })
}

/// The program's hooks run, and the program may end, once the thread is no longer `busy`.
#[cold]
#[inline(never)]
pub fn problems(active: &mut Active, busy: Busy) {
    let (here, now) = (active.site(), active.state.now());
    let origin = Origin { entry: Some(active.caller.entry).filter(|&entry| entry != 0), ..Origin::here() };
    let wanted = active.state.take_problems().into_iter().filter(is_wanted);
    let errors = wanted.filter(|problem| with_stop(origin, |stop| tell(stop, problem, here, now))).count();
    drop(busy);
    (0..errors).for_each(|_| report::conclude(Sanitizer::Thread, true, true));
}
