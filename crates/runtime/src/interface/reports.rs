//! What the program may ask about the latest report, and where it may send the next.

use crate::arena::lock;
use crate::program::{self, store, store_optional};
use crate::report::{self, LATEST};
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_finding::{Address, Finding, Op};

static IS_CRASH_CLAIMED: AtomicBool = AtomicBool::new(false);

fn of_latest<T>(part: impl FnOnce(&Finding) -> Option<T>) -> Option<T> {
    lock(&LATEST).value.finding.as_deref().and_then(part)
}

/// The address and size of what the latest error read or wrote.
fn touched(op: Op) -> Option<[u64; 2]> {
    of_latest(|finding| {
        let access = finding.access.as_ref().filter(|access| access.op == Some(op)).map(|it| (it.address, it.size));
        let copy = finding.overlap.as_ref().map(|overlap| match op {
            Op::Write => (overlap.destination, overlap.destination_size),
            _ => (overlap.source, overlap.source_size),
        });
        access.or(copy).and_then(|(address, size)| Some([address?.0, size.unwrap_or(0)]))
    })
}

fn give(range: Option<[u64; 2]>, address_at: u64, size_at: u64) -> i32 {
    let Some([address, size]) = range else { return 0 };
    store_optional(address_at, address);
    store_optional(size_at, size);
    1
}

/// The program does not free such a string, and may keep it.
fn lasting(text: &str) -> u64 {
    CString::new(text).unwrap_or_default().into_raw() as u64
}

export! {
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
        report::redirect(report::Redirection::Path(program::text(path)));
    }

    fn __sanitizer_set_report_fd(descriptor: i32) {
        report::redirect(report::Redirection::Descriptor(descriptor));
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

    fn __sanitizer_get_report_path() -> u64 {
        report::log_file().map_or(0, |path| lasting(&path.to_string_lossy()))
    }

    fn __asan_get_report_pc() -> u64 {
        of_latest(|finding| finding.place()?.address).map_or(0, |Address(pc)| pc)
    }

    fn __asan_get_report_bp() -> u64 {
        lock(&LATEST).value.registers.and_then(|registers| registers.fp()).unwrap_or(0)
    }

    fn __asan_get_report_sp() -> u64 {
        lock(&LATEST).value.registers.and_then(|registers| registers.sp()).unwrap_or(0)
    }

    fn __asan_get_report_address() -> u64 {
        let accessed = of_latest(|finding| finding.access.as_ref()?.address);
        accessed.or_else(|| of_latest(|finding| finding.release.as_ref()?.address)).map_or(0, |address| address.0)
    }

    fn __asan_get_report_access_type() -> i32 {
        (of_latest(|finding| finding.access.as_ref()?.op) == Some(Op::Write)).into()
    }

    fn __asan_get_report_access_size() -> u64 {
        of_latest(|finding| finding.access.as_ref()?.size).unwrap_or(0)
    }

    fn __asan_get_report_src_address(address_at: u64, size_at: u64) -> i32 {
        give(touched(Op::Read), address_at, size_at)
    }

    fn __asan_get_report_dest_address(address_at: u64, size_at: u64) -> i32 {
        give(touched(Op::Write), address_at, size_at)
    }

    fn __asan_get_report_dealloc_address(address_at: u64, size_at: u64) -> i32 {
        let size = |finding: &Finding| finding.object.as_ref().and_then(|object| object.size).unwrap_or(0);
        give(of_latest(|finding| Some([finding.release.as_ref()?.address?.0, size(finding)])), address_at, size_at)
    }

    fn __asan_get_report_first_address(address_at: u64, size_at: u64) -> i32 {
        let first = lock(&LATEST).value.pair.map(|[first, _]| first);
        give(first, address_at, size_at)
    }

    fn __asan_get_report_second_address(address_at: u64, size_at: u64) -> i32 {
        let second = lock(&LATEST).value.pair.map(|[_, second]| second);
        give(second, address_at, size_at)
    }

    /// For `__ubsan_on_report`.
    fn __ubsan_get_current_report_data(check: u64, message: u64, file: u64, line: u64, column: u64, address: u64) {
        let latest = &lock(&LATEST).value;
        let Some(finding) = &latest.finding else { return };
        let text = |text: Option<&String>| lasting(text.map_or("", String::as_str));
        store(check, text(finding.check.as_ref()));
        store(message, text(finding.message.as_ref()));
        store(file, text(finding.place().and_then(|place| place.file.as_ref())));
        store::<u32>(line, finding.place().and_then(|place| place.line).unwrap_or(0));
        store::<u32>(column, finding.place().and_then(|place| place.column).unwrap_or(0));
        store(address, finding.access.as_ref().and_then(|access| access.address).map_or(0, |address| address.0));
    }
}
