//! Runs one instruction on the real processor.

use iced_x86::{Code, CpuidFeature, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::arch::is_x86_feature_detected as has;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use vakt_x86_64::registers::{MASKS, MMX, VECTORS};

/// A state is the register file, and then these.
pub const FLAGS: usize = 2400;
/// Becomes 1 unless a branch is taken.
pub const FELL_THROUGH: usize = 2408;
/// In the layout of `fnsave`.
pub const X87: usize = 2432;
pub const MEMORY: usize = 2560;
pub const SIZE: usize = MEMORY + 1024;

#[derive(Clone, PartialEq)]
#[repr(align(64))]
pub struct State(pub [u8; SIZE]);

static mut STATE: State = State([0; SIZE]);
static FAULTED: AtomicBool = AtomicBool::new(false);
static IN_USE: AtomicBool = AtomicBool::new(false);

std::arch::global_asm!(
    include_str!("native.s"),
    state = sym STATE, vectors = const VECTORS, masks = const MASKS, mmx = const MMX, x87 = const X87, flags = const FLAGS,
);

unsafe extern "C" {
    fn enter_instruction(vector_size: u32, uses_mmx: u32, instruction: *const u8);
    fn after_instruction();
}

/// Where a byte of the state lies while the instruction runs.
pub fn address_of(offset: usize) -> u64 {
    (&raw const STATE) as u64 + offset as u64
}

pub fn vector_size() -> usize {
    match (has!("avx512bw"), has!("avx")) {
        (true, _) => 64,
        (_, true) => 32,
        _ => 16,
    }
}

/// Extensions that only compute, if this processor has them.
fn offers(feature: CpuidFeature) -> bool {
    use CpuidFeature as F;
    macro_rules! detect {
        ($($feature:ident $name:tt)*) => {
            match feature {
                F::INTEL8086 | F::INTEL186 | F::INTEL386 | F::INTEL486 | F::X64 | F::CMOV | F::CX8 | F::MMX => true,
                F::FPU | F::FPU287 | F::FPU387 | F::MULTIBYTENOP | F::FXSR => true,
                $(F::$feature => has!($name),)*
                _ => false,
            }
        };
    }
    detect! {
        SSE "sse" SSE2 "sse2" SSE3 "sse3" SSSE3 "ssse3" SSE4_1 "sse4.1" SSE4_2 "sse4.2" AVX "avx" AVX2 "avx2"
        FMA "fma" F16C "f16c" BMI1 "bmi1" BMI2 "bmi2" ADX "adx" LZCNT "lzcnt" POPCNT "popcnt" MOVBE "movbe"
        CMPXCHG16B "cmpxchg16b" AES "aes" PCLMULQDQ "pclmulqdq" SHA "sha" GFNI "gfni" VAES "vaes"
        VPCLMULQDQ "vpclmulqdq" AVX_VNNI "avxvnni" AVX512F "avx512bw" AVX512BW "avx512bw" AVX512CD "avx512cd"
        AVX512DQ "avx512dq" AVX512VL "avx512vl" AVX512_VBMI "avx512vbmi" AVX512_VBMI2 "avx512vbmi2"
        AVX512_IFMA "avx512ifma" AVX512_VNNI "avx512vnni" AVX512_BITALG "avx512bitalg" AVX512_BF16 "avx512bf16"
        AVX512_VPOPCNTDQ "avx512vpopcntdq" AVX512_FP16 "avx512fp16"
    }
}

/// Whether the instruction touches nothing but the state, and goes on after itself or the next few bytes.
pub fn can_run(instruction: &Instruction) -> bool {
    use Mnemonic::{Enter, Fldcw, Fldenv, Frstor, Fxrstor, Fxrstor64, Ldmxcsr, Lfs, Lgs, Lss, Popf, Popfq, Vldmxcsr};
    let sets_mode = [Fldcw, Fldenv, Frstor, Fxrstor, Fxrstor64, Ldmxcsr, Vldmxcsr, Popf, Popfq, Enter, Lfs, Lgs, Lss];
    // Where the processor forbids these, the kernel imitates them, and not exactly.
    let reads_tables = [Mnemonic::Sgdt, Mnemonic::Sidt, Mnemonic::Sldt, Mnemonic::Smsw, Mnemonic::Str];
    let is_data = |register: Register| {
        (register.is_gpr() && register.full_register() != Register::RSP)
            || register.is_vector_register()
            || register.is_k()
            || register.is_mm()
            || register.is_st()
    };
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    let is_placeable = |operand| match instruction.op_kind(operand) {
        OpKind::Register => is_data(instruction.op_register(operand)),
        OpKind::Memory if instruction.mnemonic() == Mnemonic::Lea => base.is_gpr() && is_data(base),
        OpKind::Memory => base.is_gpr64() && is_data(base) && base != index,
        OpKind::MemorySegESI | OpKind::MemorySegEDI | OpKind::MemoryESEDI => false,
        _ => true,
    };
    matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        && !instruction.is_privileged()
        && !sets_mode.contains(&instruction.mnemonic())
        && !reads_tables.contains(&instruction.mnemonic())
        && !matches!(instruction.code(), Code::Cpuid | Code::Leavew)
        && !instruction.has_segment_prefix()
        && !instruction.has_rep_prefix()
        && !instruction.has_repne_prefix()
        && (0..instruction.op_count()).all(is_placeable)
        && instruction.cpuid_features().iter().all(|&feature| offers(feature))
}

/// A division that overflows ends the instruction, and so does an encoding that only the other maker accepts.
extern "C" fn on_fault(_: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    FAULTED.store(true, SeqCst);
    // SAFETY: the kernel passes a valid context.
    unsafe { (*context).uc_mcontext.gregs[libc::REG_RIP as usize] = after_instruction as *const () as i64 };
}

pub struct Processor {
    code: &'static mut [u8],
    uses_mmx: bool,
}

impl Processor {
    /// There is only one, since the state is static.
    pub fn take() -> Self {
        assert!(!IN_USE.swap(true, SeqCst));
        let stack = Vec::leak(vec![0_u8; 1 << 16]);
        let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        let (rights, kind) = (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: the stack and the page are never freed, and the handler has the form that `SA_SIGINFO` asks for.
        let code = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_fault as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            assert_eq!(libc::sigaltstack(&stack, std::ptr::null_mut()), 0);
            for signal in [libc::SIGFPE, libc::SIGILL] {
                assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
            }
            let page = libc::mmap(std::ptr::null_mut(), 4096, rights, kind, -1, 0);
            assert_ne!(page, libc::MAP_FAILED);
            std::slice::from_raw_parts_mut(page.cast(), 4096)
        };
        Self { code, uses_mmx: false }
    }

    pub fn load(&mut self, bytes: &[u8], instruction: &Instruction) {
        assert!(can_run(instruction));
        // A branch skips this `mov byte [rip + 0x800], 1`.
        let mark = [0xc6, 0x05, 0, 8, 0, 0, 1];
        let leave = [&[0xff, 0x25, 0, 0, 0, 0][..], &(after_instruction as *const () as u64).to_le_bytes()].concat();
        let mut bytes = bytes.to_vec();
        if instruction.flow_control() == FlowControl::ConditionalBranch {
            let size = if instruction.is_jcc_near() { 4 } else { 1 };
            bytes.splice(bytes.len() - size.., mark.len().to_le_bytes().into_iter().take(size));
            bytes.extend(mark);
        }
        self.code[64 - bytes.len()..][..bytes.len() + leave.len()].copy_from_slice(&[&bytes[..], &leave].concat());
        self.code[..64 - bytes.len()].fill(0x90);
        self.uses_mmx = (0..instruction.op_count()).any(|operand| instruction.op_register(operand).is_mm());
    }

    /// `None` if it faulted.
    ///
    /// # Safety
    /// The registers that form addresses must point into the state's memory.
    pub unsafe fn run(&mut self, before: &State) -> Option<State> {
        const MARK: usize = 64 + 0x800;
        // SAFETY: only this value uses the static, and `load` took an instruction that stays within it.
        let mut after = unsafe {
            (&raw mut STATE).write(before.clone());
            enter_instruction(vector_size() as u32, self.uses_mmx.into(), self.code.as_mut_ptr());
            (&raw const STATE).read()
        };
        if self.code[MARK] != 0 {
            after.0[FELL_THROUGH] = std::mem::take(&mut self.code[MARK]);
        }
        (!FAULTED.swap(false, SeqCst)).then_some(after)
    }
}
