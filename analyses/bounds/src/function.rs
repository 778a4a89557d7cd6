//! What is known of a covered function before it runs.

use crate::Frame;
use crate::linear::{self, frame_cell};
use crate::liveness::{Liveness, Step};
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::Process;
use vakt_ir::{Anchor, StackChange};
use vakt_symbols::{Local, Module, PlainFunction, Type, TypeKind};

/// Arrays are aligned to at most this, so no more padding follows one.
const LARGEST_PADDING: i64 = 16;

pub struct Function {
    pub module: Arc<Module>,
    pub range: Range<u64>,
    pub plain: PlainFunction,
    /// It saves registers below its frame pointer.
    pub saves_registers: bool,
    pub frame: Frame,
    pub liveness: Liveness,
    /// The offsets of which it takes the address, in order.
    addressed: Vec<i64>,
    /// The bytes of the frame that it touches at constant offsets.
    touched: Vec<Range<i64>>,
}

pub fn extent(local: &Local) -> Range<i64> {
    local.offset..local.offset + local.size as i64
}

pub fn is_aggregate(ty: &Type) -> bool {
    matches!(ty.kind, TypeKind::Array { .. } | TypeKind::Record(_))
}

pub fn may_hold_pointer(ty: &Type) -> bool {
    match &ty.kind {
        TypeKind::Scalar(_) | TypeKind::Enumeration(_) => false,
        TypeKind::Array { element, .. } => may_hold_pointer(element),
        _ => true,
    }
}

pub fn is_in_scope(local: &Local, pc: u64) -> bool {
    local.scope.is_empty() || local.scope.iter().any(|range| range.contains(&pc))
}

impl Function {
    pub fn new(process: &Process, module: &Arc<Module>, range: Range<u64>) -> Option<Self> {
        let plain = module.plain_function(range.start)?;
        let (mut addressed, mut touched, mut pushes, mut in_prologue) = (Vec::new(), Vec::new(), 0, true);
        let (mut steps, mut frame) = (Vec::new(), Frame::new(range.clone()));
        process.describe_code(range.clone(), &mut |instruction, flow| {
            frame.study(instruction);
            steps.push(Step::new(instruction, flow));
            in_prologue &= matches!(instruction.stack, StackChange::None | StackChange::By(-8))
                && instruction.accesses().iter().all(|access| access.anchor == Anchor::Stack(-8));
            pushes += usize::from(in_prologue && instruction.stack != StackChange::None);
            let addresses = linear::results(flow).filter(|(_, sum)| !(sum.cells & frame_cell()).is_empty());
            addressed.extend(addresses.map(|(_, sum)| sum.constant));
            for access in instruction.accesses() {
                match access.anchor {
                    Anchor::Frame(offset) => touched.push(offset.into()..i64::from(offset) + i64::from(access.size)),
                    _ if (access.address_cells & frame_cell()).is_empty() => {}
                    _ => addressed.push(access.displacement),
                }
            }
        });
        addressed.sort_unstable();
        // The frame pointer and the registers that were saved.
        touched.push(8 - 8 * pushes as i64..8);
        let mut function = Self {
            module: module.clone(),
            range,
            plain,
            saves_registers: pushes > 1,
            frame,
            liveness: Liveness::new(&steps),
            addressed,
            touched,
        };
        function.frame.escaping = function.escaping().map(extent).collect();
        Some(function)
    }

    fn is_addressed_within(&self, range: Range<i64>) -> bool {
        self.addressed.get(self.addressed.partition_point(|&at| at < range.start)).is_some_and(|&at| at < range.end)
    }

    /// The locals that a pointer can be kept to.
    pub fn escaping(&self) -> impl Iterator<Item = &Local> {
        self.plain.locals.iter().filter(|local| self.is_addressed_within(extent(local)))
    }

    /// The index of the local at this offset, unless several in scope share it.
    pub fn local_at(&self, offset: i64, pc: u64) -> Option<usize> {
        let locals = self.plain.locals.iter().enumerate();
        let mut found = locals.filter(|(_, local)| extent(local).contains(&offset) && is_in_scope(local, pc));
        found.next().filter(|_| found.next().is_none()).map(|(index, _)| index)
    }

    /// The array of which these bytes would be an element, if they lie in the padding after it.
    ///
    /// A frame is filled from the top down, so an unnamed temporary there would have something right above it.
    pub fn array_before_padding(&self, offset: i64, size: u64, pc: u64) -> Option<usize> {
        let (locals, end) = (&self.plain.locals, offset + size as i64);
        let index = locals.iter().position(|local| {
            let is_element = local.ty.element().is_some_and(|element| element.size == Some(size));
            is_element
                && (0..LARGEST_PADDING).contains(&(offset - extent(local).end))
                && ((offset - local.offset) as u64).is_multiple_of(size)
                && is_in_scope(local, pc)
        })?;
        let gap = extent(&locals[index]).end..end + size as i64;
        let is_named = locals.iter().map(extent).any(|other| other.start < gap.end && gap.start < other.end);
        let is_supported = self.touched.iter().any(|other| other.start < gap.end && end < other.end);
        (!is_named && !is_supported && !self.is_addressed_within(gap)).then_some(index)
    }
}
