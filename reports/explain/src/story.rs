//! Which source lines a report shows, in which order, and what it says under each.

use crate::expression::{Declaration, Line, Target};
use crate::site::Site;
use crate::subject::{Ending, Position, Subject, allocator, family, thread_name};
use crate::summary::{amount, undefined_part};
use crate::text::{a, count};
use crate::{found_late, undefined_behavior};
use std::slice;
use vakt_finding::{Access, Creation, Family, Kind, LeakClass, Op, Owned, Thread, Use};

pub(super) enum Label {
    /// Two halves with "here" between them, or the place's name when its source is not at hand.
    Here(String, String),
    /// Makes sense only under the source.
    Pointing(String),
    /// The finder's own words.
    Quoted(String),
}

pub(super) struct Step<'a> {
    pub site: Site<'a>,
    pub target: Target,
    pub label: Label,
    /// The place that the report is about.
    pub primary: bool,
}

pub(super) struct Story<'a> {
    pub steps: Vec<Step<'a>>,
    /// Whether the steps happened one after another.
    pub numbered: bool,
}

fn here(lead: impl Into<String>, tail: impl Into<String>) -> Label {
    Label::Here(lead.into(), tail.into())
}

fn call<'a>(site: Site<'a>, label: Label) -> Step<'a> {
    Step { site, target: Target::Call(site.callee()), label, primary: false }
}

pub(super) fn tell<'a>(s: &Subject<'a>) -> Story<'a> {
    let at = |target, label| Step { site: s.site, target, label, primary: true };
    let in_call = |label| at(Target::Call(s.site.callee()), label);
    let pointing = |text: &str| Label::Pointing(text.to_owned());
    let used = || at(s.target(), here(past(s.access.op), by(&s.finding.thread)));
    let damage = found_late::of(s).map(|damage| in_call(pointing(damage.label)));
    let (steps, numbered) = match s.finding.kind {
        _ if damage.is_some() => (vec![damage, Some(created(s, true))], false),
        Kind::Leak if s.is_thread_record() => (vec![Some(in_call(here("started", "")))], false),
        Kind::Overlap if s.is_fortified_memmove() => (vec![Some(in_call(pointing("this calls memmove")))], false),
        Kind::HeapBufferOverflow | Kind::StackBufferOverflow | Kind::GlobalBufferOverflow => {
            (vec![Some(at(s.target(), Label::Pointing(overflow(s)))), declared(s), Some(created(s, true))], false)
        }
        Kind::HeapUseAfterFree => (vec![Some(created(s, false)), Some(released(s)), Some(used())], true),
        Kind::StackUseAfterReturn | Kind::StackUseAfterScope => {
            let when =
                if s.finding.kind == Kind::StackUseAfterScope { "its block ended" } else { "that call returned" };
            let late = match declared(s) {
                Some(_) => here(past(s.access.op), format!(", after {when}")),
                None => Label::Pointing(format!("this {} a variable that no longer exists", present(s))),
            };
            (vec![declared(s), Some(at(s.target(), late))], true)
        }
        Kind::DoubleFree => {
            let ending = Ending::of(&s.site);
            let again = here(format!("{} again", ending.verb()), by(&s.finding.thread) + &because(&ending, &s.site));
            (vec![Some(created(s, true)), Some(released(s)), Some(in_call(again))], true)
        }
        Kind::BadFree => {
            let label = if s.is_heap() { "this is not the block's start" } else { "this memory is not from the heap" };
            (vec![Some(in_call(pointing(label))), declared(s), Some(created(s, true)), Some(released(s))], false)
        }
        Kind::AllocDeallocMismatch => (mismatch(s), true),
        Kind::BadAllocation => (vec![Some(in_call(pointing("requested here")))], false),
        Kind::NullDereference => (vec![Some(at(s.target(), Label::Pointing(null(s))))], false),
        Kind::WildAccess => {
            let label = Label::Pointing(format!("this {} {}", present(s), accessed(s)));
            (vec![Some(at(s.target(), label)), declared(s)], false)
        }
        Kind::StackOverflow => (vec![Some(at(Target::Statement, pointing("the stack ran out here")))], false),
        Kind::UninitializedValue => (uninitialized(s), true),
        Kind::Overlap => (vec![Some(in_call(pointing("this copies onto its own source")))], false),
        Kind::Leak => (leak(s), false),
        Kind::DataRace => (race(s), false),
        Kind::LockOrder if s.finding.check.as_deref() == Some("Deadlock") => {
            (vec![Some(in_call(here("waiting for ever", by(&s.finding.thread))))], false)
        }
        Kind::LockOrder => {
            let other = call(Site::of(&s.finding.other), here("taken in one order", by(&s.finding.other_thread)));
            (vec![Some(other), Some(in_call(here("taken in the other order", by(&s.finding.thread))))], false)
        }
        Kind::UndefinedBehavior => {
            let label = undefined_behavior::check(s).map_or("this has no defined result", |check| check.label);
            (vec![Some(at(Target::Operator, pointing(label))), declared(s), Some(created(s, true))], false)
        }
        Kind::FatalSignal if s.site.library.is_empty() => {
            (vec![Some(at(Target::Operator, pointing("stopped here")))], false)
        }
        Kind::FatalSignal => (vec![Some(in_call(pointing("stopped in this call")))], false),
        Kind::ThreadApiMisuse | Kind::Other => {
            let target = if s.finding.access.is_some() { s.target() } else { Target::Call(s.site.callee()) };
            let other = call(Site::of(&s.finding.other), here("the other side is", by(&s.finding.other_thread)));
            let main = at(target, pointing("reported here"));
            (vec![Some(main), declared(s), Some(created(s, true)), Some(released(s)), Some(other)], false)
        }
    };
    let related =
        s.finding.related.iter().map(|related| call(Site::of(&related.stack), Label::Quoted(related.label.clone())));
    let mut steps = Vec::from_iter(steps.into_iter().flatten());
    match s.finding.kind {
        // An undefined value's copies are listed from the latest back, and all came before its use.
        Kind::UninitializedValue => _ = steps.splice(steps.len() - 1..steps.len() - 1, related.rev()),
        _ => steps.extend(related),
    }
    steps.retain(|step| step.site.frame.is_some());
    Story { numbered: numbered && steps.len() > 1, steps }
}

