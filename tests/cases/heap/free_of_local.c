// A local array is given to free.
// expect: bad-free
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <stdlib.h>

int main(void) {
    char text[32], *volatile pointer = text;
    free(pointer); // BUG
}
