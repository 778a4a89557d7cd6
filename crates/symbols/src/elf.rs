//! Program headers and symbol tables, read in place from 32-bit and 64-bit little-endian ELF.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader32, FileHeader64, Sym32, Sym64, Versym};
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, ProgramHeader, SectionHeader, Sym};

/// A loadable segment. Its addresses are the file's own, before the load bias.
pub(crate) struct Segment {
    pub address: u64,
    pub memory_size: u64,
    pub file_offset: u64,
    pub file_size: u64,
    pub executable: bool,
    pub writable: bool,
}

impl Segment {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.memory_size)
    }
}

/// What the program headers say.
#[derive(Default)]
pub(crate) struct Layout {
    pub segments: Vec<Segment>,
    pub eh_frame_hdr: Option<u64>,
    pub has_interpreter: bool,
    pub is_relocatable: bool,
    pub entry: u64,
    dynamic: Option<u64>,
    is_64: bool,
}

impl Layout {
    pub fn parse(file: &[u8]) -> Option<Self> {
        Self::parse_class::<FileHeader64<Le>>(file).or_else(|| Self::parse_class::<FileHeader32<Le>>(file))
    }

    fn parse_class<Elf: FileHeader<Endian = Le>>(file: &[u8]) -> Option<Self> {
        let header = Elf::parse(file).ok().filter(|header| header.is_little_endian())?;
        let mut layout = Self {
            is_64: header.is_type_64(),
            is_relocatable: header.e_type(Le) == elf::ET_DYN,
            entry: header.e_entry(Le).into(),
            ..Self::default()
        };
        for segment in header.program_headers(Le, file).ok()? {
            let address = segment.p_vaddr(Le).into();
            match segment.p_type(Le) {
                elf::PT_LOAD => layout.segments.push(Segment {
                    address,
                    memory_size: segment.p_memsz(Le).into(),
                    file_offset: segment.p_offset(Le).into(),
                    file_size: segment.p_filesz(Le).into(),
                    executable: segment.p_flags(Le).contains(elf::PF_X),
                    writable: segment.p_flags(Le).contains(elf::PF_W),
                }),
                elf::PT_GNU_EH_FRAME => layout.eh_frame_hdr = Some(address),
                elf::PT_DYNAMIC => layout.dynamic = Some(address),
                elf::PT_INTERP => layout.has_interpreter = true,
                _ => {}
            }
        }
        (!layout.segments.is_empty()).then_some(layout)
    }

    pub fn address_size(&self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.range().contains(&address))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at<'a>(&self, file: &'a [u8], address: u64) -> Option<&'a [u8]> {
        let segment = self.segment_at(address)?;
        let contents = file.get(segment.file_offset as usize..)?;
        contents.get((address - segment.address) as usize..contents.len().min(segment.file_size as usize))
    }

    /// The value of the dynamic section's first entry with this tag.
    pub fn dynamic_value(&self, file: &[u8], tag: elf::DynamicTag) -> Option<u64> {
        fn find<Entry: Dyn<Endian = Le>>(bytes: &[u8], tag: elf::DynamicTag) -> Option<u64> {
            let mut entries = whole_items::<Entry>(bytes).iter().take_while(|entry| entry.d_tag(Le) != elf::DT_NULL);
            entries.find(|entry| entry.d_tag(Le) == tag).map(|entry| entry.d_val(Le).into())
        }
        let bytes = self.bytes_at(file, self.dynamic?)?;
        if self.is_64 { find::<elf::Dyn64<Le>>(bytes, tag) } else { find::<elf::Dyn32<Le>>(bytes, tag) }
    }

    fn dynamic_table<'a>(&self, file: &'a [u8], tag: elf::DynamicTag) -> Option<&'a [u8]> {
        self.bytes_at(file, self.dynamic_value(file, tag)?)
    }

    pub fn soname<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let offset = self.dynamic_value(file, elf::DT_SONAME)?;
        self.dynamic_table(file, elf::DT_STRTAB)?.get(offset as usize..).map(until_nul)
    }

    /// The index of the first exported symbol in `.gnu.hash`, and from there on the hash of each.
    pub fn symbol_hashes<'a>(&self, file: &'a [u8]) -> Option<(usize, &'a [[u8; 4]])> {
        let (words, _) = self.dynamic_table(file, elf::DT_GNU_HASH)?.as_chunks::<4>();
        let [buckets, first, filter_size, _] = words.first_chunk()?.map(|word| u32::from_le_bytes(word) as usize);
        Some((first, words.get(4 + filter_size * usize::from(self.address_size() / 4) + buckets..)?))
    }

    /// The exported symbols, and then the full table that stripping removes. Either may be empty.
    pub fn symbol_tables<'a>(&self, file: &'a [u8]) -> [SymbolTable<'a>; 2] {
        let by_section = if self.is_64 { section_table::<FileHeader64<Le>> } else { section_table::<FileHeader32<Le>> };
        let exported = by_section(file, elf::SHT_DYNSYM).or_else(|| self.table_without_sections(file));
        [exported, by_section(file, elf::SHT_SYMTAB)].map(Option::unwrap_or_default)
    }

    /// The dynamic linker needs no section headers, so some files have none.
    fn table_without_sections<'a>(&self, file: &'a [u8]) -> Option<SymbolTable<'a>> {
        let count = match self.dynamic_table(file, elf::DT_HASH) {
            Some(hash) => HashTable::<FileHeader64<Le>>::parse(Le, hash).ok()?.symbol_table_length(),
            None => GnuHashTable::<FileHeader64<Le>>::parse(Le, self.dynamic_table(file, elf::DT_GNU_HASH)?)
                .ok()?
                .symbol_table_length(Le)?,
        };
        Some(SymbolTable {
            wide: whole_items(self.dynamic_table(file, elf::DT_SYMTAB).filter(|_| self.is_64)?)
                .get(..count as usize)?,
            narrow: &[],
            strings: self.dynamic_table(file, elf::DT_STRTAB)?,
            versions: whole_items(self.dynamic_table(file, elf::DT_VERSYM).unwrap_or_default()),
            is_thumb: false,
        })
    }
}

