//! The verdict on an access that translated code could not pass.

use crate::knowledge::Knowledge;
use crate::locals::{Locals, is_in_scope};
use crate::objects::{Answer, Object};
use crate::sites::has_rival;
use crate::tags::{
    HANDOVER, HEAP, LAST_OVERRUN, NAMED_HERE, PAST_SIZE, START, START_BITS, TRACKED_BELOW, ThreadTags,
    WATCHED_CALL_ENDS, call_sum, cell_of, make_tag, point_reached, slot, tags_of_arguments,
};
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Thread, lock};
use vakt_report::finding::{self, Address, Frame, Kind, Storage};
use vakt_symbols::{ABOVE_FRAME_BASE, Local};

/// A pointer further than this from its object has more likely been moved to another by adding their distance.
const FURTHEST: u64 = 1 << 20;
/// A doubt's tag and its variable's share a place in the cache. After this many misses, the former is replaced.
const FEW_MISSES: u32 = 4;

pub struct Violation {
    pub kind: Kind,
    /// Of the wrong access, which may be an earlier one of the same instruction.
    pub address: u64,
    pub start: u64,
    /// `None` for a heap block.
    pub variable: Option<finding::Object>,
}

pub fn holds(extent: &Range<u64>, touched: &Range<u64>) -> bool {
    extent.start <= touched.start && touched.end <= extent.end
}

fn is_near(extent: &Range<u64>, address: u64) -> bool {
    (extent.start.saturating_sub(FURTHEST)..extent.end + FURTHEST).contains(&address)
}

/// The canonical address of the frame in which a local starts at `start`.
fn frame_address(local: &Local, start: u64) -> u64 {
    start.wrapping_add_signed(-local.offset) + ABOVE_FRAME_BASE
}

/// How the frame that a local belongs to stands.
fn fate(thread: &mut Thread, locals: &Locals, local: &Local, start: u64) -> Option<Kind> {
    let (cfa, stack) = (frame_address(local, start), thread.stack());
    (stack.contains(&start) && stack.contains(&thread.sp())).then_some(())?;
    let (pc, found) = thread.frame_holding(cfa - 1)?;
    if found != cfa || !locals.code.contains(&pc) {
        return Some(Kind::StackUseAfterReturn);
    }
    // The code that cleans up after an exception may lie outside the block, but has its lines.
    let lines = |code: &[u64]| locals.module.source_lines(code).into_iter().flatten().map(|(_, line)| line);
    let last_line = lines(&local.scope.iter().cloned().flatten().collect::<Vec<_>>()).max()?;
    let line = lines(&[pc]).next()?;
    (!is_in_scope(local, pc) && !(local.line?..=last_line).contains(&line)).then_some(Kind::StackUseAfterScope)
}

/// Optimised code does not say when its variables end, and a pointer to what came later may be just like one to them.
fn may_be_stale(thread: &mut Thread, object: &Object, start: u64) -> bool {
    let (Object::Local(locals, _) | Object::Dynamic(locals, _)) = object else { return false };
    // A leaf keeps its locals below its stack pointer.
    let in_frame = start.max(thread.sp());
    let is_owner = |(pc, cfa): (u64, u64)| match object {
        Object::Local(_, index) => locals.code.contains(&pc) && cfa == frame_address(&locals.list[*index], start),
        _ => locals.code.contains(&pc),
    };
    locals.are_optimised && !thread.frame_holding(in_frame).is_some_and(is_owner)
}

fn may_follow_other(object: &Object) -> bool {
    if let Object::Local(locals, index) = object { has_rival(locals, locals.list[*index].offset) } else { true }
}

/// Whether only an index can have taken an access that names this object to another part of memory. A structure may
/// hold its own distance from something, and in a program at a fixed address a number may look like a global's.
fn is_subscript(thread: &Thread, object: &Object, start: u64) -> bool {
    match object {
        Object::Local(locals, index) => locals.list[*index].ty.element().is_some(),
        Object::Global { .. } => {
            let module = thread.process.modules.find(start).filter(|module| module.bias() != 0);
            module.and_then(|module| module.global_at(start)).is_some_and(|global| global.ty.element().is_some())
        }
        _ => false,
    }
}

