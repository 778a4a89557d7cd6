// A variable-length array starts afresh in each round of a loop.
// expect: uninitialized-value
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        int cells[argc * 200];
        if (round == 0)
            memset(cells, 1, sizeof cells);
        if (cells[150]) // BUG
            puts("set");
    }
}