fn present(s: &Subject) -> &'static str {
    match s.site.library {
        [] => s.by_op(["reads", "writes", "jumps to", "accesses"]),
        _ => s.by_op(["call reads", "call writes", "jumps to", "call accesses"]),
    }
}

fn past(op: Option<Op>) -> &'static str {
    match op {
        Some(Op::Read) => "read",
        Some(Op::Write) => "written",
        Some(Op::Execute) => "jumped to",
        None => "used",
    }
}

fn by(thread: &Option<Thread>) -> String {
    thread.as_ref().and_then(thread_name).map_or(String::new(), |name| format!(" by {name}"))
}

/// `an int`, `8 bytes`
fn accessed(s: &Subject) -> String {
    match (&s.access.type_name, s.access.size) {
        _ if s.access.op == Some(Op::Execute) => "an address with no code".to_owned(),
        (Some(type_name), _) => a(type_name),
        (None, Some(size)) if s.site.library.is_empty() => count(size, "byte"),
        _ => "through a bad pointer".to_owned(),
    }
}

fn overflow(s: &Subject) -> String {
    let what = match (s.array().filter(|array| !array.is_in_bounds() && s.site.library.is_empty()), s.position()) {
        (Some(array), _) if s.object.literal.is_some() => format!("position {}", array.index),
        (Some(array), _) => s.path().unwrap_or_else(|| format!("element {}", array.index)),
        (None, Position::Before(_)) => "before the start".to_owned(),
        (None, Position::After(_) | Position::Across(_)) => "past the end".to_owned(),
        (None, _) => "out of bounds".to_owned(),
    };
    format!("this {} {what}", present(s))
}

fn null(s: &Subject) -> String {
    match s.access.op {
        _ if s.object.container.is_some() => format!("{} is empty", s.pointer().unwrap_or_default()),
        Some(Op::Execute) => "this calls a function, but the pointer points to nothing".to_owned(),
        _ if !s.site.library.is_empty() => "a pointer that this call uses points to nothing".to_owned(),
        _ if s.access.size.is_none() && s.access.type_name.is_none() => "the pointer points to nothing".to_owned(),
        _ => format!("this {} {}, but the pointer points to nothing", present(s), accessed(s)),
    }
}

fn declaration<'a>(s: &Subject<'a>, label: Label) -> Option<Step<'a>> {
    let frame = s.finding.object.as_ref()?.declared.as_ref().filter(|frame| frame.line.is_some())?;
    let target = s.object.name.clone().map_or(Target::Statement, Target::Name);
    Some(Step { site: Site::of(slice::from_ref(frame)), target, label, primary: false })
}

