//! What the code that allocated a block took it for.

use std::sync::Arc;

use super::statement::{Selector, Statement};
use super::{Allocator, Block, BlockType};
use crate::types::{Type, TypeKind};
use crate::variable::{Function, Variable};
use crate::{CallFrame, Frame, Module, Modules};
use vakt_abi::instructions::direct_calls;

/// How many wrappers may stand between the allocator and the code that knows the type.
const MAX_CALLS: usize = 8;
/// How far after `operator new` returns the constructor is looked for.
const CONSTRUCTOR_REACH: u64 = 96;
/// Parts of the names of functions that return the block which they allocate.
const ALLOCATORS: &[&str] = &["alloc", "dup", "memalign", "operator new"];

/// Beginnings of the names of those of Rust's, whatever type they give it.
const RUST_ALLOCATORS: &[&str] =
    &["__rust", "__rdl_", "std::sys::alloc::", "alloc::alloc::", "<alloc::alloc::", "alloc::boxed::box_new_uninit"];
/// The types that keep counts beside the program's object, and the member that holds it.
const RUST_COUNTED: &[(&str, &str)] = &[("RcInner<", "value"), ("ArcInner<", "data")];

type Source<'a> = &'a mut dyn FnMut(&Frame) -> Option<String>;

pub(super) fn type_by_site(modules: &Modules, block: &Block, source: Source) -> Option<BlockType> {
    for &address in block.allocated_at.iter().take(MAX_CALLS) {
        let Some(module) = modules.find(address) else { continue };
        let functions = if module.has_own_variables() {
            module.functions_in(&CallFrame::at(address), |_| None)
        } else {
            Vec::new()
        };
        if functions.is_empty() {
            let name = module.symbolize_name(address).function;
            if name.is_none_or(|name| ALLOCATORS.iter().any(|part| name.contains(part))) {
                continue;
            }
            return None;
        }
        for (frame, function) in module.symbolize(address).iter().zip(&functions) {
            if function.name.as_ref().is_some_and(|name| RUST_ALLOCATORS.iter().any(|it| name.starts_with(it))) {
                continue;
            }
            let site = Site { module: &module, address, frame, function, block };
            let statement = source(frame).map(|line| Statement::parse(&line, frame.column));
            if let Some(found) = site.block_type(statement.as_ref()) {
                return Some(found);
            }
            if !site.passes_block_on() {
                return None;
            }
        }
    }
    None
}

/// One call on the way to the allocator.
struct Site<'a> {
    module: &'a Arc<Module>,
    address: u64,
    frame: &'a Frame,
    function: &'a Function,
    block: &'a Block<'a>,
}

