//! Single units of a compressed debug file.
//!
//! Most stacks end in a few frames of the C library, whose thousands of units take longer to inflate and index than a
//! short program runs. So the first questions about an address are answered from its unit alone.

use std::path::Path;
use std::sync::Arc;

use flate2::{Decompress, FlushDecompress};
use gimli::{Dwarf, SectionId, constants};
use object::{CompressionFormat, Object, ObjectSection};

use super::split::SplitFiles;
use super::{DebugInfo, Reader, Uncompressed, reader};
use crate::image::Image;

/// Each question reads its unit afresh, so after this many the whole is cheaper.
const MOST_QUESTIONS: usize = 100;
/// In bytes. It bounds what a damaged length can cost.
const LARGEST: u64 = 256 << 20;
const FORMS_THAT_LEAVE_UNIT: [constants::DwForm; 8] = [
    constants::DW_FORM_ref_addr,
    constants::DW_FORM_ref_sig8,
    constants::DW_FORM_ref_sup4,
    constants::DW_FORM_ref_sup8,
    constants::DW_FORM_strp_sup,
    constants::DW_FORM_GNU_ref_alt,
    constants::DW_FORM_GNU_strp_alt,
    constants::DW_FORM_indirect,
];

pub(crate) struct Excerpts {
    /// All that lines and functions need, but the units.
    sections: Uncompressed,
    inflater: Decompress,
    /// The units, as far as they have been needed.
    inflated: Vec<u8>,
    questions: usize,
}

fn deflated_units(image: &Image) -> Option<&[u8]> {
    let section = image.object()?.section_by_name(SectionId::DebugInfo.name())?.compressed_data().ok()?;
    (section.format == CompressionFormat::Zlib && section.uncompressed_size <= LARGEST).then_some(section.data)
}

impl Excerpts {
    pub fn of(image: &Arc<Image>) -> Option<Self> {
        deflated_units(image)?;
        let is_needed = |id| !matches!(id, SectionId::DebugInfo | SectionId::DebugLoc | SectionId::DebugLocLists);
        let sections = Uncompressed::load(image.clone(), |id| is_needed(id).then(|| id.name()));
        Some(Self { sections, inflater: Decompress::new(true), inflated: Vec::new(), questions: 0 })
    }

    /// `None` if only the whole can answer.
    pub fn query<T>(&mut self, program: &Path, offset: u64, query: impl FnOnce(&DebugInfo) -> T) -> Option<T> {
        self.questions += 1;
        (self.questions <= MOST_QUESTIONS).then_some(())?;
        let start = unit_covering(&self.sections.borrow_dependent().borrow(|bytes| reader(bytes)), offset)?;
        let length = u32::from_le_bytes(*self.inflate_to(start.checked_add(4)?)?.last_chunk()?);
        let end = start + 4 + length as usize;
        self.inflate_to(end)?;
        let files = SplitFiles::beside(program);
        let mut dwarf = self.sections.borrow_dependent().borrow(|bytes| reader(bytes));
        (dwarf.debug_info, dwarf.debug_aranges) = (reader(&self.inflated[start..end]).into(), reader(&[]).into());
        stands_alone(&dwarf).filter(|&it| it)?;
        Some(query(&DebugInfo::new(Arc::new(dwarf), &files)?))
    }

    fn inflate_to(&mut self, end: usize) -> Option<&[u8]> {
        (end as u64 <= LARGEST).then_some(())?;
        let done = self.inflated.len();
        if done < end {
            let rest = deflated_units(self.sections.borrow_owner())?.get(self.inflater.total_in() as usize..)?;
            self.inflated.resize(end, 0);
            let outcome = self.inflater.decompress(rest, &mut self.inflated[done..], FlushDecompress::None);
            self.inflated.truncate(self.inflater.total_out() as usize);
            outcome.ok()?;
        }
        self.inflated.get(..end)
    }
}

fn unit_covering(dwarf: &Dwarf<Reader>, offset: u64) -> Option<usize> {
    let covers = |entry: gimli::ArangeEntry| (entry.range().begin..entry.range().end).contains(&offset);
    let mut headers = dwarf.debug_aranges.headers().map_while(Result::ok);
    Some(headers.find(|header| header.entries().map_while(Result::ok).any(covers))?.debug_info_offset().0)
}

/// Whether the only unit refers to no other.
fn stands_alone(dwarf: &Dwarf<Reader>) -> Option<bool> {
    let header = dwarf.units().next().ok()??;
    let abbreviations = dwarf.abbreviations(&header).ok()?;
    let mut entries = header.entries_raw(&abbreviations, None).ok()?;
    while !entries.is_empty() {
        let attributes = entries.read_abbreviation().ok()?.map_or(&[][..], |it| it.attributes());
        if attributes.iter().any(|it| FORMS_THAT_LEAVE_UNIT.contains(&it.form())) {
            return Some(false);
        }
        entries.skip_attributes(attributes).ok()?;
    }
    Some(true)
}
