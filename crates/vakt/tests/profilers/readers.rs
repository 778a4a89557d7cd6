//! Valgrind's own readers on our files, and ours on Valgrind's.

use crate::{Program, SIMULATION, assert_has, function, out_file};

impl Program {
    /// The page's markup once its script has run.
    pub(crate) fn in_browser(&self, page: &str) -> Option<String> {
        const FLAGS: &str = "--headless --disable-gpu --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --user-data-dir=browser --dump-dom";
        // Chromium refuses to run as root in its sandbox.
        let sandbox = if self.other("id", "-u").stdout.trim() == "0" { "--no-sandbox" } else { "" };
        let arguments = format!("{FLAGS} {sandbox} file://{}", self.bench.path(page).display());
        Some(self.other(vakt_testkit::browser()?, &arguments).stdout)
    }
}

#[test]
fn the_annotators_read_our_counts() {
    let program = Program::new("known.s");
    program.run("cachegrind", SIMULATION);
    assert_has(
        &program.other("cg_annotate", "--auto=yes out").stdout,
        &["6,110", "known.s", "touch", "add rax, [rsi]"],
    );
    for options in ["", "--dump-instr=yes --collect-jumps=yes", SIMULATION] {
        program.run("callgrind", options);
        let run = program.other("callgrind_annotate", "--inclusive=yes --show=Ir --show-percs=no out");
        assert_has(&run.stdout, &["6,110 PROGRAM TOTALS", "known.s:touch (1,000x)"]);
        assert!(!run.stderr.contains("WARNING"), "{}", run.stderr);
    }
}

#[test]
fn ms_print_reads_our_timeline() {
    let program = Program::new("heap.c");
    program.run("massif", "--detailed-freq=2");
    assert_has(
        &program.other("ms_print", "out").stdout,
        &["(peak)", "1,001,024 40 0", "(1,000,000B) 0x", "large (heap.c:11)"],
    );
}

#[test]
fn dhats_viewer_reads_each_mode() {
    let (program, mut page) = (Program::new("heap.c"), String::new());
    page +=
        "<meta charset=utf-8><script src='file:///usr/libexec/valgrind/dh_view.js'></script><body><script>onLoad();";
    for mode in ["heap", "copy", "ad-hoc"] {
        program.run("dhat", &format!("--mode={mode}"));
        page += &format!("gData = {}; gFilename = 'out'; buildTree(); displayTree();", program.text("out"));
        page += "document.body.append(gMainDiv.textContent);";
    }
    program
        .bench
        .write("viewer.html", page + "document.querySelectorAll('script').forEach(it => it.remove())</script>");
    let Some(page) = program.in_browser("viewer.html") else { return };
    assert_has(&page, &["Total: 1,007,032 bytes", "accounts (heap.c:17)", "4,000 bytes", "10 units"]);
}

#[test]
fn we_read_valgrinds_files() {
    let program = Program::new("heap.c");
    let expectations = [
        ("massif", "", "wrapper (heap.c:10)"),
        ("dhat", "", "Short-lived: 200 blocks"),
        ("cachegrind", SIMULATION, "reader (heap.c)"),
        ("callgrind", "--dump-instr=yes --collect-jumps=yes", "3 reader (heap.c)"),
        ("exp-bbv", "--interval-size=10000", "representative"),
    ];
    for (tool, options, words) in expectations {
        program.other("valgrind", &format!("--tool={tool} {} {options} ./heap", out_file(tool, tool)));
        assert_has(&program.report(tool), &[words]);
    }
    let (own, peer) = (program.costs("callgrind", ""), program.costs_in("callgrind"));
    for name in ["reader", "deep"] {
        let [own, peer] = [&own, &peer].map(|costs| function(costs, name));
        assert_eq!((own.own, own.inclusive, own.calls), (peer.own, peer.inclusive, peer.calls), "{name}");
    }
}
