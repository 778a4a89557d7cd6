//! Applies the rules to the numbers in a stopped thread.

use crate::interpret::{Inputs, Interpreter, Words, words_of};
use crate::word::{Bits, ones};
use crate::{Stopped, UNDEFINED_CELLS, cell_range, is_stack_pointer};
use vakt_ir::flow::{Effect, Flow, Id};
use vakt_ir::{Access, AccessKind, Cells, Instruction, Machine, Shape};

/// The most that one register holds, and that a scattered access loads or stores.
const VECTOR: usize = 64;
/// No access is larger.
const STATE_AREA: usize = 512;

/// Does at once what the code from [`crate::propagate`] would do.
pub fn evaluate(machine: &Machine, instruction: &Instruction, flow: &Flow, thread: &mut dyn Stopped) {
    if instruction.accesses().iter().all(|access| usize::from(access.size) <= VECTOR) {
        evaluate_within::<VECTOR>(machine, instruction, flow, thread);
    } else {
        evaluate_within::<STATE_AREA>(machine, instruction, flow, thread);
    }
}

fn extent(access: &Access) -> usize {
    if access.shape == Shape::Scattered { VECTOR } else { access.size.into() }
}

fn evaluate_within<const N: usize>(
    machine: &Machine,
    instruction: &Instruction,
    flow: &Flow,
    thread: &mut dyn Stopped,
) {
    let accesses = || (0..).zip(instruction.accesses()).filter(|(_, access)| access.shape != Shape::Repeated);
    let mut loaded = [[[0; N]; 2]; 2];
    for (index, access) in accesses().filter(|(_, access)| access.kind != AccessKind::Write) {
        let [value, shadow] = &mut loaded[usize::from(index)];
        // If the mask is undefined, so is all that it might have let through.
        if access.shape != Shape::Plain {
            shadow.fill(u8::MAX);
        }
        thread.load(index, &mut value[..extent(access)], &mut shadow[..extent(access)]);
    }
    let mut results = Interpreter::new(flow);
    let loaded = loaded.each_ref().map(|access| access.each_ref().map(|bytes| &bytes[..]));
    let complete = results.run(&mut State { machine, thread, loaded });
    debug_assert!(complete.is_ok());

    let undefined = |value: Id| results.undefined_in(value, 0, flow.size(value)) != 0;
    let reported = flow.effects().iter().any(|effect| matches!(*effect, Effect::Decide(value) if undefined(value)));
    if reported {
        thread.decide();
    }
    let mut stored = [[0; N]; 2];
    let slots = thread.slots();
    for effect in flow.effects() {
        let (bytes, value) = match *effect {
            Effect::Put { offset, value } if !is_stack_pointer(machine, offset) => (&mut slots[offset.into()..], value),
            Effect::Store { access, offset, value } => (&mut stored[usize::from(access)][offset.into()..], value),
            _ => continue,
        };
        for (at, size) in words_of(flow.size(value)) {
            let (shadow, bytes) = (results.word(value, at).shadow.to_le_bytes(), &mut bytes[at.into()..]);
            match size {
                8 => bytes[..8].copy_from_slice(&shadow),
                _ => bytes.iter_mut().zip(&shadow[..size.into()]).for_each(|(byte, shadow)| *byte = *shadow),
            }
        }
    }
    let changed = if reported { instruction.reads | instruction.writes } else { instruction.writes };
    refresh_cells(machine, slots, changed, reported);
    for (index, access) in accesses().filter(|(_, access)| access.kind != AccessKind::Read) {
        thread.store(index, &stored[usize::from(index)][..extent(access)]);
    }
}

/// Brings the mask of undefined cells up to date, after making these cells defined if `define`.
fn refresh_cells(machine: &Machine, slots: &mut [u8], cells: Cells, define: bool) {
    let mask_at = usize::from(UNDEFINED_CELLS);
    let mut mask = word_at(slots, mask_at, 8) & !cells.0;
    for index in cells.indexes() {
        let range = cell_range(machine, index);
        let bytes = &mut slots[range.start.into()..range.end.into()];
        if define {
            bytes.fill(0);
        }
        let any = bytes.as_chunks().0.iter().fold(0, |any, word| any | u64::from_le_bytes(*word));
        mask |= u64::from(any != 0) << index;
    }
    slots[mask_at..mask_at + 8].copy_from_slice(&mask.to_le_bytes());
}

/// Reads a whole word, of which `size` bytes count.
#[inline(always)]
fn word_at(bytes: &[u8], offset: usize, size: u8) -> u64 {
    u64::from_le_bytes(*bytes[offset..].first_chunk().expect("buffers are whole words")) & ones(size)
}

#[inline(always)]
pub fn push_words(values: &[u8], shadows: &[u8], size: u8, into: &mut Words<u64>) {
    for (at, size) in words_of(size) {
        into.push(Bits { value: word_at(values, at.into(), size), shadow: word_at(shadows, at.into(), size) });
    }
}

struct State<'a> {
    machine: &'a Machine,
    thread: &'a mut dyn Stopped,
    /// The value and the shadow of each access.
    loaded: [[&'a [u8]; 2]; 2],
}

impl Inputs<u64> for State<'_> {
    #[inline(always)]
    fn register(&mut self, offset: u16, size: u8, valued: bool, into: &mut Words<u64>) {
        let mut value = [0; VECTOR];
        if valued {
            self.thread.registers().read(offset, &mut value[..size.into()]);
        }
        let defined = is_stack_pointer(self.machine, offset);
        push_words(&value, if defined { &[0; 8] } else { &self.thread.slots()[offset.into()..] }, size, into);
    }

    fn condition(&mut self, offset: u16, valued: bool) -> Bits<u64> {
        let mut value = [0];
        if valued {
            self.thread.registers().read(offset, &mut value);
        }
        Bits { value: value[0].into(), shadow: (self.thread.slots()[usize::from(offset)] & 1).into() }
    }

    #[inline(always)]
    fn memory(&mut self, access: u8, offset: u16, size: u8, _valued: bool, into: &mut Words<u64>) {
        let [value, shadow] = self.loaded[usize::from(access)];
        push_words(&value[offset.into()..], &shadow[offset.into()..], size, into);
    }
}
