//! A thread's slots: the shadow of its registers, and what translated code keeps beside that.

use crate::origin::Origin;
use vakt_definedness::UNDEFINED_CELLS;
use vakt_engine::{MACHINE, Thread};
use vakt_ir::Cells;

vakt_ir::slots! {
    from vakt_definedness::FREE_SLOTS.without(vakt_bounds::SLOTS);
    ORIGINS: 64 * 8;
    /// The origin of what the current instruction computes.
    pub CURRENT_ORIGIN: 8;
    /// The lowest address of the thread's stack, or all ones if what lies below the stack pointer may be in use.
    pub STACK_LOW: 8;
    /// The stack pointer of the latest function that used its red zone, until a return has tidied that up; else 0.
    pub RED_ZONE_TOP: 8;
    /// The stack pointer before an instruction that sets it.
    pub OLD_SP: 8;
    /// Not 0 while the thread is on one of the ways from a hoisted test.
    pub AWAITS_MEETING: 8;
    /// For `--track-leaks`.
    pub LOSSES: 16;
    /// Whether the function of `soft_floats` that is running had an undefined operand, and where that came from.
    pub SOFT_FLOAT_IS_UNDEFINED: 8;
    pub SOFT_FLOAT_ORIGIN: 8;
}

pub fn origin_slot(cell: usize) -> u16 {
    ORIGINS + 8 * cell as u16
}

#[inline]
pub fn undefined_cells(thread: &Thread) -> Cells {
    Cells(thread.slot(UNDEFINED_CELLS))
}

/// The origin of the first of these cells that is undefined.
pub fn origin_of(thread: &Thread, cells: Cells) -> Origin {
    let first = (undefined_cells(thread) & cells).indexes().next();
    first.map_or(Origin::UNKNOWN, |cell| Origin(thread.slot(origin_slot(cell))))
}

#[inline]
pub fn define(thread: &mut Thread, cells: Cells) {
    let undefined = undefined_cells(thread);
    for cell in (undefined & cells).indexes() {
        let bytes = &MACHINE.cells[cell];
        thread.slots()[bytes.start.into()..bytes.end.into()].fill(0);
    }
    thread.set_slot(UNDEFINED_CELLS, (undefined & !cells).0);
}
