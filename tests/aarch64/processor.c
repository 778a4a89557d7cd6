/* What only this processor has, or does in its own way. It prints the same under every tool as without one. */
#define _GNU_SOURCE
#include <asm/sigcontext.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

typedef uint64_t u64;
#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define HIDDEN extern __attribute__((visibility("hidden")))

static long page_size;
static char *page;
static volatile long signals;

static char *map(int protection) {
    char *start = mmap(NULL, page_size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static void on(int number, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART};
    CHECK(sigaction(number, &action, NULL) == 0);
    signals = 0;
}

static void tick(long microseconds) {
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static void count(int number, siginfo_t *info, void *context) { signals++; }

/* Translated code keeps its own things in x15 to x18. */
static void taken_registers(void) {
    u64 words[4] = {1, 2, 3, 4}, sum;
    on(SIGALRM, count);
    tick(20000);
    __asm__ volatile("mov x18, %1; ldp x15, x16, [x18], 16; ldr x17, [x18]; mov x9, 0\n"
                     "1: add x15, x15, x16; madd x16, x15, x17, x16; cmp x9, 0; cinc x17, x17, eq; str x15, [x18, 8]\n"
                     "adr x9, 2f; br x9; 2: sub x17, x17, 1; mov x9, 0\n"
                     "ldr x10, [x18, 8]; cmp x10, x15; b.ne 3f; ldr x10, [%2]; cmp x10, 5; b.lt 1b\n"
                     "3: sub x18, x18, %1; add %0, x17, x18"
                     : "=r"(sum)
                     : "r"(words), "r"(&signals)
                     : "x9", "x10", "x15", "x16", "x17", "x18", "cc", "memory");
    tick(0);
    CHECK(sum == 3 + 16 && signals >= 5);
}

HIDDEN char faulting[], undefined[], trapping[];

static void at_fault(int number, siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    struct fpsimd_context *vectors = (void *)saved->__reserved;
    CHECK(info->si_addr == page + 16 && info->si_code == SEGV_ACCERR && saved->pc == (u64)faulting);
    CHECK(saved->regs[16] == (u64)page && saved->regs[17] == 17 && saved->regs[18] == 18 && saved->pstate >> 28 == 6);
    CHECK(vectors->head.magic == FPSIMD_MAGIC && (u64)vectors->vregs[31] == 17);
    saved->regs[18] = 81, vectors->vregs[31] = 71;
    mprotect(page, page_size, PROT_READ | PROT_WRITE);
}

/* At a fault every register is exact. The handler's changes count, and the store runs again. */
__attribute__((noinline)) static void resumed_fault(void) {
    u64 moved, vector;
    page = map(PROT_READ);
    on(SIGSEGV, at_fault);
    __asm__ volatile("mov x16, %2; mov x17, 17; mov x18, 18; fmov d31, x17; cmp x17, x17\n"
                     "faulting: stp x17, x18, [x16, 16]!; mov %0, x16; fmov %1, d31"
                     : "=r"(moved), "=r"(vector)
                     : "r"(page)
                     : "x16", "x17", "x18", "v31", "cc", "memory");
    CHECK(moved == (u64)page + 16 && vector == 71 && ((u64 *)page)[2] == 17 && ((u64 *)page)[3] == 81);
}

static void step_over(int number, siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    CHECK(saved->pc == (u64)(number == SIGILL ? undefined : trapping) && (u64)info->si_addr == saved->pc);
    printf("signal %d, code %d\n", number, info->si_code);
    saved->pc += 4;
}

__attribute__((noinline)) static void traps(void) {
    on(SIGILL, step_over);
    on(SIGTRAP, step_over);
    __asm__ volatile("undefined: udf 7\ntrapping: brk 1000");
}

static u64 counters[3] __attribute__((aligned(16)));

static void *add_exclusively(void *unused) {
    for (int round = 0; round < 20000; round++)
        __asm__ volatile("1: ldaxp x9, x17, [%0]; add x9, x9, 1; add x17, x17, 2; stlxp w10, x9, x17, [%0]; cbnz w10, 1b\n"
                         "2: ldxr x18, [%1]; add x18, x18, 3; stxr w16, x18, [%1]; cbnz w16, 2b"
                         :
                         : "r"(counters), "r"(counters + 2)
                         : "x9", "x10", "x16", "x17", "x18", "memory");
    return unused;
}

static void exclusive_pairs(void) {
    pthread_t threads[3];
    unsigned failed;
    for (int index = 0; index < 3; index++) pthread_create(threads + index, NULL, add_exclusively, NULL);
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
    __asm__ volatile("ldxr x9, [%1]; clrex; stxr %w0, xzr, [%1]" : "=&r"(failed) : "r"(counters) : "x9", "memory");
    CHECK(failed && counters[0] == 60000 && counters[1] == 120000 && counters[2] == 180000);
}

/* `mov w0, VALUE; ret` */
static int write_and_call(char *writable, char *executable, unsigned value) {
    memcpy(writable, (uint32_t[]){0x52800000 | value << 5, 0xd65f03c0}, 8);
    __builtin___clear_cache(executable, executable + 8);
    return ((int (*)(void))executable)();
}

static void generated_code(void) {
    int file = memfd_create("code", 0);
    CHECK(ftruncate(file, page_size) == 0);
    char *both = map(PROT_READ | PROT_WRITE | PROT_EXEC);
    char *writable = mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char *executable = mmap(NULL, page_size, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    for (int value = 1; value < 20; value++)
        CHECK(write_and_call(both, both, value) == value && write_and_call(writable, executable, value) == value);
}

static void odd_addresses(void) {
    u64 literal, size, *block = aligned_alloc(2048, 2048);
    __asm__ volatile("ldr x17, 1f; adr x16, 1f; ldrsw x18, [x16]; b 2f; 1: .quad 0x500000007; 2: add %0, x17, x18"
                     : "=r"(literal)
                     :
                     : "x16", "x17", "x18");
    CHECK(literal == 0x50000000e);
    __asm__ volatile("mrs %0, dczid_el0" : "=r"(size));
    if (size < 16) {
        __asm__ volatile("dc zva, %0" : : "r"(block + 1) : "memory");
        CHECK(block[0] == 0 && block[(4 << size) / 8 - 1] == 0);
    }
    free(block);
}

static char *tagged(void *pointer) { return (char *)((u64)pointer | 0x5aULL << 56); }

static char *volatile kept;

/* An access ignores a pointer's top byte, and so does the kernel once it is asked to. */
static void tagged_pointers(void) {
    volatile size_t long_size = 2000;
    char *plain = malloc(long_size), *volatile text = tagged(plain);
    memset(text, 'a', long_size);
    text[3] = 'b', text[long_size - 1] = 0;
    CHECK(plain[3] == 'b' && strlen(text) == long_size - 1 && strchr(text, 'b') == text + 3 && strrchr(text, 'b') == text + 3);
    kept = tagged(malloc(long_size));
    CHECK(stpcpy(kept, text) == kept + long_size - 1 && strcmp(kept, plain) == 0);
    if (prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0) == 0) {
        text = tagged(plain = realloc(plain, 2 * long_size)) + long_size;
        CHECK(readlink("/proc/self/cwd", text, long_size) > 0 && text[0] == '/');
    }
    free(plain);
}

/* `long double` is computed by a library, whose branches on an undefined one decide nothing for the program. */
static void unused_long_double(void) {
    volatile long double *unset = malloc(2 * sizeof *unset);
    unset[1] = unset[0] * 3 + 1;
    free((void *)unset);
}

/* Whatever the program is told it has, it can use: LSE, RCpc, CRC, AES, SHA-2, dot products and half precision. */
static void extensions(void) {
    u64 has = getauxval(AT_HWCAP), words[2] __attribute__((aligned(16))) = {3, 5};
#define WITH(capability, code)                                                                                             \
    if (has & HWCAP_##capability)                                                                                          \
    __asm__ volatile(".arch armv8.4-a+crypto+fp16; mov x15, %0; ldp x16, x17, [x15]; ldr q1, [x15];" code ";.arch armv8-a" \
                     :                                                                                                     \
                     : "r"(words)                                                                                          \
                     : "x15", "x16", "x17", "x18", "x19", "v1", "memory")
    WITH(ATOMICS, "add x18, x16, 9; lsl x19, x17, 40; caspal x16, x17, x18, x19, [x15]; ldaddal x17, x18, [x15]; swpb w18, w16, [x15]");
    WITH(LRCPC, "ldapr x18, [x15]; mul x18, x18, x17; stlr x18, [x15]");
    WITH(CRC32, "crc32cx w16, w16, x17; str x16, [x15]");
    WITH(AES, "aesmc v1.16b, v1.16b; str q1, [x15]");
    WITH(SHA2, "sha256su0 v1.4s, v1.4s; str q1, [x15]");
    WITH(ASIMDDP, "udot v1.4s, v1.16b, v1.16b; str q1, [x15]");
    WITH(ASIMDHP, "ucvtf v1.8h, v1.8h; str q1, [x15]");
    printf("%#lx %#lx\n", words[0], words[1]);
}

/* A jump to an address that has only just been computed, a return that is no return, and flags that live through both. */
static void odd_control(void) {
    u64 sum;
    __asm__ volatile("mov %0, 0; mov x9, 3000\n"
                     "1: tst x9, 1; adr x30, 2f; cinc x17, xzr, ne; add x30, x30, x17, lsl 2; ret\n"
                     "2: add %0, %0, 10; cinc %0, %0, eq; bl 3f\n"
                     "3: adr x16, 3b; sub x16, x30, x16; add %0, %0, x16; subs x9, x9, 1; b.ne 1b"
                     : "=&r"(sum)
                     :
                     : "x9", "x16", "x17", "x30", "cc");
    CHECK(sum == 1500 * 11);
}

static void rounding_and_flags(void) {
    volatile double one = 1, three = 3;
    u64 status;
    __asm__ volatile("msr fpsr, xzr; msr fpcr, %0" : : "r"(1ULL << 22) : "memory");
    volatile double third = one / three;
    free(calloc(1, 100));
    getppid();
    volatile double again = one / three;
    __asm__ volatile("mrs %0, fpsr; msr fpcr, xzr" : "=r"(status) : : "memory");
    printf("%a %a, status %#lx\n", third, again, status);
}

__attribute__((noinline, target("branch-protection=standard"))) static int signed_depth(int depth) {
    volatile int below = depth ? signed_depth(depth - 1) : (free(calloc(1, 8)), 0);
    return below + 1;
}

int main(void) {
    page_size = getauxval(AT_PAGESZ);
    taken_registers();
    resumed_fault();
    traps();
    exclusive_pairs();
    generated_code();
    odd_addresses();
    odd_control();
    extensions();
    rounding_and_flags();
    tagged_pointers();
    unused_long_double();
    printf("%d calls\n", signed_depth(100));
}
