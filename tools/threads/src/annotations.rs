//! What the program says about its own synchronization, in the encoding of Valgrind's `helgrind.h` and `drd.h`.

use crate::worker::Worker;
use vakt_engine::Thread;
use vakt_races::Mode;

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
    /// The first argument turns the checks of reads, or of writes, on or off.
    Record {
        writes: bool,
    },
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
    (DRD + 6, Record { writes: false }),
    (DRD + 7, Record { writes: true }),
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
        let (checker, range) =
            (self.checker, |start: u64, size: u64| start..start.saturating_add(size.min(LONGEST_RANGE)));
        let meaning = match request {
            ALLOCATED => Clean,
            ALLOCATED_IN_POOL => return self.annotate(thread, ALLOCATED, [second, third, 0, 0, 0]),
            _ => REQUESTS.iter().find(|row| row.0 == request)?.1,
        };
        match meaning {
            Clean => checker.forget(range(first, second)),
            CleanBlock => {
                let block = checker.heap.blocks.block_at(first).filter(|block| block.start == first && block.is_live());
                block.iter().for_each(|block| checker.forget(block.range()));
                return Some(block.map_or(u64::MAX, |block| block.size));
            }
            Ignore(is_ignored) => self.state.ignore_memory(range(first, second), is_ignored),
            Forget => self.state.discard(first, None),
            Locked | ReadWriteLocked => {
                let mode = if matches!(meaning, Locked) || second != 0 { Mode::Exclusive } else { Mode::Shared };
                let site = self.site(thread);
                self.state.will_lock(first, mode, site);
                self.state.locked(first, mode, site, false);
            }
            Unlocking => _ = self.state.unlock(first, None, true),
            Release => self.state.release(first, None),
            Acquire => self.state.acquire(first, None),
            SetUpBarrier => self.state.initialize_barrier(first, second, None),
            Barrier => {
                let round = self.state.arrive(first, None);
                self.state.pass_when_complete(round);
            }
            ThreadNumber => return Some(thread.number().into()),
            Record { writes } if self.state.ignores(writes) != (first == 0) => self.state.ignore(writes, first == 0),
            Rename => self.rename(thread, first),
            Transparent => self.state.make_transparent(first),
            Record { .. } | Companion => {}
            Unsupported(what) => {
                thread.process.warn_once(&format!("the program uses {what}, which has no effect"));
                return None;
            }
        }
        Some(0)
    }
}
