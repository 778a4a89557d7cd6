//! Stops a thread where the ways from a hoisted test meet, and makes undefined what depends on the way that it took.
//! `vakt_definedness` looks ahead, and says where and what that is.

use crate::branches::Ahead;
use crate::origin::Origin;
use crate::registers::{AWAITS_MEETING, CURRENT_ORIGIN, origin_slot, undefined_cells};
use crate::worker::{Worker, helper};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_definedness::{Copies, Meeting, Outlook, Rivals, Spot, UNDEFINED_CELLS, word_at};
use vakt_engine::{MACHINE, Thread, lock};
use vakt_ir::{Block, Code, Comparison, Op, Place, Test, Value};
use vakt_report::finding::{Gap, Unchecked, Use};
use vakt_report::{Evidence, Problem};

/// How many instructions a thread runs ahead for one branch, in all. It takes about half a second.
const BUDGET: usize = 1 << 20;
/// A call may never return, so the oldest of more than this many are dropped.
const MOST_AWAITED: usize = 64;

/// The instructions at which some thread has awaited a meeting.
#[derive(Default)]
pub struct MeetingPlaces {
    any: AtomicBool,
    pub all: Mutex<FxHashSet<u64>>,
}

impl MeetingPlaces {
    #[inline]
    pub fn instrument(&self, block: &Block, code: &mut Code) {
        let Some(all) = self.any.load(Relaxed).then(|| lock(&self.all)) else { return };
        code.insert_at_each_begin(|code, index| {
            if all.contains(&block.instructions[index].pc) {
                code.when(Test::Differs { place: Place::Slot(AWAITS_MEETING), size: 8, byte: 0 }, |code| {
                    let has_met = code.call(helper::MEETING, [Value::ZERO; 3]);
                    yield_if(code, has_met);
                });
            }
        });
    }
}

/// The engine translates afresh what it is asked to, and picks the version that suits the registers.
pub fn yield_if(code: &mut Code, condition: Value) {
    code.when(Test::Compare(Comparison::NotEqual, condition, Value::ZERO), |code| code.push(Op::Yield));
}

struct Branch {
    copies: Copies,
    budget: usize,
    /// Its ways have been seen to meet.
    has_met: bool,
    /// They could not be followed, and the verdict says so.
    is_admitted: bool,
}

/// A word that is undefined while a call runs: its value before, and the bits that were made so.
type Lent = (Spot, u64, u64);

