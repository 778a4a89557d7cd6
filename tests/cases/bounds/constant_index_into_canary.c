// A constant index is one too large, and lands on the stack protector's word.
// expect: stack-buffer-overflow
// modes: memcheck
// builds: gcc -O0, clang -O0
// flags: -fstack-protector-all
// fields: object.name=sizes object.index=3

static long third(void) {
    long sizes[3] = {1, 2, 3};
    return sizes[3]; // BUG
}

int main(void) { return third() == 0; }
