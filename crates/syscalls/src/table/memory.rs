//! The address space. What a mapping does to the state of memory is the engine's business, not an effect.

use super::message::{gather, scatter};
use super::words::*;

const PAGE: u64 = 4096;

/// A mask of `max_node - 1` bits, in whole words.
fn node_mask(max_node: u64) -> u64 {
    max_node.saturating_sub(1).div_ceil(64) * 8
}

fn maps_file(args: &Args) -> bool {
    !has(args[3], linux::MAP_ANONYMOUS)
}

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call(9, "mmap", &[address("start"), long("length"), int("prot"), int("flags"), fd("fd").only_if(maps_file),
        long("offset")]).gives(Outcome::Address),
    call(10, "mprotect", &[address("addr"), long("len"), int("prot")]),
    call(11, "munmap", &[address("start"), long("length")]),
    call(12, "brk", &[address("end_data_segment")]).gives(Outcome::Address),
    call(25, "mremap", &[address("old_addr"), long("old_size"), long("new_size"), int("flags"),
        address("new_addr").only_if(|a| has(a[3], linux::MREMAP_FIXED))]).gives(Outcome::Address),
    call(26, "msync", &[address("start"), long("length"), int("flags")]),
    call(27, "mincore", &[address("start"), long("length"), output("vec", Computed(|a| a[1].div_ceil(PAGE)))]),
    call(28, "madvise", &[address("start"), long("length"), int("advice")]),
    call(216, "remap_file_pages", &[address("addr"), long("size"), int("prot"), long("pgoff"), int("flags")]),
    call(462, "mseal", &[address("addr"), long("len"), long("flags")]),
    call(453, "map_shadow_stack", &[address("addr"), long("size"), int("flags")]).gives(Outcome::Address),
    call(447, "memfd_secret", &[int("flags")]).gives(Outcome::Fd),
    call(323, "userfaultfd", &[int("flags")]).gives(Outcome::Fd),
    call(324, "membarrier", &[int("cmd"), int("flags"), int("cpu_id").only_if(|a| a[1] as u32 != 0)]),

    call(149, "mlock", &[address("addr"), long("len")]),
    call(325, "mlock2", &[address("addr"), long("len"), int("flags")]),
    call(150, "munlock", &[address("addr"), long("len")]),
    call(151, "mlockall", &[int("flags")]),
    call(152, "munlockall", &[]),
    call(329, "pkey_mprotect", &[address("addr"), long("len"), int("prot"), int("pkey")]),
    call(330, "pkey_alloc", &[long("flags"), long("access_rights")]),
    call(331, "pkey_free", &[int("pkey")]),

    call(237, "mbind", &[address("start"), long("len"), int("policy"),
        input("nodemask", Computed(|a| node_mask(a[4]))).or_null(), long("maxnode"), int("flags")]),
    call(238, "set_mempolicy",
        &[int("policy"), input("nodemask", Computed(|a| node_mask(a[2]))).or_null(), long("maxnode")]),
    call(239, "get_mempolicy", &[output("policy", INT).or_null(),
        output("nodemask", Computed(|a| node_mask(a[2]))).or_null(), long("maxnode"), address("addr"), long("flags")]),
    call(450, "set_mempolicy_home_node", &[address("start"), long("len"), long("home_node"), long("flags")]),
    call(256, "migrate_pages", &[int("pid"), long("maxnode"),
        input("old_nodes", Computed(|a| node_mask(a[1]))).or_null(),
        input("new_nodes", Computed(|a| node_mask(a[1]))).or_null()]),
    call(279, "move_pages", &[int("pid"), long("nr_pages"), input("pages", array::<u64>(1)),
        input("nodes", array::<i32>(1)).or_null(), output("status", array::<i32>(1)), int("flags")]),

    call(310, "process_vm_readv", &[int("pid"),
        walk("lvec", |call, local| scatter(call, ["", "[...]"], local, call.args[2], call.success())),
        long("liovcnt"), input("rvec", array::<linux::iovec>(4)), long("riovcnt"), long("flags")]),
    call(311, "process_vm_writev", &[int("pid"),
        walk("lvec", |call, local| gather(call, ["", "[...]"], local, call.args[2])),
        long("liovcnt"), input("rvec", array::<linux::iovec>(4)), long("riovcnt"), long("flags")]),
    call(440, "process_madvise",
        &[fd("pidfd"), input("iovec", array::<linux::iovec>(2)), long("vlen"), int("advice"), int("flags")]),
    call(448, "process_mrelease", &[fd("pidfd"), int("flags")]),
];
