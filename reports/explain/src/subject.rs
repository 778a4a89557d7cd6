//! What the parts of an explanation all need to know about a finding: who acted, on what, and where in it.

use crate::expression::{Declaration, Line, Target};
use crate::site::Site;
use crate::text::{a, clip, grouped};
use vakt_finding::{Access, Family, Finding, Frame, Kind, Object, Op, Storage, Thread, Use, Variable};

pub(super) struct Subject<'a> {
    pub finding: &'a Finding,
    pub site: Site<'a>,
    pub allocated: Site<'a>,
    pub freed: Site<'a>,
    /// Empty when the finding has none.
    pub object: Object,
    pub access: Access,
}

/// The object seen as an array.
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub length: u64,
    pub index: i64,
    pub element_size: u64,
}

impl Array {
    pub fn is_in_bounds(&self) -> bool {
        u64::try_from(self.index).is_ok_and(|index| index < self.length)
    }
}

/// Where an access lies, with its distance in bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    Before(u64),
    Inside,
    /// It starts inside and runs this far past the end.
    Across(u64),
    After(u64),
    Unknown,
}

/// Why a block was given back.
#[derive(Clone, PartialEq)]
pub(super) enum Ending {
    Freed,
    Deleted,
    Reallocated,
    /// This container moved to larger storage.
    Grew(String),
    /// This container or smart pointer was destroyed or let go of it.
    Owner(String),
    /// Rust dropped its owner.
    Dropped,
    /// Its destructor ran, and its memory is still there.
    Destroyed,
}

const GROWTH: &[&str] = &[
    "_M_realloc",
    "_M_default_append",
    "_M_fill_insert",
    "_M_range_insert",
    "_M_mutate",
    "_M_append",
    "_M_rehash",
    "reserve",
    "push_back",
    "emplace_back",
    "::append",
    "::insert",
    "::resize",
    "operator+=",
    "grow",
];

impl Ending {
    pub fn of(site: &Site) -> Self {
        match site.class() {
            Some(class) if site.passes_through(GROWTH) => Self::Grew(class),
            _ if site.passes_through(&["drop_in_place", "mem::drop"]) => Self::Dropped,
            None if site.is_rust() && site.library.is_empty() => Self::Dropped,
            Some(class) => Self::Owner(class),
            None if site.passes_through(&["realloc"]) => Self::Reallocated,
            None if site.passes_through(&["operator delete"]) => Self::Deleted,
            None => Self::Freed,
        }
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Dropped => "dropped",
            Self::Destroyed => "destroyed",
            _ => "freed",
        }
    }
}

impl<'a> Subject<'a> {
    pub fn new(finding: &'a Finding) -> Self {
        Self {
            finding,
            site: Site::of(&finding.stack),
            allocated: Site::of(&finding.allocated),
            freed: Site::of_release(&finding.freed),
            object: finding.object.clone().unwrap_or_default(),
            access: finding.access.clone().unwrap_or_default(),
        }
    }

    pub fn who(&self) -> String {
        self.site.who()
    }

    /// Whoever touched the memory, ready to be followed by a verb: `strcpy, called by main,`.
    pub fn actor(&self) -> String {
        match (&self.finding.syscall, self.site.callee()) {
            (Some(call), _) => format!("the {} system call in {}", call.name, self.who()),
            // Valgrind gives an inlined method no class, and `size` alone would only puzzle.
            (None, Some(_)) if self.site.calls_unqualified_method() => self.who(),
            (None, Some(callee)) if callee.contains("::") || callee.starts_with("operator") => {
                format!("{}, in a call to {callee},", self.who())
            }
            (None, Some(callee)) => format!("{callee}, called by {},", self.who()),
            (None, None) => self.who(),
        }
    }

