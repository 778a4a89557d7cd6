//! Coverage: the places that `-fsanitize-coverage=trace-pc-guard` has seen, written as `.sancov` files.
//!
//! Code that was compiled for a fuzzer may be linked without one. A fuzzer's own hooks take the place of all these.

use crate::arena::{self, lock};
use crate::modules::{self, MODULES};
use crate::program::{load, store};
use crate::report::{Origin, with_stop};
use crate::settings::{flags, settings};
use crate::stack::capture::Call;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// It says that the offsets which follow have 64 bits.
const MAGIC: u64 = 0xc0bf_ffff_ffff_ff64;
const MOST_GUARDS: usize = 1 << 28;

/// By a guard's number, where it was passed, or 0. No guard has the number 0.
static PLACES: OnceLock<&[AtomicU64]> = OnceLock::new();
static GUARDS: Mutex<usize> = Mutex::new(0);

fn places() -> &'static [AtomicU64] {
    PLACES.get().map_or(&[], |places| &places[..=*lock(&GUARDS).value])
}

/// One file for each module, named as the `sancov` tool expects.
fn write(places: impl Iterator<Item = u64>) {
    with_stop(Origin::here(), |stop| {
        modules::refresh();
        let mut by_module = BTreeMap::<PathBuf, Vec<u64>>::new();
        for (place, module) in places.filter_map(|place| Some((place, MODULES.find(place)?))) {
            by_module.entry(module.path().into()).or_default().push(module.offset_of(place));
        }
        for (module, mut offsets) in by_module {
            offsets.sort_unstable();
            let name = format!("{}.{}.sancov", module.file_name().unwrap_or_default().display(), std::process::id());
            let path = PathBuf::from(&flags().coverage_dir).join(name);
            let bytes = Vec::from_iter([MAGIC].iter().chain(&offsets).flat_map(|word| word.to_ne_bytes()));
            match std::fs::write(settings().environment.directory.join(&path), bytes) {
                Ok(()) => stop.session().print(&format!(
                    "SanitizerCoverage: {}: {} PCs written",
                    path.display(),
                    offsets.len()
                )),
                Err(error) => crate::report::lose_output(&format!("the coverage to {}", path.display()), &error),
            }
        }
    });
}

/// Writes the files, if the option asks for them.
pub fn dump() {
    if flags().coverage && !crate::thread::Busy::is_now() {
        write(places().iter().map(|place| place.load(Relaxed)).filter(|&place| place != 0));
    }
}

extern "C" fn passed(guard: u64, _: u64, _: u64, entry: u64, sp: u64, fp: u64) -> u64 {
    let number = load::<u32>(guard) as usize;
    if let Some(place) = PLACES.get().and_then(|places| places.get(number)).filter(|_| number != 0) {
        place.store(Call { entry, sp, fp }.return_address() - 1, Relaxed);
    }
    0
}

vakt_native::framed_entry!(export!(@name __sanitizer_cov_trace_pc_guard), passed);

export! {
    /// Every object file of a module makes this call, with the guards of the whole module.
    fn __sanitizer_cov_trace_pc_guard_init(start: u64, end: u64) {
        crate::process::start(None);
        if !flags().coverage || start == end || load::<u32>(start) != 0 {
            return;
        }
        PLACES.get_or_init(|| {
            let table = arena::reserve(8 * MOST_GUARDS).unwrap_or_else(|| crate::sys::give_up("no memory for coverage"));
            // SAFETY: the pages are zeroed, and are the table's for ever.
            unsafe { std::slice::from_raw_parts(table.cast().as_ptr(), MOST_GUARDS) }
        });
        let count = &mut *lock(&GUARDS).value;
        for (guard, number) in (start..end).step_by(4).zip(*count + 1..MOST_GUARDS) {
            store(guard, number as u32);
            *count = number;
        }
    }

    fn __sanitizer_cov_dump() {
        dump();
    }

    fn __sanitizer_cov_reset() {
        places().iter().for_each(|place| place.store(0, Relaxed));
    }

    fn __sanitizer_dump_coverage(list: u64, count: u64) {
        write((0..count).map(|index| load(list + 8 * index)));
    }
}

/// Only a fuzzer has a use for what these are told.
macro_rules! fuzzers_hooks {
    ($($name:ident)+) => {
        export! {$(
            fn ["__sanitizer_cov_", stringify!($name)]() {}
        )+}
    };
}

fuzzers_hooks! {
    bool_flag_init pcs_init cfs_init trace_pc_indir trace_switch trace_div4 trace_div8 trace_gep
    trace_cmp trace_cmp1 trace_cmp2 trace_cmp4 trace_cmp8 trace_cmpf trace_cmpd
    trace_const_cmp1 trace_const_cmp2 trace_const_cmp4 trace_const_cmp8
    load1 load2 load4 load8 load16 store1 store2 store4 store8 store16
}

export! {
    fn __sanitizer_cov_8bit_counters_init() {}
}

vakt_native::thread_local_word!(export!(@name __sancov_lowest_stack));
