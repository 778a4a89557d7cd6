//! What the compiler recorded of a source file's text, by which a reader can tell whether a file on disk is that text.

use std::path::PathBuf;
use std::time::SystemTime;

use gimli::{AttributeValue, DebuggingInformationEntry, FileEntry, UnitRef};

use super::{DebugInfo, Reader, without_dots};
use crate::Module;

/// One source file, as one compilation unit saw it. Lines and columns count from 1, and columns count bytes.
#[derive(Clone, Debug, Default)]
pub struct CompiledFile {
    /// Clang records it with DWARF 5. The other fields are then left empty.
    pub md5: Option<[u8; 16]>,
    /// The lines and columns that have code, each once. Column 0 is the whole line.
    pub code: Vec<(u32, u32)>,
    /// The lines that declare a variable, a parameter, a member or a function, with its name.
    pub declarations: Vec<(u32, String)>,
}

impl Module {
    /// The record of the file that frames call `path`: in the unit whose code is at `address`, or with no address, in
    /// the first unit that names the file.
    pub fn compiled_file(&self, path: &str, address: Option<u64>) -> Option<CompiledFile> {
        self.with_debug_info(|info| info.compiled_file(path, address.map(|address| self.offset_of(address))))
    }

    /// When the module's file was last written.
    pub fn written_at(&self) -> Option<SystemTime> {
        self.image.written_at()
    }
}

impl DebugInfo<'_> {
    fn compiled_file(&self, path: &str, offset: Option<u64>) -> Option<CompiledFile> {
        if let Some(offset) = offset {
            return in_unit(self.unit_at(offset)?.unit, path);
        }
        let mut found = None;
        self.units().each(|_, unit| found = found.take().or_else(|| in_unit(unit, path)));
        found
    }
}

fn in_unit(unit: UnitRef<Reader>, path: &str) -> Option<CompiledFile> {
    let program = unit.line_program.as_ref()?;
    let header = program.header();
    // A file may be listed twice, as the unit's main file is from DWARF 5 on.
    let is_wanted = |&index: &u64| header.file(index).and_then(|file| path_of(unit, file)).as_deref() == Some(path);
    let indexes: Vec<u64> = (0..=header.file_names().len() as u64).filter(is_wanted).collect();
    let md5 = *header.file(*indexes.first()?)?.md5();
    if header.file_has_md5() && md5 != [0; 16] {
        return Some(CompiledFile { md5: Some(md5), ..CompiledFile::default() });
    }
    let mut file = CompiledFile::default();
    let mut rows = program.clone().rows();
    while let Ok(Some((_, row))) = rows.next_row() {
        if let Some(line) = row.line().filter(|_| !row.end_sequence() && indexes.contains(&row.file_index())) {
            let column = if let gimli::ColumnType::Column(column) = row.column() { column.get() } else { 0 };
            file.code.push((line.get() as u32, column as u32));
        }
    }
    file.code.sort_unstable();
    file.code.dedup();
    // A damaged unit keeps what came before the damage.
    _ = add_declarations(unit, &indexes, &mut file.declarations);
    Some(file)
}

fn path_of<'a>(unit: UnitRef<Reader<'a>>, file: &FileEntry<Reader<'a>>) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let mut path = PathBuf::from_iter(unit.comp_dir.map(|folder| folder.to_string_lossy().into_owned()));
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    for part in folder.into_iter().chain([file.path_name()]) {
        path.push(&*unit.attr_string(part).ok()?.to_string_lossy());
    }
    Some(without_dots(&path))
}

fn add_declarations(unit: UnitRef<Reader>, files: &[u64], found: &mut Vec<(u32, String)>) -> gimli::Result<()> {
    use gimli::{DW_TAG_formal_parameter, DW_TAG_member, DW_TAG_subprogram, DW_TAG_variable};
    let mut entries = unit.entries_raw(None)?;
    let mut entry = DebuggingInformationEntry::null();
    while !entries.is_empty() {
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        if ![DW_TAG_variable, DW_TAG_formal_parameter, DW_TAG_member, DW_TAG_subprogram].contains(&abbreviation.tag()) {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
        if let Some(AttributeValue::FileIndex(file)) = entry.attr_value(gimli::DW_AT_decl_file)
            && files.contains(&file)
            && !entry.has_attr(gimli::DW_AT_artificial)
            && let Some(line) = entry.attr(gimli::DW_AT_decl_line).and_then(|line| line.udata_value())
            && let Some(name) = entry.attr_value(gimli::DW_AT_name)
        {
            found.push((line as u32, unit.attr_string(name)?.to_string_lossy().into_owned()));
        }
    }
    Ok(())
}
