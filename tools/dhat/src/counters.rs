//! A counter of reads and one of writes for each byte of the heap, kept up by translated code.
//!
//! An access adds one to a byte-sized counter for each of its bytes, with no search for its block. Rust empties the
//! counters when one reaches 128, and when the block is freed. Each thread has a *plane* of counters to itself, so none
//! waits for another and no count is lost. The planes lie in the shadow, for which this tool has no other use.

use std::ops::Range;
use vakt_engine::{Process, Shadow, Thread};
use vakt_ir::{
    AccessKind, Anchor, BinaryOp, Code, Comparison, HelperId, Instruction, Place, Pointer, Shape, Test, Value,
};
use vakt_profiling::heap::FREE_SLOTS;

/// The arguments are the address and size of an access after which a counter is half full.
pub const HALF_FULL: HelperId = HelperId(8);
/// The instruction's accesses must be worked out.
pub const IRREGULAR: HelperId = HelperId(9);

/// The logarithm of the heap's size. Where the kernel has few address bits, the heap starts lower and is smaller.
pub fn heap_bits(heap_start: u64) -> u64 {
    u64::from(heap_start.trailing_zeros() - 2).min(37)
}

vakt_ir::slots! {
    from FREE_SLOTS;
    TO_READS: 8;
    TO_WRITES: 8;
}
/// The slots that say how far this thread's counters of reads and of writes are from the heap.
const DISTANCES: [u16; 2] = [TO_READS, TO_WRITES];
const ONES: u64 = u64::MAX / 0xff;
const LARGEST_INLINE: u16 = 64;
const CHUNK: usize = 4096;

/// Whether an access reads, and whether it writes.
pub fn directions(kind: AccessKind) -> [bool; 2] {
    [kind != AccessKind::Write, kind != AccessKind::Read]
}

pub fn instrument(heap_start: u64, instruction: &Instruction, code: &mut Code) {
    let accesses = instruction.accesses();
    if accesses.iter().any(|it| it.shape != Shape::Plain || !it.size.is_power_of_two() || it.size > LARGEST_INLINE) {
        if accesses.iter().any(|access| may_be_in_heap(access.anchor)) {
            code.call(IRREGULAR, [Value::ZERO; 3]);
        }
        return;
    }
    for (index, access) in (0..).zip(accesses).filter(|(_, access)| may_be_in_heap(access.anchor)) {
        let address = code.address(Pointer::Access(index), 0);
        let region = code.binary(BinaryOp::ShiftRight, address, heap_bits(heap_start));
        code.when(Test::Compare(Comparison::Equal, region, (heap_start >> heap_bits(heap_start)).into()), |code| {
            for (_, distance) in directions(access.kind).into_iter().zip(DISTANCES).filter(|entry| entry.0) {
                count(code, index, distance, access.size);
            }
        });
    }
}

fn may_be_in_heap(anchor: Anchor) -> bool {
    matches!(anchor, Anchor::Unknown | Anchor::Frame(_) | Anchor::Register(..))
}

fn count(code: &mut Code, access: u8, distance: u16, size: u16) {
    let (address, distance) = (code.address(Pointer::Access(access), 0), code.load(Place::Slot(distance), 8));
    let counters = Pointer::Value(code.binary(BinaryOp::Add, distance, address));
    let width = size.min(8) as u8;
    let ones = ONES >> (64 - 8 * width);
    let step: Value = if width == 8 { code.variable(ones.into()).into() } else { ones.into() };
    let mut any = Value::ZERO;
    for offset in (0..size.into()).step_by(8) {
        let old = code.load(Place::Shadow(counters, offset), width);
        let new = code.binary(BinaryOp::Add, old, step);
        code.store(Place::Shadow(counters, offset), width, new);
        any = code.binary(BinaryOp::Or, any, new);
    }
    let tops = code.binary(BinaryOp::ShiftRight, any, 7);
    let half_full = code.binary(BinaryOp::And, tops, step);
    code.when(Test::Compare(Comparison::NotEqual, half_full, Value::ZERO), |code| {
        let address = code.address(Pointer::Access(access), 0);
        code.call(HALF_FULL, [address, u64::from(size).into(), Value::ZERO]);
    });
}

