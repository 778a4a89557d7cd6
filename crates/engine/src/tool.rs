//! What a tool can do. Every method has a default, so the empty tool is an empty `impl`.

use crate::Thread;
use std::ops::Range;
use std::sync::Arc;
use vakt_ir::{AccessKind, Block, Code, HelperId, Leg, Version};
use vakt_report::Problem;
use vakt_report::finding::{Kind, Op};
use vakt_symbols::Module;
use vakt_syscalls::{Effect, Name};

/// What a tool needs before anything is loaded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// A [`Shadow`](crate::Shadow), and a range for a heap of its own.
    pub shadow: bool,
    /// It adds code. The engine then works out where flags are dead, and hides AVX-512 unless asked not to.
    pub adds_code: bool,
    /// It wants to hear what the kernel reads and writes.
    pub kernel_accesses: bool,
    /// The bytes in each thread's [table](Thread::table): whole pages, up to [`vakt_ir::Place::TABLE_SIZE`].
    pub table: usize,
}

impl Needs {
    pub const NOTHING: Self = Self { shadow: false, adds_code: false, kernel_accesses: false, table: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The block runs on past conditional branches.
    Long,
    /// It ends at the first.
    Basic,
    /// The tool stands in for a function. Whatever is at the address, the block is one instruction: a return.
    StandIn,
}

/// The part of a tool that all threads share. They run in parallel, so every hook takes `&self`.
pub trait Tool: Sync {
    fn extent(&self, _pc: u64, _version: Version) -> Extent {
        Extent::Long
    }

    /// Called at translation, not at each execution. It must not call back into the engine.
    fn instrument(&self, block: &Block, code: &mut Code) {
        code.copy(block);
    }

    /// Whether hot code may be translated again, as a trace. [`instrument`](Self::instrument) is then called more than
    /// once for a block, and what follows a conditional branch in a block may be left to another block.
    fn allows_traces(&self) -> bool {
        false
    }

    /// Takes out of a trace what its earlier legs have made needless.
    fn improve_trace(&self, _legs: &mut [Leg]) {}

    /// Whether the tool ever names this version in an [`Op::Successor`](vakt_ir::Op::Successor).
    fn is_successor(&self, _version: Version) -> bool {
        false
    }

    /// Called in the new thread, before its first instruction.
    fn start_thread(&'static self, _thread: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(NoTool)
    }

    /// Called before any of the module's code runs.
    fn module_loaded(&self, _module: &Arc<Module>) {}

    fn module_unloaded(&self, _module: &Arc<Module>) {}

    /// These pages were mapped, unmapped or emptied: what they held is gone.
    fn memory_reset(&self, _range: Range<u64>) {}

    /// The kernel moved these pages. The source is reset afterwards.
    fn memory_moved(&self, _from: Range<u64>, _to: u64) {}

    /// Calls `fork` while holding every lock of the tool's.
    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        fork();
    }

    /// The heap block that an address lies in or beside, for a debugger.
    fn block_near(&self, _address: u64) -> Option<vakt_report::Block<'_>> {
        None
    }

    fn debugger_wrote(&self, _range: Range<u64>) {}

    /// How to use each of its monitor commands: the name, then the arguments.
    fn monitor_commands(&self) -> &'static [&'static str] {
        &[]
    }

    /// Carries out one of those, with every other thread stopped. Answers with its output, or with what is wrong.
    fn monitor(&self, _thread: &mut Thread, name: &str, _arguments: &[&str]) -> Result<String, String> {
        Err(format!("this tool has no command {name}"))
    }

    /// Functions of the program's, with no arguments, to run when it exits normally and has one thread left.
    fn cleanup_functions(&self) -> Vec<u64> {
        Vec::new()
    }
}

/// A processor's refusal to touch memory or to run code.
#[derive(Clone, Copy, Debug)]
pub struct BadAccess {
    pub address: u64,
    /// How the instruction uses the address, and on how many bytes (0 if not known). `None` if it is a jump's target.
    pub access: Option<(AccessKind, u64)>,
}

