//! The table of options. To add one, add a row (and take its name out of `fixed.rs`, if it is there), then run
//! `UPDATE_DOCS=1 cargo test -p vakt-options`.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::choices::*;
use crate::row::options;
use crate::{AddressRanges, Choice, Distances, ErrorMarkers, FilePattern, Patterns, Set, SonameSynonyms};

const EVERY_TOOL: &[Tool] = Tool::ALL;
const HEAP_CHECKERS: &[Tool] = &[Tool::Memcheck, Tool::Addrcheck, Tool::Sgcheck];

/// Short spellings, and the words that they stand for.
pub(crate) const SHORTHANDS: &[(&str, &str)] = &[
    ("-h", "--help"),
    ("--help-debug", "--help"),
    ("-q", "--quiet"),
    ("-v", "--verbose"),
    ("-s", "--show-error-list=yes"),
];

options! {
    "General" for EVERY_TOOL {
        /// The tool that runs the program.
        "tool" tool: Tool = "memcheck";
        /// Print the options of the chosen tool, and exit.
        "help" help: bool = "no";
        /// Print the version, and exit.
        "version" version: bool = "no";
        /// Print findings and nothing else.
        "quiet" quiet: bool = "no", then |o| o.verbose &= !o.quiet;
        /// Say more about what Vakt is doing.
        "verbose" verbose: bool = "no", then |o| o.quiet &= !o.verbose;
        /// Whose defaults to take. It is `valgrind` when Vakt is started through a link of that name.
        "personality" personality: Personality = "vakt";
        /// Read neither `.valgrindrc` nor `VALGRIND_OPTS`.
        "command-line-only" command_line_only: bool = "no";
    }

    "Output" for EVERY_TOOL {
        /// `classic` has the prefix, headlines and summaries that other programs parse. It is the default under the
        /// name `valgrind`, and when the log goes to a file, descriptor or socket.
        "report-style" report_style: ReportStyle = "explained";
        /// Colour the explained style. `auto` does so on a terminal, unless `NO_COLOR` is set.
        "color" color: Color = "auto";
        /// Write the log to this file, in place of standard error.
        "log-file" log_file: Option<FilePattern> = "", then |o| (o.log_fd, o.log_socket) = (None, None);
        /// Write the log to this open descriptor.
        "log-fd" log_fd: Option<i32> = "", in -1..=0x7fff_ffff, then |o| (o.log_file, o.log_socket) = (None, None);
        /// Send the log over TCP. The port is 1500 if left out.
        "log-socket" log_socket: Option<SocketAddr> = "", then |o| (o.log_file, o.log_fd) = (None, None);
        /// Put the time since the start on each line of the log.
        "time-stamp" time_stamp: bool = "no";
        /// Append each finding to this file as one line of JSON.
        "json-file" json_file: Option<FilePattern> = "";
        /// Write findings as XML, in Valgrind's protocol 4, to the place that one of the next three names.
        "xml" xml: bool = "no";
        /// Write the XML to this file.
        "xml-file" xml_file: Option<FilePattern> = "", then |o| (o.xml_fd, o.xml_socket) = (None, None);
        /// Write the XML to this open descriptor.
        "xml-fd" xml_fd: Option<i32> = "", in 0..=0x7fff_ffff, then |o| (o.xml_file, o.xml_socket) = (None, None);
        /// Send the XML over TCP.
        "xml-socket" xml_socket: Option<SocketAddr> = "", then |o| (o.xml_file, o.xml_fd) = (None, None);
        /// Put this text into the XML, as `usercomment`.
        "xml-user-comment" xml_user_comment: Option<String> = "";
        /// In the classic style, show each source path from just after this text; if it is empty, the whole path.
        "fullpath-after" fullpath_after: Vec<String> = "";
        /// Go on below `main` in stacks.
        "show-below-main" show_below_main: bool = "no";
        /// Show C++ and Rust names as the source spells them.
        "demangle" demangle: bool = "yes";
        /// Also look for separate debug files under this folder.
        "extra-debuginfo-path" extra_debuginfo_path: Option<PathBuf> = "";
        /// The most frames that a stack holds.
        "num-callers" num_callers: usize = "12", in 1..=500;
    }

    "Findings" for EVERY_TOOL {
        /// Exit with this status if there were findings. 0 keeps the program's own.
        "error-exitcode" error_exitcode: i32 = "0";
        /// Stop at the first finding. Needs `--error-exitcode`.
        "exit-on-first-error" exit_on_first_error: bool = "no";
        /// Stop reporting once there are very many findings.
        "error-limit" error_limit: bool = "yes";
        /// Print these lines before and after each finding.
        "error-markers" error_markers: ErrorMarkers = "";
        /// At exit, list the findings again with their counts, and the suppressions used. `all` lists hidden ones too.
        "show-error-list" show_error_list: ShowErrorList = "no";
        /// Hide the findings that this suppression file describes. May be repeated.
        "suppressions" suppressions: Vec<PathBuf> = "";
        /// Use the built-in suppressions.
        "default-suppressions" default_suppressions: bool = "yes";
        /// After each finding, print a suppression that would hide it. `yes` is `all`: Vakt asks no questions.
        "gen-suppressions" gen_suppressions: GenSuppressions = "no";
        /// Hide the findings that this earlier `--json-file` holds.
        "baseline" baseline: Option<PathBuf> = "";
        /// Report misused descriptors, and list those left open. `all` lists inherited ones too; `bad` lists none.
        "track-fds" track_fds: TrackFds = "no";
    }

    "Processes" for EVERY_TOOL {
        /// Also check the programs that this one starts with `exec`.
        "trace-children" trace_children: bool = "no";
        /// Run a child natively if its path matches. `*` and `?` are wildcards.
        "trace-children-skip" trace_children_skip: Patterns = "";
        /// Run a child natively if one of its arguments matches.
        "trace-children-skip-by-arg" trace_children_skip_by_arg: Patterns = "";
        /// Print nothing from a child between `fork` and `exec`.
        "child-silent-after-fork" child_silent_after_fork: bool = "no";
        /// The size of the main thread's stack in bytes, in place of `ulimit -s`.
        "main-stacksize" main_stacksize: Option<u64> = "", in 0..=0x100_0000_0000;
        /// A move of the stack pointer by more bytes than this is a switch to another stack.
        "max-stackframe" max_stackframe: u64 = "2000000";
    }

    "Engine" for EVERY_TOOL {
        /// Let the program see AVX-512 in CPUID under the checkers.
        "show-avx512" show_avx512: bool = "no";
        /// Megabytes of translated code to keep. A full cache is emptied and the program goes on.
        "code-cache-size" code_cache_size: u64 = "512", in 1..=2047;
        /// Name translated code for `perf`, in `/tmp/perf-PID.map`.
        "perf-map" perf_map: bool = "no";
        /// Print each system call and its result.
        "trace-syscalls" trace_syscalls: bool = "no";
        /// Print the engine's counters at exit.
        "stats" stats: bool = "no";
    }

    "Heap" for EVERY_TOOL {
        /// The least number of guard bytes on each side of a heap block, for tools that replace `malloc`.
        "redzone-size" redzone_size: u64 = "16", in 0..=4096;
        /// `somalloc=PATTERN` also replaces the allocator of each library whose soname matches. `NONE` is the program.
        "soname-synonyms" soname_synonyms: SonameSynonyms = "";
        /// Before counting the blocks in use at exit, have the C library free what it keeps.
        "run-libc-freeres" run_libc_freeres: bool = "yes";
        /// The same for the C++ library.
        "run-cxx-freeres" run_cxx_freeres: bool = "yes";
    }

    "Memory checks" for HEAP_CHECKERS {
        /// Search for leaks at exit. `summary` only counts them, and is the default under the name `valgrind`.
        "leak-check" leak_check: LeakCheck = "full";
        /// How much of two stacks must agree for their leaks to be one: two frames, four, or all.
        "leak-resolution" leak_resolution: LeakResolution = "high";
        /// The leaks to show.
        "show-leak-kinds" show_leak_kinds: Set<LeakKind> = "definite,possible";
        /// The leaks that count as errors.
        "errors-for-leak-kinds" errors_for_leak_kinds: Set<LeakKind> = "definite,possible";
        /// The pointers into the middle of a block that keep it reachable.
        "leak-check-heuristics" leak_check_heuristics: Set<LeakHeuristic> = "all";
        /// `yes` is `--show-leak-kinds=all`; `no` takes `reachable` and `indirect` out of that list.
        "show-reachable" show_reachable: bool = "no", then apply_show_reachable;
        /// Put `possible` into `--show-leak-kinds`, or take it out.
        "show-possibly-lost" show_possibly_lost: bool = "yes",
            then |o| o.show_leak_kinds.set(LeakKind::Possible, o.show_possibly_lost);
        /// Report uses of undefined values (Memcheck).
        "undef-value-errors" undef_value_errors: bool = "yes";
        /// Say where each undefined value came from (Memcheck).
        "track-origins" track_origins: bool = "no";
        /// Allow an aligned load that is only partly addressable; the other bytes are undefined.
        "partial-loads-ok" partial_loads_ok: bool = "yes";
        /// Report a block released by the wrong one of `free`, `delete` and `delete[]`.
        "show-mismatched-frees" show_mismatched_frees: bool = "yes";
        /// Report `realloc` to a size of 0, which C libraries treat differently. It is on under the name `valgrind`.
        "show-realloc-size-zero" show_realloc_size_zero: bool = "no";
        /// Report no bad access to these addresses.
        "ignore-ranges" ignore_ranges: AddressRanges = "";
        /// Report no bad access this many bytes below the stack pointer, as in `8192-8189`.
        "ignore-range-below-sp" ignore_range_below_sp: Option<Distances> = "";
        /// Bytes of freed blocks to hold back from reuse, so that a use after free is seen.
        "freelist-vol" freelist_vol: u64 = "20000000";
        /// Fill new blocks with this byte. They still count as undefined.
        "malloc-fill" malloc_fill: Option<u8> = "";
        /// Fill freed blocks with this byte.
        "free-fill" free_fill: Option<u8> = "";
    }
}

