//! Every function in the table of the C library is called with exact buffers and with short ones, under every checker.
//! `tests/library/harness.c` makes the calls, from the rows' examples.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use vakt_libc::{Library, Named, allocators, functions};
use vakt_testkit::{Bench, bench, repository, say_skipped};

/// The table has more than this many, so a run that makes fewer has ended early or lost its way.
const FEWEST_SHORT_BUFFERS: usize = 500;

/// Each argument gets a variable first, since a pointer that waits in a register is not followed across a call.
fn call_of(named: &Named) -> String {
    let (function, example, mut depth) = (named.function, named.function.example.replace('\'', "\""), 0);
    let arguments = Vec::from_iter(example.split(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    }));
    let is_long_double = named.name.ends_with("told") || function.library == Library::Maths && example.contains("L,");
    let callee = match named.takes_list() {
        true => format!("(void (*)())with_list_{}", function.argument_count()),
        false if is_long_double && named.name != "sincosl" => "(long double (*)())function".into(),
        false => "(void (*)())function".into(),
    };
    let variables = arguments.iter().enumerate().map(|(index, value)| format!("__auto_type a{index} = {value};\n    "));
    let names = Vec::from_iter((0..arguments.len()).map(|index| format!("a{index}")));
    format!("{}({callee})({})", String::from_iter(variables), names.join(", "))
}

/// The objects of the program, which is compiled once.
static OBJECTS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let (mut calls, mut rows) = (String::from("#include \"harness.h\"\n"), String::new());
    for named in functions().filter(|named| !named.function.example.is_empty()) {
        let (name, takes_list, synchronises) = (named.name, named.takes_list(), named.function.synchronises);
        writeln!(calls, "static void try_{name}(void) {{\n    {};\n}}", call_of(&named)).unwrap();
        writeln!(rows, "{{\"{name}\", try_{name}, {}, {}}},", u8::from(takes_list), u8::from(synchronises)).unwrap();
    }
    let (bench, folder) = (bench!(), PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("library"));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("calls.c"), format!("{calls}const struct row rows[] = {{\n{rows}{{0}}}};\n")).unwrap();
    let mut compile = bench.command("gcc");
    compile.current_dir(&folder).args([
        "-c",
        "-g",
        "-w",
        "-std=gnu17",
        "-fno-builtin",
        "-U_FORTIFY_SOURCE",
        "calls.c",
        "-I",
    ]);
    let run = bench.run(compile.arg(repository("tests/library")).arg(repository("tests/library/harness.c")));
    assert_eq!(run.status, 0, "{}", run.stderr);
    ["calls.o", "harness.o"].map(|name| folder.join(name)).into()
});

fn link(bench: &Bench, linker: impl AsRef<std::ffi::OsStr>) -> PathBuf {
    let run = bench.run(bench.command(linker).args(&*OBJECTS).args(["-o", "calls"]));
    assert_eq!(run.status, 0, "{}", run.stderr);
    bench.path("calls")
}

fn judge(output: &str) {
    let (absent, rest): (Vec<_>, Vec<_>) = output.lines().partition(|line| line.starts_with("absent "));
    if !absent.is_empty() {
        say_skipped(&format!("{} functions that this C library lacks, from {}", absent.len(), &absent[0][7..]));
    }
    let count = rest.last().and_then(|line| line.strip_suffix(" short buffers")?.parse::<usize>().ok());
    assert!(rest.len() == 1 && count >= Some(FEWEST_SHORT_BUFFERS), "{}", rest.join("\n"));
}

/// `mode` is the harness's number for the checker.
fn run_under(options: &str, mode: &str) {
    let bench = bench!();
    let (program, mut command) = (link(&bench, "gcc"), bench.command(&bench.vakt));
    command.args(["--log-file=/dev/null", "--error-limit=no", "--trace-children=no"]).args(options.split_whitespace());
    judge(&bench.run(command.arg(program).arg(mode)).stdout);
}

#[test]
fn memcheck_finds_each_short_block() {
    run_under("--check-variables=no --partial-loads-ok=no --leak-check=no", "1");
}

#[test]
fn sgcheck_finds_each_short_variable() {
    run_under("--tool=sgcheck --leak-check=no", "2");
}

#[test]
fn helgrind_finds_a_race_on_each_last_byte() {
    run_under("--tool=helgrind", "4");
}

#[test]
fn drd_finds_a_race_on_each_last_byte() {
    run_under("--tool=drd", "4");
}

#[test]
fn the_runtime_finds_each_short_block() {
    let bench = bench!();
    let mut command = bench.command(link(&bench, bench.vakt.with_file_name("vakt-cc")));
    command
        .env("ASAN_OPTIONS", "halt_on_error=0:detect_leaks=0")
        .env("VAKT_OPTIONS", "--log-file=/dev/null --error-limit=no");
    judge(&bench.run(command.arg("8")).stdout);
}

#[test]
fn the_runtime_offers_a_function_only_where_its_library_is_linked() {
    let bench = bench!();
    let source = "void *malloc(long), crypt(void *, void *); int main(void) { crypt(malloc(0), \"ab\"); }";
    let link = |libraries: &[&str]| {
        let mut command = bench.command(bench.vakt.with_file_name("vakt-cc"));
        bench.run(command.arg("-w").arg(bench.write("hash.c", source)).args(libraries)).status
    };
    assert_ne!(link(&[]), 0);
    assert_eq!(link(&["-l:libcrypt.so.1"]), 0);
    let run = bench.run(bench.command(bench.path("a.out")).env("VAKT_OPTIONS", bench.json_option()));
    assert_eq!(run.kinds(), ["heap-buffer-overflow"], "{}", run.stderr);
}

#[test]
fn each_name_has_one_row_and_each_wrapper_a_system_call() {
    let mut names = BTreeSet::new();
    for Named { name, function, .. } in functions() {
        assert!(names.insert(name), "{name} has two rows");
        assert!(!function.example.is_empty() || function.argument_count() == 0, "{name} has no example");
        assert!(function.wrapped().is_none_or(|wrapped| wrapped.find().is_some()), "{name}");
    }
}

#[test]
fn the_table_has_every_function_of_glibc_that_clangs_runtime_intercepts() {
    let bench = bench!();
    let output = |program: &str, arguments: &[&str]| bench.run(bench.command(program).args(arguments)).stdout;
    let symbols = |listing: String| {
        BTreeSet::from_iter(
            listing.lines().filter_map(|line| Some(line.split(' ').nth(2)?.split('@').next()?.to_owned())),
        )
    };
    let find = |file: &str| output("clang", &[&format!("-print-file-name={file}")]).trim().to_owned();
    let runtime = find(&format!("libclang_rt.asan-{}.a", std::env::consts::ARCH));
    let intercepted = symbols(output("nm", &["--defined-only", &runtime]));
    let glibc = symbols(output("nm", &["--defined-only", "-D", &find("libc.so.6"), &find("libm.so.6")]));
    let wanted = intercepted.iter().filter_map(|name| glibc.get(name.strip_prefix("__interceptor_")?));
    let allocating = allocators::ROWS.iter().flat_map(|row| row.names.split(' '));
    let known = BTreeSet::from_iter(functions().map(|named| named.name).chain(allocating));
    assert!(wanted.clone().count() > 400);
    assert_eq!(Vec::from_iter(wanted.filter(|name| !known.contains(name.as_str()))), [] as [&String; 0]);
}
