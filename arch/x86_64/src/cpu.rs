//! What this processor offers, and what the program is told about it.

use crate::context::Registers;
use crate::registers::{RAX, RBX, RCX, RDX};
use std::arch::asm;
use std::arch::x86_64::{__cpuid, __cpuid_count, CpuidResult};
use std::sync::OnceLock;

pub const XSAVE_MXCSR: usize = 24;
pub const XSAVE_XMM: usize = 160;
pub const XSAVE_HEADER: usize = 512;
pub const XSAVE_EXTENDED: usize = 576;
/// x87, SSE, AVX and AVX-512. The engine's own code never touches the other state components.
pub const SAVED_COMPONENTS: u64 = 0xe7;

const AVX2_AND_BMI: u32 = 1 << 3 | 1 << 5 | 1 << 8;
const SKYLAKE_MODELS: [u32; 7] = [0x4e, 0x55, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6];

pub struct Features {
    pub xsave: bool,
    pub avx: bool,
    /// Whether it has AVX2 and both sets of bit instructions.
    pub runs_routines: bool,
    /// Whether `loop` is as quick as any other branch.
    pub quick_loop: bool,
    /// Whether a jump that reaches a multiple of 32 keeps its code out of the cache of decoded instructions.
    pub slow_straddling_jumps: bool,
    /// The saved components that the kernel has turned on.
    pub components: u64,
    /// Where each starts in the standard layout; 0 for the two legacy ones.
    pub component_offsets: [usize; 8],
    pub xsave_size: usize,
    pub keys: Option<Keys>,
}

/// Protection keys. The register of their rights is never saved: the engine runs with the program's.
#[derive(Clone, Copy)]
pub struct Keys {
    /// Where that register lies in the standard layout.
    pub offset: usize,
    /// The rights with which the kernel starts a program, or a signal's handler.
    pub first_rights: u32,
}

pub const KEYS_COMPONENT: u32 = 9;

impl Keys {
    /// They must be turned on.
    fn find() -> Self {
        let keys = Self { offset: __cpuid_count(0xd, KEYS_COMPONENT).ebx as usize, first_rights: 0 };
        Self { first_rights: keys.rights(), ..keys }
    }

    pub fn rights(self) -> u32 {
        let rights;
        // SAFETY: there is a `Keys` only where the instruction works, and it only writes these registers.
        unsafe { asm!("rdpkru", in("ecx") 0, out("eax") rights, out("edx") _, options(nomem, nostack)) };
        rights
    }

    /// The first key stays open, since the engine's own memory has it.
    pub fn set_rights(self, rights: u32) {
        // SAFETY: as in `rights`; only the program's memory has another key.
        unsafe { asm!("wrpkru", in("eax") rights & !3, in("ecx") 0, in("edx") 0, options(nostack)) };
    }
}

/// Puts the program's rights back when it is dropped.
struct Opened(Keys, u32);

impl Drop for Opened {
    fn drop(&mut self) {
        self.0.set_rights(self.1);
    }
}

/// While the result lives, the program's protection keys bar nothing. That is for what Vakt reads or writes for itself.
pub fn open_all_keys() -> impl Sized {
    features().keys.map(|keys| {
        let opened = Opened(keys, keys.rights());
        keys.set_rights(0);
        opened
    })
}

/// Why Vakt cannot run on this processor, if it cannot. It is asked before the program starts.
pub fn refusal() -> Option<&'static str> {
    (!features().xsave).then_some("this processor lacks the XSAVE instructions")
}

