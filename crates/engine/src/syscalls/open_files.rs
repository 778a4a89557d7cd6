//! `--track-fds`: where each descriptor was opened and closed, misuses of them, and those left open.

use super::files::path_of;
use crate::descriptors::is_hidden;
use crate::lock;
use crate::process::Process;
use crate::runner::Runner;
use crate::sys::failure;
use crate::threads::Thread;
use std::collections::BTreeMap;
use vakt_options::TrackFds;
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

pub struct OpenFiles(BTreeMap<i32, Record>);

fn finding(check: &str, message: String) -> Finding {
    Finding { check: Some(check.to_owned()), message: Some(message), ..Finding::new(Kind::Other) }
}

impl OpenFiles {
    /// Those that the program will start with. The engine's own files must be hidden or closed.
    pub fn inherited() -> Self {
        let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let open = numbers.into_iter().filter(|&fd| !is_hidden(fd) && path_of(fd).is_some());
        Self(open.map(|fd| (fd, Record::new(fd, Vec::new()))).collect())
    }

    /// A descriptor may also have been closed in a way that is not followed, such as through `io_uring`.
    fn open(&self) -> impl Iterator<Item = (i32, &Record)> {
        let all = self.0.iter().map(|(&fd, record)| (fd, record));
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

impl Runner {
    /// After each system call, if descriptors are tracked.
    pub(super) fn track_files(&mut self, number: i64, call: &Syscall, args: &Args, result: i64) {
        let thread = &mut self.thread;
        let Some(files) = thread.process.open_files.as_ref().filter(|_| !thread.is_guest) else { return };
        let memory = thread.memory();
        call.fd_changes(args, result, &memory, &mut |change| match change {
            FdChange::Opened(fd) => _ = lock(files).0.insert(fd, Record::new(fd, thread.stack_trace())),
            FdChange::Closed(numbers) => {
                let [first, last] = [numbers.start(), numbers.end()].map(|&fd| fd.min(i32::MAX as u32) as i32);
                for (_, record) in lock(files).0.range_mut(first..=last.max(first)) {
                    record.closed.get_or_insert_with(|| thread.stack_trace());
                }
            }
        });
        // `fcntl` is how programs ask whether a descriptor is open.
        if result != failure(libc::EBADF) || number == libc::SYS_fcntl {
            return;
        }
        let mut used = call.descriptors(args).filter(|(register, _)| register.role != Role::NewFd);
        let Some((_, fd)) = used.find(|&(_, fd)| fd != libc::AT_FDCWD && path_of(fd).is_none()) else { return };
        let record = lock(files).0.get(&fd).filter(|record| record.closed.is_some()).cloned();
        let mut finding = match (&record, number == libc::SYS_close) {
            // Closing every number that might be open is a habit, and no mistake.
            (None, true) => return,
            (Some(record), true) => {
                finding("FdBadClose", format!("File descriptor {fd}: {} is already closed", record.name))
            }
            (Some(_), false) => finding("FdBadUse", format!("File descriptor {fd} was closed already")),
            (None, false) => finding("FdBadUse", format!("File descriptor {fd} Invalid file descriptor")),
        };
        let history = record.iter().flat_map(|record| {
            [("Previously closed", record.closed.as_deref().unwrap_or_default()), ("Originally opened", &record.opened)]
        });
        let (labels, stacks): (Vec<_>, Vec<_>) = history.filter(|(_, stack)| !stack.is_empty()).unzip();
        finding.related =
            labels.into_iter().map(|label| Related { label: label.into(), ..Related::default() }).collect();
        if let Some(stack) = thread.stack_if_new(&Problem::Described(&finding)) {
            thread.report(Evidence { related: &stacks, ..Evidence::new(Problem::Described(&finding), &stack) });
        }
    }
}
