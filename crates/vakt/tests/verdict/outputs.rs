//! Every finding arrives, or the run fails.

use crate::{check, last_line, script, vakt, with_stale};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use vakt_testkit::{bench, repository, say_skipped};

#[test]
fn findings_arrive_whatever_the_program_has_given_up() {
    let bench = with_stale();
    fs::set_permissions(bench.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(bench.path("empty")).unwrap();
    bench.compile("gcc -g -w", &repository("tests/verdict/confined.c"));
    let commands = ["root", "user", "size", "descriptors", "all"].map(|what| (what, "", "heap-buffer-overflow"));
    let in_child = ["user", "size", "descriptors", "all"].map(|what| (what, "./stale", "heap-use-after-free"));
    for (what, child, kind) in commands.into_iter().chain(in_child) {
        let (run, _) = check(&bench, &format!("./confined {what} {child}"));
        if run.status == 77 {
            say_skipped(&format!("this user cannot give up the {what}"));
            continue;
        }
        assert_eq!(
            (run.status, run.kinds(), last_line(&run)),
            (9, vec![kind], "vakt: 1 error found"),
            "{what}: {run:?}"
        );
    }
}

#[test]
fn an_output_that_cannot_be_written_fails_the_run() {
    let bench = with_stale();
    let profile = "--tool=callgrind --callgrind-out-file=/dev/full";
    for options in ["--log-file=/dev/full", "--xml=yes --xml-file=/dev/full", profile] {
        let run = vakt(&bench, &format!("{options} ./stale"));
        assert!(run.status == 74 && run.stderr.contains("/dev/full"), "{options}: {run:?}");
    }
    script(&bench, "test", "#!/bin/sh\n./stale\ntrue\n");
    assert_eq!(vakt(&bench, "-q --log-file=/dev/full ./test").status, 74);
}

#[test]
fn an_empty_file_is_no_pass_but_is_a_baseline() {
    let bench = with_stale();
    bench.write("empty.json", "");
    assert_eq!(vakt(&bench, "report --error-exitcode=9 empty.json").status, 9);
    assert_eq!(check(&bench, "--baseline=empty.json true").0.status, 0);
    assert_eq!(vakt(&bench, "report --baseline=empty.json --format=json -o merged.json found.json").status, 0);
    assert_eq!(vakt(&bench, "report --error-exitcode=9 merged.json").status, 0);
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let bench = bench!();
    fs::File::create(bench.path("huge.json")).unwrap().set_len(2 << 30).unwrap();
    let limited = ["-c", "ulimit -d 200000; exec $0 report huge.json"];
    let run = bench.run(bench.command("sh").args(limited).arg(&bench.vakt));
    assert!(run.status == 2 && run.stderr.contains("larger than 1024 MiB"), "{run:?}");
}

#[test]
fn a_second_plugin_has_its_own_errors_and_leaks() {
    let bench = bench!();
    for (name, size) in [("alpha", 11), ("gamma", 22)] {
        let plugin = format!(
            "#include <stdlib.h>\nvoid *{name}(void) {{ int *row = malloc(40), cell = row[10]; free(row); return malloc({size}); }}"
        );
        bench.build("gcc -g -w -shared -fPIC", &format!("{name}.c"), &plugin);
    }
    let host = "#include <dlfcn.h>\nint main(int count, char **names) { for (int i = 1; i < count; i++) {
        void *plugin = dlopen(names[i], RTLD_NOW); ((void *(*)(void))dlsym(plugin, names[i] + 2))(); dlclose(plugin); } }";
    bench.build("gcc -g", "host.c", host);
    let (run, _) = check(&bench, &format!("./host {}", "./alpha ./gamma ".repeat(20)));
    let seen = run.findings.iter().map(|it| {
        let frame = &it["stack"][usize::from(it["kind"] == "leak")];
        (frame["function"].as_str().unwrap(), it["leak"]["bytes"].as_u64())
    });
    assert_eq!(Vec::from_iter(seen), [("alpha", None), ("gamma", None), ("gamma", Some(440)), ("alpha", Some(220))]);
    // A plugin that comes back takes its old place, so its errors are repeats.
    let (run, _) = check(&bench, &format!("--report-style=classic ./host {}", "./alpha ./gamma ".repeat(20)));
    assert!(run.findings.len() <= 8, "{run:?}");
}

#[test]
fn every_descriptor_below_the_limit_is_the_program_s() {
    let bench = bench!();
    let fills = "#include <unistd.h>\nint main(void) { closefrom(3); int last = dup(0), next; while ((next = dup(0)) == last + 1) last = next;
        return next != -1 || last + 1 != getdtablesize(); }";
    bench.build("gcc -g", "fills.c", fills);
    for (limit, options) in [("-Sn 100", ""), ("-Sn 3000", ""), ("-n 100", "--personality=valgrind")] {
        let line = format!("ulimit {limit} && exec $0 -q {options} ./fills");
        assert_eq!(bench.run(bench.command("sh").args(["-c", &line]).arg(&bench.vakt)).status, 0, "{limit}");
    }
}