    /// One of four words, for a read, a write, a jump, or an access of unknown kind.
    pub fn by_op(&self, words: [&'static str; 4]) -> &'static str {
        words[self.access.op.map_or(3, |op| op as usize)]
    }

    pub fn line(&self) -> Option<Line<'a>> {
        Line::of(self.site.frame?)
    }

    /// What to underline on the finding's own line.
    pub fn target(&self) -> Target {
        let target = self.target_by_op();
        // A reference, a capture or a member of `this` is reached with no sign of a pointer.
        let by_name = || {
            let line = self.line().filter(|line| self.site.library.is_empty() && line.expression(&target).is_none())?;
            let names = [&self.object.member, &self.object.name, &self.object.pointer].into_iter().flatten();
            names.into_iter().find(|name| line.words().contains(&name.as_str())).cloned()
        };
        by_name().map_or(target, Target::Name)
    }

    fn target_by_op(&self) -> Target {
        match self.access.op {
            _ if !self.site.library.is_empty() => Target::Call(self.site.callee()),
            Some(Op::Execute) => Target::Call(None),
            Some(Op::Write) => Target::Write,
            _ => Target::Read,
        }
    }

    pub fn ending(&self) -> Ending {
        // A destructor that ends by deleting leaves no frame of its own.
        let is_by_hand = |line: Line| line.words().contains(&"delete");
        match (Ending::of(&self.freed), self.allocated.class(), self.freed.frame.and_then(Line::of).map(is_by_hand)) {
            _ if self.object.destroyed => Ending::Destroyed,
            (Ending::Deleted, Some(class), Some(false) | None) => Ending::Owner(class),
            (ending, ..) => ending,
        }
    }

    pub fn used_as(&self) -> Option<Use> {
        self.finding.undefined.as_ref()?.used_as
    }

    /// The expression that held an undefined value when it was used.
    pub fn holder(&self) -> Option<String> {
        self.finding.undefined.as_ref()?.holder.as_deref().map(|name| clip(name, 40))
    }

    /// The object is only where an undefined value was last kept, which may have been copied there.
    pub fn lacks_origin(&self) -> bool {
        self.finding
            .undefined
            .as_ref()
            .is_some_and(|undefined| undefined.created.is_none() && undefined.holder.is_some())
    }

    /// The undefined pointer that the faulty line goes through.
    pub fn undefined_pointer(&self) -> Option<String> {
        let holder = self.holder().filter(|_| self.used_as() == Some(Use::Address) && self.site.library.is_empty())?;
        (self.line()?.pointer(&Target::Address) == Some(holder.as_str())).then_some(holder)
    }

    /// The variable on the faulty line that is 0 and is divided by.
    pub fn zero_divisor(&self) -> Option<&'a str> {
        let is_zero =
            |name| self.finding.variables.iter().any(|variable| variable.name == name && variable.value == "0");
        let words = self.line()?.words();
        let is_whole = |at: usize| words.get(at + 1).is_none_or(|next| !matches!(*next, "(" | "[" | "." | "->"));
        let divides =
            |&at: &usize| matches!(words[at - 1], "/" | "%" | "/=" | "%=") && is_whole(at) && is_zero(words[at]);
        (1..words.len()).find(divides).map(|at| words[at])
    }

    pub fn declaration(&self) -> Option<Declaration> {
        Line::of(self.object.declared.as_ref()?)?.declaration(self.object.name.as_ref()?)
    }

    /// An element or a member of a local or global variable.
    pub fn is_part_of_variable(&self) -> bool {
        self.object.name.is_some() && (self.object.index.is_some() || self.object.member.is_some())
    }

    pub fn is_empty_vector(&self) -> bool {
        self.object.container.as_ref().is_some_and(|class| class.starts_with("std::vector"))
    }

    /// The leaked block is the C library's own record of a thread.
    pub fn is_thread_record(&self) -> bool {
        self.finding.kind == Kind::Leak && self.site.passes_through(&["allocate_dtv", "allocate_tls"])
    }

    /// Under `_FORTIFY_SOURCE`, Valgrind cannot always tell `memmove` from `memcpy`.
    pub fn is_fortified_memmove(&self) -> bool {
        self.finding.tool.as_deref() == Some("Valgrind") && self.site.callee().as_deref() == Some("memmove")
    }

    /// A checker that works by tags knows no more than that they differ.
    pub fn is_tag_mismatch(&self) -> bool {
        let has_tags = || self.finding.notes.iter().any(|note| note.contains("pointer's tag"));
        self.finding
            .check
            .as_deref()
            .is_some_and(|check| check == "tag-mismatch" || check == "invalid-access" && has_tags())
    }

    pub fn is_in_kernel(&self) -> bool {
        self.finding.tool.as_deref().is_some_and(|tool| ["KASAN", "KFENCE", "KMSAN", "KCSAN", "UBSAN"].contains(&tool))
    }

