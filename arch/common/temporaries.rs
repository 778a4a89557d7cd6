//! How long each of a tool's temporaries lives, and which register holds it.

use super::Emitter;
use super::allocator::Allocator;
use vakt_ir::{Op, Place, Temp, Value};

pub const NO_HOST: u8 = u8::MAX;

/// The registers of a set, lowest first.
pub fn members(set: impl Into<u32>) -> impl Iterator<Item = u8> {
    let mut set = set.into();
    std::iter::from_fn(move || {
        let register = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(register)
    })
}

impl Allocator {
    /// Frees what the operation at `position` was the last to need.
    #[inline]
    pub fn release(&mut self, position: usize, last_uses: &[u32]) {
        self.unpin_all();
        for register in members(self.busy) {
            if last_uses[usize::from(self.holders[usize::from(register)])] as usize <= position {
                self.busy &= !(1 << register);
            }
        }
    }
}

impl Emitter<'_> {
    /// For the instruction that begins here. Most have none, so they are planned only when the first is met.
    pub(super) fn forget_temporaries(&mut self) {
        self.out.last_uses.clear();
        self.registers.busy = 0;
    }

    /// Finds the last use of each temporary, from the current operation to the next instruction.
    pub(super) fn plan_temporaries(&mut self) {
        let last_uses = &mut self.out.last_uses;
        if !last_uses.is_empty() {
            return;
        }
        for (position, op) in self.ops.iter().enumerate().skip(self.position) {
            if matches!(op, Op::Begin(_)) {
                break;
            }
            op.for_each_temp(|temp| {
                let temp = usize::from(temp.0);
                if temp >= last_uses.len() {
                    last_uses.resize(temp + 1, 0);
                }
                last_uses[temp] = position as u32;
            });
        }
        self.out.hosts.clear();
        self.out.hosts.resize(last_uses.len(), NO_HOST);
    }

    pub(super) fn dies_here(&self, temp: Temp) -> bool {
        self.out.last_uses[usize::from(temp.0)] as usize <= self.position
    }

    pub(super) fn host(&self, temp: Temp) -> u8 {
        self.out.hosts[usize::from(temp.0)]
    }

    pub(super) fn move_into(&mut self, register: u8, value: Value) {
        match value {
            Value::Temp(temp) => {
                let from = self.host(temp);
                self.code().copy(register, from);
            }
            Value::Const(constant) => self.code().constant(register, constant),
        }
    }

    /// Comes straight before a host instruction that touches `place`.
    pub(super) fn may_fault(&mut self, place: Place) {
        if matches!(place, Place::Memory(..) | Place::Shadow(..)) {
            self.mark(false);
        }
    }
}
