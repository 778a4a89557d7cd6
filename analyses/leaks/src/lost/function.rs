//! An unoptimised function's variables, and the instructions at which they end.
//!
//! All its `return` statements lead to one epilogue, which has the line of the closing brace. So each statement that
//! may be on its way out notes itself as the frame's *departure*, and any other statement takes that back. Closing code
//! (the epilogue, and the destructors at the end of a block) does neither.

use super::listing::{Listing, does_nothing, successors};
use super::{ELEMENT_PARAMETER, MOST_FLAGGED, Watch, watch_of_template};
use crate::WORD;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Process, Thread};
use vakt_ir::{Code, Control, Instruction, Pointer, StackChange, Value};
use vakt_symbols::{Build, CallFrame, Module, Scalar, Type, TypeKind};

/// A variable that is large enough for a pointer.
pub(super) struct Local {
    pub name: String,
    /// From the frame pointer.
    pub offsets: Range<i64>,
    /// The code of its block; empty if that is the whole function.
    scope: Vec<Range<u64>>,
    /// An instruction of the line that declares it.
    pub declared: Option<u64>,
    /// It is one word in an inner block that only the function's own stores change. Translated code then keeps a flag
    /// that says whether it lives, and need not call Rust at the end of its block.
    pub is_flagged: bool,
}

impl Local {
    pub fn is_in_scope(&self, pc: u64) -> bool {
        self.scope.is_empty() || self.scope.iter().any(|code| code.contains(&pc))
    }

    pub fn memory(&self, frame_pointer: u64) -> Range<u64> {
        frame_pointer.wrapping_add_signed(self.offsets.start)..frame_pointer.wrapping_add_signed(self.offsets.end)
    }

    #[inline]
    pub fn is_this(&self) -> bool {
        self.name == "this"
    }
}

/// What is to be done before an instruction, in this order.
#[derive(Default)]
pub(super) struct Actions {
    /// An inlined call ends a container's element, whose address is at this offset from the frame pointer.
    pub removes: Option<i32>,
    /// The flagged local that the previous instruction has set.
    pub begun: Option<usize>,
    /// The instruction is the frame's departure.
    pub departs: bool,
    /// The locals whose block the program may just have left.
    pub ended: Vec<usize>,
    /// Those of them that are flagged are here instead.
    pub ended_with_flags: Vec<usize>,
    /// The frame has no departure.
    pub stays: bool,
    pub begins_epilogue: bool,
    /// The flagged local that the instruction sets, if other ways lead to the next.
    pub begins: Option<usize>,
}

pub(super) struct Function {
    pub code: Range<u64>,
    pub locals: Vec<Local>,
    pub actions: FxHashMap<u64, Actions>,
    /// The size of its result, if that may hold a pointer.
    pub result_size: Option<u64>,
    /// Its result is an object, which it may build in its caller's frame.
    pub returns_object: bool,
    /// For a constructor, the size of the object.
    pub constructed_size: Option<u64>,
    /// The frame pointer that offsets are from is really this register plus this much.
    base: (u16, i32),
    /// Its instructions in those terms, if the back end has restated them.
    restated: Vec<Instruction>,
}

pub(super) fn may_hold_pointer(ty: &Type) -> bool {
    match &ty.kind {
        TypeKind::Scalar(Scalar::Float) => false,
        TypeKind::Array { element, .. } if matches!(element.kind, TypeKind::Scalar(_)) => may_hold_pointer(element),
        _ => ty.size.is_none_or(|size| size >= WORD),
    }
}

