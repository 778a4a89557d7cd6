// As Go preempts a goroutine: a handler makes the thread call a function, which keeps the flags and returns.
#include "t.h"

void preempt(void);
// Compares a with b, sends itself SIGUSR1 by tgkill, and only then reads the flags.
int compare_across_signal(long process, long thread, long a, long b);

__asm__(".text\n"
        "preempt: mrs x9, nzcv; stp x9, x30, [sp, -16]!\n"
        "    bl work\n"
        "    ldp x9, x27, [sp], 16; msr nzcv, x9; ldr x30, [sp], 16; br x27\n"
        "work: subs x9, x9, x9; ret\n"
        "compare_across_signal: mov x10, x27; cmp x2, x3\n"
        "    mov x2, 10; mov x8, 131; svc 0\n"
        "    mrs x0, nzcv; mov x27, x10; ret\n");

static void inject(int number, siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    saved->sp -= 16;
    *(u64 *)saved->sp = saved->regs[30];
    saved->regs[30] = saved->pc;
    saved->pc = (u64)preempt;
}

static void *compare(void *unused) {
    static char room[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
    long pairs[][2] = {{1, 1}, {1, 2}, {2, 1}, {-__LONG_MAX__ - 1, 1}, {7, 7}};
    for (int i = 0; i < 5; i++) SAY("%x", compare_across_signal(getpid(), gettid(), pairs[i][0], pairs[i][1]));
    return unused;
}

int main(void) {
    on(SIGUSR1, inject, SA_ONSTACK);
    join(spawn(compare, 0));
    return done();
}
