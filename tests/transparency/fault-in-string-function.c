// A handler mends faults that happen within the C library's string functions, which then go on.
#include "t.h"

static volatile int faults;

static void mend(int number, siginfo_t *info, void *context) {
    faults += info->si_code == SEGV_ACCERR;
    mprotect((void *)((u64)info->si_addr & -PAGE), PAGE, RW);
}

int main(void) {
    char *volatile pages = map(4 * PAGE, RW);
    volatile size_t size = 3 * PAGE;
    for (size_t at = 0; at < size; at++) pages[at] = 1 + at % 251;
    on(SIGSEGV, mend, 0);
    mprotect(pages + PAGE, PAGE, PROT_NONE);
    SAY("%zu", strlen(pages));
    mprotect(pages + PAGE, PAGE, PROT_READ);
    memmove(pages + 3, pages, size);
    u64 hash = 0;
    for (size_t at = 0; at < size; at++) hash = mix(hash, pages[at]);
    SAY("%d %lx", faults, hash);
    return done();
}
