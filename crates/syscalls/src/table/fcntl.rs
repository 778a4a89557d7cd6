//! `fcntl`.

use linux_raw_sys::general::*;

use super::words::*;

pub(super) const CALLS: &[Syscall] = &[call!(__NR_fcntl, &[fd("fd"), int("cmd")]).then(&COMMANDS)];

const LOCK: &[Field] =
    &[Field("->l_type", 0, 2), Field("->l_whence", 2, 2), Field("->l_start", 8, 8), Field("->l_len", 16, 8)];
/// A lock on an open file description must have a zero `l_pid`.
const DESCRIPTION_LOCK: &[Field] =
    &[Field("->l_type", 0, 2), Field("->l_whence", 2, 2), Field("->l_start", 8, 16), Field("->l_pid", 24, 4)];

#[rustfmt::skip]
const COMMANDS: Commands = Commands {
    key: |a| a[1] as u32,
    cases: &[
        case(&[F_GETFD, F_GETFL, F_GETOWN, F_GETSIG, F_GETLEASE, F_GETPIPE_SZ, F_GET_SEALS, F_CREATED_QUERY], &[]),
        case(&[F_SETFD, F_SETFL, F_SETOWN, F_SETSIG, F_SETLEASE, F_NOTIFY, F_SETPIPE_SZ, F_ADD_SEALS], &[int("arg")]),
        case(&[F_DUPFD, F_DUPFD_CLOEXEC], &[int("arg")]).gives(Outcome::Fd),
        case(&[F_DUPFD_QUERY], &[fd("arg")]),
        case(&[F_SETLK, F_SETLKW], &[fields("lock", LOCK)]),
        case(&[F_GETLK], &[walk("lock", |call, lock| lock_query(call, lock, LOCK))]),
        case(&[F_OFD_SETLK, F_OFD_SETLKW], &[fields("lock", DESCRIPTION_LOCK)]),
        case(&[F_OFD_GETLK], &[walk("lock", |call, lock| lock_query(call, lock, DESCRIPTION_LOCK))]),
        case(&[F_SETOWN_EX], &[input("arg", one::<f_owner_ex>()).labelled("F_SETOWN_EX")]),
        case(&[F_GETOWN_EX], &[output("arg", one::<f_owner_ex>()).labelled("F_GETOWN_EX")]),
        case(&[F_GETOWNER_UIDS, F_GET_RW_HINT, F_GET_FILE_RW_HINT], &[output("arg", LONG)]),
        case(&[F_SET_RW_HINT, F_SET_FILE_RW_HINT], &[input("arg", LONG)]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};

/// If no lock is in the way, only the type changes, and `l_pid` stays as undefined as it was.
fn lock_query(call: &mut Visit, lock: u64, fields: &[Field]) {
    const SIZE: u64 = size_of::<flock>() as u64;
    call.fields(lock, fields, SIZE);
    call.may_write("", lock, SIZE);
    if call.success().is_some() {
        call.wrote(lock, 4);
        if call.memory.u16(lock) != Some(F_UNLCK.into()) {
            call.wrote(at(lock, 8), 20);
        }
    }
}
