// The kernel is told to read past a block, through a pointer whose origin is known.
// expect: heap-buffer-overflow
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char *message = calloc(10, 1); // ALLOCATED
    write(open("/dev/null", O_WRONLY), message, 11 + argc); // BUG
    free(message);
}