fn apply_show_reachable(options: &mut Options) {
    if options.show_reachable {
        options.show_leak_kinds = Set::all();
    } else {
        options.show_leak_kinds.set(LeakKind::Reachable, false);
        options.show_leak_kinds.set(LeakKind::Indirect, false);
    }
}

impl Options {
    /// Sets the defaults that depend on the personality.
    pub(crate) fn adopt(&mut self, personality: Personality) {
        if personality == Personality::Valgrind {
            self.leak_check = LeakCheck::Summary;
            self.show_realloc_size_zero = true;
        }
    }

    /// Sets the defaults that depend on other options, and refuses combinations that cannot work.
    pub(crate) fn settle(&mut self, was_given: impl Fn(&str) -> bool) -> Result<(), &'static str> {
        let log_is_redirected = self.log_file.is_some() || self.log_fd.is_some() || self.log_socket.is_some();
        if !was_given("report-style") && (log_is_redirected || self.personality == Personality::Valgrind) {
            self.report_style = ReportStyle::Classic;
        }
        // The XML protocol has no place for a summary alone.
        if self.xml && self.leak_check == LeakCheck::Summary {
            self.leak_check = LeakCheck::Full;
        }
        if self.help || self.version {
            Ok(())
        } else if self.xml && self.xml_file.is_none() && self.xml_fd.is_none() && self.xml_socket.is_none() {
            Err("--xml=yes needs a place to write: add --xml-file, --xml-fd or --xml-socket")
        } else if self.exit_on_first_error && self.error_exitcode == 0 {
            Err("--exit-on-first-error=yes needs a status to exit with: add --error-exitcode=1")
        } else if self.track_origins && !self.undef_value_errors {
            Err("--track-origins=yes has nothing to track with --undef-value-errors=no: drop one of them")
        } else {
            Ok(())
        }
    }
}
