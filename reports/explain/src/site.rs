//! A stack as its reader sees it: a line of their own, the library function that it called, and its callers.

use crate::expression::Line;
use crate::public_names::is_rust;
pub(super) use crate::public_names::name;
use vakt_finding::{Frame, is_allocator};

/// Compilers and the C library call these in place of the functions that follow.
const SUBSTITUTES: &[&str] =
    &["puts", "putchar", "fputs", "fputc", "fwrite", "strlen", "strcpy", "stpcpy", "memcpy", "strtok_r", "qsort_r"];
const SUBSTITUTED: &[&str] =
    &["printf", "fprintf", "sprintf", "snprintf", "fputs", "strcat", "strncat", "strcpy", "strtok", "qsort"];

/// The C library's functions below the first of a thread, which say nothing of what it was doing.
const THREAD_ROOTS: &[&str] = &["start_thread", "clone", "clone3", "start_main", "start_call_main"];

/// Each keeps its result or its position in one place for all threads, and has a form with `_r` that does not.
const NOT_REENTRANT: &[&str] = &["localtime", "gmtime", "ctime", "asctime", "strtok"];

#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    /// The frames that are folded away, innermost first.
    pub library: &'a [Frame],
    pub frame: Option<&'a Frame>,
    pub callers: &'a [Frame],
}

impl<'a> Site<'a> {
    pub fn of(stack: &'a [Frame]) -> Self {
        let is_telling = |name: String| !is_allocator(&name) && !THREAD_ROOTS.contains(&name.as_str());
        // In a static program, only the lack of lines tells the C library from the program.
        let has_source = |frame: &Frame| frame.line.is_some() || frame.tail_call && frame.file.is_some();
        let at = (stack.iter().position(|frame| frame.is_own() && has_source(frame)))
            .or_else(|| stack.iter().position(Frame::is_own))
            .or_else(|| stack.iter().position(|frame| name(frame).is_some_and(is_telling)))
            .or_else(|| stack.iter().position(|frame| name(frame).is_none()))
            .unwrap_or(0);
        // A wrapper of the allocator, and a function that the compiler has made, say less than their caller.
        let is_in_allocator = || stack[..at].iter().filter_map(name).any(|name| is_allocator(&name));
        let says_little = |frame: &Frame| frame.wraps_allocator && is_in_allocator() || is_implicit(frame);
        let says_more = |&outer: &usize| stack[outer].is_own() && !says_little(&stack[outer]);
        let at = match stack.get(at) {
            Some(frame) if says_little(frame) => (at..stack.len()).find(says_more).unwrap_or(at),
            _ => at,
        };
        let library = match &stack[..at] {
            // GCC counts the reading of a number that is printed as part of the inlined operator.
            [only] if only.inlined && name(only).as_deref() == Some("std::ostream::operator<<") => &[],
            library => library,
        };
        Self { library, frame: stack.get(at), callers: stack.get(at + 1..).unwrap_or(&[]) }
    }

    /// The same for a stack that gives memory back. The `delete` of an object with a virtual destructor is done by a
    /// function that the compiler adds to the class, but belongs to the line that asked for it.
    pub fn of_release(stack: &'a [Frame]) -> Self {
        let site = Self::of(stack);
        let is_added =
            site.frame.and_then(|frame| frame.linkage_name.as_ref()).is_some_and(|name| name.ends_with("D0Ev"));
        let outer = Self::of(site.callers);
        match is_added && site.calls_allocator() && outer.frame.is_some_and(Frame::is_own) {
            true if outer.library.is_empty() => Self { library: site.library, ..outer },
            true => outer,
            false => site,
        }
    }

    pub fn function(&self) -> Option<String> {
        name(self.frame?)
    }

    /// The function, or the next best thing to call it in a sentence.
    pub fn who(&self) -> String {
        self.function().unwrap_or_else(|| match self.frame {
            Some(frame) if frame.is_library() => format!("code in {}", frame.module_name().unwrap_or("a library")),
            _ => "the program".to_owned(),
        })
    }

    /// The library function that the program called.
    pub fn callee(&self) -> Option<String> {
        let called = self.library.iter().rev().find_map(name)?;
        // Rust's macros that end the line call the same functions as those that do not.
        let with_break = called.strip_suffix('!').map(|name| format!("{name}ln"));
        if let Some(name) = with_break.filter(|name| self.has_word(name)) {
            return Some(name + "!");
        }
        let line = self.frame.filter(|_| SUBSTITUTES.contains(&called.as_str())).and_then(Line::of);
        let words = line.map(|line| line.words()).filter(|words| !words.contains(&called.as_str()));
        Some(
            words
                .and_then(|words| words.into_iter().find(|word| SUBSTITUTED.contains(word)))
                .map_or(called, str::to_owned),
        )
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.frame.and_then(Line::of).is_some_and(|line| line.words().contains(&word))
    }