    /// The finder's own words, to end a sentence with.
    pub fn message(&self) -> String {
        let message = self.finding.message.as_deref();
        message.map_or(String::new(), |text| format!(": {}", clip(text.trim_end_matches('.'), 200)))
    }

    pub fn is_heap(&self) -> bool {
        self.storage() == Some(Storage::Heap)
    }

    pub fn storage(&self) -> Option<Storage> {
        self.object.storage.or(match self.finding.kind {
            Kind::HeapBufferOverflow | Kind::HeapUseAfterFree | Kind::DoubleFree => Some(Storage::Heap),
            Kind::AllocDeallocMismatch | Kind::Leak => Some(Storage::Heap),
            Kind::StackBufferOverflow | Kind::StackUseAfterReturn | Kind::StackUseAfterScope => Some(Storage::Stack),
            Kind::GlobalBufferOverflow => Some(Storage::Global),
            _ => None,
        })
    }

    /// The function that a local variable belongs to.
    pub fn owner(&self) -> Option<String> {
        super::site::name(self.object.declared.as_ref()?)
    }

    /// What the program calls the object. A heap block goes by the pointer to its start.
    pub fn name(&self) -> Option<String> {
        if self.object.literal.is_some() {
            return None;
        }
        // A slice's own pointer is no member that Rust lets a program name.
        let known = self.object.pointer.as_deref().map(|name| name.trim_end_matches(".data_ptr").to_owned());
        let pointer = || known.or_else(|| self.pointer_from_allocation());
        self.object
            .name
            .clone()
            .or_else(|| pointer().filter(|_| self.is_heap() || self.object.container_address.is_some()))
            .map(|name| clip(&name, 40))
    }

    /// A variable that both received the block and is used to reach it.
    fn pointer_from_allocation(&self) -> Option<String> {
        let assigned = Line::of(self.allocated.frame.filter(|_| self.allocated.calls_allocator())?)?.assigned()?;
        let same_function = self.allocated.function() == self.site.function();
        (same_function && self.line()?.pointer(&self.target_by_op()) == Some(assigned)).then(|| assigned.to_owned())
    }

    /// The pointer that the faulty line goes through.
    pub fn pointer(&self) -> Option<String> {
        let from_source = || self.line().filter(|_| self.site.library.is_empty())?.pointer(&self.target_by_op());
        self.object.pointer.as_deref().or_else(from_source).map(|name| clip(name, 40))
    }

