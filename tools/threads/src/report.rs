//! What becomes of the detector's problems: a finding, a doubt that the verdict admits, or nothing.

use crate::ThreadChecker;
use crate::evidence::{Answer, Relaxed};
use crate::worker::Worker;
use vakt_engine::{Thread, lock};
use vakt_options::{HistoryLevel, Personality};
use vakt_races::{Describer, Entry, HandlerMistake, Misuse, Nature, Problem, Race, Report};
use vakt_report::finding::{Gap, Unchecked};

/// Past this many doubts, the verdict names only their modules.
const MOST_NAMED_DOUBTS: usize = 20;

impl ThreadChecker {
    fn describer(&self) -> Describer<'_> {
        let (modules, session) = (&self.process.modules, &self.process.session);
        Describer { detector: &self.detector, modules, session, uses_drd_names: self.is_drd }
    }

    fn admit(&self, pc: u64, why: impl FnOnce() -> String) {
        let count = {
            let admitted = &mut lock(&self.evidence).admitted;
            if !admitted.insert(pc) {
                return;
            }
            admitted.len()
        };
        let why = if count <= MOST_NAMED_DOUBTS { why() } else { "further accesses may be atomic".to_owned() };
        let module = self.process.modules.find(pc).map(|module| module.path().to_string_lossy().into_owned());
        self.process.session.admit(Unchecked { what: Gap::Races, module, why });
    }

    fn admit_unknown(&self, pc: u64, address: u64) {
        self.admit(pc, || {
            let frame = self.process.modules.symbolize(pc).swap_remove(0);
            let place = match (frame.file, frame.line, frame.function) {
                (Some(file), Some(line), _) => format!("at {}:{line}", file.rsplit('/').next().unwrap_or_default()),
                (_, _, Some(function)) => format!("in {function}"),
                _ => format!("at offset {:#x}", frame.offset),
            };
            let whole_array = |name: String| format!("to {}", name.split('[').next().unwrap_or_default());
            let what = self.describer().variable_name(address).map_or(place, whole_array);
            format!("unordered accesses {what} may be atomic")
        });
    }

    /// The order that passes between these two may not be the program's. A relaxed store is the likelier mistake.
    fn admit_relaxed(&self, mut sides: [Entry; 2]) {
        sides.sort_by_key(|side| !side.record.writes());
        for side in sides {
            let pc = self.detector.pc_of(side.site);
            let [operation, order] = if side.record.writes() { ["store", "release"] } else { ["load", "acquire"] };
            if let Some(Relaxed { path, line, .. }) = self.relaxed_at(pc, operation) {
                let name = path.rsplit('/').next().unwrap_or_default();
                return self.admit(pc, || format!("the relaxed {operation} at {name}:{line} is taken to {order}"));
            }
        }
    }

    /// `pc` lies in the C library.
    pub fn admit_static_library(&self, pc: u64) {
        if self.process.modules.find(pc).is_some_and(|module| module.is_static()) {
            self.admit(pc, || "linked statically, so the C library's own locks can hide a race".to_owned());
        }
    }

    /// Admits what is left open, and says whether the two accesses are a race to report.
    fn is_race(&self, race: &Race) -> bool {
        let (address, sides) = (race.first_byte(), [race.own, race.other]);
        let (pcs, natures) = (sides.map(|side| self.detector.pc_of(side.site)), sides.map(|side| side.record.nature()));
        let may_be_excused = !natures.contains(&Nature::Plain) && natures != [Nature::Update; 2];
        if may_be_excused && lock(&self.evidence).excused.contains(&pcs) {
            return false;
        }
        // A read cannot spoil a locked update, and neither of Valgrind's tools minds the pair.
        let is_read_of_update =
            |[read, update]: [usize; 2]| !sides[read].record.writes() && natures[update] == Nature::Atomic;
        if self.process.options.personality == Personality::Valgrind
            && [[0, 1], [1, 0]].into_iter().any(is_read_of_update)
        {
            return false;
        }
        let is_on_stack = || self.process.snapshots().iter().any(|thread| thread.stack.contains(&address));
        if !self.checks_stacks() && is_on_stack() || self.is_within_runtime(sides, address) {
            return false;
        }
        let answer = self.judge(address, sides);
        if let Answer::Unknown(Some(pc)) = answer {
            self.admit_unknown(pc, address);
        }
        if answer == Answer::Atomics {
            self.admit_relaxed(sides);
        }
        if answer != Answer::Race {
            lock(&self.evidence).excused.insert(pcs);
        }
        answer == Answer::Race
    }
}

impl Worker {
    #[cold]
    pub fn report_problems(&mut self, thread: &mut Thread) {
        for problem in self.state.take_problems() {
            match problem {
                Problem::Race(race) | Problem::Unsure(race) => match self.checker.standard_stream_at(race.first_byte())
                {
                    Some(stream) => self.state.ignore_memory(stream, true),
                    None if self.checker.is_race(&race) => self.report(thread, Problem::Race(race)),
                    None => {}
                },
                // The dynamic linker resets its own locks in ways of its own.
                Problem::Misuse(_) if is_called_by_linker(thread) => {}
                problem => self.report(thread, problem),
            }
        }
    }

    fn stack_if_due(&self, thread: &mut Thread, problem: &Problem, report: &Report) -> Option<Vec<u64>> {
        let detector = &self.checker.detector;
        if let Problem::Misuse(Misuse::NeverJoined { created: site, .. })
        | Problem::InHandler(HandlerMistake { site, .. }) = problem
        {
            return (!thread.is_muted()).then(|| detector.stack_of(*site));
        }
        let stack = thread.stack_if_new(&vakt_report::Problem::Described(&report.finding))?;
        let Problem::Race(race) = problem else { return Some(stack) };
        // An access may be checked late: at the end of its run, or as the function that made it returns.
        let then = detector.stack_of(race.own.site);
        let is_cut_short = then.len() < stack.len() && stack.get(1..then.len()) == then.get(1..);
        Some(if is_cut_short { [&then, &stack[then.len()..]].concat() } else { then })
    }

    fn report(&mut self, thread: &mut Thread, problem: Problem) {
        let (checker, options) = (self.checker, &thread.process.options);
        let Some(mut report) = checker.describer().describe(&problem, self.state.now()) else { return };
        if matches!(problem, Problem::Race(_))
            && (options.history_level == HistoryLevel::None || !options.show_confl_seg)
        {
            report.other.clear();
        }
        if options.personality == Personality::Vakt {
            report.tell_apart_by_other_side();
        }
        let Some(stack) = self.stack_if_due(thread, &problem, &report) else { return };
        let block = report.address().and_then(|address| checker.heap.blocks.block_at(address));
        report.with_evidence(&stack, block.map(|block| checker.heap.describe(&block)), |it| thread.report(it));
    }
}

fn is_called_by_linker(thread: &Thread) -> bool {
    let caller = thread.return_address().and_then(|caller| thread.process.modules.find(caller));
    caller.is_some_and(|module| module.soname().is_some_and(|name| name.starts_with("ld-linux")))
}
