// An instruction faults after Memcheck has done its bookkeeping, and runs again once the handler has opened the page.
#include "t.h"

static char *area, *page;
static int faults;

static void open_page(int number, siginfo_t *info, void *context) {
    faults++;
    CHECK(mprotect(page, PAGE, RW) == 0);
}

// Leaves the area unset but for these bytes around the start of its second page, which faults once.
static void prepare(long from, long to) {
    char *volatile fresh = malloc(2 * PAGE);
    memcpy(area, fresh, 2 * PAGE);
    free(fresh);
    memset(page + from, 1, to - from);
    CHECK(mprotect(page, PAGE, PROT_NONE) == 0);
}

// Branches on every byte.
static void show(const char *what, long from, long to) {
    long odd = 0;
    for (volatile char *byte = page + from; byte < page + to; byte++)
        if (*byte & 1) __asm__ volatile("add %0, %0, 1" : "+r"(odd));
    SAY("%s: %ld odd bytes, %d faults", what, odd, faults);
}

// x9 starts `before` the closed page. The answer is how far it has moved.
#define RUN(before, code)                                                                                              \
    ({                                                                                                                 \
        long moved;                                                                                                    \
        __asm__ volatile("mov x9, %1; mov x10, -1; movi v0.16b, 1; movi v1.16b, 1; movi v2.16b, 1; movi v3.16b, 1\n" code \
                         "\nsub %0, x9, %1"                                                                            \
                         : "=&r"(moved)                                                                                \
                         : "r"(page - before)                                                                          \
                         : "x9", "x10", "x11", "v0", "v1", "v2", "v3", "memory");                                      \
        moved;                                                                                                         \
    })

int main(void) {
    area = aligned_alloc(PAGE, 2 * PAGE), page = area + PAGE;
    on(SIGSEGV, open_page, 0);

    prepare(0, 0);
    CHECK(RUN(8, "stp x10, x10, [x9], 16") == 16);
    show("store of a pair", -8, 8);

    prepare(-8, 8);
    CHECK(RUN(24, "ldp x10, x11, [x9, 16]!; stp x10, x11, [x9, 16]") == 16);
    show("load of a pair", -8, 24);

    prepare(0, 0);
    CHECK(RUN(32, "st4 {v0.16b-v3.16b}, [x9], 64") == 64);
    show("interleaved store", -32, 32);

    prepare(-24, 24);
    CHECK(RUN(24, "ld3 {v0.16b-v2.16b}, [x9], 48; st1 {v0.16b-v2.16b}, [x9]") == 48);
    show("interleaved load", -24, 72);

    prepare(0, 0);
    RUN(0, "1: ldxr x11, [x9]; stxr w11, x10, [x9]; cbnz w11, 1b");
    show("exchange", 0, 8);

    prepare(0, 0);
    RUN(0, "mov x11, x9; ldr x11, [x11]");
    prepare(0, 0);
    RUN(8, "mov x11, x9; ldp x11, x10, [x11]");
    show("load over its address", 0, 0);

    prepare(0, 0);
    RUN(0, "dc zva, x9");
    show("zeroing", 0, 16);

    // The frame that is left lies in the closed page, so the handler needs a stack of its own.
    stack_t other = {map(16 * PAGE, RW), 0, 16 * PAGE};
    CHECK(sigaltstack(&other, NULL) == 0);
    on(SIGSEGV, open_page, SA_ONSTACK);
    prepare(-16, 16);
    RUN(16, "mov x11, sp; mov sp, x9; ldr q0, [sp], 16; ldr q1, [sp], 16; mov sp, x11; stp q0, q1, [x9, 48]");
    show("two pops", 32, 64);

    prepare(0, 0);
    memset(area, 1, 2 * PAGE);
    show("memset", -PAGE, PAGE);

    prepare(100 - PAGE, PAGE - 100);
    memmove(area, area + 100, 2 * PAGE - 100);
    show("memmove", -PAGE, PAGE - 200);
    free(area);
    return done();
}
