/* Further regions, tags, Rust, interrupts and preemption. */
#include "cases.h"

#ifdef HW_TAGS
#define MATCHES_ALL 0xf
#else
#define MATCHES_ALL 0xff
#endif

static void forget_slot(struct vakt_kasan_pool *pool, void *slot, size_t slot_size, size_t offset)
{
}

/* As for an area that is mapped after boot. Until it is added, it is ignored like device memory. */
static void second_region(void)
{
    static struct vakt_kasan_pool areas = {.name = "areas", .release = forget_slot};
    ASSERT(vakt_kasan_check_write((void *)BANK_START, BANK_SIZE));
    checker_add_region(BANK_START, BANK_SIZE);
    char *area = vakt_kasan_alloc(&areas, (void *)BANK_START, 3 * PAGE_SIZE, 0, 6000);
    WRITE(area[5999]);
    EXPECT(OUT_OF_BOUNDS, READ(area[6000]));
    EXPECT(OUT_OF_BOUNDS, READ(area[2 * PAGE_SIZE]));
    vakt_kasan_free(&areas, area);
    EXPECT(USE_AFTER_FREE, READ(area[0]));
}

static void blocks_always_get_a_tag(void)
{
    for (int i = 0; i < 2000; i++) {
        void *block = kmalloc(i % 200);
        unsigned tag = (uint64_t)(uintptr_t)block >> 56;
        ASSERT(TAGS ? tag != 0 && tag != MATCHES_ALL : tag == 0);
        kfree(block);
    }
}

static void pointer_without_a_tag(void)
{
    char *block = kmalloc(32), *plain = vakt_kasan_untag(block);
    WRITE(plain[31]);
    EXPECT_IF(!TAGS, OUT_OF_BOUNDS, READ(plain[32]));
    /* In memory, the same tag matches nothing else. */
    vakt_kasan_unpoison(plain, 32);
    EXPECT_IF(TAGS, "invalid-access", READ(block[0]));
    kfree(block);
}

static void poisoned_by_hand(void)
{
    char *ring = kmalloc(256);
    vakt_kasan_poison(ring + 128, 128);
    EXPECT(TAGS ? "invalid-access" : OUT_OF_BOUNDS, READ(ring[200]));
    vakt_kasan_unpoison(ring + 128, 128);
    WRITE(ring[200]);
    kfree(ring);
}

static void in_rust(void)
{
    uint64_t *rust_dangling_box(void), rust_read(const uint64_t *), rust_sum_of_vector(void);
    ASSERT(rust_sum_of_vector() == 4950);
    uint64_t *dangling = rust_dangling_box();
    EXPECT(USE_AFTER_FREE, READ(*dangling));
    EXPECT_IF(RUST_IS_CHECKED, USE_AFTER_FREE, rust_read(dangling));
}

static int *volatile for_the_handler;

static void careless_handler(void)
{
    on_tick = NULL;
    EXPECT(USE_AFTER_FREE, READ(for_the_handler[4]));
}

static void in_an_interrupt(void)
{
    kfree(for_the_handler = kmalloc(32));
    on_tick = careless_handler;
    while (on_tick) {
    }
}

static void churn(unsigned rounds, unsigned char mark)
{
    unsigned char *held[8] = {0};
    for (unsigned i = 0; i < rounds + COUNT(held); i++) {
        unsigned char **block = &held[i % COUNT(held)];
        size_t size = 1 + (i * 37 + mark) % 300;
        ASSERT(!*block || (*block)[ksize(*block) - 1] == mark);
        kfree(*block);
        *block = i < rounds ? memset(kmalloc(size), mark, size) : NULL;
    }
}

static void churn_in_task(void *unused)
{
    churn(1000, current->id);
}

static void churn_in_handler(void)
{
    churn(3, 0xee);
}

static void tasks_and_interrupts_allocate(void)
{
    unsigned before = ticks;
    struct task *tasks[3];
    on_tick = churn_in_handler;
    for (size_t i = 0; i < COUNT(tasks); i++)
        tasks[i] = task_create("churn", churn_in_task, NULL);
    for (size_t i = 0; i < COUNT(tasks); i++)
        task_join(tasks[i]);
    on_tick = NULL;
    ASSERT(ticks - before > 20);
}

const struct test_case system_cases[] = {
    CASE(second_region), CASE(blocks_always_get_a_tag), CASE(pointer_without_a_tag),         CASE(poisoned_by_hand),
    CASE(in_rust),       CASE(in_an_interrupt),         CASE(tasks_and_interrupts_allocate), {0},
};
