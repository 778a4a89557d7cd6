//! Builds each runtime into one object file. The build script runs this; a development build's driver does too.
//!
//! The runtime shares a program with code that may bring its own Rust standard library, and it replaces C library
//! functions that it also needs. So the object hides every symbol but its interface, and its own calls to a replaced
//! function `f` go through the slot `__vakt_next_f`, which it fills with the C library's at the start.

use crate::runtime::Runtime;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const CRATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../runtime");
/// The assembly: `start.s`, and for each processor the jumps that wrappers are made of.
const ASSEMBLY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../arch/native/link");
/// Besides those, and the Rust sources, which cargo lists.
const INPUTS: [&str; 4] = ["link/runtime.ld", "Cargo.toml", "../../Cargo.toml", "../cc/src/runtime_build.rs"];
/// The runtime defines `f` under this prefix; see `crates/runtime/src/export.rs`.
const EXPORT: &str = "__vakt_export_";
/// The thread runtime's definitions, which take the place of those.
const OVERRIDE: &str = "__vakt_override_";
const NO_EXECUTABLE_STACK: &str = ".section .note.GNU-stack, \"\", %progbits\n";
/// A program that defines its own `f` reaches the runtime's under this prefix, as it does AddressSanitizer's.
const SECOND_NAME: &str = "__interceptor_";
const NEXT: &str = "__vakt_next_";
/// Its own calls to these must reach the replacements, since it frees what the C library allocated.
const ALLOCATOR: [&str; 5] = ["malloc", "calloc", "realloc", "free", "posix_memalign"];

/// As Rust spells it. A build script is told which, and the driver was built for its own.
fn processor() -> String {
    std::env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_else(|_| std::env::consts::ARCH.into())
}

fn target() -> String {
    format!("{}-unknown-linux-gnu", processor())
}

/// A program of the binary utilities, under the name that it has where the runtime is built for another processor.
fn utility(name: &str) -> Command {
    let is_native = processor() == std::env::consts::ARCH;
    Command::new(if is_native { name.to_owned() } else { format!("{}-linux-gnu-{name}", processor()) })
}

fn assembly(name: &str) -> PathBuf {
    Path::new(ASSEMBLY).join(name).with_extension("s")
}

/// Returns the folder with the pieces, and the files that they were made from. The thread runtime contains the common
/// one, so only the last of `runtimes` is compiled.
pub fn update(cargo: &Path, target_folder: &Path, runtimes: &[Runtime]) -> Result<(PathBuf, Vec<PathBuf>)> {
    let (folder, name) = (target_folder.join("link"), runtimes.last().ok_or("no runtime is named")?.name());
    let archive = target_folder.join(target()).join(format!("runtime/libvakt_{}.a", name.replace('-', "_")));
    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;

    let time = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let done = folder.join(format!("done-{name}-{}", runtimes.len()));
    let is_older = |source: &PathBuf| time(source).is_some_and(|source| Some(source) < time(&done));
    if !sources(&archive).is_ok_and(|sources| sources.iter().all(is_older)) {
        fs::write(folder.join("begun"), "\n")?;
        compile(cargo, target_folder, name)?;
        runtimes.iter().try_for_each(|&runtime| package(&archive, &folder, runtime))?;
        fs::rename(folder.join("begun"), done)?;
    }
    Ok((folder, sources(&archive)?))
}

/// Cargo lists them in Make's syntax, in which a backslash escapes a space.
fn sources(archive: &Path) -> Result<Vec<PathBuf>> {
    let rule = fs::read_to_string(archive.with_extension("d"))?.replace("\\ ", "\0");
    let listed = rule.split_whitespace().skip(1).map(|source| PathBuf::from(source.replace('\0', " ")));
    // What the build itself writes is always newer than its start.
    let listed = listed.filter(|source| !archive.parent().is_some_and(|built| source.starts_with(built)));
    Ok(listed
        .chain(INPUTS.map(|input| Path::new(CRATE).join(input)))
        .chain(["start", &processor()].map(assembly))
        .collect())
}

