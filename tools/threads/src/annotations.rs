//! What the program says about its own synchronization, in the encoding of Valgrind's `helgrind.h` and `drd.h`.

use crate::locks::Mode;
use crate::worker::Worker;
use vakt_engine::Thread;
use vakt_heap::StackId;

const HELGRIND: u64 = 0x4847_0000;
const DRD: u64 = 0x4452_0000;
/// Ignoring a range costs memory, so a longer one is cut.
const LONGEST_RANGE: u64 = 1 << 32;

#[derive(Clone, Copy)]
enum Meaning {
    Clean,
    CleanBlock,
    Ignore(bool),
    Forget,
    Locked,
    /// The second argument says whether for writing.
    ReadWriteLocked,
    Unlocking,
    Release,
    Acquire,
    SetUpBarrier,
    Barrier,
    ThreadNumber,
    /// 0 for reads, 1 for writes.
    Record(usize),
    Rename,
    Transparent,
    /// The request beside it says all there is to say.
    Companion,
    Unsupported(&'static str),
}
use Meaning::*;

const REQUESTS: &[(u64, Meaning)] = &[
    (HELGRIND, Clean),
    (HELGRIND + 259, Forget),
    (HELGRIND + 260, Forget),
    (HELGRIND + 261, Unlocking),
    (HELGRIND + 262, Companion),
    (HELGRIND + 263, Companion),
    (HELGRIND + 264, Locked),
    (HELGRIND + 270, Forget),
    (HELGRIND + 271, Forget),
    (HELGRIND + 273, ReadWriteLocked),
    (HELGRIND + 274, Unlocking),
    (HELGRIND + 276, Forget),
    (HELGRIND + 277, Forget),
    (HELGRIND + 278, Release),
    (HELGRIND + 279, Acquire),
    (HELGRIND + 280, SetUpBarrier),
    (HELGRIND + 281, Barrier),
    (HELGRIND + 282, Forget),
    (HELGRIND + 288, Unsupported("an annotation that Valgrind lacks too")),
    (HELGRIND + 289, Release),
    (HELGRIND + 290, Acquire),
    (HELGRIND + 291, Forget),
    (HELGRIND + 295, Ignore(true)),
    (HELGRIND + 296, Ignore(false)),
    (HELGRIND + 297, SetUpBarrier),
    (HELGRIND + 298, CleanBlock),
    (HELGRIND + 302, Unsupported("VALGRIND_HG_GET_ABITS")),
    (DRD, ThreadNumber),
    (DRD + 1, ThreadNumber),
    (DRD + 2, Ignore(true)),
    (DRD + 3, Ignore(false)),
    (DRD + 4, Unsupported("DRD_TRACE_VAR")),
    (DRD + 5, Companion),
    (DRD + 6, Record(0)),
    (DRD + 7, Record(1)),
    (DRD + 8, Rename),
    (DRD + 9, Unsupported("an annotation that Valgrind lacks too")),
    (DRD + 10, Forget),
    (DRD + 11, Forget),
    (DRD + 12, Companion),
    (DRD + 13, Acquire),
    (DRD + 14, Release),
    (DRD + 15, Transparent),
];
const ALLOCATED: u64 = 0x1301;
const ALLOCATED_IN_POOL: u64 = 0x1305;

impl Worker {
    pub fn annotate(&mut self, thread: &mut Thread, request: u64, [first, second, third, ..]: [u64; 5]) -> Option<u64> {
        let (detector, range) =
            (self.detector, |start: u64, size: u64| start..start.saturating_add(size.min(LONGEST_RANGE)));
        let meaning = match request {
            ALLOCATED => Clean,
            ALLOCATED_IN_POOL => return self.annotate(thread, ALLOCATED, [second, third, 0, 0, 0]),
            _ => REQUESTS.iter().find(|row| row.0 == request)?.1,
        };
        match meaning {
            Clean => detector.forget(range(first, second)),
            CleanBlock => {
                let block =
                    detector.heap.blocks.block_at(first).filter(|block| block.start == first && block.is_live());
                block.iter().for_each(|block| detector.forget(block.range()));
                return Some(block.map_or(u64::MAX, |block| block.size));
            }
            Ignore(is_ignored) => detector.history.ignore(range(first, second), is_ignored)?,
            Forget => self.discard(first),
            Locked | ReadWriteLocked => {
                let mode = if matches!(meaning, Locked) || second != 0 { Mode::Exclusive } else { Mode::Shared };
                let site = self.begin_lock(thread, first, mode, true);
                self.end_lock(thread, first, mode, StackId(site as u32));
            }
            Unlocking => _ = self.unlock(thread, first, true),
            Release => self.release(thread, first),
            Acquire => self.acquire(first),
            SetUpBarrier => self.set_up_barrier(first, second),
            Barrier => self.barrier = Some((first, self.arrive(thread, first))),
            ThreadNumber => return Some(thread.number().into()),
            Record(kind) => self.ignores[kind] = first == 0,
            Rename => self.rename(thread, first),
            Transparent => detector.with_object(first, |object| object.is_transparent = true),
            Companion => {}
            Unsupported(what) => {
                thread.process.warn_once(&format!("the program uses {what}, which has no effect"));
                return None;
            }
        }
        Some(0)
    }
}
