// Children made by a raw clone: on a stack inside the parent's frame, side by side in one mapping, and killed while busy.
// tools: none memcheck addrcheck helgrind
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK = 1 << 16 };
struct job { int given, made; };
static atomic_int started, may_end;
static atomic_long rounds;

static int double_it(void *argument) {
    struct job *job = argument;
    job->made = 2 * job->given;
    return job->made;
}

static int keep_a_local(void *unused) {
    volatile int local = ++started;
    while (!may_end) sched_yield();
    return local == 1 ? 10 : 20;
}

static int spin(void *unused) {
    for (;;) rounds++;
}

static int status_of(int child) {
    int status;
    waitpid(child, &status, 0);
    return status;
}

__attribute__((noinline)) static void run_below(char *top, int flags) {
    struct job job;
    job.given = 21;
    printf("%d\n", status_of(clone(double_it, top, flags | SIGCHLD, &job)) >> 8);
}

int main(void) {
    _Alignas(16) char inner[STACK];
    run_below(inner + STACK, CLONE_VM), run_below(inner + STACK, 0);

    char *both = mmap(NULL, 2 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    int children[2];
    for (int at = 0; at < 2; at++) {
        children[at] = clone(keep_a_local, both + (at + 1) * STACK, CLONE_VM | SIGCHLD, NULL);
        while (started <= at) sched_yield();
    }
    may_end = 1;
    for (int at = 0; at < 2; at++) printf("%d\n", status_of(children[at]) >> 8);

    int busy = clone(spin, inner + STACK, CLONE_VM | SIGCHLD, NULL);
    while (rounds < 100000) sched_yield();
    kill(busy, SIGKILL);
    // Each of a fork and the end has the other threads stopped: before the child is waited for, and after.
    int other = fork();
    if (!other) _exit(0);
    printf("%d %d\n", status_of(other), status_of(busy));
    puts("done");
}
