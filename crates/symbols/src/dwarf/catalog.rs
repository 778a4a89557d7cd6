//! What takes a pass over every unit to find: variables by address, and types by name.

use gimli::{DebuggingInformationEntry, Operation, UnitRef};
use rustc_hash::FxHashMap;

use super::Reader;
use super::entry::{Key, Units};

/// Each unit repeats the types of its headers; a few definitions of a name are enough to choose from.
const MAX_DEFINITIONS: usize = 64;

#[derive(Default)]
pub(super) struct Catalog<'a> {
    /// In order of address.
    pub globals: Vec<(u64, Key)>,
    /// By the name without its scopes.
    pub types: FxHashMap<&'a [u8], Vec<Key>>,
}

impl<'a> Catalog<'a> {
    pub fn of(units: &Units<'a>) -> Self {
        let mut catalog = Self::default();
        // A damaged unit keeps what came before the damage.
        units.each(|index, unit| _ = catalog.add_unit(index, unit));
        catalog.globals.sort_by_key(|&(address, _)| address);
        catalog
    }

    fn add_unit(&mut self, index: usize, unit: UnitRef<Reader<'a>>) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let mut entry = DebuggingInformationEntry::null();
        while !entries.is_empty() {
            let key = Key { unit: index, offset: entries.next_offset() };
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let tag = abbreviation.tag();
            if tag != gimli::DW_TAG_variable && !is_named_type(tag) {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
            if tag == gimli::DW_TAG_variable {
                self.globals.extend(fixed_address(unit, &entry).map(|address| (address, key)));
            } else if !entry.has_attr(gimli::DW_AT_declaration)
                && let Some(Ok(name)) = entry.attr_value(gimli::DW_AT_name).map(|name| unit.attr_string(name))
            {
                let definitions = self.types.entry(name.slice()).or_default();
                definitions.extend((definitions.len() < MAX_DEFINITIONS).then_some(key));
            }
        }
        Ok(())
    }
}

pub(super) fn is_record(tag: gimli::DwTag) -> bool {
    matches!(tag, gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type)
}

fn is_named_type(tag: gimli::DwTag) -> bool {
    is_record(tag) || matches!(tag, gimli::DW_TAG_typedef | gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type)
}

/// Linkers give a discarded variable the address 0.
pub(super) fn fixed_address(unit: UnitRef<Reader>, variable: &DebuggingInformationEntry<Reader>) -> Option<u64> {
    let mut operations = variable.attr(gimli::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    (address != 0 && operations.next().ok()?.is_none()).then_some(address)
}
