//! The loads and stores of the full version, where its own code is not enough.

use crate::access::Touch;
use crate::origin::Origin;
use crate::registers::{self, CURRENT_ORIGIN};
use crate::state::{DEFINED, DESTROYED, ESCAPED, FORBIDDEN, GUARD, UNDEFINED};
use crate::worker::Worker;
use vakt_definedness::Stopped;
use vakt_engine::{Described, MACHINE, Thread};
use vakt_ir::{Access, AccessKind, Anchor, Cells, Piece, RegisterFile, Shape};
use vakt_options::Personality;
use vakt_report::Problem;
use vakt_report::finding::{Kind, Op, Use};

/// Up to eight bytes of a plain access. It fits the argument of a helper.
#[derive(Clone, Copy)]
pub struct Part {
    pub kind: AccessKind,
    pub whole: u16,
    pub offset: u16,
    pub size: u8,
    /// The address does not come from the stack pointer, so it may be left over from a frame that has returned.
    pub may_dangle: bool,
}

impl Part {
    pub fn of(access: &Access, offset: u16, size: u8) -> Self {
        let may_dangle = !matches!(access.anchor, Anchor::Stack(_) | Anchor::StackIndexed);
        Self { kind: access.kind, whole: access.size, offset, size, may_dangle }
    }

    pub fn pack(self) -> u64 {
        let small = self.kind as u64 | u64::from(self.may_dangle) << 2 | u64::from(self.size) << 3;
        small | u64::from(self.offset) << 7 | u64::from(self.whole) << 17
    }

    pub fn unpack(bits: u64) -> Self {
        Self {
            kind: [AccessKind::Read, AccessKind::Write, AccessKind::Modify, AccessKind::Modify][bits as usize & 3],
            may_dangle: bits & 4 != 0,
            size: (bits >> 3 & 15) as u8,
            offset: (bits >> 7 & 0x3ff) as u16,
            whole: (bits >> 17) as u16,
        }
    }
}

/// What is to be made of an access.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Fine,
    /// An aligned load that is partly forbidden. Those bytes are undefined.
    Partial,
    Forbidden(u64),
    Dangling,
}

impl Worker {
    fn judge(&mut self, thread: &Thread, address: u64, part: Part) -> Verdict {
        let (state, size) = (&self.checker.state, u64::from(part.whole));
        match state.first_forbidden(address..address + size) {
            Some(forbidden) => {
                let is_aligned_load = part.kind == AccessKind::Read && size >= 4 && address.is_multiple_of(size);
                let is_tolerated = is_aligned_load
                    && (thread.process.options.partial_loads_ok
                        || self.checker.functions.may_scan_string(thread.pc(), size));
                let is_partial = is_tolerated && state.allowed_runs(address..address + size).next().is_some();
                if is_partial { Verdict::Partial } else { Verdict::Forbidden(forbidden) }
            }
            None if part.may_dangle && self.stack.is_dangling(thread, address) => Verdict::Dangling,
            None => Verdict::Fine,
        }
    }

    /// An access is reported by the part that holds its first bad byte.
    fn announce(&self, thread: &mut Thread, address: u64, part: Part, verdict: Verdict) {
        let op = if part.kind == AccessKind::Write { Op::Write } else { Op::Read };
        let touch = Touch::new(op, address, part.whole.into());
        match verdict {
            Verdict::Forbidden(at) if (at - address).wrapping_sub(part.offset.into()) < part.size.into() => {
                self.checker.report_forbidden(thread, touch, at);
            }
            Verdict::Dangling if part.offset == 0 => {
                self.checker.report_access(thread, Kind::StackUseAfterReturn, touch, None);
            }
            _ => {}
        }
    }

    /// What an error loads counts as defined, so that one mistake makes one report. To Valgrind, that goes only for the
    /// bytes that are forbidden.
    fn load_bits(&self, thread: &mut Thread, address: u64, into: &mut [u8], verdict: Verdict) {
        let checker = self.checker;
        let excuses_all = thread.process.options.personality == Personality::Vakt;
        checker.state.shadow.read(address, into);
        for (at, byte) in (address..).zip(into.iter_mut()) {
            *byte = match (*byte, verdict) {
                (_, Verdict::Forbidden(_)) if excuses_all => DEFINED,
                (FORBIDDEN, Verdict::Forbidden(_)) | (_, Verdict::Dangling) | (GUARD | DESTROYED, _) => DEFINED,
                (FORBIDDEN, _) => UNDEFINED,
                (ESCAPED, _) => checker.state.escaped(at).0,
                (bits, _) => bits,
            };
        }
        if checker.tracks_origins
            && let Some(first) = into.iter().position(|&bits| bits != DEFINED)
        {
            let origin = checker.origin_at(thread, address + first as u64);
            thread.set_slot(CURRENT_ORIGIN, origin.0);
        }
    }

