//! What each site holds now, and what it held at the peak.
//!
//! Copying every site at each new peak would be slow, which is why Valgrind's peak is only close. Here a peak just gets
//! a number, and a site keeps its old amount when it first changes after that.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

#[derive(Clone, Copy, Default)]
struct Gauge {
    now: Amount,
    kept: Amount,
    /// The peak for which `kept` holds.
    peak: u64,
}

#[derive(Default)]
pub struct Gauges {
    sites: Vec<Gauge>,
    peak: u64,
    total: u64,
}

impl Gauges {
    /// Gives the new site's index.
    pub fn add_site(&mut self) -> usize {
        self.sites.push(Gauge { peak: self.peak, ..Gauge::default() });
        self.sites.len() - 1
    }

    /// Gives the new amount.
    #[inline]
    pub fn change(&mut self, site: usize, bytes: i64, blocks: i64) -> Amount {
        let gauge = &mut self.sites[site];
        if gauge.peak != self.peak {
            (gauge.kept, gauge.peak) = (gauge.now, self.peak);
        }
        gauge.now.bytes = gauge.now.bytes.wrapping_add_signed(bytes);
        gauge.now.blocks = gauge.now.blocks.wrapping_add_signed(blocks);
        self.total = self.total.wrapping_add_signed(bytes);
        gauge.now
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn mark_peak(&mut self) {
        self.peak += 1;
    }

    pub fn now(&self) -> impl Iterator<Item = Amount> {
        self.sites.iter().map(|gauge| gauge.now)
    }

    pub fn at_peak(&self) -> impl Iterator<Item = Amount> {
        self.sites.iter().map(|gauge| if gauge.peak == self.peak { gauge.kept } else { gauge.now })
    }
}
