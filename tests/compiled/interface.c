// Uses the functions of the sanitizers' headers. It goes on after each address error, and must exit with 0.
#include <assert.h>
#include <pthread.h>
#include <sanitizer/allocator_interface.h>
#include <sanitizer/asan_interface.h>
#include <sanitizer/coverage_interface.h>
#include <sanitizer/linux_syscall_hooks.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Not every compiler's headers have these yet.
void __sanitizer_purge_allocator(void);
void __asan_suppress_fake_stack(void), __asan_unsuppress_fake_stack(void);
int __asan_get_report_src_address(const void **, size_t *), __asan_get_report_dealloc_address(const void **, size_t *);

int counter = 1;
static void *volatile spared;
static char *volatile block;

const char *__asan_default_options(void) { return "halt_on_error=0"; }
int __sanitizer_ignore_free_hook(const volatile void *start) { return start == spared; }
static void *count(void *result) { return *(size_t *)result = __sanitizer_get_current_allocated_bytes(), NULL; }

__attribute__((noinline)) static void adopt(void *start) { assert(__asan_update_allocation_context(start)); }

__attribute__((noinline)) static int has_fake_frame(void) {
    char local[8];
    return __asan_addr_is_in_fake_stack(__asan_get_current_fake_stack(), local, NULL, NULL) != NULL;
}

int main(void) {
    char text[200];
    const void *address;
    size_t size, before = __sanitizer_get_current_allocated_bytes();
    pthread_t thread;
    block = malloc(5000);
    pthread_create(&thread, NULL, count, &size), pthread_join(thread, NULL);
    assert(size >= before + 5000 && __sanitizer_get_heap_size() >= size + __sanitizer_get_free_bytes() - 5000);

    void *trace[2];
    adopt(block);
    assert(__asan_get_alloc_stack(block, trace, 2, NULL) == 2);
    __sanitizer_symbolize_pc(trace[1], "%f", text, sizeof text), assert(!strcmp(text, "adopt"));
    __sanitizer_symbolize_global(&counter, "%g", text, sizeof text), assert(!strcmp(text, "counter"));
    __sanitizer_print_memory_profile(100, 1);

    assert(has_fake_frame());
    __asan_suppress_fake_stack(), assert(!has_fake_frame());
    __asan_unsuppress_fake_stack(), assert(has_fake_frame());

    free(spared = block), assert(__sanitizer_get_ownership(block));
    spared = NULL, free(block);
    assert(!__asan_report_present());
    __sanitizer_syscall_pre_write(1, block, 3);
    assert(__asan_get_report_src_address(&address, &size) && address == block && size == 3 && __asan_get_report_sp());
    free(block);
    assert(__asan_get_report_dealloc_address(&address, &size) && address == block && size == 5000);

    char *freed = block;
    __sanitizer_purge_allocator();
    int tries = 0;
    while (tries++ < 1000 && (block = malloc(5000)) != freed) free(block);
    assert(block == freed), free(block);

    __sanitizer_report_error_summary("a hook that nobody has defined");
    __sanitizer_set_report_path("reports"), assert(strstr(__sanitizer_get_report_path(), "reports."));
    __sanitizer_cov_dump();
}
