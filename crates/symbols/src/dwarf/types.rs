//! Builds [`Type`]s from their entries.

use std::sync::Arc;

use gimli::{AttributeValue, DwAt};

use super::catalog::is_record;
use super::entry::{Entry, Key, MAX_CHAIN};
use super::{DebugInfo, names};
use crate::types::{Language, Member, Record, Scalar, Type, TypeKind, TypeRef};

/// Types that lie within each other more deeply than this are left opaque, to spare the stack.
const MAX_NESTING: usize = 48;
const MAX_MEMBERS: usize = 1 << 14;
const MAX_DIMENSIONS: usize = 16;

/// Evaluates an array bound that is not a constant.
pub(super) type Bound<'b> = &'b mut dyn FnMut(&Entry, DwAt) -> Option<u64>;

impl<'a> DebugInfo<'a> {
    pub fn type_at(&self, key: Key) -> Option<Arc<Type>> {
        Some(self.build(&self.units().entry(key)?, 0))
    }

    /// The type that the source calls `name`. One in the unit that covers `offset` comes first.
    pub fn type_named(&self, name: &str, offset: u64) -> Option<Arc<Type>> {
        let unit = self.function_at(offset).map(|function| function.key.unit);
        let unscoped_start = name.split('<').next()?.rfind([':', ' ']).map_or(0, |separator| separator + 1);
        let catalog = &self.catalog().types;
        let mut keys: Vec<_> =
            catalog.get(name.as_bytes()).or(catalog.get(&name.as_bytes()[unscoped_start..]))?.clone();
        keys.sort_by_key(|key| Some(key.unit) != unit);
        let without_keyword = ["struct ", "class ", "union ", "enum "].iter().find_map(|word| name.strip_prefix(word));
        let found = keys.into_iter().filter_map(|key| self.units().entry(key)).find(|entry| {
            let full = names::of_type(Some(entry));
            let names_it = |name| full.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"));
            names_it(name) || without_keyword.is_some_and(names_it)
        })?;
        Some(self.build(&found, 0))
    }

    /// The type of a variable, with the bounds that a variable-length array has in this frame.
    pub(super) fn type_of_variable(&self, variable: &Entry<'_, 'a>, bound: Bound) -> Option<Arc<Type>> {
        let entry = variable.type_entry()?;
        let built = self.build(&entry, 0);
        match underlying(&entry) {
            Some(array) if built.size.is_none() && array.tag() == gimli::DW_TAG_array_type => {
                self.array(&array, bound, 0)
            }
            _ => Some(built),
        }
    }

    pub(super) fn build(&self, entry: &Entry<'_, 'a>, depth: usize) -> Arc<Type> {
        if let Some(known) = self.types.borrow().get(&entry.key) {
            return known.clone();
        }
        let name = names::of_type(Some(entry));
        let name = name.strip_prefix("const ").filter(|_| !name.ends_with(['*', '&'])).unwrap_or(&name).to_owned();
        let is_atomic = is_atomic(entry, &name);
        let opaque =
            Arc::new(Type { name, is_atomic, size: None, kind: TypeKind::Opaque, language: names::language(entry) });
        if depth > MAX_NESTING {
            return opaque;
        }
        // Stands in while the parts are built, in case damage has made the type contain itself.
        self.types.borrow_mut().insert(entry.key, opaque.clone());
        let built = match self.size_and_kind(entry, depth) {
            Some((size, kind)) => Arc::new(Type { size, kind, ..Type::clone(&opaque) }),
            None => opaque,
        };
        self.types.borrow_mut().insert(entry.key, built.clone());
        built
    }

    fn size_and_kind(&self, named: &Entry<'_, 'a>, depth: usize) -> Option<(Option<u64>, TypeKind)> {
        let entry = self.definition(underlying(named)?)?;
        if entry.key != named.key {
            let same = self.build(&entry, depth + 1);
            return Some((same.size, same.kind.clone()));
        }
        let size = entry.number(gimli::DW_AT_byte_size);
        Some(match entry.tag() {
            gimli::DW_TAG_base_type => (size, scalar(&entry).map_or(TypeKind::Opaque, TypeKind::Scalar)),
            gimli::DW_TAG_enumeration_type => (size, TypeKind::Enumeration(enumerators(&entry))),
            tag @ (gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type) => {
                let target = entry.type_entry().map(|target| TypeRef(target.key));
                let is_reference = tag != gimli::DW_TAG_pointer_type;
                (size.or(Some(entry.unit.header.address_size().into())), TypeKind::Pointer { target, is_reference })
            }
            gimli::DW_TAG_array_type => {
                let array = self.array(&entry, &mut |_, _| None, depth)?;
                (array.size, array.kind.clone())
            }
            tag if is_record(tag) => (size, self.record(&entry, size?, depth)),
            _ => (size, TypeKind::Opaque),
        })
    }

