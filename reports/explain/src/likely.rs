//! The one line that guesses. Each guess needs its own evidence; with none, the line is left out.

use crate::expression::{Declaration, Line, Target};
use crate::site::Site;
use crate::subject::{Array, Ending, Position, Subject, allocator, releaser};
use crate::summary::recursion;
use crate::text::grouped;
use crate::{pointers, signal, undefined_behavior};
use vakt_finding::{Creation, Family, Kind, LeakClass, Op, RequestProblem, Storage, Use};

/// The numbered source lines that end with the finding's own, nearest first.
pub(super) type Context = [(u32, String)];

const STRING_WRITERS: &[&str] =
    &["strcpy", "stpcpy", "strcat", "strncat", "sprintf", "vsprintf", "gets", "scanf", "sscanf", "fscanf", "wcscpy"];
const STRING_READERS: &[&str] = &[
    "strlen", "strcpy", "strcat", "strcmp", "strchr", "strstr", "strdup", "puts", "fputs", "printf", "fprintf",
    "sprintf", "snprintf", "atoi", "strtol",
];

pub(super) fn guess(s: &Subject, context: &Context) -> Option<String> {
    match s.finding.kind {
        Kind::HeapBufferOverflow | Kind::StackBufferOverflow | Kind::GlobalBufferOverflow => overflow(s, context),
        Kind::HeapUseAfterFree => Some(use_after_free(s)),
        Kind::StackUseAfterReturn => Some(format!(
            "a function returned or stored the address of its own local variable{}. Return the value itself, or let \
             the caller provide the memory.",
            s.pointer().map_or(String::new(), |name| format!(", and {name} still holds it"))
        )),
        Kind::NullDereference | Kind::WildAccess | Kind::UninitializedValue
            if pointers::wrong_argument(s).is_some() =>
        {
            pointers::wrong_argument(s)
        }
        Kind::StackUseAfterScope => Some(format!(
            "a pointer or reference outlived the {{ }} block or the temporary that it points into. Declare {} further out.",
            s.name().unwrap_or_else(|| "the variable".into())
        )),
        Kind::DoubleFree => Some(double_free(s)),
        Kind::BadFree => bad_free(s),
        Kind::AllocDeallocMismatch => mismatch(s),
        Kind::BadAllocation => bad_allocation(s).map(String::from),
        Kind::NullDereference => Some(pointers::null(s)),
        Kind::WildAccess => pointers::wild(s).map(String::from),
        Kind::StackOverflow if recursion(s).is_empty() => (s.finding.stack.len() < 8 && !s.finding.stack.is_empty())
            .then(|| "a local array is too large for the stack. Put it on the heap, or make it static.".into()),
        Kind::StackOverflow => {
            Some("the recursion never reaches the case that ends it, or goes too deep for the stack.".into())
        }
        Kind::UninitializedValue => uninitialized(s),
        Kind::Overlap => Some("memmove is needed here. It is the one copy that allows the two to overlap.".into()),
        Kind::Leak => leak(s),
        Kind::DataRace => Some(race(s)),
        Kind::LockOrder => {
            Some("one of the two should change, so that all code takes these locks in one order.".into())
        }
        Kind::UndefinedBehavior => match undefined_behavior::array_length(s) {
            Some(length @ 1..) => Some(format!(
                "the index is wrong, or the array is too small. Its valid indexes are 0 to {}.",
                length - 1
            )),
            _ => undefined_behavior::check(s)?.likely.map(String::from),
        },
        Kind::FatalSignal => signal::cause(s)?.1.map(String::from),
        Kind::ThreadApiMisuse | Kind::Other => None,
    }
}

