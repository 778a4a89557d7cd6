//! What is to be done at one instruction of an optimised function.

use super::origins::{Base, Listing, Origin, Registers, Step};
use super::rooms::Room;
use super::sum::{Source, Sum};
use crate::linear::Linear;
use vakt_engine::MACHINE;
use vakt_ir::flow::Effect;
use vakt_ir::{Access, AccessKind, Anchor, Control, Instruction, Shape, StackChange};

pub struct Plan {
    pub base: Option<Base>,
    /// What the pointer that the instruction comes by is called, and the access that loads it.
    pub source: Source,
    pub load: Option<u8>,
    /// For each access.
    pub checks: [Option<Check>; 2],
    pub handing: Option<Handing>,
    pub rooms: Vec<(Source, RoomStep)>,
}

#[derive(Clone, Copy)]
pub enum Check {
    /// Against the tag of one of these roots.
    Roots(Sum),
    /// The address began in a variable, and has moved since. A subscript adds the index itself, to a constant.
    Stray { origin: Origin, is_subscript: bool },
}

/// Pointers that leave the function's registers.
pub enum Handing {
    /// To a call, or to a jump to another function.
    Arguments(Vec<Origin>),
    Result(Origin),
    /// By the access with this number. `spill` is its place in the frame, or the lowest there is, if it may be one.
    Store {
        number: u8,
        origin: Origin,
        pointer: Linear,
        spill: Option<i64>,
    },
}

#[derive(Clone, Copy)]
pub enum RoomStep {
    /// The size in this register is about to be rounded.
    Round(u16),
    Make(Room),
    Ask {
        is_last_chance: bool,
    },
}

fn check(access: &Access, registers: &Registers) -> Option<Check> {
    // A vector load may begin past the end, if it stays within the page.
    (access.shape == Shape::Plain && (access.kind != AccessKind::Read || access.size <= 8)).then_some(())?;
    let origin = registers.address(access);
    if origin.is_moved() {
        // Collectors walk over whole frames and sections, a word at a time.
        let may_be_scan = access.kind == AccessKind::Read && access.size == 8 && access.scaled_cells.is_empty();
        return (!may_be_scan).then(|| Check::Stray { origin, is_subscript: registers.is_subscript(access) });
    }
    let may_be_probe = access.anchor == Anchor::StackIndexed && access.kind == AccessKind::Modify && access.size == 8;
    // Nearly every pointer that is loaded has its members read, and few of those reads are wrong.
    let sum = origin.sum();
    let sum = if sum.added.is_some() { Sum { sources: [None; 2], ..sum } } else { sum };
    (sum.has_root() && !may_be_probe).then_some(Check::Roots(sum))
}

fn may_have_tag(origin: Origin) -> bool {
    match origin {
        Origin::Terms(sum) => sum.has_root(),
        Origin::Constant(value) => Origin::is_address(value),
        _ => !matches!(origin, Origin::Unknown | Origin::Unreached),
    }
}

fn store(step: &Step, registers: &Registers) -> Option<Handing> {
    let (number, value) = step.flow.effects().iter().find_map(|effect| match *effect {
        Effect::Store { access, offset: 0, value } => Some((access, value)),
        _ => None,
    })?;
    let (access, pointer) = (&step.instruction.accesses()[usize::from(number)], Linear::of(step.flow, value));
    let origin = registers.value(step, value);
    let is_known =
        !pointer.has_other && pointer.cells.0.count_ones() <= 1 && pointer.loaded.is_none_or(|it| it == number);
    // What is pushed and not saved is an argument.
    let spill = (registers.may_be_spill(access) && step.instruction.stack == StackChange::None)
        .then(|| if let Origin::Frame { offset, .. } = registers.address(access) { offset } else { i64::MIN });
    (access.size == 8 && access.shape == Shape::Plain && is_known && may_have_tag(origin)).then_some(Handing::Store {
        number,
        origin,
        pointer,
        spill,
    })
}

fn handing(listing: &Listing, step: &Step, registers: &Registers) -> Option<Handing> {
    let leaves = |target| listing.code.binary_search_by_key(&target, |it| it.0.pc).is_err();
    let arguments = || Handing::Arguments(MACHINE.arguments.iter().map(|&it| registers.get(it)).collect());
    match step.instruction.control {
        Control::Call(_) => Some(arguments()),
        Control::Jump(target) if registers.depth() == Some(0) && target.is_none_or(leaves) => Some(arguments()),
        Control::Return => {
            let result = registers.get(MACHINE.result);
            (may_have_tag(result) && !matches!(result, Origin::Frame { .. })).then_some(Handing::Result(result))
        }
        Control::Next => store(step, registers),
        _ => None,
    }
}

fn load(instruction: &Instruction) -> Option<u8> {
    let is_word = |it: &Access| it.size == 8 && it.kind != AccessKind::Write && it.shape == Shape::Plain;
    let number = instruction.accesses().iter().position(is_word).filter(|_| instruction.control == Control::Next)?;
    Some(number as u8)
}

impl Plan {
    pub fn new(listing: &Listing, index: usize, registers: &Registers) -> Self {
        let (step, base) = (listing.step(index), registers.base());
        let checks = [0, 1].map(|number| check(step.instruction.accesses().get(number)?, registers));
        let handing = base.and_then(|_| handing(listing, &step, registers));
        Self { base, source: step.source, load: load(step.instruction), checks, handing, rooms: Vec::new() }
    }

    pub fn has_work(&self) -> bool {
        self.checks.iter().any(Option::is_some) || self.handing.is_some() || !self.rooms.is_empty()
    }

    fn origins(&self) -> impl Iterator<Item = Origin> {
        let checked = self.checks.into_iter().flatten().map(|check| match check {
            Check::Roots(sum) => Origin::Terms(sum),
            Check::Stray { origin, .. } => origin,
        });
        let handed = match &self.handing {
            Some(Handing::Arguments(origins)) => &origins[..],
            Some(Handing::Result(origin) | Handing::Store { origin, .. }) => std::slice::from_ref(origin),
            None => &[],
        };
        checked.chain(handed.iter().copied()).filter(|_| self.base.is_some())
    }

    pub fn sources_wanted(&self) -> impl Iterator<Item = Source> {
        self.origins().flat_map(|origin| origin.sum().sources())
    }

    pub fn needs_locals(&self) -> bool {
        self.origins().any(|origin| matches!(origin, Origin::Frame { .. }))
    }
}
