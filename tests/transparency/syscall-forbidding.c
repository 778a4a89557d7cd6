// A thread forbids itself the time-stamp counter, and has its own system calls trapped if it can.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static sigjmp_buf out;
static volatile char selector;

static void leave(int signal) { selector = 0, siglongjmp(out, signal); }

int main(void) {
    signal(SIGSEGV, leave), signal(SIGSYS, leave);
    if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &selector) == 0 && !sigsetjmp(out, 1)) {
        selector = 1, getppid(), selector = 0;
        puts("a call was not trapped");
    }

    struct timespec now;
    printf("%d\n", prctl(PR_SET_TSC, PR_TSC_SIGSEGV));
    printf("%ld\n", syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now));
    if (!sigsetjmp(out, 1)) printf("the counter says %llu\n", __rdtsc());
    puts("done");
}