fn overflow(s: &Subject, context: &Context) -> Option<String> {
    if let Some(guess) = wrong_size(s) {
        return Some(guess);
    }
    let name = s.name().unwrap_or_else(|| if s.is_heap() { "the block" } else { "the array" }.into());
    let past_end = matches!(s.position(), Position::After(_) | Position::Across(_));
    if let Some(callee) = s.finding.syscall.as_ref().map(|call| call.name.clone()).or_else(|| s.site.callee()) {
        return match s.access.op {
            _ if !past_end || callee.contains("::") => None,
            Some(Op::Write)
                if callee.ends_with("scanf") && !s.is_heap() && s.type_name().is_some() && s.array().is_none() =>
            {
                Some(format!("a conversion in the format is for a larger type than that of {name}."))
            }
            Some(Op::Write) if callee.ends_with("time_r") => {
                Some(format!("{name} is too small for what {callee} stores."))
            }
            Some(Op::Write) if STRING_WRITERS.contains(&callee.as_str()) => Some(format!(
                "the text, with its closing '\\0', is longer than {name}. {callee} does not know how much room there is."
            )),
            Some(Op::Read) if STRING_READERS.contains(&callee.as_str()) => {
                Some(format!("the text in {name} has no closing '\\0', so {callee} kept reading."))
            }
            _ => Some(format!("the length given to {callee} is more than {name} has room for.")),
        };
    }
    match (s.array().filter(|array| !array.is_in_bounds()), s.position()) {
        (Some(array), _) => Some(bad_index(s, array, &name, context)),
        (None, Position::After(_) | Position::Across(_)) if s.object.member.is_some() && s.is_heap() => {
            Some(format!("the size that was asked for is less than that of a whole {}.", s.type_name()?))
        }
        (None, Position::After(0)) => Some(loop_too_long(s, context).unwrap_or_else(|| {
            format!("an index or a loop goes one step too far, or {name} is one element too small.")
        })),
        (None, Position::Across(_)) => Some(format!("{name} is too small for the type that is used to reach it.")),
        (None, Position::Before(_)) => Some("an index is negative, or a pointer was moved back too far.".into()),
        _ => None,
    }
}

/// Classic slips in the size that an allocation asks for.
fn wrong_size(s: &Subject) -> Option<String> {
    let line = Line::of(s.allocated.frame.filter(|_| s.allocated.calls_allocator())?)?;
    let callee = s.allocated.callee()?;
    let call = line.expression(&Target::Call(Some(callee.clone())))?;
    let words = Line::new(call, None).words();
    let has = |word| words.contains(&word);
    if !matches!(s.position(), Position::After(_) | Position::Across(_)) {
        return None;
    }
    let pointer = line.assigned().unwrap_or("p");
    let measures_pointer = words
        .windows(3)
        .any(|three| matches!(three, ["sizeof", "(", name] | ["sizeof", name, ")"] if *name == pointer));
    if has("strlen") && !has("+") {
        Some("the block has no room for the closing '\\0', which strlen does not count. Add 1 to the size.".into())
    } else if measures_pointer && !has("->") && !has("[") {
        Some(format!(
            "sizeof({pointer}) is the size of the pointer, not of what it points to. Write sizeof(*{pointer})."
        ))
    } else if words.ends_with(&["*", ")", ")"]) && has("sizeof") && s.object.member.is_some() {
        Some("with its *, the type in sizeof is a pointer, not what it points to. Leave the * out.".into())
    } else if let ["new", element, "(", length, ")"] = words[..]
        && s.line()?.subscript(&s.target()).is_some()
    {
        Some(format!("`{call}` makes one {element} with that value. An array is `new {element}[{length}]`."))
    } else if callee == "malloc"
        && words.len() == 4
        && s.site.library.is_empty()
        && s.access.size? > 1
        && s.line()?.subscript(&s.target()).is_some()
        && !has_size_name(words[2])
    {
        Some(format!(
            "malloc counts bytes, not elements. For that many elements, write `malloc({} * sizeof *{pointer})`.",
            words[2]
        ))
    } else {
        None
    }
}

fn has_size_name(word: &str) -> bool {
    ["size", "bytes"].iter().any(|part| word.to_ascii_lowercase().contains(part))
}

fn bad_index(s: &Subject, array: Array, name: &str, context: &Context) -> String {
    let Some(last) = array.length.checked_sub(1) else {
        return format!("{name} was given no room for even one element.");
    };
    let valid = format!("valid indexes are 0 to {last}.");
    if array.index == -1 {
        let subscript = s.line().and_then(|line| line.subscript(&s.target()));
        let example = match subscript.map(|text| Line::new(text, None).words()).as_deref() {
            Some([variable, "-", "1"]) => format!("When {variable} is 0, {variable} - 1 is -1."),
            _ => format!("The {valid}"),
        };
        let in_loop =
            context.iter().any(|(_, text)| Line::new(text, None).loop_condition().is_some() && text.contains("--"));
        let cause = if in_loop {
            "a loop that counts down takes one step too many."
        } else {
            "the index went one below 0, or a search gave -1 for \"not found\"."
        };
        return format!("{cause} {example}");
    }
    if array.index < 0 {
        return format!("the index is negative. The {valid}");
    }
    if array.index as u64 > array.length {
        return format!("the index is wrong, or {name} is too small. Its {valid}");
    }
    match loop_too_long(s, context) {
        Some(guess) => format!("{guess} The {valid}"),
        None => format!("the index is one too high. Counting starts at 0, so the {valid}"),
    }
}

