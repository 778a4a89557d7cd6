//! What the rules say of a scene: through `evaluate`, and through the code that `propagate` makes.

use crate::native::{FLAGS, MEMORY, State};
use crate::plain_shadow::{DECIDE, PlainShadow};
use crate::scene::{Scene, X87_ENTRIES, X87_STATUS_WORD, conditions};
use std::ops::Range;
use vakt_definedness::{Stopped, UNDEFINED_CELLS, evaluate, propagate};
use vakt_ir::{Code, Op, Place, Pointer, RegisterFile, Test, Value};
use vakt_x86_64::registers::{CONDITIONS, MACHINE, X87_STACK, X87_STATUS};

const MASK: usize = UNDEFINED_CELLS as usize;

#[derive(Clone, PartialEq)]
pub struct Shadow {
    pub slots: Vec<u8>,
    /// Only the state's memory counts.
    pub memory: State,
    pub reported: bool,
}

impl Shadow {
    pub fn before(scene: &Scene) -> Self {
        let mut shadow = Self { slots: vec![0; MASK + 8], memory: State::ZERO, reported: false };
        let mut flags = 0;
        for &(at, bits) in &scene.undefined {
            match at {
                MEMORY.. => shadow.memory.0[at] |= bits,
                X87_ENTRIES.. => shadow.slots[usize::from(X87_STACK) + (at - X87_ENTRIES) / 10] = u8::MAX,
                X87_STATUS_WORD.. => shadow.slots[usize::from(X87_STATUS) + 1] |= bits,
                FLAGS.. => flags |= u64::from(bits) << (8 * (at - FLAGS)),
                _ => shadow.slots[at] |= bits,
            }
        }
        let (value, mut flipped) = (scene.values.get(FLAGS, 2), flags);
        while flipped != 0 {
            let changes = conditions(value).into_iter().zip(conditions(value ^ flipped)).map(|(a, b)| a ^ b);
            shadow.slots[CONDITIONS.into()..].iter_mut().zip(changes).for_each(|(slot, change)| *slot |= change);
            flipped = (flipped - 1) & flags;
        }
        let cells = shadow.undefined_cells();
        shadow.slots[MASK..].copy_from_slice(&cells.to_le_bytes());
        shadow
    }

    fn undefined_cells(&self) -> u64 {
        let is_undefined = |cell: &Range<u16>| self.slots[cell.start.into()..cell.end.into()] != [0; 128][..cell.len()];
        MACHINE.cells.iter().enumerate().map(|(index, cell)| u64::from(is_undefined(cell)) << index).sum()
    }

    pub fn has_true_mask_of_cells(&self) -> bool {
        self.slots[MASK..] == self.undefined_cells().to_le_bytes()
    }

    pub fn evaluated(self, scene: &Scene) -> Self {
        let mut thread = Thread { scene, shadow: self, temporaries: Vec::new() };
        evaluate(&MACHINE, &scene.summary, &scene.flow, &mut thread);
        thread.shadow
    }

    pub fn propagated(mut self, scene: &Scene, code: &mut Code) -> Self {
        self.slots.resize(vakt_definedness::FREE_SLOTS.first().into(), 0);
        code.clear();
        code.begin(0);
        propagate(code, &MACHINE, &scene.summary, &scene.flow, &mut PlainShadow);
        let mut thread = Thread { scene, shadow: self, temporaries: vec![0; code.ops().len()] };
        let mut skipped_depth = 0;
        for &op in &code.ops()[1..] {
            match op {
                Op::If(test) if skipped_depth > 0 || !thread.holds(test) => skipped_depth += 1,
                Op::End if skipped_depth > 0 => skipped_depth -= 1,
                Op::If(_) | Op::End => {}
                _ if skipped_depth > 0 => {}
                _ => thread.perform(op),
            }
        }
        // What the rule kept for a while is no part of its result.
        thread.shadow.slots.truncate(MASK + 8);
        thread.shadow
    }
}

struct Thread<'a> {
    scene: &'a Scene,
    shadow: Shadow,
    temporaries: Vec<u64>,
}

