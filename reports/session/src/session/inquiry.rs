//! Answers to questions that a debugger or the program asks in the middle of a run. They are text, and no findings.

use super::interface::Session;
use crate::classic::{self, Rank, Report};
use crate::evidence::heap_object;
use crate::leak_search::{LeakQuery, LeakTotals};
use crate::text::printable;
use crate::{Block, LeakRecord};
use vakt_finding::{Access, Address, Finding, Kind, Leak, LeakClass, Object, Storage};

/// One numbered record of the latest leak search.
pub struct LossRecord {
    pub class: LeakClass,
    /// As much of the allocation's stack as the record's blocks share.
    pub stack: Vec<u64>,
    pub text: String,
}

fn joined<'a>(lines: impl IntoIterator<Item = &'a String>) -> String {
    lines.into_iter().map(|line| format!("{}\n", printable(line))).collect()
}

impl Session {
    /// For the stacks of a described finding that [`Evidence`](crate::Evidence) has no place for.
    pub fn frames(&self, stack: &[u64]) -> Vec<vakt_finding::Frame> {
        self.lock().names.frames(stack)
    }

    pub fn describe_stack(&self, stack: &[u64]) -> String {
        let state = &mut *self.lock();
        joined(&classic::stack_lines(&state.names.frames(stack), &state.options))
    }

    /// Says what lies at an address, given its heap block or the thread whose stack holds it.
    pub fn describe_address(&self, address: u64, block: Option<Block>, stack_of: Option<u32>) -> String {
        let mut state = self.lock();
        let access = Some(Access { address: Some(Address(address)), ..Access::default() });
        let mut finding = Finding { access, ..Finding::new(Kind::WildAccess) };
        if let Some(block) = block {
            finding.object = Some(heap_object(&block, Some(address)));
            finding.allocated = state.names.frames(block.allocated);
            finding.freed = state.names.frames(block.freed.unwrap_or_default());
        } else if let Some(thread) = stack_of {
            return format!(" Address {address:#x} is on thread {thread}'s stack\n");
        } else if let Some(module) = state.names.modules.find(address) {
            let mut object = Object { storage: Some(Storage::Global), ..Object::default() };
            if let Some(symbol) = module.data_at(address) {
                object.name = Some(vakt_symbols::demangle(&String::from_utf8_lossy(symbol.name())).into_owned());
                (object.size, object.offset) = (Some(symbol.size), Some((address - symbol.address) as i64));
            }
            finding.object = Some(object);
        }
        let lines = |(sentence, stack)| [vec![format!(" {sentence}")], classic::stack_lines(stack, &state.options)];
        joined(&Vec::from_iter(classic::address(&finding).into_iter().flat_map(lines).flatten()))
    }

    /// The reports so far, oldest first, each with how often its error came.
    pub fn errors_so_far(&self) -> Vec<(u64, String)> {
        let state = self.lock();
        let shown = state.contexts.all.iter().filter(|context| context.is_shown && !context.listing.is_empty());
        shown.map(|context| (context.count, context.listing.iter().map(|line| format!("{line}\n")).collect())).collect()
    }

    /// Reports a leak search that the program asked for.
    pub fn leaks_on_request(&self, records: &[LeakRecord], query: LeakQuery) -> LeakTotals {
        self.lock().leaks(records, Some(query), None)
    }

    /// Like [`leaks_on_request`](Self::leaks_on_request), but nothing is written or counted as an error.
    pub fn list_leaks(&self, records: &[LeakRecord], query: LeakQuery) -> String {
        let mut lines = Vec::new();
        self.lock().leaks(records, Some(query), Some(&mut lines));
        joined(&lines)
    }

    /// Appends a record that is no finding to the findings file.
    pub fn write_record(&self, record: &serde_json::Value) {
        self.lock().printer.json(record);
    }

    /// What the latest search found.
    pub fn leak_totals(&self) -> LeakTotals {
        self.lock().leak_totals.unwrap_or_default()
    }

    /// The records of the latest search that nothing hides, each with its stack.
    pub fn leaks_not_hidden(&self) -> Vec<(Leak, Vec<u64>)> {
        let state = self.lock();
        state.loss_records.iter().filter(|kept| !kept.is_hidden).map(|it| (it.leak.clone(), it.stack.clone())).collect()
    }

    /// Records are numbered from 1.
    pub fn loss_record(&self, number: usize) -> Option<LossRecord> {
        let state = &mut *self.lock();
        let kept = state.loss_records.get(number.checked_sub(1)?)?;
        let finding = Finding {
            leak: Some(kept.leak.clone()),
            stack: state.names.frames(&kept.stack),
            ..Finding::new(Kind::Leak)
        };
        let rank = Rank { number, of: state.loss_records.len(), change: None };
        let lines = Report::new(&finding, rank).lines(&state.options);
        let text = joined(lines.iter().filter(|line| !line.is_empty()));
        Some(LossRecord { class: kept.leak.class, stack: kept.stack.clone(), text })
    }
}
