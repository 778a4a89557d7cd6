// Pointers that are formed near, between or outside of arrays, and used within them.
// expect: clean
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int one[4] = {1, 2, 3, 4}, two[4] = {5, 6, 7, 8};
struct pair { int left[3], right[3]; };

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static long parse(const char *text) {
    char copy[16], *end;
    strcpy(copy, text);
    long value = strtol(copy, &end, 10);
    return value + *end;
}

static int tail(long n) {
    int count = 4, low[4] = {1, 2, 3, 4}, high[4] = {5, 6, 7, 8};
    struct pair pairs[2] = {{{1}, {2}}, {{3}, {4}}};
    int *from_one = high - 1;
    qsort(high, count, sizeof *high, compare);
    int sum = *(low + n - 1) + *(high + n - 1) + (low + 4)[-n] + (high + 4)[-n] + from_one[n];
    sum += *(one + n - 1);
    sum += (one + 4)[-n];
    sum += (two - 1)[n];
    return sum + pairs[n % 2].right[n % 3] + *(int *)((uintptr_t)&pairs[1].left[1] & ~3UL);
}

int main(void) {
    for (long n = 1; n <= 4; n++)
        printf("%d %ld\n", tail(n), parse(n % 2 ? "12x" : "345"));
}
