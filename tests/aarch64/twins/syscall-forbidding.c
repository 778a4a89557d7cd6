// A thread forbids itself the counter of time, which the kernel's clocks go on working without.
#include "t.h"
#include <sys/prctl.h>

static sigjmp_buf out;

static void leave(int number, siginfo_t *info, void *context) { siglongjmp(out, 1); }

int main(void) {
    struct timespec now;
    u64 count;
    on(SIGSEGV, leave, 0);
    NEED(prctl(PR_SET_TSC, PR_TSC_SIGSEGV, 0, 0, 0) == 0, "PR_SET_TSC");
    CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now) == 0);
    if (!sigsetjmp(out, 1)) {
        __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
        SAY("the counter was read");
    }
    return done();
}
