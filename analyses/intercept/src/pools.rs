//! Notices a pool that no call of `malloc` or its kin would show, so that the verdict can admit it.
//!
//! A program's own `operator new` must allocate, and so must the function with which Rust grows a vector, even when the
//! allocator has been inlined into it. If such a *witness* runs twice with no block made between, it has blocks of its own.
//! One that was inlined too, or has hardly run, is judged by whether its code leads to an allocator.

use crate::{Allocator, AllocatorFunctions, Outcome};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_engine::Thread;
use vakt_ir::{Anchor, Control, Instruction};
use vakt_libc::allocators::{Action, ROWS};
use vakt_symbols::{Module, Symbol};

/// The operators that cannot return without a block.
const OPERATORS: [&str; 2] = ["_Znwm", "_Znam"];
/// Calls are followed this deep. Further down, a failure's report allocates too.
const DEEPEST_CALL: usize = 3;
/// A stub that leads to another module has jumped within this many bytes.
const LONGEST_STUB: u64 = 16;
/// Counting the blocks takes a lock, so a thread believes a witness that has allocated this often.
const MOST_HEARINGS: u32 = 1 << 16;

pub(crate) const INLINED: &str = "its own allocator was optimised into its callers";

/// What the threads have seen of the witnesses.
#[derive(Default)]
pub(crate) struct Witnesses {
    /// Those of the first module that has any.
    first: OnceLock<Vec<u64>>,
    has_spoken: AtomicBool,
}

pub(crate) fn is_operator(symbol: &Symbol) -> bool {
    OPERATORS.iter().any(|name| name.as_bytes() == symbol.name())
}

pub(crate) fn rust_witnesses(module: &Module) -> Vec<Symbol<'_>> {
    let prefixes: &[&str] = if module.is_system_library() { &[] } else { &["_ZN5alloc7raw_vec", "_RNvMs"] };
    let grows = |name: &str| name.contains("5alloc7raw_vec") && name.contains("11finish_grow");
    let symbols = prefixes.iter().flat_map(|prefix| module.functions_starting_with(prefix.as_bytes()));
    symbols.filter(|symbol| str::from_utf8(symbol.name()).is_ok_and(grows)).collect()
}

/// Reads a module's code for its calls of allocators.
struct Reader<'a> {
    functions: &'a AllocatorFunctions,
    module: &'a Module,
    /// Where it has their addresses.
    imports: Vec<u64>,
}

impl<'a> Reader<'a> {
    fn new(functions: &'a AllocatorFunctions, module: &'a Module) -> Self {
        let rows = ROWS.iter().filter(|row| matches!(row.action, Action::Allocate | Action::Reallocate));
        Self {
            functions,
            module,
            imports: module.imports_named(&Vec::from_iter(rows.flat_map(|row| row.names.split(' ')))),
        }
    }

    fn decode(&self, code: Range<u64>) -> Vec<Instruction> {
        let mut instructions = Vec::new();
        self.functions.process.describe_code(code, &mut |instruction, _| instructions.push(*instruction));
        instructions
    }

    fn reads_import(&self, instruction: &Instruction) -> bool {
        instruction.accesses().iter().any(|it| matches!(it.anchor, Anchor::Fixed(word) if self.imports.contains(&word)))
    }

    fn allocates(&self, instruction: &Instruction) -> bool {
        let (Control::Call(Some(target)) | Control::Jump(Some(target))) = instruction.control else {
            return self.reads_import(instruction);
        };
        let first_jump = self.decode(target..target + LONGEST_STUB).into_iter().find(|it| it.control != Control::Next);
        self.functions.is_known_allocator(target) || first_jump.is_some_and(|jump| self.reads_import(&jump))
    }

