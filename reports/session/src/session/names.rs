//! Gives a stack's addresses their functions and lines, and remembers them.

use super::sites::Sites;
use crate::named_frame;
use crate::reach::Reach;
use crate::suppress::Call;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use vakt_finding::{Address, Finding, Frame};
use vakt_options::Options;
use vakt_symbols::{Module, Modules, code_addresses};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Detail {
    /// From symbol tables, so that no DWARF is opened.
    Functions,
    /// With lines and inlined frames.
    Lines,
}

pub(super) struct Names {
    pub modules: Arc<Modules>,
    /// Code that stands in for a function, by its address.
    pub stand_ins: FxHashMap<u64, String>,
    pub runtime_code: Range<u64>,
    known: FxHashMap<(u64, Detail), Arc<[Call]>>,
    sites: Sites,
    /// The modules in which an address has been looked up, by their start.
    used: FxHashMap<u64, Arc<Module>>,
    generation: u64,
    /// One of those has given way to another since [`take_replaced`](Self::take_replaced) was last called.
    has_replaced: bool,
    pub options: Arc<Options>,
    /// Lets a stack be longer than `--num-callers`.
    reach: Option<Reach>,
}

/// For each address of a stack, its frames.
pub(super) struct Named(Vec<Arc<[Call]>>);

impl Named {
    pub fn calls(&self) -> Vec<&Call> {
        self.0.iter().flat_map(|calls| calls.iter()).collect()
    }

    /// How many addresses it takes to reach the program's own code.
    pub fn depth_of_own_code(&self) -> Option<usize> {
        self.0.iter().position(|calls| calls.iter().any(|call| call.frame.is_own())).map(|at| at + 1)
    }
}

impl Names {
    pub fn new(modules: Arc<Modules>, options: Arc<Options>) -> Self {
        Self {
            reach: Reach::new(&options, modules.clone()),
            modules,
            stand_ins: FxHashMap::default(),
            runtime_code: 0..0,
            known: FxHashMap::default(),
            sites: Sites::default(),
            used: FxHashMap::default(),
            generation: 0,
            has_replaced: false,
            options,
        }
    }

    #[inline]
    fn refresh(&mut self) {
        let generation = self.modules.generation();
        if std::mem::replace(&mut self.generation, generation) == generation {
            return;
        }
        self.known.clear();
        let is_there =
            |(&start, old): (&u64, &Arc<Module>)| self.modules.find(start).is_some_and(|it| Arc::ptr_eq(&it, old));
        if !self.used.iter().all(is_there) {
            self.used.clear();
            (self.sites, self.has_replaced) = (Sites::default(), true);
        }
    }

    /// Whether addresses that were named may since have come to mean other code.
    pub fn take_replaced(&mut self) -> bool {
        self.refresh();
        std::mem::take(&mut self.has_replaced)
    }

    /// Call it before anything is taken from source files, which must have no part in a fingerprint.
    pub fn add_fingerprint(&mut self, finding: &mut Finding) {
        self.sites.add_to(finding, &self.modules);
        finding.fingerprint = Some(finding.fingerprint_or_computed());
    }

    pub fn name(&mut self, stack: &[u64], detail: Detail) -> Named {
        self.refresh();
        let mut named = Vec::new();
        for address in code_addresses(&without_recursion(stack, &self.options)) {
            let calls =
                self.known.get(&(address, detail)).cloned().unwrap_or_else(|| self.look_up(address, detail).into());
            self.known.insert((address, detail), calls.clone());
            let is_main = calls.last().is_some_and(|call| call.frame.function.as_deref() == Some("main"));
            named.push(calls);
            if is_main && !self.options.show_below_main {
                break;
            }
        }
        Named(named)
    }

    /// The stack as a finding holds it. It goes past the limit where that takes it to the program's own code.
    pub fn frames(&mut self, stack: &[u64]) -> Vec<Frame> {
        // Merging has its own limit.
        let most = if self.options.merge_recursive_frames > 0 { stack.len() } else { self.options.num_callers };
        let length = self.reach.as_mut().map_or(Some(most), |reach| reach.length(stack)).unwrap_or(usize::MAX);
        let mut named = self.name(&stack[..stack.len().min(length)], Detail::Lines);
        if stack.len() > length && named.depth_of_own_code().is_none() {
            let depth = self.name(stack, Detail::Lines).depth_of_own_code();
            named = depth.map_or(named, |depth| self.name(&stack[..depth], Detail::Lines));
        }
        named.calls().into_iter().map(|call| call.frame.clone()).collect()
    }

    fn look_up(&mut self, address: u64, detail: Detail) -> Vec<Call> {
        let module = self.modules.find(address);
        self.used.extend(module.clone().map(|module| (module.range().start, module)));
        let path = module.as_ref().map(|module| module.path().to_string_lossy().into_owned());
        let path = if self.runtime_code.contains(&address) { Some("vakt-runtime".to_owned()) } else { path };
        let bare = Frame { address: Some(Address(address)), module: path, ..Frame::default() };
        if let Some(name) = self.stand_ins.get(&address) {
            let function = vakt_symbols::demangle(name).into_owned();
            let linkage_name = (function != *name).then(|| name.clone());
            return vec![Call {
                frame: Frame { function: Some(function), linkage_name, ..bare },
                aliases: vec![name.clone()],
            }];
        }
        let Some(module) = module else { return vec![Call { frame: bare, aliases: Vec::new() }] };
        let convert = |found: vakt_symbols::Frame| {
            let symbols = if found.inlined { Vec::new() } else { module.function_aliases(address) };
            let aliases = symbols.iter().map(|symbol| String::from_utf8_lossy(symbol.name()).into_owned());
            let aliases = aliases.chain(found.linkage_name.clone()).collect();
            let (module, module_offset) = (bare.module.clone(), Some(Address(found.offset)));
            let frame = Frame { address: bare.address, module, module_offset, ..named_frame(found) };
            Call { frame, aliases }
        };
        let by_symbol = convert(module.symbolize_name(address));
        // The entry of a library's function stands for Vakt's replacement, of which the library's lines know nothing.
        let is_replaced =
            by_symbol.frame.is_library() && module.function_at(address).is_some_and(|symbol| symbol.address == address);
        match detail {
            Detail::Lines if !is_replaced && !self.options.read_inline_info => {
                let mut calls = module.symbolize(address).into_iter().map(convert);
                let innermost = calls.next().map(|call| call.frame).unwrap_or_default();
                let Call { frame, aliases } = calls.next_back().unwrap_or(by_symbol);
                let Frame { file, line, column, .. } = innermost;
                vec![Call { frame: Frame { file, line, column, ..frame }, aliases }]
            }
            Detail::Lines if !is_replaced => module.symbolize(address).into_iter().map(convert).collect(),
            _ => vec![by_symbol],
        }
    }
}

/// The stack as `--merge-recursive-frames` has it: a call that is already among the latest few takes their place.
pub(super) fn without_recursion<'a>(stack: &'a [u64], options: &Options) -> Cow<'a, [u64]> {
    if options.merge_recursive_frames == 0 {
        return stack.into();
    }
    let mut merged = Vec::new();
    for &address in stack {
        match merged.iter().rev().take(options.merge_recursive_frames).position(|&earlier| earlier == address) {
            Some(distance) => merged.truncate(merged.len() - distance),
            None => merged.push(address),
        }
    }
    merged.truncate(options.num_callers);
    merged.into()
}
