//! A small drawing of the object, with the access marked on it or beside it.

use crate::expression::Declaration;
use crate::subject::{Array, Position, Subject};
use crate::text::{WIDTH, clip, count, printable, width};
use vakt_finding::{Kind, Member, Storage, Use};

/// What is left of a line after the picture's indentation.
const ROOM: usize = WIDTH - 4;
const GHOST: &str = ". . .";
/// Up to this many cells are all drawn.
const FEW: u64 = 6;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Box,
    /// Where an element would be, outside the object.
    Ghost,
    /// Boxes left out.
    Gap,
    /// Ghosts left out.
    Distance,
}

struct Cell {
    shape: Shape,
    heading: String,
    content: String,
    marked: bool,
}

impl Cell {
    fn new(shape: Shape, heading: impl ToString, content: impl ToString, marked: bool) -> Self {
        let plain = |text: String| printable(&text).chars().map(|c| if c.is_ascii() { c } else { '?' }).collect();
        Self { shape, heading: plain(heading.to_string()), content: plain(content.to_string()), marked }
    }

    fn left_out(shape: Shape) -> Self {
        Self::new(shape, "", "", false)
    }
}

#[derive(Default)]
struct Drawing {
    cells: Vec<Cell>,
    /// Headings are byte offsets, which belong over a cell's edge; this one goes over the last edge.
    end_offset: Option<u64>,
    /// Stands beside the object.
    title: String,
    /// Stands beside the marks.
    caption: String,
}

pub(super) fn draw(s: &Subject) -> Option<Vec<String>> {
    let drawing = match s.finding.kind {
        Kind::HeapBufferOverflow | Kind::StackBufferOverflow | Kind::GlobalBufferOverflow => {
            let array = s.array().filter(|array| !array.is_in_bounds());
            array.and_then(|array| elements(s, array)).or_else(|| bytes(s))?
        }
        Kind::HeapUseAfterFree => {
            let array = s.array().filter(|array| array.length > 1 && array.is_in_bounds());
            array.and_then(|array| elements(s, array)).or_else(|| members(s)).or_else(|| bytes(s))?
        }
        Kind::BadFree if s.is_heap() => bytes(s)?,
        Kind::UninitializedValue if s.object.member.is_some() && s.object.index.is_none() => members(s)?,
        Kind::UninitializedValue if s.used_as() == Some(Use::SyscallBuffer) => bytes(s)?,
        Kind::UninitializedValue => return unknown_bytes(s).map(|line| vec![line]),
        _ => return None,
    };
    let lines = drawing.lines();
    lines.iter().all(|line| width(line) <= ROOM).then_some(lines)
}

fn caption(s: &Subject) -> String {
    match (s.finding.kind, s.access.size) {
        (Kind::BadFree, _) => "the pointer".to_owned(),
        (Kind::UninitializedValue, _) if s.object.member.is_none() => "first byte with no value".to_owned(),
        (Kind::UninitializedValue, _) => "never initialized".to_owned(),
        (_, Some(size)) => format!("{} of {}", s.by_op(["read", "write", "fetch", "access"]), count(size, "byte")),
        (_, None) => s.by_op(["read", "write", "jump", "access"]).to_owned(),
    }
}

fn title(s: &Subject, with_size: bool) -> String {
    let size = s.object.size.filter(|_| with_size).map(|size| count(size, "byte"));
    let state = (s.finding.kind == Kind::HeapUseAfterFree).then(|| s.ending().verb().to_owned());
    let parts: Vec<String> = [s.type_name().map(|name| clip(&name, 32)), size, state].into_iter().flatten().collect();
    printable(&parts.join(", ")).into_owned()
}

