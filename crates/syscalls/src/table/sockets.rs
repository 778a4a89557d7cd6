//! Sockets and their options.

use linux_raw_sys::errno::ERANGE;
use linux_raw_sys::net;

use super::message::*;
use super::words::*;

const fn address_in(name: &'static str) -> Param {
    walk(name, |call, address| socket_address(call, None, address, count(call.args[2])))
}

const PEER: Param = walk("addr", |call, peer| sized_result(call, peer, call.args[2], "addrlen_in")).or_null();
const PEER_LEN: Param = address("addrlen").only_if(|a| a[1] != 0);
const NAME: Param = walk("name", |call, name| sized_result(call, name, call.args[2], "namelen_in"));

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_socket, &[int("domain"), int("type"), int("protocol")]).gives(Outcome::Fd),
    call!(__NR_socketpair, &[int("d"), int("type"), int("protocol"), walk("sv", descriptor_pair)])
        .labelled("socketcall.socketpair"),
    call!(__NR_connect, &[fd("sockfd"), address_in("serv_addr"), int("addrlen")]).labelled("socketcall.connect"),
    call!(__NR_bind, &[fd("sockfd"), address_in("my_addr"), int("addrlen")]).labelled("socketcall.bind"),
    call!(__NR_listen, &[fd("s"), int("backlog")]),
    call!(__NR_accept, &[fd("s"), PEER, PEER_LEN]).labelled("socketcall.accept").gives(Outcome::Fd),
    call!(__NR_accept4, &[fd("s"), PEER, PEER_LEN, int("flags")]).labelled("socketcall.accept").gives(Outcome::Fd),
    call!(__NR_shutdown, &[fd("s"), int("how")]),
    call!(__NR_getsockname, &[fd("s"), NAME, address("namelen")]).labelled("socketcall.getsockname"),
    call!(__NR_getpeername, &[fd("s"), NAME, address("namelen")]).labelled("socketcall.getpeername"),

    call!(__NR_sendto, &[fd("s"), input("msg", Arg(2)), long("len"), int("flags"),
        walk("to", |call, to| socket_address(call, None, to, count(call.args[5]))).or_null(),
        int("tolen").only_if(|a| a[4] != 0)]).labelled("socketcall.sendto"),
    // With `MSG_TRUNC`, a stream's data is dropped and needs no buffer.
    call!(__NR_recvfrom, &[fd("s"), received("buf", Arg(2)).only_if(|a| a[1] != 0 || !has(a[3], net::MSG_TRUNC)),
        long("len"), int("flags"),
        walk("from", |call, from| sized_result(call, from, call.args[5], "fromlen_in")).or_null(),
        address("fromlen").only_if(|a| a[4] != 0)]).labelled("socketcall.recvfrom"),
    call!(__NR_sendmsg, &[fd("s"), walk("msg", message_in), int("flags")]),
    call!(__NR_recvmsg, &[fd("s"), walk("msg", message_out), int("flags")]),
    call!(__NR_sendmmsg, &[fd("s"), walk("mmsg", batch_in), int("vlen"), int("flags")]),
    call!(__NR_recvmmsg, &[fd("s"), walk("mmsg", batch_out), int("vlen"), int("flags"),
        input("timeout", TIMESPEC).writes(TIMESPEC, Filled::IfPositive).or_null()]),

    call!(__NR_setsockopt, &[fd("s"), int("level"), int("optname"), walk("optval", option_in).or_null(), int("optlen")])
        .labelled("socketcall.setsockopt"),
    call!(__NR_getsockopt, &[fd("s"), int("level"), int("optname"), walk("optval", option_out), address("optlen")])
        .labelled("socketcall.getsockopt"),
];

/// `struct sock_fprog`, a classic BPF program.
pub(super) fn filter_program(call: &mut Visit, program: u64) {
    call.fields(program, &[Field("", 0, 2), Field("", 8, 8)], 16);
    if let Some((len, instructions)) = call.memory.u16(program).zip(call.memory.u64(at(program, 8))) {
        call.read(".filter", instructions, 8 * len);
    }
}

fn option_in(call: &mut Visit, value: u64) {
    let len = count(call.args[4]);
    match (call.args[1] as u32, call.args[2] as u32) {
        (net::SOL_SOCKET, net::SO_ATTACH_FILTER | net::SO_ATTACH_REUSEPORT_CBPF) => filter_program(call, value),
        (net::SOL_SOCKET, net::SO_BINDTODEVICE) | (net::SOL_TCP, net::TCP_CONGESTION | net::TCP_ULP) => {
            call.string("", value, len);
        }
        (net::SOL_SOCKET, net::SO_DETACH_FILTER) => call.carry("", value, len),
        // `struct group_req`: an interface, padding, then an address in a `sockaddr_storage`.
        (net::SOL_IP | net::SOL_IPV6, net::MCAST_JOIN_GROUP | net::MCAST_LEAVE_GROUP) => {
            call.read("", value, len.min(4));
            socket_address(call, Some(""), at(value, 8), len.saturating_sub(8).min(128));
        }
        // The standard options of up to this size have no padding. Larger ones hold addresses or keys with slack.
        (net::SOL_SOCKET | net::SOL_IP | net::SOL_IPV6 | net::SOL_TCP, _) if len <= 20 => call.read("", value, len),
        _ if len <= 4 => call.read("", value, len),
        _ => call.carry("", value, len),
    }
}

fn option_out(call: &mut Visit, value: u64) {
    let length = call.args[4];
    let option = (call.args[1] as u32, call.args[2] as u32);
    if value == 0 {
        call.name.param = "optlen";
        call.read("", length, 4);
        call.output("", length, 4);
    } else if option == (net::SOL_SOCKET, net::SO_GET_FILTER) {
        // Its length counts instructions.
        let room = call.earlier_length(length);
        call.may_write("", value, 8 * room);
        call.wrote(value, 8 * call.success().and(call.memory.u32(length)).unwrap_or(0).min(room));
        call.output("", length, 4);
    } else {
        sized_result(call, value, length, "optlen");
    }
    if call.failed_with(ERANGE) {
        call.wrote(length, 4);
    }
    if option == (net::SOL_SOCKET, net::SO_PEERPIDFD) {
        call.opened(value);
    }
}
