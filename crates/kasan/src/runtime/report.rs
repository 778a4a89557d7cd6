//! A report from top to bottom, in the shape of Linux's, so that the same readers understand both.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

use super::console::Console;
use super::describe;
use super::diagnose::diagnose;
use super::host::{OWN_FRAMES, REPORTED_FRAMES};
use super::{FULL, Mode, Runtime};
use crate::sys::{Pool, Report, Task};

const RULE: &str = "==================================================================\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Free(*const Pool),
    /// Asking for or changing the size of a block.
    Inspect(*const Pool),
    /// An asynchronous fault, of which nothing is known.
    #[cfg_attr(not(feature = "hw-tags"), allow(dead_code))]
    Unknown,
}

pub struct Access {
    pub operation: Operation,
    pub pointer: usize,
    /// 0 if it is not known.
    pub size: usize,
    /// The first address that may not be touched.
    pub bad: usize,
    /// The instruction, if it raised an exception and so is not our caller.
    pub pc: Option<usize>,
}

impl<M: Mode> Runtime<M> {
    #[cold]
    #[inline(never)]
    pub fn report(&self, access: Access) {
        let Some(host) = self.host() else { return };
        let task = host.task();
        let me = (task.id as usize).rotate_left(12) ^ (task.cpu as usize) << 1 | 1;
        if self.reporter.load(Relaxed) == me {
            return;
        }
        let mut state = self.lock(host);
        self.reporter.store(me, Relaxed);
        state.reports = state.reports.saturating_add(1);
        let region = self.regions.find(access.bad);
        let diagnosis = diagnose::<M>(&state, region, &task, &access);
        let limit = host.config.max_reports;
        if limit == 0 || state.reports <= limit {
            let mut room = [MaybeUninit::uninit(); OWN_FRAMES + REPORTED_FRAMES];
            let (innermost, callers) = from_instruction(host.backtrace(&mut room), access.pc);
            let console = &mut host.console();
            console.text(RULE).text("BUG: KASAN: ").bytes(diagnosis.kind.to_bytes());
            if let Some(innermost) = innermost.filter(|_| access.operation != Operation::Unknown) {
                console.text(" in ").code_address(innermost);
            }
            print_access(console.end_line(), &access, &task);
            if let Some(region) = region.filter(|_| M::TAGGED && access.operation != Operation::Unknown) {
                console.text("Pointer tag: [").hex(M::tag(access.pointer).into(), 2);
                console.text("], memory tag: [").hex(M::state(region, access.bad).into(), 2).text("]\n");
            }
            console.text("\nCPU: ").decimal(task.cpu as usize).text(" PID: ").decimal(task.id as usize);
            // SAFETY: the kernel's `task` callback gave us the name.
            unsafe { console.text(" Comm: ").name(task.name) };
            console.text("\nCall Trace:\n").frames(innermost.as_slice()).frames(callers);
            describe::object(console, &state.stacks, &diagnosis.object, &task, access.bad);
            if let Some(region) = region.filter(|_| FULL && access.operation != Operation::Unknown) {
                describe::memory_state::<M>(console, region, access.bad);
            }
            console.text(RULE);
        } else if state.reports - 1 == limit {
            host.console().text("vakt-kasan: max_reports is reached; further reports are not printed\n");
        }
        let kind = diagnosis.kind.as_ptr();
        self.reporter.store(0, Relaxed);
        drop(state);
        let write = access.operation == Operation::Write;
        host.reported(&Report { kind, address: access.pointer, size: access.size, write });
    }
}

/// Splits off the innermost frame. An exception's is printed like the others, as the address after the
/// instruction, and the frames of its handler are left out if the unwinder got past them.
fn from_instruction(frames: &[usize], pc: Option<usize>) -> (Option<usize>, &[usize]) {
    const INSTRUCTION_SIZE: usize = 4;
    let own = match pc {
        Some(pc) => frames.iter().position(|&frame| frame == pc),
        None => Some(0),
    };
    let innermost = pc.map(|pc| pc + INSTRUCTION_SIZE).or(frames.first().copied());
    (innermost, frames.get(own.map_or(0, |own| own + 1)..).unwrap_or_default())
}

fn print_access(console: &mut Console, access: &Access, task: &Task) {
    let (verb, size) = match access.operation {
        Operation::Read => ("Read", access.size),
        Operation::Write => ("Write", access.size),
        Operation::Inspect(_) => ("Read", 1),
        Operation::Free(_) => ("Free of", 0),
        Operation::Unknown => {
            console.text("Asynchronous fault: no details available\n");
            return;
        }
    };
    console.text(verb);
    if size != 0 {
        console.text(" of size ").decimal(size);
    }
    console.text(if matches!(access.operation, Operation::Free(_)) { " addr " } else { " at addr " });
    describe::task(console.address(access.pointer).text(" by task "), task).end_line();
}