/// Without its source, a declaration is told among the facts.
fn declared<'a>(s: &Subject<'a>) -> Option<Step<'a>> {
    s.object.declared.as_ref()?.source.as_ref()?;
    declaration(s, here(format!("{} is declared", s.name()?), ""))
}

fn created<'a>(s: &Subject<'a>, with_size: bool) -> Step<'a> {
    let by_new =
        s.allocated.calls_allocator() && matches!(family(s.allocated.library), Some(Family::New | Family::NewArray));
    let verb = if by_new { "created" } else { "allocated" };
    let size = s.object.size.filter(|_| with_size).map_or(String::new(), |size| format!(" ({})", count(size, "byte")));
    call(s.allocated, here(verb, by(&s.finding.allocated_thread) + &inside(&s.allocated) + &size))
}

/// Names the library that allocated on the program's behalf.
fn inside(site: &Site) -> String {
    let library = site.class().or_else(|| site.callee()).filter(|_| !site.calls_allocator());
    // `vec!` makes a Box first.
    let is_vec_macro =
        || site.frame.and_then(Line::of).is_some_and(|line| line.words().windows(2).any(|two| two == ["vec", "!"]));
    let library = library.map(|name| if name == "Box" && is_vec_macro() { "vec!".to_owned() } else { name });
    library.map_or(String::new(), |library| format!(", inside {library}"))
}

fn released<'a>(s: &Subject<'a>) -> Step<'a> {
    let ending = s.ending();
    call(s.freed, here(ending.verb(), by(&s.finding.freed_thread) + &because(&ending, &s.freed)))
}

fn because(ending: &Ending, site: &Site) -> String {
    let folded = |class| format!("({} in {class} folded)", count(site.library.len() as u64, "frame"));
    // "The function" would be taken for the caller.
    let short = |class: &'_ str| class.rsplit("::").next().filter(|&it| it != "function").unwrap_or(class).to_owned();
    match ending {
        Ending::Reallocated => ", when realloc moved it".to_owned(),
        Ending::Grew(class) => format!(", when the {} grew {}", short(class), folded(class)),
        Ending::Owner(class) if site.class().is_none() => format!(", by the {}", short(class)),
        Ending::Owner(class) if site.callee().is_some_and(|callee| callee.contains('~')) => {
            format!(", when the {} was destroyed {}", short(class), folded(class))
        }
        Ending::Owner(class) => format!(", by the {} {}", short(class), folded(class)),
        Ending::Freed | Ending::Deleted | Ending::Destroyed => inside(site),
        Ending::Dropped => String::new(),
    }
}

fn mismatch<'a>(s: &Subject<'a>) -> Vec<Option<Step<'a>>> {
    let release = s.finding.release.clone().unwrap_or_default();
    let aligned = |alignment: Option<u64>| {
        alignment.map_or(" with the usual alignment".to_owned(), |to| format!(" aligned to {to}"))
    };
    let (made, released) = match (s.families(), release.size.zip(s.object.size)) {
        ((Some(made), Some(released)), _) if made != released => {
            let maker = s.allocated.callee().filter(|_| made == Family::Malloc);
            (format!(" with {}", maker.as_deref().unwrap_or(allocator(made))), format!(" with {}", s.releaser()))
        }
        (_, Some((claimed, size))) => {
            (format!(" with {}", count(size, "byte")), format!(" as {}", count(claimed, "byte")))
        }
        _ if release.alignment != release.allocated_alignment => {
            (aligned(release.allocated_alignment), aligned(release.alignment))
        }
        _ => Default::default(),
    };
    vec![
        Some(call(s.allocated, here("allocated", made))),
        Some(Step { primary: true, ..call(s.site, here("released", released)) }),
    ]
}

