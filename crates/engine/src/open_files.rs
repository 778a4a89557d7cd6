//! `--track-fds`: where each descriptor was opened and closed, and which are left open.

use crate::descriptors::{self, is_hidden, path_of};
use std::collections::BTreeMap;
use vakt_options::TrackFds;
use vakt_report::finding::{Finding, Kind};
use vakt_report::{Evidence, Problem, Session, printable};

#[derive(Clone)]
pub struct Record {
    pub name: String,
    /// Empty if the descriptor was inherited.
    pub opened: Vec<u64>,
    pub closed: Option<Vec<u64>>,
}

impl Record {
    pub fn new(fd: i32, opened: Vec<u64>) -> Self {
        let name = path_of(fd).map_or(String::new(), |path| printable(&path.to_string_lossy()).into_owned());
        Self { name, opened, closed: None }
    }

    fn headline(&self, fd: i32) -> String {
        format!("Open file descriptor {fd}: {}", self.name)
    }
}

pub struct OpenFiles {
    pub records: BTreeMap<i32, Record>,
    /// The number that `--modify-fds` gave last.
    renumbered: i32,
}

pub fn finding(check: &str, message: String) -> Finding {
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
    pub fn renumber(&mut self, fd: i32) -> i32 {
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

    pub fn describe(&self, session: &Session, mode: TrackFds) -> String {
        let listed = self.open().filter(|(_, it)| !it.opened.is_empty() || mode == TrackFds::All);
        let one = |(fd, it): (i32, &Record)| format!("{}\n{}", it.headline(fd), session.describe_stack(&it.opened));
        format!("{}.\n{}", self.count(), listed.map(one).collect::<String>())
    }

    pub fn report_at_exit(&self, session: &Session, mode: TrackFds) {
        if mode == TrackFds::Bad {
            return;
        }
        let heading = format!("{} at exit.", self.count());
        match self.open().any(|(_, record)| !record.opened.is_empty() || mode == TrackFds::All) {
            true => session.print(&heading),
            false => session.note(&heading),
        }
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
