// Makes the mistake that its argument names.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

static pthread_mutex_t accounts[3], gate;
static pthread_rwlock_t table;
static pthread_cond_t changed;
static pthread_barrier_t both;
static long balance;
static int is_waiting;

static void *deposit(void *account) {
    pthread_mutex_lock(account);
    balance = 5;
    pthread_mutex_unlock(account);
    return NULL;
}

static void *store(void *place) { return *(void **)place = NULL; }

static void *keep(void *account) { return (void *)(long)pthread_mutex_lock(account); }

static void *take_both(void *first) {
    pthread_mutex_lock(&accounts[first != NULL]);
    pthread_barrier_wait(&both);
    return keep(&accounts[first == NULL]);
}

static void *sleep_on_condition(void *unused) {
    pthread_mutex_lock(&gate);
    for (is_waiting = 1; is_waiting;) pthread_cond_wait(&changed, &gate);
    pthread_mutex_unlock(&gate);
    return unused;
}

static void nest(int outer, int inner) {
    pthread_mutex_lock(&accounts[outer]);
    pthread_mutex_lock(&accounts[inner]);
    pthread_mutex_unlock(&accounts[inner]);
    pthread_mutex_unlock(&accounts[outer]);
}

static pthread_t start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
    return thread;
}

static void *garbage(void) { return memset(aligned_alloc(64, 64), 1, 64); }

static void use_local(int unlocks) {
    pthread_mutex_t own;
    pthread_mutex_init(&own, NULL);
    pthread_mutex_lock(&own);
    if (unlocks) pthread_mutex_unlock(&own);
}

static void *keep_nothing(void *unused) { return unused; }

static void pass(void) {}

// The fiber returns above the held lock, whose frame is still in use.
static void hold_across_fiber(char *stack, size_t size) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    ucontext_t here, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size}, fiber.uc_link = &here;
    makecontext(&fiber, pass, 0);
    pthread_mutex_lock(&own);
    swapcontext(&here, &fiber);
    pthread_mutex_unlock(&own);
}

#define SCENE(name) if (!strcmp(words[1], name))

int main(int count, char **words) {
    pthread_t other = 0;
    void *total;
    SCENE("locks") other = start(deposit, &accounts[0]), deposit(&accounts[1]);
    SCENE("stack") {
        other = start(store, &total);
        usleep(300000);
        total = words;
    }
    SCENE("free") {
        void *block = malloc(8);
        other = start(store, block);
        usleep(300000);
        free(block);
    }
    SCENE("cycle") nest(0, 1), nest(1, 2), nest(2, 0);
    SCENE("gated") keep(&gate), nest(0, 1), nest(1, 0), pthread_mutex_unlock(&gate);
    SCENE("unlocked") pthread_mutex_unlock(&gate);
    SCENE("exit") other = start(keep, &accounts[0]);
    SCENE("failure") pthread_join(pthread_self(), NULL);
    SCENE("wait") pthread_cond_timedwait(&changed, &accounts[0], &(struct timespec){0});
    SCENE("signal") {
        other = start(sleep_on_condition, NULL);
        for (int was_waiting = 0; !was_waiting; pthread_mutex_unlock(&gate))
            keep(&gate), was_waiting = is_waiting, is_waiting = 0;
        pthread_cond_signal(&changed);
    }
    SCENE("slow") {
        keep(&accounts[0]), pthread_rwlock_rdlock(&table), usleep(40000);
        pthread_rwlock_unlock(&table), pthread_mutex_unlock(&accounts[0]);
    }
    SCENE("garbage-semaphore") {
        sem_t *ready = garbage();
        sem_trywait(ready), sem_destroy(ready);
    }
    SCENE("garbage-barrier") pthread_barrier_destroy(garbage());
    SCENE("garbage-condition") pthread_cond_signal(memset(garbage() + 8, 0, 40) - 8);
    SCENE("stray-byte") ((char *)&changed)[sizeof changed - 1] = 1, pthread_cond_signal(&changed);
    SCENE("cancel-joined") {
        pthread_t ended = start(keep_nothing, NULL);
        pthread_join(ended, NULL), pthread_cancel(ended);
    }
    SCENE("abandoned") use_local(0), use_local(1);
    SCENE("fiber") hold_across_fiber((char[32768]){0}, 32768);
    SCENE("twice") {
        sem_t ready;
        sem_init(&ready, 0, 0);
        sem_init(&ready, 0, 1);
    }
    SCENE("afresh") {
        use_local(1), use_local(1);
        for (int round = 0; round < 2; round++) pthread_cond_init(&(pthread_cond_t){0}, NULL);
        pthread_mutex_init(&gate, NULL), pthread_mutex_destroy(&gate), pthread_mutex_init(&gate, NULL);
    }
    SCENE("deadlock") pthread_barrier_init(&both, NULL, 2), start(take_both, words), take_both(NULL);
    return other && pthread_join(other, NULL);
}
