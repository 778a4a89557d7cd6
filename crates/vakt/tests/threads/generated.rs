//! Seeded programs, each a row of small scenes that are racy or not under every schedule, judged beside ThreadSanitizer.

use std::collections::BTreeSet;
use vakt_testkit::{Random, bench};

const PRELUDE: &str = "
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#define LOCK pthread_mutex_lock
#define UNLOCK pthread_mutex_unlock
#define KEEP __asm__ volatile(\"\" ::: \"memory\")
";

/// What a scene's first thread does around its write, and what the others do around their accesses. `$` is the scene's
/// number, and `@` the access. The flag says whether the others may write.
const ORDERED: &[(&str, &str, bool)] = &[
    ("LOCK(&m$); @ UNLOCK(&m$);", "LOCK(&m$); @ UNLOCK(&m$);", true),
    (
        "pthread_rwlock_wrlock(&r$); @ pthread_rwlock_unlock(&r$);",
        "pthread_rwlock_rdlock(&r$); @ pthread_rwlock_unlock(&r$);",
        false,
    ),
    ("@ sem_post(&s$);", "sem_wait(&s$); @ sem_post(&s$);", true),
    ("@ pthread_barrier_wait(&b$);", "pthread_barrier_wait(&b$); @", false),
    (
        "@\natomic_store_explicit(&f$, 1, memory_order_release);\n",
        "while (!atomic_load_explicit(&f$, memory_order_acquire)) sched_yield();\n@",
        false,
    ),
    (
        "@\n__atomic_store_n(&p$, 1, __ATOMIC_RELEASE);\n",
        "while (!__atomic_load_n(&p$, __ATOMIC_ACQUIRE)) sched_yield();\n@",
        false,
    ),
    (
        "@ LOCK(&m$); p$ = 1; UNLOCK(&m$); pthread_cond_broadcast(&c$);",
        "LOCK(&m$); while (!p$) pthread_cond_wait(&c$, &m$); UNLOCK(&m$); @",
        false,
    ),
    (
        "while (atomic_exchange(&f$, 1)) sched_yield();\n@\natomic_store_explicit(&f$, 0, memory_order_release);",
        "while (atomic_exchange(&f$, 1)) sched_yield();\n@\natomic_store_explicit(&f$, 0, memory_order_release);",
        true,
    ),
];
/// The same, each with a mistake.
const RACY: &[(&str, &str, bool)] = &[
    ("@", "@", true),
    ("LOCK(&m$); @ UNLOCK(&m$);", "@", true),
    ("LOCK(&m$); @ UNLOCK(&m$);", "LOCK(&n$); @ UNLOCK(&n$);", true),
    (
        "pthread_rwlock_rdlock(&r$); @ pthread_rwlock_unlock(&r$);",
        "pthread_rwlock_rdlock(&r$); @ pthread_rwlock_unlock(&r$);",
        false,
    ),
    ("sem_post(&s$); @", "sem_wait(&s$); @ sem_post(&s$);", true),
    ("pthread_barrier_wait(&b$); @", "pthread_barrier_wait(&b$); @", false),
    (
        "atomic_store_explicit(&f$, 1, memory_order_release);\n@",
        "while (!atomic_load_explicit(&f$, memory_order_acquire)) sched_yield();\n@",
        false,
    ),
    ("LOCK(&m$); UNLOCK(&m$); @", "LOCK(&m$); UNLOCK(&m$); @", true),
    ("@ puts(\"a\");", "puts(\"b\"); @", true),
];
const WRITES: &[&str] = &["v$[%] = 1;", "v$[%] += 3;", "memset(v$, 0, size * sizeof *v$);"];
const READS: &[&str] = &["sum += v$[%];", "memcpy(copy, v$, size * sizeof *v$); sum += copy[0];"];

fn program(seed: u64, scenes: usize) -> (String, BTreeSet<String>) {
    let mut random = Random(seed);
    let mut below = |limit| random.below(limit);
    let (mut text, mut main, mut racy) =
        (format!("{PRELUDE}volatile size_t size = 4;\n"), String::new(), BTreeSet::new());
    for scene in 0..scenes {
        let (sort, threads, element) = (below(5), 2 + below(2), below(4));
        let table = if sort < 2 { RACY } else { ORDERED };
        let (first, others, may_write) = table[below(table.len())];
        // A racy scene is harmless if its threads keep to neighbouring elements.
        let keeps_apart = sort == 1 && below(2) == 0;
        racy.extend((sort < 2 && !keeps_apart).then(|| format!("v{scene}")));
        let mut part = format!(
            "{} v$[4]; int p$; atomic_int f$; sem_t s$; pthread_barrier_t b$; pthread_cond_t c$;\n\
             pthread_mutex_t m$, n$; pthread_rwlock_t r$;\n",
            ["char", "short", "int", "long"][below(4)]
        );
        for thread in 0..threads {
            let accesses = if thread == 0 || may_write && below(2) == 0 { WRITES } else { READS };
            let access = accesses[if keeps_apart { 0 } else { below(accesses.len()) }];
            let access = access.replace('%', &((element + usize::from(keeps_apart) * thread) % 4).to_string());
            let body = if thread == 0 { first } else { others }.replace('@', &format!("KEEP; {access} KEEP;"));
            // ThreadSanitizer can miss two accesses that come at the same moment.
            let pause = 3000 * ((thread + scene) % threads);
            part += &format!(
                "void *t$_{thread}(void *_) {{ long sum = 0, copy[4]; usleep({pause});\n{body}\nreturn (void *)sum; }}\n"
            );
        }
        let each = |line: &str| String::from_iter((0..threads).map(|thread| line.replace('#', &thread.to_string())));
        let (starts, joins) = (each("pthread_create(&t[#], 0, t$_#, 0);"), each("pthread_join(t[#], 0);"));
        let run = format!("sem_init(&s$, 0, 0); pthread_barrier_init(&b$, 0, {threads}); {starts} {joins} v$[0]++;\n");
        text += &part.replace('$', &scene.to_string());
        main += &run.replace('$', &scene.to_string());
    }
    (format!("{text}int main(void) {{ pthread_t t[3];\n{main}}}\n"), racy)
}

#[test]
fn the_verdicts_agree_with_thread_sanitizers() {
    for (seed, compiler) in [(1, "gcc -O0"), (2, "gcc -O2"), (3, "clang -O1")] {
        let (bench, (source, racy)) = (bench!(), program(seed, 40));
        let sanitized = bench.build("gcc -g -fno-builtin -fsanitize=thread", "sanitized.c", &source);
        let mut command = bench.command("setarch");
        command.arg("-R").arg(sanitized).env("TSAN_OPTIONS", "suppress_equal_stacks=0");
        let log = bench.run(&mut command).stderr;
        let names = log.split("Location is global '").skip(1).filter_map(|rest| rest.split('\'').next());
        assert_eq!(BTreeSet::from_iter(names.map(str::to_owned)), racy, "ThreadSanitizer, seed {seed}");

        let run = bench.vakt("--tool=helgrind", bench.build(&format!("{compiler} -g -pthread"), "plain.c", &source));
        let names = run.findings.iter().map(|finding| finding["object"]["name"].as_str().unwrap_or("?").to_owned());
        assert_eq!(BTreeSet::from_iter(names), racy, "seed {seed}:\n{}", run.stderr);
    }
}
