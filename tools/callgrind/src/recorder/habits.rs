//! A call usually does what it did last time, which takes less to confirm than to work out.

use super::Recorder;
use crate::graph::SKIPPED;
use crate::rules::Rules;
use crate::trace::{Leaving, Record};
use std::sync::atomic::AtomicU64;
use vakt_profiling::End;

/// What a call did last time. The default is none.
#[derive(Clone, Copy, Default)]
pub struct Habit {
    /// Twice the number of the edge, plus 1 if the way leads through a linkage stub.
    way: u32,
    /// The callee's context: twice its function, plus its level.
    context: u32,
}

impl<const WIDTH: usize> Recorder<WIDTH> {
    /// Whether a call at this height has a caller, and ends no call or handler that is in progress.
    #[inline(always)]
    pub(super) fn is_within_top_frame(&self, height: u64) -> bool {
        self.handlers.is_empty() && self.frames.last().is_some_and(|top| top.height > height)
    }

    /// Notes that the top frame has just been entered from this record, in this context.
    pub(super) fn form_habit(&mut self, (context, number): (u32, u32), through_stub: bool) {
        let Some(&callee) = self.frames.last().filter(|_| !self.is_watchful && context & SKIPPED == 0) else { return };
        let is_plain =
            callee.context >> 1 == callee.function && !self.rules(callee.function).0.has(Rules::UNUSUAL_ENTRY);
        let last = self.paths.get(number).map_or(number, |path| path.last);
        // Only a direct call is sure to meet the same stub again.
        let is_sure = !through_stub || self.segments.all()[last as usize].end == End::Call;
        if let Some(caller) = self.ledger.known(context, number).filter(|_| is_plain && is_sure) {
            caller.habit = Habit { way: callee.edge << 1 | u32::from(through_stub), context: callee.context };
        }
    }

    /// Enters the callee if the records after a call show its habit, and says how many of their words it has passed.
    #[inline(always)]
    pub(super) fn repeat_call(
        &mut self,
        Habit { way, context }: Habit,
        height: u64,
        rest: &[AtomicU64],
    ) -> Option<usize> {
        let (edge, passed, function) = (way >> 1, 2 * (way & 1) as usize, context >> 1);
        let (first, (rules, active)) = (Record::read(rest.get(passed)?), self.rules(function));
        if edge == 0 || rules.0 == 0 || active.min(rules.levels() - 1) != context & 1 {
            return None;
        }
        self.ledger.known(context, first.number()).filter(|callee| callee.function == function)?;
        if passed > 0 {
            let (stub, aside) = (Record::read(&rest[0]), SKIPPED | self.ledger.latest.0);
            self.ledger.known(aside, stub.number()).filter(|_| stub.leaving() == Leaving::Back)?;
            self.ledger.run_aside(aside, stub);
        }
        self.set_rules(function, rules, active + 1);
        self.push(height, context, function, edge);
        Some(passed)
    }
}
