//! Each tool finds the bugs of `tests/cases`, and nothing in the correct programs.

#[test]
fn each_case_gets_its_verdict() {
    vakt_testkit::cases::check(env!("CARGO_BIN_EXE_vakt").as_ref());
}
