// A callee steps a pointer over its caller's frame, a word at a time.
// expect: stack-buffer-overflow
// modes: memcheck
// builds: gcc -O2, clang -O2, gcc -Os
// flags: -fno-stack-protector
#include <unistd.h>

volatile long seed = 1;

__attribute__((noinline)) void fill(long *out, long count) {
    while (count--) *out++ = seed; // BUG
}

int main(int argc, char **argv) {
    long values[8];
    fill(values, 11 + argc);
    _exit(values[1] == 0);
}
