use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use proptest::prelude::*;
use vakt_options::*;

fn environment(directory: impl AsRef<Path>, variables: &[(&str, &str)]) -> Environment {
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    Environment { directory: directory.as_ref().into(), variables, ..Environment::current() }
}

fn invoke(line: &str, environment: &Environment) -> Result<Invocation, Error> {
    Invocation::parse(line.split_whitespace().map(Into::into), environment)
}

fn options(words: &str) -> Options {
    Options::from_words(words.split_whitespace(), &environment("/start", &[])).unwrap()
}

#[test]
fn the_manual_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/options.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, manual()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == manual(), "run UPDATE_DOCS=1 cargo test -p vakt-options");
}

#[test]
fn help_lists_the_chosen_tools_options() {
    assert!(help(Tool::Memcheck).contains("  --leak-check=no|summary|full  [full]\n"));
    assert!(!help(Tool::None).contains("--leak-check="));
    assert!(invoke("valgrind --tool=exp-sgcheck --help", &Environment::default()).unwrap().options.help);
}

#[test]
fn the_name_chooses_the_defaults() {
    let defaults = |line| {
        let options = invoke(line, &Environment::default()).unwrap().options;
        (options.leak_check, options.report_style)
    };
    assert_eq!(defaults("vakt a"), (LeakCheck::Full, ReportStyle::Explained));
    assert_eq!(defaults("/usr/bin/valgrind a"), (LeakCheck::Summary, ReportStyle::Classic));
    assert_eq!(defaults("valgrind --xml=yes --xml-fd=3 a"), (LeakCheck::Full, ReportStyle::Classic));
    assert_eq!(defaults("vakt --log-fd=3 a"), (LeakCheck::Full, ReportStyle::Classic));
    assert_eq!(defaults("vakt --report-style=explained --log-fd=3 a"), (LeakCheck::Full, ReportStyle::Explained));
}

#[test]
fn the_program_keeps_its_arguments() {
    let odd = OsString::from_vec(b"\xff\xfe".to_vec());
    let arguments = ["vakt".into(), "-q".into(), "--".into(), "-prog".into(), "--".into(), "-v".into(), odd];
    let run = Invocation::parse(arguments.clone(), &Environment::default()).unwrap();
    assert!(run.options.quiet && !run.options.verbose);
    assert_eq!(run.command, arguments[3..]);
}

