// Fibers run on arrays in a frame of main, and share undefined memory with the frames below it.
// expect: clean
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0, gcc -O2, clang -O2
#include <stdio.h>
#include <ucontext.h>

static ucontext_t home, fibers[2];
static int *volatile shared;

static void run(int number) {
    for (int round = 0; round < 3; round++) {
        shared[number * 3 + round] = round;
        swapcontext(&fibers[number], &home);
    }
}

__attribute__((noinline)) static int schedule(void) {
    int results[6], total = 0;
    shared = results;
    for (int turn = 0; turn < 6; turn++)
        swapcontext(&home, &fibers[turn % 2]);
    for (int at = 0; at < 6; at++)
        total += shared[at];
    return total;
}

int main(void) {
    char stacks[2][32768];
    for (int number = 0; number < 2; number++) {
        getcontext(&fibers[number]);
        fibers[number].uc_stack = (stack_t){.ss_sp = stacks[number], .ss_size = sizeof stacks[number]};
        makecontext(&fibers[number], (void (*)(void))run, 1, number);
    }
    printf("%d\n", schedule());
}
