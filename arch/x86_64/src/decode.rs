//! Decodes one instruction into its neutral summary and the details that only the back end needs.

use crate::marker::Marker;
use crate::registers::{RBP, RCX, RDI, RSI, RSP, general_number};
use crate::usage::{Remembered, Usage, restores_state, saves_state};
use iced_x86::{
    Code, DecoderError, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register,
    RflagsBits,
};
use vakt_ir::{Access, AccessKind, Anchor, Cells, Control, Instruction, Shape, StackChange, Sum};

/// The six arithmetic flags, as `RflagsBits`.
pub const ALL_FLAGS: u8 =
    (RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF) as u8;

/// The x87 and SSE part of a state-saving area. The parts after it vary, and only the processor reads them.
const LEGACY_STATE_SIZE: u16 = 416;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Segment {
    #[default]
    Flat,
    Fs,
    Gs,
}

/// `segment + base + index * scale + displacement`. An operand relative to `rip` has only a displacement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    pub segment: Segment,
    pub base: Option<u8>,
    pub index: Option<u8>,
    pub scale: u8,
    pub displacement: i64,
    /// Whether the sum is cut to 32 bits before the segment is added.
    pub narrow: bool,
}

impl Operand {
    pub fn at(base: u8, displacement: i64) -> Self {
        Self { base: Some(base), scale: 1, displacement, ..Self::default() }
    }

    /// The instruction's written memory operand. An index that is a vector or `al` is left out.
    pub fn explicit(instruction: &iced_x86::Instruction) -> Self {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let narrow = base.is_gpr32() || index.is_gpr32();
        let displacement = instruction.memory_displacement64() as i64;
        Self {
            segment: segment_of(instruction),
            base: general_number(base),
            index: general_number(index).filter(|_| !index.is_gpr8()),
            scale: instruction.memory_index_scale() as u8,
            displacement: if narrow { i64::from(displacement as i32) } else { displacement },
            narrow,
        }
    }

    fn anchor(&self) -> Anchor {
        match (self.segment, self.base, self.index, self.narrow) {
            (Segment::Flat, None, None, false) => Anchor::Fixed(self.displacement as u64),
            (Segment::Flat, Some(RSP), None, false) => Anchor::Stack(self.displacement as i32),
            (Segment::Flat, Some(RBP), None, false) => Anchor::Frame(self.displacement as i32),
            (Segment::Flat, Some(base), None, false) => Anchor::Register(base, self.displacement as i32),
            (Segment::Flat, Some(RSP), _, false) => Anchor::StackIndexed,
            (Segment::Fs, None, None, false) => Anchor::ThreadLocal(self.displacement as i32),
            _ => Anchor::Unknown,
        }
    }
}

fn segment_of(instruction: &iced_x86::Instruction) -> Segment {
    match instruction.segment_prefix() {
        Register::FS => Segment::Fs,
        Register::GS => Segment::Gs,
        _ => Segment::Flat,
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Decoded {
    pub instruction: iced_x86::Instruction,
    /// The address of each access in the summary: the written operand first, then the stack; for string
    /// instructions, the one at `rsi` before the one at `rdi`.
    pub operands: [Operand; 2],
    /// General registers whose old value matters, one bit each.
    pub general_read: u16,
    pub general_written: u16,
    pub flags_read: u8,
    /// The flags that are certain to be overwritten.
    pub flags_killed: u8,
    /// The flags that something may read after this instruction.
    pub flags_live_after: u8,
    /// Where the displacement of a `rip`-relative operand lies in the instruction's bytes, or 0.
    pub relative_at: u8,
    /// A copy of its bytes does all that it does, and goes on to the next instruction.
    pub is_copied: bool,
    pub uses_avx512: bool,
}

impl Decoded {
    /// False for bytes that mean nothing, and for the instructions that exist in order to be refused.
    pub fn is_valid(&self) -> bool {
        self.instruction.flow_control() != FlowControl::Exception
    }

    /// The same for all forms of one instruction, whatever their registers and addresses.
    pub fn operation(&self) -> u64 {
        let last = self.instruction.op_count().checked_sub(1);
        let immediate = last.and_then(|last| self.instruction.try_immediate(last).ok()).unwrap_or(0);
        immediate << 16 | self.instruction.mnemonic() as u64
    }

    pub fn flags_live_before(&self) -> u8 {
        self.flags_live_after & !self.flags_killed | self.flags_read
    }

    /// A repeated string instruction that is run one element at a time: each round is a branch to itself.
    pub fn is_stepped_repeat(&self) -> bool {
        is_stepped_repeat(&self.instruction)
    }
}

fn is_stepped_repeat(instruction: &iced_x86::Instruction) -> bool {
    is_repeated(instruction) && !is_block_operation(instruction)
}

fn is_repeated(instruction: &iced_x86::Instruction) -> bool {
    (instruction.has_rep_prefix() || instruction.has_repne_prefix()) && instruction.is_string_instruction()
}

fn is_block_operation(instruction: &iced_x86::Instruction) -> bool {
    matches!(instruction.op0_kind(), OpKind::MemoryESRDI | OpKind::MemoryESEDI)
}

/// The flags that an instruction reads, and those that it is certain to overwrite.
#[inline]
pub fn flag_use(instruction: &iced_x86::Instruction) -> (u8, u8) {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd, Syscall};
    let read = instruction.rflags_read() as u8 & ALL_FLAGS;
    // Flags that the manual leaves undefined are often left alone in fact, but no program may rely on that.
    let modified = instruction.rflags_modified() as u8 & ALL_FLAGS;
    let count_may_be_zero = match instruction.mnemonic() {
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr => instruction.op1_kind() == OpKind::Register,
        Shld | Shrd => instruction.op2_kind() == OpKind::Register,
        Syscall => return (0, 0),
        _ => modified != 0 && is_repeated(instruction),
    };
    (read, if count_may_be_zero { 0 } else { modified })
}

/// The instruction runs past the bytes that may be executed.
#[derive(Debug, PartialEq, Eq)]
pub struct Truncated;

pub struct Decoder {
    info: InstructionInfoFactory,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { info: InstructionInfoFactory::new() }
    }
}

