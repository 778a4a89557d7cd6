//! The address space. What a mapping does to the state of memory is the engine's business, not an effect.

use super::message::{gather, scatter};
use vakt_pages::page_size;

use super::words::*;

/// A mask of `max_node - 1` bits, in whole words.
fn node_mask(max_node: u64) -> u64 {
    max_node.saturating_sub(1).div_ceil(64) * 8
}

fn maps_file(args: &Args) -> bool {
    !has(args[3], linux::MAP_ANONYMOUS)
}

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_mmap, &[address("start"), long("length"), int("prot"), int("flags"), fd("fd").only_if(maps_file),
        long("offset")]).gives(Outcome::Address),
    call!(__NR_mprotect, &[address("addr"), long("len"), int("prot")]),
    call!(__NR_munmap, &[address("start"), long("length")]),
    call!(__NR_brk, &[address("end_data_segment")]).gives(Outcome::Address),
    call!(__NR_mremap, &[address("old_addr"), long("old_size"), long("new_size"), int("flags"),
        address("new_addr").only_if(|a| has(a[3], linux::MREMAP_FIXED))]).gives(Outcome::Address),
    call!(__NR_msync, &[address("start"), long("length"), int("flags")]),
    call!(__NR_mincore, &[address("start"), long("length"), output("vec", Computed(|a| a[1].div_ceil(page_size())))]),
    call!(__NR_madvise, &[address("start"), long("length"), int("advice")]),
    call!(__NR_remap_file_pages, &[address("addr"), long("size"), int("prot"), long("pgoff"), int("flags")]),
    call!(__NR_mseal, &[address("addr"), long("len"), long("flags")]),
    call!(__NR_map_shadow_stack, &[address("addr"), long("size"), int("flags")]).gives(Outcome::Address),
    call!(__NR_memfd_secret, &[int("flags")]).gives(Outcome::Fd),
    call!(__NR_userfaultfd, &[int("flags")]).gives(Outcome::Fd),
    call!(__NR_membarrier, &[int("cmd"), int("flags"), int("cpu_id").only_if(|a| a[1] as u32 != 0)]),

    call!(__NR_mlock, &[address("addr"), long("len")]),
    call!(__NR_mlock2, &[address("addr"), long("len"), int("flags")]),
    call!(__NR_munlock, &[address("addr"), long("len")]),
    call!(__NR_mlockall, &[int("flags")]),
    call!(__NR_munlockall, &[]),
    call!(__NR_pkey_mprotect, &[address("addr"), long("len"), int("prot"), int("pkey")]),
    call!(__NR_pkey_alloc, &[long("flags"), long("access_rights")]),
    call!(__NR_pkey_free, &[int("pkey")]),

    call!(__NR_mbind, &[address("start"), long("len"), int("policy"),
        input("nodemask", Computed(|a| node_mask(a[4]))).or_null(), long("maxnode"), int("flags")]),
    call!(__NR_set_mempolicy,
        &[int("policy"), input("nodemask", Computed(|a| node_mask(a[2]))).or_null(), long("maxnode")]),
    call!(__NR_get_mempolicy, &[output("policy", INT).or_null(),
        output("nodemask", Computed(|a| node_mask(a[2]))).or_null(), long("maxnode"), address("addr"), long("flags")]),
    call!(__NR_set_mempolicy_home_node, &[address("start"), long("len"), long("home_node"), long("flags")]),
    call!(__NR_migrate_pages, &[int("pid"), long("maxnode"),
        input("old_nodes", Computed(|a| node_mask(a[1]))).or_null(),
        input("new_nodes", Computed(|a| node_mask(a[1]))).or_null()]),
    call!(__NR_move_pages, &[int("pid"), long("nr_pages"), input("pages", array::<u64>(1)),
        input("nodes", array::<i32>(1)).or_null(), output("status", array::<i32>(1)), int("flags")]),

    call!(__NR_process_vm_readv, &[int("pid"),
        walk("lvec", |call, local| scatter(call, ["", "[...]"], local, call.args[2], call.success())),
        long("liovcnt"), input("rvec", array::<linux::iovec>(4)), long("riovcnt"), long("flags")]),
    call!(__NR_process_vm_writev, &[int("pid"),
        walk("lvec", |call, local| gather(call, ["", "[...]"], local, call.args[2])),
        long("liovcnt"), input("rvec", array::<linux::iovec>(4)), long("riovcnt"), long("flags")]),
    call!(__NR_process_madvise,
        &[fd("pidfd"), input("iovec", array::<linux::iovec>(2)), long("vlen"), int("advice"), int("flags")]),
    call!(__NR_process_mrelease, &[fd("pidfd"), int("flags")]),
];
