// Far more is freed after a block than the quarantine holds, but a local still points to it.
// expect: heap-use-after-free
// modes: memcheck
// builds: gcc -O0
#include <stdlib.h>

int main(void) {
    char *old = malloc(4000), *latest = NULL;
    free(old); // FREED
    for (int round = 0; round < 15000 && latest != old; round++) {
        free(latest);
        latest = malloc(4000);
    }
    old[0] = 1; // BUG
    free(latest);
    return 0;
}
