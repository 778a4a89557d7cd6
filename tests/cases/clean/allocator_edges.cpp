// Requests that fail, and ones at the edges, answer as the C library does.
// expect: clean
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <new>

static int handled;

int main() {
    volatile size_t huge = size_t(1) << 60;
    errno = 0;
    void *none = malloc(huge), *kept = malloc(8), *aligned = nullptr;
    printf("%d %d\n", none == nullptr, errno);
    printf("%d %d\n", realloc(kept, huge) == nullptr, posix_memalign(&aligned, 64, huge));
    int status = posix_memalign(&aligned, 4096, 1);
    printf("%d %d %d\n", status, int(uintptr_t(aligned) % 4096), malloc_usable_size(kept) >= 8);
    free(aligned);
    printf("%d\n", realloc(kept, 0) == nullptr);
    printf("%d\n", new (std::nothrow) char[huge] == nullptr);
    std::set_new_handler([] { handled++, std::set_new_handler(nullptr); });
    try {
        puts(new char[huge]);
    } catch (const std::bad_alloc &) {
        printf("%d\n", handled);
    }
    delete[] new char[0];
}
