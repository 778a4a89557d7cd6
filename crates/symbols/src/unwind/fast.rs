//! Unwinding that is cheap enough for every `malloc` and `free`.

use gimli::{CfaRule, Encoding, Expression, Operation, RegisterRule};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use vakt_abi::frames::{ABOVE_FRAME_POINTER, LINK_REGISTER, return_address_offset, without_signature};

use super::LOWEST_CODE;
use super::cfi::{self, Description, Row};
use super::full::{self, CallFrame, is_frame_pointer};
use super::registers::{FP, RETURN_ADDRESS, Registers, SP};
use crate::Modules;
use crate::dwarf::Reader;
use crate::expression::Memory;

/// There are more slots once a thread has met more rules.
const SLOTS: RangeInclusive<usize> = 512..=32 << 10;
/// Past this many rules a thread starts afresh, which bounds its memory to about two megabytes.
const MAX_RULES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// CFA = sp + offset.
    FromSp,
    /// CFA = fp + offset.
    FromFp,
    /// CFA = [fp + offset] and the caller's fp is at [fp], as GCC arranges when it realigns the stack.
    Realigned,
    /// CFA = sp + offset, and the return address is still in the link register.
    InLink,
    /// There is no description, so the frame pointer must do.
    Undescribed,
    Outermost,
    SignalReturn,
    /// Needs the full interpreter.
    Other,
}

/// The return address is always at its [usual place](return_address_offset).
#[derive(Clone, Copy, Debug)]
struct Rule {
    offset: i32,
    /// Where the caller's fp is, from the CFA; 0 if it is still in the register.
    saved_fp: i16,
    kind: Kind,
}

impl Rule {
    const fn plain(kind: Kind) -> Self {
        Self { offset: 0, saved_fp: 0, kind }
    }

    fn at(modules: &Modules, address: u64) -> Self {
        let module = modules.find(address).filter(|module| module.is_loaded());
        match module.as_ref().map(|module| cfi::describe(module, address)) {
            Some(Description::Row(row)) => Self::from_row(&row).unwrap_or(Self::plain(Kind::Other)),
            Some(Description::SignalReturn) => Self::plain(Kind::SignalReturn),
            Some(Description::Missing) | None => Self::plain(Kind::Undescribed),
        }
    }

    fn from_row(row: &Row) -> Option<Self> {
        let return_address = match row.rule(RETURN_ADDRESS) {
            None | Some(RegisterRule::SameValue) if LINK_REGISTER.is_some() => {
                let &CfaRule::RegisterAndOffset { register: SP, offset } = row.cfa() else { return None };
                let keeps_fp = matches!(row.rule(FP), None | Some(RegisterRule::SameValue));
                return keeps_fp.then_some(Self { offset: offset.try_into().ok()?, ..Self::plain(Kind::InLink) });
            }
            None | Some(RegisterRule::Undefined) => return Some(Self::plain(Kind::Outermost)),
            Some(RegisterRule::Offset(offset)) if !row.is_signal_frame && row.rule(SP).is_none() => offset,
            Some(_) => return None,
        };
        let (kind, offset, saved_fp) = match (row.cfa(), row.rule(FP)) {
            (&CfaRule::RegisterAndOffset { register: base @ (SP | FP), offset }, fp) => {
                let saved_fp = match fp {
                    None | Some(RegisterRule::SameValue) => 0,
                    Some(RegisterRule::Offset(saved @ ..0)) => saved,
                    Some(_) => return None,
                };
                (if base == SP { Kind::FromSp } else { Kind::FromFp }, offset, saved_fp)
            }
            (CfaRule::Expression(cfa), Some(RegisterRule::Expression(fp))) => {
                let (offset, true) = relative_to_fp(row.expression(cfa), row.encoding)? else { return None };
                let (0, false) = relative_to_fp(row.expression(&fp), row.encoding)? else { return None };
                (Kind::Realigned, offset, 0)
            }
            _ => return None,
        };
        let rule = Self { kind, offset: offset.try_into().ok()?, saved_fp: saved_fp.try_into().ok()? };
        (return_address == return_address_offset(saved_fp)).then_some(rule)
    }
}

/// Matches `fp + offset`, and tells whether that address is then read.
fn relative_to_fp(expression: Expression<Reader>, encoding: Encoding) -> Option<(i64, bool)> {
    let mut operations = expression.operations(encoding);
    let Operation::RegisterOffset { register: FP, offset, .. } = operations.next().ok()?? else { return None };
    match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) => Some((offset, false)),
        (Some(Operation::Deref { size: 8, .. }), None) => Some((offset, true)),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Slot {
    /// One past the address that the rule is for, which is the return address itself for all but the first frame.
    key: u64,
    rule: Rule,
}

