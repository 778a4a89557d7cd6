use super::kernel::{Kernel, MEMORY, add_region, config, init};
use crate::runtime::Runtime;
use crate::runtime::generic::Generic;
use crate::sys::Config;

#[test]
fn a_bad_configuration_is_refused_with_its_cause() {
    let good = config(8);
    let runtime = Runtime::<Generic>::new();
    for (bad, cause) in [
        (Config { lock: None, ..good }, "print, lock and unlock are required"),
        (Config { asynchronous: true, ..good }, "only hardware tags can be asynchronous"),
        (Config { max_blocks: 0, ..good }, "max_blocks must be from 1 to 2^24"),
        (Config { max_blocks: 1000, ..good }, "metadata_size is too small for max_blocks"),
        (Config { metadata: good.metadata.wrapping_add(1), ..good }, "metadata must be aligned like a pointer"),
    ] {
        assert_eq!(init(&runtime, bad), Err(cause));
    }
    assert_eq!(add_region(&runtime, 4096, 4096), Err("call vakt_kasan_init first"));
    assert_eq!(init(&runtime, good), Ok(()));
    assert_eq!(init(&runtime, good), Err("vakt_kasan_init was called twice"));
}

#[test]
fn constructors_that_ran_too_early_are_noticed() {
    let runtime = Runtime::<Generic>::new();
    runtime.register_globals(&[]);
    assert_eq!(init(&runtime, config(8)), Err("the constructors ran before vakt_kasan_init"));
}

#[test]
fn a_bad_region_is_refused_with_its_cause() {
    let Kernel { runtime, start, .. } = Kernel::<Generic>::new(config(8), 0);
    assert_eq!(add_region(&runtime, start + MEMORY - 8, 16), Err("the region overlaps an earlier one"));
    assert_eq!(add_region(&runtime, usize::MAX - 7, 16), Err("the region is empty or wraps around"));
    assert_eq!(add_region(&runtime, 4100, 16), Err("the region must be aligned to 8 bytes, or 16 with tags"));
    (1..16).for_each(|page| add_region(&runtime, 4096 * page, 4096).unwrap());
    assert_eq!(add_region(&runtime, 4096 * 16, 4096), Err("there are 16 regions already"));
}

#[test]
fn a_range_is_followed_into_the_next_region_and_devices_are_ignored() {
    let kernel = Kernel::<Generic>::new(config(8), 0);
    let end = kernel.start + MEMORY;
    assert_eq!((kernel.read(end - 8, 64), kernel.read(0x1000, 4)), (None, None));
    add_region(&kernel.runtime, end, 256).unwrap();
    kernel.runtime.poison(end + 48, 8);
    assert_eq!(kernel.read(end - 8, 56), None);
    assert!(kernel.read(end - 8, 57).is_some());
}
