/* The port: all that the checker needs from this kernel, apart from the hooks in its allocators. */
#include "kernel.h"

#define MAX_BLOCKS 8192

static uintptr_t metadata[VAKT_KASAN_METADATA_SIZE(MAX_BLOCKS, 64 * 1024) / sizeof(uintptr_t)];

static void write_console(const char *text, size_t length)
{
    while (length--)
        arch_put_char(*text++);
}

static void describe_task(struct vakt_kasan_task *task)
{
    task->id = current->id;
    task->name = current->name;
    task->stack_start = current->stack_start;
    task->stack_end = current->stack_end;
}

#ifndef NO_STACKS
static size_t backtrace(uintptr_t *frames, size_t capacity)
{
    uintptr_t frame = (uintptr_t)vakt_kasan_untag(__builtin_frame_address(0));
    size_t count = 0;
    while (count < capacity && frame > current->stack_start && frame <= current->stack_end) {
        uintptr_t caller = arch_unwind(frame, &frames[count]);
        if (frames[count] == 0)
            break;
        count++;
        if (caller <= frame)
            break;
        frame = caller;
    }
    return count;
}
#endif

static void reported(const struct vakt_kasan_report *report)
{
#if defined STOP || defined WORKLOAD
    panic(report->kind);
#else
    count_report(report);
#endif
}

static const struct vakt_kasan_config config = {
    .print = write_console,
    .lock = arch_mask_interrupts, /* enough on one processor */
    .unlock = arch_restore_interrupts,
    .task = describe_task,
#ifndef NO_STACKS
    .backtrace = backtrace,
#endif
    .reported = reported,
    .metadata = metadata,
    .metadata_size = sizeof metadata,
    .max_blocks = MAX_BLOCKS,
#ifdef ASYNCHRONOUS
    .asynchronous = true,
#endif
};

static void must(const char *refusal)
{
    if (refusal)
        panic(refusal);
}

void checker_add_region(uintptr_t start, size_t size)
{
#if defined HW_TAGS
    void *shadow = NULL;
#elif defined SW_TAGS
    void *shadow = (void *)(start / 16 + SHADOW_OFFSET);
#else
    void *shadow = (void *)(start / 8 + SHADOW_OFFSET);
#endif
    must(vakt_kasan_add_region((void *)start, size, shadow));
}

void checker_start(void)
{
    extern void (*constructors_start[])(void), (*constructors_end[])(void);
    must(vakt_kasan_init(&config));
    checker_add_region(RAM_START, HEAP_START + HEAP_SIZE - RAM_START);
    for (void (**constructor)(void) = constructors_start; constructor < constructors_end; constructor++)
        (*constructor)();
}