fn section_table<Elf: FileHeader<Endian = Le>>(file: &[u8], kind: elf::SectionType) -> Option<SymbolTable<'_>> {
    let header = Elf::parse(file).ok()?;
    let sections = header.section_headers(Le, file).ok()?;
    let of_kind = |kind| sections.iter().find(|section| section.sh_type(Le) == kind);
    let table = of_kind(kind)?;
    let entries = table.data(Le, file).ok()?;
    let versions = of_kind(elf::SHT_GNU_VERSYM).filter(|_| kind == elf::SHT_DYNSYM);
    let (wide, narrow) = if header.is_type_64() { (entries, &[][..]) } else { (&[][..], entries) };
    Some(SymbolTable {
        wide: whole_items(wide),
        narrow: whole_items(narrow),
        strings: sections.get(table.sh_link(Le) as usize)?.data(Le, file).ok()?,
        versions: whole_items(versions.and_then(|section| section.data(Le, file).ok()).unwrap_or_default()),
        is_thumb: header.e_machine(Le) == elf::EM_ARM,
    })
}

fn whole_items<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// One of `wide` and `narrow` is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct SymbolTable<'a> {
    wide: &'a [Sym64<Le>],
    narrow: &'a [Sym32<Le>],
    strings: &'a [u8],
    versions: &'a [Versym<Le>],
    /// Bit 0 of a function's value names the instruction set.
    is_thumb: bool,
}

impl<'a> SymbolTable<'a> {
    pub fn len(&self) -> usize {
        self.wide.len() + self.narrow.len()
    }

    /// Whether any name holds this text. Much quicker than reading each name.
    pub fn mentions(&self, text: &[u8]) -> bool {
        memchr::memmem::find(self.strings, text).is_some()
    }

    /// The symbol at `index`, if it defines a function or a data object.
    #[inline]
    pub fn get(&self, index: usize, bias: u64) -> Option<Symbol<'a>> {
        match self.wide.get(index) {
            Some(entry) => self.describe(entry, index, bias),
            None => self.describe(self.narrow.get(index)?, index, bias),
        }
    }

    #[inline]
    fn describe(&self, entry: &impl Sym<Endian = Le>, index: usize, bias: u64) -> Option<Symbol<'a>> {
        let is_function = matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
        if !(is_function || entry.st_type() == elf::STT_OBJECT) || entry.is_undefined(Le) || entry.is_absolute(Le) {
            return None;
        }
        let value: u64 = entry.st_value(Le).into();
        Some(Symbol {
            address: (value & !u64::from(self.is_thumb && is_function)).wrapping_add(bias),
            size: entry.st_size(Le).into(),
            is_ifunc: entry.st_type() == elf::STT_GNU_IFUNC,
            binding: match entry.st_bind() {
                elf::STB_LOCAL => Binding::Local,
                elf::STB_WEAK => Binding::Weak,
                _ => Binding::Global,
            },
            is_function,
            hidden_version: self.versions.get(index).is_some_and(|version| version.0.get(Le).is_hidden()),
            name_onwards: self.strings.get(entry.st_name(Le) as usize..)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    Global,
    Weak,
    Local,
}

/// A function or data object that a module defines. Its name is not read until it is asked for.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub address: u64,
    pub size: u64,
    /// The address is that of a resolver, which returns the function's address.
    pub is_ifunc: bool,
    pub binding: Binding,
    pub(crate) is_function: bool,
    hidden_version: bool,
    name_onwards: &'a [u8],
}

impl<'a> Symbol<'a> {
    /// The linker's name, without any `@VERSION`.
    #[inline]
    pub fn name(&self) -> &'a [u8] {
        let bytes = self.name_onwards;
        &bytes[..memchr::memchr2(0, b'@', bytes).unwrap_or(bytes.len())]
    }

    /// A test that is cheaper than [`name`](Self::name), for passing over most of a large table.
    #[inline]
    pub fn name_starts_with(&self, prefix: &[u8]) -> bool {
        self.name_onwards.starts_with(prefix)
    }

    /// False for a version that is kept only for old programs, such as `memcpy@GLIBC_2.2.5`.
    pub fn is_default_version(&self) -> bool {
        // The full table has no version section, and spells the default `name@@VERSION`.
        let suffix = &self.name_onwards[self.name().len()..];
        !self.hidden_version && (!suffix.starts_with(b"@") || suffix.starts_with(b"@@"))
    }
}

impl std::fmt::Debug for Symbol<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {:#x}, {} bytes", self.name().escape_ascii(), self.address, self.size)
    }
}
