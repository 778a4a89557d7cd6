//! The caches and branch predictors of Cachegrind's manual.
//!
//! Each thread has first-level caches and predictors of its own, as on a core of its own. All share the last level,
//! with no lock: a race there can only change which line is evicted.

use crate::caches::{Cache, FirstLevel};
use crate::predictor::Predictor;
use std::sync::Arc;
use vakt_options::{CacheShape, Options};

/// What is simulated, and the part of it that threads share.
pub struct Machine {
    options: &'static Options,
    last_level: Arc<Cache>,
}

/// Its tables lie within it, so that the loops need one register to reach them all.
pub(crate) struct Core {
    pub code: FirstLevel,
    pub data: FirstLevel,
    pub last_level: Arc<Cache>,
    pub predictor: Option<Predictor>,
}

impl Core {
    pub fn clear(&mut self) {
        self.code.clear();
        self.data.clear();
        self.last_level.clear();
    }
}

impl Machine {
    pub fn new(options: &'static Options) -> Self {
        Self { options, last_level: Arc::new(Cache::new(Self::shape(options, options.ll))) }
    }

    fn shape(options: &Options, shape: CacheShape) -> CacheShape {
        if options.cache_sim { shape } else { CacheShape { size: shape.line, ways: 1, ..shape } }
    }

    pub(crate) fn core(&self) -> Box<Core> {
        let [code, data] =
            [self.options.i1, self.options.d1].map(|shape| FirstLevel::new(Self::shape(self.options, shape)));
        Box::new(Core {
            code,
            data,
            last_level: self.last_level.clone(),
            predictor: self.options.branch_sim.then(Predictor::new),
        })
    }

    /// The lines that a profile has for the caches.
    pub fn describe(&self) -> Vec<String> {
        let caches = [("I1", self.options.i1), ("D1", self.options.d1), ("LL", self.options.ll)];
        let line = |(name, CacheShape { size, ways, line }): (&str, _)| match ways {
            1 => format!("{name} cache: {size} B, {line} B, direct-mapped"),
            _ => format!("{name} cache: {size} B, {line} B, {ways}-way associative"),
        };
        caches.into_iter().filter(|_| self.options.cache_sim).map(line).collect()
    }
}