pub fn reader(bytes: &[u8], pc: u64) -> iced_x86::Decoder<'_> {
    iced_x86::Decoder::with_ip(64, bytes, pc, DecoderOptions::NONE)
}

impl Decoder {
    /// Decodes the instruction at the start of `bytes`, taking all flags to be live after it.
    pub fn decode(&mut self, bytes: &[u8], pc: u64) -> Result<(Decoded, Instruction), Truncated> {
        self.next(&mut reader(bytes, pc), bytes)
    }

    /// Decodes the next instruction of `reader`, which reads `bytes`.
    pub fn next(&mut self, reader: &mut iced_x86::Decoder, bytes: &[u8]) -> Result<(Decoded, Instruction), Truncated> {
        let (mut decoded, mut summary) = Default::default();
        self.next_into(reader, bytes, None, &mut decoded, &mut summary).map(|()| (decoded, summary))
    }

    /// The same into two values that may hold anything. Copying them just after they are written would stall.
    #[inline]
    pub(crate) fn next_into(
        &mut self,
        reader: &mut iced_x86::Decoder,
        bytes: &[u8],
        remembered: Option<&mut Remembered>,
        decoded: &mut Decoded,
        summary: &mut Instruction,
    ) -> Result<(), Truncated> {
        let rest = &bytes[reader.position()..];
        reader.decode_out(&mut decoded.instruction);
        let instruction = &decoded.instruction;
        summary.reset(instruction.ip(), instruction.len() as u8);
        (decoded.flags_live_after, decoded.relative_at) = (ALL_FLAGS, 0);
        if reader.last_error() == DecoderError::NoMoreBytes {
            return Err(Truncated);
        }
        if instruction.code() == Code::Rol_rm64_imm8
            && let Some(marker) = Marker::at_start_of(rest)
        {
            *decoded = Decoded { instruction: *instruction, flags_live_after: ALL_FLAGS, ..Decoded::default() };
            summary.length = Marker::LENGTH as u8;
            summary.control = Control::ClientRequest;
            summary.writes = marker.answer().map_or(Cells::NONE, |register| Cells::one(register.into()));
            return Ok(());
        }
        if instruction.is_ip_rel_memory_operand() {
            decoded.relative_at = reader.get_constant_offsets(instruction).displacement_offset() as u8;
        }
        let usage = match remembered {
            Some(remembered) => remembered.usage(instruction, &mut self.info),
            None => Usage::of(instruction, &mut self.info),
        };
        let others = !Cells::one(RSP.into());
        (summary.reads, summary.writes, summary.vector) =
            (usage.reads & others, usage.writes & others, usage.is(Usage::VECTOR));
        summary.ignores_stack_pointer = usage.reads.0 & 1 << RSP == 0;
        (decoded.general_read, decoded.general_written) = (usage.general_read, usage.writes.0 as u16);
        (decoded.flags_read, decoded.flags_killed) = (usage.flags_read, usage.flags_killed);
        (decoded.is_copied, decoded.uses_avx512) = (usage.is(Usage::GOES_ON | Usage::MOVABLE), usage.is(Usage::AVX512));
        if !usage.is(Usage::GOES_ON) {
            summary.control = control(&decoded.instruction);
        }
        if usage.is(Usage::MAY_ACCESS) {
            add_accesses(decoded, summary, usage.memory);
            summary.stack = stack_change(decoded);
        }
        if usage.is(Usage::ATOMIC) {
            (summary.atomic, summary.order) = (true, vakt_ir::Order::SequentiallyConsistent);
        }
        Ok(())
    }
}

