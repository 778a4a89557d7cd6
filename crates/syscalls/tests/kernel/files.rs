use libc::*;

use crate::scene::{Scene, play, run};

fn file(s: &mut Scene) -> u64 {
    let fd = run!(s => SYS_openat, AT_FDCWD, s.path("file"), O_CREAT | O_RDWR, 0o600);
    run!(s => SYS_write, fd, s.bytes(b"twenty bytes of data"), 20);
    fd
}

#[test]
fn reading_and_writing() {
    play(|s| {
        let fd = file(s);
        run!(s => SYS_lseek, fd, 5, SEEK_SET);
        assert_eq!(run!(s => SYS_read, fd, s.blank(64), 64), 15);
        run!(s => SYS_pread64, fd, s.blank(64), 64, 3);
        run!(s => fails EBADF, SYS_read, 99, s.blank(64), 64);
        for number in [SYS_readv, SYS_preadv, SYS_preadv2] {
            run!(s => SYS_lseek, fd, 0, SEEK_SET);
            let (first, second, third) = (s.blank(8), s.blank(30), s.blank(8));
            let vector =
                s.partly(64, &[(0, 8, first), (8, 8, 8), (16, 8, 0), (24, 8, 0), (32, 8, second), (40, 8, 30)]);
            s.put(vector + 48, &[third.to_le_bytes(), 8u64.to_le_bytes()].concat());
            assert_eq!(run!(s => number, fd, vector, 4), 20);
        }
        for number in [SYS_writev, SYS_pwritev, SYS_pwritev2] {
            let data = s.bytes(b"abc");
            run!(s => number, fd, s.words(&[data, 3]), 1);
        }
        let (out, into) = s.pair(SYS_pipe, &[]);
        run!(s => SYS_sendfile, into, fd, s.words(&[2]), 4);
        run!(s => SYS_splice, fd, s.words(&[0]), into, 0, 4, 0);
        run!(s => SYS_copy_file_range, fd, s.words(&[0]), fd, s.words(&[100]), 4, 0);
        let (data, room) = (s.bytes(b"abc"), s.blank(64));
        run!(s => SYS_vmsplice, into, s.words(&[data, 3]), 1, 0);
        assert_eq!(run!(s => SYS_vmsplice, out, s.words(&[room, 64]), 1, 0), 11);
        run!(s => SYS_getrandom, s.blank(33), 33, 0);
    });
}

#[test]
fn names_and_attributes() {
    play(|s| {
        let (fd, path, folder) = (file(s), s.path("file"), s.path(""));
        run!(s => SYS_stat, path, s.blank(144));
        run!(s => SYS_lstat, path, s.blank(144));
        run!(s => SYS_fstat, fd, s.blank(144));
        run!(s => SYS_newfstatat, AT_FDCWD, path, s.blank(144), 0);
        run!(s => SYS_statx, AT_FDCWD, path, 0, STATX_ALL, s.blank(256));
        run!(s => fails EFAULT, SYS_statx, 0, 0, 0, STATX_ALL, 0);
        run!(s => fails ENOENT, SYS_stat, s.path("none"), s.blank(144));
        run!(s => SYS_statfs, path, s.blank(120));
        run!(s => SYS_fstatfs, fd, s.blank(120));
        run!(s => SYS_getcwd, s.blank(4096), 4096);
        run!(s => SYS_symlink, path, s.path("link"));
        run!(s => SYS_readlink, s.path("link"), s.blank(200), 200);
        run!(s => SYS_readlinkat, AT_FDCWD, s.path("link"), s.blank(3), 3);
        run!(s => SYS_rename, s.path("link"), s.path("moved"));
        run!(s => SYS_utimensat, fd, 0, s.partly(32, &[(8, 8, UTIME_OMIT as u64), (24, 8, UTIME_NOW as u64)]), 0);
        run!(s => SYS_utimes, path, s.words(&[1, 2, 3, 4]));
        run!(s => SYS_utime, path, s.words(&[1, 2]));
        for number in [SYS_getdents, SYS_getdents64] {
            let listing = run!(s => SYS_open, folder, O_DIRECTORY);
            // The padding between entries is skipped by the kernel, and copied by programs.
            run!(s.loosely() => number, listing, s.blank(1000), 1000);
        }

        let (memory, name) = (run!(s => SYS_memfd_create, s.text("x"), 0), s.text("user.x"));
        let value = s.bytes(b"value");
        run!(s => SYS_fsetxattr, memory, name, value, 5, 0);
        run!(s => SYS_fgetxattr, memory, name, s.blank(32), 32);
        assert_eq!(run!(s => SYS_fgetxattr, memory, name, 0, 0), 5);
        run!(s => SYS_flistxattr, memory, s.blank(200), 200);
        let (empty, id) = (s.text(""), s.blank(4));
        run!(s => fails EOVERFLOW, SYS_name_to_handle_at, memory, empty, s.partly(8, &[(0, 4, 0)]), id, AT_EMPTY_PATH);
        run!(s => SYS_name_to_handle_at, memory, empty, s.partly(136, &[(0, 4, 128)]), s.blank(4), AT_EMPTY_PATH);
    });
}

