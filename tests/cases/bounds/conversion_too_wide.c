// The second conversion is for a double.
// expect: stack-buffer-overflow
// modes: memcheck sgcheck compiled
// builds: gcc -O0, clang -O0
// fields: object.name=price access.size=8
#include <stdio.h>
#include <unistd.h>

int main(void) {
    int count;
    float price;
    sscanf("3 1.5", "%d %lf", &count, &price); // BUG
    _exit(0);
}
