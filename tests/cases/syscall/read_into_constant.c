// The memory is there, but cannot be written.
// expect: wild-access
// modes: memcheck
// builds: gcc -O0
#include <unistd.h>

int main(void) {
    int ends[2];
    char *line = "room for a line";
    if (pipe(ends) || write(ends[1], "text", 4) != 4) return 2;
    return read(ends[0], line, 4) == 4; // BUG
}
