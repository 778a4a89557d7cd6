// A function hands out a global array, which its caller overruns.
// expect: global-buffer-overflow
// modes: sgcheck
// builds: gcc -O2, clang -O2
// fields: object.name=scratch
int scratch[10], uses;

__attribute__((noinline, weak)) int *take_scratch(void) {
    uses++;
    return scratch;
}

int main(int argc, char **argv) {
    int *numbers = take_scratch();
    numbers[9 + argc] = 1; // BUG
}
