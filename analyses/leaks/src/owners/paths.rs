//! The ways from a variable to its blocks, in the program's words: `server.clients[].buffer`.
//!
//! All elements of an array share one path, and so do all nodes of a list or a tree. There are thus few paths however
//! many blocks there are. Past a pointer whose type says nothing, the blocks go by the last name that is known.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_heap::leak::Link;
use vakt_symbols::{Module, PointsTo, Type};

const MOST_STEPS: usize = 8;
const MOST_PATHS: usize = 1 << 16;
/// Stands for every offset that a type does not describe.
const OUTSIDE: u64 = u64::MAX;

struct Path {
    parent: Option<u32>,
    text: String,
    /// Of the container that `text` names.
    container: Option<String>,
    target: Option<Target>,
}

/// What lies at the end of a path.
#[derive(Clone)]
struct Target {
    ty: Arc<Type>,
    module: Arc<Module>,
    /// `None` for the variable itself, which no pointer leads to.
    pointer: Option<PointsTo>,
}

#[derive(Default)]
pub(super) struct Paths {
    all: Vec<Path>,
    /// By a path, an offset into one object at its end, and whether there are several.
    steps: FxHashMap<(u32, u64, bool), u32>,
    /// By a path and the text of the longer one.
    by_text: FxHashMap<(u32, String, bool), u32>,
}

/// One record has several names through typedefs, and several descriptions in several source files.
fn is_same_record(a: &Type, b: &Type) -> bool {
    let bare = |ty: &Type| ty.name.trim_start_matches("struct ").to_owned();
    a.record().zip(b.record()).is_some_and(|(first, second)| std::ptr::eq(first, second) || bare(a) == bare(b))
}

impl Paths {
    fn add(&mut self, path: Path) -> u32 {
        self.all.push(path);
        self.all.len() as u32 - 1
    }

    pub fn of_variable(&mut self, name: &str, ty: Option<(Arc<Type>, Arc<Module>)>) -> u32 {
        let target = ty.map(|(ty, module)| Target { ty, module, pointer: None });
        self.add(Path { parent: None, text: name.to_owned(), container: None, target })
    }

    /// The path of the block that a link points to.
    pub fn extend(&mut self, Link { path, offset, room }: Link) -> u32 {
        let Some(Target { ty, pointer, .. }) = &self.all[path as usize].target else { return path };
        let size = ty.size.unwrap_or(0).max(1);
        let may_be_larger = ty.flexible_member().is_some() || ty.record().is_some_and(|record| record.is_polymorphic);
        let is_array = match pointer {
            Some(PointsTo::Elements) => true,
            Some(PointsTo::Either) => !may_be_larger && room >= 2 * size && room.is_multiple_of(size),
            _ => false,
        };
        let offset = match (offset, ty.flexible_member().filter(|_| !is_array)) {
            (Some(offset), Some(last)) if offset >= last.offset => {
                let stride = last.ty.element().and_then(|element| element.size).unwrap_or(0).max(1);
                last.offset + (offset - last.offset) % stride
            }
            (Some(offset), _) if is_array || offset < size => offset % size,
            _ => OUTSIDE,
        };
        if let Some(&known) = self.steps.get(&(path, offset, is_array)) {
            return known;
        }
        let longer = self.step(path, offset, is_array);
        if self.steps.len() < 16 * MOST_PATHS {
            self.steps.insert((path, offset, is_array), longer);
        }
        longer
    }

    fn lineage(&self, path: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(path), |&path| self.all[path as usize].parent)
    }

    fn step(&mut self, path: u32, offset: u64, is_array: bool) -> u32 {
        let from = &self.all[path as usize];
        let Some(Target { ty, module, pointer }) = from.target.clone() else { return path };
        let may_grow = offset != OUTSIDE && self.all.len() < MOST_PATHS && self.lineage(path).count() <= MOST_STEPS;
        let mut longer = Path { parent: Some(path), text: from.text.clone(), container: None, target: None };
        if let Some(slot) = may_grow.then(|| ty.pointer_slot(offset, false)).flatten() {
            let target = slot.target.and_then(|target| module.resolve(target));
            let is_recursion = |&earlier: &u32| {
                let earlier = self.all[earlier as usize].target.as_ref().filter(|it| it.pointer.is_some());
                earlier.zip(target.as_ref()).is_some_and(|(it, new)| is_same_record(&it.ty, new))
            };
            if let Some(earlier) = self.lineage(path).find(is_recursion) {
                return earlier;
            }
            longer.text += &match slot.path.strip_prefix('.') {
                _ if is_array => format!("[]{}", slot.path),
                Some(member) if pointer.is_some() => format!("->{member}"),
                _ if pointer.is_some() && slot.path.is_empty() => "[]".to_owned(),
                _ => slot.path,
            };
            longer.container = slot.container.and_then(|it| it.name.split('<').next().map(str::to_owned));
            longer.target = target.map(|ty| Target { ty, module, pointer: Some(slot.points_to) });
        }
        let key = (path, longer.text.clone(), longer.target.is_some());
        if let Some(&known) = self.by_text.get(&key) {
            return known;
        }
        let added = self.add(longer);
        self.by_text.insert(key, added);
        added
    }

    /// The names of the path's steps, from the variable on.
    pub fn way(&self, path: u32) -> Vec<String> {
        let mut steps: Vec<_> = self.lineage(path).map(|path| &self.all[path as usize]).collect();
        steps.reverse();
        let name = |same: &[&Path]| match same.iter().find_map(|step| step.container.as_ref()) {
            Some(container) => format!("{} ({})", same[0].text, container.replace("__cxx11::", "")),
            None => same[0].text.clone(),
        };
        steps.chunk_by(|a, b| a.text == b.text).map(name).collect()
    }
}
