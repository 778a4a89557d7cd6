//! Time as instructions. A repeated instruction counts once, and a stand-in as one.

use vakt_engine::Thread;
use vakt_ir::{BinaryOp, Block, Code, Control, Leg, Op, Place, Value};

/// An addition to memory waits for the one before it to the same place, so neighbours add to different ones.
const LANES: u16 = 8;

vakt_ir::slots! {
    from crate::irregular::FREE_SLOTS;
    FIRST_LANE: 8 * LANES;
    /// The time that the thread has last been told. It follows the lanes.
    TOLD: 8;
    /// The tool's own.
    pub leaving FREE_SLOTS;
}

pub struct Clock;

impl Clock {
    /// Adds what the instruction with this index needs.
    pub fn instrument(block: &Block, code: &mut Code, index: usize) {
        if index == 0 || block.instructions[index - 1].control != Control::Next {
            let rest = &block.instructions[index..];
            let length = rest.iter().position(|it| it.control != Control::Next).map_or(rest.len(), |last| last + 1);
            let lane = (rest[0].pc.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16 % LANES;
            code.update(Place::Slot(FIRST_LANE + 8 * lane), 8, BinaryOp::Add, length as u64);
        }
    }

    /// Joins the additions of runs that always follow one another, with nothing between them that reads the clock.
    pub fn improve_trace(legs: &mut [Leg]) {
        let mut earlier: Option<&mut u64> = None;
        for Leg { block, ops, is_entry } in legs.iter_mut() {
            let mut index = 0;
            earlier = earlier.filter(|_| !*is_entry);
            for op in ops.iter_mut() {
                match op {
                    Op::Begin(begun) => index = (*begun).into(),
                    Op::Execute => {
                        let control = block.instructions[index].control;
                        let is_sure =
                            matches!(control, Control::Next | Control::Jump(Some(_)) | Control::Call(Some(_)));
                        earlier = earlier.filter(|_| is_sure);
                    }
                    Op::Update { place: Place::Slot(FIRST_LANE..TOLD), value: Value::Const(length), .. } => {
                        match &mut earlier {
                            Some(sum) => **sum += std::mem::take(length),
                            None => earlier = Some(length),
                        }
                    }
                    _ => earlier = None,
                }
            }
        }
        legs.iter_mut().for_each(|leg| {
            leg.ops.retain(|op| !matches!(op, Op::Update { op: BinaryOp::Add, value: Value::Const(0), .. }))
        });
    }

    #[inline]
    fn read(slots: &[u8]) -> (u64, u64) {
        let (words, _) = slots[FIRST_LANE.into()..FREE_SLOTS.first().into()].as_chunks();
        (
            words[..LANES.into()].iter().map(|word| u64::from_le_bytes(*word)).sum(),
            u64::from_le_bytes(words[LANES as usize]),
        )
    }

    /// The thread's instructions since it last asked.
    #[inline]
    pub fn elapsed(thread: &mut Thread) -> u64 {
        let (now, told) = Self::read(thread.slots());
        thread.set_slot(TOLD, now);
        now - told
    }

    /// The same for all threads, at the end.
    pub fn elapsed_in_all(thread: &Thread) -> u64 {
        thread
            .process
            .snapshots()
            .iter()
            .map(|snapshot| Self::read(&*snapshot.slots))
            .map(|(now, told)| now - told)
            .sum()
    }
}