impl Function {
    /// `None` for optimised code, and for a function that moves its stack pointer by amounts known only at run time.
    pub fn study(process: &Process, module: &Arc<Module>, code: Range<u64>) -> Option<Self> {
        let plain = module.function_frame(code.start, false).ok().filter(|frame| frame.build == Build::Plain)?;
        let mut listing = Listing::new(process, module, code.clone(), &plain);
        // The size of a large frame may not fit in an instruction.
        let is_fixed = listing.idioms.base.is_some() && listing.idioms.rooms.is_empty();
        let varies =
            |it: &Instruction| it.stack == StackChange::Replaced || it.stack == StackChange::Adjusted && !is_fixed;
        if listing.instructions.iter().any(varies) {
            return None;
        }
        let mut closing: FxHashSet<u32> = listing.epilogues.iter().map(|&at| listing.lines[at]).chain([0]).collect();
        let destructors = listing.find_destructors(module, &plain.locals, &closing);
        closing.extend(destructors.into_iter().chain(listing.lines_that_resume_exits()));
        listing.clear_lines_of_stubs(&closing);

        let symbol = module.function_at(code.start)?;
        let name = String::from_utf8_lossy(symbol.name());
        let is_constructor = ["C1E", "C2E", "C1I", "C2I"].iter().any(|mark| name.contains(mark));
        let this = plain.locals.iter().find(|local| local.name == "this" && is_constructor);
        let functions = module.functions_in(&CallFrame::at(code.start), |_| None);
        let result = functions.into_iter().rfind(|function| function.is_active)?.returns;

        let locals =
            plain.locals.iter().filter(|local| !local.name.is_empty() && may_hold_pointer(&local.ty)).map(|local| {
                Local {
                    name: local.name.clone(),
                    offsets: local.offset..local.offset + local.size as i64,
                    scope: listing.without_gaps(&local.scope),
                    declared: listing
                        .within(&local.scope)
                        .find(|&(_, line)| Some(line) == local.line)
                        .map(|(it, _)| it.pc),
                    is_flagged: false,
                }
            });
        let mut function = Self {
            locals: locals.collect(),
            actions: FxHashMap::default(),
            result_size: result.as_ref().filter(|ty| may_hold_pointer(ty)).and_then(|ty| ty.size),
            returns_object: result.as_ref().is_some_and(|ty| ty.record().is_some()),
            constructed_size: this.and_then(|this| module.resolve(this.ty.target()?)?.size),
            base: listing.idioms.base.unwrap_or((MACHINE.frame_pointer, 0)),
            restated: listing.idioms.base.map_or(Vec::new(), |_| listing.instructions.clone()),
            code,
        };
        listing.epilogues.iter().for_each(|&at| function.before(listing.instructions[at].pc).begins_epilogue = true);
        for parameter in plain.locals.iter().filter(|local| local.name == ELEMENT_PARAMETER) {
            let Some(pc) = listing.end_of_inlined_call(parameter) else { continue };
            let mut names = module.symbolize(pc).into_iter().filter(|it| it.inlined).filter_map(|it| it.linkage_name);
            if names.any(|name| watch_of_template(&name) == Some(Watch::RemovesElement)) {
                function.before(pc).removes = i32::try_from(parameter.offset).ok();
            }
        }
        if !function.locals.is_empty() {
            function.plan_departures(&listing, &closing, result.is_some());
            function.plan_flags(&listing);
            function.plan_ends_of_blocks(&listing);
        }
        Some(function)
    }

    fn before(&mut self, pc: u64) -> &mut Actions {
        self.actions.entry(pc).or_default()
    }

    fn plan_departures(&mut self, listing: &Listing, closing: &FxHashSet<u32>, has_result: bool) {
        let instructions = &listing.instructions;
        let is_closing = |at: usize| listing.lines.get(at).is_some_and(|line| closing.contains(line));
        let targets = listing.targets();
        let frame_pointer = MACHINE.cell_of(MACHINE.frame_pointer);
        let sets_frame_pointer = || instructions.iter().position(|it| !(it.writes & frame_pointer).is_empty());
        let Some(set_up) = listing.idioms.prologue.checked_sub(1).or_else(sets_frame_pointer) else { return };
        let on_last_line = |at: &usize| listing.epilogues.iter().any(|&it| listing.lines[it] == listing.lines[*at]);
        let sets_result = |at: usize| !(instructions[at].writes & MACHINE.cell_of(MACHINE.result)).is_empty();
        let epilogue_sets_result = (0..instructions.len()).filter(on_last_line).any(sets_result);
        let mut may_have_departed = true;
        for (at, it) in instructions.iter().enumerate().skip(set_up + 1) {
            let departs = match it.control {
                _ if at == set_up + 1 || is_closing(at) => false,
                Control::Jump(Some(target)) if target != it.next_pc() => true,
                // Such an instruction is there to give a `return` or a `continue` a line.
                _ if does_nothing(it) => true,
                Control::Branch(_) | Control::Jump(None) => false,
                _ if !has_result || !is_closing(at + 1) => false,
                // A `return` ends by putting its value where the closing code expects it.
                Control::Call(_) => !epilogue_sets_result,
                _ => !listing.assigns(it),
            };
            if departs {
                self.before(it.pc).departs = true;
            } else if at == set_up + 1 || !is_closing(at) && (may_have_departed || targets.contains(&it.pc)) {
                self.before(it.pc).stays = true;
            }
            may_have_departed = departs || is_closing(at);
        }
    }

