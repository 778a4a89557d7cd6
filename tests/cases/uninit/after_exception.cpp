// Frames that an exception has left must not lend their values to later ones.
// expect: uninitialized-value
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
#include <stdio.h>
#include <string.h>

static void attempt(bool fills) {
    int cells[200];
    if (fills) {
        memset(cells, 1, sizeof cells);
        throw 1;
    }
    if (cells[100]) // BUG
        puts("set");
}

int main() {
    try {
        attempt(true);
    } catch (int) {
    }
    attempt(false);
}
