//! The values of options that choose among words.

use crate::value::choices;

choices! {
    /// What runs the program.
    Tool {
        Memcheck = "memcheck",
        Addrcheck = "addrcheck",
        Sgcheck = "sgcheck" | "exp-sgcheck",
        None = "none",
        Massif = "massif",
        Dhat = "dhat" | "exp-dhat",
        Cachegrind = "cachegrind",
        Callgrind = "callgrind",
        Helgrind = "helgrind",
        Drd = "drd",
        Bbv = "bbv" | "exp-bbv",
    }

    /// Whose defaults apply, and whose form `--version` takes.
    Personality { Vakt = "vakt", Valgrind = "valgrind" }

    ReportStyle { Explained = "explained", Classic = "classic" }

    Color { Auto = "auto", Yes = "yes" | "always", No = "no" | "never" }

    ShowErrorList { No = "no", Yes = "yes", All = "all" }

    GenSuppressions { No = "no", Yes = "yes", All = "all" }

    /// `own` follows every program, and checks those that are not the system's.
    TraceChildren { Own = "own", Yes = "yes", No = "no" }

    TrackFds { No = "no", Yes = "yes", All = "all", Bad = "bad" }

    ModifyFds { No = "no", Yes = "yes", High = "high" }

    TrackDestroy { No = "no", Yes = "yes", All = "all" }

    MemoryTree { None = "none", Allocations = "allocs", Full = "full" }

    TimeUnit { Instructions = "i", Milliseconds = "ms", Bytes = "B" }

    DhatMode { Heap = "heap", Copy = "copy", AdHoc = "ad-hoc" }

    SystemTime { No = "no", Milliseconds = "msec" | "yes", Microseconds = "usec", Nanoseconds = "nsec" }
    Vgdb { No = "no", Yes = "yes" | "full" }

    /// When to wait for a debugger. `abexit` is an end by a signal or with a status other than 0.
    StopAt { Startup = "startup", Exit = "exit", AbnormalExit = "abexit" }

    HistoryLevel { None = "none", Approximate = "approx", Full = "full" }

    LeakCheck { No = "no", Summary = "summary", Full = "full" | "yes" }

    LeakResolution { Low = "low", Med = "med", High = "high" }

    LeakKind { Definite = "definite", Indirect = "indirect", Possible = "possible", Reachable = "reachable" }

    /// A way in which a pointer into the middle of a block can still own it.
    LeakHeuristic {
        StdString = "stdstring",
        Length64 = "length64",
        NewArray = "newarray",
        MultipleInheritance = "multipleinheritance",
        Header = "header",
        Tag = "tag",
    }
}

impl Tool {
    /// Whether it ends with a verdict, as a profiler does not.
    pub fn checks(self) -> bool {
        matches!(self, Self::Memcheck | Self::Addrcheck | Self::Sgcheck | Self::Helgrind | Self::Drd)
    }
}
