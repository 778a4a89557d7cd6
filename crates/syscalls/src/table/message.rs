//! Vectors of buffers, socket addresses and message headers.

use linux_raw_sys::net;

use super::words::*;
use crate::Memory;

/// The kernel refuses a longer vector before it looks at it.
const LONGEST_VECTOR: u64 = linux::UIO_MAXIOV as u64;
const LONGEST_ADDRESS: u64 = size_of::<net::__kernel_sockaddr_storage>() as u64;
const CONTROL_HEADER: u64 = size_of::<net::cmsghdr>() as u64;
const BATCH_ENTRY: u64 = size_of::<net::mmsghdr>() as u64;

pub(super) fn descriptor_pair(call: &mut Visit, pair: u64) {
    call.output("", pair, 8);
    call.opened(pair);
    call.opened(at(pair, 4));
}

fn vector_len(count: u64) -> u64 {
    if count <= LONGEST_VECTOR { count } else { 0 }
}

/// The base and length of each buffer, as far as the vector can be read.
pub(super) fn iovecs(memory: &dyn Memory, vector: u64, count: u64) -> impl Iterator<Item = (u64, u64)> {
    let entries = (0..vector_len(count)).map(move |index| at(vector, 16 * index));
    entries.map_while(|entry| memory.u64(entry).zip(memory.u64(at(entry, 8))))
}

/// Reads a vector, and hands `buffer` each of its buffers. The base of an empty buffer does not count.
fn each_buffer(call: &mut Visit, part: &'static str, vector: u64, count: u64, buffer: impl Fn(&mut Visit, u64, u64)) {
    let mut next = 0;
    for (base, len) in iovecs(call.memory, vector, count) {
        let entry = at(vector, 16 * next);
        if len == 0 {
            call.read(part, at(entry, 8), 8)
        } else {
            call.read(part, entry, 16)
        }
        call.name.index = next as u32;
        buffer(call, base, len);
        next += 1;
    }
    call.read(part, at(vector, 16 * next), 16 * (vector_len(count) - next));
}

