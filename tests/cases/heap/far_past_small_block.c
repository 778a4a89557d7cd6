// An index lands far beyond every block of its size.
// expect: heap-buffer-overflow or wild-access
// modes: memcheck addrcheck sgcheck compiled
// builds: gcc -O0
#include <stdlib.h>

int main(void) {
    int *cells = malloc(10 * sizeof *cells);
    cells[20000] = 1; // BUG
    free(cells);
}
