//! Holds the history, with all its short cuts, against one that forgets nothing. One thread plays all the parts.

use std::ops::Range;
use std::ptr::NonNull;
use vakt_races::{Birth, Detector, Settings, Site, ThreadState, mix};

const THREADS: usize = 4;
const TRIALS: u64 = 1500;
/// Past this, a trial makes the first mistake that comes its way.
const MOST_STEPS: u64 = 400;

struct Pages;

// SAFETY: a fresh private mapping is page-aligned and zeroed, and none is ever unmapped.
unsafe impl vakt_heap::Host for Pages {
    fn reserve(length: usize) -> Option<NonNull<u8>> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses the place.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
    }

    fn yield_now() {}
}

struct Access {
    thread: usize,
    time: u64,
    bytes: Range<u64>,
    writes: bool,
}

struct Trial {
    seed: u64,
    threads: [ThreadState; THREADS],
    clocks: [[u64; THREADS]; THREADS],
    accesses: Vec<Access>,
    is_freed: bool,
}

impl Trial {
    fn below(&mut self, limit: u64) -> u64 {
        self.seed = mix(self.seed, 1);
        (self.seed >> 32) % limit
    }

    fn is_mistake(&self, thread: usize, bytes: &Range<u64>, writes: bool) -> bool {
        let conflicts =
            |old: &&Access| (writes || old.writes) && old.bytes.start < bytes.end && bytes.start < old.bytes.end;
        self.is_freed || self.accesses.iter().filter(conflicts).any(|old| old.time > self.clocks[thread][old.thread])
    }

    fn pass_order(&mut self, from: usize, to: usize) {
        let [earlier, later] = self.threads.get_disjoint_mut([from, to]).expect("they differ");
        later.follow(earlier);
        self.clocks[to] = std::array::from_fn(|at| self.clocks[to][at].max(self.clocks[from][at]));
        self.clocks[from][from] += 1;
    }

    /// As the front ends tell it.
    fn access(&mut self, thread: usize, bytes: Range<u64>, writes: bool, site: Site, is_compiled: bool) {
        let (state, size) = (&mut self.threads[thread], bytes.end - bytes.start);
        if bytes.start % 8 + size > 8 {
            state.access(bytes.clone(), writes, site);
        } else if !(is_compiled && state.try_access(bytes.start, size, writes, |_| site)) {
            state.access_within(bytes.start, size, writes, site);
        }
        self.accesses.push(Access { thread, time: self.clocks[thread][thread], bytes, writes });
    }

    /// Uses a block correctly for a while, and then makes one mistake.
    fn run(&mut self, block: Range<u64>, is_compiled: bool) -> Result<(), String> {
        let correct_steps = self.below(MOST_STEPS);
        self.threads[0].allocate(block.clone());
        for step in 0.. {
            let (thread, may_err) = (self.below(THREADS as u64) as usize, step >= correct_steps);
            let (writes, size) = (self.below(4) == 0, [1, 1, 2, 4, 8, 19][self.below(6) as usize]);
            // Most of the accesses meet in the block's last few granules.
            let start = (block.end - 1 - self.below(48)).max(block.start) / size * size;
            let (length, sites) = (1 + self.below(12), 1 + self.below(4));
            match self.below(16) {
                ..6 => self.pass_order(thread, (thread + length as usize % (THREADS - 1) + 1) % THREADS),
                6 if self.is_freed => {
                    self.threads[thread].allocate(block.clone());
                    (self.accesses, self.is_freed) = (Vec::new(), false);
                }
                6 => {
                    let is_mistake = self.is_mistake(thread, &block, true);
                    if may_err || !is_mistake {
                        self.threads[thread].free(block.clone(), Some(Site(9)));
                        self.is_freed = true;
                        if self.threads[thread].has_problems() != is_mistake {
                            return Err(format!("step {step}, a free, is a mistake: {is_mistake}"));
                        } else if is_mistake {
                            return Ok(());
                        }
                    }
                }
                _ => {
                    let walk = (0..length).map(|at| (start + at * size..start + (at + 1) * size, 1 + at % sites));
                    for (bytes, site) in walk.filter(|(it, _)| it.start >= block.start && it.end <= block.end) {
                        let is_mistake = self.is_mistake(thread, &bytes, writes);
                        if may_err || !is_mistake {
                            self.access(thread, bytes.clone(), writes, Site(site as u32), is_compiled);
                            if self.threads[thread].has_problems() != is_mistake {
                                return Err(format!("step {step}, on {bytes:x?}, is a mistake: {is_mistake}"));
                            } else if is_mistake {
                                return Ok(());
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

#[test]
fn the_first_mistake_is_found_and_nothing_before_it() {
    for knows_atomics in [false, true] {
        let settings = Settings {
            knows_atomics,
            checks_lock_order: false,
            checks_signal_holds_mutex: false,
            checks_freed_locks: false,
            reports_first_race_only: false,
            reports_use_after_free: true,
            longest_holds: [None; 2],
            history_depth: 1,
        };
        let detector = Box::leak(Box::new(Detector::new::<Pages>(settings).expect("there is address space")));
        let mut parent = ThreadState::new(detector, Birth::unparented(1));
        for seed in 0..TRIALS {
            let threads = [2, 3, 4, 5].map(|number| ThreadState::new(detector, parent.spawn(number, Site::default())));
            let clocks = std::array::from_fn(|own| std::array::from_fn(|at| u64::from(at == own)));
            let mut trial = Trial { seed, threads, clocks, accesses: Vec::new(), is_freed: false };
            // The blocks overlap those of earlier trials, and some cross from one megabyte to the next.
            let (start, longest) = ((1 << 30) - 16 * trial.below(40), [40, 300, 10_000][trial.below(3) as usize]);
            let block = start..start + 1 + trial.below(longest);
            let outcome = trial.run(block.clone(), knows_atomics);
            assert_eq!(outcome, Ok(()), "seed {seed}, block {block:x?}, compiled: {knows_atomics}");
            for thread in &mut trial.threads {
                parent.follow(thread);
                thread.end();
            }
        }
    }
}
