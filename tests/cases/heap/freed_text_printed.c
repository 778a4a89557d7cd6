// A freed string is read deep inside the C library.
// expect: heap-use-after-free
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    char *name = strdup("a name of some length"); // ALLOCATED
    free(name); // FREED
    printf("%s!\n", name); // BUG
}
