//! What the table says without a call being made: numbers, registers, names, and what must be defined.

use std::process::Command;

use libc::*;
use proptest::prelude::*;
use vakt_syscalls::{Access, Args, IoUrings, Memory, UNKNOWN, lookup};

use crate::scene::{alone, play, raw};

const BASE: u64 = 0x10_0000;

/// Memory that holds only these bytes, at `BASE`.
struct Image(Vec<u8>);

impl Image {
    fn of(words: &[u64]) -> Self {
        let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        bytes.resize(4096, 0);
        Self(bytes)
    }
}

impl Memory for Image {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let bytes = self.0.get(address.wrapping_sub(BASE) as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    }
}

fn padded(args: &[u64]) -> Args {
    std::array::from_fn(|index| args.get(index).copied().unwrap_or(0))
}

#[test]
fn every_number_in_the_headers_has_its_name() {
    alone(|| {
        let macros = Command::new("cc").args(["-dM", "-E", "-xc", "-include", "asm/unistd.h", "/dev/null"]).output();
        let macros = String::from_utf8(macros.unwrap().stdout).unwrap();
        let calls: Vec<_> =
            macros.lines().filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' ')).collect();
        assert!(calls.len() > 350);
        use linux_raw_sys::general::*;
        let newest_known = u64::from(__NR_file_setattr);
        for (name, number) in calls.into_iter().map(|(name, number)| (name, number.parse().unwrap())) {
            assert!(number > newest_known || lookup(number).is_some_and(|call| call.name() == name), "{name}");
        }
        assert!((0..=336).chain(424..=newest_known).all(|number| lookup(number).is_some()));
        for (number, name) in [(__NR_futex_wake, "futex_wake"), (__NR_mseal, "mseal"), (__NR_getxattrat, "getxattrat")]
        {
            assert_eq!(lookup(number.into()).unwrap().name(), name);
        }
    });
}

