// The length is that of another buffer.
// expect: global-buffer-overflow
// modes: memcheck sgcheck compiled
// builds: gcc -O0, clang -O0
// fields: object.name=name
#include <stdio.h>

char name[8] = "?", line[64] = "a line of some length\n";

int main(void) {
    FILE *input = fmemopen(line, sizeof line, "r");
    fgets(name, sizeof line, input); // BUG
    return fclose(input);
}
