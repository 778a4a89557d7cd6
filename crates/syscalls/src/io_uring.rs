//! io_uring, where requests travel through shared memory and not through registers.
//!
//! Each request is put into the words of the system call that does the same job, and the table does the rest. The
//! kernel may finish a request at any later time, with no call to observe, so a buffer counts as written from the
//! moment that it is submitted.

use std::ops::Range;

use linux_raw_sys::io_uring::{self as uring, io_uring_op as Op, io_uring_register_op as Register};
use vakt_abi::linux::numbers as linux;

use crate::param::has;
use crate::visit::at;
use crate::{Access, Args, Effect, FdChange, Memory, Name, is_error, lookup};

const REQUEST_SIZE: usize = size_of::<uring::io_uring_sqe>();
const BUFFER_SELECT: u8 = 1 << 5;

/// The rings of one process. It takes no lock of its own.
#[derive(Debug, Default)]
pub struct IoUrings {
    rings: Vec<Ring>,
}

/// A way in which calls name a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Handle {
    Fd(u32),
    /// An index into a thread's own table of rings.
    Registered {
        thread: u32,
        index: u32,
    },
}

#[derive(Debug)]
struct Ring {
    handles: Vec<Handle>,
    flags: u64,
    entries: u64,
    /// Where the submission queue's head, tail and array of indices lie within `queue`.
    offsets: [u64; 3],
    queue: Option<u64>,
    requests: Option<u64>,
    groups: Vec<BufferGroup>,
    /// The tail at the last `io_uring_enter`.
    seen: u32,
}

/// A ring of buffers from which the kernel picks one when data arrives.
#[derive(Debug)]
struct BufferGroup {
    id: u64,
    address: Option<u64>,
    entries: u64,
    seen: u16,
}

impl IoUrings {
    /// Whether [`Self::after`] has to be told of this call. While [`Self::is_empty`], only `io_uring_setup` counts.
    pub fn watches(number: u64) -> bool {
        use linux::*;
        [__NR_io_uring_setup, __NR_io_uring_register, __NR_mmap, __NR_close, __NR_close_range]
            .iter()
            .chain(&[__NR_dup, __NR_dup2, __NR_dup3, __NR_fcntl])
            .any(|&watched| watched == number as u32)
    }

    pub fn is_empty(&self) -> bool {
        self.rings.is_empty()
    }

    /// Learns from a finished call of `thread`. `wrote` gets the memory that the program lent to the kernel for a
    /// ring's own use.
    pub fn after(
        &mut self,
        thread: u32,
        number: u64,
        args: &Args,
        result: i64,
        memory: &impl Memory,
        wrote: &mut impl FnMut(Range<u64>),
    ) {
        let Some(call) = lookup(number).filter(|_| Self::watches(number) && !is_error(result)) else { return };
        let duplicates = !matches!(number as u32, linux::__NR_io_uring_setup | linux::__NR_io_uring_register);
        call.fd_changes(args, result, memory, &mut |change| match change {
            FdChange::Closed(fds) => self.forget(|handle| matches!(handle, Handle::Fd(fd) if fds.contains(&fd))),
            FdChange::Opened(fd) if duplicates => self.alias(Handle::Fd(args[0] as u32), Handle::Fd(fd as u32)),
            FdChange::Opened(_) => {}
        });
        match number as u32 {
            linux::__NR_io_uring_setup => self.set_up(thread, args[1], result as u32, memory, wrote),
            linux::__NR_io_uring_register => self.registered(thread, args, result as u64, memory),
            linux::__NR_mmap if !has(args[3], linux::MAP_ANONYMOUS) => self.mapped(args, result as u64),
            _ => None,
        };
    }

    /// To be called before `io_uring_enter`. Request by request, `effect` gets what the kernel will read or may write,
    /// and then `wrote` gets what is to count as written.
    pub fn submit(
        &mut self,
        thread: u32,
        args: &Args,
        memory: &impl Memory,
        effect: &mut impl FnMut(Effect),
        wrote: &mut impl FnMut(Range<u64>),
    ) {
        let handle = Handle::new(thread, args[0], has(args[3], uring::IORING_ENTER_REGISTERED_RING));
        let Some(ring) = self.find(handle) else { return };
        ring.groups.iter_mut().for_each(|group| group.provide(memory, wrote));
        // A polling kernel thread may have finished a request already, and the program freed its buffer.
        let is_checked = !has(ring.flags, uring::IORING_SETUP_SQPOLL);
        for position in ring.take_pending(args[1] as u32, memory).into_iter().flatten() {
            let Some(request) = ring.request(position, memory) else { continue };
            request.effects(memory, &mut |touched| {
                let written = (touched.access == Access::MayWrite).then(|| touched.range.clone());
                if is_checked {
                    effect(Effect { name: Name { call: "io_uring_enter", ..touched.name }, ..touched });
                }
                written.into_iter().for_each(&mut *wrote);
            });
        }
    }

