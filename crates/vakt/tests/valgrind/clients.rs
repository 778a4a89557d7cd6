use crate::{VALGRIND, assert_in_order, link};
use std::io::Read;
use std::net::TcpListener;
use vakt_testkit::{Bench, Run, bench};

const GOOD: &str = "int main(void) { return 0; }";
const BAD: &str = r#"
    #include <stdlib.h>
    #include <unistd.h>
    char *kept;
    int main(void) {
        volatile char *block = malloc(4);
        block[4] = block[5];
        if (block[0]) kept = 0;
        kept = malloc(3);
        if (write(1, kept, 3)) block = 0;
        free(kept + 1);
        return 0;
    }"#;

/// Runs a shell command with Vakt first in the path, under the name `valgrind`.
fn shell(bench: &Bench, command: &str) -> Run {
    let path = format!("{}:{}", bench.path("bin").display(), std::env::var("PATH").unwrap());
    bench.run(bench.command("sh").args(["-c", &format!("({command}) 2>&1")]).env("PATH", path))
}

fn with_programs() -> Bench {
    let bench = bench!();
    link(&bench, "valgrind");
    bench.build("gcc -g -w", "good.c", GOOD);
    bench.build("gcc -g -w", "bad.c", BAD);
    bench
}

#[test]
fn ctest_counts_the_same_defects() {
    let bench = with_programs();
    let tests = "add_test(good ${CMAKE_SOURCE_DIR}/good)\nadd_test(bad ${CMAKE_SOURCE_DIR}/bad)";
    bench.write(
        "CMakeLists.txt",
        format!("cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\ninclude(CTest)\n{tests}"),
    );
    let defects = |folder: &str, option: &str| {
        let run = shell(&bench, &format!("cmake -B {folder} {option} && cd {folder} && ctest -T memcheck"));
        run.stdout.split_once("Memory checking results:").unwrap_or_else(|| panic!("{}", run.stdout)).1.to_owned()
    };
    let ours = defects("ours", "");
    assert_in_order(
        &std::fs::read_to_string(bench.path("ours/DartConfiguration.tcl")).unwrap(),
        &[bench.path("bin/valgrind").to_str().unwrap()],
    );
    assert_eq!(ours, defects("theirs", &format!("-DMEMORYCHECK_COMMAND={VALGRIND}")));
    assert_in_order(&ours, &["Memory Leak - 1"]);
}

#[test]
fn meson_fails_only_the_bad_test() {
    let bench = with_programs();
    bench.write(
        "meson.build",
        "project('p')\nforeach name : ['good', 'bad']\ntest(name, find_program(name))\nendforeach\n",
    );
    let run = shell(
        &bench,
        "meson setup build && meson test -C build --num-processes=1 --wrapper='valgrind --error-exitcode=7'",
    );
    assert_in_order(&run.stdout, &["good", "OK", "bad", "exit status 7"]);
}

#[test]
fn the_autoconf_macro_finds_the_tools_and_fails_only_the_bad_test() {
    let bench = with_programs();
    let configure =
        "AC_INIT([p],[1])\nAM_INIT_AUTOMAKE([foreign])\nAX_VALGRIND_CHECK\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n";
    bench.write("configure.ac", configure);
    bench.write("Makefile.am", "TESTS = good bad\n@VALGRIND_CHECK_RULES@\n");
    let run = shell(&bench, "autoreconf -i && ./configure --enable-valgrind && make check-valgrind-memcheck");
    assert_in_order(&run.stdout, &["tool memcheck... yes", "PASS: good", "FAIL: bad"]);
}

#[test]
fn xml_reaches_a_socket_whole() {
    let (bench, listener) = (with_programs(), TcpListener::bind("127.0.0.1:0").unwrap());
    shell(&bench, &format!("valgrind --xml=yes --xml-socket={} ./bad", listener.local_addr().unwrap()));
    let mut xml = String::new();
    listener.accept().unwrap().0.read_to_string(&mut xml).unwrap();
    let kinds =
        ["InvalidRead", "InvalidWrite", "UninitCondition", "SyscallParam", "InvalidFree", "Leak_DefinitelyLost"];
    assert_in_order(&xml, &[&["<protocolversion>4<"], &kinds[..], &["</valgrindoutput>"]].concat());
}

#[test]
fn each_tool_takes_the_suppressions_that_the_other_writes() {
    let bench = with_programs();
    for (writer, reader) in [("valgrind", VALGRIND), (VALGRIND, "valgrind")] {
        let write =
            format!("{writer} --leak-check=full --gen-suppressions=all --log-file=log ./bad; grep -v ^== log >supp");
        let run = shell(&bench, &format!("{write}; {reader} --leak-check=full --suppressions=supp ./bad"));
        assert_in_order(&run.stdout, &["ERROR SUMMARY: 0 errors from 0 contexts (suppressed: 6 from 6)"]);
    }
}

#[test]
fn they_agree_on_the_names_of_inlined_functions() {
    let bench = with_programs();
    let source = "struct Box { template <class T> static T *make() { return new T; } };
        int *volatile kept;
        int main() { kept = Box::make<int>(), kept = 0; }";
    bench.write("inlined.cpp", source);
    assert_eq!(shell(&bench, "g++ -g -O2 inlined.cpp -o inlined").status, 0);
    for (writer, reader) in [("valgrind", VALGRIND), (VALGRIND, "valgrind")] {
        let write =
            format!("{writer} --leak-check=full --gen-suppressions=all ./inlined 2>&1 | grep -v ^== | tee supp");
        let run = shell(&bench, &format!("{write}; {reader} --leak-check=full --suppressions=supp ./inlined"));
        assert_in_order(&run.stdout, &["fun:make<int>", "0 errors from 0 contexts (suppressed: 1 from 1)"]);
    }
}
