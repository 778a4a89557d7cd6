//! A report while it is being read.

use crate::objects;
use vakt_finding::{Access, Address, Finding, Frame, Kind, Object, Op, Related, Storage, Thread};

/// The sanitizers print at most 256 frames of a stack, and Valgrind 500.
const MAX_FRAMES: usize = 512;
const MAX_RELATED: usize = 16;
const MAX_CANDIDATES: usize = 64;

/// Tools whose reports share their phrases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Those that write a frame as `#3 ...`: the sanitizers, Android's tombstones, Dr. Memory, and GDB after an abort.
    NumberedFrames,
    Valgrind,
    Kernel,
    Miri,
}

/// What a report is to the others in its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Error,
    /// A death by signal, which may belong to the error before it.
    Death,
    /// Its first lines are missing. It counts if the rest says enough.
    Headless,
    /// Words that no rule knows. They count if a stack follows.
    Unknown,
    /// LeakSanitizer's headline, which counts only if no record follows.
    LeakHeadline,
    /// A line of Valgrind's leak summary, which counts only if no record came before.
    LeakTotal,
    /// Valgrind begins a search for leaks.
    LeakSearch,
    /// Valgrind is about to list an error again.
    Repeat,
    /// Valgrind names the thread of the errors that follow.
    ThreadSwitch,
    /// A stack that is no error.
    Aside,
    ToolFailure,
}

/// Where the next frames go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Stack,
    Allocated,
    Freed,
    Origin,
    Other,
    /// The last of `Finding::related`.
    Related,
    /// The function that owns the stack variable.
    Owner,
    /// The frames in a kernel report's headline.
    Culprit,
    /// The global variable in a kernel report, which is written like a frame.
    Variable,
    /// Where the thread with this number was started.
    Started(u64),
    Skip,
}

/// What a tag-based mode of KASAN prints of the pointer and of the memory around it.
#[derive(Default)]
pub struct Tags {
    pub pointer: Option<u8>,
    pub memory: Option<u8>,
    /// The address of each 16 bytes that the log shows, without its top byte, and their tag.
    pub granules: Vec<(u64, u8)>,
}

pub struct Report {
    pub family: Family,
    pub role: Role,
    pub finding: Finding,
    /// The tool's own name for the error.
    pub title: String,
    pub section: Section,
    /// The address at fault.
    pub address: Option<Address>,
    /// The instruction at fault.
    pub pc: Option<Address>,
    /// The variables and blocks near the address.
    pub candidates: Vec<Object>,
    /// The offset of the address in its stack frame.
    pub frame_offset: Option<i64>,
    /// The frames of [`Section::Owner`].
    pub owner: Vec<Frame>,
    /// The place that the headline names, as opposed to the stack below it.
    pub culprit: Vec<Frame>,
    /// Reads the text after a frame's number, where that is not in the sanitizers' form.
    pub read_frame: Option<fn(&str) -> Frame>,
    /// Is given the lines that hold no phrase, for a tool that writes some with no fixed words.
    pub read_plain_line: Option<fn(&mut Report, &str)>,
    /// A function that was named on a line of its own, before its place.
    pub pending_function: Option<String>,
    pub tags: Tags,
    /// The number that the section's next frame should have.
    pub next_frame: u64,
    /// A sanitizer's closing line.
    pub summary: String,
    pub is_xml: bool,
    /// It could end here, though more may follow.
    pub is_whole: bool,
    /// Nothing more may be added.
    pub is_closed: bool,
    /// What follows is about less likely causes.
    pub is_settled: bool,
}

impl Report {
    pub fn new(family: Family) -> Self {
        Self {
            family,
            role: Role::Error,
            finding: Finding::default(),
            title: String::new(),
            section: Section::Stack,
            address: None,
            pc: None,
            candidates: Vec::new(),
            frame_offset: None,
            owner: Vec::new(),
            culprit: Vec::new(),
            read_frame: None,
            read_plain_line: None,
            pending_function: None,
            tags: Tags::default(),
            next_frame: 0,
            summary: String::new(),
            is_xml: false,
            is_whole: false,
            is_closed: false,
            is_settled: false,
        }
    }

    /// Makes this a one-line remark.
    pub fn remark(&mut self, role: Role) {
        self.role = role;
        self.is_closed = true;
    }

    pub fn name(&mut self, kind: Kind, title: &str) {
        self.finding.kind = kind;
        title.clone_into(&mut self.title);
    }

    pub fn is_from(&self, tool: &str) -> bool {
        self.finding.tool.as_deref() == Some(tool)
    }

    pub fn note(&mut self, sentence: &str) {
        if self.finding.notes.iter().all(|known| known != sentence) {
            self.finding.notes.push(sentence.to_owned());
        }
    }

    /// Sends the frames that follow to this section.
    pub fn enter(&mut self, section: Section) {
        self.section = section;
        self.next_frame = 0;
        // The first stack of each meaning stands.
        if self.is_settled || (section != Section::Related && self.frames().is_some_and(|frames| !frames.is_empty())) {
            self.section = Section::Skip;
        }
    }

    pub fn enter_related(&mut self, label: &str) {
        let related = &mut self.finding.related;
        related.pop_if(|last| last.stack.is_empty());
        let has_room = related.len() < MAX_RELATED;
        if has_room {
            related.push(Related { label: label.to_owned(), ..Related::default() });
        }
        self.enter(if has_room { Section::Related } else { Section::Skip });
    }