    /// The class of [`Self::callee`]: `std::vector`.
    pub fn class(&self) -> Option<String> {
        let callee = self.callee().filter(|_| !self.calls_allocator())?;
        let (class, _) = callee.rsplit_once("::")?;
        let is_class = if self.is_rust() { class.starts_with(char::is_uppercase) } else { class != "std" };
        // A string that `+` or `to_string` makes has no method on the caller's side.
        let makes_string = ["std::operator+", "std::to_string", "std::getline"].contains(&callee.as_str());
        is_class.then(|| class.to_owned()).or(makes_string.then(|| "std::string".to_owned()))
    }

    /// [`Self::class`], if it is a smart pointer.
    pub fn smart_pointer(&self) -> Option<String> {
        self.class().filter(|class| is_smart_pointer(class))
    }

    pub fn is_rust(&self) -> bool {
        self.frame.into_iter().chain(self.library.last()).any(is_rust)
    }

    pub fn is_in_cpp(&self) -> bool {
        !self.is_rust() && self.frame.and_then(Frame::file_name).is_some_and(|file| !file.ends_with(".c"))
    }

    pub fn is_in_destructor(&self) -> bool {
        self.function().is_some_and(|name| name.contains("::~"))
    }

    pub fn is_in_lambda(&self) -> bool {
        self.function().is_some_and(|name| name.starts_with("a lambda"))
    }

    pub fn calls_unqualified_method(&self) -> bool {
        self.library.last().is_some_and(|frame| {
            let is_in_header = |file: &str| !file.ends_with(".c") && !file.contains("fortified") && file != "stdio2.h";
            let is_bare = |function: &str| !function.contains("::") && !function.contains('(');
            frame.inlined
                && frame.file.as_deref().is_some_and(|file| !file.contains('/') && is_in_header(file))
                && frame.function.as_deref().is_some_and(is_bare)
        })
    }

    /// Whether the call was to a `std::function`. What that held has left no frame, if it ended with a call.
    pub fn calls_callable(&self) -> bool {
        self.callee().as_deref() == Some("std::function::operator()")
    }

    /// Whether one of the folded functions has one of these in its name.
    pub fn passes_through(&self, parts: &[&str]) -> bool {
        self.library.iter().filter_map(name).any(|name| parts.iter().any(|part| name.contains(part)))
    }

    /// Whether the program's own line called the allocator.
    pub fn calls_allocator(&self) -> bool {
        self.callee().is_none_or(|callee| is_allocator(&callee))
            || self.library.last().is_some_and(|frame| frame.wraps_allocator || frame.is_kernel_allocator())
    }

    /// Whether the innermost function gives a heap block back.
    pub fn frees(&self) -> bool {
        self.library.first().and_then(name).is_some_and(|name| name == "free" || name.starts_with("operator delete"))
    }

    /// [`Self::callee`], if it is a function that only one thread may use.
    pub fn not_reentrant(&self) -> Option<String> {
        self.callee().filter(|callee| NOT_REENTRANT.contains(&callee.as_str()))
    }

    pub fn is_same_line(&self, other: &Site) -> bool {
        self.frame.zip(other.frame).is_some_and(|(a, b)| a.line.is_some() && is_same_call(a, b))
    }
}

/// A constructor, destructor or assignment that the compiler has made has the line at which its class begins.
fn is_implicit(frame: &Frame) -> bool {
    let words = Line::of(frame).map(|line| line.words()).unwrap_or_default();
    let ["struct" | "class", class, ..] = words[..] else { return false };
    let ends = [format!("{class}::{class}"), format!("{class}::~{class}"), format!("{class}::operator=")];
    !words.contains(&"(") && frame.short_function().is_some_and(|name| ends.iter().any(|end| name.ends_with(end)))
}

pub(super) fn is_smart_pointer(class: &str) -> bool {
    matches!(class, "std::unique_ptr" | "std::shared_ptr")
}

pub(super) fn is_same_call(a: &Frame, b: &Frame) -> bool {
    (&a.function, &a.file, a.line) == (&b.function, &b.file, b.line) && (a.line.is_some() || a.address == b.address)
}

/// `a.cpp:3`, or `libfoo.so+0x1234` for code without lines or a name.
pub(super) fn position(frame: &Frame) -> Option<String> {
    match (frame.file_name(), frame.line, frame.module_name(), frame.module_offset) {
        (Some(file), Some(line), ..) => Some(format!("{file}:{line}")),
        (Some(file), None, ..) => Some(file.to_owned()),
        _ if frame.function.is_some() => frame.module_name().filter(|name| name.contains(".so")).map(str::to_owned),
        (_, _, Some(module), Some(offset)) => Some(format!("{module}+{offset}")),
        (_, _, Some(module), None) => Some(module.to_owned()),
        _ => frame.address.map(|address| address.to_string()),
    }
}

/// `main, a.cpp:3`
pub(super) fn describe(frame: &Frame) -> String {
    match (name(frame), position(frame)) {
        (Some(name), Some(position)) => format!("{name}, {position}"),
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => "an unknown place".to_owned(),
    }
}
