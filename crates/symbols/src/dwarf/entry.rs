//! Debugging entries as a graph that can be followed in any direction, across units.

use std::cell::OnceCell;
use std::sync::Arc;

use gimli::{
    Attribute, AttributeValue, DebugTypeSignature, DebuggingInformationEntry, DwAt, DwTag, Dwarf, DwoId, Unit,
    UnitHeader, UnitOffset, UnitRef, UnitType,
};
use rustc_hash::FxHashMap;

use super::Reader;
use super::outline::Outline;
use super::split::SplitUnits;

/// Bounds the chains of references that only damage could make circular.
pub(super) const MAX_CHAIN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(super) unit: usize,
    pub(super) offset: UnitOffset,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Info,
    Supplement,
    Types,
}

/// A unit, and the sections that it lies in.
type Parsed<'a> = (Arc<Dwarf<Reader<'a>>>, Unit<Reader<'a>>);

struct LazyUnit<'a> {
    section: Section,
    dwarf: Arc<Dwarf<Reader<'a>>>,
    header: UnitHeader<Reader<'a>>,
    parsed: OnceCell<Option<Box<Parsed<'a>>>>,
    outline: OnceCell<Outline>,
}

pub(super) struct Units<'a> {
    /// In order of section and offset.
    list: Vec<LazyUnit<'a>>,
    signatures: FxHashMap<DebugTypeSignature, Key>,
    pub split: SplitUnits<'a>,
    /// The index of each unit that is split.
    skeletons: OnceCell<FxHashMap<DwoId, usize>>,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: &Arc<Dwarf<Reader<'a>>>, split: SplitUnits<'a>) -> Self {
        let mut units = Self { list: Vec::new(), signatures: FxHashMap::default(), split, skeletons: OnceCell::new() };
        units.extend(Section::Info, dwarf, dwarf.units());
        if let Some(supplement) = &dwarf.sup {
            units.extend(Section::Supplement, supplement, supplement.units());
        }
        units.extend(Section::Types, dwarf, dwarf.type_units());
        units
    }

    fn extend(
        &mut self,
        section: Section,
        dwarf: &Arc<Dwarf<Reader<'a>>>,
        headers: impl Iterator<Item = gimli::Result<UnitHeader<Reader<'a>>>>,
    ) {
        for header in headers.map_while(Result::ok) {
            if let UnitType::Type { type_signature, type_offset } = header.type_() {
                self.signatures.insert(type_signature, Key { unit: self.list.len(), offset: type_offset });
            }
            let (parsed, outline) = Default::default();
            self.list.push(LazyUnit { section, dwarf: dwarf.clone(), header, parsed, outline });
        }
    }

    /// A skeleton gives way to the unit that it stands for, if that can be found.
    fn parse(&self, lazy: &LazyUnit<'a>) -> Option<Parsed<'a>> {
        let unit = lazy.dwarf.unit(lazy.header).ok()?;
        self.split.unit(&unit).or_else(|| Some((lazy.dwarf.clone(), unit)))
    }

    /// Every unit with its index. What is parsed here is not kept.
    pub fn each(&self, mut visit: impl FnMut(usize, UnitRef<Reader<'a>>)) {
        for (index, lazy) in self.list.iter().enumerate() {
            if let Some((dwarf, unit)) = self.parse(lazy) {
                visit(index, unit.unit_ref(&dwarf));
            }
        }
    }

    pub fn entry(&self, key: Key) -> Option<Entry<'_, 'a>> {
        let lazy = self.list.get(key.unit)?;
        let (dwarf, unit) = lazy.parsed.get_or_init(|| self.parse(lazy).map(Box::new)).as_deref()?;
        Some(Entry { units: self, key, unit: unit.unit_ref(dwarf), raw: unit.entry(key.offset).ok()? })
    }

    /// The entry at `offset` in one of the module's own compilation units.
    pub fn entry_in(&self, unit: &Unit<Reader>, offset: UnitOffset) -> Option<Entry<'_, 'a>> {
        if let Some(id) = unit.dwo_id {
            let id_of = |(index, lazy): (usize, &LazyUnit)| Some((lazy.dwarf.unit(lazy.header).ok()?.dwo_id?, index));
            let skeletons = self.skeletons.get_or_init(|| self.list.iter().enumerate().filter_map(id_of).collect());
            return self.entry(Key { unit: *skeletons.get(&id)?, offset });
        }
        self.entry(self.key_at(Section::Info, unit.header.offset().0.checked_add(offset.0)?)?)
    }

    fn key_at(&self, section: Section, offset: usize) -> Option<Key> {
        let after = self.list.partition_point(|lazy| (lazy.section, lazy.header.offset().0) <= (section, offset));
        let lazy = self.list[..after].last().filter(|lazy| lazy.section == section)?;
        Some(Key { unit: after - 1, offset: UnitOffset(offset - lazy.header.offset().0) })
    }
}

#[derive(Clone)]
pub(super) struct Entry<'u, 'a> {
    units: &'u Units<'a>,
    pub key: Key,
    pub unit: UnitRef<'u, Reader<'a>>,
    pub raw: DebuggingInformationEntry<Reader<'a>>,
}

impl<'u, 'a> Entry<'u, 'a> {
    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn attribute(&self, name: DwAt) -> Option<&Attribute<Reader<'a>>> {
        self.raw.attr(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.udata_value()
    }

    /// Like [`number`](Self::number), for one that may be negative. It comes in two's complement.
    pub fn constant(&self, name: DwAt) -> Option<u64> {
        self.number(name).or_else(|| Some(self.attribute(name)?.sdata_value()?.cast_unsigned()))
    }

    pub fn flag(&self, name: DwAt) -> bool {
        self.raw.attr_value(name) == Some(AttributeValue::Flag(true))
    }

    pub fn reference(&self, name: DwAt) -> Option<Self> {
        let own_section = match self.units.list[self.key.unit].section {
            Section::Types => Section::Info,
            section => section,
        };
        self.units.entry(match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => Key { offset, ..self.key },
            AttributeValue::DebugInfoRef(offset) => self.units.key_at(own_section, offset.0)?,
            AttributeValue::DebugInfoRefSup(offset) => self.units.key_at(Section::Supplement, offset.0)?,
            AttributeValue::DebugTypesRef(signature) => *self.units.signatures.get(&signature)?,
            _ => return None,
        })
    }

    /// This entry, and then those that it is an instance or the definition of.
    fn origins(&self) -> impl Iterator<Item = Self> {
        const LINKS: [DwAt; 3] = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification, gimli::DW_AT_signature];
        let next = |entry: &Self| LINKS.iter().find_map(|&link| entry.reference(link));
        std::iter::successors(Some(self.clone()), next).take(MAX_CHAIN)
    }

    /// The first of this entry and its origins to have the attribute.
    pub fn holder_of(&self, name: DwAt) -> Option<Self> {
        self.origins().find(|entry| entry.raw.has_attr(name))
    }

    pub fn text(&self, name: DwAt) -> Option<String> {
        let holder = self.holder_of(name)?;
        Some(holder.unit.attr_string(holder.raw.attr_value(name)?).ok()?.to_string_lossy().into_owned())
    }

    pub fn name(&self) -> Option<String> {
        self.text(gimli::DW_AT_name)
    }

    /// The type of a variable or member, what a function returns, or what another type is made from.
    pub fn type_entry(&self) -> Option<Self> {
        self.holder_of(gimli::DW_AT_type)?.reference(gimli::DW_AT_type)
    }

    /// The entry in whose scope this one was first declared.
    pub fn scope(&self) -> Option<Self> {
        let declaration = self.origins().last()?;
        declaration.in_same_unit(declaration.outline().parent(declaration.key.offset)?)
    }

    pub fn children(&self) -> impl Iterator<Item = Self> + '_ {
        self.children_tagged(|_| true)
    }

    /// The others are not read, and a large unit has tens of thousands.
    pub fn children_tagged<F: Fn(DwTag) -> bool>(&self, is_wanted: F) -> impl Iterator<Item = Self> {
        let wanted = self.outline().children(self.key.offset).filter(move |child| is_wanted(child.0));
        wanted.filter_map(|(_, offset)| self.in_same_unit(offset))
    }

    pub fn root(&self) -> Option<Self> {
        self.in_same_unit(self.unit.header.root_offset())
    }

    pub fn language(&self) -> Option<gimli::DwLang> {
        match self.root()?.raw.attr_value(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    /// Whether the entry's code includes `offset`. `None` if it names no code.
    pub fn covers(&self, offset: u64) -> Option<bool> {
        let ranges = self.unit.die_ranges(&self.raw).ok()?;
        ranges.map_while(Result::ok).map(|range| (range.begin..range.end).contains(&offset)).reduce(|a, b| a || b)
    }

    fn in_same_unit(&self, offset: UnitOffset) -> Option<Self> {
        self.units.entry(Key { offset, ..self.key })
    }

    fn outline(&self) -> &'u Outline {
        self.units.list[self.key.unit].outline.get_or_init(|| Outline::of(&self.unit))
    }
}
