// A block larger than the quarantine is used after it was freed.
// expect: heap-use-after-free
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <stdlib.h>

int main(void) {
    char *image = calloc(64, 1 << 20);
    free(image);
    return image[40 << 20]; // BUG
}
