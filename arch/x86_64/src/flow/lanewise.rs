//! Vector arithmetic, in which each lane of the result comes from the same lane of each source.

use super::Describer;
use super::operands::operand_type;
use iced_x86::{CpuidFeature, Instruction, InstructionInfoFactory, MemorySize, OpAccess};
use vakt_ir::flow::Binary::{self, And, RotateLeft, ShiftLeft, ShiftRight, ShiftRightSigned};
use vakt_ir::flow::{Flow, Id, Relation, Unary};

/// Unless a rule gives the size of a lane, it is that of the elements of the operand that may be in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Exact(Binary),
    AndNot,
    Logic,
    /// All lanes move by one count, in the immediate or at the bottom of a register.
    Shift(Binary, u8),
    /// By the immediate, or by a count for each lane.
    Rotate(Binary),
    Funnel(Binary),
    Count(Unary),
    /// Multiplies the low halves of eight-byte lanes, which this shift extends.
    MultiplyHalves(Binary),
    /// Adds the products of neighbouring halves of each lane of this size. Compilers leave junk opposite a zero.
    SumOfProducts(u8),
    SumOfDifferences,
    /// The immediate picks the lanes that count, and those that get the sum.
    DotProduct(u8),
    /// The immediate picks one half of each block of each source.
    CarrylessProduct,
    Equal,
    Greater,
    /// The immediate names the relation; whether it is signed.
    Compare(bool),
    /// For any common bit, or for none.
    TestLanes(bool),
    TestAll,
    TestSigns(u8),
    BlendByMask,
    /// Opaque, and 0 for a register and itself.
    SaturatedDifference,
    /// Opaque in lanes of this size, or of the elements' for 0, with so many sources.
    Opaque(u8, u32),
    /// The same where a lane of the result has another size.
    Convert(u8),
    /// Opaque in the lowest lane, whose result has this size, with so many sources.
    Scalar(u8, u32),
    CompareFloats,
    Classify,
    CompareToFlags,
    /// Lanes affect each other, in a way that only the general rule covers.
    Mixed,
}