#[inline]
pub fn features() -> &'static Features {
    static FEATURES: OnceLock<Features> = OnceLock::new();
    FEATURES.get_or_init(|| {
        // In a virtual machine each question is slow.
        let (vendor, CpuidResult { eax: signature, ecx: basic, .. }) = (__cpuid(0), __cpuid(1));
        let extended =
            if vendor.eax >= 7 { __cpuid_count(7, 0) } else { CpuidResult { eax: 0, ebx: 0, ecx: 0, edx: 0 } };
        let xsave = basic & 1 << 27 != 0;
        let components = if xsave { enabled_components() & SAVED_COMPONENTS } else { 0 };
        let (mut component_offsets, mut xsave_size) = ([0; 8], XSAVE_EXTENDED);
        for component in (2..8).filter(|component| components & 1 << component != 0) {
            let layout = __cpuid_count(0xd, component as u32);
            component_offsets[component] = layout.ebx as usize;
            xsave_size = xsave_size.max((layout.ebx + layout.eax) as usize);
        }
        let (family, model) = (signature >> 8 & 15, signature >> 4 & 15 | signature >> 12 & 0xf0);
        let slow_straddling_jumps = family == 6 && SKYLAKE_MODELS.contains(&model);
        Features {
            xsave,
            avx: components & 4 != 0,
            runs_routines: components & 4 != 0 && extended.ebx & AVX2_AND_BMI == AVX2_AND_BMI,
            quick_loop: vendor.ebx == u32::from_le_bytes(*b"Auth"),
            slow_straddling_jumps,
            components,
            component_offsets,
            xsave_size,
            keys: (extended.ecx & 1 << 4 != 0).then(Keys::find),
        }
    })
}

fn enabled_components() -> u64 {
    let low: u32;
    // SAFETY: the caller saw OSXSAVE, so the instruction exists; it only writes these registers.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") _, options(nomem, nostack)) };
    low.into()
}

/// Rust code leaves the x87 and MMX registers alone, so they still hold the program's values.
pub(crate) fn mmx_register(number: usize) -> u64 {
    #[repr(align(16))]
    struct Legacy([u64; 64]);
    let mut area = Legacy([0; 64]);
    // SAFETY: the area has the size and alignment that the instruction needs.
    unsafe { asm!("fxsave64 [{}]", in(reg) area.0.as_mut_ptr(), options(nostack)) };
    let top = (area.0[0] >> 27) as usize & 7;
    area.0[4 + (number + 8 - top) % 8 * 2]
}

/// Runs `work` with the default floating-point mode, so that it neither obeys nor changes the program's.
pub fn with_default_rounding<T>(work: impl FnOnce() -> T) -> T {
    let (mut saved, default) = (0_u32, 0x1f80_u32);
    // SAFETY: both operands are four valid bytes, and the default mode is the one that Rust assumes.
    unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut saved, in(reg) &default, options(nostack)) };
    let result = work();
    // SAFETY: this puts back the mode that was in force, for code that does no floating-point work.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &saved, options(nostack)) };
    result
}

/// The AVX-512 and AVX10 bits of `eax`, `ebx`, `ecx` and `edx` in the two subleaves of leaf 7.
const AVX512_BITS: [[u32; 4]; 2] = [[0, 0xdc23_0000, 0x0000_5842, 0x0080_010c], [0x20, 0, 0, 0x0008_0000]];

/// Carries out the program's `cpuid`.
pub fn identify(registers: &mut Registers, show_avx512: bool) {
    let (leaf, subleaf) = (registers.general[usize::from(RAX)] as u32, registers.general[usize::from(RCX)] as u32);
    // In a virtual machine each question is slow, and glibc asks about the caches dozens of times.
    static CACHES: [OnceLock<CpuidResult>; 12] = [const { OnceLock::new() }; _];
    let kept = match leaf {
        2 => CACHES.first(),
        0x8000_0000 => CACHES.get(1),
        0x8000_0005 | 0x8000_0006 => CACHES.get(2 + (leaf - 0x8000_0005) as usize),
        4 => CACHES.get(subleaf as usize + 4),
        _ => None,
    };
    let answer = kept.and_then(OnceLock::get).copied().unwrap_or_else(|| __cpuid_count(leaf, subleaf));
    kept.inspect(|kept| _ = kept.set(answer));
    let hidden = AVX512_BITS.get(subleaf as usize).filter(|_| leaf == 7 && !show_avx512).unwrap_or(&[0; 4]);
    let values = [(RAX, answer.eax), (RBX, answer.ebx), (RCX, answer.ecx), (RDX, answer.edx)];
    for ((register, value), hidden) in values.into_iter().zip(hidden) {
        registers.general[usize::from(register)] = (value & !hidden).into();
    }
}

/// A signal handler inherits the program's alignment check, which Rust code cannot run under.
#[inline(always)]
pub fn allow_unaligned_accesses() {
    // SAFETY: it changes one flag, which the kernel puts back when the handler returns.
    unsafe { asm!("pushfq", "btr qword ptr [rsp], 18", "popfq") };
}

pub fn time_stamp() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}
