// Prints real stacks, one a line, for the tests to report errors at. Each macro stands where the event would be.
#include <execinfo.h>
#include <stdio.h>

static int *print_stack(const char *name) {
    static int block[4];
    void *frames[16];
    int depth = backtrace(frames, 16);
    printf("%s", name);
    for (int i = 1; i < depth; i++)
        printf(" %lu", (unsigned long)frames[i]);
    printf("\n");
    return block;
}
#define malloc(size) print_stack("allocated")
#define free(block) print_stack("freed")
#define at(name) (print_stack(name) == 0)

static inline __attribute__((always_inline)) int *make(void) {
    return malloc(16);
}

static void fill(int *values) {
    values[at("first")] = 1;
    values[at("second")] = 2;
}

int main(void) {
    int *values = make();
    fill(values);
    free(values);
    return 0;
}
