//! The search for leaks, by LeakSanitizer's rule: any pointer into a block keeps it.

mod pause;
mod roots;

use crate::flags::Sanitizer;
use crate::heap::{self, heap};
use crate::linked::LINKED;
use crate::report::{self, Origin, Stop, visible, with_stop};
use crate::settings::{flags, settings};
use crate::stack::capture::stacks;
use crate::{program, thread};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_finding::LeakClass;
use vakt_heap::leak::{self, Class, Interior, Record, Roots};
use vakt_heap::{Block, StackId};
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
    let has_leaks = with_stop(Origin::here(), |stop| {
        let records = find(stop, is_exiting);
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

fn find(stop: &Stop, is_exiting: bool) -> Vec<Record> {
    let registers = innermost_live_frame(stop.frames(), is_exiting).registers;
    let values: Vec<_> = registers.values().collect();
    let options = &settings().options;
    let wants_reachable =
        [options.show_leak_kinds, options.errors_for_leak_kinds].iter().any(|it| it.contains(LeakKind::Reachable));
    // A suppressed block keeps what it points to, so a second search starts from those blocks too.
    let mut suppressed = BTreeSet::<StackId>::new();
    loop {
        let paused = pause::other_threads(is_exiting);
        let mut unused = paused.unused_stacks();
        unused.extend(registers.sp().map(pause::stack_below));
        let Some(memory) = roots::Memory::now(unused) else {
            stop.session().warn("no search for leaks was made, because /proc/self/maps cannot be read");
            return Vec::new();
        };
        let is_ignored = |block: &Block| block.ignored || suppressed.contains(&block.allocated.stack);
        let blocks = heap().live_blocks().map(|block| Block { ignored: is_ignored(&block), ..block });
        let roots = Roots { ranges: &memory.roots, values: &values };
        let mut records = leak::search(blocks, roots, Interior::Reachable, &memory).records;
        drop(paused);

        records.retain(|record| wants_reachable || record.class != Class::Reachable);
        let is_suppressed = |stack: &StackId| settings().suppressions.matches_stack("leak", stacks().frames(*stack));
        let known = suppressed.len();
        suppressed.extend(records.iter().map(|record| record.stack).filter(is_suppressed));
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

    /// Every mapping that the program can write is searched in any case.
    fn __lsan_register_root_region(_start: u64, _size: u64) {}

    fn __lsan_unregister_root_region(_start: u64, _size: u64) {}
}
