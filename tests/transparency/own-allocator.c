// A program that has a malloc of its own still has it called, though the checkers give it other blocks.
#include "t.h"

static _Alignas(16) char arena[1 << 20];
static size_t used;

void *malloc(size_t size) { return arena + (used += 16 + (size + 15) / 16 * 16) - (size + 15) / 16 * 16; }
void *calloc(size_t count, size_t size) { return arena + (used += 16 + count * size * 16) - count * size * 16; }
void free(void *block) {}

int main(void) {
    char *volatile copy = strdup("text");
    SAY("%s took %zu bytes", copy, used);
    free(copy);
    return done();
}
