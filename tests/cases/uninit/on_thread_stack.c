// A local of a second thread is never set.
// expect: uninitialized-value
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
#include <pthread.h>
#include <stdio.h>

static void *work(void *unused) {
    int counts[3000];
    if (counts[7] > 0) // BUG
        puts("some");
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}
