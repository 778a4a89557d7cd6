// Frames that a jump has left must not lend their values to later ones.
// expect: uninitialized-value
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

static jmp_buf back;

static void attempt(int fills) {
    int cells[200];
    if (fills) {
        memset(cells, 1, sizeof cells);
        longjmp(back, 1);
    }
    if (cells[100]) // BUG
        puts("set");
}

int main(void) {
    attempt(!setjmp(back));
}
