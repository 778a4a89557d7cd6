// Blocks are kept in a running thread, in thread-local storage, and in mapped and protected pages.
// expect: clean
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0, gcc -O2
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static __thread void *volatile own;
static int ready[2];

static void *work(void *unused) {
    void *volatile held = malloc(10);
    own = malloc(20);
    write(ready[1], "", 1);
    for (;;)
        pause();
}

int main(void) {
    pthread_t thread;
    char byte;
    pipe(ready);
    pthread_create(&thread, NULL, work, NULL);
    read(ready[0], &byte, 1);
    own = malloc(30);
    void *volatile *pages = mmap(NULL, 1L << 32, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    pages[0] = malloc(40);
    pages[1 << 28] = malloc(50);
    mprotect((void *)pages, 4096, PROT_READ);
}
