//! Which crate serves each `--tool`.

use vakt_engine::{MakeTool, Needs, NoTool};
use vakt_options::{Options, Tool};

pub fn choose(options: &Options) -> (Needs, MakeTool) {
    match options.tool {
        Tool::None => (Needs::default(), |_| Ok(Box::new(NoTool))),
        Tool::Helgrind | Tool::Drd => (vakt_threads::NEEDS, vakt_threads::make),
        Tool::Memcheck | Tool::Addrcheck | Tool::Sgcheck => (vakt_memcheck::NEEDS, vakt_memcheck::make),
        Tool::Massif => (vakt_massif::NEEDS, vakt_massif::make),
        Tool::Dhat => (vakt_dhat::NEEDS, vakt_dhat::make),
        Tool::Cachegrind => (vakt_cachegrind::NEEDS, vakt_cachegrind::make),
        Tool::Callgrind => (vakt_callgrind::NEEDS, vakt_callgrind::make),
        Tool::Bbv => (vakt_bbv::NEEDS, vakt_bbv::make),
    }
}
