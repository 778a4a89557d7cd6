// An overflow in a program with another C library.
// expect: heap-buffer-overflow
// modes: memcheck addrcheck sgcheck
// builds: musl-gcc -O0
#include <stdlib.h>
#include <string.h>

int main(void) {
    char *volatile name = malloc(5);
    strcpy(name, getenv("no such name") ?: "hello"); // BUG
    free(name);
}
