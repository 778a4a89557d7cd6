/* The bounds of blocks, also after resizing. Tags cover 16 bytes, so most sizes here are multiples of that. */
#include "cases.h"

static void small_block_right(void)
{
    int *numbers = kmalloc(12 * sizeof *numbers);
    WRITE(numbers[11]);
    EXPECT(OUT_OF_BOUNDS, WRITE(numbers[12]));
    EXPECT(OUT_OF_BOUNDS, READ(numbers[17]));
    kfree(numbers);
}

static void small_block_left(void)
{
    char *first = kmalloc(16), *second = kmalloc(16);
    EXPECT(OUT_OF_BOUNDS, READ(first[-1]));
    EXPECT(OUT_OF_BOUNDS, READ(second[-1]));
    kfree(first);
    kfree(second);
}

static void within_the_last_granule(void)
{
    char *text = kmalloc(13);
    WRITE(text[12]);
    EXPECT_IF(!TAGS, OUT_OF_BOUNDS, WRITE(text[13]));
    EXPECT_IF(!TAGS, OUT_OF_BOUNDS, READ(((uint32_t *)text)[3]));
    kfree(text);
}

static void empty_block(void)
{
    char *nothing = kmalloc(0);
    EXPECT(OUT_OF_BOUNDS, READ(nothing[0]));
    kfree(nothing);
}

static void big_block(void)
{
    char *bytes = kmalloc(2048);
    EXPECT(OUT_OF_BOUNDS, WRITE(bytes[2048]));
    kfree(bytes);
}

static void page_backed_block(void)
{
    char *bytes = kmalloc(10000);
    WRITE(bytes[9999]);
    EXPECT(OUT_OF_BOUNDS, WRITE(bytes[10000]));
    EXPECT(OUT_OF_BOUNDS, READ(bytes[-1]));
    kfree(bytes);
}

static void whole_pages(void)
{
    char *pages = alloc_pages(16);
    WRITE(pages[16 * PAGE_SIZE - 1]);
    EXPECT(OUT_OF_BOUNDS, READ(pages[16 * PAGE_SIZE]));
    free_pages(pages);
}

static void sixteen_byte_access(void)
{
    struct pair {
        _Alignas(16) uint64_t low;
        uint64_t high;
    } *pairs = kmalloc(2 * sizeof *pairs);
    *HIDE(pairs + 1) = *pairs;
    EXPECT(OUT_OF_BOUNDS, *HIDE(pairs + 2) = *pairs);
    kfree(pairs);
}

static void over_the_red_zone(void)
{
    char *first = kmalloc(512), *second = kmalloc(512);
    ptrdiff_t distance = (char *)vakt_kasan_untag(second) - (char *)vakt_kasan_untag(first);
    /* Tags may be equal by chance. */
    bool tags_differ = (uint64_t)((uintptr_t)first ^ (uintptr_t)second) >> 56;
    EXPECT_IF(tags_differ, distance > 0 && distance < 512 + 128 ? OUT_OF_BOUNDS : "invalid-access", READ(first[distance]));
    kfree(first);
    kfree(second);
}

static void object_cache(void)
{
    struct cache *cache = cache_create("sockets", 208);
    char *objects[50];
    for (size_t i = 0; i < COUNT(objects); i++)
        memset(objects[i] = cache_alloc(cache), 1, 208);
    EXPECT(OUT_OF_BOUNDS, READ(objects[37][208]));
    for (size_t i = 0; i < COUNT(objects); i++)
        cache_free(cache, objects[i]);
    cache_destroy(cache);
}

static void resize(size_t from, size_t to)
{
    char *bytes = krealloc(memset(kmalloc(from), 7, from), to);
    ASSERT(bytes[15] == 7 && ksize(bytes) == to);
    WRITE(bytes[to - 1]);
    EXPECT(OUT_OF_BOUNDS, WRITE(bytes[to]));
    kfree(bytes);
}

static void resize_up_and_down(void)
{
    resize(144, 240);
    resize(240, 144);
    resize(16, 400);
    resize(9008, 10000);
    resize(10000, 9008);
}

static void slack_stays_closed(void)
{
    char *bytes = kmalloc(80);
    ASSERT(ksize(bytes) == 80);
    EXPECT(OUT_OF_BOUNDS, READ(bytes[127]));
    kfree(bytes);
}

const struct test_case heap_cases[] = {
    CASE(small_block_right), CASE(small_block_left),  CASE(within_the_last_granule), CASE(empty_block),
    CASE(whole_pages),       CASE(big_block),         CASE(page_backed_block),       CASE(sixteen_byte_access),
    CASE(over_the_red_zone), CASE(object_cache),      CASE(resize_up_and_down),      CASE(slack_stays_closed),
    {0},
};
