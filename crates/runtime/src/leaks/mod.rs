//! The search for leaks, by LeakSanitizer's rule: any pointer into a block keeps it.

mod pause;
mod regions;
mod roots;

pub use pause::pause_here;
pub use regions::{forget_mapping, lock_for_fork};

use crate::flags::Sanitizer;
use crate::heap::{self, heap};
use crate::linked::LINKED;
use crate::modules::MODULES;
use crate::report::{self, Origin, Stop, visible, with_stop};
use crate::settings::{flags, settings};
use crate::stack::capture::stacks;
use crate::{program, signals, thread};
use pause::{Paused, Standing};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_finding::{Gap, LeakClass, Unchecked};
use vakt_heap::leak::{self, Class, Interior, Record, Roots};
use vakt_heap::{Block, Family, StackId};
use vakt_options::LeakKind;
use vakt_report::LeakRecord;
use vakt_symbols::CallFrame;

static HAS_SEARCHED_AT_END: AtomicBool = AtomicBool::new(false);

/// Runs at most once. Says whether leaks were reported.
pub fn search_at_end() -> bool {
    !HAS_SEARCHED_AT_END.swap(true, Relaxed) && search(true)
}

fn search(is_exiting: bool) -> bool {
    let is_turned_off = program::call_optional(LINKED.leak_search_is_off, []).is_some_and(|answer| answer as i32 != 0);
    // A signal handler that calls `exit` may have interrupted the allocator.
    if !flags().detect_leaks || is_turned_off || thread::Busy::is_now() {
        return false;
    }
    roots::prepare();
    let signal_stack = signals::stack_in_use().unwrap_or(0..0);
    let has_leaks = with_stop(Origin::here(), |stop| {
        let records = find(stop, signal_stack, is_exiting);
        !records.is_empty() && tell(stop, &records)
    });
    if has_leaks {
        report::tell_hooks(Sanitizer::Leak);
    }
    has_leaks
}

/// The C library's frames below `exit` lie where the program's once were, and their unused words hold stale pointers.
fn innermost_live_frame(frames: &[CallFrame], is_exiting: bool) -> &CallFrame {
    /// It does nothing but call the function that runs the handlers.
    const LENGTH_OF_EXIT: u64 = 32;
    let is_exit = |frame: &CallFrame| frame.pc.wrapping_sub(libc::exit as *const () as u64) <= LENGTH_OF_EXIT;
    let exit = frames.iter().take(if is_exiting { 4 } else { 0 }).position(is_exit);
    exit.and_then(|at| frames.get(at + 1)).unwrap_or(&frames[0])
}

/// `new T[0]` of a type with a destructor holds only the count, and the program's pointer stands just after that.
fn empty_array_ends() -> Vec<u64> {
    const MOST_ALIGNED: u64 = 256;
    let is_count = |block: &Block| block.size.is_power_of_two() && (8..=MOST_ALIGNED).contains(&block.size);
    let arrays = heap().live_blocks().filter(|block| block.family == Family::NewArray && is_count(block));
    arrays.map(|block| block.end()).filter(|end| program::word(end - 8) == Some(0)).collect()
}

/// The dynamic linker keeps some blocks, such as a thread's variables, by pointers that the search may not see.
fn is_linkers(stack: &[u64]) -> bool {
    // SAFETY: it has no conditions.
    let linker = MODULES.find(unsafe { libc::getauxval(libc::AT_BASE) });
    flags().use_ld_allocations && linker.zip(stack.get(1)).is_some_and(|(it, caller)| it.range().contains(caller))
}

fn find(stop: &Stop, signal_stack: Range<u64>, is_exiting: bool) -> Vec<Record> {
    let registers = innermost_live_frame(stop.frames(), is_exiting).registers;
    let standing = Standing::at(registers.sp().unwrap_or(0), signal_stack);
    let options = &settings().options;
    let wants_reachable =
        [options.show_leak_kinds, options.errors_for_leak_kinds].iter().any(|it| it.contains(LeakKind::Reachable));
    // A suppressed block keeps what it points to, so a second search starts from those blocks too.
    let mut suppressed = BTreeSet::<StackId>::new();
    loop {
        let paused = Paused::other_threads(stop.thread_id, is_exiting);
        let Some(mut memory) = roots::Memory::now(&standing, &paused) else {
            drop(paused);
            const WHY: &str = "/proc/self/maps cannot be read";
            stop.session().warn(&format!("no search for leaks was made, because {WHY}"));
            stop.session().admit(Unchecked { what: Gap::Leaks, module: None, why: WHY.into() });
            return Vec::new();
        };
        let is_ignored = |block: &Block| block.ignored || suppressed.contains(&block.allocated.stack);
        let classify = |memory: &roots::Memory| {
            let mut values =
                Vec::from_iter(registers.values().filter(|_| flags().use_registers).map(|it| memory.inward(it)));
            if flags().use_unaligned {
                values.extend(heap().live_blocks().filter(is_ignored).map(|block| block.start));
                values = memory.reached_unaligned(&values);
            }
            let blocks = heap().live_blocks().map(|block| Block { ignored: is_ignored(&block), ..block });
            leak::search(blocks, Roots { ranges: &memory.roots, values: &values }, Interior::Reachable, memory).records
        };
        let mut records = classify(&memory);
        if records.iter().any(|record| record.class != Class::Reachable) {
            memory.ends_pointed_at = empty_array_ends();
            if !memory.ends_pointed_at.is_empty() {
                records = classify(&memory);
            }
        }
        drop(paused);

        records.retain(|record| wants_reachable || record.class != Class::Reachable);
        let is_suppressed = |record: &&Record| {
            let stack = stacks().frames(record.stack);
            record.class != Class::Reachable && is_linkers(stack)
                || settings().suppressions.matches_stack("leak", stack)
        };
        let known = suppressed.len();
        suppressed.extend(records.iter().filter(is_suppressed).map(|record| record.stack));
        if suppressed.len() == known {
            records.retain(|record| !suppressed.contains(&record.stack));
            return records;
        }
    }
}

fn tell(stop: &Stop, records: &[Record]) -> bool {
    let stack = |id| visible(stacks().frames(id));
    let stacks: Vec<_> = records.iter().map(|it| (stack(it.stack), it.owner.map(stack).unwrap_or_default())).collect();
    let records = records.iter().zip(&stacks).map(|(record, (stack, owner))| LeakRecord {
        history: None,
        class: match record.class {
            Class::Definite => LeakClass::Definite,
            Class::Indirect => LeakClass::Indirect,
            Class::Possible => LeakClass::Possible,
            Class::Reachable => LeakClass::Reachable,
        },
        bytes: record.bytes,
        blocks: record.blocks,
        indirect_bytes: record.indirect_bytes,
        stack,
        owner,
    });
    let errors = stop.session().error_count();
    stop.session().leaks(&records.collect::<Vec<_>>());
    stop.session().error_count() > errors
}

export! {
    fn __lsan_do_leak_check() {
        if !HAS_SEARCHED_AT_END.swap(true, Relaxed) && search(false) && flags().exitcode != 0 {
            report::die();
        }
    }

    fn __lsan_do_recoverable_leak_check() -> i32 {
        search(false).into()
    }

    fn __lsan_ignore_object(address: u64) {
        heap::count_as_reachable(address);
    }
}
