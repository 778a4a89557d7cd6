//! The rest of `<sanitizer/*.h>`: what programs and fuzzers ask about blocks, addresses and reports.

use crate::arena::lock;
use crate::modules::{self, MODULES};
use crate::program::{self, store, store_optional, store_text};
use crate::report::{self, LATEST, Origin, with_stop};
use crate::stack::capture::stacks;
use crate::{heap, shadow};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_finding::{Access, Op, Storage};
use vakt_heap::{Block, Event};
use vakt_symbols::{Frame, code_addresses};

static IS_CRASH_CLAIMED: AtomicBool = AtomicBool::new(false);

fn bytes_in_use() -> u64 {
    let totals = heap::totals();
    totals.bytes_allocated.saturating_sub(totals.bytes_freed)
}

fn copy_stack(address: u64, event: impl Fn(Block) -> Option<Event>, to: u64, room: u64, thread: u64) -> u64 {
    let Some(event) = heap::block_at(address).and_then(event) else { return 0 };
    store_optional(thread, event.thread as i32 - 1);
    (0..room).zip(stacks().frames(event.stack)).map(|(at, &frame)| store(to + 8 * at, frame)).count() as u64
}

/// The kind of place, and the name, start and size of the object there.
fn locate(address: u64) -> (&'static std::ffi::CStr, String, u64, u64) {
    let target = with_stop(Origin::here(), |_| {
        modules::refresh();
        report::locate(address, 1)
    });
    match (target.block, target.object) {
        (Some(block), _) => (c"heap", String::new(), block.start, block.size),
        (_, Some(object)) => {
            let kind = if object.storage == Some(Storage::Stack) { c"stack" } else { c"global" };
            (kind, object.name.unwrap_or_default(), object.address.map_or(0, |start| start.0), object.size.unwrap_or(0))
        }
        _ => (c"heap-invalid", String::new(), 0, 0),
    }
}

/// Fills in the sanitizers' directives for a frame.
fn render(format: &str, number: usize, address: u64, frame: &Frame) -> String {
    let module = frame.module.as_ref().map_or("<unknown module>".into(), |path| path.to_string_lossy());
    let in_module = format!("({module}+{:#x})", frame.offset);
    let numbers: String = frame.line.iter().chain(&frame.column).map(|number| format!(":{number}")).collect();
    let source = frame.file.as_ref().map(|file| format!("{file}{numbers}"));
    let (mut text, mut characters) = (String::new(), format.chars());
    while let Some(character) = characters.next() {
        text += &match (character == '%').then(|| characters.next()).flatten() {
            Some('n') => number.to_string(),
            Some('p') => format!("{address:#x}"),
            Some('m') => module.to_string(),
            Some('o') => format!("{:#x}", frame.offset),
            Some('f') => frame.function.clone().unwrap_or_else(|| "<null>".into()),
            Some('F') => frame.function.as_ref().map_or(String::new(), |name| format!("in {name}")),
            Some('s') => frame.file.clone().unwrap_or_else(|| "<null>".into()),
            Some('l') => frame.line.unwrap_or(0).to_string(),
            Some('c') => frame.column.unwrap_or(0).to_string(),
            Some('S' | 'L') => source.clone().unwrap_or_else(|| in_module.clone()),
            Some('M') => in_module.clone(),
            other => other.unwrap_or(character).to_string(),
        };
    }
    text
}

fn latest_access() -> Access {
    lock(&LATEST).value.access.clone().unwrap_or_default()
}

fn print(text: &str) {
    with_stop(Origin::here(), |stop| stop.session().print(text));
}

