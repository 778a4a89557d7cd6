use std::path::Path;
use std::sync::Arc;

use vakt_symbols::{Error, Modules, NameSet};

use crate::probe::{Program, source};

const BIAS: u64 = 0x7000_0000;

#[test]
fn tells_the_kinds_of_program_apart() {
    let kinds = [
        ("gcc", false, true),
        ("gcc -static", true, false),
        ("gcc -static-pie", true, false),
        ("gcc -shared -fPIC", false, false),
    ];
    for (command, is_static, has_interpreter) in kinds {
        let program = Program::build("stacks.c", command);
        let (module, _) = Modules::new().register_file(&program.path(), 0).unwrap();
        assert_eq!((module.is_static(), module.has_interpreter()), (is_static, has_interpreter), "{command}");
    }
}

#[test]
fn the_c_library_goes_by_its_public_names() {
    let (libc, _) = Modules::new().register_file(Path::new("/lib/x86_64-linux-gnu/libc.so.6"), BIAS).unwrap();
    assert_eq!(libc.soname(), Some("libc.so.6"));
    for name in ["malloc", "free", "calloc", "printf", "write", "fopen"] {
        let symbol = libc.functions().find(|symbol| symbol.name() == name.as_bytes()).unwrap();
        assert_eq!(libc.symbolize_name(symbol.address + 1).function.as_deref(), Some(name));
    }
    let malloc = libc.functions().find(|symbol| symbol.name() == b"malloc").unwrap();
    assert_eq!(libc.symbolize(malloc.address).last().unwrap().function.as_deref(), Some("malloc"));

    let copies = libc.functions().filter(|symbol| symbol.name() == b"memcpy");
    let mut versions: Vec<_> = copies.map(|symbol| (symbol.is_default_version(), symbol.is_ifunc)).collect();
    versions.sort();
    assert_eq!(versions, [(false, false), (true, true)]);

    let stdout = libc.data_symbols().find(|symbol| symbol.name() == b"stdout").unwrap();
    assert_eq!(libc.data_at(stdout.address + 7).unwrap().name(), b"stdout");
}

#[test]
fn looking_up_names_agrees_with_walking() {
    let program = Program::build("stacks.c", "gcc -rdynamic");
    for path in [Path::new("/lib/x86_64-linux-gnu/libc.so.6"), &program.path()] {
        let (module, _) = Modules::new().register_file(path, BIAS).unwrap();
        let names = ["malloc", "memcpy", "stdout", "outer", "compare", "no such name"];
        let position = |name| names.iter().position(|wanted| wanted.as_bytes() == name);
        let walked: Vec<_> =
            module.functions().filter_map(|symbol| Some((position(symbol.name())?, symbol.address))).collect();
        let found: Vec<_> =
            module.functions_named(&NameSet::new(names)).map(|(at, symbol)| (at, symbol.address)).collect();
        assert_eq!((walked.len(), &found), (3, &walked));
    }
}

#[test]
fn exported_symbols_need_no_section_headers() {
    for style in ["gnu", "sysv"] {
        let program = Program::build("stacks.c", &format!("gcc -shared -fPIC -Wl,--hash-style={style}"));
        let mut bytes = std::fs::read(program.path()).unwrap();
        // e_shoff, and then e_shnum and e_shstrndx.
        bytes[40..48].fill(0);
        bytes[60..64].fill(0);
        let (module, _) = Modules::new().register_image("[image]", &bytes, BIAS).unwrap();
        let outer = module.functions().find(|symbol| symbol.name() == b"outer").unwrap();
        assert_eq!(module.symbolize(outer.address)[0].function.as_deref(), Some("outer"));
    }
}

#[test]
fn an_unloaded_module_names_old_stacks_until_it_is_replaced() {
    let [first, second] = ["gcc -g", "gcc -O1"].map(|command| Program::build("stacks.c", command));
    let modules = Modules::new();
    let (module, is_new) = modules.register_file(&first.path(), BIAS).unwrap();
    assert!(is_new && !modules.register_file(&first.path(), BIAS).unwrap().1);
    let main = module.functions().find(|symbol| symbol.name() == b"main").unwrap().address;

    assert!(modules.unmap(main, 1).is_empty());
    let generation = modules.generation();
    assert_eq!(modules.unmap(BIAS, 1 << 24).len(), 1);
    assert!(modules.loaded().is_empty() && modules.generation() != generation);
    assert_eq!(modules.symbolize(main)[0].function.as_deref(), Some("main"));

    let (again, is_new) = modules.register_file(&first.path(), BIAS).unwrap();
    assert!(is_new && Arc::ptr_eq(&module, &again));
    modules.register_file(&second.path(), BIAS + 4096).unwrap();
    assert!(!module.is_loaded() && modules.find(BIAS).is_none());
}

#[test]
fn an_unloaded_module_may_be_overwritten() {
    let program = Program::build("stacks.c", "gcc -g");
    let modules = Modules::new();
    let (module, _) = modules.register_file(&program.path(), BIAS).unwrap();
    assert!(module.symbolize(module.entry())[0].function.is_some());
    modules.unmap(BIAS, 1 << 24);
    std::fs::write(program.path(), "").unwrap();
    assert_eq!(module.symbolize(module.entry())[0].function, None);
}

#[test]
fn refuses_what_is_no_module() {
    let modules = Modules::new();
    assert!(matches!(modules.register_file(&source("probe.c"), 0), Err(Error::NotElf)));
    assert!(matches!(modules.register_file(&source(""), 0), Err(Error::NotAFile)));
    assert!(matches!(modules.register_file(&source("missing"), 0), Err(Error::Io(_))));
    assert!(matches!(modules.register_image("[empty]", &[], 0), Err(Error::NotElf)));
}
