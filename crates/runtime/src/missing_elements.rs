//! Elements that a container was asked for, and does not have.
//!
//! `vakt-c++` has the accessors say so. That is no error yet, since many programs form `&v[v.size()]`. So the element is
//! marked in the shadow, and the access that meets the mark is judged: it may also be the container growing, or a use of
//! a neighbour.

use crate::arena::lock;
use crate::linked::own_code;
use crate::modules::MODULES;
use crate::report::{Origin, Stop, with_stop};
use crate::settings::flags;
use crate::shadow::{self, GRANULE, WATCHED};
use crate::stack::capture::{self, stacks};
use crate::{heap, program, sys, thread};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use vakt_finding::{Address, Element, Frame, Kind, Object, Op, Storage};
use vakt_heap::{Family, StackId};

const MOST_WATCHED: usize = 32;
/// Of a larger element, only this many bytes are marked.
const MOST_MARKED: u64 = 4096;
/// A watch ends after this many accesses that were not wrong.
const PATIENCE: u32 = 16;
/// No standard container is larger, unless its allocator is.
const LARGEST_CONTAINER: usize = 80;

/// As `crates/cc/src/containers.h` lists them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Facts {
    container: u64,
    container_size: u64,
    /// A C string, such as `vector`.
    kind: u64,
    size: u64,
    index: i64,
    element: u64,
    element_size: u64,
}

/// An access that has failed its check.
#[derive(Clone, Copy)]
struct Touch {
    origin: Origin,
    stack: Option<(StackId, u64)>,
    op: Op,
}

struct Watch {
    facts: Facts,
    kind: &'static str,
    /// The container's bytes. If they have changed, it may have the element by now.
    state: [u8; LARGEST_CONTAINER],
    asked_at: StackId,
    thread: u32,
    patience: u32,
}

static WATCHES: Mutex<VecDeque<Watch>> = Mutex::new(VecDeque::new());
static ACQUITTED: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];
static HAS_WATCHED: AtomicBool = AtomicBool::new(false);

pub fn lock_for_fork() -> impl Sized {
    lock(&WATCHES)
}

pub fn is_watched(element: u64) -> bool {
    !thread::Busy::is_now() && lock(&WATCHES).value.iter().any(|watch| watch.facts.element == element)
}

pub enum Verdict {
    /// The shadow alone decides.
    Unrelated,
    Innocent,
    Missing(Kind, Box<Object>),
}

/// Says whether the granule had a mark.
fn unmark(address: u64) -> bool {
    let before = shadow::get(address).wrapping_sub(WATCHED);
    (u64::from(before) < GRANULE).then(|| shadow::set(address, before)).is_some()
}

/// The program's frames at these calls, innermost first.
fn frames(calls: impl Iterator<Item = u64>) -> impl Iterator<Item = Frame> {
    let places = calls.filter(|call| !own_code().contains(call)).flat_map(|call| MODULES.symbolize(call));
    places.map(|place| Frame { function: place.function, file: place.file, line: place.line, ..Frame::default() })
}

impl Watch {
    fn bytes(&self) -> Range<u64> {
        self.facts.element..self.facts.element + self.facts.element_size.min(MOST_MARKED)
    }

    fn granules(&self) -> impl Iterator<Item = u64> {
        (shadow::down(self.facts.element)..self.bytes().end).step_by(GRANULE as usize)
    }

    fn mark(&self) {
        if !shadow::is_forbidden(self.facts.element) {
            let allowed = self.granules().filter(|&granule| u64::from(shadow::get(granule)) < GRANULE);
            allowed.for_each(|granule| shadow::set(granule, WATCHED + shadow::get(granule)));
        }
    }

    fn unmark(&self) {
        self.granules().for_each(|granule| _ = unmark(granule));
    }

    fn is_unchanged(&self) -> bool {
        let (Facts { container, container_size, .. }, mut now) = (self.facts, [0; LARGEST_CONTAINER]);
        let is_there = shadow::is_allowed(container, container_size)
            && program::read(container, &mut now[..LARGEST_CONTAINER.min(container_size as usize)]);
        // A span is often a temporary, and never grows.
        self.kind == "span" || is_there && now == self.state
    }