fn compile(cargo: &Path, target_folder: &Path, name: &str) -> Result {
    run(Command::new(cargo)
        .current_dir(Path::new(CRATE).with_file_name(name))
        .args([
            "rustc",
            "--quiet",
            "--profile=runtime",
            "--crate-type=staticlib",
            "--target",
            &target(),
            "--target-dir",
        ])
        .arg(target_folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-unwind-tables=yes\x1f-Crelocation-model=pie")
        .env("CARGO_BUILD_BUILD_DIR", target_folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    Ok(())
}

fn package(archive: &Path, out: &Path, runtime: Runtime) -> Result {
    let table = run(utility("readelf").args(["--symbols", "--wide"]).arg(archive))?;
    let is_wanted = |member: &&str| runtime == Runtime::Threads || !member.contains("(vakt_thread_runtime-");
    let lines = || table.split("\nFile: ").filter(is_wanted).flat_map(str::lines);
    let undefined: BTreeSet<_> = lines().filter_map(|line| Some(line.split_once(" UND ")?.1)).collect();
    let symbols = |prefix| {
        let last_words = lines().filter_map(|line| line.rsplit(' ').next());
        last_words.filter_map(move |symbol| Some((symbol.strip_prefix(prefix)?, symbol)))
    };
    // Each name that the program sees, and the symbol that defines it.
    let exports: BTreeMap<_, _> = symbols(EXPORT).chain(symbols(OVERRIDE)).collect();
    let wrapped: BTreeSet<_> = exports.keys().copied().filter(|name| undefined.contains(name)).collect();
    let forwarded = undefined.iter().filter_map(|name| name.strip_prefix(NEXT)).chain(wrapped.iter().copied());
    let forwarded = forwarded.filter(|name| !ALLOCATOR.contains(name)).collect();
    fs::write(out.join("next.s"), slots_and_wrappers(&forwarded, &wrapped))?;

    let tool = |name| {
        let mut command = utility(name);
        command.current_dir(out);
        command
    };
    run(tool("as").arg(assembly(&processor())).args(["next.s", "-o", "next.o"]))?;
    run(tool("as").arg(assembly("start")).args(["-o", "start.o"]))?;
    // Only a program that calls a hook which it does not define gets these, since an archive answers no weak reference.
    fs::write(out.join("hooks.s"), idle_hooks(&fs::read_to_string(assembly("start"))?))?;
    run(tool("as").arg(assembly(&processor())).args(["hooks.s", "-o", "hooks.o"]))?;
    run(tool("ar").args(["rcsD", "hooks.a", "hooks.o"]))?;
    let second_names = Vec::from_iter(exports.keys().filter(|name| !name.starts_with('_')));
    let visible = Vec::from_iter(
        exports
            .keys()
            .map(|name| name.to_string())
            .chain(second_names.iter().map(|name| format!("{SECOND_NAME}{name}"))),
    );
    run(tool("ld")
        .args(["-r", "--gc-sections", "--force-group-allocation", "--strip-debug", "-o", "joined.o", "next.o"])
        .arg(format!("--script={CRATE}/link/runtime.ld"))
        .args(exports.values().map(|symbol| format!("--undefined={symbol}")))
        .args(second_names.iter().map(|name| format!("--defsym={SECOND_NAME}{name}={}", exports[*name])))
        .args(wrapped.iter().map(|name| format!("--wrap={name}")))
        .arg(archive))?;
    run(tool("objcopy")
        .args(exports.iter().map(|(name, symbol)| format!("--redefine-sym={symbol}={name}")))
        .args(visible.iter().map(|name| format!("--keep-global-symbol={name}")))
        .arg("joined.o"))?;
    // Weak, so that a program's own `operator new` or `strdup` wins.
    run(tool("objcopy").args(visible.iter().map(|name| format!("--weaken-symbol={name}"))).args([
        "--strip-unneeded",
        "joined.o",
        &runtime.object(),
    ]))?;

    let list: String = exports.keys().map(|name| format!("  {name};\n")).collect();
    Ok(fs::write(out.join(runtime.exports()), format!("{{\n{list}}};\n"))?)
}

/// A definition that does nothing for each of the sanitizers' hooks that `start.s` lists.
fn idle_hooks(start: &str) -> String {
    let names =
        start.lines().filter_map(|line| line.trim().strip_prefix("optional ")).flat_map(|list| list.split(", "));
    let hooks = names.filter(|name| name.starts_with("__") && !name.starts_with("__vakt"));
    // An answer of 0 from this one would clear the exit status.
    let hooks = hooks.filter(|&name| name != "__tsan_on_finalize");
    let define = |name| format!(".weak {name}\n.type {name}, %function\n{name}: jump_to __vakt_idle_hook\n");
    hooks.map(define).collect::<String>() + NO_EXECUTABLE_STACK
}

/// Each slot is followed by the address of its function's name.
fn slots_and_wrappers(forwarded: &BTreeSet<&str>, wrapped: &BTreeSet<&str>) -> String {
    let mut text = ".data\n.balign 16\n.globl __vakt_slots_start, __vakt_slots_end\n__vakt_slots_start:\n".to_owned();
    for name in forwarded {
        text += &format!(".globl {NEXT}{name}\n{NEXT}{name}: .quad 0, 1f\n");
        text += &format!(".section .rodata\n1: .asciz \"{name}\"\n.data\n");
    }
    text += "__vakt_slots_end:\n.text\n";
    for name in wrapped {
        let jump = if forwarded.contains(name) {
            format!("jump_through {NEXT}{name}")
        } else {
            format!("jump_to {EXPORT}{name}")
        };
        text += &format!(".globl __wrap_{name}\n__wrap_{name}: {jump}\n");
    }
    text + NO_EXECUTABLE_STACK
}

fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().map_err(|error| format!("cannot run {name}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{name} failed on the vakt-cc runtime").into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
