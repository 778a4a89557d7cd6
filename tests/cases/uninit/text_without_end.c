// A string was never given its terminator.
// expect: uninitialized-value
// modes: memcheck sgcheck
// builds: gcc -O0
#include <string.h>

int main(void) {
    char name[16];
    memcpy(name, "abc", 3);
    return strlen(name) == 99; // BUG
}