#[test]
fn only_registers_that_count_are_listed() {
    let used = |number: i64, args: &[u64]| {
        let args = padded(args);
        let widths = lookup(number as u64).unwrap().registers(&args).map(|r| format!("{}:{}", r.index, r.width()));
        widths.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(used(SYS_open, &[1, O_DIRECTORY as u64]), "0:8 1:4");
    assert_eq!(used(SYS_open, &[1, O_TMPFILE as u64]), "0:8 1:4 2:4");
    assert_eq!(used(SYS_futex, &[1, (FUTEX_WAKE | FUTEX_PRIVATE_FLAG) as u64]), "0:8 1:4 2:4");
    assert_eq!(used(SYS_futex, &[1, FUTEX_WAIT_BITSET as u64]), "0:8 1:4 2:4 3:8 5:4");
    assert_eq!(used(SYS_fcntl, &[1, F_GETFL as u64]), "0:4 1:4");
    assert_eq!(used(SYS_clone, &[SIGCHLD as u64]), "0:4 1:8");

    let (call, args) = (lookup(SYS_renameat as u64).unwrap(), padded(&[AT_FDCWD as u64, 10, 5, 20]));
    assert_eq!(call.descriptors(&args).map(|(r, fd)| (r.index, fd)).collect::<Vec<_>>(), [(2, 5)]);
    assert_eq!(call.paths(&args).map(|(r, at)| (r.index, at)).collect::<Vec<_>>(), [(1, 10), (3, 20)]);
}

/// What must be defined, as `name offset+len`.
fn reads(number: i64, args: &[u64], words: &[u64]) -> String {
    let mut reads = Vec::new();
    lookup(number as u64).unwrap().before(&padded(args), &Image::of(words), &mut |effect| {
        if effect.access == Access::Read {
            let (offset, len) = (effect.range.start as i64 - BASE as i64, effect.range.end - effect.range.start);
            reads.push(format!("{} {offset}+{len}", effect.name));
        }
    });
    reads.join(", ")
}

#[test]
fn reads_have_the_names_that_suppressions_use() {
    assert_eq!(reads(SYS_write, &[1, BASE, 5], &[]), "write(buf) 0+5");
    assert_eq!(reads(SYS_sendto, &[1, BASE, 5], &[]), "socketcall.sendto(msg) 0+5");
    assert_eq!(reads(SYS_unlink, &[BASE], &[0x6261]), "unlink(pathname) 0+3");
    assert_eq!(reads(SYS_unlink, &[BASE - 1], &[]), "unlink(pathname) -1+1");
    assert_eq!(reads(SYS_epoll_ctl, &[1, 1, 2, BASE], &[]), "epoll_ctl(event) 0+4");
    assert_eq!(reads(SYS_poll, &[BASE, 1], &[]), "poll(ufds.fd) 0+4, poll(ufds.events) 4+2");
    assert_eq!(
        reads(SYS_writev, &[1, BASE, 2], &[0, 0, BASE + 64, 3]),
        "writev(vector) 8+8, writev(vector) 16+16, writev(vector[1]) 64+3"
    );
    assert_eq!(
        reads(SYS_bind, &[1, BASE, 110], &[0x61_0001]),
        "socketcall.bind(my_addr.sa_family) 0+2, socketcall.bind(my_addr.sun_path) 2+2"
    );
    assert_eq!(
        reads(SYS_sendmsg, &[1, BASE], &[0, 0, BASE + 56, 1, BASE + 72, 24, 0, BASE + 200, 4, 20]),
        "sendmsg(msg) 0+8, sendmsg(msg) 16+16, sendmsg(msg) 32+16, sendmsg(msg.msg_iov) 56+16, \
         sendmsg(msg.msg_iov[0]) 200+4, sendmsg(msg.msg_control) 72+20"
    );
}

#[test]
fn a_trace_is_one_line() {
    let (call, memory) = (lookup(SYS_openat as u64).unwrap(), Image::of(&[0x1b0a61]));
    assert_eq!(
        call.trace(&padded(&[AT_FDCWD as u64, BASE]), Some(-2), &memory),
        r#"openat(dirfd=AT_FDCWD, pathname="a\n\x1b", flags=0) = -1 No such file or directory (os error 2)"#
    );
}

#[test]
fn an_unknown_call_is_said_to_be_so_and_its_writes_are_found() {
    assert!(lookup(400).is_none() && !UNKNOWN.is_known(&[0; 6]));
    let ioctl = lookup(SYS_ioctl as u64).unwrap();
    assert!(!ioctl.is_known(&padded(&[0, 0x7777])) && ioctl.is_known(&padded(&[0, 0x8004_7777])));
    play(|s| {
        let args = padded(&[CLOCK_MONOTONIC as u64, s.blank(64)]);
        let saved = UNKNOWN.before(&args, s, &mut |effect| panic!("{effect:?}"));
        let (result, mut written) = (raw(SYS_clock_gettime, &args), Vec::new());
        UNKNOWN.after(&args, result, &saved, s, &mut |range| written.push((range.start, range.end)));
        assert_eq!(written, [(args[1], args[1] + 16)]);
    });
}

fn awkward_word() -> impl Strategy<Value = u64> {
    prop_oneof![0..40u64, 0..40u64, (0..60u64).prop_map(|word| BASE + 8 * word), u64::MAX - 40.., any::<u64>()]
}

#[test]
fn no_arguments_or_memory_cause_a_panic() {
    let config = ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(100)
    };
    let inputs = (prop::array::uniform6(awkward_word()), prop::collection::vec(awkward_word(), 64), awkward_word());
    alone(|| {
        proptest!(config.clone(), |((args, words, result) in &inputs)| {
            let (memory, result, mut rings) = (Image::of(&words), result as i64, IoUrings::default());
            rings.after(1, SYS_io_uring_setup as u64, &args, args[0] as i64, &memory, &mut drop);
            // The kernel limits a real ring's size, but nothing limits this made-up one's.
            let mut entries = [0; 4];
            let is_small =
                !vakt_syscalls::Memory::read(&memory, args[1], &mut entries) || u32::from_le_bytes(entries) <= 64;
            for number in (0..512).rev() {
                let call = lookup(number).unwrap_or(&UNKNOWN);
                // The kernel refuses to poll more descriptors than a process can have.
                let is_refused = call.name().ends_with("poll") && args[1] > 64;
                let result = if is_refused { -i64::from(EINVAL) } else { result };
                let saved = call.before(&args, &memory, &mut |effect| assert!(!effect.range.is_empty()));
                call.after(&args, result, &saved, &memory, &mut |range| assert!(!range.is_empty()));
                call.fd_changes(&args, result, &memory, &mut drop);
                assert!(call.registers(&args).all(|register| register.index < 6));
                if is_small {
                    rings.submit(1, &args, &memory, &mut drop, &mut drop);
                }
                rings.after(1, number, &args, result, &memory, &mut drop);
            }
        });
    });
}