/// A loop just above whose `<=` lets the access's own index reach the end.
fn loop_too_long(s: &Subject, context: &Context) -> Option<String> {
    let index = s.line()?.subscript(&s.target())?;
    let (number, condition) = context.iter().find_map(|(number, text)| {
        let condition = Line::new(text, None).loop_condition()?;
        (Line::new(condition, None).words().first() == Some(&index)).then_some((number, condition))
    })?;
    (Line::new(condition, None).words().get(1) == Some(&"<=")).then(|| {
        format!(
            "the loop on line {number} takes one step too many: `{condition}` should be `{}`.",
            condition.replacen("<=", "<", 1)
        )
    })
}

fn use_after_free(s: &Subject) -> String {
    let follows_link = s.line().is_some_and(|line| line.words().windows(2).any(|two| two == ["->", "next"]));
    let is_range_loop =
        s.line().is_some_and(|line| line.words().first() == Some(&"for") && line.words().contains(&":"));
    match s.ending() {
        Ending::Grew(class) if is_range_loop => format!(
            "the loop adds to the {class} that it goes through, and growing moves the elements. Loop by index, or \
             collect the new elements elsewhere."
        ),
        Ending::Owner(_) if s.freed.callee().is_some_and(|callee| callee.ends_with("::erase")) => {
            "erase ends the iterator that it is given. Go on with the one that it returns: `it = items.erase(it)`.".into()
        }
        Ending::Owner(class) if s.allocated.is_same_line(&s.freed) => format!(
            "the {class} is a temporary, which is destroyed at the end of its own statement. Keep it in a variable."
        ),
        Ending::Freed if !s.freed.calls_allocator() => {
            format!("{} ends the object, which must not be used after that.", s.freed.callee().unwrap_or_default())
        }
        Ending::Grew(class) => format!(
            "{} was taken before the {class} grew, and growing moves the elements. Keep an index instead, or take it \
             again afterwards.",
            s.alias().unwrap_or("a pointer, reference or iterator")
        ),
        Ending::Reallocated => format!(
            "{} still points into the old block. After realloc, only the pointer that it returns is valid; keep an \
             offset, and add it to that.",
            s.alias().unwrap_or("a pointer")
        ),
        Ending::Owner(class) => format!("a pointer, reference or iterator outlived the memory that the {class} owned."),
        Ending::Dropped => "a raw pointer outlived the value that it was taken from.".into(),
        ending if follows_link && s.access.op == Some(Op::Read) && s.freed.function() == s.site.function() => {
            format!("the link is read from a node that was just {}. Save the next pointer first.", ending.verb())
        }
        Ending::Deleted if is_destructor(s.freed.function()) => "the object that owned this memory was destroyed, while a copy of it or of its pointer lived on. If the class is \
             copied, give it a copy constructor and assignment."
            .into(),
        Ending::Deleted => "the delete comes too early. It ends the object, but every pointer to it keeps the old \
                            address. Delete after the last use, or let a std::unique_ptr own the object."
            .into(),
        Ending::Freed => "the free comes too early. It ends the block, but every pointer to it keeps the old address. \
                          Free after the last use."
            .into(),
    }
}

fn is_destructor(function: Option<String>) -> bool {
    function.is_some_and(|name| name.contains("::~"))
}

fn double_free(s: &Subject) -> String {
    match (s.ending(), Ending::of(&s.site)) {
        _ if is_destructor(s.site.function()) && s.site.function() == s.freed.function() => {
            "the object that owns this pointer was copied, and both copies deleted it. Give the class a copy \
             constructor and assignment, or use std::vector or std::unique_ptr."
                .into()
        }
        (Ending::Reallocated, _) => "realloc frees the old block itself. Free only the pointer that it returns.".into(),
        (Ending::Owner(class), _) | (_, Ending::Owner(class)) => {
            format!("the memory has two owners. What a {class} owns must not be freed by anything else.")
        }
        (Ending::Dropped, _) | (_, Ending::Dropped) => {
            "two values were made to own one allocation, as by from_raw or ptr::read.".into()
        }
        _ if s.site.is_same_line(&s.freed) => {
            "this line ran twice for one block, so two pointers to it are each treated as its owner.".into()
        }
        _ if !s.site.calls_allocator() && s.site.callee() == s.freed.callee() => {
            format!("one of the two calls to {} should go.", s.site.callee().unwrap_or_default())
        }
        (_, Ending::Deleted) => "one of the two deletes should go. Each new needs exactly one delete.".into(),
        _ => "one of the two frees should go. Each allocation needs exactly one free.".into(),
    }
}

