//! From what the detector knows to findings.

use crate::Detector;
use crate::access::Conflict;
use crate::history::Record;
use crate::locks::Misuse;
use crate::order::{Awaited, Edge, Wait};
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::{Thread, lock};
use vakt_heap::StackId;
use vakt_options::HistoryLevel;
use vakt_report::finding::{self, Access, Address, Finding, Kind, Op, Related};
use vakt_report::{Evidence, Problem};

impl Detector {
    /// The locks that were held at a site, and its stack.
    pub fn site(&self, site: StackId) -> (&[u64], &[u64]) {
        let words = self.heap.stacks.frames(site).split_first();
        words.and_then(|(&locks, rest)| rest.split_at_checked(locks as usize)).unwrap_or_default()
    }

    pub fn lock_name(&self, address: u64) -> String {
        let name = self.process.modules.find(address).and_then(|module| {
            let Some(variable) = module.has_own_variables().then(|| module.global_at(address)).flatten() else {
                let symbol = module.data_at(address).filter(|symbol| symbol.address == address)?;
                return Some(vakt_symbols::demangle(&String::from_utf8_lossy(symbol.name())).into_owned());
            };
            let position = variable.ty.locate((address - variable.extent()?.start) as i64, 1);
            let path = position.path(&variable.name);
            // What follows is the library's own business.
            path.split("._").next().map(str::to_owned)
        });
        name.unwrap_or_else(|| format!("the lock at {address:#x}"))
    }

    fn describe_thread(&self, record: Record, site: Option<StackId>) -> finding::Thread {
        let tenant = lock(&self.lanes).get(record.lane()).tenant_at(record.time());
        let mut locks: Vec<_> = site.iter().flat_map(|&site| self.site(site).0).map(|&it| self.lock_name(it)).collect();
        locks.dedup();
        let Some(tenant) = tenant else { return finding::Thread { locks, ..Default::default() } };
        let created = self.process.session.frames(self.heap.stacks.frames(tenant.created));
        let (id, main) = (Some(tenant.number.into()), tenant.number == 1);
        finding::Thread { id, main, name: tenant.name, locks, created, ..Default::default() }
    }
}

fn numbered(thread: u32) -> Option<finding::Thread> {
    Some(finding::Thread { id: Some(thread.into()), main: thread == 1, ..Default::default() })
}

impl Worker {
    fn now(&self) -> Record {
        Record::new(self.lane, self.clock.of(self.lane), false, false)
    }

    /// `steps` are further places, each with its meaning.
    fn report_with_steps(
        &self,
        thread: &mut Thread,
        mut finding: Finding,
        other: &[u64],
        steps: Vec<(String, StackId)>,
    ) {
        let Some(stack) = thread.stack_if_new(&Problem::Described(&finding)) else { return };
        let related: Vec<_> = steps.iter().map(|step| self.detector.site(step.1).1).collect();
        finding.related = steps.into_iter().map(|(label, _)| Related { label, ..Related::default() }).collect();
        finding.thread = Some(self.detector.describe_thread(self.now(), None));
        thread.report(Evidence { other, related: &related, ..Evidence::new(Problem::Described(&finding), &stack) });
    }

