//! The frame in which a handler finds the interrupted state, laid out as the kernel's `rt_sigframe`.

use crate::context::{Registers, VectorState};
use crate::faults::Trap;
use crate::flags::NZCV;
use crate::registers::{FP, LINK, SP, general};
use vakt_abi::SignalState;
use vakt_ir::ProgramMemory;

// Indexes of words in the frame, which begins with the `siginfo_t`.
const CONTEXT: usize = 16;
const STACK: usize = CONTEXT + 2;
const MASK: usize = CONTEXT + 5;
const FAULT_ADDRESS: usize = CONTEXT + 22;
const GENERAL: usize = FAULT_ADDRESS + 1;
const PC: usize = GENERAL + 32;
const FLAGS: usize = PC + 1;
const RECORDS: usize = FLAGS + 2;
/// A frame pointer and a return address, for a walk of the stack that knows nothing of signals.
const FRAME_RECORD: usize = RECORDS + RECORD_WORDS;
const WORDS: usize = FRAME_RECORD + 2;

pub(crate) const RECORD_WORDS: usize = 512;
/// Each record begins with its kind, and its size in the upper half of that word.
const VECTORS_RECORD: u64 = 528 << 32 | 0x4650_8001;
pub(crate) const SYNDROME_RECORD: u64 = 16 << 32 | 0x4553_5201;
const VECTORS_WORDS: usize = 66;

/// The contents of the record that begins with this word.
pub(crate) fn find_record(mut records: &[u64], wanted: u64) -> Option<&[u64]> {
    loop {
        let &head = records.first()?;
        let (record, rest) = records.split_at_checked((head >> 35) as usize).filter(|it| !it.0.is_empty())?;
        if head == wanted {
            return Some(&record[1..]);
        }
        records = rest;
    }
}

/// Where a frame that ends at `top` starts.
pub fn start(top: u64) -> Option<u64> {
    (top & !15).checked_sub(8 * WORDS as u64)
}

/// Writes a frame below `top`, and sends the thread into the handler, which will return to `restorer`.
pub fn push(
    registers: &mut Registers,
    memory: &impl ProgramMemory,
    top: u64,
    (handler, restorer): (u64, Option<u64>),
    (info, Trap([syndrome, address, _])): (&[u64; 16], Trap),
    state: SignalState,
) -> Option<()> {
    let (start, restorer, mut frame) = (start(top)?, restorer?, [0; WORDS]);
    frame[..CONTEXT].copy_from_slice(info);
    frame[STACK..MASK].copy_from_slice(&state.alternate_stack);
    frame[GENERAL..PC].copy_from_slice(&registers.general);
    (frame[MASK], frame[FAULT_ADDRESS], frame[PC], frame[FLAGS]) = (state.mask, address, registers.pc, registers.flags);
    let VectorState { registers: vectors, status, control } = &registers.vectors;
    (frame[RECORDS], frame[RECORDS + 1]) = (VECTORS_RECORD, control << 32 | status);
    for (word, &bytes) in frame[RECORDS + 2..].iter_mut().zip(vectors.as_flattened().as_chunks().0) {
        *word = u64::from_le_bytes(bytes);
    }
    if syndrome != 0 {
        frame[RECORDS + VECTORS_WORDS..][..2].copy_from_slice(&[SYNDROME_RECORD, syndrome]);
    }
    frame[FRAME_RECORD..].copy_from_slice(&[FP, LINK].map(|number| registers.get(general(number))));
    memory.store_words(start, frame)?;

    let [context, record] = [CONTEXT, FRAME_RECORD].map(|index| start + 8 * index as u64);
    let given = [(0, info[0] & 0xff), (1, start), (2, context), (FP, record), (LINK, restorer), (SP, start)];
    given.into_iter().for_each(|(number, value)| registers.set(general(number), value));
    (registers.pc, registers.exclusive[0]) = (handler, 0);
    Some(())
}

/// Takes the registers from the frame that a handler has returned from. Gives that frame's start, and the rest of it.
pub fn pop(registers: &mut Registers, memory: &impl ProgramMemory) -> Option<(u64, SignalState)> {
    let start = Some(registers.sp()).filter(|sp| sp.is_multiple_of(16))?;
    let frame: [u64; FRAME_RECORD] = memory.load_words(start)?;
    let (modes, vectors) = find_record(&frame[RECORDS..], VECTORS_RECORD)?.split_first()?;
    (registers.vectors.status, registers.vectors.control) = (modes & u64::from(u32::MAX), modes >> 32);
    for (bytes, word) in registers.vectors.registers.as_flattened_mut().as_chunks_mut().0.iter_mut().zip(vectors) {
        *bytes = word.to_le_bytes();
    }
    registers.general.copy_from_slice(&frame[GENERAL..PC]);
    (registers.pc, registers.flags, registers.exclusive[0]) = (frame[PC], frame[FLAGS] & NZCV, 0);
    let alternate_stack = [frame[STACK], frame[STACK + 1], frame[STACK + 2]];
    Some((start, SignalState { mask: frame[MASK], alternate_stack, is_stepping: false }))
}
