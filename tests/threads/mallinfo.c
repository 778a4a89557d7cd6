// Prints how the heap has grown, by both functions, as a small block and a large one come and go.
#include <malloc.h>
#include <stdio.h>

static size_t at_start;

static void show(void) {
    struct mallinfo2 wide = mallinfo2();
    struct mallinfo narrow = mallinfo();
    printf("%zu %zu\n", wide.uordblks + wide.hblkhd - at_start, narrow.uordblks + narrow.hblkhd - at_start);
}

int main(void) {
    setbuf(stdout, NULL);
    at_start = mallinfo2().uordblks;
    void *small = malloc(50000);
    show();
    void *large = malloc(5000000);
    show();
    free(small), free(large);
    show();
}
