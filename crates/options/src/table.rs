//! The table of options. To add one, add a row (and take its name out of `fixed.rs`, if it is there), then run
//! `UPDATE_DOCS=1 cargo test -p vakt-options`.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::choices::*;
use crate::row::options;
use crate::{
    AddressRanges, CacheShape, Choice, Depth, Distances, ErrorMarkers, FilePattern, Moved, Patterns, RequiredSymbol,
    Set, SonameSynonyms,
};

const EVERY_TOOL: &[Tool] = Tool::ALL;
const THREAD_CHECKERS: &[Tool] = &[Tool::Helgrind, Tool::Drd];
const HELGRIND: &[Tool] = &[Tool::Helgrind];
const DRD: &[Tool] = &[Tool::Drd];
const HEAP_CHECKERS: &[Tool] = &[Tool::Memcheck, Tool::Addrcheck, Tool::Sgcheck];

const HEAP_SEARCHERS: &[Tool] = &[Tool::Memcheck, Tool::Addrcheck, Tool::Sgcheck, Tool::Massif];

const CACHE_SIMULATORS: &[Tool] = &[Tool::Cachegrind, Tool::Callgrind];
const MASSIF: &[Tool] = &[Tool::Massif];
const DHAT: &[Tool] = &[Tool::Dhat];
const CACHEGRIND: &[Tool] = &[Tool::Cachegrind];
const CALLGRIND: &[Tool] = &[Tool::Callgrind];
const BBV: &[Tool] = &[Tool::Bbv];

