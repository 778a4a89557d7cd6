//! `--track-fds`: where each descriptor was opened and closed, misuses of them, and those left open.

use super::files::path_of;
use crate::descriptors::{self, is_hidden};
use crate::lock;
use crate::process::Process;
use crate::sys::{self, failure};
use crate::threads::Thread;
use std::collections::BTreeMap;
use vakt_options::{ModifyFds, TrackFds};
use vakt_report::finding::{Finding, Kind, Related};
use vakt_report::{Evidence, Problem, printable};
use vakt_syscalls::{Args, FdChange, Role, Syscall};

#[derive(Clone)]
struct Record {
    name: String,
    /// Empty if the descriptor was inherited.
    opened: Vec<u64>,
    closed: Option<Vec<u64>>,
}

impl Record {
    fn new(fd: i32, opened: Vec<u64>) -> Self {
        let name = path_of(fd).map_or(String::new(), |path| printable(&path.to_string_lossy()).into_owned());
        Self { name, opened, closed: None }
    }

    fn headline(&self, fd: i32) -> String {
        format!("Open file descriptor {fd}: {}", self.name)
    }
}

pub struct OpenFiles {
    records: BTreeMap<i32, Record>,
    /// The number that `--modify-fds` gave last.
    renumbered: i32,
}

fn finding(check: &str, message: String) -> Finding {
    Finding { check: Some(check.to_owned()), message: Some(message), ..Finding::new(Kind::Other) }
}

impl OpenFiles {
    /// Those that the program will start with. The engine's own files must be hidden or closed.
    pub fn inherited() -> Self {
        let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let open = numbers.into_iter().filter(|&fd| !is_hidden(fd) && path_of(fd).is_some());
        Self { records: open.map(|fd| (fd, Record::new(fd, Vec::new()))).collect(), renumbered: 0 }
    }

    /// Moves a new descriptor to the next free number below the last, and starts at the top again when none is left.
    fn renumber(&mut self, fd: i32) -> i32 {
        let top = descriptors::lowest() as i32;
        let mut numbers = (fd + 1..self.renumbered.min(top)).rev().chain((fd + 1..top).rev());
        let Some(number) = numbers.find(|&number| descriptors::metadata_of(number).is_err()) else { return fd };
        // SAFETY: the program has not been told of `fd` yet, and no open descriptor is replaced.
        unsafe {
            let is_inherited = libc::fcntl(fd, libc::F_GETFD) & libc::FD_CLOEXEC == 0;
            let copy = libc::fcntl(fd, if is_inherited { libc::F_DUPFD } else { libc::F_DUPFD_CLOEXEC }, number);
            if copy < 0 {
                return fd;
            }
            libc::close(fd);
            self.renumbered = copy;
            copy
        }
    }

    /// A descriptor may also have been closed in a way that is not followed, such as through `io_uring`.
    fn open(&self) -> impl Iterator<Item = (i32, &Record)> {
        let all = self.records.iter().map(|(&fd, record)| (fd, record));
        all.filter(|&(fd, record)| record.closed.is_none() && path_of(fd).is_some())
    }

    fn count(&self) -> String {
        let inherited = self.open().filter(|(_, record)| record.opened.is_empty()).count();
        format!("FILE DESCRIPTORS: {} open ({inherited} inherited)", self.open().count())
    }

    pub fn describe(&self, process: &Process) -> String {
        let listed = self.open().filter(|(_, it)| !it.opened.is_empty() || process.options.track_fds == TrackFds::All);
        let one =
            |(fd, it): (i32, &Record)| format!("{}\n{}", it.headline(fd), process.session.describe_stack(&it.opened));
        format!("{}.\n{}", self.count(), listed.map(one).collect::<String>())
    }

    pub fn report_at_exit(&self, thread: &Thread) {
        let (session, mode) = (&thread.process.session, thread.process.options.track_fds);
        if mode == TrackFds::Bad {
            return;
        }
        session.note(&format!("{} at exit.", self.count()));
        for (fd, record) in self.open() {
            if !record.opened.is_empty() {
                let finding = finding("FdNotClosed", record.headline(fd));
                session.report(&Evidence::new(Problem::Described(&finding), &record.opened));
            } else if mode == TrackFds::All {
                session.print(&format!("{}\n   <inherited from parent>", record.headline(fd)));
            }
        }
    }
}