impl ThreadTags {
    /// `block_size` gives that of the live heap block which starts at an address.
    pub fn check(
        &self,
        thread: &mut Thread,
        tag: u64,
        touched: Range<u64>,
        block_size: impl Fn(u64) -> Option<u64>,
    ) -> Option<Violation> {
        let (is_named_here, tag) = (tag & NAMED_HERE != 0, tag & !NAMED_HERE);
        let cached = self.tables.extent(tag);
        if !is_named_here && cached.as_ref().is_some_and(|extent| holds(extent, &touched)) || touched.is_empty() {
            return None;
        }
        if tag >> START_BITS == PAST_SIZE {
            return self.check_element(thread, tag, touched);
        }
        if tag >> START_BITS == HEAP {
            let (start, address) = (tag & START, touched.start);
            let extent = start..start + block_size(start)?;
            self.tables.cache(tag, extent.clone());
            let violation = Violation { kind: Kind::HeapBufferOverflow, address, start, variable: None };
            return (!holds(&extent, &touched) && is_near(&extent, address)).then_some(violation);
        }
        let (own_tag, object, touched) = self.resolve(&mut lock(&self.bounds.knowledge), tag, touched)?;
        // A variable-length array is announced when it is made, and again under its name. Only the latest has an extent.
        if let (Object::Dynamic(locals, _), Some(other)) = (&object, self.tables.namesake(tag)) {
            let named = lock(&self.bounds.knowledge).objects.get(other >> START_BITS).cloned();
            matches!(named, Some(Object::Dynamic(same, _)) if Arc::ptr_eq(&same, locals)).then_some(())?;
            return self.check(thread, other, touched, block_size);
        }
        let (start, address) = (own_tag & START, touched.start);
        let cached = cached.or_else(|| self.tables.extent(own_tag));
        let (size, overflow) = match &object {
            Object::Global { size } | Object::Literal { room: size, .. } => (*size, Kind::GlobalBufferOverflow),
            Object::Local(locals, index) => (locals.list[*index].size, Kind::StackBufferOverflow),
            Object::Dynamic(..) => (cached.clone().filter(|it| !it.is_empty())?.end - start, Kind::StackBufferOverflow),
            Object::Doubt(_) => return None,
        };
        let extent = start..start + size;
        // Code that is not covered may have left this tag on a pointer to whatever came later. So the end must have been
        // seen, or else no such code may have run since the place was taken again.
        let may_be_gone = cached.map_or(touched.end <= thread.slot(TRACKED_BELOW), |cached| cached.is_empty());
        let is_inside = holds(&extent, &touched);
        if !is_inside && may_be_stale(thread, &object, start) {
            self.tables.cache(tag, 0..u64::MAX);
            return None;
        }
        // The pointer in memory may have been replaced, unseen, by the end of what lies before.
        if address < start && self.tables.was_loaded(tag) && may_follow_other(&object) {
            return None;
        }
        let gone = match &object {
            Object::Local(locals, _) if locals.are_optimised => None,
            Object::Local(locals, index) if may_be_gone || !is_inside => {
                fate(thread, locals, &locals.list[*index], start)
            }
            _ => None,
        };
        let kind = match gone {
            Some(kind) => (may_be_gone && is_inside).then_some(kind)?,
            None => {
                self.tables.cache(tag, extent.clone());
                // An address that is not mapped speaks for itself.
                let is_mapped = || thread.memory().word(address & !7).is_some();
                let is_far_index = || is_named_here && is_mapped() && is_subscript(thread, &object, start);
                (!is_inside && (is_near(&extent, address) || is_far_index())).then_some(overflow)?
            }
        };
        thread.set_slot(LAST_OVERRUN, point_reached(thread));
        Some(Violation { kind, address, start, variable: Some(describe(&object, start, size, address)) })
    }

    /// The object that a tag stands for with its own tag, and the access to hold against it.
    fn resolve(&self, knowledge: &mut Knowledge, tag: u64, touched: Range<u64>) -> Option<(u64, Object, Range<u64>)> {
        let number = tag >> START_BITS;
        let Some(doubt) = knowledge.objects.doubt(number) else {
            return Some((tag, knowledge.objects.get(number)?.clone(), touched));
        };
        let base = (tag & START).wrapping_sub(doubt.anchor() as u64);
        let [start, end] = [touched.start, touched.end].map(|address| address.wrapping_sub(base) as i64);
        let Some((variable, touched)) = knowledge.settle(number, start..end) else {
            self.tables.cache(tag, 0..u64::MAX);
            return None;
        };
        let own_tag = make_tag(variable.number, base.wrapping_add_signed(variable.start));
        let doubt = knowledge.objects.doubt(number)?;
        doubt.misses = doubt.misses.saturating_add(1);
        if matches!(doubt.answer, Answer::Means(..)) && doubt.likeliest == Some(variable) {
            self.tables.note_settled(number);
            if doubt.misses >= FEW_MISSES && doubt.misses.is_power_of_two() {
                self.tables.replace(tag, own_tag);
            }
        }
        let touched = base.wrapping_add_signed(touched.start)..base.wrapping_add_signed(touched.end);
        Some((own_tag, knowledge.objects.get(variable.number)?.clone(), touched))
    }

