use libc::*;

use crate::scene::{Scene, play, run};

/// A free port on the loopback interface, with `sin_zero` unset.
fn loopback(s: &mut Scene) -> u64 {
    s.partly(16, &[(0, 2, AF_INET as u64), (2, 2, 0), (4, 4, 0x0100_007f)])
}

/// A `msghdr` with its padding and flags unset, in `size` bytes.
fn header(s: &mut Scene, size: usize, name: (u64, u64), data: (u64, u64), control: (u64, u64)) -> u64 {
    let vector = s.words(&[data.0, data.1]);
    s.partly(
        size,
        &[(0, 8, name.0), (8, 4, name.1), (16, 8, vector), (24, 8, 1), (32, 8, control.0), (40, 8, control.1)],
    )
}

#[test]
fn addresses_and_their_lengths() {
    play(|s| {
        let server = run!(s => SYS_socket, AF_INET, SOCK_STREAM, 0);
        run!(s => SYS_bind, server, loopback(s), 16);
        run!(s => SYS_listen, server, 4);
        let name = s.blank(128);
        run!(s => SYS_getsockname, server, name, s.int(128));
        for (number, room) in [(SYS_accept, 128), (SYS_accept4, 5)] {
            let client = run!(s => SYS_socket, AF_INET, SOCK_STREAM, 0);
            run!(s => SYS_connect, client, name, 16);
            run!(s => number, server, s.blank(room), s.int(room as u32));
            run!(s => SYS_getpeername, client, s.blank(room), s.int(room as u32));
            run!(s => SYS_getsockopt, client, SOL_TCP, TCP_INFO, s.blank(1000), s.int(1000));
            run!(s => SYS_getsockopt, client, SOL_SOCKET, SO_ERROR, s.blank(16), s.int(16));
        }

        let local = run!(s => SYS_socket, AF_UNIX, SOCK_DGRAM, 0);
        let name = s.partly(110, &[(0, 2, AF_UNIX as u64)]);
        s.put(name + 2, format!("{}\0", s.path_text("socket")).as_bytes());
        run!(s => SYS_bind, local, name, 110);
        run!(s => SYS_sendto, local, s.bytes(b"0123456789"), 10, 0, name, 110);
        assert_eq!(run!(s => SYS_recvfrom, local, s.blank(4), 4, MSG_TRUNC, s.blank(110), s.int(110)), 10);
    });
}

#[test]
fn options_and_interfaces() {
    play(|s| {
        let socket = run!(s => SYS_socket, AF_INET, SOCK_DGRAM, 0);
        run!(s => SYS_setsockopt, socket, SOL_SOCKET, SO_RCVTIMEO, s.words(&[1, 0]), 16);
        let accept_all = s.words(&[0xffff_0000_0006]);
        run!(s => SYS_setsockopt, socket, SOL_SOCKET, SO_ATTACH_FILTER, s.partly(16, &[(0, 2, 1), (8, 8, accept_all)]), 16);
        run!(s => SYS_getsockopt, socket, SOL_SOCKET, SO_GET_FILTER, s.blank(32), s.int(4));

        let named = |s: &mut Scene| s.partly(40, &[(0, 3, u64::from(u16::from_le_bytes(*b"lo")))]);
        for request in [SIOCGIFFLAGS, SIOCGIFINDEX, SIOCGIFMTU, SIOCGIFTXQLEN, SIOCGIFADDR, SIOCGIFNETMASK] {
            run!(s => SYS_ioctl, socket, request, named(s));
        }
        // These two store only as much as the name or the address needs.
        run!(s.loosely() => SYS_ioctl, socket, SIOCGIFHWADDR, named(s));
        run!(s.loosely() => SYS_ioctl, socket, SIOCGIFNAME, s.partly(40, &[(16, 4, 1)]));
        let list = s.blank(2000);
        run!(s => SYS_ioctl, socket, SIOCGIFCONF, s.partly(16, &[(0, 4, 2000), (8, 8, list)]));
        let (link, request) = (s.partly(8, &[(0, 4, 0xa)]), named(s));
        s.put(request + 16, &link.to_le_bytes());
        run!(s.loosely() => SYS_ioctl, socket, SIOCETHTOOL, request);
        assert_eq!(s.get(link + 4, 4), 1);
    });
}

#[test]
fn messages_carry_descriptors() {
    play(|s| {
        let (one, other) = s.pair(SYS_socketpair, &[AF_UNIX as u64, SOCK_DGRAM as u64, 0]);
        run!(s => SYS_setsockopt, other, SOL_SOCKET, SO_PASSCRED, s.int(1), 4);
        let rights = s.partly(24, &[(0, 8, 20), (8, 4, SOL_SOCKET as u64), (12, 4, SCM_RIGHTS as u64), (16, 4, one)]);
        let data = (s.bytes(b"hello"), 5);
        for control_room in [200, 24, 0] {
            run!(s => SYS_sendmsg, one, header(s, 56, (0, 0), data, (rights, 24)), 0);
            let (name, room, control) = (s.blank(110), s.blank(64), s.blank(control_room));
            run!(s => SYS_recvmsg, other, header(s, 56, (name, 110), (room, 64), (control, control_room as u64)), 0);
        }
        run!(s => fails EAGAIN, SYS_recvmsg, other, header(s, 56, (0, 0), data, (0, 0)), MSG_DONTWAIT);
    });
}

#[test]
fn batches_of_messages() {
    play(|s| {
        let (socket, name) = (run!(s => SYS_socket, AF_INET, SOCK_DGRAM, 0), s.blank(16));
        run!(s => SYS_bind, socket, loopback(s), 16);
        run!(s => SYS_getsockname, socket, name, s.int(16));
        let batch = |s: &mut Scene, messages: &[(u64, u64, u64)]| {
            let mut fields = Vec::new();
            for (at, &(name, name_len, data)) in (0..).step_by(64).zip(messages) {
                let vector = s.words(&[data, 8]);
                fields.extend([(at, 8, name), (at + 8, 4, name_len), (at + 16, 8, vector), (at + 24, 8, 1)]);
                fields.extend([(at + 32, 8, 0), (at + 40, 8, 0)]);
            }
            s.partly(64 * messages.len(), &fields)
        };
        let message = (name, 16, s.bytes(b"12345678"));
        run!(s => SYS_sendmmsg, socket, batch(s, &[message; 2]), 2, 0);
        let rooms = [6, 100, 100].map(|len| (s.blank(len), len as u64, s.blank(8)));
        run!(s => SYS_recvmmsg, socket, batch(s, &rooms[..2]), 2, 0, s.words(&[5, 0]));
        run!(s => SYS_sendmmsg, socket, batch(s, &[message]), 1, 0);
        let rooms = [100, 100].map(|len| (s.blank(len), len as u64, s.blank(8)));
        assert_eq!(run!(s => SYS_recvmmsg, socket, batch(s, &rooms), 2, MSG_WAITFORONE, 0), 1);
    });
}
