//! The two formats.

use super::{Costs, Function, INLINED_AT, Name, Position};
use crate::words::one_line;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// What a Callgrind file says besides the costs, and how it is spelled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dump {
    pub process: u32,
    pub part: u32,
    pub thread: Option<u32>,
    /// The file has its first lines already.
    pub continues: bool,
    pub addresses: bool,
    pub lines: bool,
    pub compress_names: bool,
    pub compress_positions: bool,
}

fn end_with_costs(out: &mut impl Write, costs: &[u64]) -> io::Result<()> {
    costs.iter().try_for_each(|cost| write!(out, " {cost}"))?;
    writeln!(out)
}

/// Writes the comment, unless it holds already.
fn note_inlining(
    out: &mut impl Write,
    current: &mut Option<(Name, u32)>,
    next: &Option<(Name, u32)>,
) -> io::Result<()> {
    if current == next {
        return Ok(());
    }
    current.clone_from(next);
    match next {
        Some((file, line)) => writeln!(out, "{INLINED_AT} {}:{line}", one_line(file)),
        None => writeln!(out, "{INLINED_AT}"),
    }
}

impl Costs {
    pub fn write_cachegrind(&self, out: &mut impl Write) -> io::Result<()> {
        self.description.iter().try_for_each(|line| writeln!(out, "desc: {}", one_line(line)))?;
        writeln!(out, "cmd: {}\nevents: {}", one_line(&self.command), self.events.join(" "))?;
        let mut places = BTreeMap::<_, BTreeMap<_, _>>::new();
        for function in &self.functions {
            for (at, costs) in &function.lines {
                let lines = places.entry((&at.file, &function.identity.name)).or_default();
                super::add(lines.entry((&at.inlined_at, at.line)).or_insert_with(|| vec![0; costs.len()]), costs);
            }
        }
        let mut current = None;
        for ((file, name), lines) in places {
            if current.replace(file) != Some(file) {
                writeln!(out, "fl={}", one_line(file))?;
            }
            writeln!(out, "fn={}", one_line(name))?;
            let mut inlining = None;
            for ((inlined_at, line), costs) in lines {
                note_inlining(out, &mut inlining, inlined_at)?;
                write!(out, "{line}")?;
                end_with_costs(out, &costs)?;
            }
        }
        write!(out, "summary:")?;
        end_with_costs(out, &self.total())
    }

    pub fn write_callgrind(&self, dump: Dump, out: &mut impl Write) -> io::Result<()> {
        if !dump.continues {
            writeln!(out, "# callgrind format\nversion: 1\ncreator: vakt-{}", env!("CARGO_PKG_VERSION"))?;
            writeln!(out, "pid: {}\ncmd:  {}", dump.process, one_line(&self.command))?;
        }
        writeln!(out, "part: {}", dump.part)?;
        dump.thread.iter().try_for_each(|thread| writeln!(out, "thread: {thread}"))?;
        writeln!(out)?;
        self.description.iter().try_for_each(|line| writeln!(out, "desc: {}", one_line(line)))?;
        let dump = Dump { lines: dump.lines || !dump.addresses, ..dump };
        let (addresses, lines) = (if dump.addresses { " instr" } else { "" }, if dump.lines { " line" } else { "" });
        write!(out, "\npositions:{addresses}{lines}\nevents: {}\nsummary:", self.events.join(" "))?;
        let total = self.total();
        end_with_costs(out, &total)?;

        let mut functions: Vec<_> = self.functions.iter().filter(|it| it.lines.len() + it.calls.len() > 0).collect();
        functions.sort_by_key(|function| &function.identity);
        let mut body = Body { out, dump, numbers: Default::default(), object: None, file: "".into(), latest: None };
        functions.into_iter().try_for_each(|function| body.function(self, function))?;
        write!(out, "\ntotals:")?;
        end_with_costs(out, &total)?;
        writeln!(out)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Object,
    File,
    Function,
}

struct Body<'a, W> {
    out: &'a mut W,
    dump: Dump,
    numbers: [FxHashMap<Name, usize>; 3],
    object: Option<Name>,
    file: Name,
    /// The address and line from which the next are measured.
    latest: Option<[u64; 2]>,
}