struct Plane {
    distances: [u64; 2],
    threads: usize,
}

pub struct Counters {
    process: &'static Process,
    shadow: Shadow,
    planes: Vec<Plane>,
    /// The planes from here on have never had a thread.
    used: usize,
    buffer: Box<[u8; CHUNK]>,
}

impl Counters {
    pub fn new(process: &'static Process, heap_start: u64) -> Result<Self, String> {
        /// Keeps a byte and its counters out of one set of the cache.
        const SKEW: u64 = 0x4_0440;
        /// The start of the heap, where small blocks lie side by side.
        const DENSE: Range<u64> = 4 << 20..16 << 30;
        let heap_size = 1 << heap_bits(heap_start);
        let stride = heap_size + (1 << 30);
        let starts = (1..1 << 10).map(|index| index * stride + index % 2 * SKEW);
        let starts: Vec<_> = starts.filter(|&start| process.has_shadow_for(&(start..start + stride))).collect();
        let pairs = starts.as_chunks().0.iter();
        let plane = |pair: &[u64; 2]| Plane { distances: pair.map(|start| start.wrapping_sub(heap_start)), threads: 0 };
        let planes: Vec<_> = pairs.map(plane).collect();
        if planes.is_empty() || !heap_start.is_multiple_of(heap_size) {
            return Err("cannot reserve address space for the counters".into());
        }
        starts[..2]
            .iter()
            .for_each(|start| process.shadow().expect_dense(start + DENSE.start..start + DENSE.end.min(heap_size)));
        Ok(Self { process, shadow: process.shadow(), planes, used: 0, buffer: Box::new([0; CHUNK]) })
    }

    /// Gives the thread a plane. When there are more threads than planes, some share.
    pub fn join(&mut self, thread: &mut Thread) -> usize {
        let index = (0..self.planes.len()).min_by_key(|&index| self.planes[index].threads).unwrap_or(0);
        self.planes[index].threads += 1;
        if self.planes[index].threads > 1 {
            let most = self.planes.len();
            let warning = format!(
                "more than {most} threads ran at once, so accesses to blocks that they share may be undercounted"
            );
            thread.process.warn_once(&warning);
        }
        self.used = self.used.max(index + 1);
        DISTANCES.into_iter().zip(self.planes[index].distances).for_each(|(slot, it)| thread.set_slot(slot, it));
        index
    }

    pub fn leave(&mut self, plane: usize) {
        self.planes[plane].threads -= 1;
    }

    pub fn all_planes(&self) -> Range<usize> {
        0..self.used
    }

    /// Sets the counters of these bytes to zero. Those that were not go to `take`, with the first one's address and
    /// whether they are of writes.
    #[inline]
    pub fn drain(&mut self, planes: Range<usize>, bytes: Range<u64>, mut take: impl FnMut(u64, bool, &[u8])) {
        let mut drain = |bytes: Range<u64>| {
            for plane in &self.planes[planes.clone()] {
                for (distance, are_writes) in plane.distances.into_iter().zip([false, true]) {
                    for start in bytes.clone().step_by(CHUNK) {
                        let (at, length) = (start.wrapping_add(distance), (bytes.end - start).min(CHUNK as u64));
                        if self.shadow.first_unlike(at, length, 0).is_some() {
                            let counts = &mut self.buffer[..length as usize];
                            self.shadow.read(at, counts);
                            self.shadow.fill(at, length, 0);
                            take(start, are_writes, counts);
                        }
                    }
                }
            }
        };
        if bytes.end - bytes.start > 1 << 20 {
            self.process.touched_within(bytes).into_iter().for_each(drain);
        } else {
            drain(bytes);
        }
    }
}
