// Both tests pass, in spite of the bugs.
#include "marks.h"
#include <string.h>

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "total") == 0)
        total_of(4);
    else
        first_of(4);
    return 0;
}
