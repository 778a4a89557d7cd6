//! Massif and DHAT.

use crate::{Program, assert_has};
use vakt_profiles::Profile;
use vakt_profiles::heap::{Frame, Site, Sites, Timeline};

impl Program {
    fn timeline(&self, options: &str) -> Timeline {
        self.run("massif", options);
        let Profile::Timeline(timeline) = self.read("out") else { panic!("no timeline") };
        assert!(timeline.snapshots.is_sorted_by_key(|snapshot| snapshot.time));
        assert_eq!(timeline.snapshots.iter().filter(|snapshot| snapshot.is_peak).count(), 1);
        timeline
    }

    fn sites(&self, options: &str) -> (Sites, String) {
        let summary = self.run("dhat", options).stderr;
        let Profile::Sites(sites) = self.read("out") else { panic!("no sites") };
        (*sites, summary)
    }
}

/// The functions that hold the peak.
fn holders(timeline: &Timeline) -> Vec<(&str, u64)> {
    let places = &timeline.peak().unwrap().tree.as_ref().unwrap().children;
    places.iter().map(|place| (Frame::of(&place.label).function, place.bytes)).collect()
}

fn site<'a>(sites: &'a Sites, function: &str) -> &'a Site {
    sites.sites.iter().find(|site| Frame::of(&sites.frames[site.frames[0]]).function == function).expect("a site")
}

#[test]
fn the_peak_is_exact_in_every_unit_of_time() {
    let program = Program::new("heap.c");
    for unit in ["i", "ms", "B"] {
        let timeline = program.timeline(&format!("--time-unit={unit} --threshold=0 --max-snapshots=10"));
        assert_eq!(holders(&timeline), [("wrapper", 1_000_000), ("idle", 1000), ("accounts", 24)]);
        assert_eq!((timeline.peak().unwrap().extra, timeline.snapshots.last().unwrap().heap), (3 * 8 + 2 * 8, 0));
        assert!((3..=10).contains(&timeline.snapshots.len()));
    }
    assert_has(&program.run("massif", "").stderr, &["Peak: 1,001,024 bytes", "wrapper (heap.c:10), from large"]);
}

#[test]
fn options_shape_the_trees() {
    let program = Program::new("heap.c");
    let timeline = program.timeline("--alloc-fn=wrapper --ignore-fn=idle --depth=1 --heap-admin=0");
    assert_eq!(holders(&timeline), [("large", 1_000_000), ("in 1 place, below massif's threshold (1.00%)", 24)]);
    assert_has(&program.text("out"), &["mem_heap_extra_B=8", "n0: 1000000 0x"]);

    let stacks = program.timeline("--heap=no --stacks=yes").peak().unwrap().clone();
    assert!(stacks.heap == 0 && (500_000..510_000).contains(&stacks.stacks), "{stacks:?}");
    let pages = program.timeline("--pages-as-heap=yes --threshold=0 --detailed-freq=1");
    let stacks = pages.snapshots.iter().flat_map(|it| it.tree.as_ref().unwrap().stacks());
    let mut large = stacks.filter(|stack| stack.frames.iter().any(|frame| frame.contains(": large (")));
    assert!(large.any(|stack| stack.values[0] == 1_003_520));
}

#[test]
fn every_byte_of_use_is_counted() {
    let (sites, summary) = Program::new("heap.c").sites("");
    let figures = |name| {
        let Site { bytes, blocks, most_bytes, peak_bytes, read, written, .. } = *site(&sites, name);
        [bytes, blocks, most_bytes.unwrap(), peak_bytes.unwrap(), read.unwrap(), written.unwrap()]
    };
    assert_eq!(figures("wrapper"), [1_000_000, 1, 1_000_000, 1_000_000, 0, 0]);
    assert_eq!(figures("accounts"), [4800, 200, 24, 24, 2400, 4000]);
    assert_eq!(site(&sites, "accounts").accesses, [-8, 400, -8, 200, -4, 400, -4, 0]);
    assert_eq!(figures("grows"), [400, 2, 300, 0, 101, 102]);
    assert_eq!(figures("shared"), [16, 1, 16, 0, 24_000_000, 0]);
    assert_has(
        &summary,
        &["At t-gmax: 1,001,024 bytes in 3 blocks", "At t-end: 0 bytes", "Never used: 1,000,000 bytes"],
    );
    assert_has(&summary, &["Short-lived: 200 blocks", "audit, spare of struct account"]);
}

#[test]
fn copies_and_the_programs_own_events_are_counted() {
    let program = Program::new("heap.c");
    let (mut sites, _) = program.sites("--mode=copy");
    // Some versions of the C library copy for themselves too.
    sites.sites.retain(|site| site.frames.iter().any(|&frame| Frame::of(&sites.frames[frame]).function == "copies"));
    assert_eq!(
        ["memcpy", "strcpy"].map(|name| (site(&sites, name).bytes, site(&sites, name).blocks)),
        [(4000, 10), (13, 1)]
    );
    assert_has(&program.sites("--mode=ad-hoc").1, &["Total: 10 units in 4 events", "copies (heap.c:"]);
}

#[test]
fn a_large_block_is_counted_by_offset_on_request() {
    let program = Program::new("histogram.cpp");
    let (sites, _) = program.sites("");
    assert_eq!(site(&sites, "main").accesses, [-1000, 1, 2, -999, 1]);
    assert_eq!(holders(&program.timeline("")).last(), Some(&("main", 2000)));
}