/// Notes which of the steps of decoding and copying an instruction can be spared.
pub(crate) fn classify(instruction: &iced_x86::Instruction, usage: &mut Usage) {
    use Mnemonic::{Endbr64, Maskmovdqu, Maskmovq, Nop, Rdfsbase, Rdgsbase, Vmaskmovdqu, Wrfsbase, Wrgsbase};
    let (control, mnemonic) = (control(instruction), instruction.mnemonic());
    let may_access = control != Control::Engine
        && (usage.memory.is_some()
            || usage.writes.0 & 1 << RSP != 0
            || instruction.is_string_instruction()
            || matches!(mnemonic, Maskmovq | Maskmovdqu | Vmaskmovdqu));
    let is_movable = segment_of(instruction) == Segment::Flat
        && !instruction.is_ip_rel_memory_operand()
        && !instruction.is_string_instruction()
        && !is_prefetch(instruction)
        && !matches!(mnemonic, Nop | Endbr64 | Rdfsbase | Rdgsbase | Wrfsbase | Wrgsbase);
    usage.note(Usage::GOES_ON, control == Control::Next);
    usage.note(Usage::MAY_ACCESS, may_access);
    usage.note(Usage::MOVABLE, is_movable);
}

pub(crate) fn is_prefetch(instruction: &iced_x86::Instruction) -> bool {
    use Mnemonic::{Prefetchnta, Prefetcht0, Prefetcht1, Prefetcht2, Prefetchw};
    matches!(instruction.mnemonic(), Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw)
}

#[inline(always)]
fn control(instruction: &iced_x86::Instruction) -> Control {
    let target = instruction.near_branch_target();
    match (instruction.flow_control(), instruction.code()) {
        _ if is_unsupported(instruction) => Control::Engine,
        (_, Code::Cpuid | Code::Int3 | Code::Int1) => Control::Engine,
        (_, Code::Int_imm8) if instruction.immediate8() == 3 => Control::Engine,
        (_, Code::Syscall) => Control::Syscall,
        (_, Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Xbegin_rel32) => Control::Jump(Some(target)),
        (_, Code::Jmp_rm64) => Control::Jump(None),
        (_, Code::Call_rel32_64) => Control::Call(Some(target)),
        (_, Code::Call_rm64) => Control::Call(None),
        (_, Code::Retnq | Code::Retnq_imm16) => Control::Return,
        (FlowControl::ConditionalBranch, _) => Control::Branch(target),
        _ if is_stepped_repeat(instruction) => Control::Branch(instruction.ip()),
        (FlowControl::Next | FlowControl::Interrupt | FlowControl::XbeginXabortXend, _) => Control::Next,
        _ => Control::Engine,
    }
}

/// Instructions that would take the engine's two segments away, or cannot be rewritten to do without them.
fn is_unsupported(instruction: &iced_x86::Instruction) -> bool {
    use Mnemonic::{Lfs, Lgs, Mov, Pop};
    match instruction.mnemonic() {
        Mov | Pop if instruction.op0_kind() == OpKind::Register => {
            matches!(instruction.op0_register(), Register::FS | Register::GS)
        }
        Lfs | Lgs => true,
        _ => instruction.is_string_instruction() && segment_of(instruction) != Segment::Flat,
    }
}

