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

static void global(void) { table[four] = 1; }

static void crash(void) { *(int *)(long)four = 1; }

static void requested(void) {
    int value = 1;
    VAKT_MAKE_UNDEFINED(&value, sizeof value);
    VAKT_CHECK_DEFINED(&value, sizeof value);
}

static void *race(void *unused) {
    shared++;
    return unused;
}

int main(int count, char **arguments) {
#define RUN(name) if (strcmp(arguments[1], #name) == 0) name()
    RUN(overflow); RUN(freed); RUN(unset); RUN(leak); RUN(local); RUN(global); RUN(crash); RUN(requested);
    if (strcmp(arguments[1], "race") == 0) {
        pthread_t threads[2];
        for (int index = 0; index < 2; index++) pthread_create(threads + index, NULL, race, NULL);
        for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
    }
}