    fn plan_ends_of_blocks(&mut self, listing: &Listing) {
        for number in 0..self.locals.len() {
            let local = &self.locals[number];
            let next = listing.within(&local.scope).flat_map(|(it, _)| successors(it));
            // Variables of different blocks may share their bytes.
            let is_outside = |&pc: &u64| !local.is_in_scope(pc) && !self.has_variable_at(pc, local.offsets.clone());
            let is_flagged = local.is_flagged;
            for outside in Vec::from_iter(next.filter(|pc| self.code.contains(pc)).filter(is_outside)) {
                let actions = self.before(outside);
                let ended = if is_flagged { &mut actions.ended_with_flags } else { &mut actions.ended };
                ended.extend((ended.last() != Some(&number)).then_some(number));
            }
        }
    }

    fn plan_flags(&mut self, listing: &Listing) {
        let (targets, stores) = (listing.targets(), listing.stores_to_private_words());
        for number in 0..self.locals.len().min(MOST_FLAGGED) {
            let local = &self.locals[number];
            let is_word = local.offsets.end - local.offsets.start == WORD as i64 && !local.scope.is_empty();
            let Some(stores) = stores.get(&local.offsets.start).filter(|_| is_word) else { continue };
            // A flag is set after the store, since code before it may run twice. Where other ways lead to what
            // follows, it is set before, which is right once the variable has had its first value.
            let is_alone = |store: &&Instruction| !targets.contains(&store.next_pc());
            let line = |pc| listing.within(&local.scope).find(|(it, _)| it.pc == pc).map(|(_, line)| line);
            let is_initialised = is_alone(&stores[0]) && local.declared.and_then(line) == line(stores[0].pc);
            if stores.iter().all(|store| local.is_in_scope(store.pc) && (is_initialised || is_alone(store))) {
                self.locals[number].is_flagged = true;
                for store in stores {
                    match is_alone(store) {
                        true => self.before(store.next_pc()).begun = Some(number),
                        false => self.before(store.pc).begins = Some(number),
                    }
                }
            }
        }
    }

    /// For a thread that is in its body.
    pub fn frame_pointer(&self, thread: &Thread) -> u64 {
        thread.register(self.base.0).wrapping_add_signed(self.base.1.into())
    }

    /// The register and the displacement that give this offset from the frame pointer.
    pub fn place_of(&self, offset: i32) -> (Pointer, i32) {
        (Pointer::Register(self.base.0), self.base.1 + offset)
    }

    pub fn address_of(&self, code: &mut Code, offset: i32) -> Value {
        let (register, displacement) = self.place_of(offset);
        code.address(register, displacement)
    }

    /// The instruction in terms of the frame pointer.
    pub fn restated<'a>(&'a self, instruction: &'a Instruction) -> &'a Instruction {
        self.restated.binary_search_by_key(&instruction.pc, |it| it.pc).map_or(instruction, |at| &self.restated[at])
    }

    /// Whether its epilogue may end a pointer's life.
    pub fn holds_pointers(&self) -> bool {
        !self.locals.is_empty() || self.result_size.is_some()
    }

    /// Whether a variable that is in scope at `pc` has any of these bytes of the frame.
    pub fn has_variable_at(&self, pc: u64, offsets: Range<i64>) -> bool {
        self.variable_at(pc, offsets).is_some()
    }

    /// The number of that variable.
    pub fn variable_at(&self, pc: u64, offsets: Range<i64>) -> Option<usize> {
        let overlaps = |local: &Local| local.offsets.start < offsets.end && offsets.start < local.offsets.end;
        self.locals.iter().position(|local| overlaps(local) && local.is_in_scope(pc))
    }
}
