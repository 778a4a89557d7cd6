//! The kernel's callbacks, behind safe functions.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::{ptr, slice};

use super::FULL;
use super::console::Console;
use crate::sys::{Config, Report, Task};

/// Frames kept of an allocation or release.
pub const SAVED_FRAMES: usize = if FULL { 16 } else { 4 };
/// Frames shown of a bad access.
pub const REPORTED_FRAMES: usize = if FULL { 32 } else { 8 };
/// Room for the frames of the checker, and of the kernel's unwinder and exception handler.
pub const OWN_FRAMES: usize = 8;

#[derive(Clone, Copy)]
pub struct Host {
    pub config: &'static Config,
}

impl Host {
    /// # Safety
    /// The callbacks do what the header asks of them.
    pub unsafe fn new(config: &'static Config) -> Self {
        Self { config }
    }

    pub fn lock(self) -> usize {
        // SAFETY: promised to `new`.
        self.config.lock.map_or(0, |lock| unsafe { lock() })
    }

    pub fn unlock(self, saved: usize) {
        if let Some(unlock) = self.config.unlock {
            // SAFETY: promised to `new`.
            unsafe { unlock(saved) }
        }
    }

    pub fn print(self, text: &[u8]) {
        if let Some(print) = self.config.print {
            // SAFETY: promised to `new`.
            unsafe { print(text.as_ptr(), text.len()) }
        }
    }

    pub fn console(self) -> Console {
        Console::new(self)
    }

    pub fn task(self) -> Task {
        let mut task = Task { id: 0, cpu: 0, name: ptr::null(), stack_start: 0, stack_end: 0 };
        if let Some(fill) = self.config.task {
            // SAFETY: promised to `new`.
            unsafe { fill(&mut task) }
        }
        task
    }

    pub fn reported(self, report: &Report) {
        if let Some(reported) = self.config.reported {
            // SAFETY: promised to `new`.
            unsafe { reported(report) }
        }
    }

    /// The return addresses from the kernel's call into the checker outwards.
    pub fn backtrace(self, room: &mut [MaybeUninit<usize>]) -> &[usize] {
        let Some(backtrace) = self.config.backtrace else {
            return room
                .first_mut()
                .map_or(&[], |frame| crate::library::caller().map_or(&[], |at| slice::from_ref(frame.write(at))));
        };
        let start = room.as_mut_ptr().cast();
        // SAFETY: the callback fills as many frames as it returns.
        let frames = unsafe { slice::from_raw_parts(start, backtrace(start, room.len()).min(room.len())) };
        without_own_frames(frames, crate::library::text())
    }
}

/// Drops the unwinder's frames and then the checker's. Later frames of the checker stay: they show that a
/// release came out of the quarantine.
fn without_own_frames(frames: &[usize], own: Range<usize>) -> &[usize] {
    let Some(first) = frames.iter().position(|frame| own.contains(frame)) else { return frames };
    let count = frames[first..].iter().take_while(|frame| own.contains(frame)).count();
    &frames[first + count..]
}
