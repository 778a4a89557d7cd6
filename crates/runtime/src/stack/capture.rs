//! The stack of every allocation and release.

use crate::modules::{self, MODULES};
use crate::program::{self, load};
use crate::settings::flags;
use crate::sys::{self, PAGE};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_heap::{StackId, Stacks};
use vakt_symbols::{Basis, KnownStacks, StackShape, StackShapes, Unwinder, WalkStart};

const MOST_FRAMES: usize = 128;
/// Enough to tell one error from another, whatever `malloc_context_size` is.
const ERROR_FRAMES: usize = 32;

static KNOWN: KnownStacks = KnownStacks::new();
/// The modules count their changes too, but reaching them takes a test and two loads, which `malloc` can do without.
static GENERATION: AtomicU64 = AtomicU64::new(0);
static STACKS: OnceLock<Stacks> = OnceLock::new();

pub fn start() -> Option<()> {
    STACKS.set(Stacks::new::<crate::heap::Pages>()?).ok()
}

pub fn stacks() -> &'static Stacks {
    STACKS.get().unwrap_or_else(|| sys::give_up("the runtime was called before it had started"))
}

/// For when modules have come or gone, after which the same words may unwind differently.
pub fn forget() {
    GENERATION.fetch_add(1, Relaxed);
}

/// A function of the runtime, at its first instruction.
#[derive(Clone, Copy)]
pub struct Call {
    pub entry: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Call {
    #[inline(always)]
    fn start(self) -> WalkStart {
        let link = vakt_abi::frames::LINK_REGISTER.map_or(0, |_| self.return_address());
        WalkStart { pc: self.entry, sp: self.sp, fp: self.fp, link, generation: GENERATION.load(Relaxed) }
    }

    #[inline(always)]
    pub fn return_address(self) -> u64 {
        // SAFETY: a `Call` is made by the function's entry stub, and is used before the function returns.
        unsafe { vakt_native::return_address(self.sp, self.fp) }
    }

    /// All that can be had without unwinding.
    pub fn short_stack(self) -> StackId {
        stacks().intern(&[self.entry, self.return_address()])
    }
}

extern "C" fn capture_current(_: u64, _: u64, _: u64, entry: u64, sp: u64, fp: u64) -> u64 {
    crate::heap::stack_of(Call { entry, sp, fp }).0.into()
}

vakt_native::framed_entry!("__vakt_current_stack", capture_current);

unsafe extern "C" {
    safe fn __vakt_current_stack() -> u64;
}

/// Names the caller's stack and the modules that it passes through, as cheaply as an allocation does.
#[inline(always)]
pub fn current() -> Option<(StackId, u64)> {
    let id = Some(StackId(__vakt_current_stack() as u32)).filter(|&id| id != StackId::EMPTY)?;
    Some((id, GENERATION.load(Relaxed)))
}

/// Reads words of the stack that this pointer is in. `stack` is the thread's own.
fn reader(stack_pointer: u64, stack: &Range<u64>) -> impl FnMut(u64) -> Option<u64> + use<> {
    let is_own_stack = stack.contains(&stack_pointer);
    // A fiber's stack ends somewhere above, so each page of it is tried first.
    let mut readable = stack_pointer..if is_own_stack { stack.end } else { (stack_pointer + 1).next_multiple_of(PAGE) };
    move |address| {
        if address >= readable.start && address <= readable.end - 8 {
            return Some(load(address));
        }
        let word = if is_own_stack { None } else { program::word(address) }?;
        readable = address / PAGE * PAGE..(address + 8).next_multiple_of(PAGE);
        Some(word)
    }
}

/// One thread's part. It is all zero bytes when new.
pub struct Capturer {
    shapes: StackShapes,
    unwinder: Option<Box<Unwinder>>,
}

impl Capturer {
    #[inline(always)]
    pub fn capture(&mut self, call: Call, stack: Range<u64>) -> StackId {
        self.shapes.recall(&KNOWN, call.start(), load).map_or_else(|| self.unwind(call, stack), StackId)
    }

    /// For a thread that has ended: the next has another stack.
    pub fn reset(&mut self) {
        self.shapes.clear();
    }

    #[inline(never)]
    fn unwind(&mut self, call: Call, stack: Range<u64>) -> StackId {
        let read = reader(call.sp, &stack);
        let (start, mut shape, mut undescribed) = (call.start(), StackShape::new(call.sp, &stack), None);
        let note = |basis| {
            shape.note(basis, &stack);
            if let Basis::Undescribed(address) = basis {
                undescribed = Some(address)
                    .filter(|&address| MODULES.find(address).is_none_or(|it| !it.is_loaded()))
                    .or(undescribed);
            }
        };
        let mut frames = [0; MOST_FRAMES];
        let is_error = call.entry == __vakt_current_stack as *const () as u64;
        let wanted = if is_error { ERROR_FRAMES } else { flags().malloc_context_size as usize };
        let frames = &mut frames[..wanted.clamp(2, MOST_FRAMES)];
        let unwinder = self.unwinder.get_or_insert_default().with_link(start.link);
        let depth = unwinder.unwind_noting(&MODULES, (call.entry, call.sp, call.fp), read, frames, note);
        if undescribed.is_some() && modules::refresh() {
            return self.unwind(call, stack);
        }

        let id = stacks().intern(&frames[..depth]);
        self.shapes.remember(&KNOWN, (start, &shape), id.0, load);
        id
    }
}
