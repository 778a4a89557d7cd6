//! The sanitizers' headers and options, as programs that were written for them use them.

use super::{shell, succeed, with_bugs};
use vakt_testkit::bench;

#[test]
fn every_function_in_the_headers_links() {
    let of_addresses =
        "allocator_interface asan_interface coverage_interface lsan_interface ubsan_interface linux_syscall_hooks";
    for (checks, headers, fewest) in
        [("address", of_addresses, 700), ("thread", "tsan_interface tsan_interface_atomic", 100)]
    {
        // Only the program can define `__tsan_on_finalize`.
        let script = format!(
            "printf '#include <sanitizer/%s.h>\\n' {headers} >all.c
            names=$(vakt-cc -E all.c | grep -oE '\\b__(asan|lsan|ubsan|tsan|sanitizer)_\\w+ *\\(' | tr -d ' (' | sort -u)
            names=$(printf '%s,' $names | sed s/__tsan_on_finalize,//)
            echo \"void *all[] = {{$names}}; int main(void) {{ return sizeof all / sizeof *all < {fewest}; }}\" >>all.c
            vakt-cc -fsanitize={checks} all.c; ./a.out"
        );
        succeed(&bench!(), "clang", &script);
    }
}

#[test]
fn the_functions_do_what_the_headers_say() {
    let bench = bench!();
    let build = "vakt-cc -g -w -fsanitize=address -fsanitize-coverage=func,trace-pc-guard $TESTS/interface.c";
    let run =
        shell(&bench, "clang", &format!("{build}; ASAN_OPTIONS=coverage=1 ./a.out; wc -c <$(echo a.out.*.sancov)"));
    assert_eq!((run.status, run.kinds()), (0, vec!["heap-use-after-free", "double-free"]), "{}", run.stderr);
    assert!(run.stderr.contains("5000 byte(s)"), "{}", run.stderr);
    // The header, and the four functions that ran once the guards had their numbers.
    assert_eq!(run.stdout.trim(), (8 + 4 * 8).to_string());
}

#[test]
fn options_switch_checks_off() {
    let bench = with_bugs("clang", "");
    bench.write("options", "\u{feff}intercept_strlen=0\r\n");
    for (option, bug) in [
        ("check_printf=0", "printf"),
        ("replace_str=0", "strcpy"),
        ("replace_intrin=0", "memcpy"),
        ("intercept_intrin=0", "overlap"),
        ("intercept_strcmp=0", "strcmp"),
        ("include=options", "strlen"),
        ("poison_heap=0", "strcmp"),
        ("report_globals=0", "stpcpy"),
    ] {
        let run = shell(&bench, "clang", &format!("ASAN_OPTIONS={option} ./bugs {bug}"));
        assert!(run.findings.is_empty() && !run.stderr.contains("not supported"), "{option}\n{}", run.stderr);
    }
    assert_eq!(shell(&bench, "clang", "ASAN_OPTIONS=check_printf=0 ./bugs sprintf").kinds(), ["stack-buffer-overflow"]);
}

#[test]
fn the_leak_search_looks_where_it_is_told() {
    let bench = bench!();
    succeed(&bench, "clang", "vakt-cc -w $TESTS/roots.c");
    for (place, options, is_lost) in [
        ("global", "use_stacks=0:use_registers=0:use_tls=0:use_root_regions=0", false),
        ("global", "use_globals=0", true),
        ("tls", "use_stacks=0:use_registers=0:use_root_regions=0", false),
        ("tls", "use_tls=0", true),
        ("stack", "use_registers=0:use_tls=0:use_root_regions=0", false),
        ("stack", "use_stacks=0:use_registers=0", true),
        ("ended_tls", "", true),
        ("packed", "", true),
        ("packed", "use_unaligned=1", false),
        ("poisoned", "", false),
        ("poisoned", "use_poisoned=0", true),
        ("mapping", "", false),
        ("mapping", "use_root_regions=0", true),
        ("withdrawn", "", true),
        ("guarded_block", "", false),
        ("under_fiber", "detect_stack_use_after_return=0", false),
        ("returned_under_fiber", "detect_stack_use_after_return=0", true),
        ("abandoned", "", true),
    ] {
        let run = shell(&bench, "clang", &format!("LSAN_OPTIONS={options} ./a.out {place}"));
        let is_reported = run.findings.iter().any(|finding| finding["leak"]["bytes"] == 10);
        assert_eq!((run.status, is_reported), (i32::from(is_lost), is_lost), "{place} {options}\n{}", run.stderr);
    }
}

#[test]
fn limits_on_the_heap_hold() {
    let bench = bench!();
    let program = "#include <stdlib.h>\n#include <string.h>\n#include <sys/resource.h>\nvoid *kept[60];\n\
        int main(int argc, char **argv) {\n\
        if (argc > 1) setrlimit(RLIMIT_AS, &(struct rlimit){1 << 19, 1 << 19});\n\
        for (int at = 0; at < 60; at++) memset(kept[at] = malloc(1 << 20), 1, 1 << 20); }\n";
    bench.write("grow.c", program);
    succeed(&bench, "gcc", "vakt-cc grow.c; ASAN_OPTIONS=hard_rss_limit_mb=500:mmap_limit_mb=500 ./a.out");
    for (option, check) in [("hard_rss_limit_mb", "rss-limit-exceeded"), ("mmap_limit_mb", "mmap-limit-exceeded")] {
        assert_eq!(shell(&bench, "gcc", &format!("ASAN_OPTIONS={option}=50 ./a.out")).findings[0]["check"], check);
    }
    assert_eq!(shell(&bench, "gcc", "./a.out limited").kinds(), ["bad-allocation"]);
}

#[test]
fn a_programs_own_malloc_can_call_the_runtimes() {
    let bench = bench!();
    bench.write("poke.c", super::OVERFLOW);
    bench.write("main.c", super::MAIN);
    let own = "void *__interceptor_malloc(unsigned long);\nvoid *malloc(unsigned long size) { return __interceptor_malloc(size); }\n";
    bench.write("own.c", own);
    super::assert_overflow(&shell(&bench, "gcc", "vakt-cc main.c poke.c own.c; ./a.out"));
}
