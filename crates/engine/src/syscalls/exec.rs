//! `exec`: natively, or by starting the engine afresh on the new program.

use super::{Answer, forward};
use crate::children::{Course, Parent};
use crate::descriptors::path_of;
use crate::handover::Handover;
use crate::loader::{self, Unrunnable};
use crate::memory::limits::Limits;
use crate::runner::Runner;
use crate::{descriptors, file_limits, lock, outputs, sandbox, signals, sys};
use std::ffi::{CString, OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use vakt_host::switch::RESTART;
use vakt_report::finding::{Gap, Unchecked};
use vakt_syscalls::Args;

/// The kernel's limit on one argument.
const LONGEST_ARGUMENT: u64 = 128 << 10;

/// A program that the kernel should agree to run.
struct Target {
    /// What the next engine is to open.
    path: PathBuf,
    /// For a script that is checked or followed, its interpreter.
    executable: PathBuf,
    course: Course,
}

impl Runner {
    /// `at` has the arguments as `execveat` takes them.
    pub(super) fn exec(&mut self, number: i64, args: Args, at: Args) -> Answer {
        let process = self.thread.process;
        let asked = self.target_path(at).zip(self.read_arguments(at[2]));
        let target = asked.and_then(|(path, arguments)| {
            let examine = || self.examine(path, &arguments, at[4] as i32 & libc::AT_EMPTY_PATH != 0);
            Some((file_limits::lifted(libc::RLIMIT_NOFILE, examine)?, arguments))
        });
        let Some((target, arguments)) = target else { return Ok(self.replace_process(number, args)) };
        let why = match &target.course {
            Course::Check | Course::Follow => match self.restart_engine(&target, &arguments, at[3]) {
                result if result == RESTART || result == sys::failure(libc::EFAULT) => return Ok(result),
                _ => Some("Vakt could not start again in that process; run it under vakt by itself".to_owned()),
            },
            Course::Release => None,
            Course::Admit(why) => Some(why.clone()),
        };
        if let Some(why) = why {
            let module = Some(target.executable.to_string_lossy().into_owned());
            process.session.admit(Unchecked { what: Gap::Program, module, why });
        }
        drop((target, arguments));
        process.session.leaves_by_exec();
        if !self.thread.is_child_process {
            outputs::withdraw();
        }
        sandbox::enforce(&self.thread).inspect_err(|_| process.session.stays())?;
        // A hard limit cannot be raised again, so it is lowered only for a call that should work.
        let limits = *lock(&process.limits);
        limits.impose();
        file_limits::impose();
        let result = self.replace_process(number, args);
        Limits::lift();
        process.session.stays();
        Ok(result)
    }

    /// `None` if the call is going to fail, as most of those in a search of `PATH` do.
    fn examine(&self, path: PathBuf, arguments: &[OsString], is_by_descriptor: bool) -> Option<Target> {
        let process = self.thread.process;
        let options = process.session.options();
        let parent = Parent {
            options: &options,
            ledger: process.ledger,
            is_first: process.session.is_first(),
            has_shadow: process.tool_has_shadow,
            executable: Path::new(OsStr::from_bytes(process.executable.as_bytes())),
            name: Path::new(&process.command[0]),
            can_hand_over_sandbox: self.thread.sandbox().can_be_handed_over(),
        };
        let resolved = loader::resolve(path.as_os_str(), arguments.to_vec());
        let excuse = parent.excuse(&path, arguments);
        let admit = |why: &str| {
            let (executable, course) = (path.canonicalize().unwrap_or(path.clone()), excuse.unwrap_or(why).to_owned());
            Some(Target { path: path.clone(), executable, course: Course::Admit(course) })
        };
        const NAMELESS: &str = "it has no path that Vakt can read; run it from a file";
        let program = match resolved {
            Ok(program) => program,
            Err(error @ (Unrunnable::ThirtyTwoBit | Unrunnable::Foreign)) => return admit(&error.to_string()),
            Err(Unrunnable::Io(error)) if error.kind() == ErrorKind::NotFound && is_by_descriptor => {
                return admit(NAMELESS);
            }
            Err(Unrunnable::Io(_)) if loader::check_executable(&path).is_ok() => return admit(NAMELESS),
            // The kernel may know a format that Vakt does not. If not, a shell takes the file for a script.
            Err(Unrunnable::UnknownFormat) if !loader::begins_with_text(&path) => {
                return admit("its format is unknown");
            }
            Err(_) => return None,
        };
        // The descriptor that such a path names may close on `exec`.
        let is_passing = ["/proc", "/dev/fd"].iter().any(|folder| program.image.path.starts_with(folder));
        let (Ok(executable), None) = (program.image.path.canonicalize(), excuse) else { return admit(NAMELESS) };
        let course = parent.course(&program, &executable);
        Some(Target { path: if is_passing { executable.clone() } else { path }, executable, course })
    }

    fn target_path(&self, [folder, path, ..]: Args) -> Option<PathBuf> {
        let own = &self.thread.process.executable;
        let bytes = if path == own.as_ptr() as u64 {
            own.as_bytes().to_vec()
        } else {
            self.thread.memory().string(path, libc::PATH_MAX as u64).ok()?
        };
        let (path, folder) = (PathBuf::from(OsString::from_vec(bytes)), folder as i32);
        if folder == libc::AT_FDCWD || path.is_absolute() {
            return Some(path);
        }
        let base = path_of(folder)?;
        Some(if path.as_os_str().is_empty() { base } else { base.join(path) })
    }

    fn read_arguments(&self, list: u64) -> Option<Vec<OsString>> {
        let (memory, mut arguments) = (self.thread.memory(), Vec::new());
        while list != 0
            && let address @ 1.. = memory.word(list.wrapping_add(8 * arguments.len() as u64))?
        {
            arguments.push(OsString::from_vec(memory.string(address, LONGEST_ARGUMENT).ok()?));
        }
        if arguments.is_empty() {
            arguments.push(OsString::new());
        }
        Some(arguments)
    }

    fn restart_engine(&mut self, target: &Target, arguments: &[OsString], environment: u64) -> i64 {
        let (process, path) = (self.thread.process, &target.path);
        let member = process.session.hand_over(&target.executable, matches!(target.course, Course::Check));
        let handover = Handover {
            member,
            memory_limits: lock(&process.limits).0,
            sandbox: self.thread.sandbox(),
            file_limits: file_limits::remembered(),
            descriptors: outputs::to_hand_over(member.is_first),
        };
        let word = handover.word();
        let in_force = process.session.options();
        let options = in_force.words.iter().map(OsString::as_os_str);
        let words = ["vakt", &word].map(OsStr::new).into_iter().chain(options).chain(["--".as_ref(), path.as_os_str()]);
        let words = words.chain(arguments.iter().map(OsString::as_os_str));
        // They stay with the thread, so that the parent of a `vfork` frees them.
        self.exec_words = words.filter_map(|word| CString::new(word.as_bytes()).ok()).collect();
        self.exec_list = self.exec_words.iter().map(|word| word.as_ptr() as u64).chain([0]).collect();
        handover.descriptors.iter().for_each(|&(_, fd)| descriptors::set_inherited(fd, true));
        let args = [c"/proc/thread-self/exe".as_ptr() as u64, self.exec_list.as_ptr() as u64, environment, 0, 0, 0];
        let result = self.replace_process(libc::SYS_execve, args);
        handover.descriptors.iter().for_each(|&(_, fd)| descriptors::set_inherited(fd, false));
        process.session.stays();
        result
    }

    /// Makes the call with the signal state that the new program is to inherit.
    fn replace_process(&mut self, number: i64, args: Args) -> i64 {
        self.thread.signals.host_mask_is_stale = true;
        if !signals::set_host_mask(self.thread.signals.mask) {
            return RESTART;
        }
        let actions = lock(&self.thread.signals.actions).clone();
        let result = actions.around_exec(|| forward(number, args));
        sys::set_signal_mask(signals::ALL_BUT_FAULTS);
        result
    }
}
