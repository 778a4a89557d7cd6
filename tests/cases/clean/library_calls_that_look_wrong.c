// Correct calls that a rough account of the C library would blame.
// expect: clean
// modes: memcheck compiled
// builds: gcc -O0
#include <errno.h>
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void) {
    char from[4] = "abc", to[4], line[16] = "head", digits[3] = {'4', '2', ';'};
    void (*volatile copy)(const void *, void *, size_t) = bcopy;
    copy(from, to, sizeof to);
    // The text that is appended lies just before where it goes.
    snprintf(line + 4, sizeof line - 4, "%.4s", line);
    printf("%s %s %d %d\n", to, line, atoi(digits), snprintf(line, 0, "%s", line));
    printf("%2$.*1$s %3$Lg %4$s\n", 2, digits, 1.5L, from);
    char *whole = realpath("/", NULL);
    void *frames[32];
    printf("%s %d\n", whole, backtrace(frames, 32));
    free(whole);
    struct stat facts;
    printf("%d\n", stat("", &facts) == -1 && errno == ENOENT);
}