    fn find(&mut self, handle: Handle) -> Option<&mut Ring> {
        self.rings.iter_mut().find(|ring| ring.handles.contains(&handle))
    }

    fn forget(&mut self, is_gone: impl Fn(Handle) -> bool) {
        self.rings.retain_mut(|ring| {
            ring.handles.retain(|&handle| !is_gone(handle));
            !ring.handles.is_empty()
        });
    }

    fn alias(&mut self, old: Handle, new: Handle) {
        self.forget(|handle| handle == new);
        if let Some(ring) = self.find(old) {
            ring.handles.push(new);
        }
    }

    /// `parameters` is a `struct io_uring_params`.
    fn set_up(
        &mut self,
        thread: u32,
        parameters: u64,
        result: u32,
        memory: &dyn Memory,
        wrote: &mut dyn FnMut(Range<u64>),
    ) -> Option<()> {
        let int = |offset| memory.u32(at(parameters, offset));
        let (entries, flags) = (int(0)?, int(8)?);
        let handle = Handle::new(thread, result.into(), has(flags, uring::IORING_SETUP_REGISTERED_FD_ONLY));
        let (mut queue, mut requests) = (None, None);
        if has(flags, uring::IORING_SETUP_NO_MMAP) {
            (requests, queue) = (memory.u64(at(parameters, 72)), memory.u64(at(parameters, 112)));
            let completion_size = if has(flags, uring::IORING_SETUP_CQE32) { 32 } else { 16 };
            wrote(queue?..at(queue?, int(100)? + completion_size * int(4)?));
        }
        let offsets = [int(40)?, int(44)?, int(64)?];
        self.forget(|old| old == handle);
        self.rings.push(Ring {
            handles: vec![handle],
            flags,
            entries,
            offsets,
            queue,
            requests,
            groups: vec![],
            seen: 0,
        });
        Some(())
    }

    fn mapped(&mut self, args: &Args, address: u64) -> Option<()> {
        let (ring, offset) = (self.find(Handle::Fd(args[4] as u32))?, args[5] as u32);
        let place = match offset & uring::IORING_OFF_MMAP_MASK {
            uring::IORING_OFF_SQ_RING => &mut ring.queue,
            uring::IORING_OFF_SQES => &mut ring.requests,
            uring::IORING_OFF_PBUF_RING => {
                let id = (offset & !uring::IORING_OFF_MMAP_MASK) >> uring::IORING_OFF_PBUF_SHIFT;
                &mut ring.groups.iter_mut().find(|group| group.id == u64::from(id))?.address
            }
            _ => return None,
        };
        *place = Some(address);
        Some(())
    }

    fn registered(&mut self, thread: u32, args: &Args, result: u64, memory: &dyn Memory) -> Option<()> {
        const BY_INDEX: u32 = Register::IORING_REGISTER_USE_REGISTERED_RING as u32;
        const RING_FDS: u32 = Register::IORING_REGISTER_RING_FDS as u32;
        const UNREGISTER_RING_FDS: u32 = Register::IORING_UNREGISTER_RING_FDS as u32;
        const PBUF_RING: u32 = Register::IORING_REGISTER_PBUF_RING as u32;
        const UNREGISTER_PBUF_RING: u32 = Register::IORING_UNREGISTER_PBUF_RING as u32;
        const RESIZE_RINGS: u32 = Register::IORING_REGISTER_RESIZE_RINGS as u32;
        let (operation, argument) = (args[1] as u32 & !BY_INDEX, args[2]);
        let handle = Handle::new(thread, args[0], has(args[1], BY_INDEX));
        match operation {
            RING_FDS | UNREGISTER_RING_FDS => {
                for update in (0..result).map(|index| at(argument, 16 * index)) {
                    let registered = Handle::new(thread, memory.u32(update)?, true);
                    self.forget(|handle| handle == registered);
                    if operation == RING_FDS {
                        self.alias(Handle::Fd(memory.u32(at(update, 8))? as u32), registered);
                    }
                }
            }
            PBUF_RING | UNREGISTER_PBUF_RING => {
                let (groups, id) = (&mut self.find(handle)?.groups, memory.u16(at(argument, 12))?);
                groups.retain(|group| group.id != id);
                if operation == PBUF_RING {
                    let address = memory.u64(argument).filter(|&address| address != 0);
                    groups.push(BufferGroup { id, address, entries: memory.u32(at(argument, 8))?, seen: 0 });
                }
            }
            // The program maps the ring again afterwards.
            RESIZE_RINGS => {
                let ring = self.find(handle)?;
                (ring.entries, ring.queue, ring.requests) = (memory.u32(argument)?, None, None);
                ring.offsets[2] = memory.u32(at(argument, 64))?;
            }
            _ => {}
        }
        Some(())
    }
}