    /// The undefined bits of a part of the access at `address`.
    pub fn load(&mut self, thread: &mut Thread, address: u64, part: Part) -> u64 {
        self.checker.check_watched(thread, Touch::new(Op::Read, address, part.whole.into()), true);
        let (verdict, mut bytes) = (self.judge(thread, address, part), [0; 8]);
        self.announce(thread, address, part, verdict);
        self.load_bits(thread, address + u64::from(part.offset), &mut bytes[..part.size.into()], verdict);
        u64::from_le_bytes(bytes)
    }

    /// The shadow bytes that stand for `bits` in a part of the access at `address`.
    pub fn encode(&self, thread: &Thread, address: u64, part: Part, bits: u64) -> u64 {
        let (mut bytes, origin) = (bits.to_le_bytes(), Origin(thread.slot(CURRENT_ORIGIN)));
        self.checker.state.encode(address + u64::from(part.offset), &mut bytes[..part.size.into()], origin);
        u64::from_le_bytes(bytes)
    }

    /// Checks a part of the access at `address`, and answers with what may be stored of these shadow bytes.
    pub fn store(&mut self, thread: &mut Thread, address: u64, part: Part, shadow: u64) -> u64 {
        self.checker.check_watched(thread, Touch::new(Op::Write, address, part.whole.into()), true);
        let verdict = self.judge(thread, address, part);
        if part.kind != AccessKind::Modify || !self.checker.tracks_values {
            self.announce(thread, address, part, verdict);
        }
        let old = self.checker.state.shadow.word(address + u64::from(part.offset)).to_le_bytes();
        let keeps = |at: usize| old[at] == FORBIDDEN || verdict == Verdict::Dangling;
        u64::from_le_bytes(std::array::from_fn(|at| if keeps(at) { old[at] } else { shadow.to_le_bytes()[at] }))
    }

    pub fn report_use(&self, thread: &mut Thread, used_as: Use, origin: Origin) {
        self.checker.report(thread, Problem::undefined(used_as, 8), None, origin);
    }

    /// These registers decide which bytes an instruction touches, and one has undefined bits.
    pub fn undefined_address(&self, thread: &mut Thread, cells: Cells) {
        self.report_use(thread, Use::Address, registers::origin_of(thread, cells));
        registers::define(thread, cells);
    }

    /// Then no shadow changes. That is how it usually is with a gather, a masked move or an access to a string of bits.
    fn touches_only_defined(&self, thread: &Thread, described: &Described) -> bool {
        let (instruction, shadow) = (&described.instruction, self.checker.state.shadow);
        let mut is_defined = (registers::undefined_cells(thread) & (instruction.reads | instruction.writes)).is_empty();
        for index in 0..if is_defined { instruction.accesses().len() } else { 0 } {
            described.for_each_piece(index, thread, &mut |piece| {
                is_defined &= shadow.first_unlike(piece.address, piece.size, DEFINED).is_none();
            });
        }
        is_defined
    }

    /// Follows the current instruction in Rust.
    pub fn evaluate(&mut self, thread: &mut Thread) {
        let Some(described) = thread.instruction_at(thread.pc()) else { return };
        let accesses = described.instruction.accesses();
        let is_checked = accesses.iter().all(|access| access.shape == Shape::Plain && access.size <= 64);
        if !is_checked && self.touches_only_defined(thread, &described) {
            return;
        }
        let mut stopped = Evaluation { worker: self, thread, described: &described, is_checked };
        if stopped.worker.checker.tracks_values {
            return vakt_definedness::evaluate(&MACHINE, &described.instruction, &described.flow, &mut stopped);
        }
        for index in 0..accesses.len() {
            stopped.for_each_piece(index as u8, true, |this, piece, _| {
                this.worker.checker.state.define_if_allowed(piece.address..piece.address + piece.size);
            });
        }
    }

