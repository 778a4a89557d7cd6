// An index jumps the guard zone and lands in a live block.
// expect: heap-buffer-overflow
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
// also: leak
#include <stdint.h>
#include <stdlib.h>

int main(void) {
    long *first = calloc(4, sizeof *first), *others[40]; // ALLOCATED
    for (int at = 0; at < 40; at++)
        others[at] =
            calloc(4, sizeof *first);
    long distance = ((intptr_t)others[2] - (intptr_t)first) / 8;
    first[distance] = 1; // BUG
}
