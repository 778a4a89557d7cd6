/* Joins order the threads whose handles `pthread_create` never gave: the main one, and one from `thrd_create`. */
#include <pthread.h>
#include <stdio.h>
#include <threads.h>

static int shared;
static pthread_t first;

static int add(void *unused) { return ++shared; }

static void *outlive(void *unused) {
    pthread_join(first, NULL);
    printf("%d\n", ++shared);
    return unused;
}

int main(void) {
    thrd_t adder;
    pthread_t last;
    thrd_create(&adder, add, NULL);
    thrd_join(adder, NULL);
    first = pthread_self();
    pthread_create(&last, NULL, outlive, NULL);
    shared++;
    pthread_exit(NULL);
}
