//! A `longjmp` leaves functions that never say so. So each `setjmp` notes how deep the calls are.

use crate::fiber::{self, Fiber};
use vakt_runtime::thread::Busy;

/// Runs `work` on the fiber's targets, with the present depth.
fn with_targets(work: impl FnOnce(&mut Vec<(u64, usize)>, &Fiber)) {
    let busy = Busy::enter();
    if let Some(fiber) = fiber::current().filter(|_| busy.is_outermost) {
        let mut targets = fiber.jump_targets.take();
        work(&mut targets, fiber);
        fiber.jump_targets.set(targets);
    }
}

fn note_target(buffer: u64) {
    with_targets(|targets, Fiber { calls, .. }| {
        targets.retain(|&(other, depth)| other != buffer && depth <= calls.depth());
        targets.push((buffer, calls.depth()));
    });
}

fn jump_to(buffer: u64) {
    with_targets(|targets, fiber| {
        if let Some(&(_, depth)) = targets.iter().rfind(|target| target.0 == buffer) {
            (depth..fiber.calls.depth()).for_each(|_| fiber.calls.pop());
            fiber.leave_handler_by_jump(depth);
        }
    });
}

/// Each call goes on to the C library with no frame of ours left.
macro_rules! passing {
    ($work:ident: $($name:ident)+) => {$(
        saving!($name => |_, call| {
            $work(call.integer(0));
            next_address!($name)
        });
    )+};
}
passing!(note_target: setjmp _setjmp __sigsetjmp);
passing!(jump_to: longjmp _longjmp siglongjmp __longjmp_chk);
