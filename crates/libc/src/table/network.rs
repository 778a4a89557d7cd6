//! Sockets, addresses and their names.

use super::words::*;
use libc::{addrinfo, hostent, protoent, servent};

const HOST: Len = one::<hostent>();
const PROTOCOL: Len = one::<protoent>();
const SERVICE: Len = one::<servent>();
/// A `struct netent`.
const NETWORK: Len = Bytes(24);
const ETHERNET: Len = Bytes(6);

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    kernel("socketpair", "socketpair", 4, "AF_UNIX, SOCK_DGRAM, 0, BUF(8)"),
    kernel("bind", "bind", 3, "-1, OBJ(two_ints, AF_INET), 8"),
    kernel("connect", "connect", 3, "-1, OBJ(two_ints, AF_INET), 8"),
    kernel("accept", "accept", 3, "listener(), BUF(2), OBJ(socklen_t, 2)"),
    kernel("accept4", "accept4", 4, "listener(), BUF(2), OBJ(socklen_t, 2), 0"),
    kernel("getsockname", "getsockname", 3, "connected(), BUF(2), OBJ(socklen_t, 2)"),
    kernel("getpeername", "getpeername", 3, "connected(), BUF(2), OBJ(socklen_t, 2)"),
    kernel("getsockopt", "getsockopt", 5, "connected(), SOL_SOCKET, SO_TYPE, BUF(4), OBJ(socklen_t, 4)"),
    kernel("setsockopt", "setsockopt", 5, "connected(), SOL_SOCKET, SO_KEEPALIVE, BUF(4), 4"),
    transfer("send", "sendto", 4, "connected(), BUF(3), 3, 0").output(),
    transfer("sendto", "sendto", 6, "connected(), BUF(3), 3, 0, NULL, 0").output(),
    transfer("sendmsg", "sendmsg", 3, "connected(), message(INNER(BUF(3))), 0").output(),
    kernel("sendmmsg", "sendmmsg", 4, "connected(), message(INNER(BUF(3))), 1, 0").output(),
    transfer("recv", "recvfrom", 4, "connected(), BUF(3), 3, 0"),
    transfer("recvfrom", "recvfrom", 6, "connected(), BUF(3), 3, 0, spare, OBJ(socklen_t, 2)"),
    transfer("recvmsg", "recvmsg", 3, "connected(), message(INNER(BUF(3))), 0"),
    kernel("recvmmsg", "recvmmsg", 5, "connected(), message(INNER(BUF(3))), 1, 0, NULL"),
    // With `MSG_TRUNC` the result is the length of the whole datagram.
    call("__recv_chk", &[V, filled(1, Some(2)), V, room(1, bytes(2)), V], "connected(), BUF(3), 3, ANY, 0"),
    call("__recvfrom_chk", &[V, filled(1, Some(2)), V, room(1, bytes(2)), V, V, INT_OUT], "connected(), BUF(3), 3, ANY, 0, NULL, NULL"),

    call("inet_aton", &[TEXT, INT_OUT], "TEXT('127.0.0.1'), BUF(4)"),
    call("inet_addr if_nametoindex", &[TEXT], "TEXT('127.0.0.1')"),
    call("inet_pton", &[V, TEXT, Walk(parsed_address, true)], "AF_INET6, TEXT('::1'), BUF(16)"),
    call("inet_ntop", &[V, Walk(address, false), TEXT_OUT, V], "AF_INET, BUF(4), BUF(sizeof '0.0.0.0'), 99"),
    call("if_indextoname", &[V, TEXT_OUT], "1, spare"),
    call("getifaddrs", &[WORD_OUT], "BUF(8)"),
    call("gethostname getdomainname", &[Writes(TextIfZero(1)), V], "BUF(name_size(function)), 99"),
    call("__gethostname_chk __getdomainname_chk", &[Writes(TextIfZero(1)), V, room(0, bytes(1))], "BUF(name_size(function)), 99, ANY"),

    call("getaddrinfo", &[TEXT, TEXT, reads::<addrinfo>(), WORD_OUT],
        "TEXT('127.0.0.1'), TEXT('80'), WHOLE(OBJ(struct addrinfo, AI_NUMERICHOST, AF_INET)), BUF(8)"),
    call("getnameinfo", &[Reads(Int(1)), V, Writes(TextIfZero(3)), V, Writes(TextIfZero(5)), V, V],
        "WHOLE(OBJ(struct sockaddr_in, AF_INET)), 16, BUF(sizeof '0.0.0.0'), 8, BUF(2), 2, NI_NUMERICHOST | NI_NUMERICSERV"),
    call("gethostbyname", &[TEXT], "TEXT('127.0.0.1')").keeps(HOST),
    call("gethostbyname2", &[TEXT, V], "TEXT('127.0.0.1'), AF_INET").keeps(HOST),
    call("gethostbyaddr", &[Reads(Int(1)), V, V], "WHOLE(BUF(4)), 4, AF_INET").keeps(HOST),
    call("gethostent", &[], "").keeps(HOST),
    call("gethostbyname_r", &[TEXT, Writes(HOST), Keeps(bytes(3)), V, WORD_OUT, INT_OUT],
        "TEXT('127.0.0.1'), OBJ(struct hostent), KEPT(BUF(999)), 999, BUF(8), BUF(4)"),
    call("gethostbyname2_r", &[TEXT, V, Writes(HOST), Keeps(bytes(4)), V, WORD_OUT, INT_OUT],
        "TEXT('127.0.0.1'), AF_INET, OBJ(struct hostent), KEPT(BUF(999)), 999, BUF(8), INNER(BUF(4))"),
    call("gethostbyaddr_r", &[Reads(Int(1)), V, V, Writes(HOST), Keeps(bytes(5)), V, WORD_OUT, INT_OUT],
        "WHOLE(BUF(4)), 4, AF_INET, WHOLE(OBJ(struct hostent)), KEPT(BUF(999)), 999, INNER(BUF(8)), INNER(WHOLE(BUF(4)))"),
    call("gethostent_r", &[Writes(HOST), Keeps(bytes(2)), V, WORD_OUT, INT_OUT],
        "WHOLE(OBJ(struct hostent)), KEPT(BUF(999)), 999, BUF(8), WHOLE(BUF(4))"),
    call("getnetbyname", &[TEXT], "WHOLE(TEXT('none'))").keeps(NETWORK),
    call("getnetbyaddr getnetent", &[V, V], "0, AF_INET").keeps(NETWORK),
    call("getprotobyname", &[TEXT], "WHOLE(TEXT('tcp'))").keeps(PROTOCOL),
    call("getprotobynumber getprotoent", &[V], "6").keeps(PROTOCOL),
    call("getprotobyname_r", &[TEXT, Writes(PROTOCOL), Keeps(bytes(3)), V, WORD_OUT],
        "WHOLE(TEXT('tcp')), WHOLE(OBJ(struct protoent)), KEPT(BUF(999)), 999, BUF(8)"),
    call("getprotobynumber_r", &[V, Writes(PROTOCOL), Keeps(bytes(3)), V, WORD_OUT],
        "6, WHOLE(OBJ(struct protoent)), KEPT(BUF(999)), 999, BUF(8)"),
    call("getprotoent_r", &[Writes(PROTOCOL), Keeps(bytes(2)), V, WORD_OUT], "WHOLE(OBJ(struct protoent)), KEPT(BUF(999)), 999, BUF(8)"),
    call("getservbyname", &[TEXT, TEXT], "WHOLE(TEXT('ftp')), WHOLE(TEXT('tcp'))").keeps(SERVICE),
    call("getservbyname_r", &[TEXT, TEXT, Writes(SERVICE), Keeps(bytes(4)), V, WORD_OUT],
        "WHOLE(TEXT('ftp')), WHOLE(TEXT('tcp')), WHOLE(OBJ(struct servent)), KEPT(BUF(999)), 999, BUF(8)"),
    call("getservbyport_r", &[V, TEXT, Writes(SERVICE), Keeps(bytes(4)), V, WORD_OUT],
        "0, WHOLE(TEXT('tcp')), WHOLE(OBJ(struct servent)), KEPT(BUF(999)), 999, BUF(8)"),
    call("getservent_r", &[Writes(SERVICE), Keeps(bytes(2)), V, WORD_OUT], "WHOLE(OBJ(struct servent)), KEPT(BUF(999)), 999, BUF(8)"),
    call("dn_comp", &[TEXT, filled(1, Some(2)), V, V, V], "TEXT('a.b'), BUF(5), 99, NULL, NULL"),
    call("dn_expand", &[V, V, Reads(Len::Result { unit: 1, ends: false, limit: None }), Walk(expanded_name, true), V],
        "NULL, __LONG_MAX__, TEXT('\\2xy'), BUF(3), 99"),

    call("ether_aton", &[TEXT], "TEXT('0:0:0:0:0:1')").keeps(ETHERNET),
    call("ether_aton_r", &[TEXT, Writes(ETHERNET)], "TEXT('0:0:0:0:0:1'), BUF(6)"),
    call("ether_ntoa", &[Reads(ETHERNET)], "BUF(6)").keeps(STRING),
    call("ether_ntoa_r", &[Reads(ETHERNET), TEXT_OUT], "BUF(6), BUF(sizeof '0:0:0:0:0:0')"),
    call("ether_hostton", &[TEXT, Writes(ETHERNET)], "WHOLE(TEXT('none')), WHOLE(BUF(6))"),
    call("ether_ntohost", &[Walk(host_name, true), Reads(ETHERNET)], "spare, WHOLE(BUF(6))"),
    call("ether_line", &[TEXT, Writes(ETHERNET), Walk(host_name, true)], "TEXT('0:0:0:0:0:1 abc'), BUF(6), BUF(4)"),
];

fn address_size(call: &Visit) -> u64 {
    match call.argument(0) as i32 {
        libc::AF_INET => 4,
        libc::AF_INET6 => 16,
        _ => 0,
    }
}

fn address(call: &mut Visit, address: u64) {
    call.read(address, address_size(call));
}

fn parsed_address(call: &mut Visit, address: u64) {
    if call.count() == Some(1) {
        call.write(address, address_size(call));
    }
}

fn expanded_name(call: &mut Visit, name: u64) {
    if call.count().is_some() {
        call.write(name, call.text_size(name, 1, u64::MAX).unwrap_or(0));
    }
}

fn host_name(call: &mut Visit, name: u64) {
    if call.count() == Some(0) {
        call.write(name, call.text_size(name, 1, u64::MAX).unwrap_or(0));
    }
}