impl Handle {
    fn new(thread: u32, value: u64, is_registered: bool) -> Self {
        if is_registered { Self::Registered { thread, index: value as u32 } } else { Self::Fd(value as u32) }
    }
}

impl Ring {
    /// The positions in the queue of the requests that this call hands over.
    fn take_pending(&mut self, to_submit: u32, memory: &dyn Memory) -> Option<impl Iterator<Item = u32> + use<>> {
        let [head, tail, _] = self.offsets.map(|offset| Some(memory.u32(at(self.queue?, offset))? as u32));
        let (head, tail, entries) = (head?, tail?, self.entries as u32);
        let seen = std::mem::replace(&mut self.seen, tail);
        let (first, count) = if has(self.flags, uring::IORING_SETUP_SQPOLL) {
            let count = tail.wrapping_sub(seen).min(entries);
            (tail.wrapping_sub(count), count)
        } else {
            (head, tail.wrapping_sub(head).min(entries).min(to_submit))
        };
        Some((0..count).map(move |index| first.wrapping_add(index)))
    }

    fn request(&self, position: u32, memory: &dyn Memory) -> Option<Request> {
        let mut index = u64::from(position).checked_rem(self.entries)?;
        if !has(self.flags, uring::IORING_SETUP_NO_SQARRAY) {
            index = memory.u32(at(self.queue?, self.offsets[2] + 4 * index)).filter(|&index| index < self.entries)?;
        }
        let stride = REQUEST_SIZE as u64 * if has(self.flags, uring::IORING_SETUP_SQE128) { 2 } else { 1 };
        let address = at(self.requests?, stride * index);
        let (int, word) = (|offset| memory.u32(at(address, offset)), |offset| memory.u64(at(address, offset)));
        Some(Request {
            opcode: memory.u8(address)? as u8,
            selects_buffer: memory.u8(at(address, 1))? as u8 & BUFFER_SELECT != 0,
            fd: int(4)?,
            offset: word(8)?,
            address: word(16)?,
            len: int(24)?,
            flags: int(28)?,
            extra: int(44)?,
            third_address: word(48)?,
        })
    }
}

impl BufferGroup {
    /// Gives the buffers that were added since the last look. The tail lies inside the first entry.
    fn provide(&mut self, memory: &dyn Memory, wrote: &mut dyn FnMut(Range<u64>)) {
        let Some((ring, tail)) = self.address.and_then(|ring| Some((ring, memory.u16(at(ring, 14))? as u16))) else {
            return;
        };
        let added = u64::from(tail.wrapping_sub(std::mem::replace(&mut self.seen, tail))).min(self.entries);
        for back in 1..=added {
            let entry = at(ring, 16 * (u64::from(tail.wrapping_sub(back as u16)) % self.entries));
            if let Some((buffer, len @ 1..)) = memory.u64(entry).zip(memory.u32(at(entry, 8))) {
                wrote(buffer..at(buffer, len));
            }
        }
    }
}

/// The fields of a `struct io_uring_sqe`, whose meanings depend on the operation.
struct Request {
    opcode: u8,
    selects_buffer: bool,
    fd: u64,
    offset: u64,
    address: u64,
    len: u64,
    flags: u64,
    extra: u64,
    third_address: u64,
}

