// The kernel is offered more than a local buffer holds.
// expect: stack-buffer-overflow
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
// fields: object.name=line
#include <unistd.h>

int main(void) {
    char line[24];
    volatile size_t room = 32;
    return read(0, line, room) < 0; // BUG
}
