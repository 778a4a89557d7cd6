#include "marks.h"
#include <stdlib.h>

// Reads one element too many.
int total_of(int count) {
    int *marks = calloc(count, sizeof *marks), total = 0;
    for (int i = 0; i <= count; i++)
        total += marks[i];
    free(marks);
    return total;
}

// Reads a block after freeing it.
int first_of(int count) {
    int *marks = calloc(count, sizeof *marks);
    free(marks);
    return marks[0];
}