fn uninitialized<'a>(s: &Subject<'a>) -> Vec<Option<Step<'a>>> {
    let origin = Site::of(&s.finding.origin);
    let in_buffer = s.used_as() == Some(Use::SyscallBuffer);
    let variable = || {
        let whole = s.object.member.is_none() && s.object.index.is_none() && !in_buffer;
        let label = match s.declaration() {
            Some(Declaration::Parameter) => here("passed in", ""),
            Some(Declaration::Initialized) if whole => here("set", ", from something uninitialized"),
            None if s.lacks_origin() => here("declared", ""),
            _ => here("declared", if whole { " with no value" } else { "" }),
        };
        declaration(s, label).filter(|_| s.object.name.is_some())
    };
    let source = match s.finding.undefined.as_ref().and_then(|undefined| undefined.created) {
        Some(Creation::Heap) => Some(call(origin, here("allocated", inside(&origin) + ", with no value"))),
        Some(Creation::ClientRequest) => Some(call(origin, here("marked as undefined", ""))),
        _ if s.is_heap() && origin.frame.is_none() => Some(created(s, true)),
        _ => variable().or_else(|| {
            let label = match &s.object.name {
                Some(name) => here(format!("{name} was made"), ", with no value"),
                None => here("a local variable was made", ", with no value"),
            };
            Some(Step { site: Site { callers: &[], ..origin }, target: Target::Statement, label, primary: false })
        }),
    };
    let it = if source.as_ref().is_some_and(|step| step.site.frame.is_some()) {
        "it".to_owned()
    } else {
        undefined_part(s).unwrap_or_else(|| "an unknown value".to_owned())
    };
    let (target, label) = match (s.used_as(), &s.finding.syscall) {
        (_, Some(_)) => (Target::Call(s.site.callee()), here("handed to the kernel", "")),
        _ if !s.site.library.is_empty() => {
            (s.target(), Label::Pointing(format!("what this call does depends on {it}")))
        }
        (Some(Use::Branch), _) => (Target::Test, Label::Pointing(format!("this test depends on {it}"))),
        (Some(Use::Address), _) => (Target::Address, Label::Pointing(format!("this address depends on {it}"))),
        _ => (Target::Statement, here("used", "")),
    };
    vec![source, Some(Step { site: s.site, target, label, primary: true })]
}

fn leak<'a>(s: &Subject<'a>) -> Vec<Option<Step<'a>>> {
    let Some(leak) = &s.finding.leak else {
        return vec![Some(Step { primary: true, ..call(s.site, here("allocated", "")) })];
    };
    let lead = match leak.class {
        LeakClass::Definite | LeakClass::Indirect if leak.blocks.is_some_and(|blocks| blocks > 1) => {
            format!("{} allocated", amount(None, leak.blocks))
        }
        _ => "allocated".to_owned(),
    };
    let owner = call(Site::of(&leak.owner), here("the leaked owner was allocated", ""));
    // The rest of a list or a tree comes from the same call, and is told among the facts.
    let is_elsewhere = |owned: &&Owned| {
        let site = Site::of(&owned.stack);
        let call = |site: &Site| (site.frame.map(|frame| (frame.address, frame.line, frame.column)), site.callee());
        call(&site) != call(&s.site)
    };
    let owned = leak.owned.iter().filter(is_elsewhere).map(|owned| {
        let (site, lead) = (Site::of(&owned.stack), amount(Some(owned.bytes), Some(owned.blocks)) + " allocated");
        Some(call(Site { callers: &[], ..site }, here(lead, inside(&site) + ", leaked with it")))
    });
    let lost = crate::loss::label(s.finding).map(|(lead, tail)| {
        let site = Site::of(&s.finding.lost);
        let target = if site.library.is_empty() { Target::Statement } else { Target::Call(site.callee()) };
        Step { site, target, label: here(lead, tail), primary: false }
    });
    [Some(Step { primary: true, ..call(s.site, here(lead, inside(&s.site))) }), lost, Some(owner)]
        .into_iter()
        .chain(owned)
        .collect()
}

fn race<'a>(s: &Subject<'a>) -> Vec<Option<Step<'a>>> {
    let side = |site: Site<'a>, access: &Option<Access>, thread: &Option<Thread>, primary| {
        let op = access.as_ref().and_then(|access| access.op);
        let locks = thread.as_ref().map(|thread| thread.locks.join(" and ")).filter(|locks| !locks.is_empty());
        let holding = locks.map_or(String::new(), |locks| format!(", holding {locks}"));
        let target = match op {
            _ if !site.library.is_empty() => Target::Call(site.callee()),
            Some(Op::Write) => Target::Write,
            _ => s.object.name.clone().map_or(Target::Read, Target::Name),
        };
        let verb = if site.frees() { "freed" } else { past(op) };
        Some(Step { site, target, label: here(verb, by(thread) + &holding), primary })
    };
    let f = s.finding;
    let other = side(Site::of(&f.other), &f.other_access, &f.other_thread, false);
    vec![other, side(s.site, &f.access, &f.thread, true), declared(s), Some(created(s, true))]
}
