// A thread that has ended held the only pointer.
// expect: leak
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
// fields: leak.class=definite leak.bytes=77
#include <pthread.h>
#include <stdlib.h>

static void *work(void *unused) {
    char *volatile scratch = malloc(77); // BUG
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}
