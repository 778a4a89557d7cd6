//! Descriptors: moving data through them, and waiting on them.

use linux_raw_sys::errno::EINTR;
use linux_raw_sys::io_uring as uring;

use super::message::{descriptor_pair, gather, iovecs, scatter};
use super::words::*;

const VECTOR_IN: Param = walk("vector", |call, vector| gather(call, ["", "[#]"], vector, call.args[2] as u32 as u64));
const VECTOR_OUT: Param =
    walk("vector", |call, vector| scatter(call, ["", "[#]"], vector, call.args[2] as u32 as u64, call.success()));
const EPOLL_EVENTS: Param =
    address("events").writes(array::<linux::epoll_event>(2), Filled::Items(size_of::<linux::epoll_event>() as u16));
const AIO_EVENTS: Param = address("events").writes(Len::Count(2, 32), Filled::Items(32));

const fn offset(name: &'static str) -> Param {
    in_out(name, LONG).or_null()
}

/// The kernel looks at one bit for each descriptor, but stores whole words.
const fn fd_set(name: &'static str) -> Param {
    input(name, Computed(|a| count(a[0]).div_ceil(8)))
        .writes(Computed(|a| count(a[0]).div_ceil(64) * 8), Filled::Whole)
        .or_null()
}

/// A timeout that is left holding the time that remains.
const fn countdown(name: &'static str) -> Param {
    input(name, TIMESPEC).writes(TIMESPEC, Filled::EvenIfInterrupted).or_null()
}

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_read, &[fd("fd"), received("buf", Arg(2)), long("count")]),
    call!(__NR_write, &[fd("fd"), input("buf", Arg(2)), long("count")]),
    call!(__NR_pread64, &[fd("fd"), received("buf", Arg(2)), long("count"), long("offset")]),
    call!(__NR_pwrite64, &[fd("fd"), input("buf", Arg(2)), long("count"), long("offset")]),
    call!(__NR_readv, &[fd("fd"), VECTOR_OUT, int("count")]),
    call!(__NR_writev, &[fd("fd"), VECTOR_IN, int("count")]),
    call!(__NR_preadv, &[fd("fd"), VECTOR_OUT, int("count"), long("offset")]),
    call!(__NR_pwritev, &[fd("fd"), VECTOR_IN, int("count"), long("offset")]),
    call!(__NR_preadv2, &[fd("fd"), VECTOR_OUT, int("count"), long("offset"), UNUSED, int("flags")]),
    call!(__NR_pwritev2, &[fd("fd"), VECTOR_IN, int("count"), long("offset"), UNUSED, int("flags")]),
    call!(__NR_lseek, &[fd("fd"), long("offset"), int("whence")]),
    call!(__NR_sendfile, &[fd("out_fd"), fd("in_fd"), offset("offset"), long("count")]),
    call!(__NR_splice, &[fd("fd_in"), offset("off_in"), fd("fd_out"), offset("off_out"), long("len"), int("flags")]),
    call!(__NR_copy_file_range,
        &[fd("fd_in"), offset("off_in"), fd("fd_out"), offset("off_out"), long("len"), int("flags")]),
    call!(__NR_tee, &[fd("fd_in"), fd("fd_out"), long("len"), int("flags")]),
    call!(__NR_vmsplice, &[fd("fd"), walk("iov", spliced), long("nr_segs"), int("flags")]),
    call!(__NR_getrandom, &[received("buf", Arg(1)), long("count"), int("flags")]),

    call!(__NR_close, &[fd("fd")]).gives(Outcome::Closes),
    call!(__NR_close_range, &[int("first"), int("last"), int("flags")]).gives(Outcome::ClosesRange),
    call!(__NR_dup, &[fd("oldfd")]).gives(Outcome::Fd),
    call!(__NR_dup2, &[fd("oldfd"), new_fd("newfd")]).gives(Outcome::FdIf(|a| a[0] as u32 != a[1] as u32)),
    call!(__NR_dup3, &[fd("oldfd"), new_fd("newfd"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_pipe, &[walk("filedes", descriptor_pair)]),
    call!(__NR_pipe2, &[walk("filedes", descriptor_pair), int("flags")]),
    call!(__NR_eventfd, &[int("count")]).gives(Outcome::Fd),
    call!(__NR_eventfd2, &[int("count"), int("flags")]).gives(Outcome::Fd),

    call!(__NR_flock, &[fd("fd"), int("operation")]),
    call!(__NR_fsync, &[fd("fd")]),
    call!(__NR_fdatasync, &[fd("fd")]),
    call!(__NR_sync, &[]),
    call!(__NR_syncfs, &[fd("fd")]),
    call!(__NR_sync_file_range, &[fd("fd"), long("offset"), long("nbytes"), int("flags")]),
    call!(__NR_readahead, &[fd("fd"), long("offset"), long("count")]),
    call!(__NR_fadvise64, &[fd("fd"), long("offset"), long("len"), int("advice")]),
    call!(__NR_fallocate, &[fd("fd"), int("mode"), long("offset"), long("len")]),
    call!(__NR_cachestat, &[fd("fd"), input("cstat_range", one::<linux::cachestat_range>()),
        output("cstat", one::<linux::cachestat>()), int("flags")]),

    call!(__NR_poll, &[walk("ufds", poll_fds), int("nfds"), int("timeout")]),
    call!(__NR_ppoll, &[walk("ufds", poll_fds), int("nfds"), countdown("tsp"), input("sigmask", SIGSET).or_null(),
        long("sigsetsize").only_if(|a| a[3] != 0)]),
    call!(__NR_select, &[int("n"), fd_set("readfds"), fd_set("writefds"), fd_set("exceptfds"), countdown("timeout")]),
    call!(__NR_pselect6, &[int("n"), fd_set("readfds"), fd_set("writefds"), fd_set("exceptfds"), countdown("timeout"),
        walk("sig", mask_and_size).or_null()]),
    call!(__NR_epoll_create, &[int("size")]).gives(Outcome::Fd),
    call!(__NR_epoll_create1, &[int("flags")]).gives(Outcome::Fd),
    call!(__NR_epoll_ctl, &[fd("epfd"), int("op"), fd("fd"),
        walk("event", epoll_event).only_if(|a| a[1] as u32 != linux::EPOLL_CTL_DEL)]),
    call!(__NR_epoll_wait, &[fd("epfd"), EPOLL_EVENTS, int("maxevents"), int("timeout")]),
    call!(__NR_epoll_pwait, &[fd("epfd"), EPOLL_EVENTS, int("maxevents"), int("timeout"),
        input("sigmask", SIGSET).or_null(), long("sigsetsize").only_if(|a| a[4] != 0)]),
    call!(__NR_epoll_pwait2, &[fd("epfd"), EPOLL_EVENTS, int("maxevents"), input("timeout", TIMESPEC).or_null(),
        input("sigmask", SIGSET).or_null(), long("sigsetsize").only_if(|a| a[4] != 0)]),

    call!(__NR_io_setup, &[int("nr_events"), in_out("ctxp", LONG)]),
    call!(__NR_io_destroy, &[address("ctx")]),
    call!(__NR_io_submit, &[address("ctx_id"), long("nr"), walk("iocbpp", aio_requests)]),
    call!(__NR_io_cancel, &[address("ctx_id"), carried("iocb", Bytes(64)), address("result")]),
    call!(__NR_io_getevents,
        &[address("ctx_id"), long("min_nr"), long("nr"), AIO_EVENTS, input("timeout", TIMESPEC).or_null()]),
    call!(__NR_io_pgetevents, &[address("ctx_id"), long("min_nr"), long("nr"), AIO_EVENTS,
        input("timeout", TIMESPEC).or_null(), walk("usig", mask_and_size).or_null()]),

    call!(__NR_io_uring_setup, &[int("entries"),
        fields("p", &[Field("->flags", 8, 4), Field("->resv", 28, 12)])
            .writes(one::<uring::io_uring_params>(), Filled::Whole).or_null()]).gives(Outcome::Fd),
    call!(__NR_io_uring_enter, &[int("fd"), int("to_submit"), int("min_complete"), int("flags"),
        walk("sig", ring_wait).or_null(), long("sigsz").only_if(|a| a[4] != 0)]),
    call!(__NR_io_uring_register, &[int("fd"), int("opcode")]).then(&RING_REGISTER),
];

/// The numbers of `enum io_uring_register_op`. The top bit only says how the ring is named.
#[rustfmt::skip]
const RING_REGISTER: Commands = Commands {
    key: |a| a[1] as u32 & !(1 << 31),
    cases: &[
        // The `UNREGISTER` operations, `PERSONALITY` and `ENABLE_RINGS`.
        case(&[1, 3, 5, 9, 10, 12, 18], &[address("arg"), int("nr_args")]),
        // `BUFFERS`.
        case(&[0], &[input("arg", array::<linux::iovec>(3)), int("nr_args")]),
        // `FILES`, `EVENTFD`, `EVENTFD_ASYNC`.
        case(&[2, 4, 7], &[input("arg", array::<i32>(3)).or_null(), int("nr_args")]),
        // `FILES_UPDATE`, `FILE_ALLOC_RANGE`, `CLOCK`.
        case(&[6, 25, 29], &[input("arg", Bytes(16)), int("nr_args")]),
        // `PROBE`.
        case(&[8], &[in_out("arg", Computed(|a| 16 + 8 * count(a[3]).min(256))), int("nr_args")]),
        // `RESTRICTIONS`, `UNREGISTER_RING_FDS`.
        case(&[11, 21], &[carried("arg", Len::Count(3, 16)), int("nr_args")]),
        // `FILES2`, `FILES_UPDATE2`, `BUFFERS2`, `BUFFERS_UPDATE`, `IOWQ_AFF`.
        case(&[13, 14, 15, 16, 17], &[input("arg", array::<u8>(3)), int("nr_args")]),
        // `IOWQ_MAX_WORKERS`.
        case(&[19], &[in_out("arg", array::<u32>(3)), int("nr_args")]),
        // `RING_FDS`.
        case(&[20], &[in_out("arg", array::<uring::io_uring_rsrc_update>(3)), int("nr_args")]),
        // `PBUF_RING`, `UNREGISTER_PBUF_RING`.
        case(&[22, 23], &[carried("arg", one::<uring::io_uring_buf_reg>()), int("nr_args")]),
        // `SYNC_CANCEL`, `SEND_MSG_RING`.
        case(&[24, 31], &[carried("arg", Bytes(64)), int("nr_args")]),
        // `PBUF_STATUS`.
        case(&[26], &[output("arg", one::<uring::io_uring_buf_status>()), int("nr_args")]),
        // `NAPI`, `UNREGISTER_NAPI`.
        case(&[27, 28], &[output("arg", one::<uring::io_uring_napi>()).or_null(), int("nr_args")]),
        // `CLONE_BUFFERS`.
        case(&[30], &[input("arg", one::<uring::io_uring_clone_buffers>()), int("nr_args")]),
        // `RESIZE_RINGS`.
        case(&[33], &[output("arg", one::<uring::io_uring_params>()), int("nr_args")]),
    ],
    otherwise: &[GUESSED],
    otherwise_is_known: |_| false,
};

fn poll_fds(call: &mut Visit, fds: u64) {
    let is_filled = call.success().is_some() || call.failed_with(EINTR);
    if !is_filled && !call.is_before() {
        return;
    }
    for entry in (0..count(call.args[1])).map(|index| at(fds, 8 * index)) {
        if is_filled {
            call.wrote(at(entry, 6), 2);
            continue;
        }
        call.read(".fd", entry, 4);
        let Some(fd) = call.memory.u32(entry) else { return };
        if fd as i32 >= 0 {
            call.read(".events", at(entry, 4), 2);
        }
        call.may_write(".revents", at(entry, 6), 2);
    }
}

/// The data is a union that the kernel only hands back, and few programs fill all of it.
fn epoll_event(call: &mut Visit, event: u64) {
    call.read("", event, 4);
    call.carry("", at(event, std::mem::offset_of!(linux::epoll_event, data) as u64), 8);
}

/// A pointer to a signal mask, then the mask's size.
fn mask_and_size(call: &mut Visit, pair: u64) {
    call.read("", pair, 8);
    if let Some(mask @ 1..) = call.memory.u64(pair) {
        call.read("", at(pair, 8), 8);
        call.read("->ss", mask, 8);
    }
}

fn ring_wait(call: &mut Visit, argument: u64) {
    if has(call.args[3], uring::IORING_ENTER_EXT_ARG_REG) {
        return;
    }
    if !has(call.args[3], uring::IORING_ENTER_EXT_ARG) {
        return call.read("", argument, 8);
    }
    call.read("", argument, size_of::<uring::io_uring_getevents_arg>() as u64);
    for (part, offset, len) in [("->sigmask", 0, 8), ("->ts", 16, 16)] {
        if let Some(pointer @ 1..) = call.memory.u64(at(argument, offset)) {
            call.read(part, pointer, len);
        }
    }
}

/// `vmsplice` reads or writes, by the end of the pipe that it is given.
fn spliced(call: &mut Visit, vector: u64) {
    let flags = super::descriptor_fact(call.args[0], "flags", 8).unwrap_or(0);
    if flags as u32 & linux::O_ACCMODE == linux::O_RDONLY {
        scatter(call, ["", "[...]"], vector, call.args[2], call.success());
    } else {
        gather(call, ["", "[...]"], vector, call.args[2]);
    }
}

/// A buffer counts as written once its read is submitted: completions can be collected with no system call.
fn aio_requests(call: &mut Visit, list: u64) {
    const PREAD: u64 = 0;
    const PWRITE: u64 = 1;
    const PREADV: u64 = 7;
    const PWRITEV: u64 = 8;
    let submitted = if call.is_before() { count(call.args[1]) } else { call.success().unwrap_or(0) };
    let memory = call.memory;
    call.read("", list, submitted.saturating_mul(8));
    for request in (0..submitted).map_while(|index| memory.u64(at(list, 8 * index))) {
        call.name.param = "iocb";
        call.carry("", request, 64);
        call.read("", at(request, 16), 2);
        call.output("", at(request, 8), 4);
        let (Some(buffer), Some(len)) = (memory.u64(at(request, 24)), memory.u64(at(request, 32))) else { return };
        call.name.param = "";
        match memory.u16(at(request, 16)) {
            Some(PREAD) => call.output("PREAD", buffer, len),
            Some(PWRITE) => call.read("PWRITE", buffer, len),
            Some(PREADV) => {
                call.read("PREADV", buffer, len.saturating_mul(16));
                iovecs(memory, buffer, len).for_each(|(base, len)| call.output("PREADV(iov[i])", base, len));
            }
            Some(PWRITEV) => gather(call, ["PWRITEV", "PWRITEV(iov[i])"], buffer, len),
            _ => {}
        }
    }
}