rows! {
    Paddb Paddw Paddd Paddq Vpaddb Vpaddw Vpaddd Vpaddq => Exact(Binary::Add);
    Psubb Psubw Psubd Psubq Vpsubb Vpsubw Vpsubd Vpsubq => Exact(Binary::Sub);
    Pmullw Pmulld Vpmullw Vpmulld Vpmullq => Exact(Binary::Mul);
    Pand Andps Andpd Vpand Vpandd Vpandq Vandps Vandpd => Exact(And);
    Por Orps Orpd Vpor Vpord Vporq Vorps Vorpd => Exact(Binary::Or);
    Pxor Xorps Xorpd Vpxor Vpxord Vpxorq Vxorps Vxorpd => Exact(Binary::Xor);
    Pminub Pminuw Pminud Vpminub Vpminuw Vpminud Vpminuq => Exact(Binary::Min);
    Pmaxub Pmaxuw Pmaxud Vpmaxub Vpmaxuw Vpmaxud Vpmaxuq => Exact(Binary::Max);
    Pminsb Pminsw Pminsd Vpminsb Vpminsw Vpminsd Vpminsq => Exact(Binary::MinSigned);
    Pmaxsb Pmaxsw Pmaxsd Vpmaxsb Vpmaxsw Vpmaxsd Vpmaxsq => Exact(Binary::MaxSigned);
    Vpsllvw Vpsllvd Vpsllvq => Exact(ShiftLeft);
    Vpsrlvw Vpsrlvd Vpsrlvq => Exact(ShiftRight);
    Vpsravw Vpsravd Vpsravq => Exact(ShiftRightSigned);
    Pandn Andnps Andnpd Vpandn Vpandnd Vpandnq Vandnps Vandnpd => AndNot;
    Vpternlogd Vpternlogq => Logic;
    Psllw Vpsllw => Shift(ShiftLeft, 2);
    Pslld Vpslld => Shift(ShiftLeft, 4);
    Psllq Vpsllq => Shift(ShiftLeft, 8);
    Psrlw Vpsrlw => Shift(ShiftRight, 2);
    Psrld Vpsrld => Shift(ShiftRight, 4);
    Psrlq Vpsrlq => Shift(ShiftRight, 8);
    Psraw Vpsraw => Shift(ShiftRightSigned, 2);
    Psrad Vpsrad => Shift(ShiftRightSigned, 4);
    Vpsraq => Shift(ShiftRightSigned, 8);
    Vprold Vprolq Vprolvd Vprolvq => Rotate(ShiftLeft);
    Vprord Vprorq Vprorvd Vprorvq => Rotate(ShiftRight);
    Vpshldw Vpshldd Vpshldq Vpshldvw Vpshldvd Vpshldvq => Funnel(ShiftLeft);
    Vpshrdw Vpshrdd Vpshrdq Vpshrdvw Vpshrdvd Vpshrdvq => Funnel(ShiftRight);
    Vplzcntd Vplzcntq => Count(Unary::LeadingZeros);
    Vpopcntb Vpopcntw Vpopcntd Vpopcntq => Count(Unary::CountOnes);
    Pmuludq Vpmuludq => MultiplyHalves(ShiftRight);
    Pmuldq Vpmuldq => MultiplyHalves(ShiftRightSigned);
    Pmaddubsw Vpmaddubsw => SumOfProducts(2);
    Pmaddwd Vpmaddwd => SumOfProducts(4);
    Dpps Vdpps => DotProduct(4);
    Dppd Vdppd => DotProduct(8);
    Pclmulqdq Vpclmulqdq => CarrylessProduct;
    Psadbw Vpsadbw => SumOfDifferences;
    Pcmpeqb Pcmpeqw Pcmpeqd Pcmpeqq Vpcmpeqb Vpcmpeqw Vpcmpeqd Vpcmpeqq => Equal;
    Pcmpgtb Pcmpgtw Pcmpgtd Pcmpgtq Vpcmpgtb Vpcmpgtw Vpcmpgtd Vpcmpgtq => Greater;
    Vpcmpb Vpcmpw Vpcmpd Vpcmpq => Compare(true);
    Vpcmpub Vpcmpuw Vpcmpud Vpcmpuq => Compare(false);
    Vptestmb Vptestmw Vptestmd Vptestmq => TestLanes(true);
    Vptestnmb Vptestnmw Vptestnmd Vptestnmq => TestLanes(false);
    Ptest Vptest => TestAll;
    Vtestps => TestSigns(4);
    Vtestpd => TestSigns(8);
    Vpblendmb Vpblendmw Vpblendmd Vpblendmq Vblendmps Vblendmpd => BlendByMask;
    Psubsb Psubsw Psubusb Psubusw Vpsubsb Vpsubsw Vpsubusb Vpsubusw => SaturatedDifference;

    Pabsb Pabsw Pabsd Vpabsb Vpabsw Vpabsd Vpabsq => Opaque(0, 1);
    Paddsb Paddsw Paddusb Paddusw Vpaddsb Vpaddsw Vpaddusb Vpaddusw Pavgb Pavgw Vpavgb Vpavgw => Opaque(0, 2);
    Pmulhw Pmulhuw Pmulhrsw Vpmulhw Vpmulhuw Vpmulhrsw Gf2p8mulb Vgf2p8mulb => Opaque(0, 2);
    Psignb Psignw Psignd Vpsignb Vpsignw Vpsignd => Opaque(0, 2);
    Vpdpbusd Vpdpbusds Vpdpwssd Vpdpwssds Vdpbf16ps => Opaque(4, 3);
    Vpmadd52luq Vpmadd52huq => Opaque(8, 3);
    Aesenc Aesenclast Aesdec Aesdeclast Vaesenc Vaesenclast Vaesdec Vaesdeclast => Opaque(16, 2);
    Mpsadbw Vmpsadbw => Opaque(16, 2);

    Addps Addpd Subps Subpd Mulps Mulpd Divps Divpd Minps Minpd Maxps Maxpd Addsubps Addsubpd => Opaque(0, 2);
    Vaddps Vaddpd Vsubps Vsubpd Vmulps Vmulpd Vdivps Vdivpd Vminps Vminpd Vmaxps Vmaxpd => Opaque(0, 2);
    Sqrtps Sqrtpd Rcpps Rsqrtps Roundps Roundpd Vsqrtps Vsqrtpd Vroundps Vroundpd => Opaque(0, 1);
    Addss Subss Mulss Divss Minss Maxss Vaddss Vsubss Vmulss Vdivss Vminss Vmaxss Vrangess Vscalefss => Scalar(4, 2);
    Addsd Subsd Mulsd Divsd Minsd Maxsd Vaddsd Vsubsd Vmulsd Vdivsd Vminsd Vmaxsd Vrangesd Vscalefsd => Scalar(8, 2);
    Vsqrtsh Vrcpsh Vrsqrtsh Vrndscalesh Vreducesh Vgetexpsh Vgetmantsh => Scalar(2, 1);
    Vcvtss2sh Vcvtsd2sh Vcvtsi2sh Vcvtusi2sh => Scalar(2, 1);
    Sqrtss Rcpss Rsqrtss Roundss Vsqrtss Vrcpss Vrsqrtss Vroundss Vrcp14ss Vrsqrt14ss Vrndscaless => Scalar(4, 1);
    Vreducess Vgetexpss Vgetmantss Cvtsd2ss Cvtsi2ss Vcvtsd2ss Vcvtsi2ss Vcvtusi2ss Vcvtsh2ss => Scalar(4, 1);
    Sqrtsd Roundsd Vsqrtsd Vroundsd Vrcp14sd Vrsqrt14sd Vrndscalesd Vreducesd Vgetexpsd Vgetmantsd => Scalar(8, 1);
    Cvtss2sd Cvtsi2sd Vcvtss2sd Vcvtsi2sd Vcvtusi2sd Vcvtsh2sd Cvtpi2ps => Scalar(8, 1);
    Vcvtps2ph Vcvtps2phx Vcvtpd2ph Vcvtdq2ph Vcvtudq2ph Vcvtqq2ph Vcvtuqq2ph Vcvtw2ph Vcvtuw2ph => Convert(2);
    Vcvtph2w Vcvtph2uw Vcvttph2w Vcvttph2uw Vcvtneps2bf16 => Convert(2);
    Cvtdq2ps Cvtpd2ps Cvtps2dq Cvtpd2dq Cvttps2dq Cvttpd2dq Cvtps2pi Cvtpd2pi Cvttps2pi Cvttpd2pi => Convert(4);
    Vcvtdq2ps Vcvtpd2ps Vcvtps2dq Vcvtpd2dq Vcvttps2dq Vcvttpd2dq Vcvtudq2ps Vcvtqq2ps Vcvtuqq2ps => Convert(4);
    Vcvtps2udq Vcvtpd2udq Vcvttps2udq Vcvttpd2udq Vcvtph2ps Vcvtph2psx => Convert(4);
    Vcvtph2dq Vcvtph2udq Vcvttph2dq Vcvttph2udq => Convert(4);
    Cvtdq2pd Cvtps2pd Cvtpi2pd Vcvtdq2pd Vcvtps2pd Vcvtudq2pd Vcvtqq2pd Vcvtuqq2pd Vcvtph2pd => Convert(8);
    Vcvtps2qq Vcvtpd2qq Vcvtps2uqq Vcvtpd2uqq Vcvttps2qq Vcvttpd2qq Vcvttps2uqq Vcvttpd2uqq => Convert(8);
    Vcvtph2qq Vcvtph2uqq Vcvttph2qq Vcvttph2uqq => Convert(8);
    Cmpps Cmppd Cmpss Cmpsd Vcmpps Vcmppd Vcmpph Vcmpss Vcmpsd Vcmpsh => CompareFloats;
    Vfpclassps Vfpclasspd Vfpclassph Vfpclassss Vfpclasssd Vfpclasssh => Classify;
    Comiss Comisd Ucomiss Ucomisd Vcomiss Vcomisd Vcomish Vucomiss Vucomisd Vucomish => CompareToFlags;
    Vpermil2ps Vpermil2pd Vcvtne2ps2bf16 Vbcstnesh2ps Vcvtneeph2ps Vcvtneoph2ps Vfrczss Vfrczsd => Mixed;
    V4fmaddps V4fmaddss V4fnmaddps V4fnmaddss Pswapd Pfacc Pfnacc Pfpnacc => Mixed;
}

