// The optimiser walks two arrays with one pointer and their distance, and lends a slot to something with no name.
// expect: clean
// modes: sgcheck
// builds: gcc -O2, gcc -Os, gcc -O3, clang -O2, clang -Os
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))

struct wide { long values[12]; };
volatile int count = 12;

NOINLINE void add(long *to, const long *from, const long *other, int length) {
    for (const long *end = from + length; from != end;) *to++ = *from++ + *other++;
}

NOINLINE void widen(long *to, const char *from, long length) {
    for (long at = 0; at < length; at++) to[at] = from[at];
}

NOINLINE long rebase(const long *in_old, const long *old, const long *fresh) { return fresh[in_old - old]; }

NOINLINE struct wide make(void) {
    struct wide made;
    for (int at = 0; at < count; at++) made.values[at] = at;
    return made;
}

NOINLINE long depth(long *values, int left) {
    long own[2] = {left, 1};
    return left ? depth(own, left - 1) + values[left > 2 ? 11 : 1] : values[1];
}

int main(void) {
    long sum = make().values[count - 1], first[12], second[12], *block = calloc(12, sizeof *block);
    char text[12];
    snprintf(text, sizeof text, "%011d", count);
    widen(first, text, count), widen(block, text, count);
    add(second, first, block, count), add(block, second, first, count);
    printf("%ld %ld %ld\n", sum + rebase(first + 3, first, block), rebase(first + 3, first, second), depth(first, 3));
    free(block);
}
