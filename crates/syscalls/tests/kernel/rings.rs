use libc::*;
use linux_raw_sys::io_uring::io_uring_op::{self, *};
use linux_raw_sys::io_uring::*;

use crate::scene::{Scene, play, run};

struct Ring {
    /// What names the ring in `io_uring_enter`, and the flag that goes with it.
    handle: (u64, u32),
    parameters: u64,
    queue: u64,
    requests: u64,
}

impl Ring {
    fn new(s: &mut Scene) -> Self {
        let parameters = s.bytes(&[0; 120]);
        let fd = run!(s => SYS_io_uring_setup, 4, parameters);
        let [queue, requests] =
            [IORING_OFF_SQ_RING, IORING_OFF_SQES].map(|offset| run!(s => SYS_mmap, 0, 4096, 3, MAP_SHARED, fd, offset));
        Self { handle: (fd, 0), parameters, queue, requests }
    }

    /// Submits one request, waits for it and gives its result.
    fn run(&self, s: &mut Scene, operation: io_uring_op, flags: u64, [fd, offset, address, len]: [u64; 4]) -> i32 {
        let place = |offset| self.queue + s.get(self.parameters + offset, 4);
        let (tail_place, array, completed, completions) = (place(44), place(64), place(80), place(100));
        let tail = s.get(tail_place, 4);
        let slot = 3 - tail % 4;
        let words = [operation as u64 | flags << 8 | fd << 32, offset, address, len, 0, 0, 0, 0];
        s.put(self.requests + 64 * slot, &words.map(u64::to_le_bytes).concat());
        s.put(array + 4 * (tail % 4), &(slot as u32).to_le_bytes());
        s.put(tail_place, &(tail as u32 + 1).to_le_bytes());
        run!(s => SYS_io_uring_enter, self.handle.0, 1, 1, IORING_ENTER_GETEVENTS | self.handle.1);
        s.put(completed, &(tail as u32 + 1).to_le_bytes());
        s.get(completions + 16 * (tail % 8) + 8, 4) as i32
    }
}

#[test]
fn submitted_buffers_count_as_written() {
    play(|s| {
        let mut ring = Ring::new(s);
        let (out, into) = s.pair(SYS_socketpair, &[AF_UNIX as u64, SOCK_STREAM as u64, 0]);
        let (data, room) = (s.bytes(&[7; 60]), s.blank(8));
        assert_eq!(ring.run(s, IORING_OP_WRITE, 0, [into, 0, data, 60]), 60);
        assert_eq!(ring.run(s, IORING_OP_READ, 0, [out, 0, room, 8]), 8);
        let (path, status) = (s.path(""), s.blank(256));
        assert_eq!(ring.run(s, IORING_OP_STATX, 0, [0, status, path, STATX_ALL.into()]), 0);
        run!(s => SYS_io_uring_register, ring.handle.0, 8, s.bytes(&[0; 16 + 8 * 4]), 4);

        // The ring lives on under a copy of its descriptor, and then under a registered index alone.
        let copy = run!(s => SYS_dup, ring.handle.0);
        run!(s => SYS_close, ring.handle.0);
        ring.handle.0 = copy;
        let room = s.blank(8);
        let vector = s.words(&[room, 8]);
        assert_eq!(ring.run(s, IORING_OP_READV, 0, [out, 0, vector, 1]), 8);
        let update = s.words(&[u32::MAX.into(), copy]);
        run!(s => SYS_io_uring_register, copy, 20, update, 1);
        run!(s => SYS_close, copy);
        ring.handle = (s.get(update, 4), IORING_ENTER_REGISTERED_RING);
        let room = s.blank(8);
        assert_eq!(ring.run(s, IORING_OP_RECV, 0, [out, 0, room, 8]), 8);
    });
}

#[test]
fn provided_buffers_count_as_written() {
    play(|s| {
        let (out, into) = s.pair(SYS_socketpair, &[AF_UNIX as u64, SOCK_STREAM as u64, 0]);
        run!(s => SYS_write, into, s.bytes(&[7; 60]), 60);
        let (ring, pool) = (Ring::new(s), s.blank(16));
        assert_eq!(ring.run(s, IORING_OP_PROVIDE_BUFFERS, 0, [2, 0, pool, 8]), 0);
        assert_eq!(s.get(pool + 15, 1), s.get(pool, 1));

        let (ring, group, room) = (Ring::new(s), s.bytes(&[0; 4096]), s.blank(8));
        run!(s => SYS_io_uring_register, ring.handle.0, 22, s.words(&[group, 2, 0, 0, 0]), 1);
        s.put(group, &[room, 8 | 1 << 48].map(u64::to_le_bytes).concat());
        const BUFFER_SELECT: u64 = 32;
        assert_eq!(ring.run(s, IORING_OP_RECV, BUFFER_SELECT, [out, 0, 0, 8]), 8);
        assert_eq!(s.get(room, 1), 7);
    });
}
