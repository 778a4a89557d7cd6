//! The embedded runtime, as files that the linker can read.
//!
//! Their folder is named after their contents and is never removed, because CMake and libtool remember the paths that
//! they see in one link and use them in later ones.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use crate::Error;
use crate::compiler::asan_static;
use crate::runtime::Runtime;

pub(crate) const START: &str = "start.o";
pub(crate) const HOOKS: &str = "hooks.a";

/// Linkers go by content, so this serves for an object file too.
const EMPTY_ARCHIVE: &[u8] = b"!<arch>\n";
/// The files of GCC's own runtimes.
const STAND_INS: [&str; 7] = [
    "libasan.a",
    "libubsan.a",
    "liblsan.a",
    "libtsan.a",
    "libasan_preinit.o",
    "liblsan_preinit.o",
    "libtsan_preinit.o",
];

pub(crate) struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// A development build makes the runtime when it is first needed, so that work on other crates never waits for it.
    #[cfg(not(embedded))]
    pub fn open(runtime: Runtime) -> Result<Self, Error> {
        let folder =
            crate::runtime_build::update(env!("CARGO").as_ref(), env!("RUNTIME_TARGET_FOLDER").as_ref(), &[runtime]);
        let folder = folder.map_err(Error::NoRuntime)?.0;
        Self::with_stand_ins(&folder).map_err(|error| Error::NoCache { folder, error })
    }

    /// In the user's cache folder, or in the temporary one if that cannot be written, as in package builds.
    #[cfg(embedded)]
    pub fn open(runtime: Runtime) -> Result<Self, Error> {
        use std::env;
        let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        if let Some(cache) = home.and_then(|home| Self::fill(&home.join("vakt"), runtime).ok()) {
            return Ok(cache);
        }
        let folder = env::temp_dir().join(format!("vakt-{}", rustix::process::geteuid().as_raw()));
        Self::fill(&folder, runtime).map_err(|error| Error::NoCache { folder, error })
    }

    #[cfg(embedded)]
    fn fill(parent: &Path, runtime: Runtime) -> io::Result<Self> {
        use std::os::unix::fs::{DirBuilderExt, MetadataExt};
        fs::DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        // What is here ends up in the user's programs.
        let (owner, user) = (fs::symlink_metadata(parent)?.uid(), rustix::process::geteuid().as_raw());
        if owner != user || fs::metadata(parent)?.mode() & 0o022 != 0 {
            return Err(io::Error::other("another user could change it"));
        }
        let folder = parent.join(concat!("runtime-", env!("RUNTIME_HASH")));
        fs::create_dir_all(&folder)?;
        macro_rules! piece {
            ($name:literal) => {
                &include_bytes!(concat!(env!("RUNTIME_FOLDER"), "/", $name))[..]
            };
        }
        let [object, exports] = match runtime {
            Runtime::Common => [piece!("runtime.o"), piece!("runtime.list")],
            Runtime::Threads => [piece!("thread-runtime.o"), piece!("thread-runtime.list")],
        };
        ensure_file(&folder.join(runtime.object()), object)?;
        ensure_file(&folder.join(START), piece!("start.o"))?;
        ensure_file(&folder.join(HOOKS), piece!("hooks.a"))?;
        ensure_file(&folder.join(runtime.exports()), exports)?;
        Self::with_stand_ins(&folder)
    }

    fn with_stand_ins(folder: &Path) -> io::Result<Self> {
        STAND_INS.iter().try_for_each(|name| ensure_file(&folder.join(name), EMPTY_ARCHIVE))?;
        Ok(Self { folder: folder.into() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A file in the folder, whose name says what it holds.
    pub fn file(&self, name: &str, contents: &str) -> Result<PathBuf, Error> {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))
            .and_then(|()| ensure_file(&path, contents.as_bytes()))
            .map_err(|error| Error::NoCache { folder: self.folder.clone(), error })?;
        Ok(path)
    }

    /// A stand-in for clang's resource folder, with its headers and an empty `asan_static`.
    pub fn complete_resources(&self, real: &Path) -> Result<PathBuf, Error> {
        let folder = self.folder.join(real.to_string_lossy().replace('/', "_"));
        let complete = || {
            fs::create_dir_all(folder.join("lib/linux"))?;
            ensure_file(&folder.join(asan_static()), EMPTY_ARCHIVE)?;
            match symlink(real.join("include"), folder.join("include")) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => Ok(()),
            }
        };
        complete().map(|()| folder.clone()).map_err(|error| Error::NoCache { folder, error })
    }
}

/// Parallel links see the whole file or none.
fn ensure_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() == contents.len() as u64) {
        return Ok(());
    }
    let partial = path.with_added_extension(process::id().to_string());
    fs::write(&partial, contents).and_then(|()| fs::rename(&partial, path)).inspect_err(|_| {
        let _ = fs::remove_file(&partial);
    })
}
