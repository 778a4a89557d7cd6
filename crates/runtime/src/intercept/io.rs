//! Files, sockets, time, mappings and locks.
//!
//! A buffer is held to the bytes that really passed through it. A fortified call that the library is about to refuse
//! is held to all that it asked for, so that the report comes before the library's abort.

use super::{after, after_int, after_pointer, reads_optional_string, reads_string, writes_optional};
use crate::checks::{reads, writes};
use crate::program::{load, string_length};
use crate::{report, shadow, sys};

const fn size<T>() -> u64 {
    size_of::<T>() as u64
}

fn int(argument: u64) -> u64 {
    u64::try_from(argument as i32).unwrap_or(0)
}

fn fortified(buffer: u64, wanted: u64, room: u64) {
    if wanted > room {
        writes(buffer, wanted);
    }
}

/// Checks the first `total` bytes of a list of buffers.
fn scattered(list: u64, count: u64, mut total: u64, check: fn(u64, u64)) {
    reads(list, count * size::<libc::iovec>());
    for [start, len] in (0..count).map(|index| load::<[u64; 2]>(list + index * size::<libc::iovec>())) {
        check(start, len.min(total));
        total -= len.min(total);
    }
}

fn message(header: u64, total: u64, check: fn(u64, u64)) {
    reads(header, size::<libc::msghdr>());
    let header = load::<libc::msghdr>(header);
    scattered(header.msg_iov as u64, header.msg_iovlen as u64, total, check);
    check(header.msg_control as u64, if header.msg_control.is_null() { 0 } else { header.msg_controllen as u64 });
}

fn writes_string(string: u64) {
    writes(string, string_length(string) + 1);
}

/// A stream that was opened lies on the heap, and `fclose` frees it.
pub fn uses_stream(stream: u64) {
    if stream != 0 {
        reads(stream, 4);
    }
}

/// The kernel says how long the whole address is, but stores only what fits.
fn returns_address(address: u64, length: u64, real: impl FnOnce() -> u64) -> u64 {
    if address == 0 || length == 0 {
        return real();
    }
    writes(length, 4);
    let room = load::<u32>(length);
    after_int(real(), |_| writes(address, room.min(load(length)).into()))
}

/// Memory that is mapped anew must not inherit the marks of what was there.
fn forget_mapping(start: u64, len: u64) {
    let end = start.saturating_add(len.next_multiple_of(sys::PAGE));
    crate::leaks::forget_mapping(start..end);
    if shadow::covers(start) && shadow::covers(end - 1) && (start > shadow::OFFSET || end <= shadow::OFFSET) {
        shadow::fill(start..end, 0);
    }
}

