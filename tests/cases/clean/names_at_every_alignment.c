// The dynamic linker and the C library scan strings that end where their blocks do, with functions that have no symbols.
// expect: clean
// modes: memcheck
// builds: gcc -O0
// options: --partial-loads-ok=no
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    const char *names[] = {"libm.so.6", "libresolv.so.2", "libutil.so.1", "libanl.so.1", "librt.so.1", "libabsent.so"};
    for (int at = 0; at < 6 * 8; at++) {
        char *block = malloc(at / 6 + strlen(names[at % 6]) + 1), *name = strcpy(block + at / 6, names[at % 6]);
        printf("%s: %d\n", name, dlopen(name, RTLD_NOW) != NULL);
        free(strdup(name));
        free(block);
    }
}
