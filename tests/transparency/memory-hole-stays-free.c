// Addresses that the program has given up are still free after it has run much new code.
#include "t.h"

enum { FUNCTIONS = 30000, HOLE = 1001 << 16 };

int main(void) {
    uint32_t *returns = mmap(NULL, 4 * FUNCTIONS, RWX, ANON, -1, 0);
    for (int at = 0; at < FUNCTIONS; at++) returns[at] = X86_OR_ARM(0xc3, 0xd65f03c0);
    __builtin___clear_cache((char *)returns, (char *)(returns + FUNCTIONS));
    // These fill the gaps that are there already.
    for (int count = 0; count < 1000; count++) CHECK(mmap(NULL, 64 << 10, PROT_NONE, ANON, -1, 0) != MAP_FAILED);

    char *hole = mmap(NULL, HOLE, PROT_NONE, ANON, -1, 0);
    CHECK(hole != MAP_FAILED && munmap(hole, HOLE) == 0);
    for (int at = 0; at < FUNCTIONS; at++) ((void (*)(void))(returns + at))();
    SAY("still free: %d", mmap(hole, HOLE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0) == hole);
    return done();
}
