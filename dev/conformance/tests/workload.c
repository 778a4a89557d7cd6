// Ordinary work of many kinds, whose every result is printed: flags that live long, vectors, calls and thread-locals.
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __thread unsigned __int128 sum = 1;
static jmp_buf out;

static int compare(const void *a, const void *b) { return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b); }

static int descend(int depth) {
    if (depth == 0) longjmp(out, 7);
    return descend(depth - 1) + 1;
}

int main(int count, char **words) {
    int numbers[40];
    char text[200];
    for (int i = 0; i < 40; i++) sum = sum * 0xfffffffffffffff1u + i, numbers[i] = sum >> 70;
    qsort(numbers, 40, sizeof *numbers, compare);
    for (int i = 0; i < 40; i += 13) {
        snprintf(text, sizeof text, "%d %.12g %Lf", numbers[i], sin(numbers[i]) + log(i + count), (long double)numbers[i] / 3);
        printf("%s|%zu|%g\n", text, strlen(text), strtod(strchr(text, ' '), NULL));
    }
    if (!setjmp(out)) descend(9);
    printf("%llx\n", (unsigned long long)(sum / (numbers[3] | 1u)));
}
