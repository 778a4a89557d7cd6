//! The sizes now, at the peak, and at times spread over the run.

use crate::pages::Pages;
use rustc_hash::FxHashSet;
use std::time::Instant;
use vakt_engine::Process;
use vakt_heap::{StackId, Stacks};
use vakt_options::{Options, TimeUnit};
use vakt_profiling::heap::{Amount, Gauges, Labels};

const UNSEEN: u32 = u32::MAX;
const IGNORED: u32 = u32::MAX - 1;

#[derive(Clone, Default)]
pub struct Moment {
    /// Counts the changes, to keep moments of one time in order.
    pub order: u64,
    pub time: u64,
    pub heap: u64,
    pub extra: u64,
    pub stacks: u64,
    /// For a detailed one, the sites that hold anything, and how much.
    pub sites: Option<Vec<(usize, u64)>>,
}

impl Moment {
    pub fn total(&self) -> u64 {
        self.heap + self.extra + self.stacks
    }
}

pub struct History {
    options: &'static Options,
    pub labels: Labels,
    pub pages: Pages,
    /// Blocks that came from an ignored one by `realloc`.
    pub ignored: FxHashSet<u64>,
    /// For each stack's id, its site, or [`UNSEEN`] or [`IGNORED`].
    by_stack: Vec<u32>,
    pub sites: Vec<StackId>,
    gauges: Gauges,
    pub now: Moment,
    pub peak: Moment,
    moments: Vec<Moment>,
    started: Instant,
    /// The least time between moments that are kept. It grows with the run.
    pub gap: u64,
    taken: u64,
}

fn holdings(amounts: impl Iterator<Item = Amount>) -> Option<Vec<(usize, u64)>> {
    Some(amounts.map(|amount| amount.bytes).enumerate().filter(|site| site.1 > 0).collect())
}

impl History {
    pub fn new(process: &'static Process) -> Self {
        let mut history = Self {
            options: &process.options,
            labels: Labels::new(process),
            pages: Pages::default(),
            ignored: FxHashSet::default(),
            by_stack: Vec::new(),
            sites: Vec::new(),
            gauges: Gauges::default(),
            now: Moment::default(),
            peak: Moment::default(),
            moments: Vec::new(),
            started: Instant::now(),
            gap: 0,
            taken: 0,
        };
        history.take();
        history
    }

    #[inline(always)]
    pub fn site(&mut self, stacks: &Stacks, stack: StackId) -> Option<usize> {
        let known = self.by_stack.get(stack.0 as usize).copied().filter(|&site| site != UNSEEN);
        let site = known.unwrap_or_else(|| self.new_site(stacks, stack));
        (site != IGNORED).then_some(site as usize)
    }

    #[cold]
    fn new_site(&mut self, stacks: &Stacks, stack: StackId) -> u32 {
        let is_ignored = !self.options.ignore_fn.is_empty() && {
            let frames = crate::profile::callers(self.options, &mut self.labels, stacks.frames(stack));
            // A stripped library's own helpers cannot be named, so they count as part of their caller.
            let first = frames.iter().find(|frame| frame.function != "???");
            first.is_some_and(|first| self.options.ignore_fn.contains(&first.function))
        };
        let site = if is_ignored { IGNORED } else { self.gauges.add_site() as u32 };
        self.sites.extend((!is_ignored).then_some(stack));
        self.by_stack.resize(self.by_stack.len().max(stack.0 as usize + 1), UNSEEN);
        self.by_stack[stack.0 as usize] = site;
        site
    }

    #[inline]
    pub fn change(&mut self, site: usize, bytes: i64) {
        self.gauges.change(site, bytes, 0);
        self.now.heap = self.gauges.total();
    }

    #[inline]
    pub fn pass_time(&mut self, instructions: u64, bytes: u64) {
        match self.options.time_unit {
            TimeUnit::Instructions => self.now.time += instructions,
            TimeUnit::Bytes => self.now.time += bytes,
            TimeUnit::Milliseconds => self.now.time = self.started.elapsed().as_millis() as u64,
        }
    }

    /// Ends one change, which took so many instructions and moved so many bytes.
    #[inline(always)]
    pub fn changed(&mut self, instructions: u64, bytes: u64) {
        self.pass_time(instructions, bytes);
        self.now.order += 1;
        if self.now.total() > self.peak.total() {
            self.peak = Moment { sites: None, ..self.now };
            self.gauges.mark_peak();
        }
        if self.moments.last().is_none_or(|last| self.now.time - last.time >= self.gap) {
            self.take();
        }
    }

    #[cold]
    fn take(&mut self) {
        self.taken += 1;
        let sites =
            self.taken.is_multiple_of(self.options.detailed_freq).then(|| holdings(self.gauges.now())).flatten();
        self.moments.push(Moment { sites, ..self.now });
        // The peak and the end are still to come.
        let most = self.options.max_snapshots;
        if self.moments.len() + 2 > most {
            while self.moments.len() > most / 2 {
                let span = |&index: &usize| self.moments[index + 1].time - self.moments[index - 1].time;
                let least_missed = (1..self.moments.len() - 1).min_by_key(span).unwrap_or(1);
                self.moments.remove(least_missed);
            }
            self.gap = self.now.time / most as u64 + 1;
        }
    }

    /// Now, in detail, after so many instructions that no thread has told of yet.
    pub fn present(&self, instructions: u64) -> Moment {
        let time = match self.options.time_unit {
            TimeUnit::Instructions => self.now.time + instructions,
            TimeUnit::Bytes => self.now.time,
            TimeUnit::Milliseconds => self.started.elapsed().as_millis() as u64,
        };
        Moment { time, sites: holdings(self.gauges.now()), ..self.now }
    }

    /// In order, each with whether it is the peak.
    pub fn moments_up_to(&self, now: Moment) -> Vec<(Moment, bool)> {
        let mut moments: Vec<_> = self.moments.iter().map(|moment| (moment.clone(), false)).collect();
        if self.moments.last().is_none_or(|last| (last.order, last.time) != (now.order, now.time)) {
            moments.push((now, false));
        }
        let after = moments.partition_point(|(it, _)| (it.order, it.time) <= (self.peak.order, self.peak.time));
        moments.insert(after, (Moment { sites: holdings(self.gauges.at_peak()), ..self.peak }, true));
        moments
    }
}