/// After each system call, if descriptors are tracked. Gives the result that the program is to see.
pub fn track(thread: &mut Thread, number: i64, call: &Syscall, args: &Args, mut result: i64) -> i64 {
    let Some(files) = thread.process.open_files.as_ref().filter(|_| !thread.is_guest) else { return result };
    let (mut changes, mode) = (Vec::new(), thread.process.options.modify_fds);
    call.fd_changes(args, result, &thread.memory(), &mut |change| changes.push(change));
    // A pipe's numbers, or those that a message brings, have been written to memory.
    let is_result = |change: &FdChange| *change == FdChange::Opened(result as i32);
    let has_new_result = matches!(&changes[..], [only] if is_result(only)) && !call.name().starts_with("recv");
    for change in changes {
        match change {
            FdChange::Opened(mut fd) => {
                let is_chosen = number == libc::SYS_fcntl || call.registers(args).any(|it| it.role == Role::NewFd);
                let is_moved = mode == ModifyFds::High || (mode == ModifyFds::Yes && fd > libc::STDERR_FILENO);
                if is_moved && !is_chosen && has_new_result {
                    fd = lock(files).renumber(fd);
                    result = fd.into();
                }
                let record = Record::new(fd, thread.stack_trace());
                lock(files).records.insert(fd, record);
            }
            FdChange::Closed(numbers) => {
                let [first, last] = [numbers.start(), numbers.end()].map(|&fd| fd.min(i32::MAX as u32) as i32);
                let (stack, mut twice) = (thread.stack_trace(), Vec::new());
                for (&fd, record) in lock(files).records.range_mut(first..=last.max(first)) {
                    twice.extend(record.closed.is_some().then(|| (fd, record.clone())));
                    record.closed.get_or_insert_with(|| stack.clone());
                }
                // A range with no end means whatever is open.
                for (fd, record) in twice.into_iter().filter(|_| number == libc::SYS_close_range && last != i32::MAX) {
                    report_misuse(thread, fd, Some(record), true);
                }
            }
        }
    }
    // `fcntl` is how programs ask whether a descriptor is open.
    if result == failure(libc::EBADF) && number != libc::SYS_fcntl {
        let used = call.registers(args).filter(|register| matches!(register.role, Role::Fd | Role::DirFd));
        let mut used = used.map(|register| args[register.index] as i32);
        if let Some(fd) = used.find(|&fd| fd != libc::AT_FDCWD && (is_hidden(fd) || path_of(fd).is_none())) {
            let record = lock(files).records.get(&fd).filter(|record| record.closed.is_some()).cloned();
            report_misuse(thread, fd, record, number == libc::SYS_close);
        }
    }
    result
}

/// `record` is that of its last life, if it had one.
fn report_misuse(thread: &mut Thread, fd: i32, record: Option<Record>, is_close: bool) {
    let could_exist = u64::try_from(fd).is_ok_and(|fd| fd < sys::limit(libc::RLIMIT_NOFILE)[0]);
    let mut finding = match (&record, is_close) {
        (Some(record), true) => {
            finding("FdBadClose", format!("File descriptor {fd}: {} is already closed", record.name))
        }
        (Some(_), false) => finding("FdBadUse", format!("File descriptor {fd} was closed already")),
        // Closing every number that might be open is a habit, and no mistake.
        (None, true) if fd >= 0 => return,
        (None, _) if could_exist => finding("FdBadUse", format!("File descriptor {fd} was never created")),
        (None, _) => finding("FdBadUse", format!("File descriptor {fd} Invalid file descriptor")),
    };
    let history = record.iter().flat_map(|record| {
        [("Previously closed", record.closed.as_deref().unwrap_or_default()), ("Originally opened", &record.opened)]
    });
    let (labels, stacks): (Vec<_>, Vec<_>) = history.filter(|(_, stack)| !stack.is_empty()).unzip();
    finding.related = labels.into_iter().map(|label| Related { label: label.into(), ..Related::default() }).collect();
    if let Some(stack) = thread.stack_if_new(&Problem::Described(&finding)) {
        thread.report(Evidence { related: &stacks, ..Evidence::new(Problem::Described(&finding), &stack) });
    }
}