fn elements(s: &Subject, array: Array) -> Option<Drawing> {
    let (length, index) = (i64::try_from(array.length).ok().filter(|&length| length > 0)?, array.index);
    let text = s
        .object
        .literal
        .as_deref()
        .map(str::as_bytes)
        .filter(|text| text.len() as u64 + 1 == array.length && array.element_size == 1);
    let name = s.name().filter(|name| name.len() <= 8);
    let cell = |at: i64| {
        let inside = (0..length).contains(&at);
        let heading = match &name {
            Some(name) if inside => format!("{name}[{at}]"),
            _ => at.to_string(),
        };
        let content = match text.filter(|_| inside).map(|text| text.get(at as usize)) {
            Some(Some(byte)) => format!("'{}'", byte.escape_ascii()),
            Some(None) => "'\\0'".to_owned(),
            None => String::new(),
        };
        Cell::new(if inside { Shape::Box } else { Shape::Ghost }, heading, content, at == index)
    };
    let mut shown = vec![0, length - 1, index];
    shown.extend(if array.length <= FEW && name.as_ref().is_none_or(|name| name.len() <= 4) {
        0..length
    } else {
        0..length.min(2)
    });
    shown.extend(if index < 0 { index.max(-2)..0 } else { length..index.min(length.saturating_add(2)) });
    shown.sort_unstable();
    shown.dedup();
    let mut cells = Vec::new();
    for (position, &at) in shown.iter().enumerate() {
        if position > 0 && shown[position - 1] + 1 < at {
            cells.push(Cell::left_out(if (1..length).contains(&at) { Shape::Gap } else { Shape::Distance }));
        }
        cells.push(cell(at));
    }
    let title = if array.is_in_bounds() { title(s, false) } else { String::new() };
    Some(Drawing { cells, end_offset: None, title, caption: caption(s) })
}

fn members(s: &Subject) -> Option<Drawing> {
    let (size, offset) = (s.object.size?, u64::try_from(s.object.offset?).ok()?);
    let mut end = s.object.header.filter(|_| s.object.element.is_none() && !s.object.members.is_empty()).unwrap_or(0);
    let mut parts: Vec<(u64, &str)> = Vec::from_iter((end > 0).then_some((0, "(links)")));
    for Member { name, offset, size, .. } in
        s.object.members.iter().filter(|_| s.object.index.is_none_or(|index| index == 0))
    {
        // The members of a union, and bit fields, share their bytes with the one before.
        if *offset >= end {
            parts.extend((*offset > end).then_some((end, "(padding)")));
            parts.push((*offset, name));
            end = offset.saturating_add(*size);
        }
    }
    parts.extend((end > 0 && end < size).then_some((end, "(padding)")));
    let hit = parts.iter().rposition(|&(start, _)| start <= offset).filter(|_| offset < size)?;
    let mut cells: Vec<Cell> = Vec::new();
    for (at, &(start, name)) in parts.iter().enumerate() {
        if parts.len() <= 4 || at == 0 || at.abs_diff(hit) <= 1 {
            cells.push(Cell::new(Shape::Box, start, clip(name, 12), at == hit));
        } else if cells.last().is_some_and(|cell| cell.content != "...") {
            cells.push(Cell::new(Shape::Box, start, "...", false));
        }
    }
    Some(Drawing { cells, end_offset: Some(size), title: title(s, true), caption: caption(s) })
}

/// An object of which only the size is known.
fn bytes(s: &Subject) -> Option<Drawing> {
    let (size, offset) = (s.object.size.filter(|&size| size > 0)?, s.object.offset?);
    let whole = || Cell::new(Shape::Box, 0, format!("{:<16}", count(size, "byte")), false);
    let ghost = |heading: &dyn ToString| Cell::new(Shape::Ghost, heading.to_string(), "", true);
    let part = |start: u64, length, marked| Cell::new(Shape::Box, start, " ".repeat(length), marked);
    let lead = (offset > 0).then(|| part(0, 10, false));
    let mut drawing = Drawing { end_offset: Some(size), caption: caption(s), ..Drawing::default() };
    let cells = match s.position() {
        Position::Before(_) => vec![Some(ghost(&offset)), Some(whole())],
        Position::After(0) => vec![Some(whole()), Some(ghost(&""))],
        Position::After(_) => vec![Some(whole()), Some(Cell::left_out(Shape::Distance)), Some(ghost(&offset))],
        Position::Across(_) => vec![lead, Some(part(offset as u64, 6, true)), Some(ghost(&""))],
        Position::Inside
            if matches!(s.finding.kind, Kind::HeapUseAfterFree | Kind::BadFree | Kind::UninitializedValue) =>
        {
            drawing.title = title(s, true);
            let end = (offset as u64).saturating_add(s.access.size.unwrap_or(1).max(1));
            // A pointer has a place, but no length.
            let heading = if s.finding.kind == Kind::BadFree { String::new() } else { end.to_string() };
            let rest = (end < size).then(|| Cell::new(Shape::Box, heading, " ".repeat(10), false));
            vec![lead, Some(part(offset as u64, 3, true)), rest]
        }
        Position::Inside | Position::Unknown => return None,
    };
    drawing.cells = cells.into_iter().flatten().collect();
    Some(drawing)
}

