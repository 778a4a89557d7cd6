// The undefined bits of a byte have a pattern that the shadow cannot hold as it is.
// expect: uninitialized-value
// modes: memcheck sgcheck
// builds: gcc -O0
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    unsigned char *bytes = malloc(2), copy[2];
    bytes[0] &= 0x56;
    bytes[1] &= 0x57;
    memmove(copy, bytes, strlen(getenv("no such name") ?: "ab"));
    if (copy[0] & 0xa9 || copy[1] & 0xa8)
        puts("never");
    if (copy[1] & 1) // BUG
        puts("odd");
    free(bytes);
}
