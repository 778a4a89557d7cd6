//! Doubly linked lists threaded through a table, by index.

/// An index plus one, so that zeroed memory is an empty link.
#[derive(Clone, Copy, Default)]
struct Link(u32);

impl Link {
    fn to(index: usize) -> Self {
        Self(index as u32 + 1)
    }

    fn get(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Links {
    previous: Link,
    next: Link,
}

pub(crate) trait Node {
    fn links(&mut self) -> &mut Links;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct List {
    front: Link,
    back: Link,
}

impl List {
    pub fn front(&self) -> Option<usize> {
        self.front.get()
    }

    pub fn push_back(&mut self, nodes: &mut [impl Node], index: usize) {
        *nodes[index].links() = Links { previous: self.back, next: Link::default() };
        match self.back.get() {
            Some(back) => nodes[back].links().next = Link::to(index),
            None => self.front = Link::to(index),
        }
        self.back = Link::to(index);
    }

    pub fn remove(&mut self, nodes: &mut [impl Node], index: usize) {
        let Links { previous, next } = *nodes[index].links();
        match previous.get() {
            Some(previous) => nodes[previous].links().next = next,
            None => self.front = next,
        }
        match next.get() {
            Some(next) => nodes[next].links().previous = previous,
            None => self.back = previous,
        }
    }

    pub fn pop_front(&mut self, nodes: &mut [impl Node]) -> Option<usize> {
        self.front.get().inspect(|&index| self.remove(nodes, index))
    }

    pub fn pop_back(&mut self, nodes: &mut [impl Node]) -> Option<usize> {
        self.back.get().inspect(|&index| self.remove(nodes, index))
    }
}