    /// `own` has the bytes of the access that lie in the granule at `granule`.
    #[cold]
    pub fn report_race(
        &mut self,
        thread: &mut Thread,
        range: Range<u64>,
        granule: u64,
        own: Record,
        site: StackId,
        other: Conflict,
    ) {
        let (detector, options) = (self.detector, &thread.process.options);
        let shared = own.bytes() & other.record.bytes();
        let is_scalar = matches!(range.end - range.start, 2 | 4 | 8) && !detector.functions.is_system(thread.pc());
        let address = if is_scalar { range.start } else { granule + u64::from(shared.trailing_zeros()) };
        if options.first_race_only {
            detector.history.granule(granule).into_iter().for_each(|it| it.change(|head| head.ignored |= shared));
        }
        let is_on_stack = || detector.process.snapshots().iter().any(|thread| thread.stack.contains(&address));
        if !self.known_races.insert((site, other.site))
            || !detector.checks_stacks() && is_on_stack()
            || detector.is_within_runtime([site, other.site])
        {
            return;
        }
        let op = |record: Record| if record.writes() { Op::Write } else { Op::Read };
        let access = Access { address: Some(Address(address)), ..Access::new(op(own), range.end - range.start) };
        let mut finding = Finding { access: Some(access), ..Finding::new(Kind::DataRace) };
        let Some(mut stack) = thread.stack_if_new(&Problem::Described(&finding)) else { return };
        // What a function has written is checked as it returns, perhaps from another that it jumped to.
        stack.first_mut().into_iter().zip(detector.site(site).1).for_each(|(top, entry)| *top = *entry);
        finding.other_access = Some(Access::new(op(other.record), other.record.bytes().count_ones().into()));
        finding.thread = Some(detector.describe_thread(own, Some(site)));
        finding.other_thread = Some(detector.describe_thread(other.record, Some(other.site)));
        let shows_other = options.history_level != HistoryLevel::None && options.show_confl_seg;
        thread.report(Evidence {
            block: detector.heap.blocks.block_at(address).map(|block| detector.heap.describe(&block)),
            other: if shows_other { detector.site(other.site).1 } else { &[] },
            ..Evidence::new(Problem::Described(&finding), &stack)
        });
    }

    /// `taken` is where the lock in question was taken.
    #[cold]
    pub fn report_misuse(&self, thread: &mut Thread, misuse: Misuse, text: String, taken: Option<StackId>) {
        // The dynamic linker resets its own locks in ways of its own.
        let caller = thread.return_address().and_then(|caller| thread.process.modules.find(caller));
        let is_linkers = caller.is_some_and(|module| module.soname().is_some_and(|name| name.starts_with("ld-linux")));
        let check = Some(misuse.names()[usize::from(self.detector.is_drd)].to_owned());
        let finding = Finding { check, message: Some(text), ..Finding::new(Kind::ThreadApiMisuse) };
        if !is_linkers {
            self.report_with_steps(
                thread,
                finding,
                &[],
                Vec::from_iter(taken.map(|site| ("it was locked here".into(), site))),
            );
        }
    }

    /// `cycle` leads from the new edge's second lock back to its first.
    #[cold]
    pub fn report_order(&self, thread: &mut Thread, edge: &Edge, cycle: &[Edge]) {
        let (name, last) = (|address| self.detector.lock_name(address), &cycle[cycle.len() - 1]);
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
        let finding = Finding { message, other_thread: numbered(last.thread), ..Finding::new(Kind::LockOrder) };
        self.report_with_steps(thread, finding, self.detector.site(last.second.site).1, steps);
    }

    /// Each thread of `cycle` waits for the next, and the last for the first, which is this one.
    #[cold]
    pub fn report_deadlock(&self, thread: &mut Thread, cycle: &[Wait]) {
        let tell = |at: usize| {
            let (own, holder) = (cycle[at].thread, cycle[(at + 1) % cycle.len()].thread);
            match cycle[at].awaited {
                Awaited::Thread(_) => format!("thread {own} waits for thread {holder} to end"),
                Awaited::Lock(address, _) if own == holder => {
                    format!("thread {own} waits for {}, which it holds itself", self.detector.lock_name(address))
                }
                Awaited::Lock(address, _) => {
                    format!("thread {own} waits for {}, which thread {holder} holds", self.detector.lock_name(address))
                }
            }
        };
        let message = Some(Vec::from_iter((0..cycle.len()).map(tell)).join("; "));
        let finding = Finding { check: Some("Deadlock".into()), message, ..Finding::new(Kind::LockOrder) };
        self.report_with_steps(thread, finding, &[], (1..cycle.len()).map(|at| (tell(at), cycle[at].site)).collect());
    }
}
