//! Frames as the heap profiles spell them.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_engine::Process;
use vakt_symbols::{Frame, code_addresses};

pub struct Label {
    pub function: String,
    /// `0x4005D6: parse (json.c:12)`
    pub text: String,
}

pub struct Labels {
    process: &'static Process,
    known: FxHashMap<u64, Vec<Arc<Label>>>,
}

impl Labels {
    pub fn new(process: &'static Process) -> Self {
        Self { process, known: FxHashMap::default() }
    }

    /// With inlined calls, and down to `main`. The first `skipped` addresses are left out.
    pub fn of(&mut self, stack: &[u64], skipped: usize) -> Vec<Arc<Label>> {
        let (process, mut labels) = (self.process, Vec::new());
        for address in code_addresses(stack).skip(skipped) {
            let look_up =
                || process.modules.symbolize(address).into_iter().map(|it| label(process, address, it)).collect();
            labels.extend_from_slice(self.known.entry(address).or_insert_with(look_up));
            if !process.options.show_below_main && labels.last().is_some_and(|last| last.function == "main") {
                break;
            }
        }
        labels
    }
}

fn label(process: &Process, address: u64, frame: Frame) -> Arc<Label> {
    let options = &process.options;
    let function = if options.demangle { frame.function } else { frame.linkage_name }.unwrap_or_else(|| "???".into());
    let place = match (frame.file.zip(frame.line), frame.module) {
        (Some((path, line)), _) => {
            let shown = match &options.fullpath_after[..] {
                [] => path.rsplit('/').next(),
                marks => marks.iter().find_map(|mark| Some(path.split_once(mark.as_str())?.1)),
            };
            format!(" ({}:{line})", shown.unwrap_or(&path))
        }
        (None, Some(module)) => format!(" (in {})", module.display()),
        (None, None) => String::new(),
    };
    Arc::new(Label { text: format!("0x{address:X}: {function}{place}"), function })
}