#[test]
fn descriptors_come_and_go() {
    play(|s| {
        let fd = file(s);
        run!(s => SYS_dup, fd);
        run!(s => SYS_dup2, fd, 100);
        run!(s => SYS_dup3, fd, 101, 0);
        run!(s => SYS_fcntl, fd, F_DUPFD_CLOEXEC, 102);
        run!(s => SYS_close_range, 100, 101, CLOSE_RANGE_CLOEXEC);
        run!(s => SYS_close_range, 101, 110, 0);
        run!(s => SYS_close, 100);
        run!(s => fails EBADF, SYS_close, 100);
        run!(s => SYS_pipe2, s.blank(8), 0);
        run!(s => SYS_creat, s.path("other"), 0o600);
        run!(s => SYS_openat2, AT_FDCWD, s.path("file"), s.words(&[0, 0, 0]), 24);
        for number in [SYS_eventfd, SYS_eventfd2, SYS_inotify_init, SYS_inotify_init1, SYS_epoll_create1] {
            run!(s => number, 0);
        }
        let signals = run!(s => SYS_signalfd4, -1i32, s.words(&[0]), 8, 0);
        run!(s => SYS_signalfd, signals, s.words(&[0]), 8);
        run!(s => SYS_pidfd_open, std::process::id(), 0);
    });
}

#[test]
fn locks() {
    play(|s| {
        let (fd, other) = (file(s), file(s));
        let fields = [(0, 2, F_WRLCK as u64), (2, 2, 0), (8, 8, 0), (16, 8, 5), (24, 4, 0)];
        run!(s => SYS_fcntl, fd, F_GETLK, s.partly(32, &fields[..4]));
        run!(s => SYS_fcntl, other, F_OFD_SETLK, s.partly(32, &fields));
        let lock = s.partly(32, &fields[..4]);
        run!(s => SYS_fcntl, fd, F_GETLK, lock);
        assert_eq!(s.get(lock + 24, 4) as i32, -1);
        run!(s => fails EAGAIN, SYS_fcntl, fd, F_SETLK, s.partly(32, &fields[..4]));
        run!(s => SYS_fcntl, fd, linux_raw_sys::general::F_GETOWN_EX, s.blank(8));
    });
}

#[test]
fn waiting() {
    play(|s| {
        let (out, into) = s.pair(SYS_pipe, &[]);
        let entries = [(0, 4, out), (4, 2, POLLIN as u64), (8, 4, u64::MAX), (16, 4, into), (20, 2, POLLOUT as u64)];
        run!(s => SYS_poll, s.partly(24, &entries), 3, 0);
        run!(s => SYS_ppoll, s.partly(24, &entries), 3, s.words(&[5, 0]), s.words(&[0]), 8);
        run!(s => SYS_select, into + 1, s.words(&[1 << out]), s.words(&[1 << into]), 0, s.words(&[5, 0]));
        let mask = s.words(&[0]);
        run!(s => SYS_pselect6, into + 1, 0, s.words(&[1 << into]), 0, s.words(&[5, 0]), s.words(&[mask, 8]));
        let poller = run!(s => SYS_epoll_create, 1);
        run!(s => SYS_epoll_ctl, poller, EPOLL_CTL_ADD, into, s.partly(12, &[(0, 4, EPOLLOUT as u64), (4, 8, 7)]));
        for number in [SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2] {
            assert_eq!(run!(s => number, poller, s.blank(48), 4, 0), 1);
        }
        run!(s => SYS_epoll_ctl, poller, EPOLL_CTL_DEL, into, s.blank(12));
    });
}

#[test]
fn terminals() {
    play(|s| {
        let master = run!(s => SYS_open, s.text("/dev/ptmx"), O_RDWR | O_NOCTTY);
        run!(s => SYS_ioctl, master, TIOCSPTLCK, s.int(0));
        let terminal = run!(s => SYS_ioctl, master, TIOCGPTPEER, O_RDWR | O_NOCTTY);
        let modes = s.blank(36);
        run!(s => SYS_ioctl, terminal, TCGETS, modes);
        run!(s => SYS_ioctl, terminal, TCSETS, modes);
        run!(s => SYS_ioctl, terminal, TCFLSH, TCIFLUSH);
        run!(s => SYS_ioctl, terminal, FIONBIO, s.int(1));
        run!(s => SYS_ioctl, terminal, TIOCSWINSZ, s.words(&[0x50_0018]));
        let ints =
            [FIONREAD, TIOCOUTQ, TIOCGETD, TIOCGPTN, TIOCGPGRP, TIOCGPKT, TIOCGSOFTCAR].map(|request| (request, 4));
        for (request, size) in ints.into_iter().chain([(TCGETS2, 44), (TCGETA, 18), (TIOCGWINSZ, 8)]) {
            run!(s => SYS_ioctl, master, request, s.blank(size));
        }
        let fd = file(s);
        run!(s => SYS_ioctl, fd, FIOQSIZE, s.blank(8));
        run!(s => SYS_ioctl, fd, linux_raw_sys::ioctl::FIGETBSZ, s.blank(4));
    });
}

#[test]
fn asynchronous_reads() {
    play(|s| {
        let (fd, context, buffer) = (file(s), s.words(&[0]), s.blank(20));
        run!(s => SYS_io_setup, 4, context);
        let (context, request) = (s.get(context, 8), s.words(&[0, 0, fd << 32, buffer, 20, 0, 0, 0]));
        run!(s => SYS_io_submit, context, 1, s.words(&[request]));
        assert_eq!(run!(s => SYS_io_getevents, context, 1, 4, s.blank(128), 0), 1);
        run!(s => SYS_io_destroy, context);
    });
}
