// A test of an undefined value with a copy of a loop on each way. The lines marked BUG are reported, and no other.
#include <stdio.h>
#include <stdlib.h>

// Each copy runs its body `rounds` times. `u` is undefined, and `no` is a defined 0.
#define LOOPS(rounds, one, other)                                                                                      \
    ({                                                                                                                 \
        long result = 0, left = rounds;                                                                                \
        __asm__ volatile("test %[u], %[u]; je 2f; 1: " one "; dec %[n]; jne 1b; jmp 9f; 2: " other "; dec %[n]; jne 2b; 9:" \
                         : [r] "+&r"(result), [n] "+&r"(left) : [u] "r"(*u), [no] "r"(0L), [out] "r"(out) : "rdx", "cc", "memory"); \
        result;                                                                                                        \
    })

long out[16];

__attribute__((noinline)) static long twice(long *u, long rounds) { return LOOPS(rounds, "add $2, %[r]", "inc %[r]; inc %[r]"); }

int main(void) {
    long *u = malloc(sizeof *u);
    // The copies differ in what they never do, in their instructions, and in the scraps that they leave.
    printf("%ld\n", LOOPS(9, "add $2, %[r]; test %[no], %[no]; je 3f; ud2; 3:", "inc %[r]; inc %[r]"));
    printf("%ld\n", LOOPS(9, "mov %[n], %%rdx; mov %%rdx, (%[out], %[n], 8)", "mov %[n], (%[out], %[n], 8)"));

    LOOPS(9, "movq $1, (%[out], %[n], 8)", "movq $2, (%[out], %[n], 8)"); // BUG
    if (LOOPS(9, "add $2, %[r]", "inc %[r]") == 4) puts("never"); // BUG
    // It is too long to be followed.
    LOOPS(400000, "add $2, %[r]", "inc %[r]"); // BUG
    // So is the second of these, but its ways have met before.
    printf("%ld\n", twice(u, 9));
    printf("%ld\n", twice(u, 400000));
    free(u);
}
