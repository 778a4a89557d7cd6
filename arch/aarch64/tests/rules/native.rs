//! Runs one instruction on the processor, from and into a whole set of registers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_aarch64::registers::{CONDITIONS, vector};
use vakt_ir::RegisterFile;

/// The state has the layout of the register file, but for the flags, which lie here.
pub const FLAGS: usize = CONDITIONS as usize + 8;
pub const MEMORY: usize = vector(32) as usize;
/// Where an access starts.
pub const TOUCHED: usize = MEMORY + 64;
pub const SIZE: usize = TOUCHED + 128;
const RETURN: u32 = 0xd65f_03c0;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct State(pub [u8; SIZE]);

impl State {
    pub fn set(&mut self, at: usize, word: u64) {
        self.0[at..][..8].copy_from_slice(&word.to_le_bytes());
    }

    pub fn derive_conditions(&mut self) {
        let [negative, zero, carry, overflow] = [7, 6, 5, 4].map(|bit| self.0[FLAGS + 3] >> bit & 1 != 0);
        let signed = negative == overflow;
        let conditions = [zero, carry, negative, overflow, carry && !zero, signed, signed && !zero, false];
        self.0[CONDITIONS.into()..FLAGS].copy_from_slice(&conditions.map(u8::from));
    }
}

impl RegisterFile for State {
    fn read(&self, offset: u16, into: &mut [u8]) {
        into.copy_from_slice(&self.0[offset.into()..][..into.len()]);
    }
}

static HAS_FAULTED: AtomicBool = AtomicBool::new(false);

extern "C" fn step_over(_: i32, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    HAS_FAULTED.store(true, Relaxed);
    context.uc_mcontext.pc += 4;
}

/// The instruction at `code` must leave x30 and the stack pointer alone.
#[unsafe(naked)]
unsafe extern "C" fn enter(state: &mut State, code: *const u32) {
    core::arch::naked_asm!(
        "stp x0, x30, [sp, #-256]!",
        ".irp n, 19,20,21,22,23,24,25,26,27,28,29; str x\\n, [sp, #8 * \\n]; .endr",
        ".irp n, 8,9,10,11,12,13,14,15; str d\\n, [sp, #8 * \\n]; .endr",
        "mov x30, x1; ldr x1, [x0, #{flags}]; msr nzcv, x1",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr q\\n, [x0, #{vectors} + 16 * \\n]",
        ".endr",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,0",
        "ldr x\\n, [x0, #8 * \\n]",
        ".endr",
        "blr x30",
        "ldr x30, [sp]",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29",
        "str x\\n, [x30, #8 * \\n]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str q\\n, [x30, #{vectors} + 16 * \\n]",
        ".endr",
        "mrs x1, nzcv; str x1, [x30, #{flags}]",
        ".irp n, 19,20,21,22,23,24,25,26,27,28,29; ldr x\\n, [sp, #8 * \\n]; .endr",
        ".irp n, 8,9,10,11,12,13,14,15; ldr d\\n, [sp, #8 * \\n]; .endr",
        "ldp x0, x30, [sp], #256",
        "ret",
        flags = const FLAGS,
        vectors = const vector(0),
    )
}

pub struct Processor {
    /// Each instruction, and a return.
    code: *const [u32; 2],
    /// It stays in one place, since registers point into it.
    state: Box<State>,
}

impl Processor {
    pub fn new(words: &[u32]) -> Self {
        let (protection, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and is only filled. The handler has the signature that its flag promises.
        unsafe {
            let code = libc::mmap(std::ptr::null_mut(), 8 * words.len(), protection, kind, -1, 0);
            assert_ne!(code, libc::MAP_FAILED);
            words.iter().enumerate().for_each(|(at, &word)| code.cast::<[u32; 2]>().add(at).write([word, RETURN]));
            // The kernel then makes the instruction cache agree.
            assert_eq!(libc::mprotect(code, 8 * words.len(), libc::PROT_READ | libc::PROT_EXEC), 0);
            let handler = step_over as *const () as usize;
            let action = libc::sigaction { sa_sigaction: handler, sa_flags: libc::SA_SIGINFO, ..std::mem::zeroed() };
            libc::sigaction(libc::SIGILL, &action, std::ptr::null_mut());
            Self { code: code.cast(), state: Box::new(State([0; SIZE])) }
        }
    }

    pub fn address_of(&self, at: usize) -> u64 {
        &raw const self.state.0[at] as u64
    }

    /// `None` if the processor does not have the instruction.
    ///
    /// # Safety
    /// It touches no memory but the state's, and neither x30 nor the stack pointer.
    pub unsafe fn run(&mut self, index: usize, state: &State) -> Option<State> {
        *self.state = *state;
        // SAFETY: the caller's promise.
        unsafe { enter(&mut self.state, self.code.add(index).cast()) };
        self.state.derive_conditions();
        (!HAS_FAULTED.swap(false, Relaxed)).then_some(*self.state)
    }
}
