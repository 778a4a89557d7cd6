/* Runs of whole pages, first fit. */
#include "allocator.h"

/* At the first page of each run in use, its length. */
static uint16_t run_length[PAGE_COUNT];

static void *take_run(size_t count)
{
    uintptr_t saved = arch_mask_interrupts();
    size_t first = 0, next = 0;
    while (next < PAGE_COUNT && next - first < count) {
        if (run_length[next])
            first = next += run_length[next];
        else
            next++;
    }
    bool found = next - first == count;
    if (found)
        run_length[first] = count;
    arch_restore_interrupts(saved);
    return found ? (void *)(HEAP_START + first * PAGE_SIZE) : NULL;
}

static void release_run(struct vakt_kasan_pool *pool, void *run, size_t size, size_t offset)
{
    run_length[page_number(run)] = 0;
}

static struct vakt_kasan_pool page_pool = {.name = "pages", .release = release_run, .quarantine = QUARANTINE(MIB / 4)};
struct vakt_kasan_pool large_pool = {.name = "kmalloc-large", .release = release_run, .quarantine = QUARANTINE(MIB)};

static void *alloc_run(struct vakt_kasan_pool *pool, size_t count, size_t offset, size_t size)
{
    void *run = take_run(count);
    if (!run && vakt_kasan_drain(&page_pool) + vakt_kasan_drain(&large_pool))
        run = take_run(count);
    return vakt_kasan_alloc(pool, run, count * PAGE_SIZE, offset, size);
}

void pages_init(void)
{
    vakt_kasan_poison((void *)HEAP_START, HEAP_SIZE);
}

void *alloc_pages(size_t count)
{
    return alloc_run(&page_pool, count, 0, count * PAGE_SIZE);
}

void free_pages(void *pages)
{
    vakt_kasan_free(&page_pool, pages);
}

void *alloc_large(size_t size)
{
    if (size > HEAP_SIZE)
        return NULL;
    return alloc_run(&large_pool, (size + 2 * RED_ZONE + PAGE_SIZE - 1) / PAGE_SIZE, RED_ZONE, size);
}
