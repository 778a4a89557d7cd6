// A seccomp filter judges each of the program's calls, as the program made it, and no call of Vakt's.
// allow: fatal-signal
#include "t.h"
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#define SYS_FORKING X86_OR_ARM(SYS_fork, SYS_clone)
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET, SECCOMP_RET_##action)
#define IF(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, 1), RETURN(action)
#define INSTALL(flags, ...) ({ struct sock_filter rules[] = {__VA_ARGS__}; install(flags, rules, sizeof rules / sizeof *rules); })

static char *self;

static long install(int flags, struct sock_filter *rules, int count) {
    struct sock_fprog program;
    memset(&program, 0, sizeof program);
    program.len = count, program.filter = rules;
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0);
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

// Gives a call's raw result. The call ends at `after_call`.
HIDDEN char after_call[];
static __attribute__((noinline, noclone)) long raw(long number, long argument) {
#ifdef __aarch64__
    __asm__ volatile("mov x8, %0; mov x0, %1; mov x1, 0; mov x2, 0; svc 0; after_call: mov %0, x0"
                     : "+r"(number) : "r"(argument) : "x0", "x1", "x2", "x8", "memory");
#else
    __asm__ volatile("syscall; after_call:" : "+a"(number) : "D"(argument), "S"(0L), "d"(0L) : "rcx", "r11", "memory");
#endif
    return number;
}

static void trapped(int number, siginfo_t *info, void *context) {
    SAY("trapped %d: code %d, data %d, arch %#x, own address %d %d, result %lld", info->si_syscall, info->si_code, info->si_errno,
        info->si_arch, info->si_call_addr == after_call, PC(context) == (long)after_call, REG_OR_X0(context, RAX));
    REG_OR_X0(context, RAX) = 42;
}

// Only these few calls are allowed from here on, while Vakt has new code to read and a run to end.
static void only_output(void) {
    struct timespec now;
    free(malloc(1));
    CHECK(INSTALL(0, LOAD(nr), IF(SYS_write, ALLOW), IF(SYS_exit_group, ALLOW), IF(SYS_clock_gettime, ERRNO | EPERM), RETURN(KILL_PROCESS)) == 0);
    SAY("%s %d", strerror(EPERM), strverscmp("a9", "a10") < 0);
    SAY("clock %d", clock_gettime(CLOCK_MONOTONIC_COARSE, &now));
    exit(3);
}

static void calls_that_vakt_answers(void) {
    on(SIGSYS, trapped, 0);
    CHECK(INSTALL(0, LOAD(nr), IF(SYS_brk, ERRNO | 5000), IF(SYS_sigaltstack, ERRNO | EDOM), IF(SYS_FORKING, TRAP | 7), IF(SYS_getppid, TRACE), RETURN(ALLOW)) == 0);
    SAY("%ld %ld %ld", raw(SYS_brk, 0), raw(SYS_sigaltstack, 0), raw(SYS_getppid, 0));
    SAY("%ld, mode %d", raw(SYS_FORKING, 0), prctl(PR_GET_SECCOMP));
    mask(SIG_BLOCK, SIGSYS), raw(SYS_FORKING, 0);
}

static void by_address(void) {
    CHECK(INSTALL(0, LOAD(instruction_pointer), IF((uint32_t)(u64)after_call, ERRNO | EXDEV), RETURN(ALLOW)) == 0);
    SAY("%ld %d", raw(SYS_getppid, 0), getppid() > 0);
}

static void stacked(void) {
    CHECK(INSTALL(0, LOAD(nr), IF(SYS_getppid, ERRNO | 1), IF(SYS_getuid, KILL_PROCESS), RETURN(ALLOW)) == 0);
    CHECK(INSTALL(0, LOAD(nr), IF(SYS_getppid, ERRNO | 2), IF(SYS_getuid, ERRNO | 2), RETURN(LOG)) == 0);
    SAY("bad filters %ld %ld", INSTALL(0, LOAD(nr)), INSTALL(1 << 20, RETURN(ALLOW)));
    SAY("%ld", raw(SYS_getppid, 0)), raw(SYS_getuid, 0);
}