    /// The frames of the current section.
    pub fn frames(&mut self) -> Option<&mut Vec<Frame>> {
        let finding = &mut self.finding;
        match self.section {
            Section::Stack => Some(&mut finding.stack),
            Section::Allocated => Some(&mut finding.allocated),
            Section::Freed => Some(&mut finding.freed),
            Section::Origin => Some(&mut finding.origin),
            Section::Other => Some(&mut finding.other),
            Section::Related => finding.related.last_mut().map(|related| &mut related.stack),
            Section::Owner => Some(&mut self.owner),
            Section::Culprit => Some(&mut self.culprit),
            Section::Started(id) => [
                &mut finding.thread,
                &mut finding.other_thread,
                &mut finding.freed_thread,
                &mut finding.allocated_thread,
            ]
            .into_iter()
            .flatten()
            .find(|thread| thread.id == Some(id))
            .map(|thread| &mut thread.created),
            Section::Variable | Section::Skip => None,
        }
    }

    /// Whether a section has begun and has no frame yet.
    pub fn awaits_frames(&mut self) -> bool {
        self.frames().is_some_and(|frames| frames.is_empty())
    }

    /// Adds a frame. One that `is_first` of its stack, with no heading of ours before it, begins a stack to skip.
    pub fn push_frame(&mut self, frame: Frame, is_first: bool) {
        if is_first && !self.awaits_frames() {
            self.section = Section::Skip;
        }
        if let Some(frames) = self.frames().filter(|frames| frames.len() < MAX_FRAMES) {
            frames.push(frame);
        }
    }

    /// Adds a frame of a stack that counts its frames from 0.
    pub fn push_numbered_frame(&mut self, number: Option<u64>, frame: Frame) {
        let is_first = number.is_some_and(|number| number == 0 || number.saturating_add(1) < self.next_frame);
        self.push_frame(frame, is_first);
        self.next_frame = number.unwrap_or(self.next_frame).saturating_add(1);
    }

    pub fn access(&mut self) -> &mut Access {
        self.finding.access.get_or_insert_default()
    }

    /// Records an access from the tool's word for it: `READ`, `Write`, `store`.
    pub fn set_access(&mut self, verb: &str, size: Option<u64>, address: Option<Address>) {
        self.address = address.or(self.address);
        *self.access() = access(verb, size, None);
    }

    /// Adds an object that the access may have been meant for.
    pub fn offer(&mut self, object: Object) {
        if self.candidates.len() == MAX_CANDIDATES {
            self.candidates = Vec::from_iter(objects::likeliest(std::mem::take(&mut self.candidates)));
        }
        if !self.is_settled {
            self.candidates.push(object);
        }
    }

    /// Says only what sort of memory the address is in.
    pub fn offer_storage(&mut self, storage: Storage) {
        self.offer(Object { storage: Some(storage), ..Object::default() });
    }

    /// Offers a stack variable that lies from `start` to `end` in its frame.
    pub fn offer_variable(&mut self, start: Option<i64>, end: Option<i64>, name: &str, line: Option<u32>) {
        let (Some(start), Some(end), Some(at)) = (start, end, self.frame_offset) else { return };
        self.offer(Object {
            name: Some(name.to_owned()).filter(|name| !name.is_empty()),
            storage: Some(Storage::Stack),
            size: u64::try_from(end - start).ok(),
            offset: Some(at - start),
            declared: Some(Frame { line, ..Frame::default() }),
            ..Object::default()
        });
    }
}

pub fn access(verb: &str, size: Option<u64>, address: Option<Address>) -> Access {
    let verb = verb.to_ascii_lowercase();
    let ops = [("read", Op::Read), ("load", Op::Read), ("write", Op::Write), ("store", Op::Write)];
    let op = ops.into_iter().find(|(word, _)| verb.ends_with(word)).map(|(_, op)| op);
    Access { op, size, address, atomic: verb.contains("atomic"), ..Access::default() }
}

pub fn thread(id: Option<u64>, main_id: u64) -> Option<Thread> {
    id.map(|id| Thread { id: Some(id), main: id == main_id, ..Thread::default() })
}

/// The offset that "N bytes inside", "before" or "after" an object means.
pub fn offset(distance: Option<i64>, side: &str, size: Option<u64>) -> Option<i64> {
    match side {
        _ if side.contains("before") || side.contains("left") => distance.map(|distance| -distance),
        _ if side.contains("after") || side.contains("right") => distance?.checked_add_unsigned(size?),
        _ => distance,
    }
}

/// A frame from `file`, `file:line` or `file:line:column`.
pub fn source_place(text: &str) -> Frame {
    let split = |text| {
        let (before, digits): (&str, &str) = str::rsplit_once(text, ':')?;
        Some((before, digits.parse::<u32>().ok()?))
    };
    let (file, line, column) = match split(text) {
        Some((before, last)) => split(before).map_or((before, last, 0), |(file, line)| (file, line, last)),
        None => (text, 0, 0),
    };
    Frame {
        file: Some(file.to_owned()).filter(|file| !["", "??", "<null>", "<unknown>"].contains(&file.as_str())),
        line: Some(line).filter(|&line| line > 0),
        column: Some(column).filter(|&column| column > 0),
        ..Frame::default()
    }
}
