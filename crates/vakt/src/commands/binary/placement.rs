//! Works out where the file was loaded in the run that made the log.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use vakt_finding::{Finding, Frame};
use vakt_symbols::Module;

const PAGE: u64 = 4096;
/// No bias, and where older and newer Valgrinds put a position-independent program.
const USUAL_BIASES: [u64; 3] = [0, 0x10_8000, 0x400_0000];
const KERNEL_TOOLS: [&str; 4] = ["KASAN", "KFENCE", "KMSAN", "KCSAN"];
/// Enough frames to settle the bias, and few enough to try each one's.
const SAMPLE: usize = 64;

/// Where each function starts, by its symbol. A name that several functions have maps to `None`.
pub type Functions = HashMap<Vec<u8>, Option<u64>>;

pub fn functions(module: &Module) -> Functions {
    let mut functions = Functions::new();
    for symbol in module.functions() {
        let start = functions.entry(symbol.name().to_vec()).or_insert(Some(symbol.address));
        start.take_if(|start| *start != symbol.address);
    }
    functions
}

pub struct Placement<'a> {
    pub module: &'a Module,
    functions: &'a Functions,
    /// What the loader added to the file's addresses.
    pub bias: u64,
    /// The kernel prints the address after each call; the other tools print one within it.
    after_call: u64,
}

impl<'a> Placement<'a> {
    /// Gives `None` if the log names another build of the file.
    pub fn find(module: &'a Module, functions: &'a Functions, finding: &mut Finding) -> Option<Self> {
        let after_call = u64::from(finding.tool.as_deref().is_some_and(|tool| KERNEL_TOOLS.contains(&tool)));
        let frames: Vec<&Frame> = finding.stacks_mut().flat_map(|stack| stack.iter().take(SAMPLE)).collect();
        let at = |bias| Self { module, functions, bias, after_call };
        let unmoved = at(0);
        if frames.iter().any(|frame| unmoved.has_name_of(frame) && unmoved.has_build_of(frame) == Some(false)) {
            return None;
        }
        let biases = frames.iter().flat_map(|frame| unmoved.biases_from(frame)).chain(USUAL_BIASES);
        let score = |placement: &Self| frames.iter().map(|frame| placement.support_from(frame)).sum::<i64>();
        // Of equals, the last wins, and that is the smallest.
        biases.collect::<BTreeSet<u64>>().into_iter().rev().map(at).max_by_key(score)
    }

    /// The frame's instruction as the file counts it, if it is in the file's code.
    pub fn offset_of(&self, frame: &Frame) -> Option<u64> {
        if !self.may_hold(frame) {
            return None;
        }
        let offset = match (frame.module_offset, frame.function_offset) {
            (Some(offset), _) => offset.0,
            (None, Some(offset)) => self.start_of(frame)?.checked_add(offset.0.saturating_sub(self.after_call))?,
            (None, None) => frame.address?.0.checked_sub(self.bias)?.checked_sub(self.after_call)?,
        };
        self.module.code_ranges().any(|code| code.contains(&offset)).then_some(offset)
    }

    fn start_of(&self, frame: &Frame) -> Option<u64> {
        *self.functions.get(frame.linkage_name.as_ref().or(frame.function.as_ref())?.as_bytes())?
    }

    fn has_name_of(&self, frame: &Frame) -> bool {
        let stem = |name: &str| name.split('.').next().map(str::to_owned);
        let own = Path::file_name(self.module.path()).and_then(|name| stem(name.to_str()?));
        frame.module_name().and_then(stem) == own
    }

    fn has_build_of(&self, frame: &Frame) -> Option<bool> {
        let own: String = self.module.build_id()?.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(*frame.build_id.as_ref()? == own)
    }

    /// A program may have been renamed, but a library is known by its name.
    fn may_hold(&self, frame: &Frame) -> bool {
        let Some(name) = frame.module_name() else { return true };
        let is_program = !name.contains(".so") && self.module.soname().is_none() && frame.function_offset.is_none();
        self.has_build_of(frame).unwrap_or_else(|| self.has_name_of(frame) || is_program)
    }

    fn biases_from(&self, frame: &Frame) -> Vec<u64> {
        let Some(address) = frame.address.filter(|_| self.may_hold(frame)) else { return Vec::new() };
        let by_offset = frame.module_offset.and_then(|offset| address.0.checked_sub(offset.0));
        let by_name =
            self.start_of(frame).and_then(|start| address.0.checked_sub(start)).map(|bias| bias / PAGE * PAGE);
        by_offset.into_iter().chain(by_name).collect()
    }

    /// How strongly a frame speaks for this bias, or against it.
    fn support_from(&self, frame: &Frame) -> i64 {
        let Some(offset) = self.offset_of(frame) else { return 0 };
        match (frame.address, frame.module_offset, &frame.function) {
            (Some(address), Some(_), _) => 100 * i64::from(address.0.wrapping_sub(offset) == self.bias),
            (_, _, None) => 1,
            _ if frame.inlined => 0,
            _ => {
                let found = Frame { function: self.module.symbolize_name(offset).function, ..Frame::default() };
                if found.short_function() == frame.short_function() { 10 } else { -1 }
            }
        }
    }
}
