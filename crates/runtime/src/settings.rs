//! All that the user and the program have asked for, read once at the start.

use crate::flags::{Flags, Sanitizer};
use crate::linked::LINKED;
use crate::report::Suppressions;
use crate::{program, sys};
use std::ffi::OsString;
use std::sync::OnceLock;
use vakt_options::{Environment, LeakCheck, Options};
use vakt_report::printable;

/// The options of `vakt` that mean nothing without the engine.
const ENGINE_OPTIONS: &str = "help version trace-children trace-children-skip trace-children-skip-by-arg track-fds \
    main-stacksize max-stackframe show-avx512 code-cache-size perf-map trace-syscalls stats soname-synonyms \
    run-libc-freeres run-cxx-freeres leak-check-heuristics undef-value-errors track-origins partial-loads-ok tool \
    modify-fds xtree-memory xtree-leak";

pub struct Settings {
    pub flags: Flags,
    pub options: Options,
    pub environment: Environment,
    pub command: Vec<OsString>,
    pub suppressions: Suppressions,
    /// `VAKT_OPTIONS` is set, so there may be files to create or to read before anything is found.
    pub has_own_options: bool,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

#[inline(always)]
pub fn settings() -> &'static Settings {
    SETTINGS.get().unwrap_or_else(|| sys::give_up("the runtime was called before it had started"))
}

#[inline(always)]
pub fn flags() -> &'static Flags {
    &settings().flags
}

pub fn read(command: Vec<OsString>, variables: Vec<(OsString, OsString)>) {
    let environment = Environment { directory: std::env::current_dir().unwrap_or_default(), variables, user: 0 };
    let settings = Settings::new(command, environment).unwrap_or_else(|why| sys::give_up(&printable(&why)));
    _ = SETTINGS.set(settings);
}

fn warn(text: String) {
    sys::say(&printable(&format!("warning: {text}")));
}

impl Settings {
    fn new(command: Vec<OsString>, mut environment: Environment) -> Result<Self, String> {
        let mut flags = Flags::new();
        let checks_threads = crate::thread_checks::are_linked();
        if checks_threads {
            (flags.exitcode, flags.quarantine_size_mb, flags.max_malloc_fill_size) = (66, Some(0), 0);
            (flags.alloc_dealloc_mismatch, flags.new_delete_type_mismatch) = (false, false);
        }
        for sanitizer in Sanitizer::in_use() {
            let built_in = program::call_optional(LINKED.default_options[sanitizer as usize], []).unwrap_or(0);
            let given = environment.variable(sanitizer.variable()).unwrap_or_default().to_string_lossy();
            for (place, text) in
                [("the program's default options", &*program::text(built_in)), (sanitizer.variable(), &given)]
            {
                let unknown = flags.read(sanitizer, text).map_err(|why| format!("in {place}: {why}"))?;
                unknown.iter().for_each(|flag| warn(format!("in {place}: {flag} is not supported, and has no effect")));
            }
        }

        if checks_threads && flags.strict_string_checks {
            warn("strict_string_checks=1 has no effect on the thread checks".into());
        }

        // The sanitizers' options give the defaults for Vakt's own.
        let own = environment.variable("VAKT_OPTIONS").unwrap_or_default().to_owned();
        let mut words = OsString::from(format!(
            "--quiet --num-callers={} --freelist-vol={} --redzone-size={} ",
            flags.malloc_context_size.clamp(30, 500),
            flags.quarantine_bytes()?,
            flags.redzone.min(4096),
        ));
        if checks_threads {
            words =
                format!("--quiet --tool=helgrind --num-callers=30 --error-exitcode={} ", flags.exitcode % 256).into();
        }
        let defaults = words.to_string_lossy().split_whitespace().count();
        words.push(&own);
        environment.variables.insert(0, ("VAKT_OPTIONS".into(), words));
        let mut options = Options::for_runtime(&environment).map_err(|error| error.to_string())?;
        if checks_threads {
            options.freelist_vol = flags.quarantine_size_mb.unwrap_or(0).min(1 << 20) << 20;
        }
        for word in options.words.iter().skip(defaults) {
            let word = word.to_string_lossy();
            if ENGINE_OPTIONS.split(' ').any(|name| word[2..].split('=').next() == Some(name)) {
                warn(format!("in VAKT_OPTIONS: {word} has no effect on a program built by vakt-cc"));
            }
        }
        if options.num_callers > 30 {
            flags.malloc_context_size = options.num_callers as u64;
        }
        if let Some(byte) = options.malloc_fill {
            (flags.malloc_fill_byte, flags.max_malloc_fill_size) = (byte.into(), u64::MAX);
        }
        if let Some(byte) = options.free_fill {
            (flags.free_fill_byte, flags.max_free_fill_size) = (byte.into(), u64::MAX);
        }
        flags.detect_leaks &= options.leak_check != LeakCheck::No && LINKED.without_leak_search == 0;
        flags.alloc_dealloc_mismatch &= options.show_mismatched_frees;
        flags.check_initialization_order |= flags.strict_init_order;
        let suppressions = Suppressions::load(&flags)?;
        Ok(Self { flags, options, environment, command, suppressions, has_own_options: !own.is_empty() })
    }
}
