//! From a problem to a finding.

use crate::order::{Awaited, Edge, Wait};
use crate::{Detector, Entry, HandlerMistake, Harm, Misuse, Mode, Primitive, Problem, Race, Record, Site};
use vakt_report::finding::{self, Access, Address, Finding, Gap, Kind, Object, Op, Related, Unchecked};
use vakt_report::{Block, Evidence, Session};
use vakt_symbols::Modules;

/// A finding that lacks only the stack of the thread itself, and what is known of the heap.
pub struct Report {
    pub finding: Finding,
    pub other: Vec<u64>,
    pub related: Vec<Vec<u64>>,
}

impl Report {
    /// The address of the memory that it is about.
    pub fn address(&self) -> Option<u64> {
        Some(self.finding.access.as_ref()?.address?.0)
    }

    /// Makes it count as another error than one with the same stack and a different other side.
    pub fn tell_apart_by_other_side(&mut self) {
        let frame = |&address| finding::Frame { address: Some(Address(address)), ..Default::default() };
        self.finding.other = self.other.iter().take(1).map(frame).collect();
    }

    pub fn with_evidence<T>(&self, stack: &[u64], block: Option<Block>, work: impl FnOnce(Evidence) -> T) -> T {
        let related: Vec<_> = self.related.iter().map(Vec::as_slice).collect();
        let evidence = Evidence::new(vakt_report::Problem::Described(&self.finding), stack);
        work(Evidence { block, other: &self.other, related: &related, ..evidence })
    }
}

pub struct Describer<'a> {
    pub detector: &'a Detector,
    pub modules: &'a Modules,
    pub session: &'a Session,
    /// Misuse has the names of DRD's suppressions, and not of Helgrind's.
    pub uses_drd_names: bool,
}

fn numbered(thread: u32) -> finding::Thread {
    finding::Thread { id: Some(thread.into()), main: thread == 1, ..Default::default() }
}

fn operation(side: Entry) -> Op {
    if side.record.writes() { Op::Write } else { Op::Read }
}

/// In words, and in DRD's suppressions.
fn names_of(primitive: Primitive) -> (&'static str, &'static str) {
    match primitive {
        Primitive::Mutex => ("mutex", "MutexErr"),
        Primitive::ReadWriteLock => ("read-write lock", "RwlockErr"),
        Primitive::Condition => ("condition", "CondErr"),
        Primitive::Semaphore => ("semaphore", "SemaphoreErr"),
        Primitive::Barrier => ("barrier", "BarrierErr"),
    }
}

/// The checks have the names that ThreadSanitizer's logs give them.
fn in_handler(mistake: &HandlerMistake) -> Finding {
    const UNSAFE_CALL: &str = "signal-unsafe call inside of a signal";
    let signal = vakt_report::signal_name(mistake.signal);
    let (check, message) = match mistake.harm {
        Harm::UsedHeap => (UNSAFE_CALL, format!("it uses the heap, and {signal} may come in the middle of malloc")),
        Harm::Reentered(other) => (UNSAFE_CALL, format!("{signal} came in the middle of {other}")),
        Harm::SpoiledErrno(error) => (
            "signal handler spoils errno",
            format!("the code that {signal} interrupted finds {error} there; save it first, and put it back last"),
        ),
    };
    Finding { check: Some(check.into()), message: Some(message), ..Finding::new(Kind::Other) }
}

