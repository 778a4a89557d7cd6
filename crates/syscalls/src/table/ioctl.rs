//! `ioctl`. A request's number usually states the direction and size of its argument. The rows are for those that
//! predate that rule or break it.

use linux_raw_sys::ioctl::*;

use super::sockets::filter_program;
use super::words::*;

pub(super) const CALLS: &[Syscall] = &[call!(__NR_ioctl, &[fd("fd"), int("request")]).then(&REQUESTS)];

const SIOCGSTAMPNS: u32 = 0x8907;
const SIOCETHTOOL: u32 = 0x8946;
const SIOCGMIIPHY: u32 = 0x8947;
const SIOCGMIIREG: u32 = 0x8948;
const SIOCOUTQNSD: u32 = 0x894b;
const SIOCGSKNS: u32 = 0x894c;
const HDIO_GETGEO: u32 = 0x301;
const SG_GET_VERSION_NUM: u32 = 0x2282;
const SG_IO: u32 = 0x2285;
const PERF_EVENT_IOC_ENABLE: u32 = 0x2400;
const PERF_EVENT_IOC_DISABLE: u32 = 0x2401;
const PERF_EVENT_IOC_REFRESH: u32 = 0x2402;
const PERF_EVENT_IOC_RESET: u32 = 0x2403;
const PERF_EVENT_IOC_SET_OUTPUT: u32 = 0x2405;
const LOOP_SET_FD: u32 = 0x4c00;
const LOOP_CLR_FD: u32 = 0x4c01;
const LOOP_SET_STATUS64: u32 = 0x4c04;
const LOOP_GET_STATUS64: u32 = 0x4c05;
const LOOP_CONFIGURE: u32 = 0x4c0a;
const LOOP_CTL_GET_FREE: u32 = 0x4c82;
const PAGEMAP_SCAN: u32 = 0xc060_6610;
const PROCMAP_QUERY: u32 = 0xc068_6611;
const USERFAULTFD_IOC_NEW: u32 = 0xaa00;

const INTERFACE_NAME: u64 = 16;
const INTERFACE_REQUEST: usize = 40;

const fn gets(label: &'static str, len: Len) -> Param {
    output("arg", len).labelled(label)
}

const fn sets(label: &'static str, len: Len) -> Param {
    input("arg", len).labelled(label)
}

const fn odd(label: &'static str, describe: fn(&mut Visit, u64)) -> Param {
    walk("arg", describe).labelled(label)
}

