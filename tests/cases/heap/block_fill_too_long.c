// A fill by one instruction runs past the block.
// expect: heap-buffer-overflow
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <stdlib.h>

int main(void) {
    char *block = malloc(100), *to = block;
    long count = 101;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory"); // BUG
    free(block);
}
