// A pointer to a variable-length array goes through a function, and the array is named again before it is used.
// expect: stack-buffer-overflow
// modes: memcheck
// builds: gcc -O0, clang -O0
struct point { int x, y, z; } *kept;

static struct point *same(struct point *pointer) { return pointer; }

int main(int argc, char **argv) {
    struct point points[9 + argc];
    struct point *all = same(&points[0]);
    all[9 + argc].x = 1; // BUG
    kept = &points[0];
    return 0;
}
