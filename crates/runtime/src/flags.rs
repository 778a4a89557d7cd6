//! `ASAN_OPTIONS`, `LSAN_OPTIONS`, `UBSAN_OPTIONS` and `TSAN_OPTIONS`.

use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sanitizer {
    Address,
    Leak,
    Undefined,
    Thread,
}

impl Sanitizer {
    /// Those whose options the program reads.
    pub fn in_use() -> impl Iterator<Item = Self> {
        let (usual, with_threads) =
            (&[Self::Address, Self::Leak, Self::Undefined][..], &[Self::Undefined, Self::Thread][..]);
        (if crate::thread_checks::are_linked() { with_threads } else { usual }).iter().copied()
    }

    pub fn variable(self) -> &'static str {
        ["ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["AddressSanitizer", "LeakSanitizer", "UndefinedBehaviorSanitizer", "ThreadSanitizer"][self as usize]
    }
}

trait Value: Sized {
    const WANTED: &str;
    fn parse(text: &str) -> Option<Self>;
}

impl Value for bool {
    const WANTED: &str = "0 or 1";
    fn parse(text: &str) -> Option<Self> {
        match text {
            "0" | "no" | "false" => Some(false),
            "1" | "2" | "yes" | "true" => Some(true),
            _ => None,
        }
    }
}

/// For an option of which it matters whether it was given.
impl<T: Value> Value for Option<T> {
    const WANTED: &str = T::WANTED;
    fn parse(text: &str) -> Option<Self> {
        T::parse(text).map(Some)
    }
}

impl Value for u64 {
    const WANTED: &str = "a number";
    fn parse(text: &str) -> Option<Self> {
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| Self::from_str_radix(digits, 16)).ok()
    }
}

impl Value for String {
    const WANTED: &str = "text";
    fn parse(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}

macro_rules! flags {
    ($($name:ident: $type:ty = $default:expr,)+) => {
        /// Each field has the name and meaning of the sanitizers' option.
        pub struct Flags {
            $(pub $name: $type,)+
            /// These two are set for each [`Sanitizer`] apart.
            pub halt_on_error: [bool; 4],
            pub suppressions: [Option<PathBuf>; 4],
            /// The options of [`FUNCTION_SWITCHES`] that are 0.
            switched_off: Vec<String>,
        }

        impl Flags {
            pub(crate) fn new() -> Self {
                let (halt_on_error, suppressions) = ([true, true, false, false], [const { None }; 4]);
                Self { $($name: $default,)+ halt_on_error, suppressions, switched_off: Vec::new() }
            }

            fn set(&mut self, sanitizer: Sanitizer, name: &str, text: &str) -> Result<bool, &'static str> {
                match name {
                    $(stringify!($name) => self.$name = value(text)?,)+
                    "halt_on_error" => self.halt_on_error[sanitizer as usize] = value(text)?,
                    "suppressions" => self.suppressions[sanitizer as usize] = (!text.is_empty()).then(|| text.into()),
                    _ if FUNCTION_SWITCHES.iter().any(|row| row.0 == name) => {
                        self.switched_off.retain(|option| option != name);
                        self.switched_off.extend((!value::<bool>(text)?).then(|| name.to_owned()));
                    }
                    _ => return Ok(is_moot(name, text)),
                }
                Ok(true)
            }
        }
    };
}

