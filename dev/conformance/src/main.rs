//! The conformance suite for back ends: a tool that puts random operations before a program's instructions.
//!
//! Each run of operations is a *case*. Just before it, a call fills all that it can touch with random bytes and has a plain
//! interpreter work out what must come of them; just after it, another call compares. The program's own instructions
//! supply every state that registers and flags can be in, and its output shows that neither was disturbed. Nothing here
//! names a processor, so a new back end needs nothing new.
#![no_main]

mod generate;
mod interpret;
mod world;

use generate::{CHECK, ECHO, EXITED, MAY_YIELD, PREDICT, SUCCESSOR, SUCCESSORS, WRONG_VERSION};
use interpret::{Ending, Prediction, echo};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use vakt_engine::{Needs, Process, Thread, Tool, ToolThread, lock};
use vakt_ir::{Block, Code, HelperId, Op, Version};
use vakt_pages::LARGEST_PAGE;
use vakt_testkit::Random;
use world::World;

const NEEDS: Needs = Needs { shadow: true, adds_code: true, table: LARGEST_PAGE as usize, ..Needs::NOTHING };

vakt_engine::main!(NEEDS, |process| Ok(Box::new(Suite::new(process))));

struct Suite {
    seed: u64,
    /// A page of the program's memory that the program knows nothing of.
    scratch: u64,
    cases: Mutex<Vec<Arc<[Op]>>>,
}

impl Suite {
    fn new(process: &Process) -> Self {
        let scratch = process.tool_heap().expect("it comes with the shadow").start;
        process.open_heap_pages(scratch..scratch + LARGEST_PAGE, false);
        let seed = std::env::var("SEED").map_or(0, |text| text.parse().expect("SEED is a number"));
        Self { seed, scratch, cases: Mutex::default() }
    }
}

impl Tool for Suite {
    fn instrument(&self, block: &Block, code: &mut Code) {
        generate::block(block, code, (self.seed, self.scratch), &mut lock(&self.cases));
    }

    fn allows_traces(&self) -> bool {
        true
    }

    fn is_successor(&self, version: Version) -> bool {
        SUCCESSORS.contains(&version)
    }

    fn start_thread(&'static self, _: &mut Thread) -> Box<dyn ToolThread> {
        let (running, echoes, done) = (None, Vec::new(), BTreeSet::new());
        Box::new(Checker { suite: self, random: Random(self.seed), running, echoes, done, passed: 0 })
    }
}

struct Checker {
    suite: &'static Suite,
    random: Random,
    running: Option<(Arc<[Op]>, Prediction)>,
    /// The arguments of the calls that the running case has made.
    echoes: Vec<[u64; 3]>,
    /// The kinds of operation and of test that have run.
    done: BTreeSet<&'static str>,
    passed: u64,
}

impl Checker {
    fn predict(&mut self, thread: &mut Thread, case: usize) {
        // Only a yield leaves a case without a check, and comes back to its start.
        let has_yielded = self.running.is_some();
        if has_yielded {
            self.check(thread, Ending::Yield);
        }
        thread.set_slot(MAY_YIELD, (!has_yielded).into());
        let ops = lock(&self.suite.cases)[case].clone();
        let world = World::scramble(thread, self.suite.scratch, &mut self.random);
        self.running = Some((ops.clone(), interpret::run(&ops, world, &mut self.done)));
    }

    fn check(&mut self, thread: &mut Thread, ending: Ending) {
        let (ops, expected) = self.running.take().expect("a case ends that has not begun");
        let echoes = std::mem::take(&mut self.echoes);
        let fault = expected.world.first_difference(thread).or_else(|| {
            let (found, expected) = ((ending, &echoes), (expected.ending, &expected.echoes));
            (found != expected).then(|| format!("it ends and calls as {found:x?}, not as {expected:x?}"))
        });
        if let Some(fault) = fault {
            ops.iter().for_each(|op| thread.process.session.print(&format!("{op:x?}")));
            panic!("in the case above, at {:#x}, {fault}", thread.pc());
        }
        self.passed += 1;
    }
}

impl ToolThread for Checker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, arguments: [u64; 3]) -> u64 {
        match helper {
            PREDICT => self.predict(thread, arguments[0] as usize),
            CHECK => self.check(thread, Ending::Last),
            EXITED => self.check(thread, Ending::Exit),
            ECHO => self.echoes.push(arguments),
            WRONG_VERSION => panic!("{:#x} runs in version {}, not in {}", thread.pc(), arguments[0], arguments[1]),
            _ => panic!("a call arrives with the helper {}", helper.0),
        }
        echo(arguments)
    }

    fn version(&self, thread: &Thread) -> Version {
        Version(thread.slot(SUCCESSOR) as u8)
    }

    fn finish(&mut self, thread: &mut Thread) {
        let kinds = Vec::from_iter(self.done.iter().copied()).join(" ");
        thread.process.session.print(&format!("{} cases passed, with: {kinds}", self.passed));
    }
}
