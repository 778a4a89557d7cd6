/* The allocator hooks of a build without checking, which costs are measured against. */
#pragma once

#define vakt_kasan_alloc(pool, slot, slot_size, offset, size) ((void)(pool), (void)(size), (void *)(slot))
#define vakt_kasan_free(pool, block) (pool)->release(pool, block, 0, 0)
#define vakt_kasan_drain(pool) false
#define vakt_kasan_destroy_pool(pool) ((void)0)
#define vakt_kasan_poison(start, size) ((void)0)
#define vakt_kasan_check_read(start, size) true
#define vakt_kasan_untag(pointer) ((void *)(pointer))
#define vakt_kasan_exception(exception) false
#define vakt_kasan_poll() ((void)0)
