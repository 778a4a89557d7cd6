//! Groups intervals that run the same code, and picks one to stand for each group.
//!
//! The method is SimPoint's (Hamerly, Perelman, Lau and Calder, 2005): project each vector onto 15 random dimensions,
//! run k-means for each k, and take the least k whose Bayesian information criterion is within 90% of the best. The
//! random numbers are fixed. Unlike there, differences of about 1% of an interval count as noise.

use crate::Vectors;
use rustc_hash::FxHashMap;

const DIMENSIONS: usize = 15;
const SEEDS: u64 = 3;
const MOST_ROUNDS: usize = 50;
const LEAST_VARIANCE: f64 = 1e-4;

type Point = [f64; DIMENSIONS];

#[derive(Clone, Debug, PartialEq)]
pub struct Phase {
    /// The interval that is most like the rest, from 0.
    pub representative: usize,
    pub intervals: usize,
    /// Its share of all intervals.
    pub weight: f64,
    /// Functions or blocks with the instructions that they ran, the largest first.
    pub code: Vec<(String, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Phases {
    /// In order of first appearance.
    pub phases: Vec<Phase>,
    pub of_interval: Vec<usize>,
}

/// From 0 to 1, by SplitMix64.
fn random(seed: u64) -> f64 {
    let mut bits = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((bits ^ bits >> 31) >> 11) as f64 / (1_u64 << 53) as f64
}

fn project(interval: &[(u64, u64)]) -> Point {
    let total = interval.iter().map(|&(_, count)| count as f64).sum::<f64>().max(1.0);
    std::array::from_fn(|axis| {
        let along = |block: u64| 2.0 * random(block.wrapping_mul(DIMENSIONS as u64).wrapping_add(axis as u64)) - 1.0;
        interval.iter().map(|&(block, count)| count as f64 / total * along(block)).sum()
    })
}

/// Squared.
fn distance(a: &Point, b: &Point) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

fn nearest(centres: &[Point], point: &Point) -> (usize, f64) {
    centres
        .iter()
        .map(|centre| distance(centre, point))
        .enumerate()
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .unwrap_or((0, 0.0))
}

struct Clusters {
    centres: Vec<Point>,
    of_point: Vec<usize>,
    error: f64,
}

impl Clusters {
    /// Each first centre is chosen by its distance from those before it.
    fn find(points: &[Point], count: usize, seed: u64) -> Self {
        let mut centres = vec![points[(random(seed) * points.len() as f64) as usize]];
        while centres.len() < count {
            let distances: Vec<_> = points.iter().map(|point| nearest(&centres, point).1).collect();
            let mut rest = random(seed << 32 | centres.len() as u64) * distances.iter().sum::<f64>();
            let chosen = distances.iter().position(|distance| {
                rest -= distance;
                rest < 0.0
            });
            centres.push(points[chosen.unwrap_or(0)]);
        }
        let mut of_point = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let assigned: Vec<_> = points.iter().map(|point| nearest(&centres, point).0).collect();
            if std::mem::replace(&mut of_point, assigned) == of_point {
                break;
            }
            let mut sums = vec![([0.0; DIMENSIONS], 0.0); count];
            for (point, &cluster) in points.iter().zip(&of_point) {
                sums[cluster] =
                    (std::array::from_fn(|axis| sums[cluster].0[axis] + point[axis]), sums[cluster].1 + 1.0);
            }
            let filled = centres.iter_mut().zip(sums).filter(|(_, (_, members))| *members > 0.0);
            filled.for_each(|(centre, (sum, members))| *centre = sum.map(|along| along / members));
        }
        let error = points.iter().zip(&of_point).map(|(point, &cluster)| distance(point, &centres[cluster])).sum();
        Self { centres, of_point, error }
    }

    fn score(&self) -> f64 {
        let (points, clusters, axes) = (self.of_point.len() as f64, self.centres.len() as f64, DIMENSIONS as f64);
        let variance = (self.error / (points * axes)).max(LEAST_VARIANCE);
        let sizes =
            self.centres.iter().enumerate().map(|(index, _)| self.of_point.iter().filter(|&&it| it == index).count());
        let mixing: f64 = sizes.filter(|&size| size > 0).map(|size| size as f64 * (size as f64 / points).ln()).sum();
        mixing - points * axes / 2.0 * variance.ln() - clusters * (axes + 1.0) / 2.0 * points.ln()
    }
}

impl Vectors {
    /// No more than `most` of them.
    pub fn phases(&self, most: usize) -> Phases {
        let points: Vec<_> = self.intervals.iter().map(|interval| project(interval)).collect();
        let best_of =
            |count| (1..=SEEDS).map(|it| Clusters::find(&points, count, it)).min_by(|a, b| a.error.total_cmp(&b.error));
        let tried: Vec<_> =
            (1..=most.min(points.len())).filter_map(best_of).map(|found| (found.score(), found)).collect();
        let (low, high) = tried.iter().fold((f64::MAX, f64::MIN), |(low, high), it| (low.min(it.0), high.max(it.0)));
        // One phase is the measure of a poor score: the worst of all may be that of far too many.
        let low = tried.first().map_or(low, |first| first.0);
        let Some((_, chosen)) = tried.iter().find(|it| it.0 >= low + 0.9 * (high - low)) else {
            return Phases::default();
        };

        let mut order = Vec::new();
        for cluster in &chosen.of_point {
            order.extend((!order.contains(cluster)).then_some(*cluster));
        }
        let phase = |&cluster: &usize| {
            let members: Vec<_> = (0..points.len()).filter(|&index| chosen.of_point[index] == cluster).collect();
            let off_centre = |&index: &usize| distance(&points[index], &chosen.centres[cluster]);
            Phase {
                representative: members
                    .iter()
                    .copied()
                    .min_by(|a, b| off_centre(a).total_cmp(&off_centre(b)))
                    .unwrap_or(0),
                intervals: members.len(),
                weight: members.len() as f64 / points.len() as f64,
                code: self.code_of(&members),
            }
        };
        let of_interval =
            chosen.of_point.iter().filter_map(|cluster| order.iter().position(|it| it == cluster)).collect();
        Phases { phases: order.iter().map(phase).collect(), of_interval }
    }

    fn code_of(&self, intervals: &[usize]) -> Vec<(String, u64)> {
        let (mut by_block, mut by_name) = (FxHashMap::<u64, u64>::default(), FxHashMap::<String, u64>::default());
        let add = |sum: &mut u64, count| *sum = sum.saturating_add(count);
        let pairs = intervals.iter().flat_map(|&index| &self.intervals[index]);
        pairs.for_each(|&(block, count)| add(by_block.entry(block).or_default(), count));
        by_block.into_iter().for_each(|(block, count)| add(by_name.entry(self.name(block)).or_default(), count));
        crate::words::ranked(by_name)
    }
}
