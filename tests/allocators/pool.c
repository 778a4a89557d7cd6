// A malloc that keeps headers, counts and fails on demand. The lines marked BUG are reported, and no other.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Alignas(64) char pool[1 << 20];
static size_t used, live, calls, refuse;

static size_t *header(void *block) { return (size_t *)block - 1; }

void *malloc(size_t size) {
    calls++;
    if (refuse) return NULL;
    char *block = pool + used + 64;
    used += 64 + (size + 63) / 64 * 64;
    live += *header(block) = size;
    return block;
}

void free(void *block) {
    if (block) live -= *header(block);
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void *realloc(void *old, size_t size) {
    void *block = malloc(size);
    if (block && old) memcpy(block, old, *header(old) < size ? *header(old) : size), free(old);
    return block;
}

int posix_memalign(void **result, size_t alignment, size_t size) { return (*result = malloc(size)) ? 0 : 12; }

int main(void) {
    char *text = strdup("kept");
    int *zeros = calloc(4, sizeof *zeros);
    void *aligned;
    text = reallocarray(text, 10, 10);
    refuse = 1;
    int failed = !malloc(1) && !realloc(text, 200);
    refuse = 0;
    failed += posix_memalign(&aligned, 32, 7);
    size_t figures[] = {live, calls, (uintptr_t)text % 64};
    printf("%s %d %d %zu %zu %zu\n", text, zeros[3], failed, figures[0], figures[1], figures[2]);
    text[101] = 1; // BUG
    free(aligned), free(zeros), free(text);
    volatile int stale = zeros[1]; // BUG
    free(text); // BUG
    malloc(5); // BUG
    return 0;
}
