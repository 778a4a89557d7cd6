//! The workloads' inputs, which are the same every time.

use std::fmt::Write;
use vakt_testkit::Random;

/// Words whose frequencies fall off as a language's do.
pub fn text(size: usize) -> String {
    let (mut random, letters) = (Random(1), b"eeettaaooiinnsshrdlucmfwypvbgk");
    let mut word = |index: usize| (0..2 + index % 9).map(|_| char::from(*random.pick(letters))).collect();
    let words: Vec<String> = (0..20_000).map(&mut word).collect();
    let mut text = String::new();
    for count in 1..=size / 7 {
        let rank = 5.0 * 4000_f64.powf(random.below(1 << 20) as f64 / f64::from(1 << 20)) - 5.0;
        text.extend([words[rank as usize].as_str(), if count % 12 == 0 { "\n" } else { " " }]);
    }
    text
}

pub fn records(count: usize) -> String {
    let mut random = Random(2);
    let record = |id: usize| {
        let tags = [(); 3].map(|()| *random.pick(&["new", "paid", "late", "gift", "bulk"]));
        let (user, cents) = (random.below(900), random.below(9999));
        format!(r#"{{"id": {id}, "user": "user-{user}", "cents": {cents}, "tags": {tags:?}}}"#)
    };
    format!("[{}]", (0..count).map(record).collect::<Vec<_>>().join(", "))
}

pub fn c_source(functions: usize) -> String {
    const STATEMENTS: [&str; 6] = [
        "for (int i = 0; i < n; i++) s += v[i] * A ^ (s >> B);",
        "if (s % A > B) p->count += v[B]; else p->weight *= A.5;",
        "switch (s & 7) { case 0: s += A; break; case 2: s ^= v[B]; case 5: n--; break; default: s *= B; }",
        "for (struct item *q = p; q; q = q->next) if (q->count > A) s += q->weight / B;",
        "while (n > A && v[n] != s) v[n] = v[n - B], n--;",
        "s += fC(p->next, v + B, n / A);",
    ];
    let mut random = Random(3);
    let mut source = String::from("struct item { struct item *next; long count; double weight; };\n");
    source += "long f0(struct item *, int *, int);\n";
    for function in 1..=functions {
        _ = writeln!(source, "long f{function}(struct item *p, int *v, int n) {{ long s = n;");
        for _ in 0..8 {
            let numbers = [('A', 3 + random.below(90)), ('B', 1 + random.below(9)), ('C', random.below(function))];
            let fill = |text: String, (name, number): (char, usize)| text.replace(name, &number.to_string());
            _ = writeln!(source, "{}", numbers.into_iter().fold(random.pick(&STATEMENTS).to_string(), fill));
        }
        source += "return s; }\n";
    }
    source
}
