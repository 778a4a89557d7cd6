// cc: gcc -fno-builtin
// The commonest string functions, at every short length and up to the end of a page, against plain loops.
#include "t.h"

static int sign(int number) { return (number > 0) - (number < 0); }

static void check(unsigned char *a, unsigned char *b, size_t size, u64 seed) {
    char *text = (char *)a, *copy = (char *)b;
    for (size_t i = 0; i < size; i++) a[i] = 1 + (seed = mix(seed, i)) % 254;
    a[size] = 0, b[size] = 255;
    CHECK(strlen(text) == size && memset(b, seed, size) == b && b[size] == 255);
    for (size_t i = 0; i < size; i++) CHECK(b[i] == (unsigned char)seed);
    CHECK(seed % 2 ? memcpy(b, a, size) == b : mempcpy(b, a, size) == b + size);
    CHECK(b[size] == 255);
    for (size_t i = 0; i < size; i++) CHECK(b[i] == a[i]);
    CHECK(memcmp(a, b, size) == 0 && strncmp(text, copy, size) == 0 && strcmp(text, copy) < 0);
    CHECK(!memchr(b, 255, size) && !strchr(text, 255) && strchr(text, 0) == text + size);
    b[size] = 0;
    CHECK(strcmp(text, copy) == 0 && strncmp(text, copy, -1) == 0);
    if (size == 0) return;
    size_t at = seed % size;
    b[at] = 255;
    CHECK(sign(memcmp(a, b, size)) == -1 && sign(strcmp(copy, text)) == 1 && sign(strncmp(text, copy, at + 1)) == -1);
    CHECK(memcmp(a, b, at) == 0 && memchr(b, -1, size) == b + at && strchr(copy, 255) == copy + at);
}

int main(void) {
    unsigned char *pages = (unsigned char *)map(4 * PAGE, RW);
    CHECK(mprotect(pages + PAGE, PAGE, PROT_NONE) == 0 && mprotect(pages + 3 * PAGE, PAGE, PROT_NONE) == 0);
    for (size_t size = 0; size < 600; size++) {
        unsigned char *a = malloc(size + 1), *b = malloc(size + 1), local[600];
        check(a, b, size, size), check(a, local, size, 1), free(a), free(b);
        for (size_t gap = 1; gap < 40; gap += 19) check(pages + PAGE - size - 1, pages + 3 * PAGE - size - gap, size, gap);
    }
    return done();
}
