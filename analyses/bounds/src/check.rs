//! The verdict on an access that translated code could not pass.

use crate::function::{Function, is_in_scope};
use crate::objects::Object;
use crate::tags::{
    HANDOVER, HEAP, LOAN_ENDS, START, START_BITS, ThreadTags, call_sum, cell_of, slot, tags_of_arguments,
};
use std::ops::Range;
use vakt_engine::{MACHINE, Thread, lock};
use vakt_report::finding::{self, Address, Frame, Kind, Storage};
use vakt_symbols::{ABOVE_FRAME_POINTER, Local};

/// An access further than this from its object more likely has a wrong tag.
const FURTHEST: u64 = 1 << 20;

pub struct Violation {
    pub kind: Kind,
    pub start: u64,
    /// `None` for a heap block.
    pub variable: Option<finding::Object>,
}

/// How the frame that a local belongs to stands.
fn fate(thread: &mut Thread, function: &Function, local: &Local, start: u64) -> Option<Kind> {
    let cfa = start.wrapping_add_signed(-local.offset) + ABOVE_FRAME_POINTER;
    let stack = thread.stack();
    (stack.contains(&start) && stack.contains(&thread.sp())).then_some(())?;
    let (pc, found) = thread.frame_holding(cfa - 1)?;
    if found != cfa || !function.range.contains(&pc) {
        return Some(Kind::StackUseAfterReturn);
    }
    // The code that cleans up after an exception may lie outside the block, but has its lines.
    let lines = |code: &[u64]| function.module.source_lines(code).into_iter().flatten().map(|(_, line)| line);
    let last_line = lines(&local.scope.iter().cloned().flatten().collect::<Vec<_>>()).max()?;
    let line = lines(&[pc]).next()?;
    (!is_in_scope(local, pc) && !(local.line?..=last_line).contains(&line)).then_some(Kind::StackUseAfterScope)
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
        let (start, number, cached) = (tag & START, tag >> START_BITS, self.tables.cached_size(tag));
        let is_inside = |size: u64| start <= touched.start && touched.end <= start + size;
        if cached.is_some_and(is_inside) || touched.is_empty() {
            return None;
        }
        let object = (number != HEAP).then(|| lock(&self.bounds.knowledge).objects.get(number).cloned());
        let (size, kind) = match &object {
            None => (block_size(start)?, Kind::HeapBufferOverflow),
            Some(Some(Object::Global { size })) => (*size, Kind::GlobalBufferOverflow),
            Some(Some(Object::Local(function, index))) => {
                (function.plain.locals[*index].size, Kind::StackBufferOverflow)
            }
            Some(Some(Object::Dynamic(..))) => (cached.filter(|&size| size != 0)?, Kind::StackBufferOverflow),
            Some(None) => return None,
        };
        let object = object.flatten();
        let gone = match &object {
            Some(Object::Local(function, index)) if cached == Some(0) || !is_inside(size) => {
                fate(thread, function, &function.plain.locals[*index], start)
            }
            _ => None,
        };
        // Only an end that was seen counts: code that is not covered may have left this tag on another pointer.
        let kind = match gone {
            Some(kind) => (cached == Some(0) && is_inside(size)).then_some(kind)?,
            None => {
                self.tables.cache(tag, size);
                (!is_inside(size) && touched.start.abs_diff(start) < size + FURTHEST).then_some(kind)?
            }
        };
        Some(Violation { kind, start, variable: object.map(|object| describe(&object, start, size, touched.start)) })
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
        let starts_inside = |&tag: &u64| {
            let size = || self.tables.cached_size(tag).or_else(|| self.size_of_global(tag));
            tag >> START_BITS > HEAP && size().is_some_and(|size| touched.start.wrapping_sub(tag & START) < size)
        };
        let tag = tags.into_iter().find(starts_inside)?;
        // It is not to be reported again when the function returns.
        self.check(thread, tag, touched, block_size).inspect(|_| thread.set_slot(LOAN_ENDS, 0))
    }

    #[cold]
    fn size_of_global(&self, tag: u64) -> Option<u64> {
        let &Object::Global { size } = lock(&self.bounds.knowledge).objects.get(tag >> START_BITS)? else {
            return None;
        };
        self.tables.cache(tag, size);
        Some(size)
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
            tag => self
                .tables
                .cached_size(tag)
                .unwrap_or(0)
                .saturating_sub(thread.argument(index).wrapping_sub(tag & START)),
        })
    }

    /// Whether [`check_range`](Self::check_range) could find anything.
    #[inline]
    pub fn has_tagged_arguments(&self, thread: &Thread) -> bool {
        let tags = MACHINE.arguments.iter().map(|&register| thread.slot(slot(cell_of(register))));
        self.bounds.is_active() && tags.into_iter().any(|tag| tag as i64 > 0)
    }
}

fn describe(object: &Object, start: u64, size: u64, address: u64) -> finding::Object {
    let (name, function) = match object {
        Object::Global { .. } => (None, None),
        Object::Local(function, index) => (Some(&function.plain.locals[*index].name), Some(function)),
        Object::Dynamic(function, name) => (name.as_ref(), Some(function)),
    };
    finding::Object {
        name: name.cloned(),
        storage: Some(if function.is_some() { Storage::Stack } else { Storage::Global }),
        address: Some(Address(start)),
        size: Some(size),
        offset: Some(address.wrapping_sub(start) as i64),
        declared: function.map(|function| Frame { address: Some(Address(function.range.start)), ..Frame::default() }),
        ..finding::Object::default()
    }
}
