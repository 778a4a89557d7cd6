//! Hands each phrase to its report, and releases the reports in the order in which they began.

use crate::clean::without_record_end;
use crate::event::{Event, Notice};
use crate::lexer::Phrase;
use crate::report::{Family, Report, Role};
use crate::rule::Action;
use crate::sieve::{self, Sieve};
use crate::slot::Slot;
use crate::valgrind;
use crate::writer::{Likeness, Writer};
use std::collections::VecDeque;

/// When this many reports wait, the oldest is taken to have ended.
const MAX_WAITING: usize = 256;
/// Most lines hold no phrase, so only the latest few reports are asked whether they want one.
const MAX_READING_PLAIN_LINES: usize = 4;
/// A report takes no more of the log than this.
const MAX_REPORT_BYTES: usize = 1 << 20;
/// Ticks of silence that end a report which could be whole.
const TICKS_IF_WHOLE: u32 = 2;
/// Ticks of silence that end any report. A symbolizer can take many seconds over a large program.
const TICKS_IF_UNFINISHED: u32 = 60;

#[derive(Default)]
pub struct Assembler {
    waiting: VecDeque<Slot>,
    phrases: u64,
    /// The number of the last phrase before the current line.
    line_start: u64,
    sieve: Sieve,
    events: Vec<Event>,
}

