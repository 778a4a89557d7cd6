//! The bytes of an ELF file, held without a descriptor.

use std::borrow::Cow;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use memmap2::Mmap;
use object::{Object, ObjectSection};

use crate::Error;

/// Deflate cannot shrink data further than this, and no DWARF comes near it with zstd. A section that claims more is
/// damaged, and believing it could take all the machine's memory.
const MAX_COMPRESSION: u64 = 1032;

pub(crate) enum Image {
    Mapped { bytes: Mmap, stamp: Stamp },
    Copied(Box<[u8]>),
}

/// Tells one file from another, and one version of it from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    inode: (u64, u64),
    version: (u64, i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { inode: (file.dev(), file.ino()), version: (file.size(), file.mtime(), file.mtime_nsec()) }
    }
}

impl Image {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Opening a pipe or a device could block or have effects.
        if !fs::metadata(path)?.is_file() {
            return Err(Error::NotAFile);
        }
        Self::map(&File::open(path)?)
    }

    pub fn map(file: &File) -> Result<Self, Error> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Error::NotAFile);
        }
        // SAFETY: the mapping is sound while nobody rewrites the file in place, which would equally break the program
        // that runs from it. A module that the program has unloaded is checked with `was_rewritten` before use.
        let bytes = unsafe { memmap2::MmapOptions::new().map_copy_read_only(file) }?;
        Ok(Self::Mapped { bytes, stamp: Stamp::of(&metadata) })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped { bytes, .. } => bytes,
            Self::Copied(bytes) => bytes,
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Mapped { stamp, .. }, Self::Mapped { stamp: other, .. }) => stamp == other,
            (Self::Copied(bytes), Self::Copied(other)) => bytes == other,
            _ => false,
        }
    }

    pub fn is_of(&self, file: &File) -> bool {
        matches!(self, Self::Mapped { stamp, .. } if file.metadata().is_ok_and(|now| Stamp::of(&now) == *stamp))
    }

    /// Whether the mapped file, if it is still at `path`, has been written since.
    pub fn was_rewritten(&self, path: &Path) -> bool {
        let Self::Mapped { stamp, .. } = self else { return false };
        fs::metadata(path).map(|now| Stamp::of(&now)).is_ok_and(|now| now.inode == stamp.inode && now != *stamp)
    }

    pub fn written_at(&self) -> Option<SystemTime> {
        let Self::Mapped { stamp: Stamp { version: (_, seconds, nanoseconds), .. }, .. } = *self else { return None };
        SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?))
    }

    pub fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }
}

/// A section's contents, uncompressed. Empty when it is missing or damaged.
pub(crate) fn section_contents<'a>(file: &object::File<'a>, name: &str) -> Cow<'a, [u8]> {
    file.section_by_name(name)
        .and_then(|section| section.compressed_data().ok())
        .filter(|data| data.uncompressed_size <= (data.data.len() as u64).saturating_mul(MAX_COMPRESSION))
        .and_then(|data| data.decompress().ok())
        .unwrap_or_default()
}
