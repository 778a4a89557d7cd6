//! Threads that must yet be joined or detached. One that ends with neither keeps its stack for ever.

use crate::{Birth, Detector, Identity, Misuse, Site, ThreadState};
use std::collections::BTreeMap;

impl Detector {
    /// Before the thread starts, since it may detach itself at once.
    pub fn expect_join(&self, birth: &Birth) {
        self.lanes.roster().unjoined.insert(birth.identity.number, (birth.identity.clone(), birth.created));
    }

    /// The thread has been detached, or has failed to start.
    pub fn expect_no_join(&self, thread: &Identity) {
        self.lanes.roster().unjoined.remove(&thread.number);
    }
}

impl ThreadState {
    /// As the program ends. The threads that one place has started are one mistake.
    pub fn check_joins_at_end(&mut self) {
        let threads = std::mem::take(&mut self.detector.lanes.roster().unjoined);
        let ended = threads.into_values().filter(|(thread, _)| thread.has_ended());
        let by_site = BTreeMap::from_iter(ended.rev().map(|(thread, created)| (created.0, thread.number)));
        for (created, thread) in by_site {
            self.misused(Misuse::NeverJoined { thread, created: Site(created) });
        }
    }
}