#[rustfmt::skip]
const REQUESTS: Commands = Commands {
    key: |a| a[1] as u32,
    cases: &[
        case(&[TCGETS], &[gets("TCGETS", one::<linux::termios>())]),
        case(&[TCSETS, TCSETSW, TCSETSF], &[odd("TCSET{S,SW,SF}", |call, modes| terminal_modes(call, modes, 36))]),
        case(&[TCSETS2, TCSETSW2, TCSETSF2], &[odd("TCSET{S,SW,SF}2", |call, modes| terminal_modes(call, modes, 44))]),
        case(&[TIOCGWINSZ], &[gets("TIOCGWINSZ", one::<linux::winsize>())]),
        // Few programs set the size in pixels.
        case(&[TIOCSWINSZ], &[fields("arg", &[Field("", 0, 4)]).labelled("TIOCSWINSZ")]),
        case(&[FIONREAD], &[gets("FIONREAD", INT)]),
        case(&[FIONBIO], &[sets("FIONBIO", INT)]),
        case(&[FIOASYNC], &[sets("FIOASYNC", INT)]),
        case(&[TIOCGPGRP], &[gets("TIOCGPGRP", INT)]),
        case(&[TIOCSPGRP], &[sets("TIOCSPGRP", INT)]),
        case(&[TCGETA], &[gets("TCGETA", one::<linux::termio>())]),
        case(&[TCSETA, TCSETAW, TCSETAF], &[fields("arg", &[Field("", 0, 8)]).labelled("TCSET{A,AW,AF}")]),
        case(&[TIOCGLCKTRMIOS], &[gets("TIOCGLCKTRMIOS", one::<linux::termios>())]),
        case(&[TIOCSLCKTRMIOS], &[sets("TIOCSLCKTRMIOS", one::<linux::termios>())]),
        case(&[TIOCGSERIAL], &[gets("TIOCGSERIAL", Bytes(72))]),
        case(&[TIOCSSERIAL], &[carried("arg", Bytes(72)).labelled("TIOCSSERIAL")]),
        case(&[TIOCGICOUNT], &[gets("TIOCGICOUNT", Bytes(80))]),
        case(&[TIOCGRS485, TIOCSRS485], &[gets("TIOC{G,S}RS485", Bytes(32))]),
        case(&[TIOCSTI], &[sets("TIOCSTI", Bytes(1))]),

        case(&[FIOCLEX, FIONCLEX, TIOCEXCL, TIOCNXCL, TIOCNOTTY, TIOCCONS, TIOCSBRK, TIOCCBRK, TIOCVHANGUP,
            TIOCSERCONFIG, BLKRRPART, BLKFLSBUF, BLKTRACESTART, BLKTRACESTOP, BLKTRACETEARDOWN, RNDZAPENTCNT,
            RNDCLEARPOOL, RNDRESEEDCRNG, NS_GET_NSTYPE, LOOP_CLR_FD, LOOP_CTL_GET_FREE, TUNDETACHFILTER,
            // Programs often leave out the argument of these three, and the kernel looks at one bit of it.
            PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_RESET,
            // Its argument counts only if another session has the terminal.
            TIOCSCTTY], &[]),
        case(&[TCSBRK, TCSBRKP, TCXONC, TCFLSH, TIOCSIG, TIOCMIWAIT, BLKRASET, BLKFRASET, KDSETLED, KDSKBLED,
            KDSETMODE, KDSKBMODE, KDSKBMETA, KDMKTONE, KDSIGACCEPT, VT_ACTIVATE, VT_WAITACTIVE, VT_RELDISP,
            VT_DISALLOCATE, TUNSETPERSIST, TUNSETOWNER, TUNSETGROUP, TUNSETLINK, TUNSETOFFLOAD, TUNSETNOCSUM,
            TUNSETDEBUG, PERF_EVENT_IOC_REFRESH, PERF_EVENT_IOC_PAUSE_OUTPUT], &[int("arg")]),
        case(&[FICLONE, LOOP_SET_FD, PERF_EVENT_IOC_SET_OUTPUT, PERF_EVENT_IOC_SET_BPF], &[fd("arg")]),
        case(&[TIOCGPTPEER, USERFAULTFD_IOC_NEW], &[int("arg")]).gives(Outcome::Fd),
        case(&[NS_GET_USERNS, NS_GET_PARENT, SIOCGSKNS, TUNGETDEVNETNS], &[]).gives(Outcome::Fd),

        case(&[KDGETLED, KDGKBLED, KDGKBTYPE], &[gets("generic", Bytes(1))]),
        case(&[BLKSECTGET, BLKROTATIONAL], &[gets("generic", Bytes(2))]),
        // The numbers of the `FS_IOC` ones say `long`, but they move an `int`.
        case(&[TIOCOUTQ, TIOCMGET, TIOCGSOFTCAR, TIOCGETD, TIOCGSID, TIOCSERGETLSR, FIOGETOWN, SIOCGPGRP, SIOCATMARK,
            SIOCOUTQNSD, FIGETBSZ, BLKROGET, BLKSSZGET, BLKPBSZGET, BLKBSZGET, BLKIOMIN, BLKIOOPT, BLKALIGNOFF,
            BLKDISCARDZEROES, KDGETMODE, KDGKBMODE, KDGKBMETA, VT_OPENQRY, NS_GET_OWNER_UID, SG_GET_VERSION_NUM,
            FS_IOC_GETFLAGS, FS_IOC_GETVERSION], &[gets("generic", INT)]),
        case(&[TIOCMSET, TIOCMBIS, TIOCMBIC, TIOCSSOFTCAR, TIOCPKT, TIOCSETD, FIOSETOWN, SIOCSPGRP, BLKROSET, BLKBSZSET,
            FS_IOC_SETFLAGS, FS_IOC_SETVERSION, TUNSETSTEERINGEBPF, TUNSETFILTEREBPF], &[sets("generic", INT)]),
        case(&[FIOQSIZE, BLKGETSIZE, BLKRAGET, BLKFRAGET, VT_GETMODE], &[gets("generic", LONG)]),
        case(&[VT_SETMODE], &[fields("arg", &[Field("", 0, 1)]).labelled("VT_SETMODE")]),
        case(&[VT_GETSTATE], &[gets("VT_GETSTATE", Bytes(6))]),
        case(&[FIBMAP], &[in_out("arg", INT).labelled("FIBMAP")]),
        case(&[BLKDISCARD, BLKSECDISCARD, BLKZEROOUT], &[sets("generic", Bytes(16))]),
        case(&[SIOCGSTAMP, SIOCGSTAMPNS, HDIO_GETGEO], &[gets("generic", Bytes(16))]),
        case(&[FS_IOC_GET_ENCRYPTION_POLICY], &[gets("generic", Bytes(12))]),
        case(&[FS_IOC_SET_ENCRYPTION_POLICY], &[sets("generic", Bytes(12))]),
        case(&[FS_IOC_SETFSLABEL, PERF_EVENT_IOC_SET_FILTER], &[text("arg")]),
        case(&[LOOP_GET_STATUS64], &[gets("LOOP_GET_STATUS64", Bytes(232))]),
        case(&[LOOP_SET_STATUS64], &[carried("arg", Bytes(232))]),
        case(&[LOOP_CONFIGURE], &[carried("arg", Bytes(304))]),
        case(&[FS_IOC_FIEMAP], &[odd("FS_IOC_FIEMAP", extent_map)]),
        case(&[FIDEDUPERANGE], &[odd("FIDEDUPERANGE", dedupe_range)]),
        case(&[PAGEMAP_SCAN], &[odd("PAGEMAP_SCAN", page_scan)]),
        case(&[PROCMAP_QUERY], &[odd("PROCMAP_QUERY", mapping_query)]),
        case(&[SG_IO], &[odd("SG_IO", scsi_command)]),

        case(&[SIOCGIFCONF], &[odd("SIOCGIFCONF", interface_list)]),
        case(&[SIOCGIFNAME],
            &[fields("arg", &[Field("", 16, 4)]).writes(Bytes(16), Filled::Whole).labelled("SIOCGIFNAME")]),
        case(&[SIOCGIFFLAGS, SIOCGIFPFLAGS], &[odd("SIOCGIFFLAGS", |call, request| interface(call, request, 0, 2))]),
        case(&[SIOCGIFINDEX, SIOCGIFMTU, SIOCGIFMETRIC, SIOCGIFTXQLEN],
            &[odd("SIOCGIF*", |call, request| interface(call, request, 0, 4))]),
        case(&[SIOCGIFADDR, SIOCGIFDSTADDR, SIOCGIFBRDADDR, SIOCGIFNETMASK, SIOCGIFHWADDR],
            &[odd("SIOCGIF*ADDR", |call, request| interface(call, request, 0, 16))]),
        case(&[SIOCGIFMAP, SIOCGMIIPHY, SIOCGMIIREG], &[odd("generic", |call, request| interface(call, request, 0, 24))]),
        case(&[SIOCSIFFLAGS, SIOCSIFPFLAGS], &[odd("SIOCSIFFLAGS", |call, request| interface(call, request, 2, 0))]),
        case(&[SIOCSIFMTU, SIOCSIFMETRIC, SIOCSIFTXQLEN],
            &[odd("SIOCSIF*", |call, request| interface(call, request, 4, 0))]),
        // Their argument is another structure on an IPv6 socket.
        case(&[SIOCSIFADDR, SIOCDIFADDR, SIOCSIFDSTADDR], &[carried("arg", Bytes(24))]),
        case(&[SIOCSIFBRDADDR, SIOCSIFNETMASK, SIOCSIFHWADDR, SIOCSIFHWBROADCAST, SIOCSIFMAP, SIOCSIFNAME, SIOCADDMULTI,
            SIOCDELMULTI], &[odd("SIOCSIF*", |call, request| interface(call, request, 0, 0))]),
        case(&[SIOCETHTOOL], &[odd("SIOCETHTOOL", ethtool)]),
        case(&[SIOCADDRT, SIOCDELRT], &[carried("arg", Bytes(80))]),
        case(&[SIOCSARP, SIOCDARP], &[carried("arg", Bytes(68))]),
        case(&[SIOCGARP], &[gets("SIOCGARP", Bytes(68))]),
        case(&[TUNSETIFF], &[odd("TUNSETIFF", |call, request| interface(call, request, 2, 0))
            .writes(Bytes(INTERFACE_NAME as usize), Filled::Whole)]),
        case(&[TUNGETIFF], &[gets("TUNGETIFF", Bytes(INTERFACE_REQUEST))]),
        case(&[TUNSETQUEUE], &[fields("arg", &[Field("", 16, 2)])]),
        case(&[TUNATTACHFILTER], &[odd("TUNATTACHFILTER", filter_program)]),
        case(&[UFFDIO_UNREGISTER, UFFDIO_WAKE], &[sets("generic", one::<linux::uffdio_range>())]),
    ],
    otherwise: &[Param { role: None, ..odd("generic", by_number) }],
    otherwise_is_known: |a| encoding(a[1]).is_some(),
};

