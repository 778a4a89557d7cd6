// A null pointer is given to a replaced function.
// expect: null-dereference
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <string.h>

int main(void) {
    return strlen(getenv("no such name")); // BUG
}