    /// Compilers often describe a class in one unit only, and merely declare it in the rest.
    fn definition<'u>(&'u self, entry: Entry<'u, 'a>) -> Option<Entry<'u, 'a>> {
        if !entry.flag(gimli::DW_AT_declaration) {
            return Some(entry);
        }
        let name = names::qualified(&entry)?;
        let keys = self.catalog().types.get(entry.name()?.as_bytes())?;
        let mut candidates = keys.iter().filter_map(|&key| self.units().entry(key));
        candidates.find(|found| is_record(found.tag()) && names::qualified(found).as_ref() == Some(&name))
    }

    fn array(&self, entry: &Entry<'_, 'a>, bound: Bound, depth: usize) -> Option<Arc<Type>> {
        let element = self.build(&entry.type_entry()?, depth + 1);
        Some(dimensions(entry, bound).into_iter().rev().fold(element, |element, count| Type::array(&element, count)))
    }

    fn record(&self, entry: &Entry<'_, 'a>, size: u64, depth: usize) -> TypeKind {
        let mut record = Record { is_union: entry.tag() == gimli::DW_TAG_union_type, ..Record::default() };
        self.add_members(&mut record, entry, depth);
        record.members.sort_by_key(|member| member.offset);
        // A member whose class is described nowhere reaches to the next.
        let mut next = size;
        for member in record.members.iter_mut().rev() {
            if member.size == 0 && matches!(member.ty.kind, TypeKind::Opaque) {
                member.size = next.saturating_sub(member.offset);
            }
            next = member.offset;
        }
        let is_std_array = || names::qualified(entry).is_some_and(|name| name.starts_with("std::array<"));
        match &record.members[..] {
            [only] if only.ty.element().is_some() && is_std_array() => only.ty.kind.clone(),
            _ => TypeKind::Record(Arc::new(record)),
        }
    }

    fn add_members(&self, record: &mut Record, entry: &Entry<'_, 'a>, depth: usize) {
        for child in entry.children() {
            match child.tag() {
                _ if record.members.len() >= MAX_MEMBERS || depth > MAX_NESTING => record.has_unknown_parts = true,
                gimli::DW_TAG_member if child.flag(gimli::DW_AT_declaration) => {}
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance => {
                    record.has_unknown_parts |= self.add_member(record, &child, depth).is_none();
                }
                // The variants of a Rust enum.
                gimli::DW_TAG_variant_part | gimli::DW_TAG_variant => {
                    record.is_union = true;
                    self.add_members(record, &child, depth + 1);
                }
                gimli::DW_TAG_template_type_parameter if record.argument.is_none() => {
                    record.argument = child.type_entry().map(|argument| TypeRef(argument.key));
                }
                _ => {}
            }
        }
    }

    /// `None` if some of what the member holds stays unknown.
    fn add_member(&self, record: &mut Record, entry: &Entry<'_, 'a>, depth: usize) -> Option<()> {
        let ty = self.build(&entry.type_entry()?, depth + 1);
        let (offset, size) = member_extent(entry, ty.size.unwrap_or(0))?;
        match entry.name() {
            Some(name) => {
                record.is_polymorphic |= name.starts_with("_vptr");
                let name = match name.strip_prefix("__") {
                    Some(number) if ty.language == Language::Rust && number.parse::<u32>().is_ok() => number.to_owned(),
                    _ => name,
                };
                let is_bit_field = entry.raw.has_attr(gimli::DW_AT_bit_size);
                record.members.push(Member { name, offset, size, is_bit_field, ty });
            }
            // The members of a base class or of an unnamed member are used as if they were the record's own.
            None => {
                let inner = ty.record()?;
                record.is_polymorphic |= inner.is_polymorphic;
                record.has_unknown_parts |= inner.has_unknown_parts;
                let moved = |member: &Member| Member { offset: member.offset.saturating_add(offset), ..member.clone() };
                record.members.extend(inner.members.iter().map(moved));
            }
        }
        Some(())
    }
}

