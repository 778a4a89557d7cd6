//! `ptrace`.

use vakt_abi::linux::ptrace::*;

use super::words::*;

pub(super) const CALLS: &[Syscall] = &[call!(__NR_ptrace, &[int("request")]).then(&REQUESTS)];

const PID: Param = int("pid");
const REGISTERS: Len = Bytes(vakt_abi::linux::PTRACE_REGISTERS);
const FLOATING_REGISTERS: Len = Bytes(vakt_abi::linux::PTRACE_FLOATING_REGISTERS);

/// The C function is variadic, so only the low half of a number is sure to be set.
#[rustfmt::skip]
const REQUESTS: Commands = Commands {
    key: |a| a[0] as u32,
    cases: &[
        case(&[PTRACE_TRACEME], &[]),
        case(&[PTRACE_KILL, PTRACE_ATTACH, PTRACE_INTERRUPT, PTRACE_LISTEN], &[PID]),
        case(&[PTRACE_CONT, PTRACE_SINGLESTEP, PTRACE_SINGLEBLOCK, PTRACE_SYSCALL, PTRACE_SYSEMU,
            PTRACE_SYSEMU_SINGLESTEP, PTRACE_DETACH, PTRACE_SETOPTIONS, PTRACE_OLDSETOPTIONS, PTRACE_SEIZE],
            &[PID, UNUSED, int("data")]),
        case(&[PTRACE_PEEKTEXT, PTRACE_PEEKDATA, PTRACE_PEEKUSR],
            &[PID, address("addr"), output("data", LONG).labelled("peek")]),
        case(&[PTRACE_POKETEXT, PTRACE_POKEDATA, PTRACE_POKEUSR], &[PID, address("addr"), long("data")]),
        case(&[PTRACE_GETREGS], &[PID, UNUSED, output("data", REGISTERS).labelled("getregs")]),
        case(&[PTRACE_SETREGS], &[PID, UNUSED, input("data", REGISTERS).labelled("setregs")]),
        case(&[PTRACE_GETFPREGS], &[PID, UNUSED, output("data", FLOATING_REGISTERS).labelled("getfpregs")]),
        case(&[PTRACE_SETFPREGS], &[PID, UNUSED, carried("data", FLOATING_REGISTERS).labelled("setfpregs")]),
        case(&[PTRACE_GET_THREAD_AREA], &[PID, int("addr"), output("data", Bytes(16)).labelled("get_thread_area")]),
        case(&[PTRACE_SET_THREAD_AREA], &[PID, int("addr"), input("data", Bytes(12)).labelled("set_thread_area")]),
        case(&[PTRACE_ARCH_PRCTL],
            &[PID, output("addr", Computed(|a| if matches!(a[3] as u32, 0x1003 | 0x1004) { 8 } else { 0 })), int("data")]),
        case(&[PTRACE_GETEVENTMSG], &[PID, UNUSED, output("data", LONG).labelled("geteventmsg")]),
        case(&[PTRACE_GETSIGINFO], &[PID, UNUSED, output("data", SIGINFO).labelled("getsiginfo")]),
        case(&[PTRACE_SETSIGINFO], &[PID, UNUSED, carried("data", SIGINFO).labelled("setsiginfo")]),
        case(&[PTRACE_PEEKSIGINFO], &[PID, input("addr", Bytes(16)), walk("data", queued_signals)]),
        case(&[PTRACE_GETSIGMASK], &[PID, int("addr"), output("data", SIGSET)]),
        case(&[PTRACE_SETSIGMASK], &[PID, int("addr"), input("data", SIGSET)]),
        case(&[PTRACE_GETREGSET], &[PID, int("addr"), walk("data", register_set_out)]),
        case(&[PTRACE_SETREGSET], &[PID, int("addr"), walk("data", register_set_in)]),
        case(&[PTRACE_GET_SYSCALL_INFO, PTRACE_GET_RSEQ_CONFIGURATION, PTRACE_SECCOMP_GET_METADATA],
            &[PID, int("addr"), received("data", array::<u8>(2))]),
        case(&[PTRACE_SECCOMP_GET_FILTER], &[PID, int("addr"),
            walk("data", |call, filter| call.wrote(filter, call.success().unwrap_or(0).saturating_mul(8))).or_null()]),
    ],
    otherwise: &[UNUSED, GUESSED, GUESSED],
    otherwise_is_known: |_| false,
};

fn queued_signals(call: &mut Visit, infos: u64) {
    let size = SIGINFO.of(call.args);
    call.may_write("", infos, size * count(call.memory.u32(at(call.args[2], 12)).unwrap_or(0)));
    call.wrote(infos, call.success().unwrap_or(0).saturating_mul(size));
}

/// An `iovec` whose length the kernel cuts to the size of the set.
fn register_set(call: &mut Visit, vector: u64) -> (u64, u64) {
    call.read("", vector, 16);
    call.output("", at(vector, 8), 8);
    call.memory.u64(vector).zip(call.memory.u64(at(vector, 8))).unwrap_or_default()
}

fn register_set_in(call: &mut Visit, vector: u64) {
    let (registers, len) = register_set(call, vector);
    call.carry("->iov_base", registers, len);
}

fn register_set_out(call: &mut Visit, vector: u64) {
    let (registers, len) = register_set(call, vector);
    call.output("->iov_base", registers, len);
}
