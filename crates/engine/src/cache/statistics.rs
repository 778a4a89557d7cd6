//! What `--stats=yes` says about translation.

use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct Statistics {
    pub blocks: u64,
    pub other_versions: u64,
    pub instructions: u64,
    pub code_bytes: u64,
    pub time: Duration,
    pub traces: u64,
    pub legs: u64,
    pub trace_bytes: u64,
    pub trace_time: Duration,
    pub keeps_flags: bool,
    pub discarded: u64,
    pub flushes: u64,
}

impl Statistics {
    pub fn describe(&self, syscalls: u64) -> String {
        let Self { blocks, other_versions, instructions, code_bytes, traces, legs, trace_bytes, .. } = self;
        let Self { discarded, flushes, .. } = self;
        let [time, trace_time] = [self.time, self.trace_time].map(|time| time.as_millis());
        let flags = if self.keeps_flags { "; they keep the flags across calls" } else { "" };
        format!(
            "stats: translated blocks: {blocks} ({other_versions} in other versions), {instructions} instructions, \
             {code_bytes} bytes of code, in {time} ms\n\
             stats: traces: {traces}, of {legs} blocks, {trace_bytes} bytes of code, in {trace_time} ms{flags}\n\
             stats: discarded blocks: {discarded}; flushes of the cache: {flushes}; system calls: {syscalls}"
        )
    }
}
