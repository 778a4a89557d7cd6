// expect: clean
// modes: memcheck
// builds: gcc -O0, clang -O0
// Two pointers, and the places that hold them, lie the same round distance apart. They have nothing else in common.
#include <stdint.h>
#include <string.h>

#define DISTANCE (1L << 19)
static char before[2 * DISTANCE], small[24], after[2 * DISTANCE];
static char *places[2 * DISTANCE / sizeof(char *) + 1];

int main(int argc, char **argv) {
    before[argc] = small[argc] = after[argc] = 0;
    long middle = DISTANCE / sizeof(char *), way = (uintptr_t)before < (uintptr_t)small ? -1 : 1;
    uintptr_t other = (uintptr_t)small + way * DISTANCE;
    memmove(&places[middle - way * middle], &other, argc * sizeof other);
    places[middle] = small;
    return places[middle - way * middle][argc];
}
