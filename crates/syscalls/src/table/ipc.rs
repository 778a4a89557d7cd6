//! System V and POSIX message queues, semaphores and shared memory.

use super::signals::notification;
use super::words::*;

const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
const IPC_STAT: u32 = 2;
const IPC_INFO: u32 = 3;
const MSG_STAT: u32 = 11;
const MSG_INFO: u32 = 12;
const MSG_STAT_ANY: u32 = 13;
const SHM_LOCK: u32 = 11;
const SHM_UNLOCK: u32 = 12;
const SHM_STAT: u32 = 13;
const SHM_INFO: u32 = 14;
const SHM_STAT_ANY: u32 = 15;
const GETPID: u32 = 11;
const GETVAL: u32 = 12;
const GETALL: u32 = 13;
const GETNCNT: u32 = 14;
const GETZCNT: u32 = 15;
const SETVAL: u32 = 16;
const SETALL: u32 = 17;
const SEM_STAT: u32 = 18;
const SEM_INFO: u32 = 19;
const SEM_STAT_ANY: u32 = 20;

/// What `IPC_SET` takes from `struct ipc64_perm`: the user, the group and the mode.
const OWNER: Field = Field("", 4, 8);
const MODE: Field = Field("", 20, 2);
const OPERATIONS: Param = input("sops", Len::Count(2, 6));
const QUEUE_ATTRIBUTES: Len = Bytes(64);

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_shmget, &[int("key"), long("size"), int("shmflg")]),
    call!(__NR_shmat, &[int("shmid"), address("shmaddr"), int("shmflg")]).gives(Outcome::Address),
    call!(__NR_shmdt, &[address("shmaddr")]),
    call!(__NR_shmctl, &[int("shmid"), int("cmd")]).then(&SEGMENT_COMMANDS),
    call!(__NR_semget, &[int("key"), int("nsems"), int("semflg")]),
    call!(__NR_semop, &[int("semid"), OPERATIONS, int("nsoops")]),
    call!(__NR_semtimedop, &[int("semid"), OPERATIONS, int("nsoops"), input("timeout", TIMESPEC).or_null()]),
    call!(__NR_semctl, &[int("semid"), int("semnum"), int("cmd")]).then(&SEMAPHORE_COMMANDS),
    call!(__NR_msgget, &[int("key"), int("msgflg")]),
    call!(__NR_msgsnd, &[int("msqid"), walk("msgp", message_in), long("msgsz"), int("msgflg")]),
    call!(__NR_msgrcv, &[int("msqid"), walk("msgp", message_out), long("msgsz"), long("msgtyp"), int("msgflg")]),
    call!(__NR_msgctl, &[int("msqid"), int("cmd")]).then(&QUEUE_COMMANDS),

    call!(__NR_mq_open, &[text("name"), int("oflag"), int("mode").only_if(|a| has(a[1], linux::O_CREAT)),
        fields("attr", &[Field("->mq_maxmsg", 8, 8), Field("->mq_msgsize", 16, 8)])
            .or_null().only_if(|a| has(a[1], linux::O_CREAT))]).gives(Outcome::Fd),
    call!(__NR_mq_unlink, &[text("name")]),
    call!(__NR_mq_timedsend, &[fd("mqdes"), input("msg_ptr", Arg(2)), long("msg_len"), int("msg_prio"),
        input("abs_timeout", TIMESPEC).or_null()]),
    call!(__NR_mq_timedreceive, &[fd("mqdes"), received("msg_ptr", Arg(2)), long("msg_len"),
        output("msg_prio", INT).or_null(), input("abs_timeout", TIMESPEC).or_null()]),
    call!(__NR_mq_notify, &[fd("mqdes"), walk("notification", notification).or_null()]),
    call!(__NR_mq_getsetattr, &[fd("mqdes"), fields("mqstat", &[Field("->mq_flags", 0, 8)]).or_null(),
        output("omqstat", QUEUE_ATTRIBUTES).or_null()]),
];

const SEGMENT_COMMANDS: Commands = Commands {
    key: |a| a[1] as u32,
    cases: &[
        case(&[IPC_RMID, SHM_LOCK, SHM_UNLOCK], &[]),
        case(&[IPC_SET], &[fields("buf", &[OWNER, MODE]).labelled("IPC_SET, buf")]),
        case(&[IPC_STAT, SHM_STAT, SHM_STAT_ANY], &[output("buf", Bytes(112)).labelled("IPC_STAT, buf")]),
        case(&[IPC_INFO], &[output("buf", Bytes(72)).labelled("IPC_INFO, buf")]),
        case(&[SHM_INFO], &[output("buf", Bytes(48)).labelled("SHM_INFO, buf")]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};

const QUEUE_COMMANDS: Commands = Commands {
    key: |a| a[1] as u32,
    cases: &[
        case(&[IPC_RMID], &[]),
        case(&[IPC_SET], &[fields("buf", &[OWNER, MODE, Field("", 88, 8)]).labelled("IPC_SET, buf")]),
        case(&[IPC_STAT, MSG_STAT, MSG_STAT_ANY], &[output("buf", Bytes(120)).labelled("IPC_STAT, buf")]),
        case(&[IPC_INFO, MSG_INFO], &[output("buf", Bytes(32)).labelled("IPC_INFO, buf")]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};

const SEMAPHORE_COMMANDS: Commands = Commands {
    key: |a| a[2] as u32,
    cases: &[
        case(&[IPC_RMID, GETPID, GETVAL, GETNCNT, GETZCNT], &[]),
        case(&[SETVAL], &[int("arg")]),
        case(&[IPC_SET], &[fields("arg", &[OWNER, MODE]).labelled("IPC_SET, arg.buf")]),
        case(&[IPC_STAT, SEM_STAT, SEM_STAT_ANY], &[output("arg", Bytes(104)).labelled("IPC_STAT, arg.buf")]),
        case(&[IPC_INFO, SEM_INFO], &[output("arg", Bytes(40)).labelled("IPC_INFO, arg.buf")]),
        case(&[GETALL], &[output("arg", Computed(all_values)).labelled("IPC_GETALL, arg.array")]),
        case(&[SETALL], &[input("arg", Computed(all_values)).labelled("IPC_SETALL, arg.array")]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};

/// The size of the values of a set of semaphores. Only the kernel knows how many there are.
fn all_values(args: &Args) -> u64 {
    let sets = std::fs::read_to_string("/proc/sysvipc/sem").unwrap_or_default();
    let members = sets.lines().find_map(|line| {
        let mut columns = line.split_whitespace();
        let (id, members) = (columns.nth(1)?, columns.nth(1)?);
        members.parse::<u64>().ok().filter(|_| id.parse() == Ok(args[0] as i32))
    });
    2 * members.unwrap_or(0)
}

fn message_in(call: &mut Visit, message: u64) {
    call.read("->mtype", message, 8);
    call.read("->mtext", at(message, 8), call.args[2]);
}

fn message_out(call: &mut Visit, message: u64) {
    call.output("->mtype", message, 8);
    call.may_write("->mtext", at(message, 8), call.args[2]);
    call.wrote(at(message, 8), call.success().unwrap_or(0));
}