/// Operations, the system call that touches the same memory, and its arguments.
type Equivalent = (&'static [Op], u32, fn(&Request) -> Args);

#[rustfmt::skip]
const EQUIVALENTS: &[Equivalent] = {
    use Op::*;
    use linux::*;
    &[
        (&[IORING_OP_READ, IORING_OP_READ_FIXED, IORING_OP_RECV], __NR_read, |r| [0, r.address, r.len, 0, 0, 0]),
        (&[IORING_OP_WRITE, IORING_OP_WRITE_FIXED], __NR_write, |r| [0, r.address, r.len, 0, 0, 0]),
        (&[IORING_OP_READV, IORING_OP_READV_FIXED], __NR_readv, |r| [0, r.address, r.len, 0, 0, 0]),
        (&[IORING_OP_WRITEV, IORING_OP_WRITEV_FIXED], __NR_writev, |r| [0, r.address, r.len, 0, 0, 0]),
        (&[IORING_OP_SEND, IORING_OP_SEND_ZC], __NR_sendto, |r| [0, r.address, r.len, 0, r.offset, r.extra & 0xffff]),
        (&[IORING_OP_SENDMSG, IORING_OP_SENDMSG_ZC], __NR_sendmsg, |r| [0, r.address, 0, 0, 0, 0]),
        (&[IORING_OP_RECVMSG], __NR_recvmsg, |r| [0, r.address, 0, 0, 0, 0]),
        (&[IORING_OP_ACCEPT], __NR_accept, |r| [0, r.address, r.offset, 0, 0, 0]),
        (&[IORING_OP_CONNECT], __NR_connect, |r| [0, r.address, r.offset, 0, 0, 0]),
        (&[IORING_OP_BIND], __NR_bind, |r| [0, r.address, r.offset, 0, 0, 0]),
        (&[IORING_OP_PROVIDE_BUFFERS], __NR_read, |r| [0, r.address, r.len * r.fd, 0, 0, 0]),
        (&[IORING_OP_TIMEOUT, IORING_OP_LINK_TIMEOUT], __NR_nanosleep, |r| [r.address, 0, 0, 0, 0, 0]),
        (&[IORING_OP_OPENAT, IORING_OP_UNLINKAT, IORING_OP_MKDIRAT], __NR_unlink, |r| [r.address, 0, 0, 0, 0, 0]),
        (&[IORING_OP_OPENAT2], __NR_openat2, |r| [0, r.address, r.offset, r.len, 0, 0]),
        (&[IORING_OP_RENAMEAT, IORING_OP_LINKAT, IORING_OP_SYMLINKAT], __NR_link, |r| [r.address, r.offset, 0, 0, 0, 0]),
        (&[IORING_OP_STATX], __NR_statx, |r| [0, r.address, r.flags, r.len, r.offset, 0]),
        (&[IORING_OP_SETXATTR], __NR_setxattr, |r| [r.third_address, r.address, r.offset, r.len, 0, 0]),
        (&[IORING_OP_GETXATTR], __NR_getxattr, |r| [r.third_address, r.address, r.offset, r.len, 0, 0]),
        (&[IORING_OP_FSETXATTR], __NR_fsetxattr, |r| [0, r.address, r.offset, r.len, 0, 0]),
        (&[IORING_OP_FGETXATTR], __NR_fgetxattr, |r| [0, r.address, r.offset, r.len, 0, 0]),
        (&[IORING_OP_EPOLL_CTL], __NR_epoll_ctl, |r| [0, r.len, 0, r.address, 0, 0]),
        (&[IORING_OP_EPOLL_WAIT], __NR_epoll_wait, |r| [0, r.address, r.len, 0, 0, 0]),
        (&[IORING_OP_WAITID], __NR_waitid, |r| [0, 0, r.offset, 0, 0, 0]),
        (&[IORING_OP_FUTEX_WAIT], __NR_futex_wait, |r| [r.address, 0, 0, 0, 0, 0]),
        (&[IORING_OP_FUTEX_WAITV], __NR_futex_waitv, |r| [r.address, r.len, 0, 0, 0, 0]),
        (&[IORING_OP_PIPE], __NR_pipe, |r| [r.address, 0, 0, 0, 0, 0]),
        // The kernel may answer with the slots that it chose.
        (&[IORING_OP_FILES_UPDATE], __NR_read, |r| [0, r.address, 4 * r.len, 0, 0, 0]),
    ]
};

impl Request {
    fn effects(&self, memory: &impl Memory, effect: &mut impl FnMut(Effect)) {
        // With a buffer from a group, the request's own addresses mean nothing, or are only a template.
        let row = EQUIVALENTS.iter().find(|(operations, ..)| operations.iter().any(|&op| op as u8 == self.opcode));
        if let Some(&(_, number, arguments)) = row.filter(|_| !self.selects_buffer)
            && let Some(call) = crate::table::row(number)
        {
            call.before(&arguments(self), memory, effect);
        }
    }
}