intercept! {
    read(file, to, len), pread(file, to, len, offset), pread64(file, to, len, offset), getrandom(to, len, flags) => |real| {
        after(real(), |got| writes(to, got))
    };
    // With MSG_TRUNC the result is the length of the whole datagram.
    recv(socket, to, len, flags), recvfrom(socket, to, len, flags, address, length) => |real| {
        after(real(), |got| writes_optional(to, got.min(len)))
    };
    __read_chk(file, to, len, room), __pread_chk(file, to, len, offset, room), __pread64_chk(file, to, len, offset, room),
    __recv_chk(socket, to, len, room, flags), __readlink_chk(path, to, len, room) => |real| {
        fortified(to, len, room);
        after(real(), |got| writes(to, got.min(len)))
    };
    write(file, from, len), pwrite(file, from, len, offset), pwrite64(file, from, len, offset),
    send(socket, from, len, flags), sendto(socket, from, len, flags, address, length) => |real| {
        report::flush_postponed();
        after(real(), |sent| reads(from, sent))
    };
    readv(file, list, count), preadv(file, list, count, offset), preadv64(file, list, count, offset) => |real| {
        after(real(), |got| scattered(list, int(count), got, writes))
    };
    writev(file, list, count), pwritev(file, list, count, offset), pwritev64(file, list, count, offset) => |real| {
        after(real(), |sent| scattered(list, int(count), sent, reads))
    };
    recvmsg(socket, header, flags) => |real| after(real(), |got| message(header, got, writes));
    sendmsg(socket, header, flags) => |real| after(real(), |sent| message(header, sent, reads));
    accept(socket, address, length), accept4(socket, address, length, flags), getsockname(socket, address, length),
    getpeername(socket, address, length), getsockopt(socket, level, name, address, length) => |real| {
        returns_address(address, length, real)
    };

    fread(to, unit, count, stream), fread_unlocked(to, unit, count, stream) => |real| {
        uses_stream(stream);
        after(real(), |got| writes(to, got * unit))
    };
    __fread_chk(to, room, unit, count, stream), __fread_unlocked_chk(to, room, unit, count, stream) => |real| {
        fortified(to, unit.saturating_mul(count), room);
        after(real(), |got| writes(to, got * unit))
    };
    fwrite(from, unit, count, stream), fwrite_unlocked(from, unit, count, stream) => |real| {
        report::flush_postponed();
        uses_stream(stream);
        after(real(), |sent| reads(from, sent.wrapping_mul(unit)))
    };
    fgets(to, len, stream), fgets_unlocked(to, len, stream) => |real| {
        uses_stream(stream);
        after_pointer(real(), writes_string)
    };
    gets(to) => |real| after_pointer(real(), writes_string);
    fgetc(stream), getc(stream), fputc(byte, stream), putc(byte, stream), feof(stream), ferror(stream), fflush(stream),
    fseek(stream, offset, whence), ftell(stream), rewind(stream) => |real| {
        uses_stream(stream);
        real()
    };
    __fgets_chk(to, room, len, stream), __fgets_unlocked_chk(to, room, len, stream) => |real| {
        fortified(to, int(len), room);
        after_pointer(real(), writes_string)
    };
    getline(line, room, stream), getdelim(line, room, end, stream), __getdelim(line, room, end, stream) => |real| {
        writes_optional(line, 8);
        writes_optional(room, 8);
        after(real(), |length| writes(load(line), length + 1))
    };
    fputs(text, stream), fputs_unlocked(text, stream) => |real| {
        report::flush_postponed();
        uses_stream(stream);
        reads_optional_string(text);
        real()
    };
    puts(text), perror(text), system(text) => |real| {
        report::flush_postponed();
        reads_optional_string(text);
        real()
    };

    fopen(first, second), fopen64(first, second), freopen(first, second, stream), popen(first, second),
    rename(first, second), setenv(first, second, replaces) => |real| {
        reads_optional_string(first);
        reads_optional_string(second);
        real()
    };
    opendir(path), access(path, mode), unlink(path), mkdir(path, mode), chdir(path) => |real| {
        let result = real();
        // The kernel refuses a wild pointer, where reading it here would crash.
        if crate::program::read(path, &mut [0]) {
            reads_string(path);
        }
        result
    };
    stat(file, to), stat64(file, to), lstat(file, to), lstat64(file, to), fstat(file, to), fstat64(file, to) => |real| {
        after_int(real(), |_| writes(to, size::<libc::stat>()))
    };
    readlink(path, to, len), readlinkat(folder, path, to, len) => |real| after(real(), |length| writes(to, length));
    getcwd(to, len), inet_ntop(family, address, to, len), ctime_r(time, to), asctime_r(parts, to) => |real| {
        after_pointer(real(), writes_string)
    };
    gethostname(to, len) => |real| after_int(real(), |_| writes_string(to));
    pipe(ends), pipe2(ends, flags), socketpair(family, kind, protocol, ends) => |real| after_int(real(), |_| writes(ends, 8));
    poll(list, count, timeout), ppoll(list, count, timeout, mask) => |real| {
        after_int(real(), |_| writes(list, count * size::<libc::pollfd>()))
    };
    epoll_wait(file, events, room, timeout), epoll_pwait(file, events, room, timeout, mask) => |real| {
        after_int(real(), |count| writes(events, count * size::<libc::epoll_event>()))
    };
    wait(status), waitpid(child, status, options) => |real| {
        after_int(real(), |child| writes_optional(if child == 0 { 0 } else { status }, 4))
    };

    time(to) => |real| { writes_optional(to, 8); real() };
    gettimeofday(to, zone), clock_gettime(clock, to) => |real| after_int(real(), |_| writes_optional(to, 16));
    localtime_r(time, to), gmtime_r(time, to) => |real| { reads(time, 8); writes(to, size::<libc::tm>()); real() };
    strftime(to, room, format, parts) => |real| {
        reads_string(format);
        after_pointer(real(), |length| writes(to, length + 1))
    };
    qsort(list, count, unit, compare), qsort_r(list, count, unit, compare, state) => |real| {
        writes(list, if count > 1 { count.saturating_mul(unit) } else { 0 });
        real()
    };

    pthread_mutex_lock(mutex), pthread_mutex_trylock(mutex), pthread_mutex_unlock(mutex) => |real| {
        writes(mutex, size::<libc::pthread_mutex_t>());
        real()
    };
    mmap(place, len, protection, flags, file, offset), mmap64(place, len, protection, flags, file, offset) => |real| {
        after(real(), |start| if flags as i32 & libc::MAP_FIXED != 0 { forget_mapping(start, len) })
    };
    // Once it is unmapped, another thread may have the range.
    munmap(start, len) => |real| {
        if start.is_multiple_of(sys::PAGE) && (1..1 << 47).contains(&len) {
            forget_mapping(start, len);
        }
        real()
    };
}
