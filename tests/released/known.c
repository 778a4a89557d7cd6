// Release 0.1.0 ran this, built by gcc 12 with -g, and stored the other files in this folder.
#include <stdlib.h>
#include <string.h>

static void twins(char *name) {
    int index = 4;
    name[index] = 0;
    index = 5;
    name[index] = 0;
    // A new twin goes here.
}

int main(void) {
    char *name = malloc(4);
    twins(name);
    strcpy(name, getenv("UNSET") ? "" : "four");
    if (*(int *)malloc(8))
        return 0;
    free(name);
    free(name);
}
