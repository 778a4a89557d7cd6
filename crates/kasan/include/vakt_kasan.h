/* Address checking for kernels and firmware. The manual is docs/kasan.md.
 * The interface is the same in every mode; the library that is linked decides the mode. */
#ifndef VAKT_KASAN_H
#define VAKT_KASAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For single functions that must not be checked: start-up code, device accesses in inline mode. */
#define VAKT_KASAN_UNCHECKED \
    __attribute__((noinline, no_sanitize("kernel-address"), no_sanitize("kernel-hwaddress")))

/* Bytes of metadata for `blocks` blocks and `stack_bytes` of distinct stacks (about 100 bytes each). */
#define VAKT_KASAN_METADATA_SIZE(blocks, stack_bytes) ((blocks) * (4 * sizeof(void *) + 36) + (stack_bytes))

struct vakt_kasan_task {
    uint32_t id;
    uint32_t cpu;
    const char *name;      /* may stay NULL */
    uintptr_t stack_start; /* the stack in use now; both may stay 0 */
    uintptr_t stack_end;
};

struct vakt_kasan_report {
    const char *kind; /* as in the report's first line, such as "slab-use-after-free" */
    uintptr_t address;
    size_t size; /* 0 for a release, and where the processor does not tell */
    bool write;
};

/* Must outlive every use of the library. The callbacks must not allocate. */
struct vakt_kasan_config {
    /* Required. Writes to the console without taking a lock; called with `lock` held. */
    void (*print)(const char *text, size_t length);
    /* Required. Masks interrupts and takes a spin lock; `unlock` gets what `lock` returned. */
    uintptr_t (*lock)(void);
    void (*unlock)(uintptr_t saved);
    /* Optional on one processor, unless tasks end in functions that never return.
     * Fills in what is known of the running task. */
    void (*task)(struct vakt_kasan_task *task);
    /* Optional. Stores return addresses, innermost first, and returns how many. Without it, each stack is
     * the one call into the library. */
    size_t (*backtrace)(uintptr_t *frames, size_t capacity);
    /* Optional. Called after each report, without the lock. Panic here to stop; return to go on. */
    void (*reported)(const struct vakt_kasan_report *report);
    void *metadata; /* aligned like a pointer; need not be zeroed */
    size_t metadata_size;
    size_t max_blocks;  /* live and quarantined; the quarantine takes at most half */
    size_t max_reports; /* later ones reach `reported` but are not printed; 0 for no limit */
    uint32_t seed;      /* for tags; vary it between boots */
    bool asynchronous;  /* hardware tags only */
};

/* One for each allocator, object cache or pool. Start with `state` zeroed. */
struct vakt_kasan_pool {
    const char *name;
    /* Gives a slot back to the allocator. The last three arguments are those of vakt_kasan_alloc. */
    void (*release)(struct vakt_kasan_pool *pool, void *slot, size_t slot_size, size_t offset);
    size_t quarantine; /* bytes of freed slots to hold back */
    bool instrumented; /* the allocator's own code is checked, so released slots are made accessible */
    size_t state[3];
};

/* Set-up. Each returns NULL, or a sentence that says what is wrong. Call vakt_kasan_init, then add the
 * regions, then run the constructors in .init_array.
 * Add the first region before other processors start. `shadow` is NULL with hardware tags. */
__attribute__((warn_unused_result)) const char *vakt_kasan_init(const struct vakt_kasan_config *config);
__attribute__((warn_unused_result)) const char *vakt_kasan_add_region(void *start, size_t size, void *shadow);
/* On each further processor. Does nothing except with hardware tags. */
void vakt_kasan_init_cpu(void);

/* Allocator hooks. Each of the first three may call pool->release: hold no lock that it takes.
 *
 * vakt_kasan_alloc makes a block of `size` bytes at `slot + offset`, turns the rest of the slot into red
 * zones and returns the pointer to hand out. `slot`, `slot_size` and `offset` are multiples of 8 (16 with
 * tags). If the block cannot be recorded, it says why on the console, releases the slot and returns NULL. */
void *vakt_kasan_alloc(struct vakt_kasan_pool *pool, void *slot, size_t slot_size, size_t offset, size_t size);
/* Reports a bad release and ignores it. Otherwise the slot is released now or after the quarantine. */
void vakt_kasan_free(struct vakt_kasan_pool *pool, void *block);
/* Empties the quarantine. Returns whether it held anything: if so, retry a failed allocation. */
bool vakt_kasan_drain(struct vakt_kasan_pool *pool);
/* Drains a pool and forgets it, before its own memory goes away. */
void vakt_kasan_destroy_pool(struct vakt_kasan_pool *pool);
/* Changes a block's size in place. False if the slot is too small, or the block is not live (a report). */
bool vakt_kasan_resize(struct vakt_kasan_pool *pool, void *block, size_t size);
/* The size that was asked for. 0, and a report, if the block is not live. */
size_t vakt_kasan_size(struct vakt_kasan_pool *pool, const void *block);
/* Remembers this stack for later reports on the block, as when work on it is deferred. */
void vakt_kasan_note(struct vakt_kasan_pool *pool, const void *block);

/* Memory that is no block: free lists, fresh slabs, reused stacks. `start` is aligned like a slot. */
void vakt_kasan_poison(const void *start, size_t size);
void vakt_kasan_unpoison(const void *start, size_t size);
/* For accesses that the compiler does not see: assembly, DMA. False after a report. */
bool vakt_kasan_check_read(const volatile void *start, size_t size);
bool vakt_kasan_check_write(const volatile void *start, size_t size);
/* The plain address, for arithmetic and devices. With tags, accesses through it are not checked. */
void *vakt_kasan_untag(const void *pointer);

/* Tag modes. Pass each synchronous exception here first. If it returns true, write `elr` and `spsr` back
 * and return from the exception. */
struct vakt_kasan_exception {
    uint64_t esr, far, elr, spsr, x0, x1;
};
bool vakt_kasan_exception(struct vakt_kasan_exception *exception);
/* Hardware tags: reports a pending asynchronous fault, and turns checking back on in the calling context
 * (an exception or a report turns it off). Call it on entry to handlers and before switching tasks. */
void vakt_kasan_poll(void);

#ifdef __cplusplus
}
#endif
#endif
