//! What the detector finds, before anything is looked up or put into words.

use crate::objects::{CHANNELS, DESCRIPTORS};
use crate::order::{Awaited, Edge, Wait};
use crate::{Detector, Entry, Mode, Site, ThreadState};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub enum Problem {
    Race(Race),
    /// Two accesses with no order that were taken for those of an atomic, though one of them may not be.
    Unsure(Race),
    /// The other access freed the memory, and this one follows it.
    UseAfterFree(Race),
    Misuse(Misuse),
    InHandler(HandlerMistake),
    /// A new edge between two locks, and the edges that lead from its second lock back to its first.
    LockOrder(Box<Edge>, Vec<Edge>),
    /// Each thread waits for the next, and the last for the first, which is this one.
    Deadlock(Vec<Wait>),
    /// From now on a race can go unseen, for this reason.
    Limit(&'static str),
}

pub struct Race {
    /// All of the later access. The two records have the bytes that lie in `granule`.
    pub range: Range<u64>,
    pub granule: u64,
    pub own: Entry,
    pub other: Entry,
}

impl Problem {
    /// The addresses of the locks that it is about, or that were held in a race.
    pub fn locks(&self, detector: &Detector) -> Vec<u64> {
        let awaited = |wait: &Wait| if let Awaited::Lock(address, _) = wait.awaited { Some(address) } else { None };
        match self {
            Self::Race(race) => [race.own, race.other].iter().flat_map(|side| detector.locks_of(side.site)).collect(),
            Self::LockOrder(edge, cycle) => cycle.iter().chain([&**edge]).map(|edge| edge.first.address).collect(),
            Self::Deadlock(cycle) => cycle.iter().filter_map(awaited).collect(),
            Self::Misuse(
                Misuse::NotLocked { lock }
                | Misuse::ForeignUnlock { lock, .. }
                | Misuse::EndedHolding { lock, .. }
                | Misuse::WrongMode { lock, .. }
                | Misuse::WhileHeld { lock, .. }
                | Misuse::WaitWithoutMutex { mutex: lock },
            ) => vec![*lock],
            _ => Vec::new(),
        }
    }
}

impl Race {
    /// If the race is on a descriptor, and not on memory.
    pub fn descriptor(&self) -> Option<u64> {
        (DESCRIPTORS..CHANNELS).contains(&self.granule).then(|| (self.granule - DESCRIPTORS) / 8)
    }

    /// The first byte that both accesses touch.
    pub fn first_byte(&self) -> u64 {
        self.granule + u64::from((self.own.record.bytes() & self.other.record.bytes()).trailing_zeros() % 8)
    }
}

/// The kinds of object that the thread functions work on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Primitive {
    Mutex,
    ReadWriteLock,
    Condition,
    Semaphore,
    Barrier,
}

/// What the handler of a signal has done to the code that it interrupted.
pub struct HandlerMistake {
    pub signal: i32,
    pub site: Site,
    pub harm: Harm,
}

pub enum Harm {
    UsedHeap,
    /// It called a function that is not safe there, and had interrupted this one, which is not either.
    Reentered(&'static str),
    /// It returned with this in `errno`.
    SpoiledErrno(i32),
}

/// Locks are given by address, and threads by number. `taken` is where the lock was taken.
pub enum Misuse {
    NotLocked {
        lock: u64,
    },
    ForeignUnlock {
        lock: u64,
        owner: u32,
        taken: Site,
    },
    HeldTooLong {
        lock: u64,
        milliseconds: u64,
        limit: u64,
        taken: Site,
    },
    EndedHolding {
        lock: u64,
        taken: Site,
    },
    /// `verb` says what was done to it.
    WhileHeld {
        verb: &'static str,
        lock: u64,
        holder: u32,
        taken: Option<Site>,
    },
    /// `noun` says whether it is a barrier or a condition.
    EndedWhileAwaited {
        verb: &'static str,
        noun: &'static str,
        waiters: u64,
    },
    /// Its bytes are garbage.
    NotSetUp(Primitive),
    SetUpTwice(Primitive),
    /// The frame in which it lies has returned.
    Abandoned {
        lock: u64,
        taken: Site,
    },
    /// The program has said that the thread holds no lock here.
    StillHeld {
        lock: u64,
        taken: Site,
    },
    TwoMutexes {
        own: u64,
        other: u64,
    },
    WaitWithoutMutex {
        mutex: u64,
    },
    SignalWithoutMutex {
        mutex: u64,
    },
    /// It was let go as if it had been held in the other mode.
    WrongMode {
        lock: u64,
        held: Mode,
        taken: Site,
    },
    /// The thread has ended, and the program is ending with no join or detach of it.
    NeverJoined {
        thread: u32,
        created: Site,
    },
    EndedIgnoring,
    SpentHandle {
        thread: u32,
    },
    Failure {
        function: &'static str,
        error: &'static str,
    },
}

impl Misuse {
    /// For the errors that tell of a mistake, and not of a lock that is busy or a time that has passed.
    pub fn of_error(function: &'static str, error: i32) -> Option<Self> {
        let error = match error {
            libc::EPERM => "EPERM",
            libc::ESRCH => "ESRCH",
            libc::EINVAL => "EINVAL",
            libc::EDEADLK => "EDEADLK",
            libc::EOVERFLOW => "EOVERFLOW",
            _ => return None,
        };
        Some(Self::Failure { function, error })
    }
}

#[derive(Default)]
pub(crate) struct Problems {
    waiting: Vec<Problem>,
    /// The pairs of sites that the thread has told of, and whether as unsure; perhaps with the granule.
    told: FxHashSet<((Site, Site, bool), u64)>,
    tells_each_granule: bool,
    /// The byte and the other side of the latest race, if it was a read's. The write of `count++` is the same mistake.
    racing_read: Option<(u64, Site)>,
}

impl Problems {
    #[cold]
    pub fn push(&mut self, problem: Problem) {
        let pair = match &problem {
            Problem::Race(race) | Problem::UseAfterFree(race) => Some((race.own.site, race.other.site, false)),
            Problem::Unsure(race) => Some((race.own.site, race.other.site, true)),
            Problem::InHandler(mistake) => Some((mistake.site, Site::default(), false)),
            _ => None,
        };
        let granule = match &problem {
            Problem::Race(race) | Problem::Unsure(race) if self.tells_each_granule => race.granule,
            _ => 0,
        };
        if pair.is_some_and(|pair| !self.told.insert((pair, granule))) {
            return;
        }
        if let Problem::Race(race) = &problem {
            let (meeting, writes) = (Some((race.first_byte(), race.other.site)), race.own.record.writes());
            if std::mem::replace(&mut self.racing_read, meeting.filter(|_| !writes)) == meeting && writes {
                return;
            }
        }
        self.waiting.push(problem);
    }
}

impl ThreadState {
    #[inline(always)]
    pub fn has_problems(&self) -> bool {
        !self.problems.waiting.is_empty()
    }

    /// Whether two sites that have raced already are told of again when they race elsewhere in memory.
    pub fn tell_races_at_each_address(&mut self, is_wanted: bool) {
        self.problems.tells_each_granule = is_wanted;
    }

    pub fn take_problems(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.problems.waiting)
    }

    pub fn misused(&mut self, misuse: Misuse) {
        self.problems.push(Problem::Misuse(misuse));
    }

    pub fn erred_in_handler(&mut self, mistake: HandlerMistake) {
        self.problems.push(Problem::InHandler(mistake));
    }
}
