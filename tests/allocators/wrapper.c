// A malloc that notes who calls it and passes the request on. The lines marked BUG are reported, and no other.
#include <execinfo.h>
#include <stdio.h>

void *__libc_malloc(size_t);
void __libc_free(void *);
static int calls, is_inside, depth;

void *malloc(size_t size) {
    void *frames[32];
    if (!is_inside++) calls++, depth = backtrace(frames, 32);
    is_inside--;
    return __libc_malloc(size);
}

void free(void *block) { __libc_free(block); }

int main(void) {
    free(malloc(1));
    char *name = malloc(4);
    printf("%d %d\n", calls, depth);
    name[4] = 1; // BUG
    free(name);
}
