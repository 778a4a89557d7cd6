//! One kind of result for every source of evidence: the engine's tools, the compiled runtime and other tools' logs.
//!
//! A [`Finding`] holds facts only. What is not known is `None` or empty, and is left out of the JSON. Build one with
//! `Finding { kind, stack, ..Finding::default() }`, so that new fields break nobody.
#![forbid(unsafe_code)]

#[macro_use]
mod record;

mod baseline;
mod detail;
mod file;
mod fingerprint;
mod frame;
mod json;
mod kind;
mod library_files;
mod object;
mod ownership;
mod short_name;
mod system;
mod unchecked;

pub use baseline::Baseline;
pub use detail::*;
pub use file::{Damage, MAX_FILE_BYTES, for_each_record};
pub use fingerprint::{FINGERPRINT_FRAMES, Twins, fnv1a};
pub use frame::Frame;
pub use json::{JsonError, VERSION};
pub use kind::Kind;
pub use object::{Element, Member, Object, Storage};
pub use ownership::{is_allocator, own_frame, telling_frames};
pub use record::{Address, Extra};
pub use short_name::shorten;
pub use system::is_systems_own;
pub use unchecked::{Gap, Unchecked, caveats};

record! {
    /// One bug, as seen once. Every stack is innermost first and includes inlined frames.
    pub struct Finding {
        #[always] pub kind: Kind,
        ;
        /// A whole sentence in the program's own names.
        pub summary: String,
        /// Names the bug, not the run: see [`Finding::compute_fingerprint`].
        pub fingerprint: Option<String>,
        /// For `undefined-behavior`, the name that `-fsanitize=` takes; for `other`, the report's own name.
        pub check: Option<String>,
        /// What found it: `memcheck`, `AddressSanitizer`, `KASAN`.
        pub tool: Option<String>,
        /// The finder's own words, where they say what no field does: UBSan's message, a thread API's complaint.
        pub message: Option<String>,
        pub access: Option<Access>,
        /// Where it happened. For a leak, the allocation.
        pub stack: Vec<Frame>,
        /// The memory concerned. For an undefined value that is not a system call's buffer, where it came from.
        pub object: Option<Object>,
        pub allocated: Vec<Frame>,
        pub freed: Vec<Frame>,
        /// Where an undefined value was created.
        pub origin: Vec<Frame>,
        /// Where the last pointer to a leaked block died.
        pub lost: Vec<Frame>,
        /// The other side of a race or of a lock order.
        pub other: Vec<Frame>,
        pub other_access: Option<Access>,
        /// Further stacks, each with its meaning: where a lock was taken or made.
        pub related: Vec<Related>,
        pub leak: Option<Leak>,
        pub undefined: Option<Undefined>,
        /// The system call that was given the bad memory or value.
        pub syscall: Option<Syscall>,
        pub release: Option<Release>,
        pub request: Option<Request>,
        pub overlap: Option<Overlap>,
        pub operands: Option<Operands>,
        /// The signal that ended the program at this operation.
        pub signal: Option<Signal>,
        /// Left out when the program has only ever had one thread.
        pub thread: Option<Thread>,
        pub other_thread: Option<Thread>,
        pub allocated_thread: Option<Thread>,
        pub freed_thread: Option<Thread>,
        /// The numbers and pointers that the program's innermost own line names, at that moment.
        pub variables: Vec<Variable>,
        /// Whole sentences on what was inferred or is missing.
        pub notes: Vec<String>,
        pub pid: Option<u32>,
        /// How many findings were merged into this one, when more than one.
        pub count: Option<u64>,
    }
}

impl Finding {
    /// A finding of which only the kind is known.
    pub fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// The innermost frame in the program's own code, or else the innermost frame. For a leak, it is no wrapper of the
    /// allocator.
    pub fn place(&self) -> Option<&Frame> {
        let own = if self.kind == Kind::Leak { telling_frames(&self.stack).next() } else { own_frame(&self.stack) };
        own.or(self.stack.first())
    }

    /// Every stack, for passes that fill in or rewrite frames.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Frame>> {
        let threads = [&mut self.thread, &mut self.other_thread, &mut self.allocated_thread, &mut self.freed_thread];
        [&mut self.stack, &mut self.allocated, &mut self.freed, &mut self.origin, &mut self.lost, &mut self.other]
            .into_iter()
            .chain(self.related.iter_mut().map(|related| &mut related.stack))
            .chain(
                self.leak
                    .iter_mut()
                    .flat_map(|leak| leak.owned.iter_mut().map(|owned| &mut owned.stack).chain([&mut leak.owner])),
            )
            .chain(threads.into_iter().flatten().map(|thread| &mut thread.created))
    }
}
