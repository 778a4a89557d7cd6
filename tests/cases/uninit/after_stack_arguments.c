// expect: uninitialized-value
// modes: memcheck
// builds: gcc -O0, clang -O0
// The frame of `unset` lies where the arguments of `first` were.
struct wide { long values[8]; };

static long first(struct wide wide) { return wide.values[0]; }

static int unset(void) {
    long value;
    if (value > 3) return first((struct wide){{1}}) - 1; // BUG
    return 0;
}

int main(void) {
    struct wide wide = {{1, 2, 3, 4, 5, 6, 7, 8}};
    if (first(wide) == 1) return unset();
}