// Seeded arithmetic on an argument, whose result comes back as an error number.
static void arithmetic(void) {
    static const int operations[] = {BPF_ADD, BPF_SUB, BPF_MUL, BPF_OR, BPF_AND, BPF_XOR, BPF_LSH, BPF_RSH, BPF_DIV};
    static const int comparisons[] = {BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
    u64 seed = 1, sum = 0;
    for (int round = 0; round < 40; round++) {
        struct sock_filter rules[64] = {LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0), RETURN(ALLOW), LOAD(args[0]),
                                        BPF_STMT(BPF_ST, 3), BPF_STMT(BPF_LDX | BPF_LEN, 0)};
        int count = 6;
        while (count < 24) {
            seed = mix(seed, count);
            int source = seed & BPF_X, operation = operations[(seed >> 8) % 9], k = 1 + (seed >> 32) % 31;
            struct sock_filter choices[] = {
                BPF_STMT(BPF_ALU | operation | (operation == BPF_DIV ? 0 : source), k), BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
                BPF_JUMP(BPF_JMP | comparisons[(seed >> 8) % 4] | source, k, seed >> 12 & 1, seed >> 13 & 1),
                BPF_STMT(BPF_ALU | BPF_NEG, 0), BPF_STMT(BPF_MISC | (source ? BPF_TAX : BPF_TXA), 0),
                BPF_STMT(BPF_LDX | BPF_MEM, 3), BPF_STMT(source ? BPF_STX : BPF_ST, 3), BPF_STMT(BPF_JMP | BPF_JA, 1)};
            rules[count++] = choices[(seed >> 16) % 8];
        }
        struct sock_filter end[] = {BPF_STMT(BPF_ALU | BPF_XOR | BPF_X, 0), BPF_STMT(BPF_ALU | BPF_AND, 0xfff),
                                    BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO), BPF_STMT(BPF_RET | BPF_A, 0)};
        memcpy(rules + count, end, sizeof end);
        CHECK(install(0, rules, count + 4) == 0);
        for (int try = 0; try < 20; try++) sum = mix(sum, raw(SYS_getppid, mix(seed, try) >> try * 3));
    }
    SAY("%lx", sum);
}

static pthread_barrier_t barrier;

static void *ask_later(void *number) {
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    return (void *)(long)(raw((long)number, 0) == -EDOM);
}

static void threads(void) {
    for (int flags = 0; flags <= SECCOMP_FILTER_FLAG_TSYNC; flags++) {
        pthread_barrier_init(&barrier, NULL, 2);
        pthread_t other = spawn(ask_later, SYS_getppid);
        pthread_barrier_wait(&barrier);
        CHECK(INSTALL(flags, LOAD(nr), IF(SYS_getppid, ERRNO | EDOM), IF(SYS_getuid, KILL_THREAD), RETURN(ALLOW)) == 0);
        pthread_barrier_wait(&barrier);
        SAY("flags %d: the other thread is filtered %ld", flags, join(other));
    }
    pthread_barrier_init(&barrier, NULL, 1);
    SAY("a new one %ld", join(spawn(ask_later, SYS_getppid)));
    CHECK(pthread_join(spawn(ask_later, SYS_getuid), NULL) == 0);
    SAY("only that thread ended"), raw(SYS_getuid, 0);
}

static void strict(void) {
    SAY("%d", prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, 0L, 0L, 0L));
    raw(SYS_getppid, 0);
}

static void strict_to_the_end(void) {
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, 0L, 0L, 0L), raw(SYS_exit, 5);
}

// Vakt needs `prctl` to start, and the new program does not.
static void across_exec(void) {
    CHECK(INSTALL(0, LOAD(nr), IF(SYS_getppid, ERRNO | EDOM), IF(SYS_prctl, KILL_PROCESS), RETURN(ALLOW)) == 0);
    execl("/no/such/program", "none", NULL), execl(self, self, "after", NULL);
}

static void supervised(void) {
    int listener = INSTALL(SECCOMP_FILTER_FLAG_NEW_LISTENER, LOAD(nr), IF(SYS_getppid, USER_NOTIF), RETURN(ALLOW));
    if (listener < 0) return;
    pid_t child = fork();
    if (child == 0) SAY("answered %ld", raw(SYS_getppid, 11)), execl(self, self, "after", NULL);
    for (int round = 0; round < 2; round++) {
        struct seccomp_notif request = {0};
        CHECK(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) == 0);
        struct seccomp_notif_resp response = {request.id, 100 + request.data.args[0], 0, 0};
        CHECK(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response) == 0);
    }
    SAY("child %d", reap(child));
}

static volatile char selector;

static void dispatched(int number, siginfo_t *info, void *context) { selector = 0, trapped(number, info, context); }

static void user_dispatch(void) {
    on(SIGSYS, dispatched, 0);
    if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0L, 0L, &selector)) return;
    selector = 1;
    SAY("%ld", raw(SYS_getppid, 0));
    SAY("%d", raw(SYS_getppid, 0) == getppid());
}

int main(int count, char **arguments) {
    self = arguments[0];
    if (count == 2) return SAY("after exec %ld", raw(SYS_getppid, 0)), 0;
    void (*parts[])(void) = {only_output, calls_that_vakt_answers, by_address, stacked, arithmetic, threads, strict,
                             strict_to_the_end, across_exec, supervised, user_dispatch};
    for (size_t part = 0; part < sizeof parts / sizeof *parts; part++) {
        SAY("part %zu", part);
        pid_t child = fork();
        if (child == 0) parts[part](), _exit(0);
        SAY("ended %d", reap(child));
    }
    return done();
}
