// The room is rounded up to 16 bytes. Clang's debug information shows that the array ends sooner; Clang 19's only for LLDB.
// expect: stack-buffer-overflow
// modes: sgcheck
// builds: clang -O2
// flags: -glldb
// fields: object.name=counts object.size=20
#include <unistd.h>

int *volatile kept;
volatile long wanted = 5;

int main(void) {
    long length = wanted;
    int counts[length];
    kept = counts;
    wanted = length;
    counts[wanted] = 1; // BUG
    wanted = length;
    _exit(0);
}