    /// A block copy or fill is about to run.
    pub fn repeat(&mut self, thread: &mut Thread) {
        let Some(described) = thread.instruction_at(thread.pc()) else { return };
        let (instruction, checker) = (&described.instruction, self.checker);
        let mut pieces = [None; 2];
        for (index, piece) in pieces.iter_mut().enumerate().take(instruction.accesses().len()) {
            described.for_each_piece(index, thread, &mut |found| *piece = Some(found));
        }
        let live_from = thread.sp().wrapping_sub(MACHINE.red_zone.into());
        match pieces {
            // A copy onto its own source repeats the first bytes.
            [Some(from), Some(to)] if (1..to.size).contains(&to.address.wrapping_sub(from.address)) => {
                checker.copy(thread, to.address, from.address, to.address - from.address, live_from);
                let rest = to.address + (to.address - from.address);
                checker.store_defined(thread, rest, (to.address + to.size).saturating_sub(rest), live_from);
            }
            [Some(from), Some(to)] => checker.copy(thread, to.address, from.address, to.size, live_from),
            [Some(to), None] => {
                let access = &instruction.accesses()[0];
                let source = instruction.reads & MACHINE.general & !access.address_cells;
                let first = source.indexes().next().map(|cell| thread.slot(MACHINE.cells[cell].start));
                let bits = first.unwrap_or(0).to_le_bytes();
                checker.store_pattern(thread, to, &bits[..access.size.into()], registers::origin_of(thread, source));
            }
            _ => {}
        }
    }
}

impl crate::Memcheck {
    /// Checks a range that is filled with copies of a value which has these undefined bits.
    pub fn store_pattern(&self, thread: &mut Thread, to: Piece, bits: &[u8], origin: Origin) {
        self.store_defined(thread, to.address, to.size, thread.sp().wrapping_sub(MACHINE.red_zone.into()));
        if bits.iter().any(|&bits| bits != DEFINED) {
            let range = self.range_of(Touch::new(Op::Write, to.address, to.size));
            range.zip(bits.iter().cycle()).for_each(|(address, &bits)| self.state.set_bits(address, bits, origin));
        }
    }
}

struct Evaluation<'a> {
    worker: &'a mut Worker,
    thread: &'a mut Thread,
    described: &'a Described,
    /// Translated code has reported what was wrong with the accesses.
    is_checked: bool,
}

impl Evaluation<'_> {
    fn for_each_piece(&mut self, index: u8, reports: bool, mut visit: impl FnMut(&mut Self, Piece, Verdict)) {
        let mut pieces = std::mem::take(&mut self.worker.pieces);
        self.described.for_each_piece(index.into(), self.thread, &mut |piece| pieces.push(piece));
        let access = &self.described.instruction.accesses()[usize::from(index)];
        for piece in pieces.drain(..).filter(|piece| piece.address.checked_add(piece.size).is_some()) {
            let part = Part { whole: piece.size as u16, ..Part::of(access, 0, u8::MAX) };
            let verdict = self.worker.judge(self.thread, piece.address, part);
            if reports && !self.is_checked {
                self.worker.announce(self.thread, piece.address, part, verdict);
            }
            visit(self, piece, verdict);
        }
        self.worker.pieces = pieces;
    }
}

impl Stopped for Evaluation<'_> {
    fn registers(&self) -> &dyn RegisterFile {
        self.thread
    }

    fn slots(&mut self) -> &mut [u8] {
        self.thread.slots()
    }

    fn load(&mut self, access: u8, value: &mut [u8], shadow: &mut [u8]) {
        let is_trusted = self.worker.checker.functions.reads_past_strings(&self.described.instruction);
        self.for_each_piece(access, !is_trusted, |this, piece, verdict| {
            let bytes = usize::from(piece.offset)..usize::from(piece.offset) + piece.size as usize;
            shadow[bytes.clone()].fill(DEFINED);
            // If this faults, so will the instruction.
            if this.thread.memory().read(piece.address, &mut value[bytes.clone()]).is_ok() && !is_trusted {
                this.worker.load_bits(this.thread, piece.address, &mut shadow[bytes], verdict);
            }
        });
    }

    fn store(&mut self, access: u8, shadow: &[u8]) {
        let is_write = self.described.instruction.accesses()[usize::from(access)].kind == AccessKind::Write;
        self.for_each_piece(access, is_write, |this, piece, verdict| {
            let origin = Origin(this.thread.slot(CURRENT_ORIGIN));
            let bytes = (piece.address..).zip(&shadow[piece.offset.into()..][..piece.size as usize]);
            for (address, &bits) in bytes.filter(|_| verdict != Verdict::Dangling) {
                this.worker.checker.state.set_bits(address, bits, origin);
            }
        });
    }

    fn decide(&mut self) {
        self.worker.decide(self.thread, crate::instrument::use_in(&self.described.instruction));
    }
}
