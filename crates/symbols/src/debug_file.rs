//! Finds debug information that was moved out of a module, in the places where GDB looks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::Object;

use crate::image::Image;

pub(crate) const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

pub(crate) struct DebugFile {
    pub path: PathBuf,
    pub image: Arc<Image>,
}

/// The separate debug file of the module at `path`, by build id and then by debug link.
pub(crate) fn find(module: &Image, path: &Path, directories: &[PathBuf]) -> Option<DebugFile> {
    let file = module.object()?;
    let id = build_id(module);
    id.and_then(|id| by_build_id(id, directories)).or_else(|| {
        let (name, checksum) = file.gnu_debuglink().ok()??;
        let name = OsStr::from_bytes(name);
        let real_path = path.canonicalize().ok()?;
        let folder = real_path.parent()?;
        let mirrored = folder.strip_prefix("/").ok()?;
        let folders = [folder.to_owned(), folder.join(".debug")]
            .into_iter()
            .chain(directories.iter().flat_map(|root| [root.join(mirrored), root.clone()]));
        first_match(folders.map(|folder| folder.join(name)), |found| {
            let same_build = id.is_some() && build_id(found) == id;
            !found.is_same_as(module) && (same_build || crc32fast::hash(found.bytes()) == checksum)
        })
    })
}

/// The file into which `dwz` moved what several debug files had in common.
pub(crate) fn find_supplement(debug: &Image, path: &Path, directories: &[PathBuf]) -> Option<DebugFile> {
    let (name, id) = debug.object()?.gnu_debugaltlink().ok()??;
    let named = path.canonicalize().ok().and_then(|path| Some(path.parent()?.join(OsStr::from_bytes(name))));
    first_match(named, |found| build_id(found) == Some(id)).or_else(|| by_build_id(id, directories))
}

pub(crate) fn build_id(image: &Image) -> Option<&[u8]> {
    image.object()?.build_id().ok()?
}

fn by_build_id(id: &[u8], directories: &[PathBuf]) -> Option<DebugFile> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let name = format!(".build-id/{first:02x}/{rest}.debug");
    let paths = directories.iter().flat_map(|root| [root.join(&name), in_cache(root, id)]);
    first_match(paths, |found| build_id(found) == Some(id))
}

/// Where a debuginfod client with this cache keeps a debug file.
pub(crate) fn in_cache(cache: &Path, id: &[u8]) -> PathBuf {
    cache.join(String::from_iter(id.iter().map(|byte| format!("{byte:02x}")))).join("debuginfo")
}

fn first_match(paths: impl IntoIterator<Item = PathBuf>, matches: impl Fn(&Image) -> bool) -> Option<DebugFile> {
    paths.into_iter().find_map(|path| Some(DebugFile { image: Image::open(&path).ok().filter(&matches)?.into(), path }))
}
