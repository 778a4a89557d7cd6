//! What cannot be run gets one clear line, and what is damaged costs no more than it must.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use vakt_testkit::{Bench, Run, bench};

const OVERFLOW: &str = "#include <stdlib.h>\nint main(void) { char *p = malloc(4); p[4] = 1; free(p); return 3; }";

fn assert_refused(run: &Run, status: i32, words: &str) {
    assert_eq!((run.status, run.stderr.lines().count()), (status, 1), "{run:?}");
    assert!(run.stderr.starts_with("vakt: ") && run.stderr.contains(words), "{run:?}");
}

fn altered(bench: &Bench, change: impl FnOnce(&mut Vec<u8>)) -> PathBuf {
    let mut bytes = fs::read("/bin/true").unwrap();
    change(&mut bytes);
    let path = bench.write("altered", bytes);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn programs_that_cannot_run() {
    let bench = bench!();
    assert_refused(&bench.vakt("", "no-such-command"), 127, "command not found");
    assert_refused(&bench.vakt("", "./absent"), 127, "No such file");
    assert_refused(&bench.vakt("", bench.write("plain", "text")), 126, "Permission denied");
    assert_refused(&bench.vakt("", "/usr"), 126, "/usr");
    assert_refused(&bench.vakt("", altered(&bench, |bytes| bytes.truncate(100))), 126, "truncated");
    assert_refused(&bench.vakt("", altered(&bench, |bytes| bytes.truncate(9000))), 126, "truncated");
    assert_refused(&bench.vakt("", altered(&bench, |bytes| (bytes[4], bytes[18]) = (1, 3))), 126, "32-bit");
    assert_refused(&bench.vakt("", altered(&bench, |bytes| bytes[18] = 183)), 126, "another processor");
    assert_refused(&bench.vakt("", altered(&bench, |bytes| *bytes = b"#!/absent\n".into())), 127, "/absent");
}

#[test]
fn surroundings_that_do_not_do() {
    let bench = bench!();
    assert_refused(&bench.vakt("--leak-chek=full", "true"), 1, "--leak-check");
    assert_refused(&bench.vakt("--log-file=/absent/log", "true"), 1, "/absent/log");
    let limited = bench.run(bench.command("sh").args(["-c", "ulimit -v 4000000; exec $0 true"]).arg(&bench.vakt));
    assert_refused(&limited, 1, "ulimit -v");
}

#[test]
fn text_with_no_interpreter_is_a_shell_script() {
    let bench = bench!();
    let run = bench.vakt("-q", altered(&bench, |bytes| *bytes = b"echo \"${0##*/}\"; exit 4".into()));
    assert_eq!((run.status, run.stdout.as_str()), (4, "altered\n"), "{run:?}");
    assert_refused(&bench.vakt("", altered(&bench, |bytes| bytes[0] = b'x')), 126, "neither");
}

#[test]
fn a_system_without_what_the_engine_needs_is_named() {
    let bench = bench!();
    let source = r#"#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_arch_prctl, 0, 3),
                BPF_STMT(BPF_LD | BPF_ABS, 16), BPF_JUMP(BPF_JMP | BPF_JEQ, 0x1001, 0, 1),
                BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 22), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
            struct sock_fprog filter = {6, rules};
            prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L), prctl(PR_SET_SECCOMP, 2L, &filter);
            return execv(words[1], words + 1);
        }"#;
    let sandbox = bench.build("gcc", "sandbox.c", source);
    assert_refused(&bench.run(bench.command(sandbox).arg(&bench.vakt).arg("true")), 1, "ARCH_SET_GS");
}

#[test]
fn a_stack_with_no_limit_leaves_room_for_the_shadow() {
    let bench = bench!();
    let program = bench.build("gcc -g", "overflow.c", OVERFLOW);
    let script = format!("ulimit -s $(ulimit -Hs); exec $0 {} $1", bench.json_option());
    let run = bench.run(bench.command("sh").args(["-c", &script]).arg(&bench.vakt).arg(program));
    assert_eq!((run.status, run.kinds()), (3, vec!["heap-buffer-overflow"]), "{run:?}");
}

#[test]
fn a_program_that_is_truncated_from_outside_gets_one_line() {
    let bench = bench!();
    let source = r#"#include <sys/wait.h>
        #include <unistd.h>
        int main(int count, char **words) {
            if (fork() == 0) execlp("truncate", "truncate", "--size=0", words[0], NULL);
            return wait(NULL);
        }"#;
    let run = bench.vakt("-q --trace-children=no", bench.build("gcc -Wl,-z,now", "doomed.c", source));
    assert_refused(&run, 135, "overwritten while it ran");
}

#[test]
fn the_status_is_the_program_s_unless_another_is_asked_for() {
    let bench = bench!();
    let program = bench.build("gcc -g", "overflow.c", OVERFLOW);
    assert_eq!(bench.vakt("", &program).status, 3);
    assert_eq!(bench.vakt("--error-exitcode=9", &program).status, 9);
    assert_eq!(bench.vakt("--error-exitcode=9", "false").status, 1);
}

#[test]
fn damaged_debug_information_costs_only_names() {
    let bench = bench!();
    let program = bench.build("gcc -g", "overflow.c", OVERFLOW);
    bench.write("junk", (0..3000_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 13) as u8).collect::<Vec<_>>());
    for section in [".debug_info", ".debug_abbrev", ".debug_line", ".debug_str", ".debug_aranges"] {
        let update = format!("--update-section={section}=junk");
        assert_eq!(bench.run(bench.command("objcopy").arg(update).arg(&program).arg("damaged")).status, 0);
        let run = bench.vakt("", "./damaged");
        assert_eq!((run.status, run.kinds()), (3, vec!["heap-buffer-overflow"]), "{section}: {run:?}");
    }
}

#[test]
fn the_empty_tool_shows_where_a_program_died() {
    let bench = bench!();
    let source = "void doomed(int *volatile p) { *p = 1; }\nint main(void) { doomed(0); }";
    let run = bench.vakt("--tool=none --stats=yes", bench.build("gcc -g", "crash.c", source));
    assert_eq!(run.status, 139);
    assert!(["doomed", "main", "translated blocks: "].iter().all(|word| run.stderr.contains(word)), "{run:?}");
}

#[test]
fn a_repeated_error_is_shown_once_and_the_program_goes_on() {
    let bench = bench!();
    let source = "#include <stdlib.h>\n#include <stdio.h>
        int main(void) { char *p = malloc(4); for (int i = 0; i < 5; i++) p[4] = 1; free(p); puts(\"end\"); }";
    let run = bench.vakt("--report-style=classic", bench.build("gcc -g", "repeat.c", source));
    assert_eq!((run.findings.len(), run.stdout.as_str()), (1, "end\n"));
    assert!(run.stderr.contains("5 errors from 1 contexts"), "{}", run.stderr);
}

#[test]
fn a_fortified_copy_still_ends_the_program() {
    let bench = bench!();
    let source = "#include <string.h>\n#include <stdio.h>
        int main(int n, char **words) { char to[4]; memcpy(to, words[0], n + 6); return puts(to); }";
    let program = bench.build("gcc -O2 -D_FORTIFY_SOURCE=2", "fortified.c", source);
    assert_eq!((bench.native(&program).status, bench.vakt("", &program).status), (134, 134));
}
