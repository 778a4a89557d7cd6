//! Fetches debug files from the servers that `DEBUGINFOD_URLS` names, into the cache that GDB and elfutils use too.
//!
//! Vakt is linked statically, so it has neither the system's resolver nor its certificates: `curl` does the fetching.
//! A program would notice such a child of its process, so this is for the time before the program starts.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use object::Object;

use crate::Module;
use crate::debug_file::{build_id, in_cache};
use crate::image::Image;

/// An empty file in the cache says that no server had it. It is asked for again after this long.
const MISS_HOLDS_FOR: Duration = Duration::from_secs(600);
const SECONDS_TO_CONNECT: u64 = 10;
const DEFAULT_SECONDS_OF_SILENCE: u64 = 90;

pub struct Debuginfod {
    servers: Vec<String>,
    cache: PathBuf,
    seconds_of_silence: u64,
    most_bytes: u64,
}

impl Debuginfod {
    /// `None` unless the environment names a server.
    pub fn new<'a>(variable: impl Fn(&str) -> Option<&'a OsStr>) -> Option<Self> {
        let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let number = |name| variable(name)?.to_str()?.parse::<u64>().ok().filter(|&number| number > 0);
        // The list may also hold words such as `ima:enforcing`.
        let urls = variable("DEBUGINFOD_URLS")?.to_str()?.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers = Vec::from_iter(urls.map(|url| url.trim_end_matches('/').to_owned()));
        let caches = || path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let cache = path("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))?;
        (!servers.is_empty()).then_some(Self {
            servers,
            cache: std::path::absolute(cache).ok()?,
            seconds_of_silence: number("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_SECONDS_OF_SILENCE),
            most_bytes: number("DEBUGINFOD_MAXSIZE").unwrap_or(0),
        })
    }

    /// The folder to give to [`Modules::with_debug_directories`](crate::Modules::with_debug_directories).
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// Puts the module's debug file into the cache, if it needs one and a server has it. The module has by then looked
    /// for the file in vain, so register it anew.
    pub fn fetch_for(&self, module: &Module) -> io::Result<()> {
        let Some(id) = module.build_id().filter(|_| !module.has_debug_info()) else { return Ok(()) };
        let Some(image) = self.fetch(id)? else { return Ok(()) };
        let shared_part = image.object().and_then(|file| Some(file.gnu_debugaltlink().ok()??.1));
        shared_part.map_or(Ok(()), |id| self.fetch(id).map(drop))
    }

    fn fetch(&self, id: &[u8]) -> io::Result<Option<Image>> {
        let path = in_cache(&self.cache, id);
        let has_id = |path: &Path| Image::open(path).ok().filter(|image| build_id(image) == Some(id));
        let is_recent_miss = |about: fs::Metadata| {
            about.len() == 0 && about.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < MISS_HOLDS_FOR))
        };
        let known = has_id(&path);
        let Some(folder) = path.parent().filter(|_| known.is_none() && !fs::metadata(&path).is_ok_and(is_recent_miss))
        else {
            return Ok(known);
        };
        let failed = |error: io::Error| io::Error::other(format!("cannot write to {}: {error}", folder.display()));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
        let partial = path.with_extension(std::process::id().to_string());
        let mut found = None;
        for server in &self.servers {
            let name = folder.file_name().unwrap_or_default().display();
            self.download(&format!("{server}/buildid/{name}/debuginfo"), &partial)?;
            // A file that was cut short has no section headers, and so no id.
            found = has_id(&partial);
            if found.is_some() {
                break;
            }
        }
        if found.is_none() {
            fs::write(&partial, b"").map_err(failed)?;
        }
        fs::rename(partial, &path).map_err(failed)?;
        Ok(found)
    }

    fn download(&self, url: &str, to: &Path) -> io::Result<()> {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--fail", "--location", "--globoff", "--proto", "=http,https,file"]);
        curl.args(["--connect-timeout", &SECONDS_TO_CONNECT.min(self.seconds_of_silence).to_string()]);
        curl.args(["--speed-limit", "1000", "--speed-time", &self.seconds_of_silence.to_string()]);
        curl.args(["--max-filesize", &self.most_bytes.to_string(), "--url", url, "--output"]).arg(to);
        output_of(&mut curl).map(drop).map_err(|error| io::Error::other(format!("cannot run curl: {error}")))
    }
}

/// The libraries that a program would load at its start, as its dynamic linker lists them without running it.
pub fn libraries_of(program: &Path, linker: &Path) -> Vec<PathBuf> {
    let list = output_of(Command::new(linker).args([OsString::from("--list"), program.into()])).unwrap_or_default();
    let path = |line: &str| Some(PathBuf::from(line.rsplit(" => ").next()?.rsplit_once(" (")?.0.trim()));
    String::from_utf8_lossy(&list).lines().filter_map(path).collect()
}

/// The exit status is not asked for: there is none where `SIGCHLD` is ignored.
fn output_of(command: &mut Command) -> io::Result<Vec<u8>> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut output = Vec::new();
    _ = child.stdout.take().map(|mut pipe| pipe.read_to_end(&mut output));
    _ = child.wait();
    Ok(output)
}
