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
    /// By two neighbours in a stack.
    known_tail_calls: FxHashMap<(u64, u64), Arc<[Frame]>>,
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
            known_tail_calls: FxHashMap::default(),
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
        self.known_tail_calls.clear();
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
        let mut frames = Vec::new();
        for (depth, calls) in named.0.iter().enumerate() {
            // A stack with its recursion merged has neighbours that never called each other.
            if depth > 0 && self.options.merge_recursive_frames == 0 {
                frames.extend_from_slice(&self.tail_calls(&stack[depth - 1..=depth], &named.0[depth - 1]));
            }
            frames.extend(calls.iter().map(|call| call.frame.clone()));
        }
        frames
    }

    /// The frames that are missing between two neighbours in a stack, of which the inner has these calls.
    fn tail_calls(&mut self, neighbours: &[u64], inner: &[Call]) -> Arc<[Frame]> {
        let key = (neighbours[0], neighbours[1]);
        if let Some(known) = self.known_tail_calls.get(&key) {
            return known.clone();
        }
        let mut frames = Vec::new();
        for call in self.modules.tail_calls(key.1, inner.last().map_or(&[], |callee| &callee.aliases)) {
            let mut ways = call.jumps.iter().map(|&jump| self.look_up(jump, Detail::Lines));
            let first = ways.next().unwrap_or_default();
            let lines = |calls: &[Call]| Vec::from_iter(calls.iter().map(|call| call.frame.line));
            let is_one_line = ways.all(|other| lines(&other) == lines(&first));
            let mut found = first.into_iter().map(|call| Frame { tail_call: true, ..call.frame });
            match is_one_line {
                true => frames.extend(found),
                false => frames.extend(found.next_back().map(|frame| Frame { line: None, column: None, ..frame })),
            }
        }
        self.known_tail_calls.entry(key).or_insert(frames.into()).clone()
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
            Detail::Lines if !is_replaced => {
                let mut calls = Vec::from_iter(module.symbolize(address).into_iter().map(convert));
                for (depth, Call { frame, .. }) in calls.iter_mut().enumerate() {
                    let name = frame.short_function().filter(|_| frame.line.is_some() && frame.is_own());
                    frame.wraps_allocator = name.is_some_and(|name| module.wraps_allocator(&name, address, depth));
                }
                calls
            }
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