    /// Whether the element can be nothing else to the program. That after a span's end can, as can a string's closing
    /// zero and what follows in an arena.
    fn is_spare_room(&self) -> bool {
        let has_plain_allocator = self.facts.container_size == 3 * size_of::<usize>() as u64;
        let block = heap::block_at(self.facts.element);
        let has_own_block = block.is_some_and(|block| block.family == Family::New && block.start == self.start());
        self.kind == "deque" || self.kind == "vector" && has_plain_allocator && has_own_block
    }

    /// Where element 0 would be.
    fn start(&self) -> u64 {
        self.facts.element.wrapping_sub((self.facts.index as u64).wrapping_mul(self.facts.element_size))
    }

    /// Whether an access to the element came through what the accessor returned. Reading the stack's names takes long,
    /// so an acquittal is remembered.
    fn is_wrong(&self, Touch { origin, stack, op }: Touch) -> bool {
        let is_beside = self.facts.index == self.facts.size as i64 || self.facts.index == -1;
        let is_nothing_else = !is_beside || self.is_spare_room();
        let key = rustc_hash::FxBuildHasher.hash_one((self.asked_at, stack, op, is_nothing_else)) | 1;
        let slot = &ACQUITTED[(key >> 1) as usize % ACQUITTED.len()];
        let is_known = stack.is_some() && slot.load(Relaxed) == key;
        let is_wrong = !is_known && with_stop(origin, |stop| self.is_wrong_at(stop, op, is_nothing_else));
        if !is_wrong {
            slot.store(key, Relaxed);
        }
        is_wrong
    }

    fn is_wrong_at(&self, stop: &Stop, op: Op, is_nothing_else: bool) -> bool {
        let now = Vec::from_iter(frames(stop.frames().iter().map(|frame| frame.code_address())));
        let calls = stacks().frames(self.asked_at).iter().map(|address| address.wrapping_sub(1));
        let asker = frames(calls).find(Frame::is_own).filter(|frame| frame.line.is_some());
        let (Some(asker), Some(innermost)) = (asker, now.first()) else { return false };
        let is_containers = |frame: &Frame| {
            let file = frame.file.as_deref().and_then(|path| path.rsplit('/').next());
            frame.is_library() && file.is_some_and(|name| name.contains(self.kind))
        };
        let may_be_growing = innermost.line.is_none() || now.iter().any(is_containers);
        let is_on_line = now.iter().find(|frame| frame.is_own()) == Some(&asker);
        *innermost == asker || is_nothing_else && (!may_be_growing || op == Op::Read && is_on_line)
    }

    fn verdict(&self) -> Verdict {
        let Facts { container, size, index, element, element_size, .. } = self.facts;
        let (kind, storage) = match MODULES.find(element) {
            Some(_) => (Kind::GlobalBufferOverflow, Storage::Global),
            None if crate::stack::is_local(element) => (Kind::StackBufferOverflow, Storage::Stack),
            None => (Kind::HeapBufferOverflow, Storage::Heap),
        };
        let object = Object {
            storage: Some(storage),
            address: Some(Address(self.start())),
            size: Some(size.wrapping_mul(element_size)),
            index: Some(index),
            element: Some(Element { size: element_size, ..Element::default() }),
            container: Some(format!("std::{}", self.kind)),
            container_address: Some(Address(container)),
            ..Object::default()
        };
        Verdict::Missing(kind, object.into())
    }
}

