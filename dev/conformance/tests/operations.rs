//! The back end's code for each operation does what the interpreter says, and leaves the program as it was.

use vakt_testkit::{Bench, judge_all, repository};

const KINDS: &str = "Address AnyBits Assign BelowStack Binary Break Call Compare CompareWith Differs End Exit Fill \
                     FillShadow Load Lookup NoBits Register Select Store Unary Update Yield";

#[test]
fn random_operations_agree_with_the_interpreter() {
    let bench = Bench::new(env!("CARGO_BIN_EXE_vakt-conformance"));
    let program = bench.compile("gcc -O2 -static -lm", &repository("dev/conformance/tests/workload.c"));
    let native = bench.native(&program);
    let seeds = std::env::var("VAKT_SEEDS").map_or(4, |count| count.parse().unwrap());
    judge_all(&Vec::from_iter(0..seeds), |seed: &u64| {
        // With every other seed, nearly all code is soon translated again, as traces.
        let tiers = format!("--hot-after={}", seed % 2 * 3);
        let run = bench.run(bench.command(&bench.vakt).env("SEED", seed.to_string()).arg(tiers).arg(&program));
        let is_right =
            (run.status, &run.stdout) == (0, &native.stdout) && run.stderr.contains(&format!("with: {KINDS}\n"));
        (!is_right).then(|| format!("with SEED={seed}, status {}:\n{}{}", run.status, run.stdout, run.stderr))
    });
}
