//! From a path to the ELF file that runs, through `#!` lines, with every reason why it cannot.

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::pod;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The kernel's own limits.
const HEAD_SIZE: u64 = 256;
const MAX_SCRIPT_DEPTH: usize = 5;

const SHELL: &str = "/bin/sh";

#[derive(Debug, thiserror::Error)]
pub enum Unrunnable {
    #[error("command not found")]
    NotInPath,
    #[error("{}", crate::describe(.0))]
    Io(#[from] io::Error),
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is neither an ELF program nor a script")]
    UnknownFormat,
    #[error("the file is truncated or damaged")]
    Damaged,
    #[error("it is a 32-bit program, and Vakt runs only {} ones", vakt_abi::NAME)]
    ThirtyTwoBit,
    #[error("it was built for another processor, and Vakt runs only {} programs", vakt_abi::NAME)]
    Foreign,
    #[error("it is an object or core file, not a program")]
    NotAProgram,
    #[error("its interpreter {}: {error}", .path.display())]
    Interpreter { path: PathBuf, error: Box<Unrunnable> },
    #[error("there is no room for it in memory")]
    NoRoom,
}

impl Unrunnable {
    /// As a shell would exit.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotInPath => 127,
            Self::Io(error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Interpreter { error, .. } => error.status(),
            _ => 126,
        }
    }
}

pub struct Image {
    pub path: PathBuf,
    pub file: File,
    pub header: FileHeader64<Le>,
    pub segments: Vec<ProgramHeader64<Le>>,
}

pub struct Resolved {
    /// The path that was asked for.
    pub name: OsString,
    pub arguments: Vec<OsString>,
    pub image: Image,
    pub interpreter: Option<Image>,
}

impl Resolved {
    /// Whether the kernel would give it privileges that the engine cannot.
    pub fn is_privileged(&self) -> bool {
        // SAFETY: these calls take no arguments.
        let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
        self.image.file.metadata().is_ok_and(|about| {
            about.mode() & libc::S_ISUID != 0 && about.uid() != user
                || about.mode() & libc::S_ISGID != 0 && about.gid() != group
        })
    }
}

pub fn check_executable(path: &Path) -> Result<(), Unrunnable> {
    if !path.metadata()?.is_file() {
        return Err(Unrunnable::NotAFile);
    }
    let name = CString::new(path.as_os_str().as_bytes()).map_err(io::Error::from)?;
    // SAFETY: the name is a C string.
    match unsafe { libc::faccessat(libc::AT_FDCWD, name.as_ptr(), libc::X_OK, libc::AT_EACCESS) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error().into()),
    }
}

/// Does what a shell would with a command: looks it up, and takes text with no `#!` for a script of `/bin/sh`.
pub fn resolve_command(command: &OsStr, mut arguments: Vec<OsString>) -> Result<Resolved, Unrunnable> {
    let path = search_path(command)?;
    match resolve(path.as_os_str(), arguments.clone()) {
        Err(Unrunnable::UnknownFormat) if begins_with_text(&path) => {
            arguments.splice(..arguments.len().min(1), [SHELL.into(), path.into()]);
            as_interpreter(SHELL.as_ref(), resolve(SHELL.as_ref(), arguments))
        }
        outcome => outcome,
    }
}

pub fn begins_with_text(path: &Path) -> bool {
    open(path).is_ok_and(|(_, head)| !head.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0))
}