impl Describer<'_> {
    /// `now` is that of the thread that has the problem. A limit is admitted, and what is unsure is the front end's.
    pub fn describe(&self, problem: &Problem, now: Record) -> Option<Report> {
        let mut report = match problem {
            Problem::Race(race) => return Some(self.race(race)),
            Problem::UseAfterFree(race) => {
                let access = Access { address: Some(Address(race.range.start)), ..self.access(race) };
                self.with_steps(Finding { access: Some(access), ..Finding::new(Kind::HeapUseAfterFree) }, Vec::new())
            }
            Problem::Misuse(misuse) => self.misuse(misuse),
            Problem::InHandler(mistake) => self.with_steps(in_handler(mistake), Vec::new()),
            Problem::LockOrder(edge, cycle) => self.lock_order(edge, cycle),
            Problem::Deadlock(cycle) => self.deadlock(cycle),
            Problem::Limit(why) => {
                self.session.admit(Unchecked { what: Gap::Races, module: None, why: (*why).to_owned() });
                return None;
            }
            Problem::Unsure(_) => return None,
        };
        report.finding.thread = Some(self.thread(now, None));
        Some(report)
    }

    /// The global variable at this address, down to the member or element that the program named.
    pub fn variable_name(&self, address: u64) -> Option<String> {
        let module = self.modules.find(address)?;
        let Some(variable) = module.has_own_variables().then(|| module.global_at(address)).flatten() else {
            let symbol = module.data_at(address).filter(|symbol| symbol.address == address)?;
            return Some(vakt_symbols::demangle(&String::from_utf8_lossy(symbol.name())).into_owned());
        };
        let path = variable.ty.locate((address - variable.extent()?.start) as i64, 1).path(&variable.name);
        // What follows is the library's own business.
        path.split("._").next().map(str::to_owned)
    }

    fn lock_name(&self, address: u64) -> String {
        self.variable_name(address).unwrap_or_else(|| format!("the lock at {address:#x}"))
    }

    fn thread(&self, record: Record, site: Option<Site>) -> finding::Thread {
        let tenant = self.detector.lanes.roster().tenant_of(record).cloned();
        let addresses = site.into_iter().flat_map(|site| self.detector.locks_of(site));
        let mut locks: Vec<_> = addresses.map(|address| self.lock_name(address)).collect();
        locks.dedup();
        let Some(tenant) = tenant else { return finding::Thread { locks, ..Default::default() } };
        let created = self.session.frames(&self.detector.stack_of(tenant.created));
        finding::Thread { name: tenant.name, locks, created, ..numbered(tenant.number) }
    }

    /// `steps` are further places, each with its meaning.
    fn with_steps(&self, mut finding: Finding, steps: Vec<(String, Site)>) -> Report {
        let related = steps.iter().map(|step| self.detector.stack_of(step.1)).collect();
        finding.related = steps.into_iter().map(|(label, _)| Related { label, ..Related::default() }).collect();
        Report { finding, other: Vec::new(), related }
    }

    fn access(&self, race: &Race) -> Access {
        Access::new(operation(race.own), race.range.end - race.range.start)
    }

    fn race(&self, race: &Race) -> Report {
        let mut finding = Finding::new(Kind::DataRace);
        let size = race.range.end - race.range.start;
        if let Some(descriptor) = race.descriptor() {
            let name = Some(format!("descriptor {descriptor}"));
            finding.object = Some(Object { name, ..Object::default() });
            finding.access = Some(Access { size: None, ..self.access(race) });
            finding.other_access = Some(Access { size: None, ..Access::new(operation(race.other), 0) });
        } else {
            // What a library's function touches is placed at its entry.
            let pc = self.detector.pc_of(race.own.site);
            let is_call = self
                .modules
                .find(pc)
                .is_some_and(|it| it.function_at(pc).is_none_or(|it| it.address == pc) && it.is_system_library());
            let is_scalar = matches!(size, 2 | 4 | 8) && race.range.start.is_multiple_of(size) && !is_call;
            let address = if is_scalar { race.range.start } else { race.first_byte() };
            finding.access = Some(Access { address: Some(Address(address)), ..self.access(race) });
            finding.other_access =
                Some(Access::new(operation(race.other), race.other.record.bytes().count_ones().into()));
        }
        finding.thread = Some(self.thread(race.own.record, Some(race.own.site)));
        finding.other_thread = Some(self.thread(race.other.record, Some(race.other.site)));
        Report { finding, other: self.detector.stack_of(race.other.site), related: Vec::new() }
    }

    fn misuse(&self, misuse: &Misuse) -> Report {
        const MUTEX: [&str; 2] = ["Misc", "MutexErr"];
        const CONDITION: [&str; 2] = ["Misc", "CondErr"];
        let name = |address| self.lock_name(address);
        // The names in Helgrind's suppressions and XML, and in DRD's.
        let (checks, text, taken) = match *misuse {
            Misuse::NotLocked { lock } => {
                (["UnlockUnlocked", "MutexErr"], format!("it unlocked {}, which it had not locked", name(lock)), None)
            }
            Misuse::ForeignUnlock { lock, owner, taken } => {
                let text = format!("it unlocked {}, which thread {owner} holds", name(lock));
                (["UnlockForeign", "MutexErr"], text, Some(taken))
            }
            Misuse::HeldTooLong { lock, milliseconds, limit, taken } => {
                let text = format!("it held {} for {milliseconds} ms, and the limit is {limit} ms", name(lock));
                (["Misc", "HoldtimeErr"], text, Some(taken))
            }
            Misuse::EndedHolding { lock, taken } => {
                (MUTEX, format!("the thread ended while holding {}", name(lock)), Some(taken))
            }
            Misuse::WhileHeld { verb, lock, holder, taken } => {
                (MUTEX, format!("it {verb} {} while thread {holder} held it", name(lock)), taken)
            }
            Misuse::EndedWhileAwaited { verb, noun, waiters } => {
                let who = if waiters == 1 { "a thread was".to_owned() } else { format!("{waiters} threads were") };
                let checks = if noun == "barrier" { ["Misc", "BarrierErr"] } else { CONDITION };
                (checks, format!("it {verb} a {noun} on which {who} waiting"), None)
            }
            Misuse::NotSetUp(primitive) => {
                let (noun, check) = names_of(primitive);
                (["Misc", check], format!("it used a {noun} that was never set up, or has been written over"), None)
            }
            Misuse::SetUpTwice(primitive) => {
                let (noun, check) = names_of(primitive);
                (["Misc", check], format!("it set up again a {noun} that had not been destroyed"), None)
            }
            Misuse::Abandoned { lock, taken } => {
                (MUTEX, format!("it returned while holding {}, which is one of its locals", name(lock)), Some(taken))
            }
            Misuse::StillHeld { lock, taken } => {
                (MUTEX, format!("it holds {}, where it is to hold no lock", name(lock)), Some(taken))
            }
            Misuse::TwoMutexes { own, other } => {
                let (own, other) = (name(own), name(other));
                (
                    CONDITION,
                    format!("it waits with {own} on a condition that another thread waits on with {other}"),
                    None,
                )
            }
            Misuse::WaitWithoutMutex { mutex } => {
                (CONDITION, format!("it waits on a condition without holding {}", name(mutex)), None)
            }
            Misuse::SignalWithoutMutex { mutex } => {
                (["Dubious", "CondRaceErr"], format!("it signals a condition without holding {}", name(mutex)), None)
            }
            Misuse::WrongMode { lock, held, taken } => {
                let [verb, purpose] = if held == Mode::Shared { ["write", "reading"] } else { ["read", "writing"] };
                (MUTEX, format!("it {verb}-unlocked {}, which it held for {purpose}", name(lock)), Some(taken))
            }
            Misuse::NeverJoined { thread, .. } => (
                ["Misc", "GenericErr"],
                format!("it started thread {thread}, which ended and was never joined or detached"),
                None,
            ),
            Misuse::EndedIgnoring => {
                let text =
                    "the thread ended between an annotation that begins to ignore accesses and the one that ends that";
                (["Misc", "GenericErr"], text.to_owned(), None)
            }
            Misuse::SpentHandle { thread } => {
                (["Misc", "GenericErr"], format!("thread {thread} has been joined already"), None)
            }
            Misuse::Failure { function, error } => {
                (["PthAPIerror", "GenericErr"], format!("{function} failed with {error}"), None)
            }
        };
        let check = Some(checks[usize::from(self.uses_drd_names)].to_owned());
        let finding = Finding { check, message: Some(text), ..Finding::new(Kind::ThreadApiMisuse) };
        self.with_steps(finding, Vec::from_iter(taken.map(|site| ("it was locked here".into(), site))))
    }

    fn lock_order(&self, edge: &Edge, cycle: &[Edge]) -> Report {
        let (name, last) = (|address| self.lock_name(address), &cycle[cycle.len() - 1]);
        let (first, second) = (name(edge.first.address), name(edge.second.address));
        let mut steps = vec![(format!("{first} taken here, before {second}"), edge.first.site)];
        for (at, Edge { first, second, thread, .. }) in cycle.iter().enumerate() {
            let (held, taken) = (name(first.address), name(second.address));
            steps.push((format!("{held} taken here by thread {thread}, before {taken}"), first.site));
            steps.extend(
                (at + 1 < cycle.len()).then(|| (format!("{taken} taken here, while holding {held}"), second.site)),
            );
        }
        let message = Some(format!("lock order \"{second} before {first}\" violated"));
        let finding = Finding { message, other_thread: Some(numbered(last.thread)), ..Finding::new(Kind::LockOrder) };
        Report { other: self.detector.stack_of(last.second.site), ..self.with_steps(finding, steps) }
    }

    fn deadlock(&self, cycle: &[Wait]) -> Report {
        let tell = |at: usize| {
            let (own, holder) = (cycle[at].thread, cycle[(at + 1) % cycle.len()].thread);
            match cycle[at].awaited {
                Awaited::Thread(_) => format!("thread {own} waits for thread {holder} to end"),
                Awaited::Lock(address, _) if own == holder => {
                    format!("thread {own} waits for {}, which it holds itself", self.lock_name(address))
                }
                Awaited::Lock(address, _) => {
                    format!("thread {own} waits for {}, which thread {holder} holds", self.lock_name(address))
                }
            }
        };
        let message = Some(Vec::from_iter((0..cycle.len()).map(tell)).join("; "));
        let finding = Finding { check: Some("Deadlock".into()), message, ..Finding::new(Kind::LockOrder) };
        self.with_steps(finding, (1..cycle.len()).map(|at| (tell(at), cycle[at].site)).collect())
    }
}
