//! Generated programs, each in a correct form and one that is off by some. No correct one may raise an alarm.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_testkit::{Random, bench, judge_all};

const TYPES: [&str; 5] = ["char", "short", "int", "long", "struct cell"];
/// `T` is the element's type, `N` the length, and `a` the array.
const ARRAYS: [&str; 6] = [
    "T a[N];",
    "T *a = __builtin_alloca((N + argc - 1) * sizeof(T));",
    "static T a[N];",
    "T *a = global;",
    "T a[N + argc - 1];",
    "T b[7], a[N], c[3];",
];
/// The same for C++. Each has memory to spare.
const CONTAINERS: [&str; 6] = [
    "std::vector<T> a(N + 4); a.resize(N);",
    "std::vector<T> a; a.reserve(64); while (a.size() < N) a.push_back(value);",
    "std::deque<T> a(N + 3); a.resize(N);",
    "T all[N + 4] = {}; std::span<T> a(all, N);",
    "std::array<T, N> a{};",
    "auto owner = std::make_shared<Box>(); std::weak_ptr<Box> weak = owner; T *a = owner->all;\
     if (i >= N) owner.reset(); i %= N;",
];
/// Each touches element `i`.
const ACCESSES: [&str; 8] = [
    "a[i] = value;",
    "put(&a[0], i);",
    "T *p = &a[0]; p += i; *p = value;",
    "holder.pointer = &a[0]; put_through(&holder, i);",
    "for (long k = 0; k != i; k += i < 0 ? -1 : 1) a[k] = value; a[i] = value;",
    "memcpy(&a[i], &value, sizeof value * argc);",
    "T *p = argc > 5 ? global : &a[0]; value = p[i];",
    "T *p = same(&a[0]); T **q = &p; (*q)[i] = value;",
];
/// The same for containers, whose size only an index is held to.
const READS: [&str; 3] = [
    "sum = *(char *)&a[i];",
    "for (long k = 0; k <= i; k++) sum += *(char *)&a[k];",
    "const T &element = a[i]; sum = *(const char *)&element;",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Plain,
    Optimised,
    Containers,
}