fn unknown_bytes(s: &Subject) -> Option<String> {
    let name = s.object.name.as_ref().filter(|_| s.storage() == Some(Storage::Stack) && s.object.index.is_none())?;
    s.declaration().is_none_or(|how| how == Declaration::Bare).then_some(())?;
    let size = s.object.size.filter(|size| (1..=8).contains(size))?;
    let (name, bytes) = (clip(&printable(name), 20), "?? ".repeat(size as usize));
    Some(format!("{name}  [ {bytes}]  {}, holding whatever was there before", count(size, "byte")))
}

/// Headings, top edge, contents, bottom edge, marks.
#[derive(Default)]
struct Canvas([Vec<char>; 5]);

impl Canvas {
    fn put(&mut self, row: usize, column: usize, text: &str) {
        let row = &mut self.0[row];
        for (at, c) in (column..).zip(text.chars()) {
            row.resize(row.len().max(at + 1), ' ');
            row[at] = c;
        }
    }

    fn end(&self, row: usize) -> usize {
        self.0[row].iter().rposition(|&c| c != ' ').map_or(0, |at| at + 1)
    }
}

impl Drawing {
    fn lines(&self) -> Vec<String> {
        let mut canvas = Canvas::default();
        let on_edges = self.end_offset.is_some();
        let boxes = || self.cells.iter().filter(|cell| cell.shape == Shape::Box);
        let common = if on_edges { 0 } else { boxes().map(|cell| cell.heading.len() + 1).max().unwrap_or(0).max(5) };
        let marks_below = boxes().any(|cell| cell.marked);
        let (mut x, mut last_edge) = (0, 0);
        for (at, cell) in self.cells.iter().enumerate() {
            let after_box = at > 0 && self.cells[at - 1].shape == Shape::Box;
            match cell.shape {
                Shape::Box => {
                    x -= usize::from(after_box);
                    let inner = common.max(cell.content.len() + 2).max(cell.heading.len() + 1);
                    let edge = format!("+{}+", "-".repeat(inner));
                    let centred = !on_edges && !cell.heading.contains('[');
                    canvas.put(0, x + 1 + if centred { (inner - cell.heading.len()) / 2 } else { 0 }, &cell.heading);
                    canvas.put(1, x, &edge);
                    canvas.put(2, x, &format!("| {:<1$}|", cell.content, inner - 1));
                    canvas.put(3, x, &edge);
                    if cell.marked {
                        canvas.put(4, x + 1, &"^".repeat(inner));
                    }
                    x += inner + 2;
                    last_edge = x;
                }
                Shape::Gap => {
                    canvas.put(1, x, " ... ");
                    canvas.put(3, x, " ... ");
                    x += 5;
                }
                Shape::Distance => {
                    let end_heading = self.end_offset.map_or(0, |end| end.to_string().len());
                    x += usize::from(after_box);
                    canvas.put(1, x + 1, "~");
                    x += 5.max(end_heading + 1);
                }
                Shape::Ghost => {
                    x += usize::from(after_box);
                    let indent = if on_edges { 0 } else { (GHOST.len() + 1).saturating_sub(cell.heading.len()) / 2 };
                    canvas.put(0, x + indent, &cell.heading);
                    canvas.put(1, x, GHOST);
                    match (cell.marked, marks_below) {
                        (true, true) => canvas.put(4, x - 2, "^^^^^^^"),
                        (true, false) => canvas.put(2, x, "^^^^^"),
                        (false, _) => {}
                    }
                    let before_box = self.cells.get(at + 1).is_some_and(|next| next.shape == Shape::Box);
                    x += GHOST.len().max(cell.heading.len()) + if before_box { 1 } else { 2 };
                }
            }
        }
        if let Some(end) = self.end_offset {
            canvas.put(0, last_edge, &end.to_string());
        }
        if marks_below {
            canvas.put(4, canvas.end(4) + 1, &self.caption);
            canvas.put(2, canvas.end(1) + 3, &self.title);
        } else if self.cells.last().is_some_and(|cell| cell.marked) {
            canvas.put(2, canvas.end(2) + 1, &self.caption);
        } else {
            canvas.put(4, 0, &self.caption);
        }
        let rows = canvas.0.iter().map(|row| String::from_iter(row).trim_end().to_owned());
        rows.filter(|row| !row.is_empty()).collect()
    }
}
