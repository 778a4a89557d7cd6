/* Linked before all of the program's own objects.
 *
 * It starts the runtime before any constructor, and tells it what the program defines. It also puts a guard zone
 * before the first global of each section: compilers only put them after globals. */

    .macro guard section:vararg
    .pushsection \section
    .balign 64
1:  .zero 256
    .popsection
    .quad 1b, 1b + 256
    .endm

    .macro optional names:vararg
    .irp name, \names
    .weak \name
    .quad \name
    .endr
    .endm

/* The fields of `Linked`, in crates/runtime/src/linked.rs. */
    .section .data.rel.ro.vakt, "aw"
    .balign 8
    .globl __vakt_program
    .hidden __vakt_program
__vakt_program:
    guard .rodata, "a"
    guard .data.rel.ro, "aw"
    guard .data, "aw"
    guard .bss, "aw", %nobits
    optional __vakt_without_leak_search, __vakt_start_thread_checks
    optional __asan_default_options, __lsan_default_options, __ubsan_default_options, __tsan_default_options
    optional __asan_default_suppressions, __lsan_default_suppressions, __ubsan_default_suppressions, __tsan_default_suppressions
    optional __lsan_is_turned_off
    optional __asan_on_error, __ubsan_on_report, __sanitizer_report_error_summary
    optional __tsan_on_report, __tsan_on_initialize, __tsan_on_finalize
    optional __sanitizer_malloc_hook, __sanitizer_free_hook, __sanitizer_ignore_free_hook
    optional __sanitizer_weak_hook_memcmp, __sanitizer_weak_hook_memmem
    optional __sanitizer_weak_hook_strcmp, __sanitizer_weak_hook_strncmp
    optional __sanitizer_weak_hook_strcasecmp, __sanitizer_weak_hook_strncasecmp
    optional __sanitizer_weak_hook_strstr, __sanitizer_weak_hook_strcasestr
    optional _Znwm, _Znam, _ZnwmSt11align_val_t, _ZnamSt11align_val_t
    optional _ZdlPv, _ZdaPv, _ZdlPvSt11align_val_t, _ZdaPvSt11align_val_t

    .section .preinit_array, "aw"
    .balign 8
    .quad __vakt_start

    .section .note.GNU-stack, "", %progbits
