// The digits fit, but their terminator does not.
// expect: stack-buffer-overflow
// modes: memcheck sgcheck compiled
// builds: gcc -O0, clang -O0
// fields: object.name=year access.size=5
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char year[4];
    sprintf(year, "%d", 2000 + argc); // BUG
    _exit(0);
}