/// Short spellings, and the words that they stand for.
pub(crate) const SHORTHANDS: &[(&str, &str)] = &[
    ("-h", "--help"),
    ("--help-debug", "--help"),
    ("--trace-children", "--trace-children=yes"),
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
        /// List the options that can change during a run, and exit.
        "help-dyn-options" help_dyn_options: bool = "no", then |o| o.help |= o.help_dyn_options;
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
        /// Give inlined functions frames of their own, in reports and for suppressions.
        "read-inline-info" read_inline_info: bool = "yes";
        /// Also look for separate debug files under this folder.
        "extra-debuginfo-path" extra_debuginfo_path: Option<PathBuf> = "";
        /// The most frames that a stack holds.
        "num-callers" num_callers: usize = "12", in 1..=500;
        /// Count the frames of the standard libraries among those too. It is `yes` if `--num-callers` is given, and
        /// under the name `valgrind`.
        "count-library-frames" count_library_frames: bool = "no";
        /// Read the source files that were compiled in the folder OLD from NEW. May be repeated.
        "source-map" source_map: Vec<Moved> = "";
        /// Fetch missing debug files from the servers in `$DEBUGINFOD_URLS`.
        "enable-debuginfod" enable_debuginfod: bool = "yes";
        /// Show a recursion once, if its cycle has no more frames than this.
        "merge-recursive-frames" merge_recursive_frames: usize = "0", in 0..=500;
    }

    "Findings" for EVERY_TOOL {
        /// Exit with this status if the run had findings. 0 keeps the program's own.
        "error-exitcode" error_exitcode: i32 = "0";
        /// Stop at the first finding. Needs `--error-exitcode`.
        "exit-on-first-error" exit_on_first_error: bool = "no";
        /// Keep errors out of the log and the XML after the first 1000. The JSON has them all.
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
        /// Number new descriptors from the top down, so that a closed one is not soon used again. `yes` leaves 0, 1
        /// and 2 as they are. Needs `--track-fds`.
        "modify-fds" modify_fds: ModifyFds = "no";
    }

    "Call trees of the heap" for EVERY_TOOL {
        /// At exit, write the blocks in use by their stacks; with `full`, also all that was allocated and freed.
        "xtree-memory" xtree_memory: MemoryTree = "none";
        /// Write that tree to this file: in Massif's form if the name has `.ms`, and otherwise in Callgrind's.
        "xtree-memory-file" xtree_memory_file: FilePattern = "xtmemory.kcg.%p";
        /// At exit, write the leaks by their stacks. Implies a full search that shows every kind.
        "xtree-leak" xtree_leak: bool = "no";
        /// Write that tree to this file.
        "xtree-leak-file" xtree_leak_file: FilePattern = "xtleak.kcg.%p";
        /// Write each name once, and its number after that.
        "xtree-compress-strings" xtree_compress_strings: bool = "yes";
    }

    "Processes" for EVERY_TOOL {
        /// Which of the programs that the run starts to check: those that are not the system's own, all, or none. It is
        /// `no` for the profilers, and under the name `valgrind`.
        "trace-children" trace_children: TraceChildren = "own";
        /// Run a child natively if its path matches. `*` and `?` are wildcards.
        "trace-children-skip" trace_children_skip: Patterns = "";
        /// Run a child natively if one of its arguments matches.
        "trace-children-skip-by-arg" trace_children_skip_by_arg: Patterns = "";
        /// Print nothing from a child between `fork` and `exec`.
        "child-silent-after-fork" child_silent_after_fork: bool = "no";
        /// End the run if a library of this name is loaded that lacks this function. May be repeated.
        "require-text-symbol" require_text_symbol: Vec<RequiredSymbol> = "";
        /// The size of the main thread's stack in bytes, in place of `ulimit -s`.
        "main-stacksize" main_stacksize: Option<u64> = "", in 0..=0x100_0000_0000;
        /// Outside a thread's own stack, a move of the stack pointer by more bytes than this is a switch to another.
        "max-stackframe" max_stackframe: u64 = "2000000";
    }

    "Debugging" for EVERY_TOOL {
        /// Open GDB at the first error or crash.
        "gdb" gdb: bool = "no";
        /// The process that opens GDB when asked. `--gdb` sets it, for the programs that this one starts.
        "gdb-opener" gdb_opener: Option<u32> = "";
        /// Let `vgdb` attach a debugger or send commands. `full` is `yes`: stops are always exact.
        "vgdb" vgdb: Vgdb = "yes";
        /// Wait for a debugger after this many errors; with 0, at the start.
        "vgdb-error" vgdb_error: Option<u64> = "";
        /// Wait for a debugger at these moments.
        "vgdb-stop-at" vgdb_stop_at: Set<StopAt> = "none";
        /// Be seen only by a `vgdb` that is given the same text. No file is made.
        "vgdb-prefix" vgdb_prefix: Option<String> = "";
    }

    "Engine" for EVERY_TOOL {
        /// Let the program see AVX-512 in CPUID under the checkers.
        "show-avx512" show_avx512: bool = "no";
        /// Megabytes of translated code to keep. A full cache is emptied and the program goes on.
        "code-cache-size" code_cache_size: u64 = "512", in 1..=2047;
        /// Translate a block again, with the code that usually follows it, once it has run this often. 0 is never.
        "hot-after" hot_after: u64 = "8000", in 0..=1_000_000_000;
        /// Name translated code for `perf` in `/tmp/perf-PID.map`, and keep its bytes in `/tmp/perf-PID.code`.
        "perf-map" perf_map: bool = "no";
        /// Print each system call and its result.
        "trace-syscalls" trace_syscalls: bool = "no";
        /// Print the engine's counters at exit.
        "stats" stats: bool = "no";
    }

    "Heap" for EVERY_TOOL {
        /// The least number of guard bytes on each side of a heap block, for tools that replace `malloc`.
        "redzone-size" redzone_size: u64 = "16", in 0..=4096;
        /// Whether `realloc` to a size of 0 frees the block or gives an empty one. By default, as the allocator does.
        "realloc-zero-bytes-frees" realloc_zero_bytes_frees: Option<bool> = "";
        /// Show each call of `malloc`, `free` and their kin, with its result.
        "trace-malloc" trace_malloc: bool = "no";
        /// `somalloc=PATTERN` replaces outright the allocator of each library whose soname matches, and leaves alone the
        /// program's others. `NONE` is the program.
        "soname-synonyms" soname_synonyms: SonameSynonyms = "";
        /// Before counting the blocks in use at exit, have the C library free what it keeps.
        "run-libc-freeres" run_libc_freeres: bool = "yes";
        /// The same for the C++ library.
        "run-cxx-freeres" run_cxx_freeres: bool = "yes";
    }

    "Owners" for HEAP_SEARCHERS {
        /// At exit, list the variables that keep most of the heap alive.
        "show-owners" show_owners: bool = "no";
    }

    "Heap over time" for MASSIF {
        /// Write the profile to this file.
        "massif-out-file" massif_out_file: FilePattern = "massif.out.%p";
        /// Measure heap blocks.
        "heap" heap: bool = "yes";
        /// The bytes that an allocator is taken to need for each block.
        "heap-admin" heap_admin: u64 = "8", in 0..=1024;
        /// Measure the stacks too.
        "stacks" stacks: bool = "no";
        /// Measure mapped pages in place of heap blocks.
        "pages-as-heap" pages_as_heap: bool = "no";
        /// The most levels of an allocation tree.
        "depth" depth: usize = "30", in 1..=500;
        /// Treat this function as part of the allocator. May be repeated.
        "alloc-fn" alloc_fn: Vec<String> = "";
        /// Leave out what this function allocates directly. May be repeated.
        "ignore-fn" ignore_fn: Vec<String> = "";
        /// Merge the places that hold less than this percentage of a snapshot, but for those that grow steadily.
        "threshold" threshold: f64 = "1.0", in 0..=100;
        /// Instructions, milliseconds, or bytes allocated and freed.
        "time-unit" time_unit: TimeUnit = "i";
        /// One snapshot in this many has an allocation tree. It is 10 under the name `valgrind`.
        "detailed-freq" detailed_freq: u64 = "3", in 1..=1000000;
        /// The most snapshots to keep.
        "max-snapshots" max_snapshots: usize = "100", in 10..=1000;
    }

    "Use of heap blocks" for DHAT {
        /// Write the profile to this file.
        "dhat-out-file" dhat_out_file: FilePattern = "dhat.out.%p";
        /// Profile heap blocks, copies by `memcpy` and its kin, or the program's own `DHAT_AD_HOC_EVENT`s.
        "mode" mode: DhatMode = "heap";
    }

    "Instruction counts" for CACHEGRIND {
        /// Write the profile to this file.
        "cachegrind-out-file" cachegrind_out_file: FilePattern = "cachegrind.out.%p";
        /// With `no`, count nothing until `CACHEGRIND_START_INSTRUMENTATION`.
        "instr-at-start" instr_at_start: bool = "yes";
    }

    "Call graph" for CALLGRIND {
        /// Write the profile to this file. Dumps before the last add `.PART` to the name.
        "callgrind-out-file" callgrind_out_file: FilePattern = "callgrind.out.%p";
        /// Give costs by source line.
        "dump-line" dump_line: bool = "yes";
        /// Give costs by instruction.
        "dump-instr" dump_instr: bool = "no";
        /// Write each name once, and its number after that.
        "compress-strings" compress_strings: bool = "yes";
        /// Write a position as its distance from the one before.
        "compress-pos" compress_pos: bool = "yes";
        /// Put all dumps into one file.
        "combine-dumps" combine_dumps: bool = "no";
        /// Dump whenever a thread has run this many more basic blocks. 0 is never.
        "dump-every-bb" dump_every_bb: u64 = "0";
        /// Dump on entering a function. Here and below, `*` and `?` are wildcards, and the option may be repeated.
        "dump-before" dump_before: Vec<String> = "";
        /// Forget the costs so far on entering a function.
        "zero-before" zero_before: Vec<String> = "";
        /// Dump on leaving a function.
        "dump-after" dump_after: Vec<String> = "";
        /// With `no`, follow nothing until `CALLGRIND_START_INSTRUMENTATION`.
        "instr-atstart" instr_atstart: bool = "yes";
        /// Whether a thread's costs count from its start.
        "collect-atstart" collect_atstart: bool = "yes";
        /// Turn counting on or off on entering and on leaving a function. Implies `--collect-atstart=no`.
        "toggle-collect" toggle_collect: Vec<String> = "", then |o| o.collect_atstart = false;
        /// Count the jumps within functions.
        "collect-jumps" collect_jumps: bool = "no";
        /// Count atomic instructions, as `Ge`.
        "collect-bus" collect_bus: bool = "no";
        /// Count system calls and their time in this unit; with `nsec`, their processor time too.
        "collect-systime" collect_systime: SystemTime = "no";
        /// Write a file for each thread, with `-NN` added to the name.
        "separate-threads" separate_threads: bool = "no";
        /// Tell a function's calls apart by this many callers.
        "separate-callers" separate_callers: u32 = "0", in 0..=500;
        /// The same for one function. Valgrind's spelling, `--separate-callersN=FUNCTION`, works too.
        "separate-callers-of" separate_callers_of: Vec<Depth> = "";
        /// Tell this many levels of a recursion apart.
        "separate-recs" separate_recs: u32 = "2", in 1..=100000;
        /// The same for one function; also `--separate-recsN=FUNCTION`.
        "separate-recs-of" separate_recs_of: Vec<Depth> = "";
        /// Count the stubs that lead into shared libraries as part of their callers.
        "skip-plt" skip_plt: bool = "yes";
        /// Simulate a prefetcher that follows walks through memory into the last level. Implies `--cache-sim=yes`.
        "simulate-hwpref" simulate_hwpref: bool = "no", then |o| o.cache_sim |= o.simulate_hwpref;
        /// Count the last level's misses that must first write a changed line back, as `ILdmr`, `DLdmr` and `DLdmw`.
        /// Implies `--cache-sim=yes`.
        "simulate-wb" simulate_wb: bool = "no", then |o| o.cache_sim |= o.simulate_wb;
        /// Charge the code that loads a line for how seldom it is then accessed (`AcCost1`, `AcCost2`) and for its
        /// unused bytes (`SpLoss1`, `SpLoss2`). Implies `--cache-sim=yes`.
        "cacheuse" cacheuse: bool = "no", then |o| o.cache_sim |= o.cacheuse;
        /// Count a function as part of its callers.
        "fn-skip" fn_skip: Vec<String> = "";
    }

    "Simulation" for CACHE_SIMULATORS {
        /// Simulate the caches.
        "cache-sim" cache_sim: bool = "no";
        /// Simulate branch prediction.
        "branch-sim" branch_sim: bool = "no";
        /// The first-level instruction cache. The three defaults are the same on every machine.
        "I1" i1: CacheShape = "32768,8,64";
        /// The first-level data cache.
        "D1" d1: CacheShape = "32768,8,64";
        /// The last-level cache.
        "LL" ll: CacheShape = "8388608,16,64";
    }

    "Basic-block vectors" for BBV {
        /// Write the vectors to this file. Each thread but the first adds `.NUMBER` to the name.
        "bb-out-file" bb_out_file: FilePattern = "bb.out.%p";
        /// Write each block's address and function to this file.
        "pc-out-file" pc_out_file: FilePattern = "pc.out.%p";
        /// The instructions in one interval.
        "interval-size" interval_size: u64 = "100000000", in 1..=0x1000_0000_0000_0000;
        /// Only count instructions, and write no file.
        "instr-count-only" instr_count_only: bool = "no";
    }

    "Thread checks" for THREAD_CHECKERS {
        /// Take a lone load or store of a word for atomic where nothing can tell, and say so beside the verdict. It is
        /// off under the name `valgrind`.
        "trust-plain-moves" trust_plain_moves: bool = "yes";
        /// Count `free` as a write of the whole block. It is off under the name `valgrind`.
        "free-is-write" free_is_write: bool = "yes";
        /// Report only the first race on each byte.
        "first-race-only" first_race_only: bool = "no";
        /// What a race shows of the earlier access: nothing, its instruction, or its stack.
        "history-level" history_level: HistoryLevel = "full";
        /// The most frames of that stack. It is 8 under the name `valgrind`.
        "history-backtrace-size" history_backtrace_size: usize = "40", in 2..=500;
    }

    "Helgrind" for HELGRIND {
        /// Report locks that are taken in orders that could deadlock.
        "track-lockorders" track_lockorders: bool = "yes";
        /// Report races on stacks.
        "check-stack-refs" check_stack_refs: bool = "yes";
        /// Report a signal to a condition from a thread that does not hold the waiters' mutex.
        "check-cond-signal-mutex" check_cond_signal_mutex: bool = "no";
        /// Warn of a lock that is set up again without being destroyed; with `all`, also of those that are left at exit.
        "track-destroy" track_destroy: TrackDestroy = "no";
        /// Count races with the same stack as different errors if their addresses differ.
        "cmp-race-err-addrs" cmp_race_err_addrs: bool = "no";
    }

    "DRD" for DRD {
        /// Report races on stacks. It is off under the name `valgrind`.
        "check-stack-var" check_stack_var: bool = "yes";
        /// Report a mutex or a write lock that is held for more than this many milliseconds.
        "exclusive-threshold" exclusive_threshold: Option<u64> = "";
        /// The same for a read lock.
        "shared-threshold" shared_threshold: Option<u64> = "";
        /// Report a signal to a condition from a thread that does not hold the waiters' mutex. It is on under the name
        /// `valgrind`.
        "report-signal-unlocked" report_signal_unlocked: bool = "no";
        /// Show the earlier access of a race.
        "show-confl-seg" show_confl_seg: bool = "yes";
        /// Show each call on a mutex or a spin lock as it returns: the thread, the function, the object and the result.
        "trace-mutex" trace_mutex: bool = "no";
        /// The same for read-write locks.
        "trace-rwlock" trace_rwlock: bool = "no";
        /// The same for conditions.
        "trace-cond" trace_cond: bool = "no";
        /// The same for barriers.
        "trace-barrier" trace_barrier: bool = "no";
        /// The same for semaphores.
        "trace-semaphore" trace_semaphore: bool = "no";
        /// The same for the calls that create, join and detach threads.
        "trace-fork-join" trace_fork_join: bool = "no";
    }

    "Memory checks" for HEAP_CHECKERS {
        /// Search for leaks at exit. `summary` only counts them, and is the default under the name `valgrind`.
        "leak-check" leak_check: LeakCheck = "full";
        /// How much of two stacks must agree for their leaks to be one: two frames, four, or all.
        "leak-resolution" leak_resolution: LeakResolution = "high";
        /// The leaks to show.
        "show-leak-kinds" show_leak_kinds: Set<LeakKind> = "definite,possible";
        /// The leaks that count as errors. Under the name `valgrind`, `possible` ones do too.
        "errors-for-leak-kinds" errors_for_leak_kinds: Set<LeakKind> = "definite";
        /// The pointers into the middle of a block that keep it reachable. Under the name `valgrind`, `header`
        /// and `tag` are left out.
        "leak-check-heuristics" leak_check_heuristics: Set<LeakHeuristic> = "all";
        /// `yes` is `--show-leak-kinds=all`; `no` takes `reachable` and `indirect` out of that list.
        "show-reachable" show_reachable: bool = "no", then apply_show_reachable;
        /// Put `possible` into `--show-leak-kinds`, or take it out.
        "show-possibly-lost" show_possibly_lost: bool = "yes",
            then |o| o.show_leak_kinds.set(LeakKind::Possible, o.show_possibly_lost);
        /// Report uses of undefined values (Memcheck).
        "undef-value-errors" undef_value_errors: bool = "yes";
        /// Check the bounds and lifetimes of locals and globals, in code compiled with `-g -O0` (Memcheck). It is off
        /// under the name `valgrind`, and always on with `--tool=sgcheck`.
        "check-variables" check_variables: bool = "yes";
        /// Say where each undefined value came from (Memcheck).
        "track-origins" track_origins: bool = "no";
        /// Say where the last pointer to each leaked block was lost (Memcheck).
        "track-leaks" track_leaks: bool = "no";
        /// Allow an aligned load that is only partly addressable; the other bytes are undefined.
        "partial-loads-ok" partial_loads_ok: bool = "yes";
        /// Report a block released by the wrong one of `free`, `delete` and `delete[]`.
        "show-mismatched-frees" show_mismatched_frees: bool = "yes";
        /// Report `realloc` to a size of 0 and an aligned block of no bytes, which C libraries treat differently. It is
        /// on under the name `valgrind`.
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
            self.errors_for_leak_kinds.set(LeakKind::Possible, true);
            self.leak_check_heuristics.set(LeakHeuristic::Header, false);
            self.leak_check_heuristics.set(LeakHeuristic::Tag, false);
            self.detailed_freq = 10;
            self.show_realloc_size_zero = true;
            (self.check_stack_var, self.report_signal_unlocked) = (false, true);
            (self.check_variables, self.free_is_write) = (false, false);
            (self.trust_plain_moves, self.history_backtrace_size) = (false, 8);
        }
    }

    /// Sets the defaults that depend on other options, and refuses combinations that cannot work.
    pub(crate) fn settle(&mut self, was_given: impl Fn(&str) -> bool) -> Result<(), &'static str> {
        if !was_given("count-library-frames") {
            self.count_library_frames = was_given("num-callers") || self.personality == Personality::Valgrind;
        }
        let log_is_redirected = self.log_file.is_some() || self.log_fd.is_some() || self.log_socket.is_some();
        if !was_given("report-style") && (log_is_redirected || self.personality == Personality::Valgrind) {
            self.report_style = ReportStyle::Classic;
        }
        if !was_given("trace-children") && (self.personality == Personality::Valgrind || !self.tool.checks()) {
            self.trace_children = TraceChildren::No;
        }
        if self.track_leaks && !was_given("leak-check") {
            self.leak_check = LeakCheck::Full;
        }
        // The XML protocol has no place for a summary alone.
        if self.xml && self.leak_check == LeakCheck::Summary {
            self.leak_check = LeakCheck::Full;
        }
        self.count_library_frames |= self.merge_recursive_frames > 0;
        if self.xtree_leak {
            (self.leak_check, self.show_leak_kinds) = (LeakCheck::Full, Set::all());
        }
        let is_contradicted = self.tool != Tool::Memcheck && self.check_variables != (self.tool == Tool::Sgcheck);
        let keeps_blocks = HEAP_CHECKERS.contains(&self.tool)
            || matches!(self.tool, Tool::Helgrind | Tool::Drd)
            || self.tool == Tool::Massif && self.heap && !self.pages_as_heap;
        if self.help || self.version {
            Ok(())
        } else if self.xml && self.xml_file.is_none() && self.xml_fd.is_none() && self.xml_socket.is_none() {
            Err("--xml=yes needs a place to write: add --xml-file, --xml-fd or --xml-socket")
        } else if self.exit_on_first_error && self.error_exitcode == 0 {
            Err("--exit-on-first-error=yes needs a status to exit with: add --error-exitcode=1")
        } else if self.xtree_leak && !HEAP_CHECKERS.contains(&self.tool) {
            Err("--xtree-leak goes with --tool=memcheck, which searches for leaks")
        } else if self.xtree_memory != MemoryTree::None && !keeps_blocks {
            Err("--xtree-memory goes with --tool=memcheck, helgrind or drd, or with massif unless it measures pages")
        } else if self.modify_fds != ModifyFds::No && self.track_fds == TrackFds::No {
            Err("--modify-fds helps --track-fds to see a closed descriptor in use: add --track-fds=yes")
        } else if self.pages_as_heap && self.stacks {
            Err("--pages-as-heap=yes counts the stacks' pages already: drop --stacks=yes")
        } else if is_contradicted && was_given("check-variables") {
            Err(
                "--check-variables goes with --tool=memcheck: sgcheck always checks variables, and addrcheck never does",
            )
        } else if self.vgdb == Vgdb::No && self.gdb {
            Err("--gdb needs the debugger stub, which --vgdb=no turns off: drop one of them")
        } else if self.track_leaks && (!self.undef_value_errors || self.tool == Tool::Addrcheck) {
            Err("--track-leaks=yes must tell pointers from stale bytes: use Memcheck, with --undef-value-errors=yes")
        } else if self.show_owners && (self.pages_as_heap || !self.heap) {
            Err("--show-owners=yes needs the heap's blocks: drop --pages-as-heap=yes or --heap=no")
        } else if self.track_origins && !self.undef_value_errors {
            Err("--track-origins=yes has nothing to track with --undef-value-errors=no: drop one of them")
        } else {
            Ok(())
        }
    }
}
