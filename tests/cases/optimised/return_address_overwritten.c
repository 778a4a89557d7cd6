// A loop runs over its frame and replaces the return address. The report is about the write, not the later crash.
// expect: stack-buffer-overflow
// modes: memcheck sgcheck
// builds: gcc -O2, clang -O2
// flags: -fno-stack-protector
// also: wild-access null-dereference
volatile int count = 24;

__attribute__((noinline)) static int total(void) {
    volatile int marks[8];
    for (int i = 0; i < count; i++)
        marks[i] = i; // BUG
    return marks[1];
}

int main(void) { return total() + count; }
