/* A small kernel for one processor: pages, slabs, preemptive tasks and a timer. */
#pragma once
#include "vakt_kasan.h"
#ifdef PLAIN
#include "plain.h"
#endif

/* Memory, from RAM_START on: the image, the heap, a second bank, and far behind them the shadow. */
#define MIB (1ul << 20)
#define PAGE_SIZE 4096ul
#define HEAP_START (RAM_START + 8 * MIB)
#define HEAP_SIZE (8 * MIB)
#define BANK_START (RAM_START + 20 * MIB)
#define BANK_SIZE MIB

#define TICK_MICROSECONDS 100
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* arch/ */
void arch_init(void);
void arch_start_timer(void);
void arch_put_char(char c);
_Noreturn void arch_power_off(void);
uintptr_t arch_mask_interrupts(void);
void arch_restore_interrupts(uintptr_t saved);
void arch_allow_interrupts(void);
/* Under `qemu -icount shift=0`, each instruction takes one. */
uint32_t arch_nanoseconds(void);
/* Lays out a stack so that arch_switch to it enters task_start. */
uintptr_t arch_new_stack(uintptr_t end);
void arch_switch(uintptr_t *save_stack_pointer, uintptr_t stack_pointer);
/* Reads the frame record at `frame`, and returns the caller's. */
uintptr_t arch_unwind(uintptr_t frame, uintptr_t *return_address);

/* console.c; the formats are %s, %u and %x, the last for a uintptr_t */
void print(const char *format, ...);
_Noreturn void panic(const char *why);

/* checker.c */
void checker_start(void);
void checker_add_region(uintptr_t start, size_t size);

/* pages.c */
void pages_init(void);
void *alloc_pages(size_t count);
void free_pages(void *pages);
void *alloc_large(size_t size);
extern struct vakt_kasan_pool large_pool;

/* slab.c */
struct cache;
void slab_init(void);
struct cache *cache_create(const char *name, size_t size);
void cache_destroy(struct cache *cache);
void *cache_alloc(struct cache *cache);
void cache_free(struct cache *cache, void *object);
void *kmalloc(size_t size);
void *krealloc(void *block, size_t size);
size_t ksize(const void *block);
void kfree(void *block);
struct vakt_kasan_pool *pool_of(const void *block);

/* tasks.c */
struct task {
    const char *name;
    uint32_t id;
    uintptr_t stack_start, stack_end, stack_pointer;
    void (*function)(void *);
    void *argument;
    volatile bool running;
};
extern struct task *current;
extern volatile unsigned ticks;
/* Called in each timer interrupt. */
extern void (*volatile on_tick)(void);
struct task *task_create(const char *name, void (*function)(void *), void *argument);
void task_join(struct task *task);
_Noreturn void task_start(void);
_Noreturn void task_exit(void);
void timer_interrupt(void);

/* cases/ and workload.c */
void run_cases(void);
void count_report(const struct vakt_kasan_report *report);
void run_workload(void);

/* From libvakt_kasan.a, which checks them, or from plain.c. */
void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int value, size_t size);
int memcmp(const void *left, const void *right, size_t size);
void *memchr(const void *start, int value, size_t size);
size_t strlen(const char *text);
size_t strnlen(const char *text, size_t limit);
char *strchr(const char *text, int value);
char *strrchr(const char *text, int value);
int strcmp(const char *left, const char *right);
int strncmp(const char *left, const char *right, size_t limit);
char *strcpy(char *to, const char *from);
char *strncpy(char *to, const char *from, size_t size);
char *strcat(char *to, const char *from);
char *strncat(char *to, const char *from, size_t limit);