/// True of the one key that it could match: no module lies at the last address.
const EMPTY: Slot = Slot { key: 0, rule: Rule::plain(Kind::Undescribed) };

/// Something that a stack trace depended on. From the same `pc` and `sp`, the same values give the same trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The word of the stack at this address.
    Word(u64),
    /// The frame pointer that the walk started with.
    FramePointer,
    /// That no module describes the code at this address.
    Undescribed(u64),
    /// More than can be listed.
    Other,
}

/// One thread's means of taking stack traces. It belongs with one [`Modules`], and starts at 8 KB.
pub struct Unwinder {
    slots: Vec<Slot>,
    /// Every rule met so far, so that two addresses which share a slot cost little.
    rules: FxHashMap<u64, Rule>,
    generation: u64,
    /// For the next walk.
    link: u64,
}

impl Default for Unwinder {
    fn default() -> Self {
        Self::new()
    }
}

impl Unwinder {
    pub fn new() -> Self {
        Self { slots: vec![EMPTY; *SLOTS.start()], rules: FxHashMap::default(), generation: 0, link: 0 }
    }

    /// Gives the next walk the link register, on a processor that has one. A function that has not saved it returns there.
    #[inline(always)]
    pub fn with_link(&mut self, link: u64) -> &mut Self {
        if LINK_REGISTER.is_some() {
            self.link = link;
        }
        self
    }

    /// Writes `pc` and then the return addresses into `stack`, and returns how many there are.
    ///
    /// `pc` is an instruction that has not run yet, such as a function's first. `read` fetches eight bytes of stack,
    /// and must refuse what it cannot read safely, since a corrupt stack leads anywhere. Each entry after the first is
    /// one past a byte of its instruction, across signal frames too: see [`code_addresses`](crate::code_addresses).
    #[inline]
    pub fn unwind(
        &mut self,
        modules: &Modules,
        start: (u64, u64, u64),
        read: impl FnMut(u64) -> Option<u64>,
        stack: &mut [u64],
    ) -> usize {
        self.walk(modules, start, read, stack, |_| false, |_| {})
    }

    /// Like [`unwind`](Self::unwind), and tells `note` all that the outcome depended on, so that it can be remembered.
    #[inline]
    pub fn unwind_noting(
        &mut self,
        modules: &Modules,
        start: (u64, u64, u64),
        read: impl FnMut(u64) -> Option<u64>,
        stack: &mut [u64],
        note: impl FnMut(Basis),
    ) -> usize {
        self.walk(modules, start, read, stack, |_| false, note)
    }

    /// An instruction of the function whose frame holds `address`, and that frame's canonical frame address.
    pub fn frame_holding(
        &mut self,
        modules: &Modules,
        start: (u64, u64, u64),
        read: impl FnMut(u64) -> Option<u64>,
        address: u64,
    ) -> Option<(u64, u64)> {
        let (mut stack, mut last) = ([0; 32], 0);
        let is_last = |cfa| {
            last = cfa;
            address < cfa
        };
        let depth = self.walk(modules, start, read, &mut stack, is_last, |_| {});
        (address < last).then(|| (stack[depth - 1] - u64::from(depth > 1), last))
    }

