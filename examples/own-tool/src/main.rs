//! Finds the loads and stores that straddle two cache lines, and lists their source lines.
#![no_main]

use std::collections::BTreeMap;
use std::sync::Mutex;
use vakt_engine::{Needs, Thread, Tool, ToolThread, lock};
use vakt_ir::{BinaryOp, Block, Code, Comparison, HelperId, Pointer, Shape, Test, Value};

const LINE: u64 = 64;
const STRADDLES: HelperId = HelperId(0);

vakt_engine::main!(Needs { adds_code: true, ..Needs::NOTHING }, |_process| Ok(Box::new(Straddle::default())));

/// What all threads share.
#[derive(Default)]
struct Straddle {
    by_instruction: Mutex<BTreeMap<u64, u64>>,
}

impl Tool for Straddle {
    /// Runs once for each block of the program, however often that block runs.
    fn instrument(&self, block: &Block, code: &mut Code) {
        for (index, instruction) in block.instructions.iter().enumerate() {
            code.begin(index);
            for (number, access) in (0..).zip(instruction.accesses()).filter(|(_, it)| it.shape == Shape::Plain) {
                let address = code.address(Pointer::Access(number), 0);
                let offset = code.binary(BinaryOp::And, address, LINE - 1);
                let end = code.binary(BinaryOp::Add, offset, u64::from(access.size));
                code.when(Test::Compare(Comparison::NotBelow, end, (LINE + 1).into()), |code| {
                    code.call(STRADDLES, [Value::ZERO; 3]);
                });
            }
            code.execute();
        }
    }

    fn start_thread(&'static self, _: &mut Thread) -> Box<dyn ToolThread> {
        Box::new(Worker(self))
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _held = lock(&self.by_instruction);
        fork();
    }
}

/// What each thread has to itself.
struct Worker(&'static Straddle);

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, _: HelperId, _: [u64; 3]) -> u64 {
        *lock(&self.0.by_instruction).entry(thread.pc()).or_default() += 1;
        0
    }

    fn finish(&mut self, thread: &mut Thread) {
        let mut counts = Vec::from_iter(lock(&self.0.by_instruction).iter().map(|(&pc, &count)| (count, pc)));
        counts.sort_unstable_by(|a, b| b.cmp(a));
        for (count, pc) in counts.into_iter().take(5) {
            let frame = thread.process.modules.symbolize(pc).remove(0);
            let function = frame.function.unwrap_or_else(|| format!("{pc:#x}"));
            let place = frame.file.zip(frame.line).map(|(file, line)| format!(" at {file}:{line}"));
            thread.process.session.print(&format!("{count} in {function}{}", place.unwrap_or_default()));
        }
    }
}
