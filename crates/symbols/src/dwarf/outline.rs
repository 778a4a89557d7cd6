//! The shape of a unit's tree. DWARF itself leads neither to an entry's parent nor past its descendants.

use gimli::{DwTag, Unit, UnitOffset};

use super::Reader;

struct Node {
    offset: UnitOffset,
    tag: DwTag,
    /// The root names itself.
    parent: u32,
    /// The index after the last descendant's.
    end: u32,
}

pub(super) struct Outline(Vec<Node>);

impl Outline {
    /// Covers the entries up to the first damaged one.
    pub fn of(unit: &Unit<Reader>) -> Self {
        let mut nodes: Vec<Node> = Vec::new();
        let mut open = Vec::new();
        let Ok(mut entries) = unit.entries_raw(None) else { return Self(nodes) };
        while !entries.is_empty() && nodes.len() < u32::MAX as usize {
            let (offset, index) = (entries.next_offset(), nodes.len() as u32);
            match entries.read_abbreviation() {
                Ok(Some(abbreviation)) if entries.skip_attributes(abbreviation.attributes()).is_ok() => {
                    let end = if abbreviation.has_children() { u32::MAX } else { index + 1 };
                    nodes.push(Node {
                        offset,
                        tag: abbreviation.tag(),
                        parent: open.last().copied().unwrap_or(index),
                        end,
                    });
                    open.extend(abbreviation.has_children().then_some(index));
                }
                Ok(None) => open.pop().into_iter().for_each(|parent| nodes[parent as usize].end = index),
                _ => break,
            }
        }
        Self(nodes)
    }

    pub fn parent(&self, offset: UnitOffset) -> Option<UnitOffset> {
        Some(self.0[self.0[self.index(offset)?].parent as usize].offset).filter(|&parent| parent != offset)
    }

    pub fn children(&self, offset: UnitOffset) -> impl Iterator<Item = (DwTag, UnitOffset)> {
        let (mut next, end) = self.index(offset).map_or((0, 0), |index| (index + 1, self.0[index].end as usize));
        std::iter::from_fn(move || {
            let child = self.0.get(next).filter(|_| next < end)?;
            next = child.end as usize;
            Some((child.tag, child.offset))
        })
    }

    fn index(&self, offset: UnitOffset) -> Option<usize> {
        self.0.binary_search_by_key(&offset, |node| node.offset).ok()
    }
}