/// The direction and size that a request's number states.
fn encoding(request: u64) -> Option<(u32, u64)> {
    let (direction, size) = (request as u32 >> linux::_IOC_DIRSHIFT, request as u32 >> linux::_IOC_SIZESHIFT);
    Some((direction, u64::from(size & linux::_IOC_SIZEMASK))).filter(|&(direction, size)| direction != 0 && size != 0)
}

fn by_number(call: &mut Visit, argument: u64) {
    /// Many drivers declare a pointer but take a small number; nothing is ever mapped this low.
    const LOWEST_POINTER: u64 = 0x1_0000;
    match encoding(call.args[1]) {
        _ if argument < LOWEST_POINTER => {}
        None => call.guess(argument),
        // The layout is unknown, so only something too small for padding must be defined.
        Some((linux::_IOC_WRITE, size @ ..=4)) => call.read("", argument, size),
        Some((linux::_IOC_WRITE, size)) => call.carry("", argument, size),
        Some((_, size)) => call.output("", argument, size),
    }
}

/// The four words of flags count. Programs leave unused control characters and the line discipline unset.
fn terminal_modes(call: &mut Visit, modes: u64, size: u64) {
    call.read("", modes, 16);
    call.carry("", at(modes, 16), size - 16);
}

/// `struct ifreq`: a name, then a union of which so many bytes go in and so many come out.
fn interface(call: &mut Visit, request: u64, taken: u64, given: u64) {
    call.string("", request, INTERFACE_NAME - 1);
    call.read("", at(request, INTERFACE_NAME), taken);
    call.output("", at(request, INTERFACE_NAME), given);
    if given != 0 {
        // The kernel makes sure that the name ends.
        call.output("", at(request, INTERFACE_NAME - 1), 1);
    }
}

