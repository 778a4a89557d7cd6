//! Each tool finds the bugs of `tests/cases`, and nothing in the correct programs.

fn check(mode: &str) {
    vakt_testkit::cases::check(env!("CARGO_BIN_EXE_vakt").as_ref(), mode);
}

#[test]
fn memcheck() {
    check("memcheck");
}

#[test]
fn addrcheck() {
    check("addrcheck");
}

#[test]
fn sgcheck() {
    check("sgcheck");
}

#[test]
fn compiled() {
    check("compiled");
}

#[test]
fn helgrind() {
    check("helgrind");
}

#[test]
fn drd() {
    check("drd");
}
