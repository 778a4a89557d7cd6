//! The way of one error: repeat, suppression, baseline, report.

use super::contexts::{Context, Fate, KEY_FRAMES, Latest};
use super::names::{Detail, without_recursion};
use super::one_mistake::Marks;
use super::resolve;
use super::state::{Reported, State};
use crate::classic::Rank;
use crate::{Evidence, FatalSignal, Problem, program};
use vakt_finding::{Finding, Frame, Kind, Related, Signal};
use vakt_options::{Choice, Personality, ReportStyle, ShowErrorList};

/// Past this many different errors, `--error-limit` keeps them out of the log and the XML.
const ERROR_LIMIT: u64 = 1000;

pub(super) const EXITS_ON_FIRST_ERROR: &str = "Exit program on first error (--exit-on-first-error=yes)";

impl State {
    pub(super) fn count_repeat(&mut self, problem: &Problem, stack: &[u64], thread: u32) -> Result<usize, usize> {
        if self.names.take_replaced() {
            self.contexts.forget_addresses();
        }
        let context = self.contexts.find(problem, &without_recursion(stack, &self.options))?;
        self.contexts.repeat(context);
        if self
            .latest
            .get(&thread)
            .is_none_or(|latest| latest.context != context || latest.pc != stack.first().copied())
        {
            self.latest
                .insert(thread, Latest { context, pc: stack.first().copied(), checked_line: None, has_signal: false });
        }
        Ok(context)
    }

    pub(super) fn report(&mut self, evidence: &Evidence) -> Reported {
        let known = self.contexts.all.len();
        let context = match self.count_repeat(&evidence.problem, evidence.stack, evidence.thread) {
            Ok(context) => context,
            Err(compared) => self.first_time(evidence, compared),
        };
        let is_error = self.contexts.all[context].fate == Fate::Error;
        Reported { is_error, is_new: context >= known, exit_now: self.exit_on_first_error() }
    }

    fn exit_on_first_error(&mut self) -> Option<i32> {
        if !self.options.exit_on_first_error || self.contexts.errors == 0 {
            return None;
        }
        if !self.has_finished {
            self.printer.message(EXITS_ON_FIRST_ERROR);
        }
        self.finish();
        Some(self.options.error_exitcode)
    }

    fn first_time(&mut self, evidence: &Evidence, compared: usize) -> usize {
        let mut finding = resolve::facts(evidence);
        // The classic style has a report of its own for the signal.
        let dying = self
            .dying
            .take_if(|dying| dying.0 == evidence.thread)
            .filter(|_| !self.printer.is_classic() && !self.options.xml);
        finding.signal = dying.map(|(_, signal)| resolve::signal(signal)).or(finding.signal);
        let entry = self.suppression_for(&finding, evidence.stack, true);
        // Which side comes second is chance. This is not remembered, as the stack may meet another partner.
        if entry.is_none()
            && matches!(finding.kind, Kind::DataRace | Kind::LockOrder)
            && !evidence.other.is_empty()
            && let Some(entry) = self.suppression_for(&finding, evidence.other, true)
        {
            return self.add_suppressed(entry, &mut finding, evidence);
        }
        let context = match entry {
            Some(entry) => self.add_suppressed(entry, &mut finding, evidence),
            None if self.is_past_limit() && !self.printer.writes_json() && self.baseline.is_empty() => {
                self.add_past_limit(None)
            }
            None => {
                self.resolve(&mut finding, evidence);
                self.add(&finding, Fate::Error, Rank::default())
            }
        };
        let wanted = match self.options.personality {
            Personality::Valgrind => None,
            Personality::Vakt => self.names.name(evidence.stack, Detail::Functions).depth_of_own_code(),
        };
        let merged = without_recursion(evidence.stack, &self.options);
        self.contexts.remember(&evidence.problem, &merged, compared, wanted.unwrap_or(KEY_FRAMES), context);
        let is_check = matches!(finding.kind, Kind::NullDereference | Kind::UndefinedBehavior);
        let checked_line = line_of(&finding).filter(|_| is_check);
        let (pc, has_signal) = (evidence.stack.first().copied(), dying.is_some());
        self.latest.insert(evidence.thread, Latest { context, pc, checked_line, has_signal });
        if let Some(block) = evidence.block.filter(|block| finding.kind == Kind::BadFree && block.freed.is_none()) {
            self.misreleased.push((block.allocated.to_vec(), context));
        }
        context
    }

