// Code that has long gone one way, and has been translated for that, does something else.
#include "t.h"

enum { HOT = 20000 };

// It returns to `*other` instead, if that is set.
HIDDEN long diverted(void **other), elsewhere(void);
#ifdef __aarch64__
__asm__(".text\n"
        "diverted: mov x9, x30; bl 1f; mov x0, 1; ret x9\n"
        "1: ldr x0, [x0]; cmp x0, 0; csel x30, x30, x0, eq; ret\n"
        "elsewhere: mov x0, 2; mov x30, x9; ret\n");
#else
__asm__(".text\n"
        "diverted: call 1f; mov $1, %eax; ret\n"
        "1: mov %rsp, %rcx; mov (%rdi), %rax; test %rax, %rax; cmovz (%rcx), %rax; mov %rax, (%rcx); ret\n"
        "elsewhere: mov $2, %eax; ret\n");
#endif

NOINLINE static long one(void) { __asm__ volatile(""); return 1; }
NOINLINE static long two(void) { __asm__ volatile(""); return 2; }
NOINLINE static long peek(volatile long *at) { return *at; }

static volatile int is_patched, has_started;
static char *code;

// The function that it calls is changed by another thread, which then says so.
static void *keep_calling(void *unused) {
    for (long round = 0;; round++) {
        has_started = round > HOT;
        while (has_started && !is_patched) sched_yield();
        int expected = is_patched ? 8 : 7;
        CHECK(call(code) == expected);
        if (expected == 8) return unused;
    }
}

static u64 fault_sum;
static void skip_peek(int number, siginfo_t *info, void *context) {
    CHECK(PC(context) == (long)peek && REG_OR_X0(context, RDI) == (long)info->si_addr);
    fault_sum++;
    PC(context) = (long)two;
}

int main(void) {
    u64 sum = 0;
    void *other = NULL;
    for (long round = 0; round < HOT + 10; round++) {
        long (*volatile function)(void) = round < HOT ? one : two;
        other = round < HOT ? NULL : elsewhere;
        sum = mix(mix(sum, function()), diverted(&other));
    }
    SAY("targets %lx", sum);

    code = map(PAGE, RW), emit(code, 7);
    CHECK(mprotect(code, PAGE, RX) == 0);
    pthread_t caller = spawn(keep_calling, 0);
    while (!has_started) sched_yield();
    CHECK(mprotect(code, PAGE, RW) == 0);
    emit(code, 8);
    CHECK(mprotect(code, PAGE, RX) == 0);
    is_patched = 1;
    join(caller);

    long *open = (long *)map(PAGE, RW), *closed = (long *)map(PAGE, PROT_NONE);
    on(SIGSEGV, skip_peek, 0);
    for (long round = 0; round < HOT + 10; round++) sum = mix(sum, peek(round < HOT ? open : closed) + round);
    SAY("faults %ld %lx", fault_sum, sum);
    return done();
}
