// A timer's signals that come while blocks are made and freed lose no block, and disturb no register.
#include "t.h"

enum { TICKS = 1500, KEPT = 64 };
static volatile int ticks;
static void count(int number, siginfo_t *info, void *context) { ticks++; }

NOINLINE static u64 churn(void) {
    u64 *kept[KEPT] = {0}, hash = 1;
    for (int i = 0; i < 40 * KEPT; i++) {
        u64 **place = &kept[i % KEPT];
        if (*place) hash = mix(hash, **place);
        free(*place);
        *place = i < 39 * KEPT ? malloc(8 + i % 200) : NULL;
        if (*place) **place = hash;
    }
    return hash;
}

int main(void) {
    u64 wanted = churn();
    on(SIGALRM, count, SA_RESTART);
    tick(300);
    while (ticks < TICKS) CHECK(churn() == wanted);
    tick(0);
    return done();
}
