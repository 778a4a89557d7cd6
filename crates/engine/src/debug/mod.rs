//! What a debugger needs of the engine: to halt the threads, to look at them, and to say where they next stop.
//!
//! No thread serves the debugger. Whichever one has a reason to stop halts the others and calls the [`Debugger`]. A
//! debugger that wants attention *knocks*: it sends the signal [`KNOCK`], so nothing is open and nothing polls until then.

mod events;
mod monitor;
mod stop;

pub use monitor::{choose, number};
pub use stop::Stop;

use crate::lock;
use crate::process::Process;
use crate::signals::Info;
use crate::traps::{Points, Watch};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use vakt_options::{Options, Vgdb};

/// The `siginfo_t` to queue for a checked process, to have it call its [`Debugger`] with [`Reason::Knock`].
pub const KNOCK: [u64; 16] = Info::fault(libc::SIGTRAP, libc::SI_QUEUE, u64::from_le_bytes(*b"vaktvgdb")).0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Knock,
    /// The options ask for a stop before the first instruction, or at the end.
    Start,
    Exit,
    Finding,
    Breakpoint,
    Step,
    /// The instruction before this one touched the range.
    Watch(Watch),
    Signal(i32),
    /// The signal ends the program, whatever the debugger says.
    Death(i32),
}

/// How to go on.
#[derive(Clone, Default)]
pub struct Resume {
    pub is_attached: bool,
    pub points: Points,
    /// This thread stops after one instruction.
    pub step: Option<u32>,
    /// Only this thread runs.
    pub only: Option<u32>,
    /// For the thread that stopped; 0 for none.
    pub signal: i32,
    /// The mask of the signals that need no stop.
    pub passed: u64,
}

#[derive(Clone, Copy)]
pub enum End {
    Status(i32),
    Signal(i32),
}

pub trait Debugger: Send {
    /// Every thread is halted until this returns. `None` goes on as before.
    fn serve(&mut self, stop: &mut Stop) -> Option<Resume>;

    fn ended(&mut self, end: End);
}

/// Called at the first stop of each process.
pub type MakeDebugger = fn(&'static Process) -> Box<dyn Debugger>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Running {
    #[default]
    All,
    Only(u32),
    /// A thread is with the debugger.
    Nobody,
}

#[derive(Clone, Copy)]
struct Step {
    thread: u32,
    /// The instruction to run, until it has been begun.
    from: Option<u64>,
}

#[derive(Default)]
struct Control {
    debugger: Option<Box<dyn Debugger>>,
    running: Running,
    /// Who is to run once the thread that stopped has reached the engine and set these points.
    next: Option<(Running, Points)>,
    step: Option<Step>,
    passed: u64,
}

pub(crate) struct Debugging {
    make: Option<MakeDebugger>,
    control: Mutex<Control>,
    changed: Condvar,
    /// There has been a knock or a stop. Until then, threads look at nothing else here.
    in_use: AtomicBool,
    knocked: AtomicBool,
    is_attached: AtomicBool,
    /// How many errors it takes to wait for a debugger.
    error_threshold: AtomicU64,
    /// The answers to monitor commands go to the log, and not to the debugger.
    answers_in_log: AtomicBool,
    /// Where the program's arguments and auxiliary vector lie.
    first_sp: AtomicU64,
}

/// One thread's part.
#[derive(Default)]
pub(crate) struct Traced {
    /// A finding came while another thread was with the debugger.
    owes_stop: bool,
    /// A monitor command has changed how code is to be translated.
    owes_translation: bool,
    /// The thread is to be looked at after its present instruction.
    followed: Option<Followed>,
    /// The debugger has seen this signal and let it through.
    seen_signal: i32,
}

impl Traced {
    /// The signal has reached its handler, so the next of its kind is news again.
    pub fn forget_signal(&mut self) {
        self.seen_signal = 0;
    }
}

enum Followed {
    Touched(Watch),
    /// The contents of each watched range before the instruction.
    Before(Vec<Vec<u8>>),
}

impl Debugging {
    pub fn new(options: &Options, make: Option<MakeDebugger>) -> Self {
        let threshold = options.vgdb_error.or(options.gdb.then_some(1)).filter(|_| options.vgdb != Vgdb::No);
        Self {
            make,
            control: Mutex::default(),
            changed: Condvar::new(),
            in_use: false.into(),
            knocked: false.into(),
            is_attached: false.into(),
            error_threshold: threshold.unwrap_or(u64::MAX).into(),
            answers_in_log: false.into(),
            first_sp: 0.into(),
        }
    }

    /// Takes note of the signal if it is a knock, and says whether it was. A signal handler may call it.
    pub fn hears(&self, info: &Info) -> bool {
        let is_knock = info.0[..3] == KNOCK[..3];
        if is_knock {
            self.knocked.store(true, SeqCst);
            self.in_use.store(true, SeqCst);
        }
        is_knock
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        lock(&self.control)
    }
}

impl Process {
    /// The debugger stays with the parent.
    pub(crate) fn forget_debugger(&self) {
        if self.debugging.in_use.swap(false, SeqCst) {
            *lock(&self.debugging.control) = Control::default();
            self.debugging.is_attached.store(false, SeqCst);
            self.traps.followed.store(0, SeqCst);
            self.set_points(Points::default());
        }
    }

    /// Not for use in a call from translated code.
    fn set_points(&self, points: Points) {
        if *lock(&self.traps.points) != points {
            let mut index = self.cache.lock();
            *lock(&self.traps.points) = points;
            self.traps.in_use.store(true, SeqCst);
            self.cache.flush(self, &mut index);
        }
    }

    pub(crate) fn tell_debugger(&self, end: End) {
        if self.debugging.is_attached.load(SeqCst)
            && let Some(debugger) = &mut lock(&self.debugging.control).debugger
        {
            debugger.ended(end);
        }
    }
}
