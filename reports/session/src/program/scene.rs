//! The stopped thread as the program sees it: its own functions, their variables, and memory.

use crate::{Definedness, Machine};
use std::cell::OnceCell;
use std::sync::Arc;
use vakt_finding::Frame;
use vakt_symbols::{CallFrame, Module, Modules, Variable};

/// How far up the stack a local variable is looked for.
const MAX_FRAMES: usize = 256;
/// How many of the program's functions may lend a heap block their pointer's name, and within how many frames.
const MAX_CALLS: usize = 6;
const MAX_CALL_FRAMES: usize = 32;

/// One of the program's own functions on the stack.
pub(super) struct Call {
    pub module: Arc<Module>,
    pub address: u64,
    pub line: Option<u32>,
    /// Those that are in scope and have been declared.
    pub variables: Vec<Variable>,
}

pub(super) struct Scene<'a> {
    pub modules: &'a Modules,
    pub definedness: Option<&'a dyn Definedness>,
    pub frames: Vec<CallFrame>,
    /// Innermost first.
    pub calls: Vec<Call>,
    machine: Option<Machine<'a>>,
    globals: OnceCell<Vec<Variable>>,
}

impl<'a> Scene<'a> {
    pub fn new(modules: &'a Modules, machine: Option<Machine<'a>>, definedness: Option<&'a dyn Definedness>) -> Self {
        let mut scene =
            Self { modules, definedness, frames: Vec::new(), calls: Vec::new(), machine, globals: OnceCell::new() };
        if let Some(Machine { pc, registers, .. }) = machine {
            scene.frames = modules.call_frames(pc, registers, |address| scene.word(address), MAX_FRAMES);
            let frames = scene.frames.iter().take(MAX_CALL_FRAMES);
            scene.calls = frames.flat_map(|frame| scene.calls_in(frame)).take(MAX_CALLS).collect();
        }
        scene
    }

    fn calls_in(&self, frame: &CallFrame) -> Vec<Call> {
        let address = frame.code_address();
        let Some(module) = self.modules.find(address).filter(|module| module.has_own_variables()) else {
            return Vec::new();
        };
        let functions = module.functions_in(frame, |address| self.word(address));
        let calls = module.symbolize(address).into_iter().zip(functions).filter_map(|(place, function)| {
            let (line, mut variables) = (place.line, function.variables);
            variables.retain(|variable| variable.in_scope && (variable.is_parameter || variable.declared.line <= line));
            let is_own = Frame { function: place.function, file: place.file, ..Frame::default() }.is_own();
            is_own.then(|| Call { module: module.clone(), address, line, variables })
        });
        calls.collect()
    }

    /// Whether the innermost own call is the one that this frame shows.
    pub fn is_at(&self, frame: &Frame) -> bool {
        self.calls.first().is_some_and(|call| call.line == frame.line)
    }

    /// Those of the source file of the innermost own call.
    pub fn globals(&self) -> &[Variable] {
        self.globals
            .get_or_init(|| self.calls.first().map_or(Vec::new(), |call| call.module.globals_beside(call.address)))
    }

    /// Eight bytes, or as many as can be read at the end of a mapping.
    pub fn word(&self, address: u64) -> Option<u64> {
        let (read, mut bytes) = (self.machine?.read, [0; 8]);
        [8, 4, 2, 1].into_iter().any(|size| read(address, &mut bytes[..size])).then(|| u64::from_le_bytes(bytes))
    }
}
