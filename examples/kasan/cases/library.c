/* Accesses that functions and atomic operations make. */
#include "cases.h"

static void memset_past_the_end(void)
{
    char *bytes = kmalloc(112);
    for (size_t size = 2; size <= 16; size *= 2) {
        memset(bytes + 112 - size, 0, size);
        EXPECT(OUT_OF_BOUNDS, memset(bytes + 113 - size, 0, size));
    }
    kfree(bytes);
}

static void copy_with_a_bad_size(void)
{
    char *bytes = kmalloc(64), *more = kmalloc(100);
    EXPECT("out-of-bounds", memmove(bytes, bytes + 4, HIDE(-2)));
    EXPECT(OUT_OF_BOUNDS, memmove(bytes, bytes + 4, HIDE(64)));
    EXPECT(OUT_OF_BOUNDS, memcpy(bytes, more, HIDE(65)));
    kfree(bytes);
    kfree(more);
}

static void search_past_the_end(void)
{
    char *bytes = memset(kmalloc(32), 'a', 32), *more = memset(kmalloc(64), 'a', 64);
    ASSERT(memchr(bytes, 'a', 1000) == bytes && memcmp(bytes, more, 32) == 0);
    EXPECT(OUT_OF_BOUNDS, memchr(bytes, 'z', 33));
    EXPECT(OUT_OF_BOUNDS, memcmp(more, bytes, 33));
    kfree(bytes);
    kfree(more);
}

static void string_without_an_end(void)
{
    char *text = memset(kmalloc(32), 'a', 32);
    ASSERT(strnlen(text, 32) == 32 && strcmp(text, "ab") < 0);
    EXPECT(OUT_OF_BOUNDS, strlen(text));
    EXPECT(OUT_OF_BOUNDS, strchr(text, 'z'));
    kfree(text);
}

static void string_too_long(void)
{
    char *text = kmalloc(16);
    ASSERT(strlen(strcpy(text, "fifteen letters")) == 15);
    EXPECT(OUT_OF_BOUNDS, strcat(text, "!"));
    EXPECT(OUT_OF_BOUNDS, strncat(text, "!?", 1));
    EXPECT(OUT_OF_BOUNDS, strcpy(text, "sixteen letters!"));
    EXPECT(OUT_OF_BOUNDS, strncpy(text, "short", 17));
    kfree(text);
}

static void string_after_free(void)
{
    char *block = kmalloc(48), *text = strcpy(block + 16, "gone");
    kfree(block);
    EXPECT(USE_AFTER_FREE, strnlen(text, 2));
    EXPECT(USE_AFTER_FREE, strrchr(text, 'o'));
    EXPECT(USE_AFTER_FREE, strcmp("gone", text));
    EXPECT(USE_AFTER_FREE, strncmp(text, "g", 1));
}

static void atomics_and_bits(void)
{
    unsigned long *words = kmalloc(32), *past = words + 32 / sizeof *words, old = 0;
    __atomic_fetch_or(past - 1, 4, __ATOMIC_SEQ_CST);
    EXPECT(OUT_OF_BOUNDS, HIDE(__atomic_load_n(past, __ATOMIC_ACQUIRE)));
    EXPECT(OUT_OF_BOUNDS, __atomic_store_n(past, 1, __ATOMIC_RELEASE));
    EXPECT(OUT_OF_BOUNDS, __atomic_fetch_or(past, 4, __ATOMIC_SEQ_CST));
    EXPECT(OUT_OF_BOUNDS, __atomic_fetch_add(past, 1, __ATOMIC_RELAXED));
    /* gcc 12 leaves this one out of its software tags. */
    bool seen = !SOFTWARE_TAGS || CLANG;
    EXPECT_IF(seen, OUT_OF_BOUNDS, __atomic_compare_exchange_n(past, &old, 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    kfree(words);
}

static void transfer_by_a_device(void)
{
    char *buffer = kmalloc(512);
    ASSERT(vakt_kasan_check_write(buffer, 512));
    EXPECT(OUT_OF_BOUNDS, vakt_kasan_check_write(buffer, 1024));
    kfree(buffer);
}

const struct test_case library_cases[] = {
    CASE(memset_past_the_end), CASE(copy_with_a_bad_size), CASE(search_past_the_end), CASE(string_without_an_end),
    CASE(string_too_long),     CASE(string_after_free),    CASE(atomics_and_bits),    CASE(transfer_by_a_device),
    {0},
};
