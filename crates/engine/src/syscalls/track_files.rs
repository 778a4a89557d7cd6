//! `--track-fds`: keeps the record of descriptors up to date, and reports a use of one that is closed.

use crate::descriptors::{is_hidden, path_of};
use crate::lock;
use crate::open_files::{Record, finding};
use crate::sys::{self, failure};
use crate::threads::Thread;
use vakt_options::ModifyFds;
use vakt_report::finding::Related;
use vakt_report::{Evidence, Problem};
use vakt_syscalls::{Args, FdChange, Role, Syscall};

/// After each system call, if descriptors are tracked. Gives the result that the program is to see.
pub fn after_call(thread: &mut Thread, number: i64, call: &Syscall, args: &Args, mut result: i64) -> i64 {
    let Some(files) = thread.process.open_files.as_ref().filter(|_| !thread.is_child_process) else { return result };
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
