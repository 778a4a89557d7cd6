//! Stack variables and globals in generic mode, from the tables that gcc and clang emit.

use core::ffi::{CStr, c_char};
use core::{ptr, slice};

use super::generic::{FRAME_START, GRANULE};
use super::stacks::Stacks;
use super::{Mode, Region};

/// The first word of an instrumented frame.
const FRAME_MAGIC: usize = 0x41b5_8ab3;
/// How far back the start of a frame is looked for.
const LARGEST_FRAME: usize = 1 << 20;

/// A compiler's record of a global.
#[repr(C)]
pub struct Global {
    pub start: usize,
    pub size: usize,
    pub size_with_red_zone: usize,
    pub name: *const c_char,
    pub unused: [usize; 4],
}

/// The global nearest to an address in the red zone of one.
pub fn nearest_global(stacks: &Stacks, address: usize) -> Option<&'static Global> {
    let globals = stacks.global_tables().flat_map(|(table, count)| {
        // SAFETY: a table is registered by its constructor, and its count zeroed before it goes away.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance::<Global>(table), count) }
    });
    // Red zones only follow, so an access before a global lands at the end of the previous one's. An index
    // that is too large is far more common than a negative one.
    let near = |global: &&Global| {
        address.wrapping_sub(global.start) < global.size_with_red_zone || global.start.wrapping_sub(address) <= 8
    };
    globals.filter(near).max_by_key(|global| global.start)
}

/// A function's instrumented variables.
pub struct Frame {
    pub start: usize,
    pub function: usize,
    /// "COUNT" and then "OFFSET SIZE LENGTH NAME" for each variable.
    layout: &'static [u8],
}

pub struct Variable {
    pub offset: usize,
    pub size: usize,
    pub name: &'static [u8],
}

impl Frame {
    /// The frame that holds an address whose shadow has one of the stack's codes.
    pub fn around<M: Mode>(region: Region, address: usize) -> Option<Self> {
        let lowest = region.start.max(address.saturating_sub(LARGEST_FRAME));
        let starts_frame = |granule: &usize| M::state(region, granule * GRANULE) == FRAME_START;
        let granules = (lowest / GRANULE..address / GRANULE + 1).rev();
        let start = granules.skip_while(|granule| !starts_frame(granule)).take_while(starts_frame).last()? * GRANULE;
        let &[FRAME_MAGIC, layout, function] = region.words(start, 3)? else { return None };
        // SAFETY: after the magic number, the compiler stores a pointer to a literal. The header lies in a red
        // zone, and writes to that are reported before they happen.
        let layout = unsafe { CStr::from_ptr(ptr::with_exposed_provenance(layout)) }.to_bytes();
        Some(Self { start, function, layout })
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable> {
        let mut rest = self.layout;
        let count = take_number(&mut rest).unwrap_or(0);
        (0..count).map_while(move |_| {
            let (offset, size, length) = (take_number(&mut rest)?, take_number(&mut rest)?, take_number(&mut rest)?);
            let (name, after) = rest.split_at_checked(length)?;
            rest = after.get(1..).unwrap_or_default();
            // The name may end in ":LINE".
            Some(Variable { offset, size, name: name.split(|&byte| byte == b':').next()? })
        })
    }
}

fn take_number(text: &mut &[u8]) -> Option<usize> {
    let mut parts = text.splitn(2, |&byte| byte == b' ');
    let digits = parts.next().filter(|digits| !digits.is_empty())?;
    *text = parts.next().unwrap_or_default();
    digits
        .iter()
        .try_fold(0usize, |value, &digit| value.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)? as usize))
}

#[cfg(any(test, feature = "generic"))]
mod hooks {
    use core::sync::atomic::Ordering;

    use super::super::generic::{ALLOCA_LEFT, ALLOCA_RIGHT, GLOBAL_RED_ZONE, GRANULE, Generic};
    use super::super::{Runtime, Warning};
    use super::Global;

    /// The compilers put this much before an `alloca`, and pad what follows it to a multiple plus as much.
    const ALLOCA_RED_ZONE: usize = 32;

    impl Runtime<Generic> {
        /// Gives each granule that the range touches a shadow byte.
        pub fn mark(&self, start: usize, size: usize, code: u8) {
            if let Some((region, size)) = self.locate(start, size) {
                region.fill::<GRANULE>(start, size.div_ceil(GRANULE), code);
            }
        }

        /// Opens `size` bytes and marks the rest of `room`.
        fn mark_object(&self, start: usize, size: usize, room: usize, code: u8) {
            let opened = size.next_multiple_of(GRANULE);
            self.unpoison(start, size);
            self.mark(start + opened, room.saturating_sub(opened), code);
        }

        pub fn register_globals(&self, globals: &'static [Global]) {
            let Some(host) = self.host() else { return self.missed_globals.store(true, Ordering::Relaxed) };
            for global in globals {
                self.mark_object(global.start, global.size, global.size_with_red_zone, GLOBAL_RED_ZONE);
            }
            let mut state = self.lock(host);
            if !state.stacks.add_global_table(globals.as_ptr().expose_provenance(), globals.len()) {
                state.warn(Warning::TooManyStacks);
            }
        }

        pub fn unregister_globals(&self, globals: &[Global]) {
            let Some(host) = self.host() else { return };
            globals.iter().for_each(|global| self.mark(global.start, global.size_with_red_zone, 0));
            self.lock(host).stacks.remove_global_table(globals.as_ptr().addr());
        }

        pub fn guard_alloca(&self, start: usize, size: usize) {
            self.mark(start - ALLOCA_RED_ZONE, ALLOCA_RED_ZONE, ALLOCA_LEFT);
            self.mark_object(start, size, size.next_multiple_of(ALLOCA_RED_ZONE) + ALLOCA_RED_ZONE, ALLOCA_RIGHT);
        }

        /// Clears the stack above `here`: frames that never return would leave their red zones behind.
        pub fn abandon_frames(&self, here: usize) {
            let Some(task) = self.host().map(|host| host.task()) else { return };
            if (task.stack_start..task.stack_end).contains(&here) {
                let start = here - here % GRANULE;
                self.mark(start, task.stack_end - start, 0);
            }
        }
    }
}
