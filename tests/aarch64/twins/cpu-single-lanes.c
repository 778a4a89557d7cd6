// A load or a store of one lane touches no other memory, at the end of a heap block or before a closed page.
#include "t.h"

static void use_last_lane(uint32_t *last) {
    uint32_t lanes[4];
    *last = 7;
    __asm__ volatile("movi v0.4s, 1; ld1 {v0.s}[2], [%0]; ld1r {v1.4s}, [%0]; add v0.4s, v0.4s, v1.4s\n"
                     "st1 {v0.s}[2], [%0]; st1 {v0.4s}, [%1]"
                     :
                     : "r"(last), "r"(lanes)
                     : "v0", "v1", "memory");
    SAY("%u: %u %u %u %u", *last, lanes[0], lanes[1], lanes[2], lanes[3]);
}

int main(void) {
    char *pages = map(2 * PAGE, RW), *block = malloc(12);
    CHECK(mprotect(pages + PAGE, PAGE, PROT_NONE) == 0);
    use_last_lane((uint32_t *)(pages + PAGE) - 1);
    use_last_lane((uint32_t *)block + 2);
    free(block);
    return done();
}
