// mlockall locks the program's memory, and not the shadow. A hint is only a hint, however high.
#include "t.h"

static int is_resident(char *page) {
    unsigned char state;
    CHECK(mincore(page, PAGE, &state) == 0);
    return state & 1;
}

int main(void) {
    char *earlier = map(PAGE, RW);
    SAY("bad flags %d %d", mlockall(0), mlockall(MCL_ONFAULT));
    NEED(mlockall(MCL_CURRENT | MCL_FUTURE) == 0, "the right to lock memory");
    SAY("locked %d %d", is_resident(earlier), is_resident(map(PAGE, RW)));
    free(calloc(1, 1 << 20));
    CHECK(munlockall() == 0);
    SAY("afterwards %d", is_resident(map(PAGE, RW)));
    SAY("never mapped %d", msync((void *)(0x45UL << 40), PAGE, MS_ASYNC));

    volatile char *high = mmap((void *)(1UL << 50), PAGE, RW, ANON, -1, 0);
    CHECK(high != MAP_FAILED);
    *high = 1;
    SAY("%d", munmap((void *)high, PAGE));
    return done();
}
