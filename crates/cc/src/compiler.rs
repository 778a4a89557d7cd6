//! The real compiler: where it is, which kind, and where its files are.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use crate::Error;

/// Under clang's resource folder. Clang 14 and 15 link it even when told to link no runtime.
pub(crate) fn asan_static() -> String {
    format!("lib/linux/libclang_rt.asan_static-{ARCH}.a")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    Gcc,
    Clang,
}

pub(crate) struct Compiler {
    program: PathBuf,
    /// The rest of a setting such as `ccache gcc`.
    arguments: Vec<OsString>,
    variable: &'static str,
}

impl Compiler {
    pub fn find(is_cxx: bool) -> Result<Self, Error> {
        let (variable, defaults) =
            if is_cxx { ("VAKT_CXX", ["c++", "g++", "clang++"]) } else { ("VAKT_CC", ["cc", "gcc", "clang"]) };
        let setting = env::var_os(variable).unwrap_or_default();
        // A path may have spaces in it.
        if let Some(program) = locate(&setting) {
            return Ok(Self { program, arguments: Vec::new(), variable });
        }
        let words = setting.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let mut words = words.map(|word| OsStr::from_bytes(word).to_owned());
        let (name, program) = match words.next() {
            None => (defaults[0].into(), defaults.iter().find_map(|name| locate(name.as_ref()))),
            Some(name) => (name.clone(), locate(&name)),
        };
        let program = program.ok_or(Error::NoCompiler { name, variable, error: io::ErrorKind::NotFound.into() })?;
        Ok(Self { program, arguments: words.collect(), variable })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command
    }

    pub fn failure(&self, error: io::Error) -> Error {
        Error::NoCompiler { name: self.program.clone().into(), variable: self.variable, error }
    }

    /// Goes by the name where that tells, since asking costs a process for each file compiled.
    pub fn flavor(&self) -> Flavor {
        let program = self.program.canonicalize().unwrap_or_default();
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let is_named = |names: [&str; 2]| name.split('-').any(|part| names.contains(&part));
        let is_clang = is_named(["clang", "clang++"])
            || !is_named(["gcc", "g++"]) && self.ask(&["-dM", "-E", "-xc", "/dev/null"]).contains("__clang__");
        if is_clang { Flavor::Clang } else { Flavor::Gcc }
    }

    /// Clang's resource folder, if it lacks a file that this version insists on.
    pub fn incomplete_resources(&self) -> Option<PathBuf> {
        let folder = PathBuf::from(self.ask(&["-print-resource-dir"]));
        let version = folder.file_name()?.to_str()?.split('.').next()?;
        (["14", "15"].contains(&version) && !folder.join(asan_static()).exists()).then_some(folder)
    }

    pub fn fuzzer_library(&self) -> Option<PathBuf> {
        let folder = PathBuf::from(self.ask(&["-print-resource-dir"])).join("lib");
        let layouts = [
            format!("linux/libclang_rt.fuzzer-{ARCH}.a"),
            format!("{}/libclang_rt.fuzzer.a", self.ask(&["-print-target-triple"])),
        ];
        layouts.iter().map(|path| folder.join(path)).find(|path| path.exists())
    }

    /// Where the compiler looks for C++'s headers with these options, in order.
    pub fn cxx_header_folders(&self, options: &[String]) -> Vec<PathBuf> {
        let mut command = self.command();
        let output = command.args(options).args(["-E", "-v", "-xc++", "/dev/null"]).stdin(Stdio::null()).output();
        let log = output.map(|output| output.stderr).unwrap_or_default();
        let indented = log.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b" "));
        indented.map(|line| PathBuf::from(OsStr::from_bytes(line))).filter(|path| path.is_dir()).collect()
    }

    /// A compiler that cannot answer will say why when it is given the real work.
    fn ask(&self, question: &[&str]) -> String {
        let output = self.command().args(question).stdin(Stdio::null()).output();
        String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default()).trim().to_owned()
    }
}

/// Searches `PATH`, passing over this program: `cc` may be a link to it.
fn locate(name: &OsStr) -> Option<PathBuf> {
    let own = env::current_exe().ok();
    let is_compiler = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
            && path.canonicalize().is_ok_and(|real| {
                Some(&real) != own.as_ref() && !real.ends_with("vakt-cc") && !real.ends_with("vakt-c++")
            })
    };
    if name.as_bytes().contains(&b'/') {
        return is_compiler(name.as_ref()).then(|| name.into());
    }
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    env::split_paths(&path).map(|folder| Path::new(".").join(folder).join(name)).find(|path| is_compiler(path))
}
