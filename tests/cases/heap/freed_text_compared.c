// A comparison that depends on the locale reads a freed string.
// expect: heap-use-after-free
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <stdlib.h>
#include <string.h>

int main(void) {
    char *key = strdup("Content-Type");
    free(key);
    return strcasecmp(key, "content-type"); // BUG
}