flags! {
    exitcode: u64 = 1,
    abort_on_error: bool = false,
    log_path: String = String::new(),
    sleep_after_init: u64 = 0,
    sleep_before_dying: u64 = 0,
    log_suffix: String = String::new(),
    log_exe_name: bool = false,
    print_summary: bool = true,
    detect_leaks: bool = true,
    leak_check_at_exit: bool = true,
    use_globals: bool = true,
    use_stacks: bool = true,
    use_registers: bool = true,
    use_tls: bool = true,
    use_root_regions: bool = true,
    use_ld_allocations: bool = true,
    use_unaligned: bool = false,
    use_poisoned: Option<bool> = None,
    coverage: bool = false,
    coverage_dir: String = ".".into(),
    malloc_context_size: u64 = 30,
    quarantine_size_mb: Option<u64> = None,
    quarantine_size: Option<u64> = None,
    redzone: u64 = 16,
    allocator_may_return_null: bool = false,
    max_allocation_size_mb: u64 = 0,
    mmap_limit_mb: u64 = 0,
    hard_rss_limit_mb: u64 = 0,
    allocator_frees_and_returns_null_on_realloc_zero: bool = true,
    check_malloc_usable_size: bool = true,
    alloc_dealloc_mismatch: bool = true,
    new_delete_type_mismatch: bool = true,
    max_malloc_fill_size: u64 = 4 << 10,
    malloc_fill_byte: u64 = 0xbe,
    max_free_fill_size: u64 = 0,
    free_fill_byte: u64 = 0x55,
    poison_heap: bool = true,
    poison_partial: bool = true,
    poison_array_cookie: bool = true,
    report_globals: bool = true,
    protect_shadow_gap: bool = true,
    check_printf: bool = true,
    detect_stack_use_after_return: bool = true,
    detect_container_overflow: bool = true,
    check_initialization_order: bool = false,
    strict_init_order: bool = false,
    detect_odr_violation: u64 = 1,
    detect_invalid_pointer_pairs: u64 = 0,
    strict_string_checks: bool = false,
    strict_memcmp: bool = true,
    allow_user_poisoning: bool = true,
    silence_unsigned_overflow: bool = false,
    handle_segv: bool = true,
    handle_sigbus: bool = true,
    handle_sigfpe: bool = true,
    handle_sigill: bool = false,
    handle_sigtrap: bool = false,
    handle_abort: bool = false,
    use_sigaltstack: bool = true,
    report_bugs: bool = true,
    report_atomic_races: bool = true,
    report_thread_leaks: bool = true,
    report_mutex_bugs: bool = true,
    report_destroy_locked: bool = true,
    report_signal_unsafe: bool = true,
    atexit_sleep_ms: u64 = 1000,
    detect_deadlocks: bool = true,
    force_seq_cst_atomics: bool = false,
}

/// The options that switch off the checks of some library functions, and those functions.
const FUNCTION_SWITCHES: [(&str, &str); 15] = [
    ("replace_intrin", "memcpy mempcpy memmove memset bcopy bzero"),
    ("intercept_intrin", "memcpy mempcpy memmove memset bcopy bzero"),
    ("replace_str", "strcpy stpcpy strncpy stpncpy strcat strncat strdup strtol strtoll atoi atol atoll"),
    ("intercept_memcmp", "memcmp bcmp memcmpeq"),
    ("intercept_memmem", "memmem"),
    ("intercept_strchr", "strchr strchrnul strrchr index rindex"),
    ("intercept_strcmp", "strcmp strncmp"),
    ("intercept_strlen", "strlen strnlen"),
    ("intercept_strndup", "strndup"),
    ("intercept_strpbrk", "strpbrk"),
    ("intercept_strspn", "strspn strcspn"),
    ("intercept_strstr", "strstr strcasestr"),
    ("intercept_strtok", "strtok"),
    ("intercept_stat", "stat stat64 lstat lstat64"),
    ("intercept_send", "send sendto sendmsg sendmmsg"),
];

/// They tune a symbolizer, an unwinder or a layout that Vakt does not have, or say how much of a report to leave out.
const WITHOUT_MEANING: &str = "symbolize external_symbolizer_path allow_addr2line symbolize_inline_frames \
    fast_unwind_on_malloc fast_unwind_on_fatal print_stacktrace print_legend print_suppressions report_error_type \
    print_scariness dump_registers strip_path_prefix dedup_token_length color verify_asan_link_order \
    intercept_tls_get_addr thread_local_quarantine_size_kb allocator_release_to_os_interval_ms max_uar_stack_size_log \
    min_uar_stack_size_log uar_noreserve max_redzone no_huge_pages_for_shadow clear_shadow_mmap_threshold \
    disable_coredump unmap_shadow_on_exit fast_unwind_on_check print_full_thread_history print_module_map \
    dump_instruction_bytes symbolize_vs_style compress_stack_depot history_size second_deadlock_stack \
    flush_memory_ms flush_symbolizer_ms";
