//! The readers of Massif's and DHAT's files.

use super::{Node, Sites, Snapshot, Timeline};
use crate::damage::{Damage, each_line, number, quoted, without_mark};

const DEEPEST_TREE: usize = 1000;
const FIELDS: [&str; 6] = ["snapshot", "time", "mem_heap_B", "mem_heap_extra_B", "mem_stacks_B", "heap_tree"];

#[derive(Default)]
struct Reader {
    timeline: Timeline,
    snapshot: Snapshot,
    /// The index of the field that is due, or one past them within a tree.
    due: usize,
    /// The nodes that are open, each with how many children it is to have.
    path: Vec<(Node, u64)>,
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<(), String> {
        if line.starts_with('#') {
            return Ok(());
        }
        let Some(&field) = FIELDS.get(self.due) else { return self.node(line) };
        if self.due == 0 && self.header(line).is_some() {
            return Ok(());
        }
        let value =
            line.split_once('=').filter(|(key, _)| key.trim_end() == field).map(|(_, value)| value.trim_start());
        let value = value.ok_or_else(|| format!("`{field}=` is due here, not {}", quoted(line)))?;
        self.due += 1;
        match (field, value) {
            ("time", _) => self.snapshot.time = number(value)?,
            ("mem_heap_B", _) => self.snapshot.heap = number(value)?,
            ("mem_heap_extra_B", _) => self.snapshot.extra = number(value)?,
            ("mem_stacks_B", _) => self.snapshot.stacks = number(value)?,
            ("snapshot", _) => _ = number(value)?,
            (_, "empty") => self.end_snapshot(None),
            (_, "detailed" | "peak") => self.snapshot.is_peak = value == "peak",
            _ => return Err(format!("{} is no kind of tree", quoted(value))),
        }
        Ok(())
    }

    fn header(&mut self, line: &str) -> Option<()> {
        let (key, value) = line.split_once(':')?;
        let field = match key {
            "desc" => &mut self.timeline.description,
            "cmd" => &mut self.timeline.command,
            "time_unit" => &mut self.timeline.unit,
            _ => return None,
        };
        *field = value.trim_start().into();
        Some(())
    }

    fn end_snapshot(&mut self, tree: Option<Node>) {
        self.timeline.snapshots.push(Snapshot { tree, ..std::mem::take(&mut self.snapshot) });
        self.due = 0;
    }

    fn node(&mut self, line: &str) -> Result<(), String> {
        let parts = line.strip_prefix('n').and_then(|rest| rest.split_once(':'));
        let (children, rest) = parts.ok_or_else(|| format!("more of the tree is due here, not {}", quoted(line)))?;
        let (bytes, label) = rest.trim_start().split_once([' ', '\t']).unwrap_or((rest, ""));
        if self.path.len() == DEEPEST_TREE {
            return Err(format!("the tree is more than {DEEPEST_TREE} levels deep"));
        }
        self.path.push((
            Node { bytes: number(bytes)?, label: label.trim_start().into(), children: Vec::new() },
            number(children)?,
        ));
        while let Some((node, _)) = self.path.pop_if(|(node, children)| node.children.len() as u64 == *children) {
            match self.path.last_mut() {
                Some((parent, _)) => parent.children.push(node),
                None => self.end_snapshot(Some(node)),
            }
        }
        Ok(())
    }
}

impl Timeline {
    pub fn read(text: &str) -> Result<Self, Damage> {
        let mut reader = Reader::default();
        each_line(text, |line| reader.line(line))?;
        if reader.due != 0 || reader.timeline.snapshots.is_empty() {
            return Err(Damage::at_end(text, "the file ends before its snapshot does, so it was cut short"));
        }
        Ok(reader.timeline)
    }
}

impl Sites {
    pub fn read(text: &str) -> Result<Self, Damage> {
        let profile: Self = serde_json::from_str(without_mark(text)).map_err(|error| {
            let problem = error.to_string().split(" at line ").next().unwrap_or_default().to_owned();
            Damage { line: error.line(), problem: format!("{problem}, at column {}", error.column()) }
        })?;
        let line_with = |key: &str| text.lines().position(|line| line.contains(key)).map_or(1, |index| index + 1);
        let longest = profile.sites.iter().map(|site| site.frames.len()).max().unwrap_or(0);
        let (key, problem) =
            match profile.sites.iter().flat_map(|site| &site.frames).find(|&&it| it >= profile.frames.len()) {
                _ if profile.version != 2 => ("dhatFileVersion", format!("this is version {}, not 2", profile.version)),
                _ if longest > 10 * DEEPEST_TREE => {
                    ("\"pps\"", format!("a stack has more than {} frames", 10 * DEEPEST_TREE))
                }
                Some(frame) => ("\"ftbl\"", format!("a stack has frame {frame}, which the table of frames lacks")),
                None => return Ok(profile),
            };
        Err(Damage { line: line_with(key), problem })
    }
}
