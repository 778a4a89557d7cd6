//! The summaries at the end of a run.

use super::contexts::Fate;
use super::{Amount, Outcome, State};
use crate::text::{count, grouped};
use crate::{HeapUsage, classic, explain, xml};
use serde_json::json;
use vakt_finding::{LeakClass, VERSION};
use vakt_options::{LeakCheck, ShowErrorList, Tool};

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
            self.printer.program_ended();
            for context in &self.contexts.all {
                if let Fate::Suppressed(entry) = context.fate {
                    self.suppressions.entries[entry].uses += context.count;
                }
            }
            self.list_errors();
            self.closing_lines();
            self.closing_records();
        }
        let errors = self.contexts.errors;
        let exit_code = Some(self.options.error_exitcode).filter(|&code| code != 0 && errors > 0);
        // A job that looks only at the findings file would otherwise pass.
        let exit_code = exit_code.or(self.printer.lost_findings().then_some(OUTPUT_FAILED));
        Outcome { errors, exit_code }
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
        let checks =
            matches!(self.options.tool, Tool::Memcheck | Tool::Addrcheck | Tool::Sgcheck | Tool::Helgrind | Tool::Drd);
        if !checks || (self.options.quiet && self.options.show_error_list == ShowErrorList::No) {
            return;
        }
        if !self.printer.is_classic() {
            return self.printer.message(&self.plain_summary().join("\n"));
        }
        let (hidden, hidden_contexts) =
            self.contexts.tally(|fate| matches!(fate, Fate::Suppressed(_) | Fate::InBaseline));
        let (errors, contexts) = (self.contexts.errors, self.contexts.distinct_errors);
        let advice = self.lacked_origin && !self.options.track_origins;
        let advice = advice.then(|| "Use --track-origins=yes to see where uninitialised values come from".to_owned());
        let summary = format!(
            "ERROR SUMMARY: {errors} errors from {contexts} contexts (suppressed: {hidden} from {hidden_contexts})"
        );
        self.printer.classic_log(&Vec::from_iter(advice.into_iter().chain([summary])));
    }

    fn plain_summary(&self) -> Vec<String> {
        let mut first = match (self.contexts.distinct_errors, self.contexts.errors) {
            (0, _) => "no errors found".to_owned(),
            (distinct, all) if all > distinct => {
                format!("{} found, {} times in all", count(distinct, "error"), grouped(all))
            }
            (distinct, _) => format!("{} found", count(distinct, "error")),
        };
        let suppressed = self.contexts.tally(|fate| matches!(fate, Fate::Suppressed(_))).1;
        let known = self.contexts.tally(|fate| fate == Fate::InBaseline).1;
        for (number, how) in [(suppressed, "suppressed"), (known, "already in the baseline")] {
            if number > 0 {
                first += &format!("; {} {how}", grouped(number));
            }
        }
        let unlisted = LeakClass::ALL.into_iter().filter(|&class| !self.shows(class)).filter_map(|class| {
            let Amount { bytes, blocks } = Some(self.leak_totals?.of(class)).filter(|total| total.blocks > 0)?;
            let fate = match class {
                LeakClass::Definite => "leaked",
                // The report on their owner has counted them.
                LeakClass::Indirect if self.shows(LeakClass::Definite) => return None,
                LeakClass::Indirect => "leaked along with an owner",
                LeakClass::Possible => "may have leaked",
                LeakClass::Reachable => "still in use at the end, which is usually harmless",
            };
            let option = match self.options.leak_check {
                LeakCheck::Full => "--show-leak-kinds=all",
                _ if matches!(class, LeakClass::Definite | LeakClass::Possible) => "--leak-check=full",
                _ => return Some(format!("{} {fate}", explain::amount(Some(bytes), Some(blocks)))),
            };
            Some(format!("{} {fate} (see {option})", explain::amount(Some(bytes), Some(blocks))))
        });
        unlisted.chain([first]).collect()
    }

    fn closing_records(&mut self) {
        let shown = || self.contexts.all.iter().enumerate().filter(|(_, context)| context.is_shown);
        let repeats = shown().filter(|(_, context)| context.count > 1);
        let repeats: Vec<_> =
            repeats.map(|(_, context)| json!({"fingerprint": context.fingerprint, "count": context.count})).collect();
        self.printer.json(&json!({
            "type": "summary",
            "version": VERSION,
            "pid": self.printer.pid,
            "errors": self.contexts.errors,
            "distinct": self.contexts.distinct_errors,
            "suppressed": self.contexts.tally(|fate| matches!(fate, Fate::Suppressed(_))).0,
            "in_baseline": self.contexts.tally(|fate| fate == Fate::InBaseline).0,
            "repeats": repeats,
            "unchecked": self.unchecked,
        }));
        let in_xml = shown().filter(|(unique, _)| self.printer.xml_has(*unique));
        let errors: Vec<_> = in_xml.map(|(unique, context)| (context.count, unique)).collect();
        let used = self.suppressions.entries.iter().filter(|entry| entry.uses > 0);
        self.printer
            .close_xml(&xml::closing(&errors, &Vec::from_iter(used.map(|entry| (entry.uses, entry.name.as_str())))));
    }
}
