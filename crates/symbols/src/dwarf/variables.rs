//! Finds variables, and where they are in a frame.

use std::ops::Range;
use std::sync::Arc;

use gimli::{DwAt, Expression, Location, Piece};

use super::catalog::fixed_address;
use super::entry::Entry;
use super::{DebugInfo, Reader, names};
use crate::expression::{Environment, Memory};
use crate::variable::{Function, Part, Place, Variable};
use crate::{CallFrame, Frame, Module};

/// Blocks and inlined calls that are nested more deeply than this are not searched.
const MAX_SCOPE_DEPTH: usize = 200;

/// A block or an inlined call that is still to be searched.
struct Scope<'u, 'a> {
    entry: Entry<'u, 'a>,
    /// An index into the functions found so far.
    function: usize,
    is_active: bool,
    depth: usize,
}

impl<'a> DebugInfo<'a> {
    /// The first entry of the unit that covers `offset`.
    pub(super) fn unit_at(&self, offset: u64) -> Option<Entry<'_, 'a>> {
        let unit = self.finish(self.lines.find_dwarf_and_unit(offset))?;
        self.units().entry_in(&unit, unit.header.root_offset())
    }

    /// The function that covers `offset`, leaving out those inlined into it.
    pub(super) fn function_at(&self, offset: u64) -> Option<Entry<'_, 'a>> {
        let unit = self.finish(self.lines.find_dwarf_and_unit(offset))?;
        let mut frames = self.finish(self.lines.find_frames(offset)).ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
        self.units().entry_in(&unit, outermost.dw_die_offset?)
    }

    /// See [`Module::functions_in`].
    pub fn functions(&self, module: &Arc<Module>, frame: &CallFrame, read: Memory) -> Option<Vec<Function>> {
        let offset = module.offset_of(frame.code_address());
        let root = self.function_at(offset)?;
        let mut locator = Locator { module, frame, read, frame_base: None };
        locator.frame_base = locator.value(&root, gimli::DW_AT_frame_base);

        let mut functions = vec![self.function(&root, true)];
        let mut pending = vec![Scope { entry: root, function: 0, is_active: true, depth: 0 }];
        while let Some(scope) = pending.pop() {
            for entry in scope.entry.children() {
                match entry.tag() {
                    gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                        let owner = &mut functions[scope.function];
                        let variable = self.variable(&entry, owner.name.clone(), scope.is_active, &mut locator);
                        owner.variables.extend(variable);
                    }
                    tag @ (gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine)
                        if scope.depth < MAX_SCOPE_DEPTH =>
                    {
                        let is_inlined = tag == gimli::DW_TAG_inlined_subroutine;
                        let is_active = scope.is_active && entry.covers(offset).unwrap_or(!is_inlined);
                        let function = if is_inlined { functions.len() } else { scope.function };
                        functions.extend(is_inlined.then(|| self.function(&entry, is_active)));
                        pending.push(Scope { entry, function, is_active, depth: scope.depth + 1 });
                    }
                    _ => {}
                }
            }
        }
        functions.reverse();
        functions.retain(|function| function.is_active || !function.variables.is_empty());
        functions.sort_by_key(|function| !function.is_active);
        Some(functions)
    }

    /// All of a function's variables, named or not, each with the code of its block, or none if that is the whole function.
    pub(super) fn variables_with_scopes(
        &self,
        module: &Arc<Module>,
        root: &Entry<'_, 'a>,
        frame: &CallFrame,
    ) -> Vec<(Variable, Vec<Range<u64>>)> {
        let mut locator = Locator { module, frame, read: &mut |_| None, frame_base: None };
        locator.frame_base = locator.value(root, gimli::DW_AT_frame_base);
        let mut found = Vec::new();
        let mut pending: Vec<_> = root.children().map(|entry| (entry, Vec::new())).collect();
        while let Some((entry, scope)) = pending.pop() {
            match entry.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    let variable =
                        self.variable_called(entry.name().unwrap_or_default(), &entry, None, true, &mut locator);
                    found.extend(variable.map(|variable| (variable, scope)));
                }
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    let mut ranges = entry.unit.die_ranges(&entry.raw).ok();
                    let ranges = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?);
                    let placed = |offset: u64| offset.wrapping_add(module.bias());
                    let own: Vec<_> = ranges.map(|range| placed(range.begin)..placed(range.end)).collect();
                    let scope = if own.is_empty() { scope } else { own };
                    pending.extend(entry.children().map(|child| (child, scope.clone())));
                }
                _ => {}
            }
        }
        found
    }

    fn function(&self, entry: &Entry<'_, 'a>, is_active: bool) -> Function {
        let returns = entry.type_entry().filter(|_| is_active).map(|returned| self.build(&returned, 0));
        Function { name: names::function(entry), returns, is_active, variables: Vec::new() }
    }

    /// The last global that starts at or before `offset`, and the first that starts after it.
    pub fn globals_around(&self, module: &Arc<Module>, offset: u64) -> [Option<Variable>; 2] {
        let globals = &self.catalog().globals;
        let (before, after) = globals.split_at(globals.partition_point(|&(start, _)| start <= offset));
        [before.last(), after.first()].map(|global| self.global(module, &self.units().entry(global?.1)?))
    }

    /// The globals that the unit at `offset` defines or uses, outside its functions.
    pub fn globals_of_unit(&self, module: &Arc<Module>, offset: u64) -> Option<Vec<Variable>> {
        let root = self.function_at(offset)?.root()?;
        let keys = Arc::clone(self.unit_variables.borrow_mut().entry(root.key).or_insert_with(|| {
            let (mut keys, mut pending) = (Vec::new(), vec![root]);
            while let Some(scope) = pending.pop() {
                pending.extend(scope.children_tagged(|tag| tag == gimli::DW_TAG_namespace));
                keys.extend(scope.children_tagged(|tag| tag == gimli::DW_TAG_variable).map(|entry| entry.key));
            }
            keys.into()
        }));
        Some(keys.iter().filter_map(|&key| self.global(module, &self.units().entry(key)?)).collect())
    }

    /// The global called `name`, in whichever unit.
    pub fn global_named(&self, module: &Arc<Module>, name: &str) -> Option<Variable> {
        let mut entries = self.catalog().globals.iter().filter_map(|&(_, key)| self.units().entry(key));
        self.global(module, &entries.find(|entry| entry.name().as_deref() == Some(name))?)
    }

    fn global(&self, module: &Arc<Module>, entry: &Entry<'_, 'a>) -> Option<Variable> {
        fixed_address(entry.unit, &entry.raw)?;
        let mut scopes = std::iter::successors(entry.scope(), Entry::scope).take(MAX_SCOPE_DEPTH);
        let owner =
            scopes.find(|scope| scope.tag() == gimli::DW_TAG_subprogram).and_then(|owner| names::function(&owner));
        let mut locator = Locator { module, frame: &CallFrame::at(0), read: &mut |_| None, frame_base: None };
        self.variable(entry, owner, true, &mut locator)
    }

    fn variable(
        &self,
        entry: &Entry<'_, 'a>,
        owner: Option<String>,
        in_scope: bool,
        at: &mut Locator,
    ) -> Option<Variable> {
        self.variable_called(entry.name()?, entry, owner, in_scope, at)
    }

    fn variable_called(
        &self,
        name: String,
        entry: &Entry<'_, 'a>,
        owner: Option<String>,
        in_scope: bool,
        at: &mut Locator,
    ) -> Option<Variable> {
        let place = at.place(entry).unwrap_or(Place::Unknown);
        // Out of scope, only a variable's memory can still matter.
        if !in_scope && !matches!(place, Place::Memory(_)) {
            return None;
        }
        let position = |name| entry.holder_of(name)?.number(name)?.try_into().ok().filter(|&number| number != 0);
        Some(Variable {
            name,
            ty: self.type_of_variable(entry, &mut |range, name| at.bound(range, name))?,
            place,
            declared: Frame {
                function: owner,
                file: names::declaring_file(entry),
                line: position(gimli::DW_AT_decl_line),
                column: position(gimli::DW_AT_decl_column),
                ..Frame::default()
            },
            is_parameter: entry.tag() == gimli::DW_TAG_formal_parameter,
            is_static: fixed_address(entry.unit, &entry.raw).is_some(),
            in_scope,
            module: at.module.clone(),
        })
    }
}

