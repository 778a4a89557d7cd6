//! `vakt-cc` and `vakt-c++`: run the real compiler with its checks on, and with Vakt's runtime for its own.
//!
//! The command line is passed on whole and the compiler replaces this process, so dependency files, link-time
//! optimisation, diagnostics and exit status are the compiler's own.
#![forbid(unsafe_code)]

mod cache;
mod command_line;
mod compiler;
mod containers;
mod optional;
mod runtime;
#[cfg(not(embedded))]
mod runtime_build;

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cache::Cache;
use command_line::{CommandLine, Product};
use compiler::{Compiler, Flavor};
use runtime::Runtime;

/// Checks that need another runtime than ours. A command that names one is the compiler's business alone.
const FOREIGN_CHECKS: &[&str] = &[
    "memory",
    "hwaddress",
    "dataflow",
    "safe-stack",
    "scudo",
    "type",
    "realtime",
    "numerical",
    "kernel-address",
    "kernel-hwaddress",
    "kernel-memory",
];

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot run the compiler {name:?}: {error}; install gcc or clang, or set {variable}")]
    NoCompiler { name: OsString, variable: &'static str, error: io::Error },
    #[error("cannot write the runtime to {}: {error}; set XDG_CACHE_HOME to a folder of your own", .folder.display())]
    NoCache { folder: PathBuf, error: io::Error },
    #[error("a checked program cannot be linked statically; drop -static, or run an ordinary build under `vakt`")]
    Static,
    #[error("the runtime is for 64-bit programs only; build for 64 bits, or use the compiler itself")]
    Not64Bit,
    #[cfg(not(embedded))]
    #[error("cannot build the runtime from Vakt's checkout: {0}; a `cargo build --release` has it embedded")]
    NoRuntime(Box<dyn std::error::Error>),
    #[error("response files are nested more than {} deep", command_line::MAX_NESTING)]
    NestedTooDeep,
    #[error("libFuzzer is not installed for this compiler; on Debian it is in libclang-rt-dev")]
    NoFuzzer,
}

/// Compiles C++ if this program's name ends in `++`. Returns only if the compiler could not be started.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    let name = Path::new(&name).file_name().unwrap_or_default().to_string_lossy();
    link_other_name();
    let Err(error) = run(name.ends_with("++"), arguments.collect());
    eprintln!("{name}: error: {error}");
    ExitCode::from(if matches!(error, Error::NoCompiler { .. }) { 127 } else { 1 })
}

/// Cargo allows no `+` in a program's name, so `cargo install` leaves out `vakt-c++`. The first run adds it.
fn link_other_name() {
    let Ok(own) = std::env::current_exe() else { return };
    if own.ends_with("bin/vakt-cc") && own.with_file_name("../.crates.toml").exists() {
        // It fails if the name is taken or the folder is another user's, and neither matters to this compilation.
        _ = std::os::unix::fs::symlink("vakt-cc", own.with_file_name("vakt-c++"));
    }
}

fn run(is_cxx: bool, arguments: Vec<OsString>) -> Result<Infallible, Error> {
    let compiler = Compiler::find(is_cxx)?;
    let line = CommandLine::read(&arguments)?;
    let Additions { before, after } = Additions::choose(&compiler, &line, is_cxx)?;
    let error = compiler.command().args(before).args(arguments).args(after).exec();
    Err(compiler.failure(error))
}

/// Words to put around the user's. Those before can be overridden: `-g0`, `-fno-sanitize=vptr`.
#[derive(Default)]
struct Additions {
    before: Vec<OsString>,
    after: Vec<OsString>,
}