/// Floating-point work that has no row, such as the many fused multiplications, is still lane by lane.
pub fn rule_for(instruction: &Instruction) -> Option<Rule> {
    if let Some(rule) = rule(instruction.mnemonic()) {
        return (rule != Rule::Mixed).then_some(rule);
    }
    let (operand, target) = (operand_type(instruction), instruction.op0_register());
    let floating = matches!(operand.element_type(), MemorySize::Float16 | MemorySize::Float32 | MemorySize::Float64);
    if !floating || instruction.cpuid_features().contains(&CpuidFeature::FMA4) && !operand.is_packed() {
        return None;
    }
    if target.is_gpr() {
        return Some(Rule::Convert(target.size() as u8));
    }
    let mut unmasked = *instruction;
    unmasked.set_op_mask(iced_x86::Register::None);
    let accumulates = InstructionInfoFactory::new().info(&unmasked).op0_access() != OpAccess::Write;
    let places = instruction.op_count() - u32::from(instruction.try_immediate(instruction.op_count() - 1).is_ok());
    let sources = places - u32::from(!accumulates);
    let rule = if operand.is_packed() { Rule::Opaque(0, sources) } else { Rule::Scalar(operand.size() as u8, sources) };
    target.is_vector_register().then_some(rule)
}

/// The size of the part of a memory operand that each bit of a mask stands for, if the rest is left untouched.
pub fn memory_lane(instruction: &Instruction) -> Option<u8> {
    match rule_for(instruction)? {
        Rule::Shift(..) if instruction.try_immediate(2).is_err() => None,
        Rule::SumOfProducts(_) => None,
        Rule::Opaque(lane @ 1.., _) => Some(lane),
        Rule::MultiplyHalves(_) => Some(8),
        _ => Some(operand_type(instruction).element_size() as u8),
    }
}

