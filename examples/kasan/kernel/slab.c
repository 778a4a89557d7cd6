/* Caches of equal objects, a page at a time, and kmalloc on top of them. */
#include "allocator.h"

struct free_slot {
    struct free_slot *next;
};

struct cache {
    struct vakt_kasan_pool pool; /* first, so that release_slot finds the cache */
    size_t object_size, slot_size;
    struct free_slot *free;
};

static struct cache *cache_of_page[PAGE_COUNT];
static struct cache by_size[8];

static void release_slot(struct vakt_kasan_pool *pool, void *slot, size_t slot_size, size_t offset)
{
    struct cache *cache = (struct cache *)pool;
    uintptr_t saved = arch_mask_interrupts();
    ((struct free_slot *)slot)->next = cache->free;
    cache->free = slot;
    arch_restore_interrupts(saved);
}

static struct free_slot *take_slot(struct cache *cache)
{
    uintptr_t saved = arch_mask_interrupts();
    struct free_slot *slot = cache->free;
    if (slot)
        cache->free = slot->next;
    arch_restore_interrupts(saved);
    return slot;
}

static bool grow(struct cache *cache)
{
    /* Without its tag, the pointer may reach the slots whatever tags they get later. */
    char *page = vakt_kasan_untag(alloc_pages(1));
    if (!page)
        return false;
    vakt_kasan_poison(page, PAGE_SIZE);
    cache_of_page[page_number(page)] = cache;
    /* Each slot's red zone also guards the next from the left; the first gets one of its own. */
    for (size_t i = (PAGE_SIZE - RED_ZONE) / cache->slot_size; i-- > 0;)
        release_slot(&cache->pool, page + RED_ZONE + i * cache->slot_size, 0, 0);
    return true;
}

static void *alloc_from(struct cache *cache, size_t size)
{
    struct free_slot *slot;
    while (!(slot = take_slot(cache)) && (grow(cache) || vakt_kasan_drain(&cache->pool))) {
    }
    return vakt_kasan_alloc(&cache->pool, slot, cache->slot_size, 0, size);
}

static void cache_init(struct cache *cache, const char *name, size_t size)
{
    *cache = (struct cache){
        .pool = {.name = name, .release = release_slot, .quarantine = QUARANTINE(32 * 1024)},
        .object_size = size,
        .slot_size = (size + 15) / 16 * 16 + RED_ZONE,
    };
}

void slab_init(void)
{
    static const char *const names[COUNT(by_size)] = {"kmalloc-16",  "kmalloc-32",  "kmalloc-64", "kmalloc-128",
                                                      "kmalloc-256", "kmalloc-512", "kmalloc-1k", "kmalloc-2k"};
    for (size_t i = 0; i < COUNT(by_size); i++)
        cache_init(&by_size[i], names[i], 16 << i);
}

struct cache *cache_create(const char *name, size_t size)
{
    struct cache *cache = kmalloc(sizeof *cache);
    if (cache)
        cache_init(cache, name, size);
    return cache;
}

void cache_destroy(struct cache *cache)
{
    if (!vakt_kasan_check_read(cache, sizeof *cache))
        return;
    vakt_kasan_destroy_pool(&cache->pool);
    for (size_t page = 0; page < PAGE_COUNT; page++) {
        if (cache_of_page[page] == cache) {
            cache_of_page[page] = NULL;
            free_pages((void *)(HEAP_START + page * PAGE_SIZE));
        }
    }
    kfree(cache);
}

void *cache_alloc(struct cache *cache)
{
    return alloc_from(cache, cache->object_size);
}

void cache_free(struct cache *cache, void *object)
{
    vakt_kasan_free(&cache->pool, object);
}

void *kmalloc(size_t size)
{
    for (struct cache *cache = by_size; cache < by_size + COUNT(by_size); cache++)
        if (size <= cache->object_size)
            return alloc_from(cache, size);
    return alloc_large(size);
}

struct vakt_kasan_pool *pool_of(const void *block)
{
    size_t page = page_number(block);
    return page < PAGE_COUNT && cache_of_page[page] ? &cache_of_page[page]->pool : &large_pool;
}

void kfree(void *block)
{
    struct vakt_kasan_pool *pool = pool_of(block);
    vakt_kasan_free(pool, block);
}

#ifndef PLAIN
size_t ksize(const void *block)
{
    return vakt_kasan_size(pool_of(block), block);
}

void *krealloc(void *block, size_t size)
{
    struct vakt_kasan_pool *pool = pool_of(block);
    size_t old_size = ksize(block);
    if (old_size == 0)
        return NULL;
    bool keeps_red_zone = pool == &large_pool || size <= ((struct cache *)pool)->object_size;
    if (keeps_red_zone && vakt_kasan_resize(pool, block, size))
        return block;
    void *moved = kmalloc(size);
    if (moved) {
        memcpy(moved, block, old_size);
        kfree(block);
    }
    return moved;
}
#endif
