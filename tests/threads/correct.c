// Each way of ordering threads in C, used correctly.
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

#define PUBLISH(place, value) atomic_store_explicit(place, value, memory_order_release)

struct node { struct node *_Atomic next; char text[13]; };
static long data, table[64];
static int word, ends[2];
static mtx_t c11_lock;
static once_flag once = ONCE_FLAG_INIT;
static pthread_spinlock_t spin;
static pthread_mutex_t guard = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, plain = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

static void fill(void) { for (int at = 0; at < 64; at++) table[at] = at; }

static int with_c11(void *unused) {
    call_once(&once, fill);
    mtx_lock(&c11_lock);
    data += table[7];
    return mtx_unlock(&c11_lock);
}

static void *with_spin(void *unused) {
    pthread_spin_lock(&spin), data++, pthread_spin_unlock(&spin);
    return unused;
}

static void *with_recursion(void *unused) {
    pthread_mutex_lock(&guard), pthread_mutex_lock(&guard), pthread_mutex_unlock(&guard);
    data++;
    pthread_mutex_unlock(&guard);
    return unused;
}

static void *with_futex(void *unused) {
    for (int round = 0; round < 500; round++) {
        while (__sync_lock_test_and_set(&word, 1)) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, NULL);
        data++;
        __sync_lock_release(&word);
        syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
    }
    return unused;
}

static void *with_reused_memory(void *unused) {
    char local[200];
    for (int round = 0; round < 3000; round++) {
        snprintf(local, sizeof local, "%d", round);
        char *volatile block = malloc(24);
        strcpy(block, local);
        free(block);
    }
    fputs("the same line\n", stdout);
    return unused;
}

static void *extend(void *last) {
    struct node *tail = last;
    for (int count = 0; count < 200; count++) {
        struct node *node = calloc(1, sizeof *node);
        snprintf(node->text, sizeof node->text, "%d", count);
        node->text[12] = 1;
        PUBLISH(&tail->next, node);
        tail = node;
    }
    return NULL;
}

static void *through_pipe(void *unused) {
    data++;
    return (void *)write(ends[1], "", 1);
}

static void let_go(void *mutex) { data++, pthread_mutex_unlock(mutex); }

static void *until_cancelled(void *unused) {
    pthread_mutex_lock(&plain);
    pthread_cleanup_push(let_go, &plain);
    for (;;) pthread_cond_wait(&never, &plain);
    pthread_cleanup_pop(1);
}

static void together(void *(*function)(void *)) {
    pthread_t threads[3];
    for (int at = 0; at < 3; at++) pthread_create(&threads[at], NULL, function, NULL);
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
}

int main(void) {
    thrd_t c11[2];
    mtx_init(&c11_lock, mtx_plain), pthread_spin_init(&spin, 0);
    for (int at = 0; at < 2; at++) thrd_create(&c11[at], with_c11, NULL);
    for (int at = 0; at < 2; at++) thrd_join(c11[at], NULL);
    together(with_spin), together(with_recursion), together(with_futex), together(with_reused_memory);

    pthread_t other;
    struct node *node = calloc(1, sizeof *node), *next;
    pthread_create(&other, NULL, extend, node);
    for (int count = 0; count < 200; count++, node = next) {
        while (!(next = node->next)) sched_yield();
        table[0] += next->text[12] + strlen(next->text);
    }
    pthread_join(other, NULL);

    char byte;
    if (pipe(ends) || pthread_create(&other, NULL, through_pipe, NULL) || read(ends[0], &byte, 1) != 1) return 1;
    data++;
    pthread_join(other, NULL);

    pthread_create(&other, NULL, until_cancelled, NULL);
    pthread_mutex_lock(&plain), data++, pthread_mutex_unlock(&plain);
    fflush(stdout);
    if (!fork()) data++, together(with_spin), _exit(0);
    wait(NULL);
    pthread_cancel(other), pthread_join(other, NULL);
    printf("%ld %ld\n", data, table[0]);
}
