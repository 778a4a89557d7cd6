//! Finds the functions that are missing from a stack because they ended with a jump to the next.
//!
//! The call in the outer frame says which function was entered. If the inner frame is another's, the first one's code
//! is searched for the jumps that lead there. That needs no debug information, and so serves Rust too.

use std::sync::Arc;

use crate::calls::Callee;
use crate::demangle::without_clone_suffix;
use crate::{Module, Modules, NameSet};

/// Bounds the search: the jumps in a row, and the functions that are read.
const LONGEST_CHAIN: usize = 4;
const MOST_FUNCTIONS: usize = 64;

/// A function that has left no frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TailCall {
    /// It took one of these jumps. There is at least one.
    pub jumps: Vec<u64>,
}

struct Search<'a> {
    modules: &'a Modules,
    goal: &'a [String],
    /// The jumps that lead to the function that is being read.
    way: Vec<u64>,
    ways_to_goal: Vec<Vec<u64>>,
    functions_read: usize,
}

impl Modules {
    /// The functions between the call that returns to `return_address` and the function with these linkage names,
    /// innermost first. Those of the system's libraries are left out, and so is what follows a choice of ways.
    pub fn tail_calls(&self, return_address: u64, callee_names: &[String]) -> Vec<TailCall> {
        let own_module = |address| self.find(address).filter(|module| !module.is_system_library());
        let Some(module) = own_module(return_address) else { return Vec::new() };
        let mut search =
            Search { modules: self, goal: callee_names, way: Vec::new(), ways_to_goal: Vec::new(), functions_read: 0 };
        module.callee_before(return_address).into_iter().for_each(|callee| search.enter(&module, callee));
        if search.functions_read > MOST_FUNCTIONS {
            return Vec::new();
        }
        let mut calls = Vec::new();
        for depth in 0..search.ways_to_goal.iter().map(Vec::len).min().unwrap_or(0) {
            let mut jumps = Vec::from_iter(search.ways_to_goal.iter().map(|way| way[depth]));
            jumps.dedup();
            let is_only_way = jumps.len() == 1;
            calls.extend(own_module(jumps[0]).map(|_| TailCall { jumps }));
            if !is_only_way {
                break;
            }
        }
        calls.reverse();
        calls
    }
}

impl Search<'_> {
    fn enter(&mut self, from: &Arc<Module>, callee: Callee) {
        let Some(name) = from.name_of(&callee) else { return };
        let text = String::from_utf8_lossy(&name);
        if self.goal.iter().any(|goal| without_clone_suffix(goal) == without_clone_suffix(&text)) {
            return self.ways_to_goal.push(self.way.clone());
        }
        if self.way.len() == LONGEST_CHAIN || self.functions_read > MOST_FUNCTIONS {
            return;
        }
        let definition = match callee {
            Callee::At(entry) => Some((from.clone(), entry)),
            Callee::Imported(_) => self.definition(&name),
        };
        let Some((module, entry)) = definition else { return };
        let code = entry..entry.saturating_add(module.function_at(entry).map_or(0, |function| function.size));
        if self.way.iter().any(|jump| code.contains(jump)) {
            return;
        }
        self.functions_read += 1;
        for (jump, next) in module.jumps_out_of(code) {
            self.way.push(jump);
            self.enter(&module, next);
            self.way.pop();
        }
    }

    /// `None` unless just one module has the function.
    fn definition(&self, name: &[u8]) -> Option<(Arc<Module>, u64)> {
        let names = NameSet::of_bytes(vec![name.to_vec().into()]);
        let mut definitions = self.modules.loaded().into_iter().filter_map(|module| {
            let entry = module.functions_named(&names).find(|(_, symbol)| !symbol.is_ifunc)?.1.address;
            Some((module, entry))
        });
        definitions.next().filter(|_| definitions.next().is_none())
    }
}
