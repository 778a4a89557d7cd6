// A pointer to a dead local is used in a callee whose frame has taken its place.
// expect: stack-use-after-return
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
// fields: object.name=scores

static int *saved;

static void keep(void) {
    int scores[4] = {1, 2, 3, 4};
    saved = scores;
}

static int total(void) {
    int filler[16] = {0};
    return saved[1] + filler[0]; // BUG
}

int main(void) {
    keep();
    return total() == 99;
}
