//! A process's part in a run of several: what it enters in the ledger, and whether the verdict is its to give.

use crate::ledger::{Flag, Ledger, Note};
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use vakt_finding::{Gap, Unchecked, is_systems_own};
use vakt_options::{LeakCheck, Options, Personality, Tool, TraceChildren};

/// What a process carries across `exec`, from one program's session to the next one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// This is the process that the user started.
    pub is_first: bool,
    /// If not, the program is the system's own, and runs under Vakt only for the sake of the programs that it starts.
    pub is_checked: bool,
    /// For the log, the JSON and the XML: the process whose id stands for `%p` in the name of the file that is open.
    pub files_of: [u32; 3],
    pub has_errors_in_xml: bool,
}

/// The run that a session belongs to.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub ledger: Option<Ledger>,
    /// `None` for the program that the command names.
    pub member: Option<Member>,
}

pub(super) struct Membership {
    pub ledger: Option<Ledger>,
    pub is_first: bool,
    pub is_checked: bool,
    /// The first process's verdict covers the others. Under Valgrind's name, each has its own.
    has_one_verdict: bool,
    /// `--trace-children=yes` makes a child's errors show in its own status too.
    children_keep_status: bool,
    /// The ledger's note with this program's path, if it is the user's own.
    program: Option<usize>,
    /// It has forked or started a program, or was forked itself.
    pub has_children: bool,
    checks_only_own: bool,
    seeks_leaks: bool,
    unchecked: BTreeSet<Unchecked>,
}

impl Membership {
    pub fn new(run: &Run, options: &Options) -> Self {
        let has_one_verdict = run.ledger.is_some() && options.personality == Personality::Vakt && options.tool.checks();
        Self {
            ledger: run.ledger,
            is_first: run.member.is_none_or(|member| member.is_first),
            is_checked: run.member.is_none_or(|member| member.is_checked),
            has_one_verdict,
            children_keep_status: options.trace_children != TraceChildren::Yes,
            program: None,
            has_children: false,
            seeks_leaks: options.leak_check != LeakCheck::No && !matches!(options.tool, Tool::Helgrind | Tool::Drd),
            checks_only_own: options.trace_children == TraceChildren::Own,
            unchecked: BTreeSet::new(),
        }
    }

    pub fn name_program(&mut self, executable: &Path) {
        self.program = self.runs(executable, self.is_checked);
    }

    /// Enters that the calling process runs this program, or is about to.
    pub fn runs(&self, executable: &Path, is_checked: bool) -> Option<usize> {
        let (ledger, path) = (self.ledger?, executable.as_os_str().as_bytes());
        let program = (is_checked && !is_systems_own(executable)).then(|| ledger.note(Note::Program, path)).flatten();
        ledger.process_runs(std::process::id(), program);
        program
    }

    /// Whether this is a shell, `make` or the like of the system's, and is checked only because the command names it.
    pub fn is_launcher(&self) -> bool {
        self.has_one_verdict && self.checks_only_own && self.has_children && self.program.is_none()
    }

    pub fn forked(&mut self, child: u32) {
        self.has_children = true;
        self.ledger.inspect(|ledger| ledger.process_forked(child, self.program));
    }

    pub fn admit(&mut self, unchecked: Unchecked) {
        let is_systems = || unchecked.module.as_ref().is_some_and(|path| is_systems_own(path.as_ref()));
        if self.unchecked.contains(&unchecked) || (unchecked.what == Gap::Variables && is_systems()) {
            return;
        }
        if let (Some(ledger), Ok(text)) = (self.ledger, serde_json::to_vec(&unchecked)) {
            ledger.note(Note::Unchecked, &text);
        }
        self.unchecked.insert(unchecked);
    }

    /// For the first process, that of the whole run.
    pub fn unchecked(&self) -> BTreeSet<Unchecked> {
        let notes = self.ledger.filter(|_| self.is_first).into_iter().flat_map(|it| it.notes(Note::Unchecked));
        notes.filter_map(|note| serde_json::from_slice(&note).ok()).chain(self.unchecked.iter().cloned()).collect()
    }

    /// The ledger, if this process's verdict is the whole run's.
    pub fn judged_ledger(&self) -> Option<Ledger> {
        self.ledger.filter(|_| self.is_first && self.has_one_verdict)
    }

    /// Whether the first process has yet to give a verdict that covers this one.
    pub fn is_answered_for(&self) -> bool {
        self.is_one_of_many() && self.ledger.is_some_and(|ledger| !ledger.is(Flag::Judged))
    }

    pub fn is_one_of_many(&self) -> bool {
        self.has_one_verdict && !self.is_first
    }

    pub fn keeps_status(&self) -> bool {
        self.children_keep_status && self.is_answered_for()
    }

    pub fn has_lost_output(&self) -> bool {
        self.is_first && self.ledger.is_some_and(|ledger| ledger.is(Flag::OutputLost))
    }

    /// The calling process leaves the run, which may be a child of `vfork` that has its parent's session.
    pub fn leave(&self) {
        self.ledger.inspect(|ledger| ledger.process_left(std::process::id()));
    }

    /// This process ends, or becomes a program that is not followed.
    pub fn close(&mut self) {
        self.leave();
        let Some(ledger) = self.judged_ledger() else { return };
        for program in ledger.programs_running() {
            let why = "still running at the end; wait for it".to_owned();
            self.admit(Unchecked { what: Gap::Program, module: Some(program), why });
        }
        for program in if self.seeks_leaks { ledger.programs_killed() } else { Vec::new() } {
            let why = "ended by SIGKILL; let it exit".to_owned();
            self.admit(Unchecked { what: Gap::Leaks, module: Some(program), why });
        }
        ledger.set(Flag::Judged, true);
    }

    /// An `exec` has failed after all.
    pub fn reopen(&self, is_callers_own: bool) {
        self.judged_ledger().filter(|_| is_callers_own).inspect(|ledger| ledger.set(Flag::Judged, false));
        self.ledger.inspect(|ledger| ledger.process_runs(std::process::id(), self.program));
    }
}
