// A name is three bytes too long for its buffer, and harms nothing yet.
// expect: stack-buffer-overflow
// modes: sgcheck
// builds: gcc -O2, clang -O2
// also: stack-buffer-overflow
// fields: object.name=name
#include <stdio.h>
#include <string.h>

const char *volatile given = "Bartholomew Q.";

int main(void) {
    char name[12];
    strcpy(name, given); // BUG
    return puts(name) < 0;
}