/// A program that takes its index from `WANTED`, with a correct index and a wrong one.
fn program(family: Family, seed: u64) -> (String, [i64; 2]) {
    let mut random = Random(seed);
    let mut below = |limit| random.below(limit);
    let (ty, kind, access) = (TYPES[below(5)], below(6), below(8));
    let (array, access) = match family {
        Family::Containers => (CONTAINERS[kind], READS[access % 3]),
        _ => (ARRAYS[kind], ACCESSES[access]),
    };
    let length = 3 + below(30) as i64;
    // A first access just before an array, where another ends, is also what a correct program makes from that end.
    let may_follow_other = ["global", "static", "c[3]"].iter().any(|word| array.contains(word))
        || family == Family::Plain && array == "T a[N];" && access.contains("&p;");
    let is_high = below(3) != 0 || may_follow_other || family == Family::Containers;
    let indexes = [0, 1 + below(2) as i64].map(|off| if is_high { length - 1 + off } else { -off });
    let used = ["array", "deque", "span", "vector", "make_shared"].into_iter().find(|name| array.contains(name));
    let header = used.map_or("stddef.h", |name| if name == "make_shared" { "memory" } else { name });
    let source = format!(
        "#include <{header}>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\nstruct cell {{ int x, y, z; }};\ntypedef {ty} T;
        #define N {length}\n#define CALLED __attribute__((noinline))
        T value, global[N];\nstruct holder {{ int number; T *pointer; }} holder;\nvolatile long sum;
        #ifdef __cplusplus\nstruct Box {{ T all[N] = {{}}; ~Box() {{}} }};\n#endif
        CALLED void put(T *to, long at) {{ to[at] = value; }}
        CALLED void put_through(struct holder *in, long at) {{ put(in->pointer, at); }}
        CALLED T *same(T *pointer) {{ return pointer; }}
        int main(int argc, char **argv) {{\nlong i = atol(getenv(\"WANTED\"));\n{array}\n{access}\nholder.pointer = &a[0];\n_exit(0);\n}}\n"
    );
    (source, indexes)
}

/// Answers with how many pairs there were, and in how many of them Vakt and AddressSanitizer found the bug.
fn judge_pairs(family: Family, usual_count: u64) -> [u64; 3] {
    let count = std::env::var("VAKT_GENERATED").map_or(usual_count, |count| count.parse().unwrap());
    let [own, peer] = [0, 0].map(AtomicU64::new);
    judge_all(&Vec::from_iter(0..count), |&seed| {
        let (bench, (source, [right, wrong])) = (bench!(), program(family, seed));
        let (compilers, flags, file) = match family {
            Family::Plain => (["gcc", "clang"], "", "pair.c"),
            Family::Optimised => (["gcc", "clang"], "-O2", "pair.c"),
            Family::Containers => (["g++", "clang++"], "-std=c++20", "pair.cpp"),
        };
        if std::env::var_os("VAKT_GENERATED").is_some() {
            let checked = bench.build(&format!("{} -w {flags} -fsanitize=address", compilers[0]), file, &source);
            let settings = [("ASAN_OPTIONS", "symbolize=0"), ("WANTED", &wrong.to_string())];
            let status = bench.run(bench.command(checked).envs(settings)).status;
            peer.fetch_add((status != 0).into(), Relaxed);
        }
        let compiler = format!("{} -w -g {flags}", compilers[seed as usize % 2]);
        // An overrun may change the loop that makes it, so the program is stopped there.
        let options = "--tool=sgcheck --leak-check=no --exit-on-first-error=yes --error-exitcode=1";
        let built = bench.build(&compiler, file, &source);
        let [correct, flawed] = [right, wrong].map(|index| {
            let mut command = bench.command(&bench.vakt);
            command.args(options.split(' ')).arg(bench.json_option()).arg(&built);
            bench.run(command.env("WANTED", index.to_string()))
        });
        let is_found = !flawed.findings.is_empty();
        own.fetch_add(is_found.into(), Relaxed);
        // Optimised code is checked only in part.
        let is_right = correct.status == 0 && (is_found || family == Family::Optimised);
        (!is_right)
            .then(|| format!("{compiler}: {:?} at {right}, {:?} at {wrong}\n{source}", correct.kinds(), flawed.kinds()))
    });
    let [own, peer] = [own, peer].map(AtomicU64::into_inner);
    println!("{family:?}: of {count} bugs Vakt finds {own}, and AddressSanitizer, if asked, {peer}");
    [count, own, peer]
}

#[test]
fn every_overrun_of_unoptimised_code_is_found() {
    judge_pairs(Family::Plain, 12);
}

#[test]
fn some_overruns_of_optimised_code_are_found() {
    let [count, found, _] = judge_pairs(Family::Optimised, 12);
    assert!(found * 3 >= count, "{found} of {count}");
}

#[test]
fn every_read_of_a_missing_element_is_found() {
    judge_pairs(Family::Containers, 3);
}

/// Debug information may be moved out of the program in several ways, and the verdict is the same.
#[test]
fn variables_are_found_wherever_their_description_lies() {
    let source = "struct marks { int all[4]; };
        int main(int argc, char **argv) { struct marks marks = {0}; return marks.all[argc + 3]; }";
    let separate = "objcopy --only-keep-debug $0 $0.debug && objcopy --strip-all --add-gnu-debuglink=$0.debug $0";
    let builds = [
        "gcc -g -gsplit-dwarf -c marks.c && gcc marks.o -o $0".to_owned(),
        "clang -g -gsplit-dwarf -c marks.c && clang marks.o -o $0".to_owned(),
        "gcc -gdwarf-4 -gsplit-dwarf -c marks.c && gcc marks.o -o $0 && llvm-dwp -e $0 -o $0.dwp && rm marks.dwo"
            .to_owned(),
        format!("gcc -g marks.c -o $0 && {separate}"),
        format!("gcc -g marks.c -o $0 && cp $0 twin && dwz -m common.debug $0 twin && {separate}"),
    ];
    judge_all(&builds, |build| {
        let bench = bench!();
        bench.write("marks.c", source);
        assert_eq!(bench.run(bench.command("sh").args(["-c", build, "marks"])).status, 0, "{build}");
        let run = bench.vakt("", bench.path("marks"));
        let object = run.findings.first().map(|finding| &finding["object"]);
        let is_described = object.is_some_and(|it| it["name"] == "marks" && it["members"][0]["type"] == "int[4]");
        (!is_described).then(|| format!("{build}\n{}", run.stderr))
    });
}

/// An optimiser makes pointers that lie outside their arrays, so such code must not be taken for plain code.
#[test]
fn the_verdict_says_why_variables_were_not_all_checked() {
    let source = "#include <stdio.h>
        #ifdef PRAGMA
        #pragma GCC optimize(\"O2,no-omit-frame-pointer,no-schedule-insns2\")
        #endif
        int main(int argc, char **argv) {
            ALIGNED char text[8] = \"vakt\";
            for (int i = 1; i <= argc; i++) puts(&text[i - 1]);
        }";
    let builds = [
        ("gcc -g", ""),
        ("gcc -gdwarf-2 -static", ""),
        ("clang -gdwarf-4", ""),
        ("gcc", "built without -g"),
        ("gcc -g1", "has no variables"),
        ("clang -gline-tables-only", "has no variables"),
        ("gcc -g -DPRAGMA", "optimisation"),
        ("gcc -gdwarf-4 -DPRAGMA", "optimisation"),
        ("clang -g -O2 -fno-omit-frame-pointer", "optimisation"),
        ("clang -gdwarf-3 -O2 -fno-omit-frame-pointer", "older than version 4"),
        ("clang -g -DALIGNED=_Alignas(64)", "aligned"),
    ];
    judge_all(&builds, |&(compiler, reason)| {
        let bench = bench!();
        let program = bench.build(compiler, "loop.c", &format!("#ifndef ALIGNED\n#define ALIGNED\n#endif\n{source}"));
        let run = bench.vakt("", program);
        let said = run.stderr.lines().find(|line| line.contains("ocals and globals"));
        let is_right = run.findings.is_empty()
            && said.map_or(reason.is_empty(), |line| !reason.is_empty() && line.contains(reason));
        (!is_right).then(|| format!("{compiler}\n{}", run.stderr))
    });
}

#[test]
fn a_function_that_the_optimiser_merged_is_not_said_to_lack_debug_information() {
    let source = "int first(int *p) { return p[0] * 3 + p[1]; }
        int twin(int *p) { return p[0] * 3 + p[1]; }
        int (*volatile both[])(int *) = {first, twin};
        int main(void) { int two[] = {0, 0}; return both[0](two) + both[1](two); }";
    let bench = bench!();
    let said = bench.vakt("--tool=sgcheck", bench.build("gcc -g -O2", "twins.c", source)).stderr;
    assert!(said.contains("built with optimisation") && !said.contains("without -g"), "{said}");
}

#[test]
fn only_the_users_own_code_is_said_to_lack_debug_information() {
    let builds = [
        ("rustc -g main.rs -o $0", false),
        ("g++ -g -static-libstdc++ -static-libgcc main.cpp part.cpp -o $0", false),
        ("g++ -g --coverage main.cpp part.cpp -o $0", false),
        ("g++ -c part.cpp && g++ -g main.cpp part.o -o $0", true),
        ("g++ -c part.cpp && g++ -g -static-libstdc++ main.cpp part.o -o $0", true),
    ];
    judge_all(&builds, |&(build, is_said)| {
        let bench = bench!();
        bench.write("main.rs", "fn main() {}");
        bench.write("main.cpp", "void part(); int main() { try { part(); } catch (int *it) { delete it; } }");
        bench.write("part.cpp", "void part() { throw new int; }");
        assert_eq!(bench.run(bench.command("sh").args(["-c", build, "mixed"])).status, 0, "{build}");
        let said = bench.vakt("--tool=sgcheck", bench.path("mixed")).stderr;
        (said.contains("without -g") != is_said).then(|| format!("{build}\n{said}"))
    });
}
