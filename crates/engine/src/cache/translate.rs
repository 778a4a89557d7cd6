//! Makes translations: of a block when it first runs, and of a trace when one becomes hot.

use super::index::Number;
use super::reader::{Instrumented, NotExecutable};
use super::store::Tier;
use super::tracer::{self, TracedBlock, Tracer};
use super::{Cache, Translations, perf};
use crate::process::Process;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use vakt_host::block::Limits;
use vakt_host::emit::{self, Placement};
use vakt_ir::{Block, Leg, Version};

impl Cache {
    pub(super) fn translate(
        &self,
        process: &Process,
        all: &mut Translations,
        (pc, version): (u64, Version),
        entrance: bool,
    ) -> Result<Number, NotExecutable> {
        let started = process.options.stats.then(Instant::now);
        let countdown =
            Some(process.options.hot_after as u32).filter(|&runs| runs > 0 && process.tool().allows_traces());
        let flags = process.needs.adds_code || countdown.is_some();
        let limits = |branches| Limits { branches, flags, calls_keep_flags: true };
        all.reader.read(process, (pc, version), limits, &mut all.first)?;
        if all.first.block.returns_flags {
            self.let_calls_keep_flags(process, all);
        } else if entrance && all.first.block.may_read_given_flags() {
            self.heed_given_flags(process, all, pc);
        }
        let Translations { index, first, translation, statistics, .. } = all;
        let Instrumented { block, code, is_volatile, is_stand_in, .. } = first;
        let countdown = countdown.filter(|_| !*is_volatile && !crate::traps::is_past(version));
        let exact_flags = self.exact_flags.load(Relaxed) || !flags;
        let placement =
            Placement { entrance, verify: *is_volatile, exact_flags, ..index.store.placement(Tier::First, countdown) };
        translation.emit(block, version, code, &placement);
        self.places.lock().add(Tier::First, pc, translation.marks_of(0));
        statistics.code_bytes += index.store.install(Tier::First, translation);
        let number = index.add_block(pc, block.bytes.len() as u16, version, translation);
        index[number].is_stub = *is_stand_in || tracer::is_stub(&block.instructions);
        if process.options.perf_map {
            perf::record(process, Tier::First, &[(pc, version)], &placement, translation);
        }
        statistics.blocks += 1;
        statistics.other_versions += u64::from(version != Version::default());
        statistics.instructions += block.instructions.len() as u64;
        statistics.time += started.map(|started| started.elapsed()).unwrap_or_default();
        Ok(number)
    }

    /// Translates a trace from a block whose countdown has run out, unless another thread has seen to it.
    pub fn promote(&self, process: &Process, pc: u64, version: Version) {
        let started = process.options.stats.then(Instant::now);
        let Translations { index, reader, legs, translation, statistics, calls_keep_flags, has_keys, .. } =
            &mut *self.lock();
        let _keys = has_keys.then(vakt_host::cpu::open_all_keys);
        let is_due = |&head: &Number| index[head].tier == Tier::First && index[head].countdown != 0;
        let Some(head) = index.find(pc, version).filter(is_due).filter(|_| index.store.has_room(Tier::Trace)) else {
            return;
        };
        let (exact_flags, calls_keep_flags) = (self.exact_flags.load(Relaxed), *calls_keep_flags);
        let mut tracer = Tracer { process, index, reader, legs, used: 0, calls_keep_flags, exact_flags };
        tracer.follow(head);
        let used = tracer.used;
        let legs = &mut legs[..used];
        if legs.is_empty() {
            return;
        }
        process.tool().improve_trace(&mut Vec::from_iter(legs.iter_mut().map(|leg| {
            let Instrumented { block, code, version, .. } = &mut leg.read;
            let block = Block { version: *version, instructions: &block.instructions, flow: block };
            Leg { block, ops: code.ops_mut(), side_exits: &mut leg.side_exits, is_entry: leg.is_entry }
        })));
        let emitted = Vec::from_iter(legs.iter().map(|leg| {
            let Instrumented { block, code, version, .. } = &leg.read;
            let TracedBlock { turn, ref side_exits, is_entry, .. } = *leg;
            emit::Leg { block, version: *version, ops: code.ops(), turn, side_exits, is_entry }
        }));
        let entrance = index[head].entrance != 0;
        let placement = Placement { entrance, exact_flags, ..index.store.placement(Tier::Trace, None) };
        translation.emit_trace(&emitted, &placement);
        let starts = Vec::from_iter(legs.iter().map(|leg| (index[leg.number].pc, leg.read.version)));
        let mut places = self.places.lock();
        (0..).zip(&starts).for_each(|(leg, &(pc, _))| places.add(Tier::Trace, pc, translation.marks_of(leg)));
        drop(places);
        statistics.trace_bytes += index.store.install(Tier::Trace, translation);
        index.add_trace(&Vec::from_iter(legs.iter().map(|leg| (leg.number, leg.is_entry))), translation);
        if process.options.perf_map {
            perf::record(process, Tier::Trace, &starts, &placement, translation);
        }
        statistics.traces += 1;
        statistics.legs += used as u64;
        statistics.trace_time += started.map(|started| started.elapsed()).unwrap_or_default();
    }
}
