// An undefined value outlives a signal handler and a move of its pages.
// expect: uninitialized-value
// modes: memcheck sgcheck
// builds: gcc -O0, gcc -O2
// options: --track-origins=yes
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static void handle(int number) {}

int main(void) {
    long *volatile fresh = malloc(8), value = *fresh; // ORIGIN
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    long *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages[3] = value;
    pages = mremap(pages, 4096, 1 << 20, MREMAP_MAYMOVE);
    if (pages[3] == 5) // BUG
        puts("five");
    free(fresh);
}
