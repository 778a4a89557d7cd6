//! The code that calls a stand-in, and what the stand-in can ask for next.

use vakt_ir::{Code, Comparison, HelperId, Op, Test, Value, Version};

/// The version in which a function that has a stand-in is translated as it is.
pub const ORIGINAL: Version = Version(255);
/// Stand-ins resume here and at the next addresses after a [`detour`](vakt_engine::Thread::detour). Nothing can be
/// mapped there.
pub const RESUME: u64 = 0xfc0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Return = 0,
    /// The program's own function is to run after all.
    RunOriginal,
    /// The stand-in has called [`fail_access`](vakt_engine::Thread::fail_access).
    Fault,
}

/// Calls a helper that answers with an [`Outcome`]. What follows runs if that is `Return`.
pub fn call_stand_in(code: &mut Code, helper: HelperId, argument: u64, keeps_vectors: bool) {
    let outcome = code.call_as_function(helper, [argument.into(), Value::ZERO, Value::ZERO], keeps_vectors);
    code.when(Test::Compare(Comparison::NotEqual, outcome, Value::ZERO), |code| {
        code.exit_when(Test::Compare(Comparison::Equal, outcome, (Outcome::RunOriginal as u64).into()), ORIGINAL);
        code.push(Op::Yield);
    });
}
