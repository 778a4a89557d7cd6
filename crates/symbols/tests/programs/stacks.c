#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void stop(const char *label, const void *subject);

#define KEPT __attribute__((noinline))
// Keeps the call before it from becoming a jump.
#define AFTER __asm__ volatile("")

static volatile int some = 40;

static inline __attribute__((always_inline)) void inner(const char *label) {
    stop(label, 0); // INNER
    AFTER;
}

KEPT void outer(const char *label) {
    inner(label); // OUTER
}

KEPT void realigned(int a, int b, int c, int d, int e, int f, int on_stack) {
    _Alignas(64) char aligned[64];
    char *grown = alloca(some + a + b + c + d + e + f + on_stack);
    __asm__ volatile("" : : "r"(aligned), "r"(grown) : "memory");
    outer("realigned");
    AFTER;
}

static int compare(const void *a, const void *b) {
    outer("library");
    return *(const int *)a - *(const int *)b;
}

static sigjmp_buf recover;
static const char *volatile signal_label;

static void handler(int number) {
    outer(signal_label);
    siglongjmp(recover, number);
}

KEPT void trap_at_entry(void) { __builtin_trap(); }

KEPT void call(void (*target)(void)) {
    __asm__ volatile("" : "+r"(target));
    target();
    AFTER;
}

KEPT void from_generated(void) {
    outer("wild generated");
    AFTER;
}

// push %rbp; mov %rsp, %rbp; movabs $from_generated, %rax; call *%rax; pop %rbp; ret
static void *generate(void) {
    unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xd0, 0x5d, 0xc3};
    void (*target)(void) = from_generated;
    memcpy(code + 6, &target, 8);
    void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memcpy(page, code, sizeof code);
}

static void *thread(void *unused) {
    outer("thread");
    return unused;
}

int main(void) {
    static char own_stack[1 << 17];
    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, 0);
    sigaction(SIGILL, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler}, 0);

    outer("plain"); // MAIN
    realigned(some, some, some, some, some, some, some);
    qsort((int[]){2, 1}, 2, sizeof(int), compare);
    pthread_t id;
    pthread_create(&id, 0, thread, 0);
    pthread_join(id, 0);
    signal_label = "signal";
    if (!sigsetjmp(recover, 1)) call(trap_at_entry);
    signal_label = "wild null";
    if (!sigsetjmp(recover, 1)) call(0);
    signal_label = "wild data";
    if (!sigsetjmp(recover, 1)) call((void (*)(void))own_stack);
    call((void (*)(void))generate());
    return 0;
}