fn search_path(command: &OsStr) -> Result<PathBuf, Unrunnable> {
    if command.as_bytes().contains(&b'/') {
        return Ok(command.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let files: Vec<_> =
        std::env::split_paths(&folders).map(|folder| folder.join(command)).filter(|path| path.is_file()).collect();
    files.iter().find(|path| check_executable(path).is_ok()).or(files.first()).cloned().ok_or(Unrunnable::NotInPath)
}

fn open(path: &Path) -> Result<(File, Vec<u8>), Unrunnable> {
    check_executable(path)?;
    let (file, mut head) = (File::open(path)?, Vec::with_capacity(HEAD_SIZE as usize));
    (&file).take(HEAD_SIZE).read_to_end(&mut head)?;
    Ok((file, head))
}

pub fn resolve(name: &OsStr, arguments: Vec<OsString>) -> Result<Resolved, Unrunnable> {
    let mut resolved = follow(name.as_ref(), arguments, 0)?;
    resolved.name = name.to_owned();
    Ok(resolved)
}

fn as_interpreter<T>(path: &Path, result: Result<T, Unrunnable>) -> Result<T, Unrunnable> {
    result.map_err(|error| Unrunnable::Interpreter { path: path.to_owned(), error: Box::new(error) })
}

fn follow(path: &Path, mut arguments: Vec<OsString>, depth: usize) -> Result<Resolved, Unrunnable> {
    let (file, head) = open(path)?;
    let Some(line) = head.strip_prefix(b"#!") else {
        let image = parse(path, file, &head)?;
        let interpreter = interpreter_of(&image)?
            .map(|path| as_interpreter(&path, open(&path).and_then(|(file, head)| parse(&path, file, &head))))
            .transpose()?;
        return Ok(Resolved { name: OsString::new(), arguments, image, interpreter });
    };
    if depth == MAX_SCRIPT_DEPTH {
        return Err(io::Error::from_raw_os_error(libc::ELOOP).into());
    }
    // The kernel splits once, at a space or tab, and keeps a carriage return.
    let blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &[u8]| {
        let end = text.iter().rposition(|byte| !blank(byte)).map_or(0, |last| last + 1);
        text[..end].iter().copied().skip_while(blank).collect::<Vec<_>>()
    };
    let line = trim(line.split(|&byte| byte == b'\n' || byte == 0).next().unwrap_or_default());
    let (interpreter, argument) = line.split_at(line.iter().position(blank).unwrap_or(line.len()));
    if interpreter.is_empty() {
        return Err(Unrunnable::UnknownFormat);
    }
    let (interpreter, argument) = (OsStr::from_bytes(interpreter), trim(argument));
    let words =
        [Some(interpreter), (!argument.is_empty()).then(|| OsStr::from_bytes(&argument)), Some(path.as_os_str())];
    arguments.splice(..arguments.len().min(1), words.into_iter().flatten().map(OsStr::to_owned));
    as_interpreter(interpreter.as_ref(), follow(interpreter.as_ref(), arguments, depth + 1))
}

fn parse(path: &Path, file: File, head: &[u8]) -> Result<Image, Unrunnable> {
    match head.strip_prefix(&elf::ELFMAG).ok_or(Unrunnable::UnknownFormat)? {
        [1, ..] => return Err(Unrunnable::ThirtyTwoBit),
        [_, 2, ..] => return Err(Unrunnable::Foreign),
        _ => {}
    }
    let header: FileHeader64<Le> = *pod::from_bytes(head).map_err(|()| Unrunnable::Damaged)?.0;
    if header.e_machine.get(Le).0 != vakt_abi::ELF_MACHINE {
        return Err(Unrunnable::Foreign);
    }
    if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type.get(Le)) {
        return Err(Unrunnable::NotAProgram);
    }
    let mut table = vec![0; usize::from(header.e_phnum.get(Le)) * size_of::<ProgramHeader64<Le>>()];
    file.read_exact_at(&mut table, header.e_phoff.get(Le)).map_err(|_| Unrunnable::Damaged)?;
    let segments: Vec<ProgramHeader64<Le>> =
        pod::slice_from_all_bytes(&table).map_err(|()| Unrunnable::Damaged)?.to_vec();
    let image = Image { path: path.to_owned(), file, header, segments };
    let size = image.file.metadata()?.len();
    let sound = |segment: &ProgramHeader64<Le>| {
        let (offset, address) = (segment.p_offset.get(Le), segment.p_vaddr.get(Le));
        let (in_file, in_memory) = (segment.p_filesz.get(Le), segment.p_memsz.get(Le));
        (in_file == 0
            || offset.saturating_add(in_file) <= size
                && offset.abs_diff(address).is_multiple_of(crate::sys::page_size()))
            && in_file <= in_memory
            && address.saturating_add(in_memory) < vakt_abi::ADDRESS_LIMIT
    };
    if image.of_type(elf::PT_LOAD).next().is_none() || !image.of_type(elf::PT_LOAD).all(sound) {
        return Err(Unrunnable::Damaged);
    }
    Ok(image)
}

impl Image {
    pub fn of_type(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        self.segments.iter().filter(move |segment| segment.p_type.get(Le) == kind)
    }
}

fn interpreter_of(image: &Image) -> Result<Option<PathBuf>, Unrunnable> {
    let Some(segment) = image.of_type(elf::PT_INTERP).next() else { return Ok(None) };
    let mut name = vec![0; segment.p_filesz.get(Le).min(libc::PATH_MAX as u64) as usize];
    image.file.read_exact_at(&mut name, segment.p_offset.get(Le)).map_err(|_| Unrunnable::Damaged)?;
    let name = std::ffi::CStr::from_bytes_until_nul(&name).map_err(|_| Unrunnable::Damaged)?;
    Ok(Some(OsStr::from_bytes(name.to_bytes()).into()))
}
