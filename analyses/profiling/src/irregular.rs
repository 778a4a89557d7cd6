//! Block copies, fills, gathers and scatters, which Rust measures just before they run.

use vakt_engine::Thread;
use vakt_ir::{Code, Piece, Place, Shape, Value};

vakt_ir::slots! {
    from vakt_ir::Slots::ALL;
    /// 1 from the measuring until the instruction has finished.
    RUNNING: 8;
    pub(crate) leaving FREE_SLOTS;
}

/// What the instruction that is about to run will do.
#[derive(Default)]
pub struct Irregular {
    /// How many elements a repeated instruction moves.
    pub(crate) rounds: Option<u64>,
    /// With the index of the access that each belongs to.
    pub(crate) pieces: Vec<(usize, Piece)>,
    /// The instructions that were counted whole and then interrupted, each with the rounds that it had left.
    interrupted: Vec<(u64, Option<u64>)>,
}

impl Irregular {
    pub fn instrument(code: &mut Code, segment: u32, instruction: usize) {
        code.begin(instruction);
        code.call(crate::IRREGULAR, [u64::from(segment).into(), Value::ZERO, Value::ZERO]);
        code.execute();
        code.store(Place::Slot(RUNNING), 8, 0);
    }

    /// As in Valgrind, each round counts, and so does the last look at the counter.
    pub fn instructions(&self) -> u64 {
        self.rounds.unwrap_or(0) + 1
    }

    /// Says whether it is still to be counted.
    pub fn measure(&mut self, thread: &mut Thread) -> bool {
        self.look(thread);
        thread.set_slot(RUNNING, 1);
        let resumed = self.interrupted.iter().position(|&it| it == (thread.pc(), self.rounds));
        resumed.map(|at| self.interrupted.remove(at)).is_none()
    }

    pub fn cut_short(&mut self, thread: &mut Thread) {
        const MOST_KEPT: usize = 16;
        if thread.slot(RUNNING) != 0 {
            thread.set_slot(RUNNING, 0);
            self.look(thread);
            self.interrupted.truncate(MOST_KEPT);
            self.interrupted.insert(0, (thread.pc(), self.rounds));
        }
    }

    fn look(&mut self, thread: &mut Thread) {
        /// A copy this long will fault, after as much as is mapped.
        const ABSURD: u64 = 1 << 32;
        self.pieces.clear();
        self.rounds = None;
        let Some(described) = thread.instruction_at(thread.pc()) else { return };
        for (index, access) in described.instruction.accesses().iter().enumerate() {
            described.for_each_piece(index, thread, &mut |mut piece| {
                if piece.size >= ABSURD {
                    let mapped = thread.process.mapping_at(piece.address).map_or(0, |it| it.range.end - piece.address);
                    piece.size = piece.size.min(mapped);
                }
                self.pieces.push((index, piece));
            });
            if access.shape == Shape::Repeated {
                self.rounds = Some(self.pieces.iter().map(|it| it.1.size / u64::from(access.size)).min().unwrap_or(0));
            }
        }
    }
}