    /// The entry that hides the finding. Lines and inlined frames are consulted only if `may_open_dwarf`.
    pub(super) fn suppression_for(&mut self, facts: &Finding, stack: &[u64], may_open_dwarf: bool) -> Option<usize> {
        let mut by_detail = |detail| {
            let named = self.names.name(stack, detail);
            let calls = named.calls();
            let finding =
                Finding { stack: calls.iter().take(1).map(|call| call.frame.clone()).collect(), ..facts.clone() };
            self.suppressions.find(&self.suppressions.candidates(&finding), &calls)
        };
        by_detail(Detail::Functions).or_else(|| may_open_dwarf.then(|| by_detail(Detail::Lines))?)
    }

    fn add_suppressed(&mut self, entry: usize, finding: &mut Finding, evidence: &Evidence) -> usize {
        let mut context = Context::new(Fate::Suppressed(entry));
        if self.options.show_error_list == ShowErrorList::All {
            self.resolve(finding, evidence);
            context.listing = self.printer.report_lines(finding, Rank::default());
        }
        self.contexts.add(context)
    }

    fn resolve(&mut self, finding: &mut Finding, evidence: &Evidence) {
        resolve::add_stacks(finding, evidence, &mut self.names);
        self.names.add_fingerprint(finding);
        self.printer.explainer.attach_sources(finding);
        if let Some(block) = program::describe(finding, evidence, &self.names.modules, &mut self.printer.explainer) {
            finding.allocated = self.names.frames(block.allocated);
        }
        if let Some(call) = program::last_call(finding, evidence, &self.names.modules) {
            let (label, stack) = ("the last call before the jump".to_owned(), self.names.frames(&[call]));
            finding.related.push(Related { label, stack, ..Related::default() });
        }
        self.lacked_origin |= finding.kind == Kind::UninitializedValue && finding.origin.is_empty();
        self.complete(finding);
    }

    pub(super) fn complete(&mut self, finding: &mut Finding) {
        finding.tool.get_or_insert_with(|| self.options.tool.name().to_owned());
        finding.pid = Some(self.printer.pid);
        self.printer.explainer.complete(finding);
    }

    /// Shows a complete finding, unless the baseline has it or it would read the same as an earlier one.
    pub(super) fn add(&mut self, finding: &Finding, fate: Fate, rank: Rank) -> usize {
        let marks = self.marks(finding);
        if let Some(&context) = marks.sought.iter().find_map(|mark| self.contexts.by_appearance.get(mark)) {
            self.contexts.repeat(context);
            return context;
        }
        let context = if let Some(known) = self.add_if_known(finding) {
            known
        } else if finding.leak.is_none() && finding.signal.is_none() && self.is_past_limit() {
            self.printer.json_finding(finding);
            self.add_past_limit(finding.fingerprint.clone())
        } else {
            let listing = self.printer.finding(self.contexts.all.len(), finding, rank);
            let is_listed = finding.leak.is_none() || self.options.show_error_list != ShowErrorList::No;
            let (listing, fingerprint) = (if is_listed { listing } else { Vec::new() }, finding.fingerprint.clone());
            self.contexts.add(Context { is_shown: true, fingerprint, listing, ..Context::new(fate) })
        };
        self.contexts.by_appearance.extend(marks.left.into_iter().map(|mark| (mark, context)));
        context
    }

    fn marks(&self, finding: &Finding) -> Marks {
        let may_be_folded = finding.leak.is_none() && finding.signal.is_none() && !self.options.cmp_race_err_addrs;
        match may_be_folded && self.options.report_style == ReportStyle::Explained {
            true => Marks::of(finding, self.appearance(finding)),
            false => Marks::default(),
        }
    }

    pub(super) fn add_if_known(&mut self, finding: &Finding) -> Option<usize> {
        let known = || Context { fingerprint: finding.fingerprint.clone(), ..Context::new(Fate::InBaseline) };
        self.baseline.hides(finding).then(|| self.contexts.add(known()))
    }

