/* Freed memory, bad releases, and pools that keep their elements. */
#include "cases.h"

struct request {
    struct request *next;
    int status[6];
};

static void use_after_free(void)
{
    struct request *request = kmalloc(sizeof *request);
    kfree(request);
    EXPECT(USE_AFTER_FREE, READ(request->status[2]));
    EXPECT(USE_AFTER_FREE, WRITE(request->status[3]));
    EXPECT(USE_AFTER_FREE, memset(request, 0, HIDE(sizeof *request)));
}

static void sixteen_bytes_after_free(void)
{
    struct pair {
        _Alignas(16) uint64_t low;
        uint64_t high;
    } *live = kmalloc(sizeof *live), *freed = kmalloc(sizeof *freed);
    kfree(freed);
    EXPECT(USE_AFTER_FREE, *HIDE(live) = *HIDE(freed));
    kfree(live);
}

static void use_after_reuse(void)
{
    char *old = kmalloc(43);
    kfree(old);
    char *new = kmalloc(43);
    /* With tags the slot is reused at once; without, the quarantine holds it back. */
    ASSERT((vakt_kasan_untag(old) == vakt_kasan_untag(new)) == TAGS);
    WRITE(new[40]);
    EXPECT(USE_AFTER_FREE, READ(old[40]));
    EXPECT("double-free", kfree(old));
    kfree(new);
}

static void use_after_the_quarantine(void)
{
    char *old = kmalloc(1000), *new;
    kfree(old);
    for (int rounds = 0; vakt_kasan_untag(new = kmalloc(1000)) != vakt_kasan_untag(old); rounds++) {
        kfree(new);
        if (rounds == 100)
            return fail("the quarantine has no bound", __LINE__);
    }
    EXPECT_IF(TAGS, USE_AFTER_FREE, READ(old[0]));
    kfree(new);
}

static void large_block_after_free(void)
{
    char *bytes = kmalloc(20000);
    kfree(bytes);
    EXPECT(USE_AFTER_FREE, READ(bytes[19999]));
}

static void pages_after_free(void)
{
    char *pages = alloc_pages(4);
    free_pages(pages);
    EXPECT(USE_AFTER_FREE, READ(pages[PAGE_SIZE]));
    EXPECT("double-free", free_pages(pages));
}

static void resize_after_free(void)
{
    char *bytes = kmalloc(200);
    kfree(bytes);
    EXPECT(USE_AFTER_FREE, ksize(bytes));
    EXPECT(USE_AFTER_FREE, krealloc(bytes, 220));
}

static void free_later(void *block)
{
    kfree(block);
}

/* The block stays usable until the deferred work frees it. The report also shows who deferred it. */
static void use_after_deferred_free(void)
{
    struct request *request = kmalloc(sizeof *request);
    vakt_kasan_note(pool_of(request), request);
    WRITE(request->status[0]);
    task_join(task_create("worker", free_later, request));
    EXPECT(USE_AFTER_FREE, READ(request->status[0]));
}

static void double_free(void)
{
    char *bytes = kmalloc(16);
    kfree(bytes);
    EXPECT("double-free", kfree(bytes));
}

static void invalid_free(void)
{
    static char global[32];
    char *small = kmalloc(64), *large = kmalloc(9000);
    EXPECT("invalid-free", kfree(small + 1));
    EXPECT("invalid-free", kfree(large + PAGE_SIZE));
    EXPECT("invalid-free", kfree(global));
    EXPECT("invalid-free", free_pages(small));
    kfree(small);
    kfree(large);
    kfree(NULL);
}

static void cache_destroyed_twice(void)
{
    struct cache *cache = cache_create("twice", 64);
    cache_destroy(cache);
    EXPECT(USE_AFTER_FREE, cache_destroy(cache));
}

static void free_by_address(void)
{
    kfree(vakt_kasan_untag(kmalloc(8)));
    free_pages(vakt_kasan_untag(alloc_pages(1)));
}

static void *spare_element;

static void keep_element(struct vakt_kasan_pool *pool, void *slot, size_t slot_size, size_t offset)
{
    spare_element = slot;
}

/* A reserve of one element: a block of kmalloc's that is handed out again and again without going back. */
static void reserve_pool(void)
{
    static struct vakt_kasan_pool reserve = {.name = "reserve", .release = keep_element};
    spare_element = kmalloc(128);
    char *element = vakt_kasan_alloc(&reserve, spare_element, 128, 0, 96);
    EXPECT(OUT_OF_BOUNDS, WRITE(element[96]));
    EXPECT("invalid-free", vakt_kasan_free(&reserve, element + 16));
    vakt_kasan_free(&reserve, element);
    EXPECT(USE_AFTER_FREE, READ(element[0]));
    EXPECT("double-free", vakt_kasan_free(&reserve, element));
    element = vakt_kasan_alloc(&reserve, spare_element, 128, 0, 112);
    WRITE(element[111]);
    vakt_kasan_free(&reserve, element);
    kfree(spare_element);
}

static void memory_runs_out(void)
{
    for (int round = 0; round < 3; round++) {
        void *blocks[16];
        size_t count = 0;
        while ((blocks[count] = kmalloc(MIB * 3 / 4)))
            count++;
        /* Had the quarantine not been drained, later rounds would get fewer. */
        static size_t first_count;
        ASSERT(count > 0 && count >= first_count);
        first_count = count;
        while (count--)
            kfree(blocks[count]);
    }
}

const struct test_case release_cases[] = {
    CASE(use_after_free),          CASE(sixteen_bytes_after_free), CASE(use_after_reuse), CASE(use_after_the_quarantine),
    CASE(large_block_after_free),  CASE(pages_after_free),         CASE(resize_after_free),
    CASE(use_after_deferred_free), CASE(double_free),              CASE(invalid_free),    CASE(cache_destroyed_twice),
    CASE(free_by_address),         CASE(reserve_pool),             CASE(memory_runs_out), {0},
};
