//! The system calls, and the parts of a new program's state, that only this processor has.

use crate::context::Registers;
use crate::lookup::TABLE_OFFSET;
use vakt_abi::ADDRESS_LIMIT;
use vakt_abi::linux::syscall;
use vakt_ir::ProgramMemory;

const SET_GS: i32 = 0x1001;
pub(crate) const SET_FS: i32 = 0x1002;
const GET_FS: i32 = 0x1003;
const GET_GS: i32 = 0x1004;
const SET_CPUID: i32 = 0x1012;
const ENABLE_SHADOW_STACK: i32 = 0x5001;

/// Answers a call that concerns registers which the engine keeps for the program. `None` leaves it to the kernel.
pub fn answer(
    number: i64,
    [command, operand, ..]: [u64; 6],
    registers: &mut Registers,
    memory: &impl ProgramMemory,
) -> Option<Result<(), i32>> {
    let give = |base: u64| Some(memory.store_words(operand, [base]).ok_or(libc::EFAULT));
    match command as i32 {
        _ if number != libc::SYS_arch_prctl => return None,
        SET_FS | SET_GS if operand >= ADDRESS_LIMIT => return Some(Err(libc::EPERM)),
        SET_FS => registers.fs_base = operand,
        SET_GS => registers.gs_base = operand,
        GET_FS => return give(registers.fs_base),
        GET_GS => return give(registers.gs_base),
        // As on a processor that cannot make `cpuid` fault. The engine carries that instruction out.
        SET_CPUID if operand == 0 => return Some(Err(libc::ENODEV)),
        ENABLE_SHADOW_STACK => return Some(Err(libc::EOPNOTSUPP)),
        _ => return None,
    }
    Some(Ok(()))
}

/// Tells translated code where the table of indirect targets lies, and with it the shadow. Threads inherit that.
pub fn locate_table(table: u64) -> Result<(), &'static str> {
    // SAFETY: nothing in the engine's Rust or C library uses `gs`.
    match unsafe { syscall(libc::SYS_arch_prctl, [SET_GS as u64, table.wrapping_sub(TABLE_OFFSET as u64)]) } {
        0 => Ok(()),
        _ => Err("this kernel or sandbox refuses arch_prctl(ARCH_SET_GS), which Vakt cannot do without"),
    }
}

/// The kernel's values for `AT_HWCAP` and `AT_HWCAP2`. For the first, the C library answers with its own idea instead.
pub fn hardware_capabilities() -> [u64; 2] {
    // SAFETY: it takes any key.
    [std::arch::x86_64::__cpuid(1).edx.into(), unsafe { libc::getauxval(libc::AT_HWCAP2) }]
}