impl Additions {
    fn choose(compiler: &Compiler, line: &CommandLine, is_cxx: bool) -> Result<Self, Error> {
        let mut words = Self::default();
        let foreign = FOREIGN_CHECKS.iter().find(|check| line.has_check(check));
        if let Some(check) = foreign.filter(|check| line.product == Product::Program && !check.starts_with("kernel-")) {
            eprintln!(
                "vakt-cc: note: -fsanitize={check} gets the compiler's own runtime, which does not read VAKT_OPTIONS"
            );
        }
        if line.product == Product::Nothing || foreign.is_some() {
            return Ok(words);
        }
        let flavor = compiler.flavor();
        if !line.names_checks {
            // Without the last, no code follows a failed check, so the program could not go on from a suppressed error.
            words.before.extend(["-g", "-fsanitize=address,undefined", "-fsanitize-recover=address"].map(Into::into));
            // In newer versions, `undefined` no longer includes it.
            if flavor == Flavor::Clang && line.has_check("undefined") && line.allows_class_check {
                words.before.push("-fsanitize=vptr".into());
            }
            // Clang takes a constant index one past the end of a global for safe. Checking those too costs some speed.
            if flavor == Flavor::Clang && !line.optimizes {
                words.before.extend(["-mllvm".into(), "-asan-opt-globals=0".into()]);
            }
        }
        // An access to a watched element may be innocent, so the program must be able to go on from it.
        let can_watch = !line.names_checks && line.has_check("address") && !line.stops_at_address_errors;
        if can_watch && line.reads_cxx_headers(is_cxx) {
            let folders = compiler.cxx_header_folders(&line.library_choices);
            if let Some(copies) = containers::headers(&Cache::open(Runtime::Common)?, &folders)? {
                // After the user's own folders, which keep their precedence.
                words.after.extend(["-isystem".into(), copies.into()]);
            }
        }
        // GCC warns that its own runtime does not know fences. This one does.
        if flavor == Flavor::Gcc && line.has_check("thread") {
            words.before.push("-Wno-tsan".into());
        }
        if line.product != Product::Objects && !line.checks.is_empty() {
            words.link(compiler, flavor, line)?;
        }
        if flavor == Flavor::Clang {
            // Under `-Werror`, a flag that an assembly file has no use for would stop the build.
            words.before.insert(0, "--start-no-unused-arguments".into());
            words.before.push("--end-no-unused-arguments".into());
        }
        Ok(words)
    }

    fn link(&mut self, compiler: &Compiler, flavor: Flavor, line: &CommandLine) -> Result<(), Error> {
        if line.is_static {
            return Err(Error::Static);
        }
        if line.is_32_bit {
            return Err(Error::Not64Bit);
        }
        let runtime = if line.has_check("thread") { Runtime::Threads } else { Runtime::Common };
        let cache = Cache::open(runtime)?;
        match flavor {
            // GCC insists on its own runtime's files, and finds empty ones here first.
            Flavor::Gcc => self.before.extend([joined("-B", cache.folder()), joined("-L", cache.folder())]),
            Flavor::Clang => {
                self.before.push("-fno-sanitize-link-runtime".into());
                if let Some(resources) = compiler.incomplete_resources() {
                    self.before.push(joined("-resource-dir=", &cache.complete_resources(&resources)?));
                }
            }
        }
        if line.product == Product::Library {
            // A library gets the runtime from the program that loads it.
            if line.forbids_undefined {
                self.after.push("-Wl,--unresolved-symbols=ignore-all".into());
            }
            return Ok(());
        }
        if flavor == Flavor::Clang && line.has_check("fuzzer") {
            let fuzzer = compiler.fuzzer_library().ok_or(Error::NoFuzzer)?;
            self.after.extend(for_linker(["--whole-archive".into(), fuzzer.into(), "--no-whole-archive".into()]));
            self.after.push("-lstdc++".into());
        }
        // The runtime comes last, so that an archive's own `operator new` is linked as it would be without it.
        self.before.extend(for_linker([cache.folder().join(cache::START).into()]));
        let exports = joined("--dynamic-list=", &cache.folder().join(runtime.exports()));
        self.after.extend(for_linker([cache.folder().join(runtime.object()).into(), exports]));
        self.after.extend(for_linker([cache.folder().join(cache::HOOKS).into()]));
        for (name, script) in optional::scripts(line) {
            self.after.extend(for_linker([cache.file(&name, &script)?.into()]));
        }
        if !line.has_check("address") && !line.has_check("leak") {
            self.after.push("-Wl,--defsym=__vakt_without_leak_search=__vakt_program".into());
        }
        self.after.push("-Wl,--push-state,--as-needed,-lgcc_s,-lm,-ldl,-lpthread,--pop-state".into());
        Ok(())
    }
}

fn joined(option: &str, path: &Path) -> OsString {
    [option.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Unlike `-Wl,`, this lets a path hold commas; unlike a plain file name, it is not subject to `-x`.
fn for_linker<const N: usize>(words: [OsString; N]) -> impl Iterator<Item = OsString> {
    words.into_iter().flat_map(|word| ["-Xlinker".into(), word])
}
