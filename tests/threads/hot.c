// Accesses by code that is hot, which are gathered and checked later. The argument names a scene.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { ROUNDS = 40000, PLACES = 1 << 17 };
typedef long pair __attribute__((vector_size(16)));
typedef int loose __attribute__((aligned(1)));

static long words[PLACES];
static pair pairs[PLACES];
static char bytes[8 * PLACES];
static atomic_long made, taken, flags[PLACES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long *volatile nowhere;
static const char *scene;

static int is(const char *name) { return !strcmp(scene, name); }

// Each round has a place of its own, far from the last one's.
static long scattered(long round) { return round * 4099 % PLACES; }

#define AWAIT(condition) for (int tries = 0; !(condition); tries++) if (tries > 500) sched_yield()

// An element is read straight after the load that orders it.
static void *consume(void *is_scattered) {
    long sum = 0;
    for (long round = 0; round < ROUNDS; round++) {
        AWAIT(atomic_load(&made) > round);
        sum += words[is_scattered ? scattered(round) : round];
        atomic_store(&taken, round + 1);
    }
    return (void *)sum;
}

static void produce(int is_scattered) {
    for (long round = 0; round < ROUNDS; round++) {
        words[is_scattered ? scattered(round) : round] = round;
        atomic_store(&made, round + 1);
        AWAIT(atomic_load(&taken) > round);
    }
}

// Each flag is used once, so its load is known for an atomic's only afterwards.
static void *follow_flags(void *unused) {
    long sum = 0;
    for (long round = 0; round < ROUNDS; round++) {
        AWAIT(atomic_load_explicit(&flags[scattered(round)], memory_order_acquire));
        sum += words[scattered(round)]++;
    }
    return (void *)sum;
}

static void *count_under_lock(void *unused) {
    for (long round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&lock);
        words[scattered(round)]++;
        pairs[scattered(round % 99)] += (pair){1, 2};
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

// Only one round, a late one, meets what the main thread has written.
static void *sweep(void *unused) {
    long sum = 0, is_word = is("word") || is("crash"), is_wide = is("wide"), crashes = is("crash");
    // This setting of the process holds the thread back, and is not taken for an order.
    for (int is_done = 0; !is_done; sched_yield()) prctl(PR_GET_CHILD_SUBREAPER, &is_done);
    for (long round = 0; round < ROUNDS; round++) {
        long at = scattered(round);
        if (is_word) sum += words[at];
        else if (is_wide) pairs[at] = (pair){round, sum};
        else sum += *(loose *)&bytes[8 * at + 1];
        if (crashes && round == ROUNDS - 2) sum += *nowhere;
    }
    return (void *)sum;
}

int main(int count, char **arguments) {
    pthread_t other;
    scene = arguments[1];
    if (is("ring") || is("scattered-ring")) {
        pthread_create(&other, NULL, consume, (void *)(long)is("scattered-ring"));
        produce(is("scattered-ring"));
    } else if (is("flags")) {
        pthread_create(&other, NULL, follow_flags, NULL);
        for (long round = 0; round < ROUNDS; round++) {
            words[scattered(round)] = round;
            atomic_store_explicit(&flags[scattered(round)], 1, memory_order_release);
        }
    } else if (is("locked")) {
        pthread_create(&other, NULL, count_under_lock, NULL);
        count_under_lock(NULL);
    } else {
        pthread_create(&other, NULL, sweep, NULL);
        long at = scattered(ROUNDS - 2);
        words[at] = 1;
        pairs[at][1] = 1;
        bytes[8 * at + 4] = 1;
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    }
    pthread_join(other, NULL);
}
