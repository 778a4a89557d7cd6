//! The verdict and the summaries, when a process ends or leaves by `exec`.

use super::contexts::Fate;
use super::state::{Outcome, State};
use crate::leak_search::Amount;
use crate::ledger::{Column, Count};
use crate::text::{count, grouped};
use crate::{HeapUsage, classic, explain, xml};
use serde_json::json;
use vakt_finding::{Gap, LeakClass, VERSION, caveats};
use vakt_options::{LeakCheck, ShowErrorList};

/// `EX_IOERR`.
const OUTPUT_FAILED: i32 = 74;

impl State {
    pub(super) fn heap_summary(&mut self, usage: &HeapUsage) {
        self.printer.program_ended();
        self.printer.classic_summary(&classic::heap_summary(usage));
        if self.options.verbose && !self.printer.is_classic() {
            let (allocations, bytes) = (count(usage.allocations, "allocation"), count(usage.bytes_allocated, "byte"));
            self.printer.message(&format!("{allocations} of {bytes} in all, and {}", count(usage.frees, "free")));
        }
    }

    pub(super) fn finish(&mut self) -> Outcome {
        if !std::mem::replace(&mut self.has_finished, true) {
            self.membership.close();
            if self.membership.is_checked || self.membership.is_first {
                self.printer.program_ended();
                self.count_suppressions();
                self.list_errors();
                self.closing_lines();
                self.closing_record("summary");
            } else {
                self.printer.finish_xml();
            }
            self.close_xml();
        }
        let errors = self.count(Column::Errors).times;
        let exit_code = Some(self.options.error_exitcode).filter(|&code| code != 0 && errors > 0);
        // A job that looks only at the files would otherwise pass.
        let has_lost_output = self.printer.has_lost_output() || self.membership.has_lost_output();
        let exit_code = exit_code.or(has_lost_output.then_some(OUTPUT_FAILED));
        Outcome { errors, exit_code: exit_code.filter(|_| !self.membership.keeps_status()) }
    }

    /// The next program runs natively, so this is the last chance to say anything.
    pub(super) fn leave_by_exec(&mut self) {
        if !self.printer.is_callers_own() {
            self.membership.has_children = true;
            return self.membership.leave();
        }
        self.membership.close();
        if self.membership.is_first {
            self.say_caveats();
            let errors = self.count(Column::Errors);
            if errors.times > 0 && self.options.tool.checks() && !self.options.quiet {
                self.printer.message(&format!("{} before that program began", errors_found(errors)));
            }
            self.closing_record("exec");
        }
        self.printer.finish_xml();
        self.close_xml();
    }

    /// That of the whole run, if the verdict is.
    fn count(&self, column: Column) -> Count {
        self.membership.judged_ledger().map_or_else(|| self.contexts.count(column), |ledger| ledger.count(column))
    }

    fn count_suppressions(&mut self) {
        for context in &self.contexts.all {
            if let Fate::Suppressed(entry) = context.fate {
                self.suppressions.entries[entry].uses += context.count;
            }
        }
    }

    fn say_caveats(&mut self) {
        let unchecked = self.membership.unchecked();
        let said =
            unchecked.iter().filter(|it| it.what == Gap::Heap || (!self.options.quiet && self.options.tool.checks()));
        caveats(said).iter().for_each(|line| self.printer.message(&crate::text::printable(line)));
    }

    fn list_errors(&mut self) {
        if self.options.show_error_list == ShowErrorList::No {
            return;
        }
        let mut listed: Vec<_> = self
            .contexts
            .all
            .iter()
            .filter(|context| !context.listing.is_empty() && context.fate != Fate::Remark)
            .collect();
        listed.sort_by_key(|context| context.count);
        for (at, context) in listed.iter().enumerate() {
            self.printer.message(&format!("{} errors in context {} of {}:", context.count, at + 1, listed.len()));
            self.printer.report(&context.listing);
        }
        for entry in self.suppressions.entries.iter().filter(|entry| entry.uses > 0) {
            let leaked = (entry.blocks > 0)
                .then(|| format!(" suppressed: {} bytes in {} blocks", grouped(entry.bytes), grouped(entry.blocks)));
            self.printer.message(&format!(
                "used_suppression: {:6} {} {}{}",
                entry.uses,
                entry.name,
                entry.place,
                leaked.unwrap_or_default()
            ));
        }
    }

