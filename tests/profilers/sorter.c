// An ordinary program, for comparing counts with Valgrind's.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }

int main(void) {
    enum { WORDS = 20000 };
    // How long strcmp takes depends on where in its page a string lies.
    static _Alignas(4096) char text[WORDS][32];
    char **words = malloc(WORDS * sizeof *words);
    for (int i = 0; i < WORDS; i++) snprintf(words[i] = text[i], 32, "%x-%d", rand(), i);
    qsort(words, WORDS, sizeof *words, compare);
    puts(words[WORDS / 2]);
}