impl<W: Write> Body<'_, W> {
    fn name(&mut self, key: &str, kind: Kind, name: &Name) -> io::Result<()> {
        let numbers = &mut self.numbers[kind as usize];
        match numbers.get(name) {
            _ if !self.dump.compress_names => writeln!(self.out, "{key}={}", one_line(name)),
            Some(number) => writeln!(self.out, "{key}=({number})"),
            None => {
                numbers.insert(name.clone(), numbers.len() + 1);
                writeln!(self.out, "{key}=({}) {}", numbers.len(), one_line(name))
            }
        }
    }

    fn position(&mut self, at: &Position, from: Option<[u64; 2]>) -> io::Result<()> {
        const NEAR: u64 = 100;
        let parts = [(self.dump.addresses, at.address), (self.dump.lines, at.line.into())];
        for (index, (_, number)) in parts.into_iter().enumerate().filter(|(_, part)| part.0) {
            if index == 1 && self.dump.addresses {
                write!(self.out, " ")?;
            }
            match from
                .map(|from| from[index])
                .filter(|from| self.dump.compress_positions && from.abs_diff(number) < NEAR)
            {
                Some(from) if from == number => write!(self.out, "*"),
                Some(from) => write!(self.out, "{:+}", number.wrapping_sub(from) as i64),
                None if index == 0 => write!(self.out, "{number:#x}"),
                None => write!(self.out, "{number}"),
            }?;
        }
        Ok(())
    }

    fn costs(&mut self, at: &Position, costs: &[u64]) -> io::Result<()> {
        let from = self.latest.replace([at.address, at.line.into()]);
        self.position(at, from)?;
        let used = costs.iter().rposition(|&cost| cost != 0).map_or(costs.len().min(1), |last| last + 1);
        end_with_costs(self.out, &costs[..used])
    }

    fn target(&mut self, head: std::fmt::Arguments, target: &Position) -> io::Result<()> {
        write!(self.out, "{head} ")?;
        self.position(target, None)?;
        writeln!(self.out)
    }

    /// Inlined code has a file of its own.
    fn move_to(&mut self, function: &Function, file: &Name) -> io::Result<()> {
        if self.file != *file {
            self.file = file.clone();
            self.name(if *file == function.identity.file { "fe" } else { "fi" }, Kind::File, file)?;
        }
        Ok(())
    }

    fn function(&mut self, profile: &Costs, function: &Function) -> io::Result<()> {
        let identity = &function.identity;
        writeln!(self.out)?;
        if self.object.replace(identity.object.clone()).as_ref() != Some(&identity.object) {
            self.name("ob", Kind::Object, &identity.object)?;
        }
        self.name("fl", Kind::File, &identity.file)?;
        self.name("fn", Kind::Function, &identity.name)?;
        (self.file, self.latest) = (identity.file.clone(), None);
        let mut inlining = None;
        for (at, costs) in &function.lines {
            self.move_to(function, &at.file)?;
            note_inlining(self.out, &mut inlining, &at.inlined_at)?;
            self.costs(at, costs)?;
        }
        for call in &function.calls {
            let callee = &profile.functions[call.callee].identity;
            self.move_to(function, &call.at.file)?;
            note_inlining(self.out, &mut inlining, &call.at.inlined_at)?;
            if callee.object != identity.object {
                self.name("cob", Kind::Object, &callee.object)?;
            }
            self.name("cfi", Kind::File, &callee.file)?;
            self.name("cfn", Kind::Function, &callee.name)?;
            self.target(format_args!("calls={}", call.count), &call.target)?;
            self.costs(&call.at, &call.costs)?;
        }
        for jump in &function.jumps {
            self.move_to(function, &jump.at.file)?;
            if jump.target.file != jump.at.file {
                self.name("jfi", Kind::File, &jump.target.file)?;
            }
            match jump.reached {
                Some(reached) => self.target(format_args!("jcnd={}/{reached}", jump.count), &jump.target),
                None => self.target(format_args!("jump={}", jump.count), &jump.target),
            }?;
            self.costs(&jump.at, &[])?;
        }
        Ok(())
    }
}