/// What Vakt does in any case.
const ALWAYS: &str = "verbosity=0 allow_user_segv_handler=1 help=0 debug=0 \
    suppress_equal_pcs=1 use_madv_dontdump=1 demangle=1 free_size_mismatch=0 detect_invalid_join=0 \
    start_deactivated=0 report_objects=0 print_stats=0 atexit=0 max_leaks=0 log_to_syslog=0 \
    io_sync=1 die_after_fork=0 suppress_equal_stacks=1 \
    suppress_equal_addresses=0 ignore_noninstrumented_modules=0 ignore_interceptors_accesses=0 enable_annotations=1";
/// Files of options may name each other this deep.
const MOST_INCLUDES: u32 = 16;

fn is_moot(name: &str, text: &str) -> bool {
    let setting = format!("{name}={}", bool::parse(text).map_or(2, u8::from));
    WITHOUT_MEANING.split(' ').any(|moot| moot == name) || ALWAYS.split(' ').any(|always| always == setting)
}

fn value<T: Value>(text: &str) -> Result<T, &'static str> {
    T::parse(text).ok_or(T::WANTED)
}

impl Flags {
    pub fn quarantine_bytes(&self) -> Result<u64, &'static str> {
        const MOST_MEGABYTES: u64 = 1 << 20;
        match (self.quarantine_size, self.quarantine_size_mb) {
            (Some(_), Some(_)) => Err("give quarantine_size or quarantine_size_mb, not both"),
            (Some(bytes), None) => Ok(bytes.min(MOST_MEGABYTES << 20)),
            (None, megabytes) => Ok(megabytes.unwrap_or(64).min(MOST_MEGABYTES) << 20),
        }
    }

    pub fn unchecked_functions(&self) -> impl Iterator<Item = &'static str> {
        let rows = FUNCTION_SWITCHES.iter().filter(|row| self.switched_off.iter().any(|option| option == row.0));
        rows.flat_map(|row| row.1.split(' '))
    }

    /// Reads `name=value` pairs between colons, commas or spaces. Returns the ones that Vakt does not have.
    pub fn read(&mut self, sanitizer: Sanitizer, text: &str) -> Result<Vec<String>, String> {
        self.read_within(sanitizer, text, 0)
    }

    fn include(
        &mut self,
        sanitizer: Sanitizer,
        name: &str,
        depth: u32,
    ) -> std::io::Result<Result<Vec<String>, String>> {
        if depth == MOST_INCLUDES {
            return Ok(Err(format!("files of options are nested more than {MOST_INCLUDES} deep")));
        }
        let program = std::env::current_exe().unwrap_or_default();
        let path = name.replace("%b", &program.file_name().unwrap_or_default().to_string_lossy());
        let file = std::fs::File::open(path.replace("%p", &std::process::id().to_string()))?;
        Ok(self.read_within(sanitizer, &vakt_report::read_text(file, 1 << 20)?, depth + 1))
    }

    fn read_within(&mut self, sanitizer: Sanitizer, text: &str, depth: u32) -> Result<Vec<String>, String> {
        let is_separator = |c: char| c == ':' || c == ',' || c == '\u{feff}' || c.is_whitespace();
        let (mut rest, mut unknown) = (text.trim_start_matches(is_separator), Vec::new());
        while !rest.is_empty() {
            let (name, after) = rest.split_at(rest.find(|c| c == '=' || is_separator(c)).unwrap_or(rest.len()));
            let after = after.strip_prefix('=').ok_or_else(|| format!("{name} needs a value, as in {name}=1"))?;
            let (text, after) = match after.chars().next() {
                Some(quote @ ('\'' | '"')) => after[1..].split_once(quote).ok_or("a quote is not closed")?,
                _ => after.split_once(is_separator).unwrap_or((after, "")),
            };
            if name == "include" || name == "include_if_exists" {
                match self.include(sanitizer, text, depth) {
                    Ok(outcome) => unknown.extend(outcome?),
                    Err(error) if name != "include" && error.kind() == std::io::ErrorKind::NotFound => {}
                    Err(error) => return Err(format!("cannot read options from {text}: {error}")),
                }
            } else if !self
                .set(sanitizer, name, text)
                .map_err(|wanted| format!("{name} takes {wanted}, not {text:?}"))?
            {
                unknown.push(format!("{name}={text}"));
            }
            rest = after.trim_start_matches(is_separator);
        }
        Ok(unknown)
    }
}
