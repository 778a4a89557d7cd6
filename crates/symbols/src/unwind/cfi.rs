//! Finds the call frame information for an address in `.eh_frame` or `.debug_frame`.

use std::borrow::Cow;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Encoding, Expression, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Vendor,
};
use object::{Object, ObjectSection};
use once_cell::race::OnceBox;

use crate::Module;
use crate::dwarf::{Reader, reader};
use crate::image::section_contents;
use vakt_abi::instructions::is_signal_return;

/// How to get from a frame to its caller.
pub(super) enum Description<'a> {
    Row(Box<Row<'a>>),
    /// The kernel saved the interrupted registers at the stack pointer.
    SignalReturn,
    Missing,
}

pub(super) struct Row<'a> {
    rules: UnwindTableRow<usize>,
    section: &'a [u8],
    pub encoding: Encoding,
    pub is_signal_frame: bool,
}

impl<'a> Row<'a> {
    pub fn cfa(&self) -> &CfaRule<usize> {
        self.rules.cfa()
    }

    /// `None` if the row says nothing about the register.
    pub fn rule(&self, register: Register) -> Option<RegisterRule<usize>> {
        self.rules.register(register)
    }

    pub fn expression(&self, at: &UnwindExpression<usize>) -> Expression<Reader<'a>> {
        Expression(reader(self.section.get(at.offset..).and_then(|rest| rest.get(..at.length)).unwrap_or_default()))
    }
}

/// Search tables for the sections that the linker gave none.
#[derive(Default)]
pub(crate) struct FrameIndexes {
    eh_frame: OnceBox<Option<Index>>,
    debug_frame: OnceBox<Option<Index>>,
}

struct Index {
    contents: Vec<u8>,
    bases: BaseAddresses,
    /// Each function's first address, and its entry's offset.
    entries: Vec<(u64, usize)>,
}

impl Index {
    fn new<'a, S: UnwindSection<Reader<'a>>>(section: &S, contents: &[u8], bases: BaseAddresses) -> Self {
        let mut entries = Vec::new();
        let mut all = section.entries(&bases);
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(S::cie_from_offset)
                && function.len() > 0
            {
                entries.push((function.initial_address(), function.offset()));
            }
        }
        entries.sort_unstable();
        Self { contents: contents.to_vec(), bases, entries }
    }

    fn row<'a>(&'a self, section: &impl UnwindSection<Reader<'a>>, offset: u64) -> Option<Row<'a>> {
        let &(_, entry) = self.entries[..self.entries.partition_point(|&(start, _)| start <= offset)].last()?;
        row_in_entry(section, &self.contents, &self.bases, entry, offset)
    }
}

/// Describes the frame whose instruction covers `address`.
pub(super) fn describe(module: &Module, address: u64) -> Description<'_> {
    let offset = module.offset_of(address);
    let row = match module.layout.eh_frame_hdr {
        Some(header) => row_by_header(module, header, offset),
        None => row_in_eh_frame(module, offset),
    };
    let at_signal_return = || {
        // A return address is looked up one byte early.
        module
            .file_bytes_at(address)
            .is_some_and(|code| code.get(1..).is_some_and(is_signal_return) || is_signal_return(code))
    };
    match row {
        Some(row) if !row.is_signal_frame => Description::Row(Box::new(row)),
        _ if at_signal_return() => Description::SignalReturn,
        row => row
            .or_else(|| row_in_debug_frame(module, offset))
            .map(Box::new)
            .map_or(Description::Missing, Description::Row),
    }
}

/// Has `gimli` take the operation that marks a return address as signed. No other processor's tables use that number.
const WITH_SIGNATURES: Vendor = Vendor::AArch64;

fn eh_frame(contents: &[u8]) -> EhFrame<Reader<'_>> {
    let mut section = EhFrame::from(reader(contents));
    section.set_vendor(WITH_SIGNATURES);
    section
}

fn debug_frame(contents: &[u8]) -> DebugFrame<Reader<'_>> {
    let mut section = DebugFrame::from(reader(contents));
    section.set_vendor(WITH_SIGNATURES);
    section
}

fn row_by_header(module: &Module, header_address: u64, offset: u64) -> Option<Row<'_>> {
    let bytes_at = |address| module.layout.bytes_at(module.image.bytes(), address);
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
    let header =
        EhFrameHdr::from(reader(bytes_at(header_address)?)).parse(&bases, module.layout.address_size()).ok()?;
    let Some(table) = header.table() else { return row_in_eh_frame(module, offset) };
    let start = header.eh_frame_ptr().direct().ok()?;
    let entry = table.lookup(offset, &bases).ok()?.direct().ok()?.checked_sub(start)?;
    let contents = bytes_at(start)?;
    row_in_entry(&eh_frame(contents), contents, &bases.set_eh_frame(start), entry as usize, offset)
}

fn row_in_eh_frame(module: &Module, offset: u64) -> Option<Row<'_>> {
    let build = || {
        let file = module.image.object()?;
        let section = file.section_by_name(".eh_frame")?;
        let contents = section.data().ok()?;
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        Some(Index::new(&eh_frame(contents), contents, bases))
    };
    let index = module.frame_indexes.eh_frame.get_or_init(|| Box::new(build())).as_ref()?;
    index.row(&eh_frame(&index.contents), offset)
}

fn row_in_debug_frame(module: &Module, offset: u64) -> Option<Row<'_>> {
    let build = || {
        let image = module.debug_file().map_or(&module.image, |file| &file.image);
        let contents: Cow<[u8]> = section_contents(&image.object()?, ".debug_frame");
        Some(Index::new(&debug_frame(&contents), &contents, BaseAddresses::default()))
    };
    let index = module.frame_indexes.debug_frame.get_or_init(|| Box::new(build())).as_ref()?;
    index.row(&debug_frame(&index.contents), offset)
}

fn row_in_entry<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    contents: &'a [u8],
    bases: &BaseAddresses,
    entry: usize,
    offset: u64,
) -> Option<Row<'a>> {
    let function = section.fde_from_offset(bases, entry.into(), S::cie_from_offset).ok()?;
    if !function.contains(offset) {
        return None;
    }
    let rules = function.unwind_info_for_address(section, bases, &mut UnwindContext::new(), offset).ok()?.clone();
    Some(Row {
        rules,
        section: contents,
        encoding: function.cie().encoding(),
        is_signal_frame: function.is_signal_trampoline(),
    })
}
