/* One fault of each main kind, chosen by the argument. Each is in a function of that name. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vakt.h>

static volatile int four = 4;
static int shared, table[4];

static void overflow(void) { ((int *)malloc(16))[four] = 1; }

static void freed(void) {
    char *text = strdup("text");
    free(text);
    printf("%d\n", *text);
}

static void unset(void) {
    if (((int *)malloc(32))[four]) puts("set");
}

static void leak(void) {
    for (int count = 0; count < 4; count++) strdup("text");
}

static void local(void) {
    int before[4] = {0}, after[4] = {0};
    after[four] = before[0];
}

static void probed(void) {
    char large[400000];
    large[sizeof large - 4 + four] = 1;
}

/* These three are for an optimised build. */
__attribute__((noinline)) static void passed(volatile int *numbers) { numbers[four] = 1; }

__attribute__((noinline)) static void lend(void) {
    int numbers[4];
    passed(numbers);
}

__attribute__((noinline)) static void smash(void) {
    volatile int numbers[4];
    for (int index = 0; index < 6 * four; index++) numbers[index] = index;
}

static void global(void) { table[four] = 1; }

static void crash(void) { *(int *)(long)four = 1; }

static void requested(void) {
    int value = 1;
    VAKT_MAKE_UNDEFINED(&value, sizeof value);
    VAKT_CHECK_DEFINED(&value, sizeof value);
}

static void soft(void) {
    long double sum = ((double *)malloc(64))[four] + 1.0L;
    if ((double)sum > 0) puts("set");
}

static void scalable(void) { __asm__ volatile(".inst 0x0420e3e0 // cntb x0" ::: "x0"); }

static void *race(void *unused) {
    shared++;
    return unused;
}

int main(int count, char **arguments) {
#define RUN(name) if (strcmp(arguments[1], #name) == 0) name()
    RUN(overflow); RUN(freed); RUN(unset); RUN(leak); RUN(local); RUN(global); RUN(crash); RUN(requested);
    RUN(probed); RUN(smash); RUN(soft); RUN(scalable);
    if (strcmp(arguments[1], "passed") == 0) lend();
    if (strcmp(arguments[1], "race") == 0) {
        pthread_t threads[2];
        for (int index = 0; index < 2; index++) pthread_create(threads + index, NULL, race, NULL);
        for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
    }
}
