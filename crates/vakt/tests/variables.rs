//! Generated programs, each in a correct form and one that is off by some: the verdicts agree with AddressSanitizer's.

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
/// Each touches element `i`.
const ACCESSES: [&str; 8] = [
    "a[i] = value;",
    "put(a, i);",
    "T *p = a; p += i; *p = value;",
    "holder.pointer = a; put_through(&holder, i);",
    "for (long k = 0; k != i; k += i < 0 ? -1 : 1) a[k] = value; a[i] = value;",
    "memcpy(&a[i], &value, sizeof value * argc);",
    "T *p = argc > 5 ? global : a; value = p[i];",
    "T *p = same(a); T **q = &p; (*q)[i] = value;",
];

fn program(seed: u64, is_wrong: bool) -> String {
    let mut random = Random(seed);
    let mut below = |limit| random.below(limit);
    let (ty, array, access) = (TYPES[below(5)], ARRAYS[below(6)], ACCESSES[below(8)]);
    let (length, is_high) =
        (2 + below(30) as i64, below(3) != 0 || array.contains("global") || array.contains("static"));
    let off = i64::from(is_wrong) * (1 + below(2) as i64);
    let index = if is_high { length - 1 + off } else { -off };
    format!(
        "#include <string.h>\nstruct cell {{ int x, y, z; }};\ntypedef {ty} T;\n#define N {length}
        T value, global[N];\nstruct holder {{ int number; T *pointer; }} holder;
        void put(T *to, long at) {{ to[at] = value; }}
        void put_through(struct holder *in, long at) {{ put(in->pointer, at); }}
        T *same(T *pointer) {{ return pointer; }}
        int main(int argc, char **argv) {{\nlong i = {index};\n{array}\n{access}\n_Exit(0);\n}}\n"
    )
}

#[test]
fn verdicts_agree_with_address_sanitizer() {
    let count = std::env::var("VAKT_GENERATED").map_or(12, |count| count.parse().unwrap());
    let programs: Vec<_> = (0..count).flat_map(|seed| [(seed, false), (seed, true)]).collect();
    judge_all(&programs, |&(seed, is_wrong)| {
        let (bench, source) = (bench!(), program(seed, is_wrong));
        let mut peer = bench.command(bench.build("gcc -w -fsanitize=address", "peer.c", &source));
        let peer = bench.run(peer.env("ASAN_OPTIONS", "symbolize=0")).status != 0;
        let compiler = if seed % 2 == 0 { "gcc -w -g" } else { "clang -w -g" };
        // An overrun may change the loop that makes it, so the program is stopped there.
        let run = bench.vakt(
            "--tool=sgcheck --exit-on-first-error=yes --error-exitcode=1",
            bench.build(compiler, "own.c", &source),
        );
        let own = run.kinds().iter().any(|kind| kind.ends_with("buffer-overflow"));
        (own != is_wrong || peer != is_wrong && !source.contains("alloca"))
            .then(|| format!("{compiler}: Vakt {own}, ASan {peer}\n{source}"))
    });
}

/// An optimiser makes pointers that lie outside their arrays, so such code must not be taken for plain code.
#[test]
fn optimised_code_is_told_from_plain_code_whatever_its_frame_looks_like() {
    let source = "#include <stdio.h>
        #ifdef PRAGMA
        #pragma GCC optimize(\"O2,no-omit-frame-pointer,no-schedule-insns2\")
        #endif
        int main(int argc, char **argv) {
            char text[8] = \"vakt\";
            for (int i = 1; i <= argc; i++) puts(&text[i - 1]);
        }";
    let builds = [
        ("gcc -g", true),
        ("gcc -gdwarf-2", true),
        ("gcc -g -DPRAGMA", false),
        ("gcc -gdwarf-4 -DPRAGMA", false),
        ("clang -gdwarf-4", true),
        ("clang -g -O2 -fno-omit-frame-pointer", false),
        ("clang -gdwarf-3 -O2 -fno-omit-frame-pointer", false),
    ];
    judge_all(&builds, |&(compiler, is_covered)| {
        let bench = bench!();
        let run = bench.vakt("--tool=sgcheck", bench.build(compiler, "loop.c", source));
        (run.stderr.contains("were not checked") == is_covered).then(|| format!("{compiler}\n{}", run.stderr))
    });
}
