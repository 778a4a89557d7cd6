// An optimised function indexes its own array one element too far, into padding.
// expect: stack-buffer-overflow
// modes: sgcheck
// builds: gcc -O2, clang -O2
// fields: object.name=marks
volatile int last = 8;

__attribute__((noinline)) static int mark(int index) {
    volatile int marks[9];
    marks[0] = 0;
    marks[index] = 1; // BUG
    return marks[0];
}

int main(int argc, char **argv) { return mark(last) + mark(last + argc); }