fn interface_list(call: &mut Visit, list: u64) {
    call.read("", at(list, 8), 8);
    match call.memory.u64(at(list, 8)) {
        Some(buffer @ 1..) => super::message::sized_result(call, buffer, list, "SIOCGIFCONF"),
        _ => call.output("", list, 4),
    }
}

/// Each of ethtool's many commands has its own structure, which begins with the command.
fn ethtool(call: &mut Visit, request: u64) {
    interface(call, request, 8, 0);
    if let Some(command) = call.memory.u64(at(request, INTERFACE_NAME)) {
        call.read("", command, 4);
        call.guess(command);
    }
}

/// `struct fiemap`, followed by its extents.
fn extent_map(call: &mut Visit, map: u64) {
    const EXTENT: u64 = 56;
    call.fields(map, &[Field("", 0, 20), Field("", 24, 4)], 32);
    call.output("", at(map, 16), 8);
    let room = call.memory.u32(at(map, 24)).unwrap_or(0);
    call.may_write("", at(map, 32), EXTENT * room);
    call.wrote(at(map, 32), EXTENT * room.min(call.success().and(call.memory.u32(at(map, 20))).unwrap_or(0)));
}

fn dedupe_range(call: &mut Visit, range: u64) {
    call.read("", range, 24);
    call.output("", at(range, 24), 32 * call.memory.u16(at(range, 16)).unwrap_or(0));
}

/// `struct pm_scan_arg`. The result says how many regions were stored.
fn page_scan(call: &mut Visit, scan: u64) {
    const REGION: u64 = 24;
    call.output("", scan, 96);
    if let (Some(regions @ 1..), Some(room)) = (call.memory.u64(at(scan, 40)), call.memory.u64(at(scan, 48))) {
        call.may_write(".vec", regions, room.saturating_mul(REGION));
        call.wrote(regions, call.success().unwrap_or(0).saturating_mul(REGION));
    }
}

/// `struct procmap_query`. The kernel replaces the size of each buffer with that of what it stored there.
fn mapping_query(call: &mut Visit, query: u64) {
    call.output("", query, 104);
    for (part, size, buffer) in [(".vma_name_addr", 80, 88), (".build_id_addr", 84, 96)] {
        if let Some(buffer @ 1..) = call.memory.u64(at(query, buffer)) {
            call.output(part, buffer, call.memory.u32(at(query, size)).unwrap_or(0));
        }
    }
}

/// `struct sg_io_hdr`.
fn scsi_command(call: &mut Visit, header: u64) {
    const TO_DEVICE: i32 = -2;
    let memory = call.memory;
    let pointer = |offset| memory.u64(at(header, offset)).unwrap_or(0);
    call.read("", header, 16);
    call.output("", at(header, 64), 20);
    if memory.u32(header) != Some(b'S'.into()) {
        return;
    }
    call.read(".cmdp", pointer(24), memory.u8(at(header, 8)).unwrap_or(0));
    if pointer(32) != 0 {
        call.output(".sbp", pointer(32), memory.u8(at(header, 9)).unwrap_or(0));
    }
    let is_sent = memory.u32(at(header, 4)).is_some_and(|direction| direction as i32 == TO_DEVICE);
    let (data, len) = (pointer(16), memory.u32(at(header, 12)).unwrap_or(0));
    match (memory.u16(at(header, 10)).unwrap_or(0), is_sent) {
        (0, true) => call.read(".dxferp", data, len),
        (0, false) => call.output(".dxferp", data, len),
        (buffers, true) => super::message::gather(call, [".dxferp"; 2], data, buffers),
        (buffers, false) => super::message::scatter(call, [".dxferp"; 2], data, buffers, call.success().map(|_| len)),
    }
}
