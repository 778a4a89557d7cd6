//! What is known of an unoptimised function before it runs.

use crate::Frame;
use crate::lifetimes::Method;
use crate::linear;
use crate::liveness::{Liveness, Step};
use crate::locals::{Locals, extent, is_in_scope, may_hold_pointer, overlap};
use crate::spills;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Process};
use vakt_ir::flow::Flow;
use vakt_ir::idiom::FrameIdioms;
use vakt_ir::{Access, AccessKind, Anchor, Code, Instruction, Place, Pointer, Value};
use vakt_symbols::{FunctionFrame, Language, Local, Module};

/// Arrays are aligned to at most this, so no more padding follows one.
const LARGEST_PADDING: i64 = 16;

pub struct Function {
    pub locals: Arc<Locals>,
    /// Some variable's place or size is known only at run time.
    pub has_dynamic_locals: bool,
    /// Clang adds constants of the source's to a local's offset, so an offset may lie outside its variable.
    pub folds_offsets: bool,
    /// It is C++, so what it calls may be a method that is followed.
    pub is_cxx: bool,
    /// See [`destroys_parts`](crate::lifetimes::destroys_parts).
    pub destroys_parts: bool,
    /// It is such a method itself, with this number.
    pub method: Option<(u64, Arc<Method>)>,
    pub idioms: FrameIdioms,
    pub frame: Frame,
    pub liveness: Liveness,
    /// The bytes of the frame that it touches at constant offsets, the linkage first.
    touched: Vec<Range<i64>>,
    /// See [`spills::of_addresses`].
    spilled_addresses: Vec<i32>,
    /// Its instructions and their flows, if the back end has restated them.
    restated: &'static [Instruction],
    flows: Vec<Flow>,
}

pub fn decode(process: &Process, code: Range<u64>) -> Vec<(Instruction, Flow)> {
    let mut instructions = Vec::new();
    process.describe_code(code, &mut |instruction, flow| instructions.push((*instruction, flow.clone())));
    instructions
}

impl Function {
    pub fn new(process: &Process, module: &Arc<Module>, code: Range<u64>, described: FunctionFrame) -> Self {
        let mut instructions = decode(process, code.clone());
        let idioms =
            vakt_host::idioms::of_frame(&mut instructions, module.file_bytes_at(code.start).unwrap_or_default());
        let (mut addressed, mut touched) = (Vec::new(), vec![idioms.linkage.clone()]);
        let mut frame = Frame::new(code.clone());
        for (instruction, flow) in &instructions {
            frame.study(instruction);
            let addresses = linear::results(flow).filter(|(_, sum)| sum.is_in_frame());
            addressed.extend(addresses.map(|(_, sum)| sum.constant));
            for access in instruction.accesses() {
                match access.anchor {
                    Anchor::Frame(offset) => touched.push(offset.into()..i64::from(offset) + i64::from(access.size)),
                    _ if (access.address_cells & linear::frame_cell()).is_empty() => {}
                    _ => addressed.push(access.displacement),
                }
            }
        }
        addressed.sort_unstable();
        let locals =
            Arc::new(Locals { module: module.clone(), code, list: described.locals, addressed, are_optimised: false });
        frame.escaping = locals.escaping().map(extent).collect();
        let spilled_addresses =
            if described.is_clang { spills::of_addresses(&instructions, &locals) } else { Vec::new() };
        let steps: Vec<_> = instructions.iter().map(|(instruction, flow)| Step::new(instruction, flow)).collect();
        let (restated, flows): (Vec<_>, _) = instructions.into_iter().filter(|_| idioms.base.is_some()).unzip();
        Self {
            // A function is never forgotten.
            restated: restated.leak(),
            flows,
            locals,
            has_dynamic_locals: described.has_dynamic_locals,
            folds_offsets: described.is_clang,
            is_cxx: described.language == Language::Cpp,
            destroys_parts: false,
            method: None,
            idioms,
            frame,
            liveness: Liveness::new(&steps),
            touched,
            spilled_addresses,
        }
    }

    /// These instructions as the back end has restated them, as far as they follow each other, and the first one's flow.
    pub fn restated(&self, instructions: &[Instruction]) -> Option<(&'static [Instruction], &Flow)> {
        let first = self.restated.binary_search_by_key(&instructions[0].pc, |it| it.pc).ok()?;
        let length = self.restated[first..].iter().zip(instructions).take_while(|(own, it)| own.pc == it.pc).count();
        Some((&self.restated[first..first + length], &self.flows[first]))
    }

    /// The register and the displacement that give this offset in the frame.
    fn place_of(&self, offset: i64) -> (Pointer, i32) {
        let (register, above) = self.idioms.base.unwrap_or((MACHINE.frame_pointer, 0));
        (Pointer::Register(register), offset as i32 + above)
    }

    pub fn address_of(&self, code: &mut Code, offset: i64) -> Value {
        let (base, displacement) = self.place_of(offset);
        code.address(base, displacement)
    }

    pub fn word_at(&self, offset: i64) -> Place {
        let (base, displacement) = self.place_of(offset);
        Place::Memory(base, displacement)
    }

    pub fn this(&self) -> Option<&Local> {
        self.locals.list.iter().find(|local| local.name == "this" && local.scope.is_empty())
    }

    pub fn reloads_address(&self, access: &Access) -> bool {
        matches!(access.anchor, Anchor::Frame(offset) if self.spilled_addresses.contains(&offset))
    }

    pub fn saves_registers(&self) -> bool {
        self.idioms.linkage.start < 0
    }

    /// The array of which an access at a constant offset would be an element, if it lies past the array where no
    /// variable can: in padding, the canary or the saved registers.
    pub fn array_overrun_by(&self, access: &Access, offset: i64, pc: u64) -> Option<usize> {
        let (locals, size) = (&self.locals, u64::from(access.size));
        let bytes = offset..offset + size as i64;
        let (index, array) = locals.list.iter().enumerate().find(|(_, local)| {
            local.ty.element().is_some_and(|element| element.size == Some(size))
                && (0..LARGEST_PADDING).contains(&(offset - extent(local).end))
                && ((offset - local.offset) as u64).is_multiple_of(size)
                && is_in_scope(local, pc)
                && !locals.is_named(&(extent(local).end..bytes.end))
        })?;
        let canary = self.idioms.canary.map_or(0..0, |start| start..start + 8);
        if overlap(&bytes, &self.idioms.linkage) || overlap(&bytes, &canary) {
            // `__builtin_frame_address` reads the saved frame pointer.
            let is_frame_pointer = self.place_of(offset).1 == 0;
            let may_walk = access.kind == AccessKind::Read && is_frame_pointer && may_hold_pointer(&array.ty);
            return (!may_walk && !self.idioms.bookkeeping.contains(&pc)).then_some(index);
        }
        // A frame is filled from the top down, so an unnamed temporary there would have something right above it.
        let gap = extent(array).end..bytes.end + size as i64;
        // Where arrays are not aligned away from the top, GCC's temporary there is told by being touched again.
        let is_alone = self.touched.iter().filter(|other| overlap(other, &bytes)).count() == 1;
        let skips_linkage = self.idioms.base.is_some() && !self.folds_offsets && is_alone;
        let mut others = self.touched.iter().skip(skips_linkage.into());
        let is_supported = others.any(|other| other.start < gap.end && bytes.end < other.end);
        (!locals.is_named(&gap) && !is_supported && !locals.is_addressed_within(gap)).then_some(index)
    }
}
