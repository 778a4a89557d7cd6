//! `prctl`, `arch_prctl` and `seccomp`.

use linux_raw_sys::prctl::*;
use linux_raw_sys::ptrace as seccomp;

use super::sockets::filter_program;
use super::words::*;

pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_prctl, &[int("option")]).then(&OPTIONS),
    call!(__NR_arch_prctl, &[int("option")]).then(&ARCH_OPTIONS),
    call!(__NR_seccomp, &[int("operation"), int("flags")]).then(&SECCOMP_OPERATIONS),
];

/// `prctl` is variadic in C, so only the low half of a number is sure to be set.
#[rustfmt::skip]
const OPTIONS: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[
        case(&[PR_GET_DUMPABLE, PR_GET_KEEPCAPS, PR_GET_TIMING, PR_GET_SECCOMP, PR_GET_SECUREBITS, PR_GET_TIMERSLACK,
            PR_TASK_PERF_EVENTS_DISABLE, PR_TASK_PERF_EVENTS_ENABLE], &[]),
        case(&[PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_UNALIGN, PR_SET_KEEPCAPS, PR_SET_FPEMU, PR_SET_FPEXC,
            PR_SET_TIMING, PR_SET_ENDIAN, PR_CAPBSET_READ, PR_CAPBSET_DROP, PR_SET_TSC, PR_SET_SECUREBITS,
            PR_SET_TIMERSLACK, PR_SET_PTRACER, PR_SET_CHILD_SUBREAPER, PR_SET_FP_MODE, PR_GET_FP_MODE, PR_SVE_SET_VL,
            PR_SVE_GET_VL, PR_SME_SET_VL, PR_SME_GET_VL, PR_PAC_RESET_KEYS, PR_FUTEX_HASH], &[int("arg2")]),
        // These insist that their spare arguments are zero.
        case(&[PR_MCE_KILL, PR_MCE_KILL_GET, PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS, PR_SET_THP_DISABLE,
            PR_GET_THP_DISABLE, PR_MPX_ENABLE_MANAGEMENT, PR_MPX_DISABLE_MANAGEMENT, PR_CAP_AMBIENT,
            PR_GET_SPECULATION_CTRL, PR_SET_SPECULATION_CTRL, PR_SET_TAGGED_ADDR_CTRL, PR_GET_TAGGED_ADDR_CTRL,
            PR_SET_IO_FLUSHER, PR_GET_IO_FLUSHER, PR_SET_SYSCALL_USER_DISPATCH, PR_SET_MDWE, PR_GET_MDWE,
            PR_SET_MEMORY_MERGE, PR_GET_MEMORY_MERGE, PR_SET_SHADOW_STACK_STATUS, PR_LOCK_SHADOW_STACK_STATUS,
            PR_TIMER_CREATE_RESTORE_IDS], &[int("arg2"), int("arg3"), int("arg4"), int("arg5")]),
        case(&[PR_GET_PDEATHSIG, PR_GET_UNALIGN, PR_GET_FPEMU, PR_GET_FPEXC, PR_GET_ENDIAN, PR_GET_TSC,
            PR_GET_CHILD_SUBREAPER], &[output("arg2", INT)]),
        case(&[PR_GET_TID_ADDRESS, PR_GET_SHADOW_STACK_STATUS], &[output("arg2", LONG)]),
        case(&[PR_SET_NAME], &[short_text("name", 15).labelled("set-name")]),
        case(&[PR_GET_NAME], &[output("name", Bytes(16)).labelled("get-name")]),
        case(&[PR_GET_AUXV], &[received("arg2", Arg(2)), long("arg3"), int("arg4"), int("arg5")]),
        case(&[PR_SET_SECCOMP], &[int("mode"),
            walk("filter", filter_program).or_null().only_if(|a| a[1] as u32 == seccomp::SECCOMP_MODE_FILTER)]),
        case(&[PR_SET_VMA], &[int("arg2"), address("arg3"), long("arg4"), short_text("arg5", 80).or_null()]),
        case(&[PR_SET_MM], &[int("arg2"), walk("arg3", memory_map), int("arg4"), int("arg5")]),
        case(&[PR_SCHED_CORE], &[int("arg2"), int("arg3"), int("arg4"),
            output("arg5", LONG).only_if(|a| a[1] as u32 == PR_SCHED_CORE_GET)]),
    ],
    otherwise: &[GUESSED; 4],
    otherwise_is_known: |_| false,
};

fn memory_map(call: &mut Visit, value: u64) {
    match call.args[1] as u32 {
        PR_SET_MM_AUXV | PR_SET_MM_MAP => call.read("", value, call.args[3]),
        PR_SET_MM_MAP_SIZE => call.output("", value, 4),
        _ => {}
    }
}

#[rustfmt::skip]
const ARCH_OPTIONS: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[
        // `SET_GS`, `SET_FS`, the three `MAP_VDSO`.
        case(&[0x1001, 0x1002, 0x2001, 0x2002, 0x2003], &[address("arg2")]),
        // `GET_FS`, `GET_GS`, the three `GET_XCOMP`, `GET_UNTAG_MASK`, `GET_MAX_TAG_BITS`, `SHSTK_STATUS`.
        case(&[0x1003, 0x1004, 0x1021, 0x1022, 0x1024, 0x4001, 0x4003, 0x5005],
            &[output("arg2", LONG).labelled("addr")]),
        // `GET_CPUID`, `FORCE_TAGGED_SVA`, and a `CET_STATUS` that some C libraries try and no kernel has.
        case(&[0x1011, 0x4004, 0x3001], &[]),
        // `SET_CPUID`, the two `REQ_XCOMP`, `ENABLE_TAGGED_ADDR`, the other `SHSTK`.
        case(&[0x1012, 0x1023, 0x1025, 0x4002, 0x5001, 0x5002, 0x5003, 0x5004], &[int("arg2")]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};

const SECCOMP_OPERATIONS: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[
        case(&[seccomp::SECCOMP_SET_MODE_STRICT], &[address("args")]),
        // Libraries probe for flags with a null program.
        case(&[seccomp::SECCOMP_SET_MODE_FILTER], &[walk("args", filter_program).or_null()])
            .gives(Outcome::FdIf(|a| has(a[1], seccomp::SECCOMP_FILTER_FLAG_NEW_LISTENER))),
        case(&[seccomp::SECCOMP_GET_ACTION_AVAIL], &[input("args", INT)]),
        case(&[seccomp::SECCOMP_GET_NOTIF_SIZES], &[output("args", one::<seccomp::seccomp_notif_sizes>())]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};
