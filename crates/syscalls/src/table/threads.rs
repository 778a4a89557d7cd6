//! Threads and futexes.

use linux_raw_sys::general::*;
use vakt_abi::linux::{CLONE_CHILD_ID, CLONE_THREAD_POINTER};

use super::words::*;

const FUTEX_VECTOR_ENTRY: u64 = size_of::<futex_waitv>() as u64;
/// `struct user_desc`. Its last word is bit fields, which are seldom all set.
const SEGMENT: &[Field] = &[Field("", 0, 12)];

/// The order of the last two depends on the processor.
const CLONE: [Param; 5] = {
    let parent_id = walk("parent_tidptr", |call, id| id_for_parent(call, id, has(call.args[0], CLONE_PIDFD)))
        .only_if(|a| has(a[0], CLONE_PARENT_SETTID | CLONE_PIDFD));
    let child_id = walk("child_tidptr", |call, id| id_for_child(call, id, call.args[0]))
        .only_if(|a| has(a[0], CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID))
        .or_null();
    let mut params = [int("flags"), address("child_stack"), parent_id, UNUSED, UNUSED];
    params[CLONE_CHILD_ID] = child_id;
    params[CLONE_THREAD_POINTER] = address("tlsinfo").only_if(|a| has(a[0], CLONE_SETTLS));
    params
};

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_clone, &CLONE),
    call!(__NR_clone3, &[walk("cl_args", clone_arguments).or_null(), long("size")]),
    call!(__NR_gettid, &[]),
    call!(__NR_set_tid_address, &[address("tidptr")]),
    call!(__NR_set_robust_list, &[address("head"), long("len")]),
    call!(__NR_get_robust_list, &[int("pid"), output("head_ptr", LONG), output("len_ptr", LONG)]),
    call!(__NR_rseq, &[walk("rseq", restartable_area).or_null(), int("rseq_len"), int("flags"), int("sig")]),
    call!(__NR_set_thread_area, &[fields("u_info", SEGMENT).writes(INT, Filled::Whole)]),
    call!(__NR_get_thread_area, &[input("u_info", INT).writes(one::<user_desc>(), Filled::Whole)]),
    call!(__NR_modify_ldt, &[int("func")]).then(&SEGMENT_TABLE),

    call!(__NR_futex, &[walk("futex", futex_word), int("op")]).then(&FUTEX_OPERATIONS),
    call!(__NR_futex_waitv, &[walk("waiters", |call, waiters| futex_vector(call, waiters, count(call.args[1]))),
        int("nr_futexes"), int("flags"), input("timeout", TIMESPEC).or_null(), int("clockid").only_if(|a| a[3] != 0)]),
    call!(__NR_futex_wake, &[address("uaddr"), long("mask"), int("nr"), int("flags")]),
    call!(__NR_futex_wait, &[input("uaddr", INT), long("val"), long("mask"), int("flags"),
        input("timeout", TIMESPEC).or_null(), int("clockid").only_if(|a| a[4] != 0)]),
    call!(__NR_futex_requeue,
        &[input("waiters", one::<[futex_waitv; 2]>()), int("flags"), int("nr_wake"), int("nr_requeue")]),
];

const SEGMENT_TABLE: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[
        case(&[0, 2], &[received("ptr", Arg(2)), long("bytecount")]),
        case(&[1, 0x11], &[fields("ptr", SEGMENT), long("bytecount")]),
    ],
    otherwise: &[],
    otherwise_is_known: |_| false,
};

const TIMEOUT: Param = input("utime", TIMESPEC).or_null().labelled("timeout");
const SECOND_WORD: Param = in_out("uaddr2", INT).labelled("futex2");

fn futex_operation(args: &Args) -> u32 {
    args[1] as u32 & FUTEX_CMD_MASK as u32
}

const FUTEX_OPERATIONS: Commands = Commands {
    key: futex_operation,
    cases: &[
        case(&[FUTEX_WAKE], &[int("val")]),
        case(&[FUTEX_WAIT], &[int("val"), TIMEOUT]),
        case(&[FUTEX_WAIT_BITSET], &[int("val"), TIMEOUT, UNUSED, int("val3")]),
        case(&[FUTEX_WAKE_BITSET], &[int("val"), UNUSED, UNUSED, int("val3")]),
        case(&[FUTEX_REQUEUE], &[int("val"), int("utime"), address("uaddr2")]),
        case(&[FUTEX_CMP_REQUEUE], &[int("val"), int("utime"), address("uaddr2"), int("val3")]),
        case(&[FUTEX_WAKE_OP, FUTEX_CMP_REQUEUE_PI], &[int("val"), int("utime"), SECOND_WORD, int("val3")]),
        case(&[FUTEX_LOCK_PI, FUTEX_LOCK_PI2], &[UNUSED, TIMEOUT]),
        case(&[FUTEX_UNLOCK_PI, FUTEX_TRYLOCK_PI, FUTEX_FD], &[]),
        case(&[FUTEX_WAIT_REQUEUE_PI], &[int("val"), TIMEOUT, SECOND_WORD]),
    ],
    otherwise: &[],
    otherwise_is_known: |_| false,
};

fn futex_word(call: &mut Visit, word: u64) {
    match futex_operation(call.args) {
        FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI | FUTEX_CMP_REQUEUE | FUTEX_CMP_REQUEUE_PI => {
            call.read("", word, 4);
        }
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 | FUTEX_TRYLOCK_PI | FUTEX_UNLOCK_PI => {
            call.read("", word, 4);
            call.output("", word, 4);
        }
        // To wake is only to name the word, which another thread may rightly have freed by now.
        _ => {}
    }
}

fn futex_vector(call: &mut Visit, waiters: u64, len: u64) {
    let len = if len <= FUTEX_WAITV_MAX.into() { len } else { 0 };
    call.read("", waiters, len * FUTEX_VECTOR_ENTRY);
    for index in 0..len {
        let Some(word) = call.memory.u64(at(waiters, index * FUTEX_VECTOR_ENTRY + 8)) else { return };
        call.name.index = index as u32;
        call.read("[#].uaddr", word, 4);
    }
}

fn id_for_parent(call: &mut Visit, id: u64, is_descriptor: bool) {
    call.may_write("", id, 4);
    if let Some(1..) = call.success() {
        call.wrote(id, 4);
        if is_descriptor {
            call.opened(id);
        }
    }
}

fn id_for_child(call: &mut Visit, id: u64, flags: u64) {
    call.may_write("", id, 4);
    if has(flags, CLONE_CHILD_SETTID) && call.success().is_some_and(|child| child == 0 || has(flags, CLONE_VM)) {
        call.wrote(id, 4);
    }
}

/// `struct clone_args`.
fn clone_arguments(call: &mut Visit, arguments: u64) {
    let (memory, size) = (call.memory, call.args[1]);
    if !(CLONE_ARGS_SIZE_VER0.into()..=4096).contains(&size) {
        return;
    }
    call.read("", arguments, size);
    let field = |offset| memory.u64(at(arguments, offset)).filter(|_| offset < size).unwrap_or(0);
    let flags = field(0);
    if has(flags, CLONE_PIDFD) {
        id_for_parent(call, field(8), true);
    }
    if has(flags, CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID) && field(16) != 0 {
        id_for_child(call, field(16), flags);
    }
    if has(flags, CLONE_PARENT_SETTID) {
        id_for_parent(call, field(24), false);
    }
    call.read("->set_tid", field(64), field(72).saturating_mul(4));
}

/// The kernel keeps the processor's number here from now on.
fn restartable_area(call: &mut Visit, area: u64) {
    call.output("", area, 28);
}