fn watch(facts: Facts, asked_at: StackId) -> Option<()> {
    let kinds = ["vector", "string", "span", "deque"];
    let kind = kinds.into_iter().find(|kind| kind.as_bytes() == program::bytes(facts.kind))?;
    let mut state = [0; LARGEST_CONTAINER];
    let addresses = facts.container..facts.container + facts.container_size;
    state.iter_mut().zip(addresses).for_each(|(byte, address)| *byte = program::load(address));
    let new = Watch { facts, kind, state, asked_at, thread: thread::number(), patience: PATIENCE };
    HAS_WATCHED.store(true, Relaxed);
    let watches = &mut *lock(&WATCHES).value;
    let same = watches.iter().position(|old| old.facts.element == facts.element);
    if let Some(old) = same.or((watches.len() == MOST_WATCHED).then_some(0)).and_then(|at| watches.remove(at)) {
        old.unmark();
    }
    new.mark();
    watches.push_back(new);
    Some(())
}

/// The latest watch whose element has some of the bytes, or else one that shares a granule with them.
fn take_watch(touched: &Range<u64>) -> Option<Watch> {
    let watches = &mut *lock(&WATCHES).value;
    let find = |widen: fn(Range<u64>) -> Range<u64>| {
        watches.iter().map(|it| widen(it.bytes())).rposition(|it| it.start < touched.end && touched.start < it.end)
    };
    let at = find(|bytes| bytes).or_else(|| find(|bytes| shadow::down(bytes.start)..shadow::up(bytes.end)))?;
    watches.remove(at).inspect(Watch::unmark)
}

fn judge_now(touch: Touch, address: u64, size: u64, may_go_on: bool) -> Verdict {
    let touched = address..address.saturating_add(size);
    // A signal's handler may have come in the middle of the runtime's work.
    let watch = if thread::Busy::is_now() { None } else { take_watch(&touched) };
    let mut bad = shadow::first_forbidden(address, size);
    while let Some(at) = bad.filter(|&at| shadow::covers(at) && unmark(at)) {
        bad = shadow::first_forbidden(at, touched.end - at);
    }
    let otherwise = if bad.is_none() && may_go_on { Verdict::Innocent } else { Verdict::Unrelated };
    let Some(mut watch) = watch else { return otherwise };
    let is_touched = watch.bytes().start < touched.end && touched.start < watch.bytes().end;
    if is_touched && !sys::keeping_errno(|| watch.is_unchanged()) {
        return otherwise;
    }
    let is_own = is_touched && watch.thread == thread::number();
    let is_gone = |at| matches!(shadow::reason(at), shadow::FREED | shadow::RETURNED | shadow::OUT_OF_SCOPE);
    match bad {
        // A long access that only ends there is better told as what it is.
        Some(at) if is_own && watch.bytes().contains(&address) && shadow::covers(at) && !is_gone(at) => watch.verdict(),
        Some(_) => otherwise,
        // Code that was compiled to stop at a failed check has nothing after it.
        None if !may_go_on || is_own && watch.is_wrong(touch) => watch.verdict(),
        None => {
            watch.patience -= 1;
            let watches = &mut *lock(&WATCHES).value;
            if watch.patience > 0 && watches.len() < MOST_WATCHED {
                watch.mark();
                watches.push_back(watch);
            }
            otherwise
        }
    }
}

/// For an access that has failed its check. The shadow of its bytes then has no marks, unless it is innocent.
#[inline(always)]
pub fn judge(op: Op, address: u64, size: u64, may_go_on: bool) -> Verdict {
    if !HAS_WATCHED.load(Relaxed) || size.cast_signed() < 0 {
        return Verdict::Unrelated;
    }
    let touch = Touch { origin: Origin::here(), stack: capture::current(), op };
    thread::with_room(|| judge_now(touch, address, size, may_go_on))
}

export! {
    fn __vakt_missing_element(facts: u64) {
        let facts: Facts = program::load(facts);
        // An address that is not mapped speaks for itself.
        let may_be_mapped =
            facts.element >= sys::PAGE && shadow::covers(facts.element) && shadow::covers(facts.element + MOST_MARKED);
        if may_be_mapped && flags().detect_container_overflow && !thread::Busy::is_now() {
            let asked_at = capture::current().map_or(StackId::EMPTY, |(stack, _)| stack);
            thread::with_room(|| watch(facts, asked_at));
        }
    }
}
