// Branches on an undefined value, in the shapes that optimisers make. The lines marked BUG are reported, and no other.
#include <stdio.h>
#include <stdlib.h>

// `u` is undefined, `no` is a defined 0, and `one` points to a defined 1.
#define TRY(text)                                                                                                      \
    do {                                                                                                               \
        long result = 0;                                                                                               \
        __asm__ volatile(text "\n9:" : [r] "+&r"(result) : [u] "r"(*u), [no] "r"(0L), [one] "r"(&one) : "rdx", "xmm1", "cc", "memory"); \
        sink = result;                                                                                                 \
    } while (0)

volatile long sink, one = 1;

int main(void) {
    long *u = malloc(sizeof *u);
    // `no && u > 5` with its tests swapped, in several forms.
    TRY("cmp $5, %[u]; jle 9f; test %[no], %[no]; je 9f; movq $1, (%[one])");
    TRY("cmp $5, %[u]; jg 1f; jmp 9f; 1: cmpq $1, (%[one]); je 9f; movq $1, (%[one])");
    TRY("cmp $5, %[u]; jle 9f; mov (%[one]), %%rdx; and $2, %%edx; je 9f; movq $1, (%[one])");
    TRY("cmp $5, %[u]; jle 9f; cmp $9, %[u]; jge 9f; test %[no], %[no]; je 9f; movq $1, (%[one])");
    TRY("movq %[u], %%xmm1; ucomisd %%xmm1, %%xmm1; jp 9f; test %[no], %[no]; je 9f; movq $1, (%[one])");
    // A choice between values of which neither is used.
    TRY("test %[u], %[u]; je 1f; mov (%[one]), %[r]; 1: test %[no], %[no]; cmove %[no], %[r]");

    TRY("cmp $5, %[u]; jle 9f; test %[no], %[no]; jne 9f; movq $1, (%[one])"); // BUG
    TRY("cmp $5, %[u]; jle 9f; mov $1, %[r]"); // BUG
    TRY("cmp $5, %[u]; jle 9f; mov $1, %[r]; test %[no], %[no]; je 9f; ud2"); // BUG
    TRY("cmp $5, %[u]; jle 9f; mov (%[one]), %[r]; test %[r], %[r]; jne 9f; ud2"); // BUG
    TRY("cmp $5, %[u]; je 1f; cmp $1, %[no]; 1: mov $0, %%edx; sete %%dl; mov %%rdx, %[r]"); // BUG
    TRY("cmp $5, %[u]; jle 9f; movq $1, (%[one]); test %[no], %[no]; je 9f; ud2"); // BUG
    TRY("test %[u], %[u]; je 1f; mov (%[one]), %[r]; 1: test %[no], %[no]; cmovne %[no], %[r]"); // BUG
    // Results that the look-ahead cannot work out, from inputs that differ.
    TRY("cmp $5, %[u]; jle 1f; cvtsi2sdq (%[one]), %%xmm1; jmp 2f; 1: cvtsi2sd %[no], %%xmm1; 2: addsd %%xmm1, %%xmm1; movq %%xmm1, %[r]"); // BUG
    TRY("cmp $5, %[u]; mov $0, %%edx; jle 1f; mov $1, %%edx; 1: cmp $1, %%edx; mov $0, %%edx; sete %%dl; mov %%rdx, %[r]"); // BUG
    free(u);
    puts("done");
}
