//! Time as instructions. A repeated instruction counts once, and a stand-in as one.

use vakt_engine::Thread;
use vakt_ir::{BinaryOp, Block, Code, Control, Leg, Op, Place, SideExit, Value};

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

fn next_lane(lane: u16) -> u16 {
    FIRST_LANE + (lane - FIRST_LANE + 8) % (8 * LANES)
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

    /// Joins the additions of runs that follow one another, with nothing between them that reads the clock. A side exit
    /// takes back what has not run.
    pub fn improve_trace(legs: &mut [Leg]) {
        let (mut earlier, mut passed_exits, mut lane): (Option<&mut u64>, Vec<&mut SideExit>, Option<u16>) =
            Default::default();
        for Leg { block, ops, side_exits, is_entry } in legs.iter_mut() {
            let (mut index, mut side_exits) = (0, side_exits.iter_mut().peekable());
            earlier = earlier.filter(|_| !*is_entry);
            for op in ops.iter_mut() {
                match op {
                    Op::Begin(begun) => index = (*begun).into(),
                    Op::Execute => {
                        match (block.instructions[index].control, side_exits.next_if(|it| it.index == index)) {
                            (_, Some(exit)) => passed_exits.push(exit),
                            (Control::Next | Control::Jump(Some(_)) | Control::Call(Some(_)), _) => {}
                            _ => earlier = None,
                        }
                    }
                    Op::Update { place: Place::Slot(slot @ FIRST_LANE..TOLD), value: Value::Const(length), .. } => {
                        let Some(sum) = &mut earlier else {
                            *slot = lane.map_or(*slot, next_lane);
                            (lane, earlier) = (Some(*slot), Some(length));
                            passed_exits.clear();
                            continue;
                        };
                        for exit in &mut passed_exits {
                            exit.correction.get_or_insert((*slot, 0)).1 -= *length as i32;
                        }
                        **sum += std::mem::take(length);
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
            words[..LANES.into()].iter().fold(0, |sum, word| u64::from_le_bytes(*word).wrapping_add(sum)),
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
