//! Holds the other threads still, with their registers on their stacks.
//!
//! It borrows the signal with which the C library changes user ids, since that library lets no thread block it. Unlike
//! `ptrace`, this works under a debugger and in a container.

use crate::sys::{self, signal_bit};
use crate::thread::{self, Busy};
use crate::{program, stack};
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

const SIGNAL: c_int = 33;
const PATIENCE: Duration = Duration::from_secs(5);

/// What a paused thread says of itself. It lies on that thread's stack.
struct Notice {
    id: u64,
    unused_stack: Range<u64>,
    next: *const Notice,
}

static NOTICES: AtomicPtr<Notice> = AtomicPtr::new(std::ptr::null_mut());
/// Odd during a pause.
static ROUND: AtomicU32 = AtomicU32::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// Threads that are in the handler, and have not yet seen the end of their pause.
static WAITING: AtomicU64 = AtomicU64::new(0);

/// The part of the current thread's stack below this pointer. A fiber's stack may lie within a live frame.
pub fn stack_below(pointer: u64) -> Range<u64> {
    let own = thread::current().map(|thread| thread.stack()).filter(|_| !stack::fake::has_fibers());
    own.filter(|own| own.contains(&pointer)).map_or(0..0, |own| own.start..pointer)
}

fn futex(operation: c_int, value: u32) {
    // SAFETY: the kernel only reads the word.
    unsafe {
        sys::call(libc::SYS_futex, [ROUND.as_ptr() as u64, (operation | libc::FUTEX_PRIVATE_FLAG) as u64, value.into()])
    };
}

extern "C" fn pause(_signal: c_int, _info: u64, context: &libc::ucontext_t) {
    const SYSCALL: u16 = 0x050f;
    let [result, pc] = [libc::REG_RAX, libc::REG_RIP].map(|index| context.uc_mcontext.gregs[index as usize]);
    let was_blocked = result == -i64::from(libc::EINTR) && program::load::<u16>(pc as u64 - 2) == SYSCALL;
    // A thread that may hold a lock of the runtime's is asked again later.
    if Busy::is_now() {
        return;
    }
    loop {
        WAITING.fetch_add(1, SeqCst);
        let round = ROUND.load(SeqCst);
        let mut notice =
            Notice { id: sys::thread_id(), unused_stack: stack_below(sys::stack_pointer()), next: std::ptr::null() };
        if round % 2 == 1 {
            _ = NOTICES.fetch_update(SeqCst, SeqCst, |first| {
                notice.next = first;
                Some(&raw mut notice)
            });
            while ROUND.load(SeqCst) == round {
                futex(libc::FUTEX_WAIT, round);
            }
        }
        WAITING.fetch_sub(1, SeqCst);
        // Natively its call would still be waiting when the process ends, and would not fail with EINTR.
        if !was_blocked || !IS_EXITING.load(SeqCst) {
            return;
        }
        futex(libc::FUTEX_WAIT, (round + 1) & !1);
    }
}

#[unsafe(naked)]
extern "C" fn return_from_signal() {
    std::arch::naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

/// The kernel's form: handler, flags, restorer and mask. Returns the one before.
fn set_action(action: [u64; 4]) -> [u64; 4] {
    let mut old = [0; 4];
    // SAFETY: both addresses are of locals of the right size.
    unsafe { sys::call(libc::SYS_rt_sigaction, [SIGNAL as u64, action.as_ptr() as u64, old.as_mut_ptr() as u64, 8]) };
    old
}

/// The pause lasts as long as this.
pub struct Paused {
    old_action: Option<[u64; 4]>,
}

impl Paused {
    fn notices(&self) -> impl Iterator<Item = &Notice> {
        // SAFETY: a notice stays in place until the pause ends.
        unsafe { std::iter::successors(NOTICES.load(SeqCst).as_ref(), |notice| notice.next.as_ref()) }
    }

    pub fn unused_stacks(&self) -> Vec<Range<u64>> {
        self.notices().map(|notice| notice.unused_stack.clone()).collect()
    }

    fn running_threads(&self) -> Vec<u64> {
        let still: std::collections::BTreeSet<_> = self.notices().map(|it| it.id).chain([sys::thread_id()]).collect();
        let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|id| !still.contains(id)).collect()
    }
}

/// Not a thread that has ended, one of the kernel's workers, or one that waits for this report's lock.
fn can_answer(id: u64) -> bool {
    let status = std::fs::read(format!("/proc/self/task/{id}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let blocked = field("SigBlk:").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
    field("State:").is_some_and(|state| {
        state.starts_with(['R', 'D']) || state.starts_with('S') && blocked & signal_bit(SIGNAL) == 0
    })
}

pub fn other_threads(is_exiting: bool) -> Paused {
    const HAS_RESTORER: c_int = 0x0400_0000;
    let mut paused = Paused { old_action: None };
    let mut running = paused.running_threads();
    if running.is_empty() {
        return paused;
    }
    IS_EXITING.store(is_exiting, SeqCst);
    ROUND.fetch_add(1, SeqCst);
    futex(libc::FUTEX_WAKE, i32::MAX as u32);
    let flags = (libc::SA_SIGINFO | libc::SA_RESTART | HAS_RESTORER) as u64;
    paused.old_action =
        Some(set_action([pause as *const () as u64, flags, return_from_signal as *const () as u64, u64::MAX]));
    let began = Instant::now();
    while !running.is_empty() && began.elapsed() < PATIENCE {
        for &id in &running {
            // SAFETY: the signal's handler is in place.
            unsafe { sys::call(libc::SYS_tgkill, [std::process::id().into(), id, SIGNAL as u64]) };
        }
        std::thread::sleep(Duration::from_micros(200));
        let unable: Vec<_> = paused.running_threads().into_iter().filter(|&id| !can_answer(id)).collect();
        running = paused.running_threads();
        running.retain(|id| !unable.contains(id));
    }
    paused
}

impl Drop for Paused {
    fn drop(&mut self) {
        let Some(old_action) = self.old_action else { return };
        // Ignoring a signal discards it where it is still pending.
        set_action([libc::SIG_IGN as u64, 0, 0, 0]);
        set_action(old_action);
        ROUND.fetch_add(1, SeqCst);
        futex(libc::FUTEX_WAKE, i32::MAX as u32);
        while WAITING.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        NOTICES.store(std::ptr::null_mut(), SeqCst);
    }
}