export! {
    fn __sanitizer_get_allocated_size(start: u64) -> u64 {
        heap::live_block(start).map_or(0, |block| block.size)
    }

    fn __sanitizer_get_allocated_begin(address: u64) -> u64 {
        heap::block_at(address).filter(Block::is_live).map_or(0, |block| block.start)
    }

    fn __sanitizer_get_estimated_allocated_size(size: u64) -> u64 {
        size
    }

    fn __sanitizer_get_ownership(start: u64) -> i32 {
        heap::live_block(start).is_some().into()
    }

    fn __sanitizer_get_current_allocated_bytes() -> u64 {
        bytes_in_use()
    }

    fn __sanitizer_get_heap_size() -> u64 {
        bytes_in_use() + heap::totals().bytes_freed.min(crate::settings::settings().options.freelist_vol)
    }

    fn __asan_print_accumulated_stats() {
        let totals = heap::totals();
        print(&format!("{} allocations, {} frees, {} bytes in use", totals.allocations, totals.frees, bytes_in_use()));
    }

    fn __asan_get_alloc_stack(address: u64, to: u64, room: u64, thread: u64) -> u64 {
        copy_stack(address, |block| Some(block.allocated), to, room, thread)
    }

    fn __asan_get_free_stack(address: u64, to: u64, room: u64, thread: u64) -> u64 {
        copy_stack(address, |block| block.freed, to, room, thread)
    }

    fn __asan_get_shadow_mapping(scale: u64, offset: u64) {
        store_optional(scale, u64::from(shadow::GRANULE.ilog2()));
        store_optional(offset, shadow::OFFSET);
    }

    fn __asan_locate_address(address: u64, name_buffer: u64, room: u64, start_at: u64, size_at: u64) -> u64 {
        let (kind, name, start, size) = locate(address);
        store_text(name_buffer, if name_buffer == 0 { 0 } else { room }, &name);
        store_optional(start_at, start);
        store_optional(size_at, size);
        kind.as_ptr() as u64
    }

    fn __asan_describe_address(address: u64) {
        print(&match locate(address) {
            (_, _, 0, _) => format!("{address:#x} is not in or beside any block or variable"),
            (kind, name, start, size) => {
                let (offset, kind) = (address.wrapping_sub(start) as i64, kind.to_string_lossy());
                format!("{address:#x} is at byte {offset} of a {kind} object of {size} bytes {name}").trim_end().into()
            }
        });
    }

    fn __sanitizer_print_stack_trace() {
        with_stop(Origin::here(), |stop| {
            let places = code_addresses(stop.stack());
            let frames = places.flat_map(|at| MODULES.symbolize(at).into_iter().map(move |frame| (at, frame)));
            let lines = frames.enumerate().map(|(number, (at, frame))| render("    #%n %p %F %L\n", number, at, &frame));
            stop.session().print(&lines.collect::<String>());
        });
    }

    /// `pc` is a return address. Inlined frames follow each other, and an empty string ends them.
    fn __sanitizer_symbolize_pc(pc: u64, format: u64, buffer: u64, room: u64) {
        let (format, address) = (program::text(format), pc.wrapping_sub(1));
        let text: String = with_stop(Origin::here(), |_| {
            modules::refresh();
            let frames = MODULES.symbolize(address);
            frames.iter().enumerate().map(|(number, frame)| render(&format, number, address, frame) + "\0").collect()
        });
        store_text(buffer, room, &text);
    }

    fn __sanitizer_get_module_and_offset_for_pc(pc: u64, name_buffer: u64, room: u64, offset_at: u64) -> i32 {
        modules::refresh();
        let Some(module) = MODULES.find(pc) else { return 0 };
        store_text(name_buffer, if name_buffer == 0 { 0 } else { room }, &module.path().to_string_lossy());
        store_optional(offset_at, module.offset_of(pc));
        1
    }

    fn __sanitizer_set_death_callback(callback: u64) {
        report::ON_DEATH.store(callback, Relaxed);
    }

    fn __asan_set_death_callback(callback: u64) {
        report::ON_DEATH.store(callback, Relaxed);
    }

    fn __asan_set_error_report_callback(callback: u64) {
        report::ON_REPORT.store(callback, Relaxed);
    }

    fn __sanitizer_set_report_path(path: u64) {
        report::redirect(Err(program::text(path)));
    }

    fn __sanitizer_set_report_fd(descriptor: i32) {
        report::redirect(Ok(descriptor));
    }

    /// True for the first caller only, so that a fuzzer's timeout and an error do not both write a test case.
    fn __sanitizer_acquire_crash_state() -> i32 {
        (!IS_CRASH_CLAIMED.swap(true, Relaxed)).into()
    }

    fn __asan_report_present() -> i32 {
        lock(&LATEST).value.description.is_some().into()
    }

    fn __asan_get_report_description() -> u64 {
        lock(&LATEST).value.description.as_deref().unwrap_or_default().as_ptr() as u64
    }

    fn __asan_get_report_pc() -> u64 {
        lock(&LATEST).value.pc
    }

    fn __asan_get_report_address() -> u64 {
        latest_access().address.map_or(0, |address| address.0)
    }

    fn __asan_get_report_access_type() -> i32 {
        (latest_access().op == Some(Op::Write)).into()
    }

    fn __asan_get_report_access_size() -> u64 {
        latest_access().size.unwrap_or(0)
    }
}

/// Code that was compiled for a fuzzer calls these, and may be linked without one. A fuzzer's own take their place.
macro_rules! coverage_hooks {
    ($($name:literal)+) => {
        export! {$(
            fn ["__sanitizer_cov_", $name]() {}
        )+}
    };
}

coverage_hooks!(
    "8bit_counters_init" "bool_flag_init" "pcs_init" "trace_pc_guard" "trace_pc_guard_init" "trace_pc_indir"
    "trace_cmp1" "trace_cmp2" "trace_cmp4" "trace_cmp8" "trace_const_cmp1" "trace_const_cmp2" "trace_const_cmp4"
    "trace_const_cmp8" "trace_switch" "trace_div4" "trace_div8" "trace_gep"
);

std::arch::global_asm!(
    ".pushsection .tbss.lowest_stack, \"awT\", @nobits",
    ".balign 8",
    ".globl __vakt_export___sancov_lowest_stack",
    ".type __vakt_export___sancov_lowest_stack, @tls_object",
    "__vakt_export___sancov_lowest_stack: .zero 8",
    ".popsection",
);