    /// The variable on the faulty line that points into the object.
    pub fn alias(&self) -> Option<&'a str> {
        let (start, size) = (self.object.address?.0, self.object.size?);
        let points_inside = |variable: &&Variable| {
            let value = variable.value.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
            value.is_some_and(|value| value.wrapping_sub(start) <= size)
        };
        self.finding.variables.iter().find(points_inside).map(|variable| variable.name.as_str())
    }

    /// `None` for a type that has no name, such as a lambda's.
    pub fn type_name(&self) -> Option<String> {
        self.object.type_name.as_deref().filter(|name| !name.ends_with("{...}")).map(|name| clip(name, 40))
    }

    /// The object without an article or a name: `Account`, `28-byte heap block`.
    pub fn noun(&self) -> String {
        let noun = match self.storage() {
            Some(Storage::Heap) => "heap block",
            Some(Storage::Stack) => "local variable",
            Some(Storage::Global) => "global variable",
            None => "object",
        };
        match (self.type_name(), self.object.size) {
            (Some(type_name), _) if self.is_heap() && !type_name.ends_with(']') => type_name,
            (_, Some(size)) => format!("{}-byte {noun}", grouped(size)),
            _ => noun.to_owned(),
        }
    }

    /// The object in a sentence: `y`, `the string "Hi"`, `an Account`, `a 28-byte heap block`.
    pub fn thing(&self) -> String {
        match (&self.object.literal, &self.object.name) {
            (Some(text), _) => format!("the string \"{}\"", clip(&text.escape_debug().to_string(), 24)),
            (None, Some(name)) => clip(name, 40),
            (None, None) => a(&self.noun()),
        }
    }

    pub fn array(&self) -> Option<Array> {
        let inferred = self.access.size.filter(|_| self.object.index_inferred || self.object.type_name.is_none());
        let literal = self.object.literal.as_ref().map(|_| 1);
        let element_size = self.object.element.as_ref().map(|element| element.size).or(literal).or(inferred);
        let element_size = element_size.or_else(|| self.element_size_from_type()).filter(|&size| size > 0)?;
        let index = self.object.index.or(self.object.offset.filter(|_| literal.is_some()))?;
        let size = self.object.size?.saturating_sub(self.object.header.unwrap_or(0));
        Some(Array { length: size / element_size, index, element_size })
    }

    fn element_size_from_type(&self) -> Option<u64> {
        let (_, bounds) = self.object.type_name.as_deref()?.split_once('[')?;
        self.object.size?.checked_div(bounds.split(']').next()?.parse().ok()?)
    }

    /// The element or member touched, as the program would write it: `points[5].y`.
    pub fn path(&self) -> Option<String> {
        let name = self.name()?;
        let member = self.object.member.as_deref();
        Some(match (self.object.index, member) {
            (Some(index), Some(member)) => format!("{name}[{index}].{member}"),
            (Some(index), None) => format!("{name}[{index}]"),
            (None, Some(member)) if name == "this" => member.to_owned(),
            (None, Some(member)) if self.object.name.is_none() => format!("{name}->{member}"),
            (None, Some(member)) => format!("{name}.{member}"),
            (None, None) => self.object.name.as_ref().map(|_| name)?,
        })
    }

    pub fn position(&self) -> Position {
        let (Some(offset), Some(size)) = (self.object.offset, self.object.size) else { return Position::Unknown };
        let Ok(start) = u64::try_from(offset) else { return Position::Before(offset.unsigned_abs()) };
        match start.saturating_add(self.access.size.unwrap_or(0)) {
            _ if start >= size => Position::After(start - size),
            end if end > size => Position::Across(end - size),
            _ => Position::Inside,
        }
    }

    /// How the block was allocated and how it was released.
    pub fn families(&self) -> (Option<Family>, Option<Family>) {
        let release = self.finding.release.as_ref();
        let allocated = release.and_then(|release| release.allocated_with).or_else(|| family(self.allocated.library));
        (allocated, release.and_then(|release| release.released_with).or_else(|| family(self.site.library)))
    }

    /// The function that the faulty release called: `free`, `realloc`, `delete[]`.
    pub fn releaser(&self) -> &'static str {
        match self.families().1 {
            Some(Family::Malloc) | None if self.site.passes_through(&["realloc"]) => "realloc",
            _ if self.site.is_rust() && !self.site.calls_allocator() => "dealloc",
            family => releaser(family.unwrap_or(Family::Malloc)),
        }
    }

    pub fn address(&self) -> Option<u64> {
        let signal = || self.finding.signal.as_ref()?.address;
        self.access.address.or_else(signal).map(|address| address.0)
    }
}

pub fn family(library: &[Frame]) -> Option<Family> {
    library.iter().filter_map(super::site::name).fold(None, |inner, name| match name.as_str() {
        "operator new[]" | "operator delete[]" => Some(Family::NewArray),
        "operator new" | "operator delete" => Some(Family::New),
        "malloc" | "calloc" | "realloc" | "free" | "strdup" => inner.or(Some(Family::Malloc)),
        _ => inner,
    })
}

pub(super) fn allocator(family: Family) -> &'static str {
    match family {
        Family::Malloc => "malloc",
        Family::New => "new",
        Family::NewArray => "new[]",
        Family::Custom => "the program's own allocator",
    }
}

pub(super) fn releaser(family: Family) -> &'static str {
    match family {
        Family::Malloc => "free",
        Family::New => "delete",
        Family::NewArray => "delete[]",
        Family::Custom => "the program's own allocator",
    }
}

/// `the main thread`, `thread 2`, `thread 2 (worker)`
pub(super) fn thread_name(thread: &Thread) -> Option<String> {
    match (thread.main, thread.id, &thread.name) {
        (true, ..) => Some("the main thread".to_owned()),
        (false, Some(id), Some(name)) => Some(format!("thread {id} ({name})")),
        (false, Some(id), None) => Some(format!("thread {id}")),
        (false, None, Some(name)) if name == "interrupt" => Some("an interrupt".to_owned()),
        (false, None, name) => name.as_ref().map(|name| format!("thread {name}")),
    }
}
