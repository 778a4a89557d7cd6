use vakt_symbols::{CallFrame, Frame, Modules, Unwinder, code_addresses};

use crate::probe::{Program, Stop, marked_line, source};

fn frames(stop: &mut Stop) -> Vec<Frame> {
    let stack = stop.unwind(&mut Unwinder::new());
    let is_own = |address: &u64| stop.modules.find(*address).is_some_and(|module| module.path().ends_with("program"));
    code_addresses(&stack).filter(is_own).flat_map(|address| stop.modules.symbolize(address)).collect()
}

/// The calls that `stacks.c` makes on its way to each stop.
fn expected_calls(label: &str) -> &'static [&'static str] {
    match label {
        "plain" => &["outer", "main"],
        "realigned" => &["outer", "realigned", "main"],
        "library" => &["outer", "compare", "main"],
        "thread" => &["outer", "thread"],
        "signal" => &["outer", "handler", "trap_at_entry", "call", "main"],
        "wild null" | "wild data" => &["outer", "handler", "call", "main"],
        "wild generated" => &["outer", "from_generated", "call", "main"],
        _ => panic!("unknown stop {label}"),
    }
}

fn check_stacks(command: &str) {
    let has_eh_frame = !command.contains("-fno-asynchronous-unwind-tables");
    let mut unwinder = Unwinder::new();
    let stops = Program::build("stacks.c", command).at_each_stop(&Modules::new(), |stop| {
        let context = format!("{command}, at {}", stop.label);
        let stack = stop.unwind(&mut unwinder);
        assert_eq!(stop.unwind(&mut unwinder), stack, "cached, {context}");
        let full: Vec<_> = stop.frames().iter().map(CallFrame::code_address).collect();
        assert_eq!(code_addresses(&stack).collect::<Vec<_>>(), full, "{context}");

        if has_eh_frame && !stop.label.starts_with("wild") {
            let truth = stop.backtrace[2..].to_vec();
            let exact: Vec<_> = stop.frames()[1..].iter().map(|frame| frame.pc).collect();
            assert_eq!(exact, truth, "{context}");
        }
        let expected = expected_calls(&stop.label);
        let mut names: Vec<_> = frames(stop).into_iter().filter_map(|frame| frame.function).collect();
        names.retain(|name| expected.contains(&name.as_str()));
        assert_eq!(names, expected, "{context}");
    });
    assert_eq!(stops, 8);
}

#[test]
fn stacks_agree_with_the_c_library() {
    for command in
        ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2 -fuse-ld=lld", "gcc -O2 -static", "gcc -O2 -static-pie"]
    {
        check_stacks(command);
    }
}

#[test]
fn debug_frame_stands_in_for_eh_frame() {
    check_stacks("gcc -O2 -g -gz -fno-asynchronous-unwind-tables");
}

#[test]
fn frame_pointers_stand_in_for_both() {
    check_stacks("clang -O0 -fno-asynchronous-unwind-tables -fno-unwind-tables");
}

#[test]
fn a_linker_stub_unwinds_to_its_caller() {
    for command in ["gcc -O1", "gcc -O1 -fuse-ld=lld"] {
        Program::build("stacks.c", command).at_each_stop(&Modules::new(), |stop| {
            let (pc, registers) = stop.registers();
            let module = stop.modules.find(pc).unwrap();
            let is_stub = |&address: &u64| {
                matches!(module.file_bytes_at(address), Some([0xff, 0x25, _, _, _, _, 0x68, ..])) && address % 16 == 0
            };
            let stub = module.code_ranges().flatten().find(is_stub).unwrap();
            let expected = stop.unwind(&mut Unwinder::new());
            let mut stack = [0; 64];
            let start = (stub, registers.sp().unwrap(), registers.fp().unwrap());
            let depth = Unwinder::new().unwind(stop.modules, start, |address| stop.read(address), &mut stack);
            assert_eq!(stack[1..depth], expected[1..], "{command}");
        });
    }
}

fn check_lines(program: &Program, modules: &Modules, context: &str) {
    let expected = [("inner", "INNER", true), ("outer", "OUTER", false), ("main", "MAIN", false)];
    let mut found = Vec::new();
    program.at_each_stop(modules, |stop| found.extend((stop.label == "plain").then(|| frames(stop))));
    for (depth, (function, marker, inlined)) in expected.into_iter().enumerate() {
        let frame = &found[0][depth + 1];
        assert_eq!((frame.function.as_deref(), frame.inlined), (Some(function), inlined), "{context}");
        assert_eq!(frame.line, Some(marked_line("stacks.c", marker)), "{context}");
        assert_eq!((frame.file.as_deref(), frame.column), (source("stacks.c").to_str(), Some(5)), "{context}");
    }
}

#[test]
fn lines_and_inlined_calls() {
    for command in
        ["gcc -gdwarf-4", "gcc -gdwarf-5 -O2 -gz", "clang -gdwarf-4 -O2", "clang -gdwarf-5", "gcc -g -O2 -flto"]
    {
        check_lines(&Program::build("stacks.c", command), &Modules::new(), command);
    }
    let program = Program::build("stacks.c", "gcc -g");
    program.run("objcopy --compress-debug-sections=zstd program", &[]);
    check_lines(&program, &Modules::new(), "zstd");
}

#[test]
fn separate_debug_file_by_link() {
    let program = Program::build("stacks.c", "gcc -g -Wl,--build-id=none");
    program.run("mkdir .debug", &[]);
    program.run("objcopy --only-keep-debug program .debug/program.debug", &[]);
    program.run("objcopy --strip-all --add-gnu-debuglink=.debug/program.debug program", &[]);
    check_lines(&program, &Modules::new(), "link");

    program.run("truncate --size=+1 .debug/program.debug", &[]);
    let (module, _) = Modules::new().register_file(&program.path(), 0).unwrap();
    assert!(!module.has_debug_info(), "the file of another build must not be believed");
}

#[test]
fn one_unit_of_a_compressed_debug_file_says_what_the_whole_does() {
    for command in ["gcc -g -O2", "gcc -gdwarf-4", "gcc -g -O2 -flto", "clang -g -O2", "clang -g -gdwarf-aranges"] {
        let program = Program::build("stacks.c", command);
        program.run("objcopy --only-keep-debug --compress-debug-sections=zlib program program.debug", &[]);
        program.run("objcopy --strip-debug --add-gnu-debuglink=program.debug program", &[]);
        check_lines(&program, &Modules::new(), command);
        check_excerpts(&program.path(), command);
    }
    check_excerpts("/lib/x86_64-linux-gnu/libc.so.6".as_ref(), "the C library");
}

fn check_excerpts(path: &std::path::Path, context: &str) {
    let [fresh, whole] = [(); 2].map(|()| Modules::new().register_file(path, 0).unwrap().0);
    whole.source_lines(&[0]);
    let addresses = Vec::from_iter(whole.functions().map(|symbol| symbol.address + symbol.size / 2));
    for &address in addresses.iter().step_by(addresses.len().div_ceil(50)) {
        assert_eq!(fresh.symbolize(address), whole.symbolize(address), "{context}");
    }
}

#[test]
fn separate_debug_file_by_build_id() {
    let program = Program::build("stacks.c", "gcc -g -Wl,--build-id=0x0a1b2c3d");
    program.run("mkdir -p debug/.build-id/0a", &[]);
    program.run("objcopy --only-keep-debug program debug/.build-id/0a/1b2c3d.debug", &[]);
    program.run("strip program", &[]);
    check_lines(&program, &Modules::with_debug_directories([program.folder.path().join("debug")]), "build id");
}
