//! `exec`: natively, or by starting the engine afresh on the new program.

use super::files::path_of;
use super::{Answer, forward};
use crate::launch::Handover;
use crate::loader::{self, Unrunnable};
use crate::memory::limits::Limits;
use crate::runner::Runner;
use crate::sandbox;
use crate::{lock, outputs, signals, sys};
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use vakt_host::switch::RESTART;
use vakt_syscalls::Args;

/// The kernel's limit on one argument.
const LONGEST_ARGUMENT: u64 = 128 << 10;

impl Runner {
    /// `at` has the arguments as `execveat` takes them.
    pub(super) fn exec(&mut self, number: i64, args: Args, at: Args) -> Answer {
        let process = self.thread.process;
        let limits = *lock(&process.limits);
        let target = self.target_path(at).zip(self.read_arguments(at[2]));
        let resolved = target.as_ref().map(|(path, arguments)| loader::resolve(path.as_os_str(), arguments.clone()));
        let options = &process.options;
        let followed = target.filter(|(path, arguments)| {
            options.trace_children
                && !options.trace_children_skip.matches(path.as_os_str().as_bytes())
                && !arguments.iter().skip(1).any(|word| options.trace_children_skip_by_arg.matches(word.as_bytes()))
        });
        let may_run = !matches!(resolved, Some(Err(Unrunnable::Io(_) | Unrunnable::NotAFile)));
        let reason = match (&followed, &resolved) {
            (_, Some(Ok(_))) if !self.thread.sandbox().can_be_handed_over() => {
                Some("its seccomp filter would judge Vakt's own start".to_owned())
            }
            (Some((path, arguments)), Some(Ok(program))) if !program.is_privileged() => {
                let path = path.clone();
                drop(resolved);
                return Ok(self.restart_engine(limits, path, arguments, at[3]));
            }
            (_, Some(Ok(_))) => Some("it is set-user-ID or set-group-ID".to_owned()),
            (_, Some(Err(error @ (Unrunnable::ThirtyTwoBit | Unrunnable::Foreign)))) => Some(error.to_string()),
            _ => None,
        };
        drop(resolved);
        if let Some(((path, _), reason)) = followed.zip(reason.as_ref()) {
            process.warn_once(&format!("{} is not checked: {reason}", path.display()));
        }
        if may_run {
            sandbox::enforce(&self.thread)?;
        }
        // A hard limit cannot be raised again, so it is lowered only for a call that should work.
        if reason.is_some() {
            limits.impose();
            process.session.leaves_by_exec();
        }
        let result = self.replace_process(number, args);
        Limits::lift();
        Ok(result)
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

    fn restart_engine(&mut self, limits: Limits, path: PathBuf, arguments: &[OsString], environment: u64) -> i64 {
        let handover = Handover { limits, outputs: outputs::kept(), sandbox: self.thread.sandbox() };
        let word = handover.word();
        let options = self.thread.process.options.words.iter().map(OsString::as_os_str);
        let words = ["vakt", &word].map(OsStr::new).into_iter().chain(options).chain(["--".as_ref(), path.as_os_str()]);
        let words = words.chain(arguments.iter().map(OsString::as_os_str));
        // They stay with the thread, so that the parent of a `vfork` frees them.
        self.exec_words = words.filter_map(|word| CString::new(word.as_bytes()).ok()).collect();
        self.exec_list = self.exec_words.iter().map(|word| word.as_ptr() as u64).chain([0]).collect();
        let set_flags = |flags: i32| {
            for &(_, fd) in &handover.outputs {
                // SAFETY: it changes only whether one of the engine's descriptors is inherited.
                unsafe { libc::fcntl(fd, libc::F_SETFD, flags) };
            }
        };
        set_flags(0);
        let args = [c"/proc/thread-self/exe".as_ptr() as u64, self.exec_list.as_ptr() as u64, environment, 0, 0, 0];
        let result = self.replace_process(libc::SYS_execve, args);
        set_flags(libc::FD_CLOEXEC);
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
