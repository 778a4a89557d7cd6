//! Decides what becomes of a program that the run starts.
//!
//! The user's own programs are checked. The system's are not, but a shell or `make` may start one of the user's, so
//! they run under the engine with no tool. What cannot run under the engine runs natively, and the verdict says so.

use crate::loader::Resolved;
use crate::{outputs, sys};
use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use vakt_options::{Options, TraceChildren, wildcard_match};
use vakt_report::Ledger;
use vakt_report::finding::is_systems_own;

/// The passes of the system's compilers. They take most of a build's time, and start no program of the user's.
const COMPILER_PASSES: &[&str] = &[
    "cc1",
    "cc1plus",
    "cc1obj",
    "cc1objplus",
    "f951",
    "lto1",
    "as",
    "*-linux-gnu-as",
    "ld",
    "ld.*",
    "*-linux-gnu-ld*",
    "lld",
];
/// Clang is its own compiler pass. With one of these it starts no linker, which could be the user's.
const CLANG_PASSES: &[&str] = &["-c", "-S", "-E", "-fsyntax-only", "-cc1"];
const CHECKERS: &[&str] = &["vakt", "valgrind", "valgrind.bin"];
const OWN_COMPILERS: &[&str] = &["vakt-cc", "vakt-c++"];
/// One of these starts each sanitizer's runtime, and `vakt-cc`'s.
const SANITIZER_ENTRIES: &[&str] = &["__asan_init", "__hwasan_init", "__lsan_init", "__msan_init", "__tsan_init"];

pub enum Course {
    Check,
    /// Run it under the engine, only to see what it starts.
    Follow,
    /// Run it natively: nothing of the user's is missed.
    Release,
    /// Run it natively, for this reason.
    Admit(String),
}

/// The process that calls `exec`.
pub struct Parent<'a> {
    pub options: &'a Options,
    pub ledger: Option<Ledger>,
    pub is_first: bool,
    pub has_shadow: bool,
    pub executable: &'a Path,
    /// What it was started as: for a script, not its interpreter.
    pub name: &'a Path,
    pub can_hand_over_sandbox: bool,
}

impl Parent<'_> {
    /// Why the options leave this program alone, if they do.
    pub fn excuse(&self, path: &Path, arguments: &[OsString]) -> Option<&'static str> {
        let options = self.options;
        if options.trace_children == TraceChildren::No {
            Some("started by the program; --trace-children=yes follows it")
        } else if options.trace_children_skip.matches(path.as_os_str().as_bytes()) {
            Some("left out by --trace-children-skip")
        } else if arguments.iter().skip(1).any(|word| options.trace_children_skip_by_arg.matches(word.as_bytes())) {
            Some("left out by --trace-children-skip-by-arg")
        } else {
            None
        }
    }

    /// `executable` is the program's path, with no symbolic links.
    pub fn course(&self, program: &Resolved, executable: &Path) -> Course {
        let is_named = |names: &[&str]| {
            let name = executable.file_name().unwrap_or_default().as_bytes();
            names.iter().any(|pattern| wildcard_match(pattern.as_bytes(), name))
        };
        let checks_all = self.options.trace_children == TraceChildren::Yes;
        let is_checked = checks_all
            || self.is_named_script(&program.arguments)
            || !(is_named(OWN_COMPILERS) || is_systems_own(executable));
        let is_clang_pass = || {
            is_named(&["clang*"]) && program.arguments.iter().any(|word| CLANG_PASSES.iter().any(|pass| word == pass))
        };
        let is_rust_library =
            || is_named(&["rustc"]) && program.arguments.windows(2).any(|it| it == ["--crate-type", "lib"]);
        // The first process must stay, to give the verdict.
        if !is_checked && !self.is_first && (is_named(COMPILER_PASSES) || is_clang_pass() || is_rust_library()) {
            return Course::Release;
        }
        let obstacle = if program.is_privileged() || has_capabilities(program) {
            Some("it gains privileges; run it under vakt as the user that it becomes")
        } else if is_checked && self.has_shadow && has_sanitizer(executable) {
            Some("it has a sanitizer built in, which reports by itself")
        } else if !self.can_hand_over_sandbox {
            Some("its seccomp filter would judge Vakt's own start")
        } else if !outputs::can_hand_over_ledger() && !checks_all {
            Some("ulimit -f leaves Vakt no room to follow it")
        } else if checks_all {
            None
        } else if is_named(CHECKERS) || is_this_program(program) {
            Some("another checker, which reports by itself")
        } else {
            self.confinement()
        };
        match obstacle {
            Some(why) => Course::Admit(why.to_owned()),
            None if is_checked => Course::Check,
            None => Course::Follow,
        }
    }

    /// The command named a script that begins `#!/usr/bin/env python3`, and this is `env` starting its interpreter.
    fn is_named_script(&self, arguments: &[OsString]) -> bool {
        let has_script = || arguments.iter().skip(1).any(|word| Path::new(word).file_name() == self.name.file_name());
        self.is_first && self.executable.ends_with("env") && !self.name.ends_with("env") && has_script()
    }

    /// What the program has done to this process that a new engine would not survive, or would give away.
    fn confinement(&self) -> Option<&'static str> {
        let Ok(status) = std::fs::read("/proc/thread-self/status") else {
            return Some("it starts where /proc is out of reach; run it under vakt by itself");
        };
        let status = String::from_utf8_lossy(&status);
        let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")?.trim().parse().ok());
        let limits_memory = [libc::RLIMIT_AS, libc::RLIMIT_DATA].iter().any(|&it| sys::limit(it)[1] != u64::MAX);
        if self.ledger.zip(tracer).is_some_and(|(ledger, tracer)| ledger.has_process(tracer)) {
            Some("a debugger or tracer controls it; run it under vakt by itself")
        } else {
            (limits_memory && self.has_shadow).then_some("it starts under a hard limit on memory")
        }
    }
}

pub fn has_sanitizer(executable: &Path) -> bool {
    let module = vakt_symbols::Modules::new().register_file(executable, 0);
    module.is_ok_and(|(module, _)| module.depends_on_any("san_init", SANITIZER_ENTRIES))
}

fn has_capabilities(program: &Resolved) -> bool {
    let fd = program.image.file.as_raw_fd();
    // SAFETY: with a size of 0 the kernel writes nothing, and the other call takes no arguments.
    unsafe { libc::fgetxattr(fd, c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 && libc::geteuid() != 0 }
}

fn is_this_program(program: &Resolved) -> bool {
    let inode = |about: std::fs::Metadata| (about.dev(), about.ino());
    let own = std::fs::metadata("/proc/thread-self/exe").ok().map(inode);
    own.is_some() && own == program.image.file.metadata().ok().map(inode)
}