    fn closing_lines(&mut self) {
        let errors = self.count(Column::Errors);
        // A child that outlives the first process speaks for itself, if it has anything to say.
        let is_answered_for = self.membership.is_answered_for();
        let has_verdict = !is_answered_for && (errors.times > 0 || !self.membership.is_one_of_many());
        let is_wanted =
            self.options.tool.checks() && (!self.options.quiet || self.options.show_error_list != ShowErrorList::No);
        if is_wanted && !self.printer.is_classic() {
            self.printer.message(&self.unlisted_leaks(has_verdict).join("\n"));
        }
        if !is_answered_for {
            self.say_caveats();
        }
        if is_wanted && self.printer.is_classic() {
            self.classic_verdict(errors);
        } else if is_wanted && has_verdict {
            self.plain_verdict(errors);
        }
    }

    fn classic_verdict(&mut self, Count { times, distinct }: Count) {
        let (suppressed, known) = (self.count(Column::Suppressed), self.count(Column::InBaseline));
        let (hidden, hidden_contexts) = (suppressed.times + known.times, suppressed.distinct + known.distinct);
        let advice = self.lacked_origin && !self.options.track_origins;
        let advice = advice.then(|| "Use --track-origins=yes to see where uninitialised values come from".to_owned());
        let summary = format!(
            "ERROR SUMMARY: {times} errors from {distinct} contexts (suppressed: {hidden} from {hidden_contexts})"
        );
        self.printer.classic_log(&Vec::from_iter(advice.into_iter().chain([summary])));
    }

    fn plain_verdict(&mut self, errors: Count) {
        let mut verdict = errors_found(errors);
        for (column, how) in [(Column::Suppressed, "suppressed"), (Column::InBaseline, "already in the baseline")] {
            if let number @ 1.. = self.count(column).distinct {
                verdict += &format!("; {} {how}", grouped(number));
            }
        }
        self.printer.message(&verdict);
    }

    fn unlisted_leaks(&self, with_harmless: bool) -> Vec<String> {
        let unlisted = LeakClass::ALL.into_iter().filter(|&class| !self.shows(class)).filter_map(|class| {
            let Amount { bytes, blocks } = Some(self.leak_totals?.of(class)).filter(|total| total.blocks > 0)?;
            let fate = match class {
                LeakClass::Definite => "leaked",
                // The report on their owner has counted them.
                LeakClass::Indirect if self.shows(LeakClass::Definite) => return None,
                LeakClass::Indirect => "leaked along with an owner",
                LeakClass::Possible => "may have leaked",
                LeakClass::Reachable if !with_harmless => return None,
                LeakClass::Reachable => "still in use at the end, which is usually harmless",
            };
            let option = match self.options.leak_check {
                LeakCheck::Full => "--show-leak-kinds=all",
                _ if matches!(class, LeakClass::Definite | LeakClass::Possible) => "--leak-check=full",
                _ => return Some(format!("{} {fate}", explain::amount(Some(bytes), Some(blocks)))),
            };
            Some(format!("{} {fate} (see {option})", explain::amount(Some(bytes), Some(blocks))))
        });
        unlisted.collect()
    }

    fn closing_record(&mut self, sort: &str) {
        let repeats = self.contexts.all.iter().filter(|context| context.is_shown && context.count > 1);
        let repeats: Vec<_> = repeats.map(|it| json!({"fingerprint": it.fingerprint, "count": it.count})).collect();
        let errors = self.count(Column::Errors);
        self.printer.json(&json!({
            "type": sort,
            "version": VERSION,
            "pid": self.printer.pid,
            "errors": errors.times,
            "distinct": errors.distinct,
            "suppressed": self.count(Column::Suppressed).times,
            "in_baseline": self.count(Column::InBaseline).times,
            "repeats": repeats,
            "unchecked": self.membership.unchecked(),
        }));
    }

    fn close_xml(&mut self) {
        let in_xml = self.printer.errors_in_xml().iter();
        let errors: Vec<_> = in_xml.map(|&(context, unique)| (self.contexts.all[context].count, unique)).collect();
        let used = self.suppressions.entries.iter().filter(|entry| entry.uses > 0);
        self.printer
            .close_xml(&xml::closing(&errors, &Vec::from_iter(used.map(|entry| (entry.uses, entry.name.as_str())))));
    }
}

fn errors_found(Count { times, distinct }: Count) -> String {
    match distinct {
        0 => "no errors found".to_owned(),
        _ if times > distinct => format!("{} found, {} times in all", count(distinct, "error"), grouped(times)),
        _ => format!("{} found", count(distinct, "error")),
    }
}
