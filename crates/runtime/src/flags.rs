//! `ASAN_OPTIONS`, `LSAN_OPTIONS` and `UBSAN_OPTIONS`.

use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sanitizer {
    Address,
    Leak,
    Undefined,
}

impl Sanitizer {
    pub const ALL: [Self; 3] = [Self::Address, Self::Leak, Self::Undefined];

    pub fn variable(self) -> &'static str {
        ["ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["AddressSanitizer", "LeakSanitizer", "UndefinedBehaviorSanitizer"][self as usize]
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
            pub halt_on_error: [bool; 3],
            pub suppressions: [Option<PathBuf>; 3],
        }

        impl Flags {
            pub fn new() -> Self {
                Self { $($name: $default,)+ halt_on_error: [true, true, false], suppressions: [None, None, None] }
            }

            fn set(&mut self, sanitizer: Sanitizer, name: &str, text: &str) -> Result<bool, &'static str> {
                match name {
                    $(stringify!($name) => self.$name = value(text)?,)+
                    "halt_on_error" => self.halt_on_error[sanitizer as usize] = value(text)?,
                    "suppressions" => self.suppressions[sanitizer as usize] = (!text.is_empty()).then(|| text.into()),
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
    log_exe_name: bool = false,
    print_summary: bool = true,
    detect_leaks: bool = true,
    leak_check_at_exit: bool = true,
    malloc_context_size: u64 = 30,
    quarantine_size_mb: u64 = 64,
    redzone: u64 = 16,
    allocator_may_return_null: bool = false,
    max_allocation_size_mb: u64 = 0,
    alloc_dealloc_mismatch: bool = true,
    new_delete_type_mismatch: bool = true,
    max_malloc_fill_size: u64 = 0,
    malloc_fill_byte: u64 = 0xbe,
    max_free_fill_size: u64 = 0,
    free_fill_byte: u64 = 0x55,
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
}

/// They tune a symbolizer, an unwinder or a layout that Vakt does not have, or say how much of a report to leave out.
const WITHOUT_MEANING: &str = "symbolize external_symbolizer_path allow_addr2line symbolize_inline_frames \
    fast_unwind_on_malloc fast_unwind_on_fatal print_stacktrace print_legend print_suppressions report_error_type \
    print_scariness dump_registers strip_path_prefix dedup_token_length color verify_asan_link_order use_tls \
    intercept_tls_get_addr thread_local_quarantine_size_kb allocator_release_to_os_interval_ms max_uar_stack_size_log \
    disable_coredump unmap_shadow_on_exit";
/// What Vakt does in any case.
const ALWAYS: &str = "verbosity=0 allow_user_segv_handler=1 check_printf=1 replace_str=1 replace_intrin=1 \
    poison_heap=1 use_stacks=1 use_globals=1 use_registers=1 coverage=0 detect_deadlocks=0 help=0";

fn is_moot(name: &str, text: &str) -> bool {
    let setting = format!("{name}={}", bool::parse(text).map_or(2, u8::from));
    WITHOUT_MEANING.split(' ').any(|moot| moot == name) || ALWAYS.split(' ').any(|always| always == setting)
}

fn value<T: Value>(text: &str) -> Result<T, &'static str> {
    T::parse(text).ok_or(T::WANTED)
}

impl Flags {
    /// Reads `name=value` pairs between colons, commas or spaces. Returns the ones that Vakt does not have.
    pub fn read(&mut self, sanitizer: Sanitizer, text: &str) -> Result<Vec<String>, String> {
        let is_separator = |c: char| c == ':' || c == ',' || c == '\u{feff}' || c.is_whitespace();
        let (mut rest, mut unknown) = (text.trim_start_matches(is_separator), Vec::new());
        while !rest.is_empty() {
            let (name, after) = rest.split_at(rest.find(|c| c == '=' || is_separator(c)).unwrap_or(rest.len()));
            let after = after.strip_prefix('=').ok_or_else(|| format!("{name} needs a value, as in {name}=1"))?;
            let (text, after) = match after.chars().next() {
                Some(quote @ ('\'' | '"')) => after[1..].split_once(quote).ok_or("a quote is not closed")?,
                _ => after.split_once(is_separator).unwrap_or((after, "")),
            };
            if !self.set(sanitizer, name, text).map_err(|wanted| format!("{name} takes {wanted}, not {text:?}"))? {
                unknown.push(format!("{name}={text}"));
            }
            rest = after.trim_start_matches(is_separator);
        }
        Ok(unknown)
    }
}