fn add_accesses(decoded: &mut Decoded, summary: &mut Instruction, explicit: Option<AccessKind>) {
    use AccessKind::{Read, Write};
    let Decoded { instruction, operands, .. } = decoded;
    let repeated = is_repeated(instruction) && is_block_operation(instruction);
    let mut add = |operand: Operand, kind: AccessKind, shape: Shape, size: u16| {
        let registers = [operand.base, operand.index, repeated.then_some(RCX)].into_iter().flatten();
        let address_cells = Cells(registers.filter(|&number| number != RSP).fold(0, |set, number| set | 1 << number));
        let anchor = if matches!(shape, Shape::Plain | Shape::Masked) { operand.anchor() } else { Anchor::Unknown };
        operands[summary.accesses().len()] = operand;
        let scaled_cells = operand.index.filter(|_| operand.scale > 1).map_or(Cells::NONE, |it| Cells::one(it.into()));
        let displacement = operand.displacement;
        let is_sum = operand.segment == Segment::Flat && !operand.narrow && shape == Shape::Plain;
        let sum = operand.index.filter(|_| is_sum).map(|index| Sum { base: operand.base, index, scale: operand.scale });
        summary.add_access(Access { kind, shape, size, anchor, address_cells, scaled_cells, displacement, sum });
    };
    let size = instruction.memory_size().size() as u16;
    let step = instruction.stack_pointer_increment();

    if let Some(kind) = explicit.filter(|_| !is_cache_control(instruction)) {
        let mut operand = Operand::explicit(instruction);
        if instruction.mnemonic() == Mnemonic::Pop && operand.base == Some(RSP) {
            operand.displacement += i64::from(step);
        }
        let size = if saves_state(instruction) || restores_state(instruction) { LEGACY_STATE_SIZE } else { size };
        if size != 0 {
            add(operand, kind, shape(instruction), size);
        }
    }
    match instruction.mnemonic() {
        Mnemonic::Leave => add(Operand::at(RBP, 0), Read, Shape::Plain, 8),
        Mnemonic::Enter => add(Operand::at(RSP, -8), Write, Shape::Plain, 8),
        Mnemonic::Ret => add(Operand::at(RSP, 0), Read, Shape::Plain, 8),
        Mnemonic::Maskmovq | Mnemonic::Maskmovdqu | Mnemonic::Vmaskmovdqu => {
            add(Operand::at(RDI, 0), Write, Shape::Masked, size);
        }
        _ if step < 0 => add(Operand::at(RSP, step.into()), Write, Shape::Plain, -step as u16),
        _ if step > 0 => add(Operand::at(RSP, 0), Read, Shape::Plain, step as u16),
        _ if instruction.is_string_instruction() => {
            let shape = if repeated { Shape::Repeated } else { Shape::Plain };
            let has = |kind: OpKind| instruction.op_kinds().any(|other| other == kind);
            let narrow = has(OpKind::MemorySegESI) || has(OpKind::MemoryESEDI);
            if has(OpKind::MemorySegRSI) || has(OpKind::MemorySegESI) {
                add(Operand { narrow, ..Operand::at(RSI, 0) }, Read, shape, size);
            }
            if has(OpKind::MemoryESRDI) || has(OpKind::MemoryESEDI) {
                let kind = if is_block_operation(instruction) { Write } else { Read };
                add(Operand { narrow, ..Operand::at(RDI, 0) }, kind, shape, size);
            }
        }
        _ => {}
    }
}

fn is_cache_control(instruction: &iced_x86::Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Clflush | Mnemonic::Clflushopt | Mnemonic::Clwb)
}

fn shape(instruction: &iced_x86::Instruction) -> Shape {
    use Mnemonic::{Bt, Btc, Btr, Bts, Vmaskmovpd, Vmaskmovps, Vpmaskmovd, Vpmaskmovq, Xlatb};
    match instruction.mnemonic() {
        Bt | Btc | Btr | Bts if instruction.op1_kind() == OpKind::Register => Shape::Scattered,
        Xlatb => Shape::Scattered,
        Vmaskmovpd | Vmaskmovps | Vpmaskmovd | Vpmaskmovq => Shape::Masked,
        _ if instruction.encoding() == EncodingKind::Legacy => Shape::Plain,
        _ if instruction.is_vsib() => Shape::Scattered,
        _ if instruction.has_op_mask() => Shape::Masked,
        _ => Shape::Plain,
    }
}

fn stack_change(decoded: &Decoded) -> StackChange {
    use Mnemonic::{Add, And, Lea, Leave, Mov, Pop, Sub};
    let instruction = &decoded.instruction;
    if decoded.general_written & 1 << RSP == 0 {
        return StackChange::None;
    }
    let operand = Operand::explicit(instruction);
    let immediate = instruction.try_immediate(1).ok().filter(|_| instruction.op0_register() == Register::RSP);
    match (instruction.mnemonic(), immediate) {
        (Leave, _) => StackChange::ToFrame(8),
        (Pop, _) if instruction.op0_register() == Register::RSP => StackChange::Replaced,
        _ if instruction.stack_pointer_increment() != 0 => StackChange::By(instruction.stack_pointer_increment()),
        (Add, Some(bytes)) => StackChange::By(bytes as i32),
        (Sub, Some(bytes)) => StackChange::By((bytes as i32).wrapping_neg()),
        (Add | Sub | And, _) => StackChange::Adjusted,
        (Mov, _) if instruction.op1_register() == Register::RBP => StackChange::ToFrame(0),
        (Lea, _) => match operand.anchor() {
            Anchor::Stack(bytes) => StackChange::By(bytes),
            Anchor::Frame(bytes) => StackChange::ToFrame(bytes),
            _ => StackChange::Replaced,
        },
        _ => StackChange::Replaced,
    }
}
