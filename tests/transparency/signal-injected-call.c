// As Go preempts a goroutine: a handler makes the thread call a function, which keeps the flags and returns.
// tools: none memcheck helgrind
#include "t.h"

void preempt(void);
// Compares a with b, sends itself SIGUSR1 by tgkill, and only then reads the flags.
int compare_across_signal(long process, long thread, long a, long b);

__asm__(".text\n"
        "preempt: push %rbp; pushfq; push %rax\n"
        "    call work\n"
        "    pop %rax; popfq; pop %rbp; ret\n"
        "work: xor %eax, %eax; ret\n"
        "compare_across_signal: cmp %rcx, %rdx\n"
        "    mov $10, %edx; mov $234, %eax; syscall\n"
        "    seto %al; setb %ah; setz %dl; movzwl %ax, %eax; movzbl %dl, %edx; shl $16, %edx; or %edx, %eax; ret\n");

static void inject(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RSP] -= 8;
    *(greg_t *)registers[REG_RSP] = registers[REG_RIP];
    registers[REG_RIP] = (greg_t)preempt;
}

static void *compare(void *unused) {
    static char room[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
    long pairs[][2] = {{1, 1}, {1, 2}, {2, 1}, {-__LONG_MAX__ - 1, 1}, {7, 7}};
    for (int i = 0; i < 5; i++) printf("%x\n", compare_across_signal(getpid(), gettid(), pairs[i][0], pairs[i][1]));
    return unused;
}

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = inject, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, compare, NULL);
    return pthread_join(thread, NULL);
}