/// Buffers that are read. `parts` names the vector and its buffers.
pub(super) fn gather(call: &mut Visit, parts: [&'static str; 2], vector: u64, count: u64) {
    if call.is_before() {
        each_buffer(call, parts[0], vector, count, |call, base, len| call.read(parts[1], base, len));
    }
}

/// Buffers that are filled in turn with `received` bytes.
pub(super) fn scatter(call: &mut Visit, parts: [&'static str; 2], vector: u64, count: u64, received: Option<u64>) {
    if call.is_before() {
        each_buffer(call, parts[0], vector, count, |call, base, len| call.may_write(parts[1], base, len));
    } else if let Some(mut left) = received {
        for (base, len) in iovecs(call.memory, vector, count) {
            call.wrote(base, len.min(left));
            left = left.saturating_sub(len);
        }
    }
}

/// The fields that count in an address of each family.
#[rustfmt::skip]
const FAMILIES: &[(u32, &[Field])] = &[
    (net::AF_INET, &[Field(".sin_port", 2, 2), Field(".sin_addr", 4, 4)]),
    (net::AF_INET6, &[Field(".sin6_port", 2, 2), Field(".sin6_flowinfo", 4, 4), Field(".sin6_addr", 8, 16),
        Field(".sin6_scope_id", 24, 4)]),
    (net::AF_NETLINK, &[Field(".nl_pid", 4, 4), Field(".nl_groups", 8, 4)]),
    (net::AF_PACKET, &[Field(".sll_protocol", 2, 2), Field(".sll_ifindex", 4, 4)]),
    (net::AF_VSOCK, &[Field(".svm_port", 4, 4), Field(".svm_cid", 8, 4)]),
    (net::AF_CAN, &[Field(".can_ifindex", 4, 4)]),
];

/// An address that the kernel reads. `part` replaces the names of its fields.
pub(super) fn socket_address(call: &mut Visit, part: Option<&'static str>, address: u64, len: u64) {
    if !call.is_before() || !(2..=LONGEST_ADDRESS).contains(&len) {
        return;
    }
    call.read(part.unwrap_or(".sa_family"), address, 2);
    let Some(family) = call.memory.u16(address) else { return };
    let rest = at(address, 2);
    if family == net::AF_UNIX.into() {
        // In an abstract name, which begins with NUL, every byte counts.
        let part = part.unwrap_or(".sun_path");
        if call.memory.u8(rest) == Some(0) { call.read(part, rest, len - 2) } else { call.string(part, rest, len - 2) }
    } else if let Some((_, fields)) = FAMILIES.iter().find(|(known, _)| family == u64::from(*known)) {
        for &Field(name, offset, size) in *fields {
            call.fields(address, &[Field(part.unwrap_or(name), offset, size)], len);
        }
    } else {
        call.carry(part.unwrap_or(".sa_data"), rest, len - 2);
    }
}

/// A buffer whose size is in an `int` that the kernel replaces with the size of what it had to give.
pub(super) fn sized_result(call: &mut Visit, buffer: u64, length: u64, length_name: &'static str) {
    let room = call.earlier_length(length);
    call.may_write("", buffer, room);
    if call.success().is_some() {
        call.wrote(buffer, room.min(call.memory.u32(length).unwrap_or(0)));
    }
    call.name.param = length_name;
    call.read("", length, 4);
    call.output("", length, 4);
}

/// The names of a header's parts, which differ between one message and a batch.
struct Parts {
    header: &'static str,
    name: &'static str,
    vector: [&'static str; 2],
    control: &'static str,
}

const SINGLE: Parts =
    Parts { header: "", name: ".msg_name", vector: [".msg_iov", ".msg_iov[#]"], control: ".msg_control" };
const BATCHED: Parts = Parts {
    header: "[0].msg_hdr",
    name: "[0].msg_hdr.msg_name",
    vector: ["[0].msg_hdr.msg_iov", "[0].msg_hdr.msg_iov[#]"],
    control: "[0].msg_hdr.msg_control",
};

/// `struct msghdr`.
struct Header {
    name: u64,
    vector: u64,
    vector_len: u64,
    control: u64,
    control_len: u64,
}

impl Header {
    const NAME_LEN: u64 = 8;
    const CONTROL_LEN: u64 = 40;
    const FLAGS: u64 = 48;

    /// A pointer with no length, a length with no pointer, the flags and the padding do not count.
    fn read(call: &mut Visit, part: &'static str, address: u64) -> Option<Self> {
        let memory = call.memory;
        let word = |offset| memory.u64(at(address, offset));
        let (Some(name), Some(vector), Some(vector_len), Some(control), Some(control_len)) =
            (word(0), word(16), word(24), word(32), word(Self::CONTROL_LEN))
        else {
            call.read(part, address, Self::FLAGS);
            return None;
        };
        call.read(part, address, if name == 0 { 8 } else { 12 });
        for (pointer, len) in [(16, vector_len), (32, control_len)] {
            if len == 0 {
                call.read(part, at(address, pointer + 8), 8)
            } else {
                call.read(part, at(address, pointer), 16)
            }
        }
        Some(Self { name, vector, vector_len, control, control_len })
    }

    /// The address, length, level and type of each control message.
    fn control_messages(&self, memory: &dyn Memory) -> impl Iterator<Item = (u64, u64, (u32, u32))> {
        let mut offset = 0u64;
        std::iter::from_fn(move || {
            let (message, room) = (at(self.control, offset), self.control_len.checked_sub(offset)?);
            if room < CONTROL_HEADER {
                return None;
            }
            let len = memory.u64(message)?.clamp(CONTROL_HEADER, room);
            offset = offset.saturating_add(len.checked_next_multiple_of(8)?);
            Some((message, len, (memory.u32(at(message, 8))? as u32, memory.u32(at(message, 12))? as u32)))
        })
    }
}

fn sent(call: &mut Visit, parts: &Parts, address: u64) {
    if !call.is_before() {
        return;
    }
    let Some(header) = Header::read(call, parts.header, address) else { return };
    if header.name != 0 {
        let len = count(call.memory.u32(at(address, Header::NAME_LEN)).unwrap_or(0));
        socket_address(call, Some(parts.name), header.name, len.min(LONGEST_ADDRESS));
    }
    gather(call, parts.vector, header.vector, header.vector_len);
    if header.control_len > i32::MAX as u64 {
        return;
    }
    call.carry(parts.control, header.control, header.control_len);
    for (message, len, kind) in header.control_messages(call.memory) {
        // The last field of `in_pktinfo` is for receiving only.
        let used = if kind == (net::SOL_IP, net::IP_PKTINFO) { len.min(CONTROL_HEADER + 8) } else { len };
        call.read(parts.control, message, used);
    }
}

fn received_message(call: &mut Visit, parts: &Parts, address: u64, received: Option<u64>) {
    const SCM_PIDFD: u32 = 4;
    if !call.is_before() && received.is_none() {
        return;
    }
    let Some(header) = Header::read(call, parts.header, address) else { return };
    call.output(parts.header, at(address, Header::CONTROL_LEN), 8);
    call.output(parts.header, at(address, Header::FLAGS), 4);
    if header.name != 0 {
        let length = at(address, Header::NAME_LEN);
        let room = call.earlier_length(length).min(LONGEST_ADDRESS);
        call.may_write(parts.name, header.name, room);
        call.wrote(header.name, room.min(call.memory.u32(length).unwrap_or(0)));
        call.output(parts.header, length, 4);
    }
    scatter(call, parts.vector, header.vector, header.vector_len, received);
    if header.control == 0 {
        return;
    }
    if call.is_before() {
        return call.may_write(parts.control, header.control, header.control_len);
    }
    for (message, len, kind) in header.control_messages(call.memory) {
        call.wrote(message, len);
        if matches!(kind, (net::SOL_SOCKET, net::SCM_RIGHTS | SCM_PIDFD)) {
            (0..(len - CONTROL_HEADER) / 4).for_each(|index| call.opened(at(message, CONTROL_HEADER + 4 * index)));
        }
    }
}

pub(super) fn message_in(call: &mut Visit, header: u64) {
    sent(call, &SINGLE, header);
}

pub(super) fn message_out(call: &mut Visit, header: u64) {
    received_message(call, &SINGLE, header, call.success());
}

/// Hands `message` each `struct mmsghdr` that is offered or was handled, with its count of bytes.
fn each_in_batch(call: &mut Visit, batch: u64, message: fn(&mut Visit, u64, Option<u64>)) {
    let messages = if call.is_before() { call.args[2] as u32 as u64 } else { call.success().unwrap_or(0) };
    for index in 0..messages.min(LONGEST_VECTOR) {
        let entry = at(batch, BATCH_ENTRY * index);
        let length = at(entry, size_of::<net::msghdr>() as u64);
        message(call, entry, call.memory.u32(length));
        call.name.index = index as u32;
        call.output("[#].msg_len", length, 4);
    }
}

pub(super) fn batch_in(call: &mut Visit, batch: u64) {
    each_in_batch(call, batch, |call, header, _| sent(call, &BATCHED, header));
}

pub(super) fn batch_out(call: &mut Visit, batch: u64) {
    each_in_batch(call, batch, |call, header, received| received_message(call, &BATCHED, header, received));
}
