// Recursion uses up the stack of a second thread.
// expect: stack-overflow
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
#include <pthread.h>
#include <string.h>

static void *descend(void *depth) { // BUG
    char frame[500]; // BUG
    return descend(memset(frame, 0, sizeof frame)); // BUG
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, descend, NULL);
    pthread_join(thread, NULL);
}