impl Thread<'_> {
    fn value(&self, value: Value) -> u64 {
        match value {
            Value::Const(number) => number,
            Value::Temp(temporary) => self.temporaries[usize::from(temporary.0)],
        }
    }

    fn start(&self, pointer: Pointer, offset: i32) -> usize {
        let Pointer::Access(access) = pointer else { panic!("a rule reads other memory than its accesses") };
        self.scene.pieces(access.into())[0].0.start + offset as usize
    }

    fn bytes(&mut self, place: Place, size: usize) -> &mut [u8] {
        match place {
            Place::Slot(offset) => &mut self.shadow.slots[offset.into()..][..size],
            Place::Shadow(pointer, offset) => {
                let start = self.start(pointer, offset);
                &mut self.shadow.memory.0[start..][..size]
            }
            _ => panic!("a rule changes {place:?}"),
        }
    }

    fn read(&mut self, place: Place, size: u8) -> u64 {
        match place {
            Place::Memory(pointer, offset) => self.scene.values.get(self.start(pointer, offset), size.into()),
            _ => self.bytes(place, size.into()).iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    fn write(&mut self, place: Place, size: u8, word: u64) {
        self.bytes(place, size.into()).copy_from_slice(&word.to_le_bytes()[..size.into()]);
    }

    fn holds(&mut self, test: Test) -> bool {
        match test {
            Test::Compare(comparison, a, b) => comparison.holds(self.value(a), self.value(b)),
            Test::Differs { place, size, byte } => self.bytes(place, size.into()).iter().any(|&it| it != byte),
            _ => panic!("a rule uses {test:?}"),
        }
    }

    fn perform(&mut self, op: Op) {
        let (to, result) = match op {
            Op::Assign { to, value } => (to, self.value(value)),
            Op::Load { to, place, size } => (to, self.read(place, size)),
            Op::Register { to, offset, size } => {
                let mut bytes = [0; 8];
                self.scene.values.read(offset, &mut bytes[..size.into()]);
                (to, u64::from_le_bytes(bytes))
            }
            Op::Unary { to, op, a } => (to, op.apply(self.value(a))),
            Op::Binary { to, op, a, b } => (to, op.apply(self.value(a), self.value(b))),
            Op::Select { to, condition, a, b } => (to, self.value(if self.value(condition) != 0 { a } else { b })),
            Op::Store { place, size, value } => return self.write(place, size, self.value(value)),
            Op::Update { place, size, op, value } => {
                let old = self.read(place, size);
                return self.write(place, size, op.apply(old, self.value(value)));
            }
            Op::Fill { place, size, byte } => return self.bytes(place, size.into()).fill(byte),
            Op::Call { helper: DECIDE, arguments, .. } => return self.shadow.reported |= self.value(arguments[0]) != 0,
            Op::Call { .. } => return evaluate(&MACHINE, &self.scene.summary, &self.scene.flow, self),
            _ => panic!("a rule uses {op:?}"),
        };
        self.temporaries[usize::from(to.0)] = result;
    }
}

impl Stopped for Thread<'_> {
    fn registers(&self) -> &dyn RegisterFile {
        &self.scene.values
    }

    fn slots(&mut self) -> &mut [u8] {
        &mut self.shadow.slots
    }

    fn load(&mut self, access: u8, value: &mut [u8], shadow: &mut [u8]) {
        for (bytes, offset) in self.scene.pieces(access.into()) {
            value[offset..][..bytes.len()].copy_from_slice(&self.scene.values.0[bytes.clone()]);
            shadow[offset..][..bytes.len()].copy_from_slice(&self.shadow.memory.0[bytes]);
        }
    }

    fn store(&mut self, access: u8, shadow: &[u8]) {
        for (bytes, offset) in self.scene.pieces(access.into()) {
            self.shadow.memory.0[bytes.clone()].copy_from_slice(&shadow[offset..][..bytes.len()]);
        }
    }

    fn decide(&mut self) {
        self.shadow.reported = true;
    }
}
