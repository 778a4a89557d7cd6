//! The sanitizers' suppression files: lines of `kind:pattern`.

use crate::flags::{Flags, Sanitizer};
use crate::linked::LINKED;
use crate::modules::MODULES;
use crate::program;
use std::path::Path;
use vakt_options::{closest, wildcard_match};
use vakt_symbols::{Frame, code_addresses};

const LARGEST_FILE: u64 = 16 << 20;
const ADDRESS_KINDS: &str = "interceptor_name interceptor_via_fun interceptor_via_lib odr_violation";

pub struct Suppressions {
    /// Each kind, with a pattern that must match a whole name.
    entries: Vec<(String, String)>,
}

fn kinds(sanitizer: Sanitizer) -> Vec<&'static str> {
    match sanitizer {
        Sanitizer::Address => ADDRESS_KINDS.split(' ').collect(),
        Sanitizer::Leak => vec!["leak"],
        Sanitizer::Thread => vec!["race", "race_top", "mutex", "deadlock", "called_from_lib", "thread", "signal"],
        Sanitizer::Undefined => crate::undefined::CHECKS.split(' ').collect(),
    }
}

/// A relative name may also be meant from the program's own folder.
fn read(path: &Path) -> std::io::Result<String> {
    let beside_program = |error| std::fs::File::open(std::env::current_exe()?.with_file_name(path)).map_err(|_| error);
    vakt_report::read_text(std::fs::File::open(path).or_else(beside_program)?, LARGEST_FILE)
}

impl Suppressions {
    pub fn load(flags: &Flags) -> Result<Self, String> {
        let mut all = Self { entries: Vec::new() };
        for sanitizer in Sanitizer::in_use() {
            if let Some(path) = &flags.suppressions[sanitizer as usize] {
                let added = read(path).map_err(|error| error.to_string()).and_then(|text| all.add(sanitizer, &text));
                added.map_err(|why| format!("cannot read suppressions from {}: {why}", path.display()))?;
            }
            let hook = LINKED.default_suppressions[sanitizer as usize];
            let text = program::text(program::call_optional(hook, []).unwrap_or(0));
            all.add(sanitizer, &text).map_err(|why| format!("in the program's default suppressions: {why}"))?;
        }
        for function in flags.unchecked_functions() {
            let forms = ["", "__", "__isoc23_"].map(|prefix| format!("{prefix}{function}"));
            let forms = forms.into_iter().chain([format!("__{function}_chk")]);
            all.entries.extend(forms.map(|form| ("interceptor_name".into(), form)));
        }
        Ok(all)
    }

    fn add(&mut self, sanitizer: Sanitizer, text: &str) -> Result<(), String> {
        let text = text.replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let parts = line.split_once(':').map(|(kind, pattern)| (kind.trim(), pattern.trim()));
            let (kind, pattern) =
                parts.filter(|(_, it)| !it.is_empty()).ok_or(format!("line {number}: expected KIND:PATTERN"))?;
            if !kinds(sanitizer).contains(&kind) {
                let hint =
                    closest(kind, kinds(sanitizer)).map_or(String::new(), |near| format!("; did you mean {near:?}?"));
                return Err(format!("line {number}: unknown kind {kind:?}{hint}"));
            }
            let pattern = pattern.strip_prefix('^').map_or_else(|| format!("*{pattern}"), str::to_owned);
            self.entries
                .push((kind.into(), pattern.strip_suffix('$').map_or_else(|| format!("{pattern}*"), str::to_owned)));
        }
        Ok(())
    }

    pub fn has(&self, kind: &str) -> bool {
        self.entries.iter().any(|entry| entry.0 == kind)
    }

    pub fn matches(&self, kind: &str, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.0 == kind && wildcard_match(entry.1.as_bytes(), name.as_bytes()))
    }

    fn matches_frames(&self, kind: &str, stack: &[u64], names: impl Fn(Frame) -> Vec<Option<String>>) -> bool {
        let mut frames = code_addresses(stack).flat_map(|address| MODULES.symbolize(address));
        self.has(kind) && frames.any(|frame| names(frame).iter().flatten().any(|name| self.matches(kind, name)))
    }

    /// By the function, the source file or the module of any frame.
    pub fn matches_stack(&self, kind: &str, stack: &[u64]) -> bool {
        self.matches_frames(kind, stack, |frame| vec![module(&frame), frame.function, frame.file])
    }

    /// For an error inside a replaced function, whose entry begins the stack.
    pub fn hides_call(&self, stack: &[u64]) -> bool {
        let plain = |frame: Frame| vec![frame.function.map(|name| name.replace("__asan_", ""))];
        self.matches_frames("interceptor_name", &stack[..1], plain)
            || self.matches_frames("interceptor_via_fun", stack, |frame| vec![frame.function])
            || self.matches_frames("interceptor_via_lib", stack, |frame| vec![module(&frame)])
    }
}

fn module(frame: &Frame) -> Option<String> {
    frame.module.as_ref().map(|path| path.to_string_lossy().into_owned())
}
