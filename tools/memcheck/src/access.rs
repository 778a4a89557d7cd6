//! Checks of the bytes that an instruction, a stand-in or the kernel touches, and the reports that come of them.

use crate::Memcheck;
use crate::origin::Origin;
use crate::state::{DEFINED, ESCAPED, FORBIDDEN, GUARD};
use std::ops::Range;
use vakt_engine::Thread;
use vakt_heap::Block;
use vakt_options::Distances;
use vakt_report::finding::{Kind, Op};
use vakt_report::{Definedness, Evidence, Parameter, Problem};

/// A longer range is first cut to what is mapped, since a wrong length can be astronomical.
const PLAUSIBLE_LENGTH: u64 = 1 << 20;

/// Some bytes, and who touches them how.
#[derive(Clone, Copy)]
pub struct Touch<'a> {
    pub op: Op,
    pub address: u64,
    pub size: u64,
    pub parameter: Option<Parameter<'a>>,
}

impl Touch<'_> {
    pub fn new(op: Op, address: u64, size: u64) -> Self {
        Self { op, address, size, parameter: None }
    }
}

pub fn kind_of_access(block: Option<Block>, forbidden: u64) -> Kind {
    match block {
        Some(block) if !block.is_live() => Kind::HeapUseAfterFree,
        Some(block) if !block.range().contains(&forbidden) => Kind::HeapBufferOverflow,
        _ => Kind::WildAccess,
    }
}

impl Definedness for Memcheck {
    fn first_undefined(&self, range: Range<u64>) -> Option<u64> {
        self.state.first_undefined(range)
    }

    fn block_at(&self, address: u64) -> Option<vakt_report::Block<'_>> {
        let in_pool = self.records.block_near(address).filter(|block| block.range().contains(&address));
        let block = in_pool.or_else(|| self.heap.blocks.block_at(address));
        block.filter(Block::is_live).map(|block| self.heap.describe(&block))
    }
}

impl Memcheck {
    pub fn report(&self, thread: &mut Thread, problem: Problem, block: Option<Block>, origin: Origin) {
        let Some(stack) = thread.stack_if_new(&problem) else { return };
        let name = problem.address().and_then(|address| self.records.name_of(address));
        thread.report(Evidence {
            named: name.as_ref().map(|(sentence, stack)| (sentence.as_str(), self.heap.stacks.frames(*stack))),
            block: block.map(|block| self.heap.describe(&block)),
            origin: self.describe_origin(origin),
            definedness: self.tracks_values.then_some(self),
            ..Evidence::new(problem, &stack)
        });
    }

    pub fn report_access(&self, thread: &mut Thread, kind: Kind, touch: Touch, block: Option<Block>) {
        let Touch { op, address, size, parameter } = touch;
        let options = &self.process.options;
        let is_below_sp = |distances: Distances| distances.contains(thread.sp().wrapping_sub(address));
        if options.ignore_ranges.contains(address)
            || self.records.ignores(address)
            || options.ignore_range_below_sp.is_some_and(is_below_sp)
        {
            return;
        }
        self.report(thread, Problem::Access { kind, op, address, size, parameter }, block, Origin::UNKNOWN);
    }

    /// `forbidden` is the first such byte.
    #[cold]
    pub fn report_forbidden(&self, thread: &mut Thread, touch: Touch, forbidden: u64) {
        let block = self.block_blamed(touch.address, forbidden);
        self.report_access(thread, kind_of_access(block, forbidden), touch, block);
    }

    /// The block that an access at `address` was meant for, given its first forbidden byte.
    pub fn block_blamed(&self, address: u64, forbidden: u64) -> Option<Block> {
        let in_heap = self.heap.blocks.block_at(address).or_else(|| self.heap.blocks.nearest(forbidden));
        // A pool that lay in a block from `malloc` is gone with that block.
        let is_gone =
            |own: &Block| in_heap.is_some_and(|outer| outer.start > own.start || own.is_live() && !outer.is_live());
        self.records.block_near(address).filter(|own| !is_gone(own)).or(in_heap)
    }

    /// The bytes that are worth looking at.
    #[inline]
    pub fn range_of(&self, Touch { address, size, .. }: Touch) -> Range<u64> {
        let wanted = address.saturating_add(size);
        if size <= PLAUSIBLE_LENGTH {
            return address..wanted;
        }
        let mut end = address;
        while end < wanted
            && let Some(mapping) = self.process.mapping_at(end).filter(|mapping| mapping.attributes.is_readable())
        {
            end = mapping.range.end;
        }
        address..end.min(wanted)
    }

    /// Reports a range that may not be touched, and says whether it was fine. A frame is dead from `live_from` down.
    pub fn check_range(&self, thread: &mut Thread, touch: Touch, live_from: u64) -> bool {
        self.check_watched(thread, touch, false);
        if let Some(forbidden) = self.state.first_forbidden(self.range_of(touch)) {
            self.report_forbidden(thread, touch, forbidden);
        } else if touch.address < live_from && crate::stack::is_released(self, thread, touch.address) {
            self.report_access(thread, Kind::StackUseAfterReturn, touch, None);
        } else {
            return true;
        }
        false
    }

    /// Checks a range that a stand-in or a block instruction stores defined bytes into.
    #[inline]
    pub fn store_defined(&self, thread: &mut Thread, address: u64, size: u64, live_from: u64) {
        let touch = Touch::new(Op::Write, address, size);
        let range = self.range_of(touch);
        let Some(first) = self.state.first_not_defined(range.clone()) else { return };
        if self.check_range(thread, touch, live_from) {
            self.state.fill(first..range.end, DEFINED);
        } else {
            self.state.define_if_allowed(first..range.end);
        }
    }

    /// Checks a copy, and carries the undefined bits over.
    #[inline]
    pub fn copy(&self, thread: &mut Thread, to: u64, from: u64, size: u64, live_from: u64) {
        let source = Touch::new(Op::Read, from, size);
        if self.state.first_not_defined(self.range_of(source)).is_none()
            || !self.check_range(thread, source, live_from)
            || !self.tracks_values
        {
            return self.store_defined(thread, to, size, live_from);
        }
        let target = Touch::new(Op::Write, to, size);
        // Only a stack that was saved has guards to bring along, and it is put back over frames on purpose.
        if self.state.shadow.find_either(from, self.range_of(source).end - from, GUARD, GUARD).is_some() {
            self.state.replace(self.range_of(target), GUARD, DEFINED);
        }
        if !self.check_range(thread, target, live_from) {
            return self.state.define_if_allowed(self.range_of(target));
        }
        let size = (self.range_of(source).end - from).min(self.range_of(target).end - to);
        self.copy_allowed(to, from, size, |address| self.origin_at(thread, address));
    }

    /// Neither range has a forbidden byte.
    pub fn copy_allowed(&self, to: u64, from: u64, size: u64, origin_at: impl FnMut(u64) -> Origin) {
        if self.state.shadow.find_either(from, size, FORBIDDEN, ESCAPED).is_some() {
            self.state.copy(to, from, size);
        } else {
            self.state.shadow.copy(to, from, size);
        }
        if self.tracks_origins && to.abs_diff(from) >= size {
            self.record_origins(to..to + size, from, origin_at);
        }
    }
}