impl BadAccess {
    /// What it is, for all that the engine knows.
    pub fn problem(&self, thread: &Thread) -> Problem<'static> {
        /// The kernel lets nothing be mapped below this, by default.
        const NULL_PAGES: u64 = 1 << 16;
        const LARGEST_FRAME: u64 = 1 << 32;
        let (op, size) = match self.access {
            Some((AccessKind::Write, size)) => (Op::Write, size),
            Some((_, size)) => (Op::Read, size),
            None => (Op::Execute, 0),
        };
        let (address, sp, stack) = (self.address, thread.sp(), thread.stack());
        let near_sp = op != Op::Execute && address.saturating_add(NULL_PAGES) >= sp;
        let is_past_stack = sp < stack.start + NULL_PAGES
            && address < stack.start + NULL_PAGES
            && stack.start < sp.saturating_add(LARGEST_FRAME);
        let kind = match address {
            ..NULL_PAGES => Kind::NullDereference,
            _ if near_sp && (is_past_stack || address.abs_diff(sp) <= 256) => Kind::StackOverflow,
            _ => Kind::WildAccess,
        };
        Problem::access(kind, op, address, size)
    }
}

/// The part of a tool that belongs to one thread.
pub trait ToolThread {
    /// The target of [`Code::call`].
    fn call(&mut self, _thread: &mut Thread, _helper: HelperId, _arguments: [u64; 3]) -> u64 {
        0
    }

    /// The target of [`Routine::Shortcut`](vakt_ir::Routine::Shortcut). It gives the function's result, or else changes
    /// nothing. The thread's registers are not to be had, nor is anything that needs them, such as a report.
    fn shortcut(&mut self, _thread: &mut Thread, _entry: &vakt_ir::FunctionEntry) -> Option<u64> {
        None
    }

    /// The version in which the thread goes on after a system call, a signal or any other stop.
    fn version(&self, _thread: &Thread) -> Version {
        Version::default()
    }

    /// The kernel is about to use the low `size` bytes of this register.
    fn kernel_reads_register(&mut self, _thread: &mut Thread, _name: Name, _register: u16, _size: usize) {}

    /// The kernel is about to read this memory, or may write it.
    fn kernel_will_touch(&mut self, _thread: &mut Thread, _effect: Effect) {}

    fn kernel_wrote(&mut self, _thread: &mut Thread, _range: Range<u64>) {}

    /// A call that is made again after a signal begins again. One that never returns does not end.
    fn system_call_begins(&mut self, _thread: &mut Thread, _name: &'static str) {}

    /// The result is negative for a failure.
    fn system_call_ended(&mut self, _thread: &mut Thread, _name: &'static str, _arguments: [u64; 6], _result: i64) {}

    /// A signal, a fault or the engine has stopped the thread inside the block that starts at `block`, and the rest of
    /// it will not run. If `begun`, the tool's code before the instruction at the thread's `pc` has run, or some of it.
    /// Like a call from translated code, this must not wait for the engine.
    fn cut_short(&mut self, _thread: &mut Thread, _block: u64, _begun: bool) {}

    /// The instruction at the thread's `pc` has faulted, perhaps after the tool's code for it had run, and the program
    /// has a handler. If that returns, the instruction and the tool's code run again.
    fn instruction_faulted(&mut self, _thread: &mut Thread) {}

    /// This thread is about to start the one with this number.
    fn spawning(&mut self, _thread: &mut Thread, _child: u32) {}

    /// This thread is the only one of a new process.
    fn forked(&mut self, _thread: &mut Thread) {}

    /// A handler is about to run, on this frame. The registers are already the handler's.
    fn signal_entered(&mut self, _thread: &mut Thread, _frame: Range<u64>) {}

    /// The thread has taken its registers from the frame that starts here.
    fn signal_returned(&mut self, _thread: &mut Thread, _frame: u64) {}

    /// The program faulted by mistake. If that ends it, and the tool reports nothing, the engine does.
    fn bad_access(&mut self, _thread: &mut Thread, _access: BadAccess) {}

    /// The answer to a request from the program, or `None` if it is not one of this tool's.
    fn client_request(&mut self, _thread: &mut Thread, _request: u64, _arguments: [u64; 5]) -> Option<u64> {
        None
    }

    /// This thread ends, and others go on.
    fn exit(&mut self, _thread: &mut Thread) {}

    /// The process ends, by exit or by signal. Every other thread is stopped.
    fn finish(&mut self, _thread: &mut Thread) {}
}

/// The tool that adds nothing.
pub struct NoTool;

impl Tool for NoTool {
    fn allows_traces(&self) -> bool {
        true
    }
}

impl ToolThread for NoTool {}
