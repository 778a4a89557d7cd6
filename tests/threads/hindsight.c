// Flags that are each used once, so that with no debug information their stores are known as atomic only afterwards.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static atomic_long early, late, asked, answered, sent;
static long data;
static pthread_barrier_t both;

#define SET(flag) atomic_store_explicit(&flag, 1, memory_order_release)
#define AWAIT(flag) while (!atomic_load_explicit(&flag, memory_order_acquire))

__attribute__((noinline)) static void update(void) { data++; }

static void *first(void *unused) {
    SET(early);
    pthread_barrier_wait(&both);
    update();
    pthread_barrier_wait(&both), pthread_barrier_wait(&both);
    // This setting of the process holds the main thread back, and is not taken for an order.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return unused;
}

// `first` learns of `late`. So whoever acquires `early`, and with it all that `first` knows, finds `late` ordered already.
static void *second(void *unused) {
    pthread_barrier_wait(&both), pthread_barrier_wait(&both);
    SET(late);
    pthread_barrier_wait(&both);
    return unused;
}

// The load of `answered` is made at the same time, by the detector's clock, as the store to `asked`.
static void *ask(void *unused) {
    SET(asked);
    AWAIT(answered);
    update();
    return unused;
}

// The only writer of an index needs no locked instruction.
static void *produce(void *unused) {
    update();
    atomic_store_explicit(&sent, atomic_load_explicit(&sent, memory_order_relaxed) + 1, memory_order_release);
    return unused;
}

int main(void) {
    pthread_t threads[4];
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&threads[0], NULL, first, NULL), pthread_create(&threads[1], NULL, second, NULL);
    for (int is_done = 0; !is_done; sched_yield()) prctl(PR_GET_CHILD_SUBREAPER, &is_done);
    AWAIT(early);
    AWAIT(late);
    update();

    pthread_create(&threads[2], NULL, ask, NULL);
    usleep(50000);
    AWAIT(asked);
    update();
    SET(answered);
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);

    pthread_create(&threads[3], NULL, produce, NULL);
    AWAIT(sent);
    update();
    pthread_join(threads[3], NULL);
    printf("%ld\n", data);
}