fn bad_free(s: &Subject) -> Option<String> {
    let releaser = s.releaser();
    Some(match (s.storage(), s.families()) {
        (Some(Storage::Heap), (Some(Family::NewArray), Some(Family::New | Family::Malloc))) => {
            "the array came from new[], which keeps a count before the elements. Release it with delete[].".into()
        }
        (Some(Storage::Heap), (Some(Family::New), Some(Family::NewArray))) => {
            "the object came from new. Release it with delete, without the brackets.".into()
        }
        (Some(Storage::Heap), _) => {
            format!("the pointer was moved, as by p++, after the allocation. Keep the original for {releaser}.")
        }
        _ if s.object.literal.is_some() => format!(
            "`=` made the pointer point to the literal. To put text in a block, use strcpy or strdup; otherwise this \
             {releaser} should go."
        ),
        (Some(_), _) => format!("this {releaser} should go. Only memory from malloc or new is released by hand."),
        (None, _) => "the pointer was never initialized or was overwritten, or its block was freed long ago.".into(),
    })
}

fn mismatch(s: &Subject) -> Option<String> {
    let release = s.finding.release.as_ref();
    match s.families() {
        (Some(made), Some(released)) if made != released => Some(format!(
            "this should be {}. What comes from {} goes back through {0}.",
            releaser(made),
            allocator(made)
        )),
        (_, Some(Family::New)) if release?.size? < s.object.size? => Some(
            "the object is deleted through a pointer to its base class, which has no virtual destructor. Give the \
             base class one."
                .into(),
        ),
        _ => None,
    }
}

fn bad_allocation(s: &Subject) -> Option<&'static str> {
    let request = s.finding.request.as_ref()?;
    match request.problem {
        Some(RequestProblem::ZeroSize) => {
            Some("the case of no bytes needs its own branch. To release a block, call free.")
        }
        Some(RequestProblem::BadAlignment) => {
            Some("the size and the alignment are in each other's places, or the alignment was miscalculated.")
        }
        Some(RequestProblem::SizeNotMultipleOfAlignment) => {
            Some("the size needs rounding up to a multiple of the alignment.")
        }
        _ if (request.size? as i64) < 0 => {
            Some("a subtraction went below 0, or an error result such as -1 was used as the size.")
        }
        _ => Some("the size was miscalculated, or was read from input without a limit."),
    }
}