    /// The function that the instruction calls or jumps to, unless that lies too deep.
    fn callee(&self, instruction: &Instruction, depth: usize) -> Option<Symbol<'a>> {
        let to = match (instruction.control, instruction.accesses().first().map(|access| access.anchor)) {
            (Control::Call(Some(to)) | Control::Jump(Some(to)), _) => to,
            // Rust calls its own functions through the table of addresses.
            (_, Some(Anchor::Fixed(word))) => self.functions.process.memory().word(word)?,
            _ => return None,
        };
        self.module.function_at(to).filter(|callee| callee.address == to && depth < DEEPEST_CALL)
    }

    /// Whether the function can return without running an instruction that `is_barred`.
    fn has_way_round(&self, function: &Symbol, is_barred: &dyn Fn(&Instruction) -> bool) -> bool {
        let range = function.address..function.address + function.size;
        let code = self.decode(range.clone());
        let (mut seen, mut pending) = (FxHashSet::default(), vec![function.address]);
        while let Some(pc) = pending.pop() {
            // Only a throw leaves by a branch, or by the function's end.
            let Some(instruction) = code.iter().find(|it| it.pc == pc) else { continue };
            match instruction.control {
                _ if !seen.insert(pc) || is_barred(instruction) => {}
                Control::Jump(Some(target)) if range.contains(&target) => pending.push(target),
                Control::Return | Control::Jump(_) => return true,
                Control::Branch(target) => pending.extend([target, instruction.next_pc()]),
                _ => pending.push(instruction.next_pc()),
            }
        }
        false
    }

    /// As the C++ library's own operators do.
    fn always_allocates(&self, function: &Symbol, depth: usize) -> bool {
        !self.has_way_round(function, &|instruction| {
            self.allocates(instruction)
                || self.callee(instruction, depth).is_some_and(|callee| self.always_allocates(&callee, depth + 1))
        })
    }

    fn may_allocate(&self, function: &Symbol, depth: usize) -> bool {
        let code = self.decode(function.address..function.address + function.size);
        code.iter().any(|instruction| self.may_lead_to_allocator(instruction, depth))
    }

    fn may_lead_to_allocator(&self, instruction: &Instruction, depth: usize) -> bool {
        self.allocates(instruction)
            || self.callee(instruction, depth).is_some_and(|callee| self.may_allocate(&callee, depth + 1))
    }

    /// An operator has a block whenever it returns, but a vector may fail to grow.
    fn has_pool(&self, witness: &Symbol) -> bool {
        match is_operator(witness) {
            true => self.has_way_round(witness, &|instruction| self.may_lead_to_allocator(instruction, 0)),
            false => !self.may_allocate(witness, 0),
        }
    }
}

impl AllocatorFunctions {
    /// Answers with those of a module's witnesses that need watching.
    pub(crate) fn note_witnesses(&self, module: &Module, witnesses: &[Symbol]) -> Vec<u64> {
        let Some(reader) = witnesses.first().map(|_| Reader::new(self, module)) else { return Vec::new() };
        let doubtful =
            Vec::from_iter(witnesses.iter().filter(|it| !reader.always_allocates(it, 0)).map(|it| it.address));
        if !doubtful.is_empty() {
            self.witnesses.first.get_or_init(|| doubtful.clone());
        }
        doubtful
    }

    /// For the end of a run.
    pub(crate) fn judge_silent_witnesses(&self) -> Option<()> {
        let addresses = self.witnesses.first.get().filter(|_| !self.witnesses.has_spoken.load(Relaxed))?;
        let module = self.process.modules.find(addresses[0]).filter(|module| module.is_loaded())?;
        let reader = Reader::new(self, &module);
        let mut witnesses = addresses.iter().filter_map(|&address| module.function_at(address));
        witnesses.find(|witness| reader.has_pool(witness)).map(|witness| self.admit_pool(witness.address))
    }

    fn admit_pool(&self, witness: u64) {
        let module = self.process.modules.find(witness);
        let is_operator = module.as_ref().and_then(|it| it.function_at(witness)).is_some_and(|it| is_operator(&it));
        self.admit(
            module.as_deref(),
            if is_operator { "its operator new gives out blocks of its own" } else { INLINED },
        );
    }
}

/// What one thread has heard.
#[derive(Default)]
pub(crate) struct Hearing {
    /// The latest witness, and how many blocks had been made by then.
    latest: (u64, u64),
    count: u32,
}

impl Allocator {
    /// At the entry of a witness.
    pub(crate) fn hear_witness(&mut self, thread: &Thread) -> Outcome {
        if self.hearing.count < MOST_HEARINGS {
            let (functions, now) = (&self.heap.functions, (thread.pc(), self.totals().allocations));
            let before = std::mem::replace(&mut self.hearing.latest, now);
            functions.witnesses.has_spoken.fetch_or(before.0 == now.0, Relaxed);
            self.hearing.count = if before == now { MOST_HEARINGS } else { self.hearing.count + 1 };
            if before == now {
                functions.admit_pool(now.0);
            }
        }
        Outcome::RunOriginal
    }
}
