//! Users, groups and who is logged in.

use super::words::*;
use libc::{group, passwd, utmpx};

const USER: Len = one::<passwd>();
const GROUP: Len = one::<group>();
const LOGIN: Len = one::<utmpx>();

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    call("getpwnam", &[TEXT], "TEXT('root')").keeps(USER),
    call("getpwuid getpwent", &[V], "0").keeps(USER),
    call("fgetpwent", &[STREAM], "input()").keeps(USER),
    call("getpwnam_r", &[TEXT, Writes(USER), Keeps(bytes(3)), V, WORD_OUT], "TEXT('root'), OBJ(struct passwd), KEPT(BUF(999)), 999, BUF(8)"),
    call("getpwuid_r", &[V, Writes(USER), Keeps(bytes(3)), V, WORD_OUT], "0, OBJ(struct passwd), KEPT(BUF(999)), 999, BUF(8)"),
    call("getpwent_r", &[Writes(USER), Keeps(bytes(2)), V, WORD_OUT], "WHOLE(OBJ(struct passwd)), KEPT(BUF(999)), 999, BUF(8)"),
    call("fgetpwent_r", &[STREAM, Writes(USER), Keeps(bytes(3)), V, WORD_OUT],
        "input(), WHOLE(OBJ(struct passwd)), KEPT(BUF(999)), 999, BUF(8)"),
    call("getgrnam", &[TEXT], "TEXT('root')").keeps(GROUP),
    call("getgrgid getgrent", &[V], "0").keeps(GROUP),
    call("fgetgrent", &[STREAM], "input()").keeps(GROUP),
    call("getgrnam_r", &[TEXT, Writes(GROUP), Keeps(bytes(3)), V, WORD_OUT], "TEXT('root'), OBJ(struct group), KEPT(BUF(999)), 999, BUF(8)"),
    call("getgrgid_r", &[V, Writes(GROUP), Keeps(bytes(3)), V, WORD_OUT], "0, OBJ(struct group), KEPT(BUF(999)), 999, BUF(8)"),
    call("getgrent_r", &[Writes(GROUP), Keeps(bytes(2)), V, WORD_OUT], "WHOLE(OBJ(struct group)), KEPT(BUF(999)), 999, BUF(8)"),
    call("fgetgrent_r", &[STREAM, Writes(GROUP), Keeps(bytes(3)), V, WORD_OUT],
        "input(), WHOLE(OBJ(struct group)), KEPT(BUF(999)), 999, BUF(8)"),
    idle("setpwent endpwent setgrent endgrent getusershell"),
    kernel("getgroups", "getgroups", 2, "0, NULL"),
    call("__getgroups_chk", &[V, Walk(groups, true), V], "0, NULL, ANY"),
    call("getgrouplist", &[TEXT, V, filled(4, None), INT_OUT], "WHOLE(TEXT('none')), 0, BUF(4), OBJ(int, 1)"),
    call("initgroups", &[TEXT, V], "WHOLE(TEXT('none')), getgid()"),
    call("getlogin_r", &[Writes(TextIfZero(1)), V], "spare, 99"),
    call("__getlogin_r_chk", &[Writes(TextIfZero(1)), V, room(0, bytes(1))], "spare, 99, ANY"),

    call("getutent getutxent", &[], "").keeps(LOGIN),
    call("getutid getutxid getutline getutxline", &[Reads(LOGIN)], "WHOLE(OBJ(struct utmp, USER_PROCESS))").keeps(LOGIN),
    call("pututxline", &[Reads(LOGIN)], "WHOLE(OBJ(struct utmp))"),
    call("crypt", &[TEXT, TEXT], "TEXT('abc'), TEXT('ab')").keeps(STRING).of(Library::Crypt),
    call("crypt_r", &[TEXT, TEXT, V], "TEXT('abc'), TEXT('ab'), spare").of(Library::Crypt),
];

/// With no room, the call only counts them.
fn groups(call: &mut Visit, list: u64) {
    call.write(list, 4 * call.count().unwrap_or(0).min((call.argument(0) as u32).into()));
}