impl Describer<'_> {
    pub(super) fn lanewise(&mut self, rule: Rule) {
        // A shift of a register by an immediate has only one operand that is not a number.
        let last = self.places() - 1;
        let (a, b) = (self.read(last.saturating_sub(1)), self.read(last));
        let (size, element) = (self.flow.size(b), self.element_size());
        let (lane, value) = match rule {
            Rule::Exact(op) => (element, self.flow.lanes(op, element.min(8), a, b)),
            Rule::AndNot => (element, self.flow.and_not(a, b)),
            Rule::Logic => {
                let first = self.read(0);
                (element, self.flow.logic(self.instruction.immediate8(), first, a, b))
            }
            Rule::Shift(op, lane) => (lane, self.shift_lanes(op, lane, a, b)),
            Rule::Rotate(direction) => {
                let (value, count) = self.immediate_lanes(element).map_or((a, b), |count| (b, count));
                match direction {
                    ShiftLeft => (element, self.flow.lanes(RotateLeft, element, value, count)),
                    _ => (element, self.rotate_right(element, value, count)),
                }
            }
            Rule::Funnel(op) => {
                let (value, filler, count) =
                    self.immediate_lanes(element).map_or((self.read(0), a, b), |it| (a, b, it));
                let count = self.flow.lanes_with(And, element, count, 8 * u64::from(element) - 1);
                (element, self.funnel(op, element, value, filler, count))
            }
            Rule::Count(op) => (element, self.flow.unary(op, element, b)),
            Rule::MultiplyHalves(extension) => {
                let [a, b] = [a, b].map(|factor| {
                    let raised = self.flow.lanes_with(ShiftLeft, 8, factor, 32);
                    self.flow.lanes_with(extension, 8, raised, 32)
                });
                (8, self.flow.lanes(Binary::Mul, 8, a, b))
            }
            Rule::SumOfProducts(lane) => (lane, self.sum_of_products(lane, a, b)),
            Rule::DotProduct(lane) => {
                let (control, lanes) = (self.instruction.immediate8(), 16 / lane);
                let pick = |bits: u8| move |at: u8| if bits >> (at % lanes) & 1 == 1 { at } else { Flow::ZERO_LANE };
                let inputs = [a, b].map(|source| self.flow.shuffle(lane, source, size, pick(control >> 4)));
                let sums = self.flow.opaque(size / 16, &inputs, size);
                (lane, self.flow.shuffle(lane, sums, size, pick(control)))
            }
            Rule::CarrylessProduct => {
                let control = self.instruction.immediate8();
                let inputs = [(a, control & 1), (b, control >> 4 & 1)]
                    .map(|(source, half)| self.flow.shuffle(8, source, size / 2, |block| 2 * block + half));
                (16, self.flow.opaque(size / 16, &inputs, size))
            }
            Rule::SumOfDifferences => {
                let sums = self.flow.opaque(size / 8, &[a, b], size);
                (8, self.flow.lanes_with(And, 8, sums, 0x7ff))
            }
            Rule::Equal => return self.compare_lanes(Relation::Equal, a, b),
            Rule::Greater => return self.compare_lanes(Relation::Less, b, a),
            Rule::Compare(signed) => return self.compare_by_immediate(signed, a, b),
            Rule::TestLanes(for_any) => {
                let (both, zeros) = (self.flow.binary(And, a, b), self.flow.constant(0, size));
                let none = self.flow.compare_lanes(Relation::Equal, element, both, zeros);
                return self.write_bits(size / element, none, for_any);
            }
            Rule::TestAll => return self.test_both_ways(a, b),
            Rule::TestSigns(lane) => {
                let [a, b] = [a, b].map(|source| self.flow.signs(lane, source));
                return self.test_both_ways(a, b);
            }
            Rule::BlendByMask => {
                let unpicked = if self.instruction.zeroing_masking() { self.flow.constant(0, size) } else { a };
                let mask = self.mask(size / element);
                let value = mask.map_or(b, |mask| self.flow.select_lanes(element, mask, b, unpicked));
                return self.write(0, value);
            }
            Rule::SaturatedDifference if a == b => (element, self.flow.constant(0, size)),
            Rule::SaturatedDifference => (element, self.flow.opaque(size / element, &[a, b], size)),
            Rule::Opaque(lane, sources) => {
                let lane = if lane == 0 { element } else { lane };
                (lane, self.opaque_lanes(sources, size, size / lane, size))
            }
            Rule::Convert(lane) => {
                // Where the result may be in memory, the operand's type is that of the result.
                let from_register = self.instruction.mnemonic() == iced_x86::Mnemonic::Vcvtps2ph;
                let lanes = self.operand_size() / element;
                (
                    lane,
                    self.opaque_lanes(1, if from_register { size } else { self.operand_size() }, lanes, lanes * lane),
                )
            }
            Rule::Scalar(lane, sources) => {
                let value = self.opaque_lanes(sources, self.operand_size(), 1, lane);
                let keeps_own = self.is_legacy() || sources == 3 && self.immediate().is_none();
                return self.write_low_lane(value, u32::from(!keeps_own));
            }
            Rule::CompareFloats | Rule::Classify => return self.compare_floats(rule),
            Rule::CompareToFlags => {
                let inputs = [a, b].map(|source| self.flow.fit(source, element));
                return self.set_opaque_conditions(&inputs);
            }
            Rule::Mixed => return self.general(),
        };
        self.write_lanes(lane, value);
    }

    fn sum_of_products(&mut self, lane: u8, a: Id, b: Id) -> Id {
        let (half, size) = (4 * u64::from(lane), self.flow.size(a));
        let first_extension = if lane == 2 { ShiftRight } else { ShiftRightSigned };
        let [low, high] = [half, 0].map(|rise| {
            let [a, b] = [(a, first_extension), (b, ShiftRightSigned)].map(|(source, extension)| {
                let raised = self.flow.lanes_with(ShiftLeft, lane, source, rise);
                self.flow.lanes_with(extension, lane, raised, half)
            });
            self.flow.lanes(Binary::Mul, lane, a, b)
        });
        // A sum of two products of bytes saturates.
        if lane == 2 {
            self.flow.opaque(size / 2, &[low, high], size)
        } else {
            self.flow.lanes(Binary::Add, 4, low, high)
        }
    }

    fn immediate_lanes(&mut self, lane: u8) -> Option<Id> {
        self.immediate().map(|number| self.flow.splat(number.into(), lane, self.size_of(0)))
    }

    /// `size` bytes in so many lanes, from the low `source_size` bytes of the last operands.
    fn opaque_lanes(&mut self, sources: u32, source_size: u8, lanes: u8, size: u8) -> Id {
        let last = self.places() - 1;
        let inputs = [0, 1, 2].map(|back: u32| self.read_as(last - back.min(sources - 1), source_size));
        self.flow.opaque(lanes, &inputs[..sources as usize], size)
    }

    fn shift_lanes(&mut self, op: Binary, lane: u8, a: Id, b: Id) -> Id {
        if let Some(count) = self.immediate_lanes(lane) {
            return self.flow.lanes(op, lane, b, count);
        }
        let count = self.flow.fit(b, 8);
        let count = self.flow.binary_with(Binary::Min, count, 64);
        let count = self.flow.fit(count, lane);
        let counts = self.flow.broadcast(count, self.flow.size(a));
        self.flow.lanes(op, lane, a, counts)
    }

    fn compare_lanes(&mut self, relation: Relation, a: Id, b: Id) {
        let lane = self.element_size();
        if self.instruction.op0_register().is_k() {
            let bits = self.flow.compare_lanes(relation, lane, a, b);
            self.write_bits(self.flow.size(a) / lane, bits, false);
        } else {
            let value = self.flow.lanes(Binary::Mask(relation), lane, a, b);
            self.write(0, value);
        }
    }

    fn compare_by_immediate(&mut self, signed: bool, a: Id, b: Id) {
        let (predicate, lane) = (self.instruction.immediate8(), self.element_size());
        let (relation, b) = match (predicate & 3, signed) {
            (0, _) => (Relation::Equal, b),
            (1, true) => (Relation::Less, b),
            (1, false) => (Relation::Below, b),
            (2, true) => (Relation::LessOrEqual, b),
            (2, false) => (Relation::BelowOrEqual, b),
            _ => (Relation::Below, a),
        };
        let bits = self.flow.compare_lanes(relation, lane, a, b);
        self.write_bits(self.flow.size(a) / lane, bits, predicate & 4 != 0);
    }

    fn compare_floats(&mut self, rule: Rule) {
        let (size, lane) = (self.operand_size(), self.element_size());
        let constant = rule == Rule::CompareFloats && !self.is_legacy() && self.instruction.immediate8() & 11 == 11;
        let value = match rule {
            _ if constant => self.flow.unknown(size),
            Rule::Classify => self.opaque_lanes(1, size, size / lane, size),
            _ => self.opaque_lanes(2, size, size / lane, size),
        };
        if self.instruction.op0_register().is_k() {
            let bits = self.flow.signs(lane, value);
            self.write_bits(size / lane, bits, false);
        } else if size == lane {
            self.write_low_lane(value, u32::from(!self.is_legacy()));
        } else {
            self.write(0, value);
        }
    }
}