    fn is_past_limit(&self) -> bool {
        self.options.error_limit && self.contexts.distinct_errors >= ERROR_LIMIT
    }

    /// A fingerprint means that the finding is in the JSON.
    fn add_past_limit(&mut self, fingerprint: Option<String>) -> usize {
        if self.contexts.distinct_errors == ERROR_LIMIT {
            let rest = if self.printer.writes_json() { "go only to the findings file" } else { "are only counted" };
            self.printer.message(&format!(
                "More than 1000 different errors: the rest {rest}. --error-limit=no shows them all."
            ));
        }
        self.contexts.add(Context { is_shown: fingerprint.is_some(), fingerprint, ..Context::new(Fate::Error) })
    }

    /// What a reader would take for one bug: an unrolled loop, a struct copied in pieces, a value that `printf` tests
    /// five times. The classic style keeps these apart, because its readers count them as Valgrind does.
    pub(super) fn appearance(&self, finding: &Finding) -> Option<String> {
        let lines = |stack: &[Frame], depth| {
            let mut lines: Vec<_> = vakt_finding::telling_frames(stack).map(|frame| frame.line).collect();
            lines.dedup();
            lines.truncate(depth);
            lines
        };
        let column = finding
            .place()
            .filter(|frame| frame.line.is_some() && self.options.report_style == ReportStyle::Explained)?
            .column;
        // One call to a library may both read and write.
        let place = finding.place().filter(|_| !finding.stack[0].is_own() && finding.access.is_some());
        let what =
            place.map_or(finding.fingerprint.clone(), |place| Some(format!("{} {:?}", finding.kind, place.file)));
        Some(format!("{:?}", (what, column, lines(&finding.stack, 3), lines(&finding.allocated, 1))))
    }

    pub(super) fn fatal(&mut self, evidence: &Evidence, raw: FatalSignal) {
        let signal = resolve::signal(raw);
        if !resolve::is_crash(&signal) {
            let mut finding = resolve::facts(evidence);
            if self.printer.tells_of_any_signal() {
                resolve::add_stacks(&mut finding, evidence, &mut self.names);
            }
            return self.printer.ended_by(&finding, &signal, raw.code);
        }
        self.has_crashed = true;
        let mut finding = resolve::facts(evidence);
        resolve::classify_fault(&mut finding, &signal, evidence);
        finding.signal = Some(signal.clone());
        self.resolve(&mut finding, evidence);
        let earlier = self.error_at_same_operation(evidence, &finding, &signal);
        let is_told = match earlier {
            Some(_) => self.latest.get(&evidence.thread).is_some_and(|latest| latest.has_signal),
            None => self.add_fatal(&finding, evidence),
        };
        let fingerprint = earlier.and_then(|context| self.contexts.all[context].fingerprint.as_deref());
        self.printer.crashed(&finding, &signal, raw.code, is_told, fingerprint);
    }

    fn error_at_same_operation(&self, evidence: &Evidence, finding: &Finding, signal: &Signal) -> Option<usize> {
        let latest = self.latest.get(&evidence.thread).filter(|latest| self.contexts.all[latest.context].is_shown)?;
        let same_line =
            latest.checked_line.is_some() && latest.checked_line == line_of(finding) && signal.name != "SIGABRT";
        (latest.pc == evidence.stack.first().copied() || same_line).then_some(latest.context)
    }

    /// Whether the finding was shown.
    fn add_fatal(&mut self, finding: &Finding, evidence: &Evidence) -> bool {
        // For Valgrind, a signal is not itself an error.
        let is_error = finding.kind != Kind::FatalSignal || self.options.personality == Personality::Vakt;
        let context = match self.suppression_for(finding, evidence.stack, true) {
            Some(entry) => self.contexts.add(Context::new(Fate::Suppressed(entry))),
            None => self.add(finding, if is_error { Fate::Error } else { Fate::Remark }, Rank::default()),
        };
        self.contexts.all[context].is_shown
    }
}

fn line_of(finding: &Finding) -> Option<(String, u32)> {
    let frame = finding.place()?;
    frame.file.clone().zip(frame.line)
}
