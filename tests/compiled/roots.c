// Keeps the only pointer to a block in the place that the argument names, and exits.
#define _GNU_SOURCE
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

static void *volatile global, *volatile *volatile address;
static __thread void *volatile per_thread;
static volatile struct __attribute__((packed, aligned(8))) { char tag; void *pointer; } packed;
static sem_t ready;
static jmp_buf back;

static void *hold(void *unused) {
    void *volatile local = malloc(10);
    for (sem_post(&ready); local;) pause();
    return unused;
}

static void lose(int depth, int jumps) {
    void *volatile local = depth ? NULL : malloc(10);
    address = &local;
    if (depth) lose(depth - 1, jumps);
    else if (jumps) longjmp(back, 1);
}

// In a frame of its own, which leaves no copy of the pointer in main's.
static void keep_at(volatile void *place) {
    void *block = malloc(10);
    memcpy((void *)place, &block, sizeof block);
}

static void *keep_and_end(void *unused) { return keep_at(&per_thread), unused; }
static void leave(void) { exit(0); }

// Exits on a fiber, while a frame below the fiber's stack holds a block.
static void leave_on(char *stack, size_t size, int holds) {
    static ucontext_t home, fiber;
    void *volatile local = holds ? malloc(10) : NULL;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    makecontext(&fiber, leave, 0);
    swapcontext(&home, &fiber);
    free(local);
}

int main(int argc, char **argv) {
#define IN(name) if (!strcmp(argv[1], #name))
    void *volatile *mapping = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char stack[1 << 17];
    pthread_t thread;
    IN(global) keep_at(&global);
    IN(tls) keep_at(&per_thread);
    IN(ended_tls) pthread_create(&thread, NULL, keep_and_end, NULL), pthread_join(thread, NULL);
    IN(packed) keep_at(&packed.pointer);
    IN(poisoned) keep_at(global = malloc(8)), __asan_poison_memory_region(global, 8);
    IN(stack) pthread_create(&thread, NULL, hold, NULL), sem_wait(&ready);
    IN(mapping) keep_at(mapping);
    IN(withdrawn) {
        __lsan_register_root_region((void *)mapping, 8192), keep_at(mapping);
        if (__lsan_do_recoverable_leak_check()) return 2;
        __lsan_unregister_root_region((void *)mapping, 8192);
    }
    IN(guarded_block) {
        char *block = global = aligned_alloc(4096, 8192);
        keep_at(block + 4096), madvise(block, 4096, 102);
    }
    IN(under_fiber) leave_on(stack, sizeof stack, 1);
    IN(returned_under_fiber) lose(300, 0), leave_on(stack, sizeof stack, 0);
    IN(abandoned) if (!setjmp(back)) lose(300, 1);
    exit(0);
}