impl Site<'_> {
    fn block_type(&self, statement: Option<&Statement>) -> Option<BlockType> {
        let name = self.function.name.as_deref().unwrap_or_default();
        if name.contains("allocator") && name.contains("::allocate") {
            let element = self.returned()?;
            return self.contents_of_node(&element).or_else(|| self.block.holding(&element, true));
        }
        if name.starts_with("alloc::boxed::Box<") || name.starts_with("<alloc::boxed::Box<") {
            return self.contents_of_box();
        }
        let assigned = match statement {
            Some(statement) => self.assigned(statement),
            None => self.declared_here(),
        };
        let named = statement.and_then(|statement| self.module.type_named(statement.type_name.as_ref()?, self.address));
        let returned = statement.filter(|statement| statement.is_return).and_then(|_| self.returned());
        let (assigned_to, target) = assigned.unzip();
        // The pointer may be one to a base class, so `new` is taken at its word.
        let candidates = match self.block.allocator {
            Allocator::Malloc => [target, named, returned, None],
            Allocator::NewArray => [named, target, returned, None],
            Allocator::New => [named, self.constructed(), target, returned],
        };
        let found = candidates.iter().flatten().find_map(|element| self.block.holding(element, false))?;
        Some(BlockType { assigned_to, ..found })
    }

    /// The program's own object in a node of a list, set or map, or beside the counts of `make_shared`.
    fn contents_of_node(&self, node: &Type) -> Option<BlockType> {
        let record = node.record().filter(|_| node.name.starts_with("std::_") && node.size == Some(self.block.size))?;
        let storage = record.members.iter().find(|member| ["_M_storage", "_M_impl"].contains(&member.name.as_str()))?;
        let ty = self.module.resolve(record.argument?).filter(|ty| ty.size == Some(storage.size))?;
        Some(BlockType { ty, start: storage.offset, assigned_to: None })
    }

    fn contents_of_box(&self) -> Option<BlockType> {
        let boxed = self.returned().filter(|ty| ty.size == Some(self.block.size))?;
        let counted = RUST_COUNTED.iter().find(|(name, _)| boxed.name.starts_with(name));
        let inner = counted.and_then(|(_, name)| boxed.record()?.members.iter().find(|member| member.name == *name));
        let (ty, start) = inner.map_or((boxed.clone(), 0), |member| (member.ty.clone(), member.offset));
        Some(BlockType { ty, start, assigned_to: None })
    }

    fn passes_block_on(&self) -> bool {
        let is_pointer = self.function.returns.as_ref().is_some_and(|ty| matches!(ty.kind, TypeKind::Pointer { .. }));
        is_pointer && self.returned().is_none_or(|target| target.size.is_none())
    }

    fn returned(&self) -> Option<Arc<Type>> {
        self.module.resolve(self.function.returns.as_ref()?.target()?)
    }

    /// The one pointer that the line declares, and its target.
    fn declared_here(&self) -> Option<(String, Arc<Type>)> {
        let mut pointers = self.function.variables.iter().filter(|variable| {
            self.is_declared_here(variable) && !variable.is_parameter && variable.ty.target().is_some()
        });
        let only = pointers.next().filter(|_| pointers.next().is_none())?;
        Some((only.name.clone(), self.module.resolve(only.ty.target()?)?))
    }

    fn is_declared_here(&self, variable: &Variable) -> bool {
        variable.in_scope && variable.declared.line.is_some() && variable.declared.line == self.frame.line
    }

    /// The pointer that the statement assigns to, and its target.
    fn assigned(&self, statement: &Statement) -> Option<(String, Arc<Type>)> {
        let place = statement.assigned.as_ref()?;
        let mut ty = self.type_of_name(&place.root)?;
        for selector in &place.selectors {
            ty = match selector {
                Selector::Element => self.behind(&ty)?,
                Selector::Member(name) => self.member(&ty, name)?,
            };
        }
        Some((place.text.clone(), self.module.resolve(ty.target()?)?))
    }

    fn type_of_name(&self, name: &str) -> Option<Arc<Type>> {
        let local = |name: &str| {
            let visible = self.function.variables.iter().filter(|variable| variable.in_scope && variable.name == name);
            let declared = visible.filter(|variable| variable.declared.line <= self.frame.line);
            declared.max_by_key(|variable| variable.declared.line).map(|variable| variable.ty.clone())
        };
        local(name)
            .or_else(|| self.member(&local("this")?, name))
            .or_else(|| Some(self.module.global_named(name, self.address)?.ty))
    }

    fn behind(&self, ty: &Arc<Type>) -> Option<Arc<Type>> {
        ty.element().cloned().or_else(|| self.module.resolve(ty.target()?))
    }

    fn member(&self, ty: &Arc<Type>, name: &str) -> Option<Arc<Type>> {
        let owner = self.behind(ty).unwrap_or_else(|| ty.clone());
        Some(owner.record()?.members.iter().find(|member| member.name == name)?.ty.clone())
    }

    /// The class of the first constructor after the allocation that fits the block.
    fn constructed(&self) -> Option<Arc<Type>> {
        let after = self.address.checked_add(1)?;
        let code = self.module.file_bytes_at(after)?;
        let end =
            self.module.function_at(self.address).map(|function| function.address.saturating_add(function.size))?;
        let reach = end.min(after.saturating_add(CONSTRUCTOR_REACH));

        direct_calls(code, after).take_while(|&(at, _)| at < reach).find_map(|(at, callee)| {
            self.module.function_at(callee).filter(|symbol| symbol.address == callee)?;
            let is_same_line = self.module.symbolize(at).iter().any(|frame| frame.line == self.frame.line);
            let function =
                self.module.functions_in(&CallFrame::at(callee), |_| None).into_iter().rfind(|f| f.is_active)?;
            let this = function.variables.iter().find(|variable| variable.name == "this")?;
            let class = self.module.resolve(this.ty.target()?)?;
            let short = class.name.split('<').next()?.rsplit("::").next()?;
            let is_constructor = function.name?.contains(&format!("::{short}("));
            (is_same_line && is_constructor && class.size == Some(self.block.size)).then_some(class)
        })
    }
}
