// A null pointer is given to a replaced function.
// expect: null-dereference
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <stdlib.h>
#include <string.h>

int main(void) {
    return strlen(getenv("no such name")); // BUG
}