fn is_atomic(entry: &Entry, name: &str) -> bool {
    let is_alias = |tag| [gimli::DW_TAG_typedef, gimli::DW_TAG_const_type, gimli::DW_TAG_volatile_type].contains(&tag);
    let chain = std::iter::successors(Some(entry.clone()), |it| it.type_entry().filter(|_| is_alias(it.tag())));
    let is_rusts = names::language(entry) == crate::Language::Rust && name.starts_with("Atomic");
    chain.take(MAX_CHAIN).any(|it| it.tag() == gimli::DW_TAG_atomic_type) || name.starts_with("std::atomic") || is_rusts
}

/// Looks through typedefs and qualifiers. `None` for `void`.
fn underlying<'u, 'a>(entry: &Entry<'u, 'a>) -> Option<Entry<'u, 'a>> {
    let mut entry = entry.clone();
    for _ in 0..MAX_CHAIN {
        entry = match entry.tag() {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => entry.type_entry()?,
            _ if entry.raw.has_attr(gimli::DW_AT_signature) => entry.reference(gimli::DW_AT_signature)?,
            _ => match names::unwrapped(&entry) {
                Some(wrapped) => wrapped,
                None => return Some(entry),
            },
        };
    }
    None
}

/// An array's counts, outermost first.
pub(super) fn dimensions(array: &Entry, bound: Bound) -> Vec<Option<u64>> {
    let ranges = array.children().filter(|child| child.tag() == gimli::DW_TAG_subrange_type).take(MAX_DIMENSIONS);
    let counts = ranges.map(|range| {
        let mut value = |name| range.constant(name).or_else(|| bound(&range, name));
        value(gimli::DW_AT_count).or_else(|| {
            let first = match range.attribute(gimli::DW_AT_lower_bound) {
                Some(_) => value(gimli::DW_AT_lower_bound)?,
                None => range.language().and_then(gimli::DwLang::default_lower_bound).unwrap_or(0) as u64,
            };
            // The upper bound of an empty array is one below the lower.
            Some(value(gimli::DW_AT_upper_bound)?.wrapping_sub(first).wrapping_add(1))
        })
    });
    let mut counts: Vec<_> = counts.collect();
    if array.raw.attr_value(gimli::DW_AT_ordering) == Some(AttributeValue::Ordering(gimli::DW_ORD_col_major)) {
        counts.reverse();
    }
    counts
}

/// The bytes that a member touches. `None` for a virtual base, whose place varies.
fn member_extent(entry: &Entry, size: u64) -> Option<(u64, u64)> {
    let offset = match entry.attribute(gimli::DW_AT_data_member_location) {
        None => 0,
        Some(location) => location.udata_value().or_else(|| {
            match location.exprloc_value()?.operations(entry.unit.encoding()).next().ok()?? {
                gimli::Operation::PlusConstant { value } => Some(value),
                _ => None,
            }
        })?,
    };
    let Some(bits) = entry.number(gimli::DW_AT_bit_size) else { return Some((offset, size)) };
    let first = entry.number(gimli::DW_AT_data_bit_offset).or_else(|| {
        // The older form counts from the high end of the unit that holds the field.
        let unit_end = offset.checked_add(entry.number(gimli::DW_AT_byte_size).unwrap_or(size))?.checked_mul(8)?;
        unit_end.wrapping_sub(entry.constant(gimli::DW_AT_bit_offset)?).checked_sub(bits)
    })?;
    Some((first / 8, (first % 8).checked_add(bits)?.div_ceil(8)))
}

fn scalar(entry: &Entry) -> Option<Scalar> {
    let AttributeValue::Encoding(encoding) = entry.raw.attr_value(gimli::DW_AT_encoding)? else { return None };
    Some(match encoding {
        gimli::DW_ATE_boolean => Scalar::Boolean,
        gimli::DW_ATE_float => Scalar::Float,
        gimli::DW_ATE_signed_char if entry.name()? == "char" => Scalar::Character,
        gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => Scalar::Signed,
        gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF => Scalar::Unsigned,
        _ => return None,
    })
}

fn enumerators(entry: &Entry) -> Arc<[(String, u64)]> {
    entry.children().filter_map(|child| Some((child.name()?, child.constant(gimli::DW_AT_const_value)?))).collect()
}