enum Due {
    Meeting(Meeting<'static>),
    Return { pc: u64, sp: u64, rivals: Rivals<'static>, lent: Vec<Lent> },
}

struct Awaited {
    branch: u64,
    origin: Origin,
    due: Due,
}

/// One thread's hoisted tests.
#[derive(Default)]
pub struct Hoisted {
    generation: u64,
    branches: FxHashMap<u64, Option<Branch>>,
    awaited: Vec<Awaited>,
    /// The places that it has had translated afresh.
    prepared: FxHashSet<u64>,
}

impl Awaited {
    fn is_due(&self, thread: &Thread) -> bool {
        let (Due::Meeting(Meeting { pc, sp, .. }) | Due::Return { pc, sp, .. }) = self.due;
        (pc, sp) == (thread.pc(), thread.sp())
    }
}

fn admit(thread: &Thread, branch: u64) {
    let module = thread.process.modules.find(branch);
    let line = module.as_ref().and_then(|module| module.source_lines(&[branch]).pop()?).filter(|line| line.1 != 0);
    let place = line.map(|(file, line)| format!(" at {}:{line}", file.rsplit('/').next().unwrap_or_default()));
    thread.process.session.admit(Unchecked {
        what: Gap::Values,
        module: module.map(|module| module.path().to_string_lossy().into_owned()),
        why: format!("the optimiser tests it before a loop{}, which may never use it", place.unwrap_or_default()),
    });
}

impl Worker {
    /// For a thread that is about to branch on an undefined value. Says whether no report is due, at least for now.
    pub fn follow_hoisted(&mut self, thread: &mut Thread) -> bool {
        let (branch, origin, generation) =
            (thread.pc(), Origin(thread.slot(CURRENT_ORIGIN)), thread.process.modules.generation());
        if std::mem::replace(&mut self.hoisted.generation, generation) != generation && self.hoisted.awaited.is_empty()
        {
            self.hoisted.branches.clear();
        }
        let around = &mut Ahead { checker: self.checker, thread };
        let study = || {
            Copies::behind(branch, around).map(|copies| Branch {
                copies,
                budget: BUDGET,
                has_met: false,
                is_admitted: false,
            })
        };
        let Some(known) = self.hoisted.branches.entry(branch).or_insert_with(study) else { return false };
        if known.is_admitted && known.budget == 0 {
            return true;
        }
        let outlook = Rivals::start(&MACHINE, branch, &known.copies, &mut known.budget, around);
        self.prepare_for(thread, branch, origin, outlook)
    }

    /// Says whether no report is due.
    fn prepare_for(&mut self, thread: &mut Thread, branch: u64, origin: Origin, outlook: Outlook<'static>) -> bool {
        let Hoisted { branches, awaited, prepared, .. } = &mut self.hoisted;
        let Some(Some(known)) = branches.get_mut(&branch) else { return false };
        let meeting = match outlook {
            Outlook::Differs => return false,
            // A real mistake looks the same, so only a branch whose ways have met before is given the benefit of the doubt.
            Outlook::Unknown => {
                if known.has_met && !std::mem::replace(&mut known.is_admitted, true) {
                    admit(thread, branch);
                }
                return known.has_met;
            }
            Outlook::Meets(meeting) => meeting,
        };
        known.has_met |= meeting.call.is_none();
        let end = meeting.call.as_ref().map_or(meeting.pc, |call| call.0);
        if prepared.insert(meeting.pc) | prepared.insert(end) {
            lock(&self.checker.meeting_places.all).extend([meeting.pc, end]);
            self.checker.meeting_places.any.store(true, Relaxed);
            thread.translate_afresh(meeting.pc..end + 1);
        }
        awaited.drain(..awaited.len().saturating_sub(MOST_AWAITED));
        awaited.push(Awaited { branch, origin, due: Due::Meeting(meeting) });
        thread.set_slot(AWAITS_MEETING, 1);
        true
    }

    /// At a place where ways may meet. Says whether any did.
    pub fn arrive(&mut self, thread: &mut Thread) -> bool {
        let due = Vec::from_iter(self.hoisted.awaited.extract_if(.., |awaited| awaited.is_due(thread)));
        let has_met = !due.is_empty();
        let (returns, meetings): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|it| matches!(it.due, Due::Return { .. }));
        let mut resumed = Vec::new();
        for Awaited { branch, origin, due } in returns.into_iter().chain(meetings) {
            match due {
                Due::Meeting(meeting) => self.meet(thread, branch, origin, meeting),
                Due::Return { mut rivals, lent, .. } => {
                    self.take_back(thread, &mut rivals, &lent, origin);
                    resumed.push((branch, origin, rivals));
                }
            }
        }
        resumed.into_iter().for_each(|(branch, origin, rivals)| self.go_on(thread, branch, origin, rivals));
        thread.set_slot(AWAITS_MEETING, self.hoisted.awaited.len() as u64);
        has_met
    }

    fn meet(
        &mut self,
        thread: &mut Thread,
        branch: u64,
        origin: Origin,
        Meeting { sp, marks, call, .. }: Meeting<'static>,
    ) {
        let around = Ahead { checker: self.checker, thread };
        let words = Vec::from_iter(marks.iter().map(|mark| word_at(&MACHINE, mark.spot, &around)));
        // Another thread or a handler may have changed what the look ahead went by.
        if marks.iter().zip(&words).any(|(mark, word)| mark.foreseen.is_some_and(|value| value != word.value)) {
            return admit(thread, branch);
        }
        let mut lent = Vec::new();
        for (mark, word) in marks.iter().zip(words) {
            // A callee saves the preserved registers, but has no other use for them.
            let is_seen = call.is_none()
                || !matches!(mark.spot, Spot::Register(at) if !(MACHINE.cell_of(at) & MACHINE.preserved).is_empty());
            let added = if is_seen { mark.bits & !word.shadow } else { 0 };
            self.change_shadow(thread, mark.spot, added, true, origin);
            lent.push((mark.spot, word.value, added));
        }
        if let Some((pc, rivals)) = call {
            self.hoisted.awaited.push(Awaited { branch, origin, due: Due::Return { pc, sp, rivals, lent } });
        }
    }

    /// What the call has left alone is the function's own again.
    fn take_back(&self, thread: &mut Thread, rivals: &mut Rivals, lent: &[Lent], origin: Origin) {
        for &(spot, before, added) in lent {
            let is_result = [MACHINE.result, MACHINE.second_result].map(Spot::Register).contains(&spot);
            let now = word_at(&MACHINE, spot, &Ahead { checker: self.checker, thread }).value;
            let kept = rivals.forget(spot, if is_result { u64::MAX } else { now ^ before });
            self.change_shadow(thread, spot, added & if now == before { u64::MAX } else { kept }, false, origin);
        }
    }

    fn go_on(&mut self, thread: &mut Thread, branch: u64, origin: Origin, rivals: Rivals<'static>) {
        let Some(Some(Branch { copies, budget, .. })) = self.hoisted.branches.get_mut(&branch) else { return };
        let outlook = rivals.go_on(thread.pc(), copies, budget, &mut Ahead { checker: self.checker, thread });
        let problem = Problem::undefined(Use::Branch, 8);
        if !self.prepare_for(thread, branch, origin, outlook)
            && let Some(mut stack) = thread.stack_if_new(&problem)
        {
            stack[0] = branch;
            thread.report(Evidence { origin: self.checker.describe_origin(origin), ..Evidence::new(problem, &stack) });
        }
    }

    fn change_shadow(&self, thread: &mut Thread, spot: Spot, bits: u64, is_undefined: bool, origin: Origin) {
        let changed = |old: u64, bits: u64| if is_undefined { old | bits } else { old & !bits };
        match spot {
            Spot::Register(offset) if bits != 0 && offset < MACHINE.file_size => {
                let (cells, shadow) = (MACHINE.cell_of(offset), changed(thread.slot(offset), bits));
                thread.set_slot(offset, shadow);
                for cell in cells.indexes() {
                    let any = MACHINE.cells[cell].clone().step_by(8).any(|word| thread.slot(word) != 0);
                    thread.set_slot(UNDEFINED_CELLS, (undefined_cells(thread) & !cells).0 | u64::from(any) << cell);
                    thread.set_slot(origin_slot(cell), origin.0);
                }
            }
            Spot::Register(_) => {}
            Spot::Memory(word) => {
                for (address, bits) in (word..).zip(bits.to_le_bytes()).filter(|byte| byte.1 != 0) {
                    let old = self.checker.state.bits(address).unwrap_or_default();
                    self.checker.state.set_bits(address, changed(old.into(), bits.into()) as u8, origin);
                }
            }
        }
    }
}
