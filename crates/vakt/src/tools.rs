//! Which crate serves each `--tool`.

use vakt_engine::{MakeTool, Needs, NoTool};
use vakt_options::{Options, Tool};

/// `None` for a tool that this version does not have.
pub fn choose(options: &Options) -> Option<(Needs, MakeTool)> {
    Some(match options.tool {
        Tool::None => (Needs::default(), |_| Ok(Box::new(NoTool))),
        Tool::Memcheck | Tool::Addrcheck => (vakt_memcheck::NEEDS, vakt_memcheck::make),
        _ => return None,
    })
}
