//! Tells the functions with which a program wraps the allocator's: `xmalloc`, `zfree`, `sqlite3_realloc`.

use std::sync::Arc;

use crate::{CallFrame, Module, NameSet, Scalar, TypeKind};

impl Module {
    /// Whether the function with this short name is such a wrapper. It is the one at `address`, or is inlined there,
    /// with `depth` others inlined in it.
    ///
    /// A name alone would take `test_malloc` or `list_free` for one. So a function that allocates must return memory
    /// with no type, and one that frees must have a `malloc` with its own prefix.
    pub fn wraps_allocator(self: &Arc<Self>, name: &str, address: u64, depth: usize) -> bool {
        if let Some(prefix) = name.strip_suffix("free").filter(|prefix| !prefix.is_empty()) {
            return self.functions_named(&NameSet::new([format!("{prefix}malloc")])).next().is_some();
        }
        let name = name.to_ascii_lowercase();
        let copies_text = ["strdup", "strndup"].iter().any(|part| name.ends_with(part));
        if !copies_text && !["malloc", "calloc", "realloc"].iter().any(|part| name.contains(part)) {
            return false;
        }
        let function = self.functions_in(&CallFrame::at(address), |_| None).into_iter().nth(depth);
        let Some(result) = function.and_then(|function| function.returns) else { return false };
        match result.target().and_then(|target| self.resolve(target)).filter(|target| target.size.is_some()) {
            Some(target) => copies_text && matches!(target.kind, TypeKind::Scalar(Scalar::Character)),
            None => matches!(result.kind, TypeKind::Pointer { .. }),
        }
    }
}
