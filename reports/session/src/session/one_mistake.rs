//! Tells when a finding is another sign of a mistake that has been reported.
//!
//! One unset number makes `printf` take dozens of wrong turns, and `count++` on freed memory both reads and writes. A
//! reader has one thing to mend, and should get one report. So each finding leaves marks, and a later one that looks
//! for one of those is counted as a repeat.

use vakt_finding::{Finding, Frame, Kind};

/// How many of the program's own calls must agree.
const CALLS: usize = 3;
const PRINTED_UNDEFINED: &str = "an undefined value was printed";

/// Parts of the names of the functions that turn values into text, and of those that empty a stream's buffer.
const PRINTING: &[&str] = &["printf", "puts", "putc", "std::ostream", "std::num_put", "core::fmt"];
const FLUSHING: &[&str] = &["_IO_file_write", "_IO_new_file_write", "basic_filebuf", "stdio::Stdout", "LineWriter"];

#[derive(Default)]
pub(super) struct Marks {
    pub sought: Vec<String>,
    pub left: Vec<String>,
}

impl Marks {
    pub fn of(finding: &Finding, appearance: Option<String>) -> Self {
        let shared = [appearance, library_call(finding), line_and_object(finding), racing_lines(finding)];
        let shared = Vec::from_iter(shared.into_iter().flatten());
        let passes_through = |names: &[&str]| {
            finding.kind == Kind::UninitializedValue && finding.stack.iter().any(|frame| is_one_of(frame, names))
        };
        let mut marks = Self { sought: shared.clone(), left: shared };
        // The text lies in the stream's buffer until that is written, perhaps as late as at exit.
        if finding.syscall.is_some() {
            marks.sought.extend(passes_through(FLUSHING).then(|| PRINTED_UNDEFINED.to_owned()));
        } else {
            marks.left.extend(passes_through(PRINTING).then(|| PRINTED_UNDEFINED.to_owned()));
        }
        // A container's spare room holds no values, so the line that reads there goes on to use undefined ones.
        let spare_room = || format!("spare room {:?}", places(&finding.stack, CALLS));
        match &finding.object {
            _ if finding.kind == Kind::UninitializedValue => marks.sought.push(spare_room()),
            Some(object) if object.container_address.is_some() => marks.left.push(spare_room()),
            _ => {}
        }
        marks
    }
}

fn is_one_of(frame: &Frame, names: &[&str]) -> bool {
    frame.function.as_ref().is_some_and(|name| names.iter().any(|part| name.contains(part))) && frame.is_library()
}

/// The program's calls, by line or, in code with no lines, by address.
fn places(stack: &[Frame], most: usize) -> Vec<String> {
    let place = |frame: &Frame| match frame.line {
        Some(line) => format!("{}:{line}", frame.file.as_deref().unwrap_or_default()),
        None => format!("{}@{}", frame.module.as_deref().unwrap_or_default(), frame.address.unwrap_or_default()),
    };
    let mut places = Vec::from_iter(stack.iter().filter(|frame| frame.is_own()).map(place));
    places.dedup();
    places.truncate(most);
    places
}

/// All that goes wrong in one way inside one call to a library. For undefined values, inside one line's calls, since
/// the next call on a line such as `out << mean << endl` goes on with the first one's text.
fn library_call(finding: &Finding) -> Option<String> {
    // In a static program, the helpers of `printf` look like the program's own functions.
    let printing = finding.stack.iter().take_while(|frame| frame.line.is_none()).enumerate();
    let inside = printing.filter(|(_, frame)| is_one_of(frame, &["printf"])).last().map_or(0, |(at, _)| at + 1);
    let start = inside + finding.stack[inside..].iter().position(Frame::is_own)?;
    let call = match finding.kind {
        _ if start == 0 => return None,
        // Each argument of a system call is a mistake of its own, and so is each value of known origin.
        Kind::UninitializedValue if finding.syscall.is_none() => format!("{:?}", places(&finding.origin, 1)),
        _ if finding.access.is_some() && finding.syscall.is_none() => {
            format!("{:?} {:?}", finding.stack[start].address, places(&finding.allocated, 1))
        }
        _ => return None,
    };
    Some(format!("call {} {call} {:?}", finding.kind, places(&finding.stack[start..], CALLS)))
}

/// All that one line does to one object that it may not touch.
fn line_and_object(finding: &Finding) -> Option<String> {
    let address = finding.object.as_ref()?.address.filter(|_| finding.access.is_some() && finding.other.is_empty())?;
    finding.place()?.line?;
    Some(format!(
        "object {} {address} {:?}",
        finding.kind,
        (places(&finding.stack, CALLS), places(&finding.allocated, 1))
    ))
}

/// All the ways in which two lines race on one address. How their reads and writes interleave is chance.
fn racing_lines(finding: &Finding) -> Option<String> {
    let address = finding.access.as_ref()?.address.filter(|_| finding.kind == Kind::DataRace)?;
    let mut sides = [&finding.stack, &finding.other].map(|stack| places(stack, CALLS));
    sides.sort();
    (!sides[0].is_empty()).then(|| format!("race {address} {sides:?}"))
}