fn uninitialized(s: &Subject) -> Option<String> {
    if s.object.padding {
        return Some(
            "every member is set, but the gaps between them are not. Clear the whole struct first, with memset.".into(),
        );
    }
    let created = s.finding.undefined.as_ref().and_then(|undefined| undefined.created);
    let created = created.or(s.is_heap().then_some(Creation::Heap));
    let origin = if s.finding.origin.is_empty() { s.allocated } else { super::site::Site::of(&s.finding.origin) };
    match (s.name(), s.declaration()) {
        (Some(name), Some(Declaration::Parameter)) => {
            return Some(format!("the caller passed a value that was never set as {name}."));
        }
        (Some(name), Some(Declaration::Initialized)) if s.object.member.is_none() && s.object.index.is_none() => {
            return Some(format!("{name} was copied or worked out from a value that was never set."));
        }
        _ => {}
    }
    if s.used_as() == Some(Use::SyscallBuffer)
        && s.object.member.is_none()
        && let Some(filled @ 1..) = s.object.offset
    {
        return Some(format!(
            "only the first {} bytes were filled in. Pass that length, or clear the rest.",
            grouped(filled as u64)
        ));
    }
    Some(match (s.path(), created, origin.callee().as_deref()) {
        (Some(path), None, _) if s.lacks_origin() && s.is_part_of_variable() => {
            format!("{path} was never set, or was set from something that was not.")
        }
        (Some(name), ..) if s.undefined_pointer().as_ref() == Some(&name) => {
            format!(
                "declaring a pointer makes no object. Give {name} the address of a variable or of a new block first."
            )
        }
        (Some(path), ..) if s.object.member.is_some() || s.object.index.is_some() => {
            let reason = match origin.callee().as_deref() {
                Some("malloc") => " malloc does not clear memory; calloc does.",
                Some("realloc") => " realloc does not clear the part that it adds.",
                Some("operator new") => " Give the member one in the class or its constructor.",
                Some("operator new[]") => " `new T[n]()` clears the array.",
                _ => "",
            };
            format!("{path} needs a value before this point.{reason}")
        }
        (Some(name), ..) if s.storage() == Some(Storage::Stack) => match s.type_name() {
            Some(type_name) if is_number(&type_name) => {
                format!("{name} needs a starting value, as in `{type_name} {name} = 0;`")
            }
            _ => format!("{name} needs a starting value."),
        },
        (_, Some(Creation::Heap), Some("malloc")) => {
            "part of the block is read before it is set. malloc does not clear memory; calloc does.".into()
        }
        (_, Some(Creation::Heap), Some("realloc")) => {
            "the part that realloc added is read before it is set. realloc does not clear it.".into()
        }
        (_, Some(Creation::Heap), Some("operator new")) => {
            "a constructor leaves a member unset. Give each member a starting value.".into()
        }
        (_, Some(Creation::Heap), Some("operator new[]")) => {
            "an element is read before it is set. `new T[n]()` clears the array.".into()
        }
        (_, Some(Creation::Stack), _) => {
            format!("a variable in {} gets a value on some paths only, or on none.", origin.function()?)
        }
        _ => return None,
    })
}

fn is_number(type_name: &str) -> bool {
    const WORDS: &[&str] = &["int", "long", "short", "char", "unsigned", "signed", "float", "double", "size_t"];
    type_name.split(' ').all(|word| WORDS.contains(&word) || (word.contains("int") && word.ends_with("_t")))
}

fn leak(s: &Subject) -> Option<String> {
    s.site.frame?;
    let leak = s.finding.leak.as_ref()?;
    let release = releaser(super::subject::family(s.site.library).unwrap_or(Family::Malloc));
    Some(match leak.class {
        LeakClass::Reachable => return None,
        _ if s.site.passes_through(&["make_shared", "allocate_shared", "rc::Rc", "sync::Arc"]) => {
            "objects hold counted pointers to each other, so no count reaches 0. Make one direction a weak pointer."
                .into()
        }
        LeakClass::Indirect => {
            "this goes away once the owner is freed together with what it holds. Fix that leak first.".into()
        }
        LeakClass::Possible => "the only pointer was moved along the block. Keep the original, and free that.".into(),
        LeakClass::Definite if s.site.class().is_some() => {
            "the object that holds this memory was never destroyed.".into()
        }
        LeakClass::Definite if !s.site.calls_allocator() => {
            format!("what {} returns belongs to the caller, who must release it.", s.site.callee()?)
        }
        LeakClass::Definite => {
            let owns = leak.indirect_bytes.is_some() && release == "free";
            let more = if owns { " What it points to must be freed as well." } else { "" };
            format!("a {release} is missing before the last pointer is overwritten or goes out of scope.{more}")
        }
    })
}

fn race(s: &Subject) -> String {
    let sites = [s.site, Site::of(&s.finding.other)];
    match sites.iter().find_map(Site::not_reentrant) {
        Some(function) => format!("{function} has one variable for all threads. Call {function}_r, which takes yours."),
        None if sites.iter().any(Site::frees) => {
            "the block should be freed only once the other thread is known to be done with it, as after a join.".into()
        }
        None => missing_lock(s).into(),
    }
}

fn missing_lock(s: &Subject) -> &'static str {
    let locks = [&s.finding.thread, &s.finding.other_thread]
        .map(|thread| thread.as_ref().map_or(&[][..], |thread| &thread.locks));
    match locks {
        [[], []] => "the data needs a mutex that both threads hold, or an atomic type.",
        [[], _] | [_, []] => "one of the two forgets the lock that the other holds.",
        [ours, theirs] if ours.iter().any(|lock| theirs.contains(lock)) => {
            "the lock is held for reading only, which lets other readers in. Take it for writing."
        }
        _ => "the two hold different locks, which do not keep each other out. Use one lock for this data.",
    }
}