    /// Checks bytes that a string function or the kernel is to touch on behalf of covered code.
    ///
    /// `argument` is the one that they come from, at the entry of a stand-in.
    pub fn check_range(
        &self,
        thread: &mut Thread,
        argument: Option<usize>,
        touched: Range<u64>,
        block_size: impl Fn(u64) -> Option<u64>,
    ) -> Option<Violation> {
        let tags = tags_of_arguments(thread);
        if let Some(index) = argument.filter(|_| call_sum(thread) == thread.slot(HANDOVER)) {
            return (tags[index] != 0).then(|| self.check(thread, tags[index], touched, block_size))?;
        }
        // The library has been at work since the call. But what starts in a variable must end there, however it was reached.
        let variables = tags.into_iter().filter(|&tag| tag >> START_BITS > HEAP);
        let mut extents = variables.filter_map(|tag| self.likeliest_extent(tag));
        let (tag, _) = extents.find(|(_, extent)| extent.contains(&touched.start))?;
        // It is not to be reported again when the function returns.
        self.check(thread, tag, touched, block_size).inspect(|_| thread.set_slot(WATCHED_CALL_ENDS, 0))
    }

    /// The tag and the extent of the variable that a tag most likely stands for. It settles no doubt.
    fn likeliest_extent(&self, tag: u64) -> Option<(u64, Range<u64>)> {
        if let Some(extent) = self.tables.extent(tag) {
            return Some((tag, extent));
        }
        let (knowledge, start) = (lock(&self.bounds.knowledge), tag & START);
        let number = match knowledge.objects.get(tag >> START_BITS)? {
            Object::Doubt(doubt) => doubt.likeliest?.number,
            _ => tag >> START_BITS,
        };
        let tag = make_tag(number, start);
        if let &Object::Global { size } = knowledge.objects.get(number)? {
            self.tables.cache(tag, start..start + size);
        }
        Some((tag, self.tables.extent(tag)?))
    }

    /// How many bytes from each of a stand-in's first two arguments need no [`check_range`](Self::check_range).
    #[inline]
    pub fn room_of_arguments(&self, thread: &Thread) -> [u64; 2] {
        if !self.has_tagged_arguments(thread) {
            return [u64::MAX; 2];
        }
        let is_handed_over = call_sum(thread) == thread.slot(HANDOVER);
        [0, 1].map(|index| match thread.slot(slot(cell_of(MACHINE.arguments[index]))) {
            _ if !is_handed_over => 0,
            tag if tag as i64 <= 0 => u64::MAX,
            tag => {
                let (extent, start) = (self.tables.extent(tag), thread.argument(index));
                extent.filter(|extent| extent.contains(&start)).map_or(0, |extent| extent.end - start)
            }
        })
    }

    /// Whether [`check_range`](Self::check_range) could find anything.
    #[inline]
    pub fn has_tagged_arguments(&self, thread: &Thread) -> bool {
        let tags = MACHINE.arguments.iter().map(|&register| thread.slot(slot(cell_of(register))));
        self.bounds.is_active() && tags.into_iter().any(|tag| tag as i64 > 0)
    }
}

/// `function` is the address of the local's owner, and `address` that of the access.
pub fn describe_local(local: &Local, function: u64, start: u64, address: u64) -> finding::Object {
    let name = Some(local.name.clone()).filter(|name| !name.is_empty());
    finding::Object { name, ..on_stack(function, start, local.ty.size.unwrap_or(local.size), address) }
}

fn on_stack(function: u64, start: u64, size: u64, address: u64) -> finding::Object {
    let declared = Some(Frame { address: Some(Address(function)), ..Frame::default() });
    finding::Object { declared, ..placed(Storage::Stack, start, size, address) }
}

pub fn placed(storage: Storage, start: u64, size: u64, address: u64) -> finding::Object {
    let (storage, offset) = (Some(storage), Some(address.wrapping_sub(start) as i64));
    finding::Object { storage, address: Some(Address(start)), size: Some(size), offset, ..finding::Object::default() }
}

fn describe(object: &Object, start: u64, size: u64, address: u64) -> finding::Object {
    match object {
        Object::Local(locals, index) => describe_local(&locals.list[*index], locals.code.start, start, address),
        Object::Dynamic(locals, name) => {
            finding::Object { name: name.clone(), ..on_stack(locals.code.start, start, size, address) }
        }
        Object::Literal { text, .. } => finding::Object {
            literal: Some(text.clone()),
            ..placed(Storage::Global, start, text.len() as u64 + 1, address)
        },
        _ => placed(Storage::Global, start, size, address),
    }
}
