//! Lends a descriptor to other processes in such a way that it can be taken back.
//!
//! Whoever reads Vakt's log through a pipe waits until every writer has closed it. A daemon that the run starts closes
//! its own streams, but knows nothing of the engine's. So the children have no such descriptor. It lies in a message on
//! a socket, from which they copy it for each write, until the first process takes the message away.

use crate::descriptors::Hidden;
use crate::file_limits;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;

/// A control message with one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: RawFd,
}

/// Gives `call` a message that has no text and room for one descriptor. Returns that descriptor, unless the call fails.
fn with_message(fd: RawFd, call: impl FnOnce(&mut libc::msghdr) -> isize) -> Option<RawFd> {
    // SAFETY: zeros are valid for both of these structures.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { std::mem::zeroed() };
    (rights.header.cmsg_level, rights.header.cmsg_type, rights.fd) = (libc::SOL_SOCKET, libc::SCM_RIGHTS, fd);
    rights.header.cmsg_len = size_of::<libc::cmsghdr>() + size_of::<RawFd>();
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>());
    (call(&mut message) >= 0 && rights.fd >= 0).then_some(rights.fd)
}

/// Gives the socket that holds the descriptor.
pub fn park(fd: RawFd) -> Option<Hidden> {
    let (sender, holder) = UnixDatagram::pair().ok()?;
    // SAFETY: the kernel only reads the message.
    with_message(fd, |message| unsafe { libc::sendmsg(sender.as_raw_fd(), message, 0) })?;
    Hidden::new(&holder).ok()
}

pub fn fetch(socket: RawFd) -> Option<OwnedFd> {
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: the kernel writes no more than the message has room for.
    let receive = || with_message(-1, |message| unsafe { libc::recvmsg(socket, message, flags) });
    // SAFETY: the descriptor is new, and nothing else owns it.
    file_limits::lifted(libc::RLIMIT_NOFILE, receive).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn remove(socket: RawFd) {
    // SAFETY: nothing is written. With no room for it, the kernel closes the descriptor.
    unsafe { libc::recv(socket, std::ptr::null_mut(), 0, libc::MSG_DONTWAIT) };
}
