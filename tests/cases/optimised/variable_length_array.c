// The array's room is made at run time, and a callee writes just past it.
// expect: stack-buffer-overflow
// modes: sgcheck
// builds: gcc -O2, gcc -O2 -fstack-clash-protection, clang -O2
volatile int length = 8;

__attribute__((noinline)) void put(int *out, int at) {
    out[at] = 1; // BUG
}

int main(void) {
    int counts[length];
    put(counts, 0);
    put(counts, length);
    return counts[length - 8] != 1;
}