impl Assembler {
    pub fn read_line(&mut self, line: &str, phrases: &[Phrase<'_>]) {
        let Some(first) = phrases.first() else { return self.read_plain_line(line) };
        self.line_start = self.phrases;
        let mut writer = Writer::from_prefix(first.token.lead());
        for (at, phrase) in phrases.iter().enumerate() {
            self.phrases += 1;
            let action = phrase.rule.action;
            if let Action::Process = action {
                writer.pid = valgrind::pid(&phrase.token);
                if valgrind::is_prose(&phrase.token, phrases.get(at + 1).map(|next| next.rule.action)) {
                    self.read_prose(phrase, &writer);
                }
                continue;
            }
            let current = self.best_open(phrase, &writer);
            let goes_on = current.is_some_and(|(index, _)| {
                let report = &self.waiting[index].report;
                match action {
                    Action::Begin => report.is_xml && report.title.is_empty() && report.role == Role::Unknown,
                    Action::BeginUnless(belongs) => belongs(report),
                    _ => true,
                }
            });
            match (action, current) {
                (_, Some((index, _))) if goes_on => self.add(index, phrase, &writer),
                (Action::Add | Action::AddToAny, _) => {}
                (Action::AddOrResume, _) => self.begin(Role::Headless, phrase, &writer, None),
                _ => self.begin(Role::Error, phrase, &writer, current),
            }
        }
    }

    fn read_plain_line(&mut self, line: &str) {
        let open = self.waiting.iter_mut().rev().take(MAX_READING_PLAIN_LINES).filter(|slot| !slot.report.is_closed);
        for Slot { report, writer, .. } in open {
            if let Some(read) = report.read_plain_line
                && Writer::from_prefix(line).letters().starts_with(writer.letters().trim_end())
            {
                return read(report, without_record_end(line));
            }
        }
    }

    /// Reads a line of Valgrind's that is blank or that no rule knows.
    fn read_prose(&mut self, phrase: &Phrase<'_>, writer: &Writer) {
        let current = self.best_open(phrase, writer);
        let is_blank = phrase.token.tail().is_empty();
        match current {
            Some((index, _)) if is_blank => self.waiting[index].report.is_whole = true,
            Some((index, _)) if !self.waiting[index].report.is_whole => {
                valgrind::unknown_detail(&mut self.waiting[index].report, phrase.token.tail());
            }
            _ if is_blank => {}
            _ => self.begin(Role::Unknown, phrase, writer, current),
        }
    }

    fn best_open(&self, phrase: &Phrase<'_>, writer: &Writer) -> Option<(usize, Likeness)> {
        let is_shared = matches!(phrase.rule.action, Action::AddToAny);
        let open = self.waiting.iter().enumerate();
        open.filter(|(_, slot)| !slot.report.is_closed && (is_shared || slot.report.family == phrase.family))
            .filter_map(|(index, slot)| Some((index, slot, slot.writer.likeness(writer, slot.label_repeated)?)))
            .max_by_key(|&(_, slot, likeness)| (likeness, (phrase.rule.fit)(&slot.report, &phrase.token), slot.touched))
            .map(|(index, _, likeness)| (index, likeness))
    }

    fn add(&mut self, index: usize, phrase: &Phrase<'_>, writer: &Writer) {
        let slot = &mut self.waiting[index];
        slot.label_repeated |= slot.id <= self.line_start && slot.writer.label == writer.label;
        slot.touched = self.phrases;
        slot.silent_ticks = 0;
        slot.bytes += phrase.token.sentence().len();
        slot.report.is_whole = false;
        (phrase.rule.apply)(&mut slot.report, &phrase.token);
        slot.report.is_closed |= slot.bytes > MAX_REPORT_BYTES;
        if slot.report.is_closed {
            self.release();
        }
    }

    fn begin(&mut self, role: Role, phrase: &Phrase<'_>, writer: &Writer, before: Option<(usize, Likeness)>) {
        let mut report = Report { role, ..Report::new(phrase.family) };
        (phrase.rule.apply)(&mut report, &phrase.token);
        let follows = before.map(|(index, likeness)| {
            let slot = &mut self.waiting[index];
            // A headline with no process id may be another process's, in the middle of this one's report.
            let interrupts = writer.pid.is_none()
                && slot.writer.pid.is_some()
                && slot.report.family == Family::NumberedFrames
                && slot.report.role != Role::LeakHeadline;
            let same_pid = writer.pid.is_some() && writer.pid == slot.writer.pid;
            let was_quoted = slot.is_bare()
                && slot.writer.pid.is_none()
                && writer.pid.is_some()
                && slot.report.title == report.title;
            slot.report.is_closed =
                was_quoted || (likeness >= Likeness::SameLabel || (same_pid && !slot.label_repeated)) && !interrupts;
            slot.id
        });
        let id = self.phrases;
        let writer = writer.clone();
        let slot = Slot { report, writer, id, follows, touched: id, label_repeated: false, bytes: 0, silent_ticks: 0 };
        self.waiting.push_back(slot);
        self.release();
    }

    fn release(&mut self) {
        while let Some(first) = self.waiting.front() {
            let next =
                self.waiting.iter().position(|slot| slot.follows == Some(first.id) && slot.report.role == Role::Death);
            // A summary with no report before it may be the title of a question, whose log follows.
            let is_lone_summary = first.report.role == Role::Headless && first.is_bare();
            let must_wait = !first.report.is_closed
                || is_lone_summary && self.waiting.len() == 1 && first.silent_ticks < TICKS_IF_WHOLE
                || next.is_some_and(|next| !self.waiting[next].report.is_closed);
            if must_wait && self.waiting.len() <= MAX_WAITING {
                return;
            }
            let death = next.filter(|&next| sieve::died_of(&self.waiting[next].report, &first.report));
            let death = death.and_then(|next| self.waiting.remove(next)).map(|slot| slot.report);
            let Some(first) = self.waiting.pop_front() else { return };
            // A headline that breaks off before its title is a stump of whatever comes next.
            let is_stump = is_lone_summary || first.report.title.is_empty() && first.is_bare();
            let next =
                self.waiting.iter().find(|slot| is_stump || slot.follows == Some(first.id)).map(|slot| &slot.report);
            self.events.extend(self.sieve.pass(first, death, next));
        }
    }

    pub fn tick(&mut self) {
        for slot in &mut self.waiting {
            slot.silent_ticks += 1;
            let patience = if slot.report.is_whole { TICKS_IF_WHOLE } else { TICKS_IF_UNFINISHED };
            slot.report.is_closed |= slot.silent_ticks >= patience;
        }
        self.release();
    }

    pub fn finish(&mut self) {
        for slot in &mut self.waiting {
            (slot.report.is_closed, slot.silent_ticks) = (true, TICKS_IF_UNFINISHED);
        }
        self.release();
    }

    pub fn notify(&mut self, notice: Notice) {
        self.events.push(Event::Notice(notice));
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }
}
