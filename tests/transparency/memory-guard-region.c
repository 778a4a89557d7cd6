// A guard region faults like a protected page, in a mapping that is still writable.
#include "t.h"

enum { INSTALL_GUARD = 102, REMOVE_GUARD };
static char *area;

static void lift(int number, siginfo_t *info, void *context) {
    SAY("code %d in page %ld", info->si_code, ((char *)info->si_addr - area) / PAGE);
    CHECK(madvise(area + PAGE, PAGE, REMOVE_GUARD) == 0);
}

int main(void) {
    area = map(256 * PAGE, RW);
    char *volatile unset = malloc(PAGE);
    volatile size_t size = 2 * PAGE;
    memcpy(area + PAGE, unset, PAGE), free(unset);
    on(SIGSEGV, lift, 0);
    NEED(madvise(area + PAGE, PAGE, INSTALL_GUARD) == 0, "guard regions");
    SAY("%s", *(volatile char *)(area + PAGE) ? "kept" : "emptied");
    CHECK(madvise(area + PAGE, PAGE, INSTALL_GUARD) == 0);
    memset(area, 1, size);
    CHECK(madvise(area + PAGE, PAGE, INSTALL_GUARD) == 0);
    *(void **)(area + 2 * PAGE) = malloc(8);
    return done();
}
