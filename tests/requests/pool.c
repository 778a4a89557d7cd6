// A pool allocator and a malloc-like one, each misused in every way. Valgrind and Vakt must agree on the findings.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <valgrind/memcheck.h>

enum { GUARD = 16, ARENA = 1 << 16 };
struct pool { char *memory; size_t used; };
static struct pool *pool;
static char *arena, *kept;
static volatile int sink;

static char *from_pool(size_t size) {
    char *block = pool->memory + pool->used + GUARD;
    pool->used += (size + 2 * GUARD + 15) & ~15ul;
    VALGRIND_MEMPOOL_ALLOC(pool, block, size);
    return block;
}

static char *from_arena(size_t size, int is_zeroed) {
    char *block = arena + GUARD;
    arena += 512;
    VALGRIND_MALLOCLIKE_BLOCK(block, size, GUARD, is_zeroed);
    return block;
}

static void misuse_pool(void) {
    char *a = from_pool(24), *b = from_pool(40);
    a[24] = 1;
    sink = a[-1];
    if (b[3]) sink++;
    VALGRIND_MEMPOOL_FREE(pool, b);
    sink = b[8];
    VALGRIND_MEMPOOL_FREE(pool, b);
    VALGRIND_MEMPOOL_FREE(&sink, a);
    char *c = from_pool(64);
    memset(c, 0, 64);
    VALGRIND_MEMPOOL_TRIM(pool, c, 32);
    c[31] = c[32];
    printf("exists: %d %d\n", VALGRIND_MEMPOOL_EXISTS(pool), VALGRIND_MEMPOOL_EXISTS(&sink));
    VALGRIND_MEMPOOL_FREE(pool, c);
}

static void misuse_arena(void) {
    char *a = from_arena(10, 1);
    if (a[9]) sink++;
    sink = a[10];
    VALGRIND_RESIZEINPLACE_BLOCK(a, 10, 20, GUARD);
    if (a[15]) sink++;
    VALGRIND_FREELIKE_BLOCK(a, GUARD);
    a[2] = 0;
    VALGRIND_FREELIKE_BLOCK(a, GUARD);
}

static void lose(void) {
    kept = from_pool(100);
    *(char **)from_pool(48) = malloc(7);
    from_arena(33, 0);
}

static void clear_stack(void) {
    volatile char junk[4096];
    for (size_t at = 0; at < sizeof junk; at++) junk[at] = 0;
}

static void count(void) {
    unsigned long lost, dubious, reachable, suppressed;
    VALGRIND_DO_QUICK_LEAK_CHECK;
    VALGRIND_COUNT_LEAKS(lost, dubious, reachable, suppressed);
    printf("lost: %lu %lu", lost, dubious);
    VALGRIND_COUNT_LEAK_BLOCKS(lost, dubious, reachable, suppressed);
    printf(" in %lu\n", lost);
    (void)reachable, (void)suppressed;
}

static void bits(void) {
    unsigned char *bytes = malloc(4), undefined[4] = {0x0f, 0, 0xff, 0x56}, seen[5];
    printf("set: %d\n", VALGRIND_SET_VBITS(bytes, undefined, 4));
    printf("get: %d %d", VALGRIND_GET_VBITS(bytes, seen, 4), VALGRIND_GET_VBITS(bytes, seen, 5));
    printf(" %x %x %x %x\n", seen[0], seen[1], seen[2], seen[3]);
    printf("first undefined: %ld\n", (unsigned char *)VALGRIND_CHECK_MEM_IS_DEFINED(bytes + 1, 3) - bytes);
    printf("first forbidden: %ld\n", (unsigned char *)VALGRIND_CHECK_MEM_IS_ADDRESSABLE(bytes, 9) - bytes);
    VALGRIND_DISABLE_ADDR_ERROR_REPORTING_IN_RANGE(bytes + 4, 2);
    sink = bytes[4];
    VALGRIND_ENABLE_ADDR_ERROR_REPORTING_IN_RANGE(bytes + 5, 1);
    sink = bytes[5];
    free(bytes);
}

int main(void) {
    pool = calloc(1, sizeof *pool);
    pool->memory = malloc(ARENA);
    arena = mmap(0, ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    VALGRIND_MAKE_MEM_NOACCESS(pool->memory, ARENA);
    VALGRIND_MAKE_MEM_NOACCESS(arena, ARENA);
    VALGRIND_CREATE_MEMPOOL(pool, GUARD, 0);
    misuse_pool();
    misuse_arena();
    bits();
    lose();
    clear_stack();
    count();
    VALGRIND_DO_ADDED_LEAK_CHECK;
    printf("errors: %u\n", VALGRIND_COUNT_ERRORS);
    return 0;
}
