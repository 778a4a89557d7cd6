// GCC sees which registers these functions leave alone, and keeps numbers in them across the calls.
#include <stdio.h>

static _Alignas(16) char arena[1 << 20];
static volatile size_t used, freed;
static char *volatile block;

__attribute__((noinline)) void *malloc(size_t size) { return arena + (used += (size + 15) / 16 * 16); }
__attribute__((noinline)) void free(void *start) { freed++; }

__attribute__((noinline)) static double work(double sum, double step) {
    for (int round = 0; round < 100; round++) block = malloc(24), sum = sum * 1.01 + step, free(block), step += 0.5;
    return sum;
}

int main(int count, char **words) {
    fprintf(stderr, "%s\n", work(count, 2) > 0 && used ? "own allocator" : "replaced");
    printf("%f\n", work(count, 2));
}