#[test]
fn later_sources_win_and_an_unsafe_file_is_skipped() {
    let (home, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let local = project.path().join(".valgrindrc");
    let first = "--num-callers=1 --error-exitcode=1 --freelist-vol=1 --redzone-size=1 --massif:depth=3";
    fs::write(home.path().join(".valgrindrc"), first).unwrap();
    fs::write(&local, "\u{feff}# Bob's\r\n--freelist-vol=3\r\n--redzone-size=3 --suppressions='a b'").unwrap();
    fs::set_permissions(&local, fs::Permissions::from_mode(0o644)).unwrap();
    let second = "--error-exitcode=2 --freelist-vol=2 --redzone-size=2";
    let mut outside = environment(&project, &[("HOME", home.path().to_str().unwrap()), ("VALGRIND_OPTS", second)]);

    let o = invoke("vakt --redzone-size=4 a", &outside).unwrap().options;
    assert_eq!((o.num_callers, o.error_exitcode, o.freelist_vol, o.redzone_size), (1, 2, 3, 4));
    assert_eq!(o.suppressions, [project.path().join("a b")]);
    let o = invoke("vakt --command-line-only=yes --redzone-size=4 a", &outside).unwrap().options;
    assert_eq!((o.num_callers, o.error_exitcode, o.redzone_size, o.suppressions.len()), (12, 0, 4, 0));

    let assert_skipped = |outside: &Environment, why| {
        let run = invoke("vakt a", outside).unwrap();
        assert_eq!(run.options.freelist_vol, 2);
        assert_eq!(run.warnings, [format!("{} was not read: {why}", local.display())]);
    };
    fs::set_permissions(&local, fs::Permissions::from_mode(0o646)).unwrap();
    assert_skipped(&outside, "anyone may write to it");
    outside.user += 1;
    assert_skipped(&outside, "it belongs to another user");
}

#[test]
fn the_runtime_reads_its_own_variable() {
    let outside = environment("/", &[("VAKT_OPTIONS", " --error-exitcode=7  -q"), ("VALGRIND_OPTS", "--nonsense")]);
    assert_eq!(Options::for_runtime(&outside).unwrap().error_exitcode, 7);
    assert!(invoke("vakt a", &outside).unwrap_err().to_string().starts_with("in $VALGRIND_OPTS: unknown option"));
}

#[test]
fn a_child_elsewhere_gets_the_same_options() {
    let outside = environment("/100%p", &[("RANK", "%7")]);
    let line = "valgrind --log-file=%q{RANK}.%p.%n%% --suppressions=a --memcheck:suppressions=/b --show-reachable a";
    let parent = invoke(line, &outside).unwrap().options;
    assert_eq!(parent.log_file.as_ref().unwrap().expand(42), Path::new("/100%p/%7.42.1%"));
    assert_eq!(parent.suppressions, ["/100%p/a", "/b"].map(Path::new));
    let child = Options::from_words(&parent.words, &environment("/other", &[("VALGRIND_OPTS", "-v")])).unwrap();
    assert_eq!(child, parent);
}

#[test]
fn values_mean_what_they_do_in_valgrind() {
    let shown = |words| options(words).show_leak_kinds.iter().map(Choice::name).collect::<Vec<_>>().join(",");
    assert_eq!(shown("--show-reachable=yes"), "definite,indirect,possible,reachable");
    assert_eq!(shown("--show-reachable=no --show-possibly-lost=no"), "definite");
    assert_eq!(shown("--show-reachable=yes --show-leak-kinds=none"), "");
    assert_eq!(options("--leak-check=no --leak-check=yes").leak_check, LeakCheck::Full);
    assert_eq!(options("--malloc-fill=10").malloc_fill, Some(16));
    assert_eq!(options("--log-socket=127.0.0.1").log_socket.unwrap().port(), 1500);
    assert_eq!(options("--log-file=a --log-fd=9").log_file, None);
    assert_eq!(options("--error-markers=,END").error_markers, ErrorMarkers { begin: None, end: Some("END".into()) });
    assert_eq!(options("--memcheck:leak-check=no --tool=none").leak_check, LeakCheck::Full);
    let skip = options("--trace-children-skip=*/s?,*cc*1").trace_children_skip;
    assert!(skip.matches(b"/bin/sh") && skip.matches(b"gcc/1/cc1") && !skip.matches(b"/bin/ssh"));
}

#[test]
fn errors_name_the_cause_and_the_way_out() {
    for (line, expected) in [
        ("--leak-chek=full", "unknown option --leak-chek; did you mean --leak-check?"),
        ("-leak-check=full", "unknown option -leak-check; did you mean --leak-check?"),
        ("--zzz", "unknown option --zzz; --help lists the options"),
        ("--tool=memchek", "--tool: unknown value \"memchek\"; did you mean \"memcheck\"?"),
        ("--xml=true", "--xml: unknown value \"true\"; choose from yes, no"),
        ("--num-callers=501", "--num-callers: 501 is not between 1 and 500"),
        ("--log-file", "--log-file needs a value: --log-file=FILE"),
        ("--log-file=%q{NO}", "--log-file: variable \"NO\" is not set"),
        ("--log-file=50%", "--log-file: % must begin %p, %n, %q{VARIABLE} or %%"),
        ("--ignore-ranges=1-2", "--ignore-ranges: \"1-2\" is not a range such as 0x1000-0x1fff"),
        ("--xml=yes", "--xml=yes needs a place to write: add --xml-file, --xml-fd or --xml-socket"),
        ("-q", "no program to run; the form is vakt [OPTIONS] PROGRAM [ARGS]"),
        (
            "--leak-check=no --tool=none",
            "--leak-check does not apply to --tool=none; write --memcheck:leak-check to give it to memcheck alone",
        ),
    ] {
        assert_eq!(invoke(&format!("vakt {line}"), &Environment::default()).unwrap_err().to_string(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_word_is_refused_in_one_line_or_survives_exec(
        head in "|--|--(log-file|suppressions|error-markers|show-leak-kinds|num-callers|xtree-leak|tool)=",
        value in prop::collection::vec(prop::sample::select(&b"%pq{}A/,=:1\n\xff"[..]), 0..8),
    ) {
        let word = [head.as_bytes(), &value].concat();
        match Options::from_words([OsStr::from_bytes(&word)], &environment("/a%", &[("A", "%")])) {
            Ok(parent) => prop_assert_eq!(Options::from_words(&parent.words, &environment("/b", &[])), Ok(parent)),
            Err(error) => prop_assert!(!error.to_string().contains('\n')),
        }
    }
}
