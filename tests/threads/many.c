// Short-lived threads, joined and detached, and then a thousand at once. Prints the peak memory after each part.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t everyone;
static sem_t done;
static long count;

static void *work(void *waits) {
    if (waits) pthread_barrier_wait(&everyone);
    pthread_mutex_lock(&guard);
    count++;
    pthread_mutex_unlock(&guard);
    sem_post(&done);
    return NULL;
}

static void print_peak(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_maxrss);
}

static void one_by_one(int threads) {
    for (pthread_t thread; threads--; sem_wait(&done)) {
        if (pthread_create(&thread, NULL, work, NULL)) exit(1);
        threads % 2 ? pthread_detach(thread) : pthread_join(thread, NULL);
    }
    print_peak();
}

int main(int words, char **word) {
    static pthread_t threads[1000];
    sem_init(&done, 0, 0);
    one_by_one(2000);
    one_by_one(words > 1 ? atoi(word[1]) : 8000);
    pthread_barrier_init(&everyone, NULL, 1000);
    for (int at = 0; at < 1000; at++)
        if (pthread_create(&threads[at], NULL, work, threads)) return 1;
    for (int at = 0; at < 1000; at++) pthread_join(threads[at], NULL);
    print_peak();
}
