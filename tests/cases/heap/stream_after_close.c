// A stream is read after it was closed.
// expect: heap-use-after-free
// modes: compiled
// builds: gcc -O0, clang -O2
#include <stdio.h>

int main(int argc, char **argv) {
    FILE *volatile input = fopen(argv[0], "r");
    fclose(input); // FREED
    printf("%d\n", fgetc(input)); // BUG
}