/// Evaluates locations for one frame.
struct Locator<'f> {
    module: &'f Arc<Module>,
    frame: &'f CallFrame,
    read: Memory<'f>,
    frame_base: Option<u64>,
}

impl Locator<'_> {
    fn environment<'e>(&'e mut self, entry: &'e Entry) -> Environment<'e> {
        Environment {
            frame: self.frame,
            read: self.read,
            frame_base: self.frame_base,
            bias: self.module.bias(),
            indexed_address: Some(Box::new(|index| entry.unit.address(index).ok())),
        }
    }

    /// The attribute's expression, or the one in its list that holds at the frame's instruction.
    fn expression<'a>(&self, entry: &Entry<'_, 'a>, name: DwAt) -> Option<Expression<Reader<'a>>> {
        let attribute = entry.attribute(name)?;
        attribute.exprloc_value().or_else(|| {
            let offset = self.module.offset_of(self.frame.code_address());
            let mut list = entry.unit.attr_locations(attribute.value()).ok()??.map_while(Result::ok);
            Some(list.find(|location| (location.range.begin..location.range.end).contains(&offset))?.data)
        })
    }

    fn value(&mut self, entry: &Entry, name: DwAt) -> Option<u64> {
        let expression = self.expression(entry, name)?;
        self.environment(entry).value(expression, entry.unit.encoding(), None)
    }

    /// GCC gives a variable-length array's bound as an expression, and Clang as a hidden variable.
    fn bound(&mut self, range: &Entry, name: DwAt) -> Option<u64> {
        match range.reference(name) {
            Some(variable) => self.place(&variable)?.read(0, 8, self.read),
            None => self.value(range, name),
        }
    }

    fn place(&mut self, entry: &Entry) -> Option<Place> {
        if let Some(value) = entry.constant(gimli::DW_AT_const_value) {
            return Some(Place::Parts(vec![Part { offset: 0, size: 8, value }]));
        }
        let expression = self.expression(entry, gimli::DW_AT_location)?;
        let pieces = self.environment(entry).pieces(expression, entry.unit.encoding(), None)?;
        if let [Piece { location: Location::Address { address }, size_in_bits: None, .. }] = pieces[..] {
            return Some(Place::Memory(address));
        }
        let mut parts = Vec::new();
        let mut position: u64 = 0;
        for piece in pieces {
            let bits = piece.size_in_bits.unwrap_or(64);
            let value = match piece.location {
                Location::Address { address } => (self.read)(address),
                Location::Register { register } => self.frame.registers.get(register),
                Location::Value { value } => value.to_u64(u64::MAX).ok(),
                _ => None,
            };
            let value = value.filter(|_| position.is_multiple_of(8) && piece.bit_offset.unwrap_or(0) == 0);
            parts.extend(value.map(|value| Part { offset: position / 8, size: (bits / 8).min(8), value }));
            position = position.checked_add(bits)?;
        }
        (!parts.is_empty()).then_some(Place::Parts(parts))
    }
}
