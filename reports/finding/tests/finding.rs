use serde_json::{Value, json};
use vakt_finding::{Address, Baseline, Finding, Frame, JsonError, Kind, Twins, is_systems_own};

fn frame(function: &str, file: &str, line: u32, source: &str) -> Frame {
    let text = |text: &str| Some(text.to_owned());
    Frame { function: text(function), file: text(file), line: Some(line), source: text(source), ..Frame::default() }
}

#[test]
fn known_and_unknown_fields_survive_a_round_trip() {
    let record = json!({"type": "finding", "version": 1, "kind": "stack-buffer-overflow", "summary": "s", "new": [1],
        "access": {"op": "read", "size": 8, "address": "0xffff888000000001"},
        "stack": [{"function": "f(double*, int)", "file": "/src/a.cpp", "line": 3, "colour": "red"}],
        "object": {"name": "y", "storage": "stack", "size": 0, "offset": -8, "type": "double[20]", "index": 0}});
    let finding = Finding::from_record(record.clone()).unwrap().unwrap();
    assert_eq!(finding.access.as_ref().unwrap().address, Some(Address(0xffff_8880_0000_0001)));
    assert_eq!(serde_json::from_str::<Value>(&finding.to_json()).unwrap(), record);
}

#[test]
fn every_kind_has_its_name_in_json() {
    for kind in Kind::ALL {
        assert_eq!(Finding::new(kind).to_json(), format!(r#"{{"type":"finding","version":1,"kind":"{kind}"}}"#));
    }
}

#[test]
fn other_records_are_skipped_and_bad_ones_named() {
    assert!(matches!(Finding::from_record(json!({"type": "summary"})), Ok(None)));
    assert!(matches!(Finding::from_record(json!([])), Err(JsonError::NotARecord)));
    assert!(matches!(Finding::from_record(json!({"type": "finding", "version": 2})), Err(JsonError::Version(_))));
    assert!(matches!(Finding::from_record(json!({"type": "finding"})), Err(JsonError::Fields(_))));
}

#[test]
fn a_fingerprint_follows_the_bug() {
    let at = |frame| Finding { stack: vec![frame], ..Finding::new(Kind::HeapBufferOverflow) }.compute_fingerprint();
    let sited = |site: &str, frame| Frame { site: Some(site.to_owned()), ..frame };
    let original = at(sited("a-0", frame("f(int)", "/a/x.c", 3, "p[n] = 0;")));
    assert_eq!(original, at(sited("a-0", frame("f(int) [clone .cold]", "/b/x.c", 40, "edited"))));
    assert_ne!(original, at(sited("a-1", frame("f(int)", "/a/x.c", 4, "p[n] = 0;"))));
    assert_ne!(original, at(sited("a-0", frame("g(int)", "/a/x.c", 3, "p[n] = 0;"))));
}

#[test]
fn twins_in_a_log_are_numbered_and_a_baseline_hides_only_the_one_that_it_has() {
    let at = |line| Finding { stack: vec![frame("f", "x.c", line, "free(p);")], ..Finding::new(Kind::DoubleFree) };
    let mut twins = Twins::default();
    let [first, second, again] = [3, 9, 3].map(|line| twins.fingerprint(&at(line)));
    assert!(first != second && first == again);
    let mut baseline = Baseline::default();
    baseline.add(&at(3));
    let named = |line, name: &String| Finding { fingerprint: Some(name.clone()), ..at(line) };
    assert_eq!([named(5, &first), named(11, &second)].map(|finding| baseline.hides(&finding)), [true, false]);
}

#[test]
fn the_system_s_own_files_are_known_by_their_folders() {
    for path in ["/usr/bin/make", "/lib/libc.so.6", "/home/a/.rustup/toolchains/stable/bin/rustc"] {
        assert!(is_systems_own(path.as_ref()), "{path}");
    }
    for path in ["/usr/local/bin/app", "/usr/src/app/test", "/library/test", "/a/.pyenv/lib/site-packages/mine.so"] {
        assert!(!is_systems_own(path.as_ref()), "{path}");
    }
}

#[test]
fn either_side_of_a_race_may_come_first() {
    let (a, b) = (vec![frame("a", "x.c", 1, "n++;")], vec![frame("b", "x.c", 2, "n--;")]);
    let race = |stack, other| Finding { stack, other, ..Finding::new(Kind::DataRace) }.compute_fingerprint();
    assert_eq!(race(a.clone(), b.clone()), race(b, a));
}

#[test]
fn names_are_shortened() {
    for (long, short) in [
        ("myFunction(double*, int)", "myFunction"),
        ("void std::vector<int, std::allocator<int> >::_M_insert<int>(int&&)", "std::vector::_M_insert"),
        ("operator new[](unsigned long)", "operator new[]"),
        ("std::ostream& std::operator<< <char>(std::ostream&, char const*)", "std::operator<<"),
        ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda}::operator()"),
        ("main::$_13::operator()(int) const", "main::{lambda}::operator()"),
        ("run(int)::'lambda0'(char)::operator()(char) const", "run::{lambda}::operator()"),
        ("main::$_0::reset()", "main::$_0::reset"),
        ("(anonymous namespace)::Pool::~Pool()", "Pool::~Pool"),
        ("name[abi:cxx11](int)", "name"),
        ("<alloc::vec::Vec<T,A> as core::ops::drop::Drop>::drop", "alloc::vec::Vec::drop"),
        ("core::ptr::drop_in_place::<fn() -> u8>", "core::ptr::drop_in_place"),
        ("parse.isra.0", "parse"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("(below main)", "(below main)"),
        ("operators", "operators"),
    ] {
        assert_eq!(frame(long, "", 1, "").short_function().unwrap(), short);
    }
}

#[test]
fn a_name_of_endless_brackets_is_shortened_without_endless_recursion() {
    let name = "<".repeat(1 << 17) + "f";
    assert!(frame(&name, "", 1, "").short_function().unwrap().ends_with('f'));
}

#[test]
fn the_manual_explains_every_kind() {
    let page = include_str!("../../../docs/findings.md");
    for kind in Kind::ALL {
        assert!(page.contains(&format!("`{kind}`")), "{kind}");
    }
}
