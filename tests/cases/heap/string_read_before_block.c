// A string function reads before a block, through a pointer whose origin is known.
// expect: heap-buffer-overflow
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
// fields: access.op=read object.size=100
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    char *text = calloc(100, 1), copy[100]; // ALLOCATED
    char *start = text - 8;
    strncpy(copy, start, 98 + argc); // BUG
    free(text);
}
