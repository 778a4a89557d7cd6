// A function changes its own return address, and a stack is saved and put back over live frames.
// expect: clean
// modes: memcheck sgcheck
// builds: gcc -O0, gcc -O2, clang -O2
// flags: -fno-omit-frame-pointer
#include <stdio.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))

static char saved[4096];

NOINLINE static void replace(void *volatile *word) { *word = *word; }

NOINLINE static void save_and_restore(char *low, char *high) {
    memcpy(saved, low, high - low);
    memcpy(low, saved, high - low);
}

NOINLINE static int inner(char *top) {
    char text[40];
    snprintf(text, sizeof text, "%d", 1);
    replace((void **)__builtin_frame_address(0));
    replace((void **)__builtin_frame_address(0) + 1);
    char *volatile frame = __builtin_frame_address(0);
    save_and_restore(frame - 64, top);
    return text[0];
}

NOINLINE static int outer(char *top) {
    char text[40];
    snprintf(text, sizeof text, "%d", inner(top));
    return text[0];
}

int main(void) { printf("%d\n", outer(__builtin_frame_address(0))); }
