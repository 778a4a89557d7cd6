//! Tells the system's own programs and libraries from the user's, by where they are installed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

const SYSTEM_FOLDERS: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store", "/snap"];

/// Where people install and build their own. Container images often keep the project in the second.
const USERS_FOLDERS: &[&str] = &["/usr/local", "/usr/src"];

/// Parts of the paths under which version managers and CI hosts install toolchains.
const TOOLCHAIN_FOLDERS: &[&str] = &[
    "rustup/toolchains/",
    "/.pyenv/",
    "/.rbenv/",
    "/.nvm/",
    "/.asdf/",
    "/.sdkman/",
    "/.ghcup/",
    "/mise/installs/",
    "/uv/python/",
    "/.linuxbrew/",
    "/hostedtoolcache/",
];

/// Whether the file belongs to the system or to an installed toolchain. `path` must have no symbolic links in it.
pub fn is_systems_own(path: &Path) -> bool {
    let is_under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    if is_under(SYSTEM_FOLDERS) && !is_under(USERS_FOLDERS) {
        return true;
    }
    let text = path.to_string_lossy();
    // The user's own extensions are installed there too.
    !text.contains("/site-packages/")
        && (TOOLCHAIN_FOLDERS.iter().any(|part| text.contains(part))
            || is_rustup(path)
            || path.ancestors().skip(1).any(is_toolchain))
}

/// `cargo`, `rustc` and their kin are links to `rustup`, in a folder that also holds the user's programs.
fn is_rustup(path: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
    inode(&path.with_file_name("rustup")).is_some_and(|rustup| Some(rustup) == inode(path))
}

/// Conda and rustup can be told to install anywhere, but leave their marks.
fn is_toolchain(folder: &Path) -> bool {
    let is_rusts = folder.parent().is_some_and(|parent| parent.ends_with("toolchains"));
    folder.join(if is_rusts { "lib/rustlib" } else { "conda-meta" }).is_dir()
}
