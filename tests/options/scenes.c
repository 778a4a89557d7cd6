// One scene for each option that a plainer program would not show. The argument names it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <ucontext.h>
#include <unistd.h>

static int shared, table[4];
static long *inner;
static pthread_mutex_t unrelated = PTHREAD_MUTEX_INITIALIZER;

static void store(void) { shared = 1; }
static void call_store(void) { store(); }

// The file mode mask says that the store is done, without ordering anything.
static void *outermost(void *unused) { return call_store(), umask(077), unused; }

static void races(void) {
    pthread_t thread;
    umask(0), pthread_create(&thread, NULL, outermost, NULL);
    while (!umask(0)) usleep(1000);
    table[0] = shared;
    pthread_mutex_lock(&unrelated), pthread_mutex_unlock(&unrelated);
    table[1] = shared;
    pthread_join(thread, NULL);
}

static void below_stack(void) { __asm__ volatile("lea -8192(%%rsp), %%rax; mov (%%rax), %%eax" ::: "rax"); }
static void load_below_stack(void) {
    int stale;
    __asm__ volatile("test %%eax, -4096(%%rsp); mov %%eax, -12288(%%rsp); mov -8192(%%rsp), %0" : "=a"(stale) : "a"(0));
    if (stale == 12345) puts("stale");
}
static void overrun(void) { for (int index = 0; index <= 4; index++) table[index] = 0; }
static void print(void) { puts("text"); }
static void child(void) { execl("/bin/true", "true", "skipped", NULL); }

static void counted_block(void) {
    inner = malloc(40);
    *inner++ = 32;
}

__attribute__((optimize("omit-frame-pointer"))) static void use_frame(int value) {
    volatile char frame[100000];
    if (value) frame[50000] = value;
    else if (frame[50000]) puts("stale");
}

static void use_frames(void) { use_frame(1), use_frame(0); }

// On a thread's own stack, whose extent is known, no move is taken for a switch.
static void large_frame(void) {
    static char stack[1 << 20];
    ucontext_t here, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, fiber.uc_link = &here;
    makecontext(&fiber, use_frames, 0), swapcontext(&here, &fiber);
}

int main(int count, char **words) {
#define SCENE(name) if (!strcmp(words[1], #name)) name()
    SCENE(races);
    SCENE(below_stack);
    SCENE(load_below_stack);
    SCENE(overrun);
    SCENE(print);
    SCENE(child);
    SCENE(counted_block);
    SCENE(large_frame);
}