    /// Stops at the frame whose canonical frame address `is_last`.
    #[inline(always)]
    fn walk(
        &mut self,
        modules: &Modules,
        (pc, mut sp, mut fp): (u64, u64, u64),
        mut read: impl FnMut(u64) -> Option<u64>,
        stack: &mut [u64],
        mut is_last: impl FnMut(u64) -> bool,
        mut note: impl FnMut(Basis),
    ) -> usize {
        if self.generation != modules.generation() {
            self.forget(modules);
        }
        let Some(first) = stack.first_mut() else { return 0 };
        *first = pc;
        let mut key = pc.wrapping_add(1);
        // The depth of the latest frame that was stopped by something other than a call.
        let mut stopped = 0;
        let mut fp_source = Basis::FramePointer;
        // It is known only in a frame that was stopped, and is 0 in the others.
        let mut next_link = if LINK_REGISTER.is_some() { std::mem::take(&mut self.link) } else { 0 };
        for depth in 1..stack.len() {
            let rule = self.rule(modules, key);
            let (offset, link) = (i64::from(rule.offset), std::mem::take(&mut next_link));
            match rule.kind {
                Kind::FromSp | Kind::InLink | Kind::Outermost | Kind::SignalReturn | Kind::Other => {}
                Kind::FromFp => note(fp_source),
                Kind::Realigned => {
                    [fp_source, Basis::Word(fp.wrapping_add_signed(offset))].into_iter().for_each(&mut note)
                }
                Kind::Undescribed => {
                    [fp_source, Basis::Undescribed(key.wrapping_sub(1))].into_iter().for_each(&mut note)
                }
            }
            let (cfa, saved_fp) = if rule.kind == Kind::FromSp || rule.kind == Kind::FromFp {
                let cfa = if rule.kind == Kind::FromSp { sp } else { fp }.wrapping_add_signed(offset);
                (cfa, (rule.saved_fp != 0).then_some(cfa.wrapping_add_signed(rule.saved_fp.into())))
            } else {
                match rule.kind {
                    Kind::Outermost => return depth,
                    Kind::InLink if LINK_REGISTER.is_some() => {
                        (key, sp) = (without_signature(link), sp.wrapping_add_signed(offset));
                        if is_last(sp) || key < LOWEST_CODE {
                            return depth;
                        }
                        stack[depth] = key;
                        continue;
                    }
                    Kind::Realigned => (read(fp.wrapping_add_signed(offset)).unwrap_or(0), Some(fp)),
                    Kind::Undescribed if stopped + 1 != depth => {
                        (if is_frame_pointer(fp, sp) { fp.wrapping_add(ABOVE_FRAME_POINTER) } else { 0 }, Some(fp))
                    }
                    _ => {
                        note(Basis::Other);
                        let is_call = stopped + 1 != depth;
                        let Some(caller) = slow_step(modules, (key, sp, fp), link, is_call, &mut read) else {
                            return depth;
                        };
                        if rule.kind == Kind::SignalReturn && is_call {
                            // No call precedes the code that a handler returns to.
                            stack[depth - 1] = key.wrapping_add(1);
                        }
                        if !caller.is_return_address {
                            stopped = depth;
                            next_link = caller.registers.link().unwrap_or(0);
                        }
                        key = caller.code_address().wrapping_add(1);
                        (sp, fp) = (caller.registers.sp().unwrap_or(0), caller.registers.fp().unwrap_or(0));
                        stack[depth] = key;
                        continue;
                    }
                }
            };
            if cfa <= sp || is_last(cfa) {
                return depth;
            }
            let place = cfa.wrapping_add_signed(return_address_offset(rule.saved_fp.into()));
            note(Basis::Word(place));
            let Some(return_address @ LOWEST_CODE..) = read(place).map(without_signature) else { return depth };
            if let Some(address) = saved_fp {
                (fp, fp_source) = (read(address).unwrap_or(0), Basis::Word(address));
            }
            (key, sp) = (return_address, cfa);
            stack[depth] = key;
        }
        stack.len()
    }

    #[inline]
    fn rule(&mut self, modules: &Modules, key: u64) -> Rule {
        let slot = self.slots[self.index_of(key)];
        if slot.key == key { slot.rule } else { self.fill(modules, key) }
    }

    #[inline]
    fn index_of(&self, key: u64) -> usize {
        (key ^ key >> 9) as usize & (self.slots.len() - 1)
    }

    #[cold]
    fn fill(&mut self, modules: &Modules, key: u64) -> Rule {
        if self.rules.len() >= MAX_RULES {
            self.rules.clear();
        }
        if 2 * self.rules.len() > self.slots.len() && self.slots.len() < *SLOTS.end() {
            self.slots = vec![EMPTY; 4 * self.slots.len()];
        }
        let rule = *self.rules.entry(key).or_insert_with(|| Rule::at(modules, key.wrapping_sub(1)));
        let index = self.index_of(key);
        self.slots[index] = Slot { key, rule };
        rule
    }

    #[cold]
    fn forget(&mut self, modules: &Modules) {
        self.generation = modules.generation();
        self.slots.fill(EMPTY);
        self.rules.clear();
    }
}

#[cold]
fn slow_step(
    modules: &Modules,
    (key, sp, fp): (u64, u64, u64),
    link: u64,
    is_call: bool,
    read: Memory,
) -> Option<CallFrame> {
    let pc = key.wrapping_sub(u64::from(!is_call));
    let mut frame = CallFrame { pc, is_return_address: is_call, registers: Registers::from_sp_fp(sp, fp), cfa: None };
    LINK_REGISTER.inspect(|&number| frame.registers.set(gimli::Register(number), Some(link).filter(|_| !is_call)));
    full::step(modules, &mut frame, read)
}
